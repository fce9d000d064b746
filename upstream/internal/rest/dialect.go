package rest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// A dialect is how one kind of catalog departs from the protocol, or from what it says of itself.
// The zero value follows the protocol.
type dialect struct {
	// lacks are operations that it declares, or that the protocol assumes, and that do not work.
	lacks []model.Operation
	// serves are operations that work although it does not declare them.
	serves   []model.Operation
	readOnly bool

	foldsCase        bool
	choosesLocations bool
	// flat is set if namespaces do not nest, and asking for the children of one is an error.
	flat bool

	// plainDelegation is the X-Iceberg-Access-Delegation of a table call that wants no credentials.
	plainDelegation string
	// mayRefuseVending is set if it fails a call that asks for credentials which it cannot vend.
	mayRefuseVending bool

	// needsLocation is set if a create must name the table's location.
	needsLocation bool
	// needsStageCreate is set if a create must spell out stage-create.
	needsStageCreate bool
	// recreates is set if creating a table that exists succeeds.
	recreates bool
}

func dialectNamed(name string) dialect {
	switch name {
	case "gravitino":
		return dialect{mayRefuseVending: true}
	case "databricks":
		return dialect{foldsCase: true, choosesLocations: true, lacks: []model.Operation{model.UpdateProperties}}
	case "unity-oss":
		return dialect{choosesLocations: true, flat: true}
	case "glue":
		return dialect{foldsCase: true, flat: true, needsLocation: true, lacks: []model.Operation{
			model.RegisterTable, model.RenameTable, model.ReportMetrics, model.CommitTransaction,
		}}
	case "s3tables":
		return dialect{choosesLocations: true, flat: true, needsStageCreate: true, lacks: []model.Operation{
			model.UpdateProperties, model.RegisterTable, model.ReportMetrics, model.CommitTransaction,
		}}
	case "polaris":
		return dialect{mayRefuseVending: true, serves: []model.Operation{model.LoadCredentials}}
	case "horizon":
		return dialect{choosesLocations: true, lacks: []model.Operation{
			model.UpdateProperties, model.CommitTransaction,
			model.ListViews, model.CreateView, model.LoadView, model.ReplaceView, model.DropView, model.RenameView, model.RegisterView,
		}}
	case "lakekeeper":
		return dialect{foldsCase: true, choosesLocations: true, plainDelegation: "client-managed"}
	case "nessie": // which takes a value that it does not know to mean "none"
		return dialect{choosesLocations: true, plainDelegation: "client-managed"}
	case "biglake":
		return dialect{choosesLocations: true, flat: true}
	case "onelake":
		return dialect{readOnly: true}
	case "seaweedfs":
		return dialect{recreates: true, lacks: []model.Operation{
			model.UpdateProperties, model.RegisterTable, model.RenameTable, model.ReportMetrics, model.CommitTransaction,
		}}
	}
	return dialect{}
}

var (
	oneUUID  = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	twoUUIDs = regexp.MustCompile(`^[0-9a-f-]{36}/[0-9a-f-]{36}$`)
)

// recognise names a catalog's dialect from the upstream's configuration and its config reply.
func (c *Catalog) recognise(reply *configReply) string {
	cfg, base := &c.server.cfg, c.server.base
	onDatabricks := strings.Contains(base.Hostname(), "databricks")
	switch {
	case cfg.Dialect != "":
		return cfg.Dialect
	case isTableBucket(c.name):
		return "s3tables"
	case cfg.Type == "glue", reply.get("rest.signing-name") == "glue":
		return "glue"
	case strings.HasSuffix(base.Path, "/unity-catalog/iceberg") && !onDatabricks:
		return "unity-oss"
	case cfg.Type == "unity", strings.Contains(base.Path, "/unity-catalog/iceberg"):
		return "databricks"
	case strings.HasPrefix(cfg.Auth.Scope, "session:role"):
		return "horizon"
	case cfg.Type == "polaris", slices.ContainsFunc(reply.Endpoints, func(e string) bool { return strings.Contains(e, "polaris/v1/") }):
		return "polaris"
	case reply.get("nessie.is-nessie-catalog") != "":
		return "nessie"
	case reply.get("catalog_credential_mode") != "", base.Hostname() == "biglake.googleapis.com":
		return "biglake"
	case strings.HasSuffix(base.Hostname(), ".fabric.microsoft.com"), twoUUIDs.MatchString(reply.Overrides["prefix"]):
		return "onelake"
	case oneUUID.MatchString(reply.Defaults["prefix"]) && reply.Overrides["uri"] != "":
		return "lakekeeper"
	case strings.HasSuffix(base.Path, "/iceberg") && len(reply.Endpoints) > 0 && reply.Overrides["prefix"] == "" && reply.Defaults["prefix"] == c.name:
		return "gravitino"
	}
	return "standard"
}

// dialectOf returns the recognised dialect, adjusted for how this one catalog is set up.
func (c *Catalog) dialectOf(name string, reply *configReply) dialect {
	d := dialectNamed(name)
	if reply.get("catalog_credential_mode") == "CREDENTIAL_MODE_VENDED_CREDENTIALS" {
		d.plainDelegation = vendedCredentials // BigLake then refuses table calls without it
	} else if name == "biglake" {
		d.lacks = append(d.lacks, model.LoadCredentials)
	}
	if name == "glue" && strings.Contains(c.name, "s3tablescatalog") {
		d.needsLocation, d.choosesLocations = false, true
	}
	if name == "unity-oss" && !slices.Contains(reply.Endpoints, model.ListViews.Endpoint()) {
		d.lacks = append(d.lacks, model.LoadView) // declared, and always 404
	}
	// SeaweedFS says nothing at all of itself. Looking before a create does another server no harm.
	if c.prefix != "" && reply.get("prefix") == "" && len(reply.Endpoints) == 0 {
		d.recreates = true
	}
	cfg := &c.server.cfg
	d.foldsCase = *cmp.Or(cfg.FoldsCase, &d.foldsCase)
	d.choosesLocations = *cmp.Or(cfg.ChoosesLocations, &d.choosesLocations)
	return d
}

// isTableBucket reports whether a catalog's name is the ARN of an S3 Tables bucket.
func isTableBucket(name string) bool {
	return strings.HasPrefix(name, "arn:") && strings.Contains(name, ":s3tables:")
}
