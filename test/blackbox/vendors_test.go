package blackbox

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

// taggedGateway fronts a vendor's stand-in whose db.t has its ssn tagged by the vendor's own API.
func taggedGateway(t *testing.T, flavour standin.Flavour) (*standin.Server, *gatewaytest.Gateway) {
	t.Helper()
	s := standin.Start(t, flavour)
	s.AddTable("db.t", nil, "id:long", "ssn")
	standin.ServeTags(s).OnColumn("db.t", "ssn", "pii", "ssn")
	return s, gatewaytest.Start(t, fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}\n%s",
		s.Upstream().With("timeout", "1s"), s.Warehouse("u"), teamPolicy))
}

func TestAVendorsOutageIsNeverARefusalOrAnUnmaskedTable(t *testing.T) {
	const page, tagAPI = "<html>Sign in</html>", ""
	faults := map[string]standin.Interceptor{
		"expired":   standin.Answer(401, `{"message":"expired"}`),
		"throttled": nil,
		"empty":     standin.Answer(200, ""),
		"page":      standin.Answer(200, page),
		"403 page":  standin.Answer(403, page),
		"404 page":  standin.Answer(404, page),
		"hung":      standin.Hang,
	}
	for name, fault := range faults {
		for _, flavour := range []standin.Flavour{standin.Unity, standin.Glue} {
			for where, operation := range map[string]string{"load": "loadTable", "tags": tagAPI} {
				t.Run(fmt.Sprint(flavour, "/", where, "/", name), func(t *testing.T) {
					t.Parallel()
					s, g := taggedGateway(t, flavour)
					if s.On(operation, fault); fault == nil {
						s.On(operation, s.Throttle)
					}
					reply := g.As("trusted").Get(tPath).Lacks(`"metadata"`, "127.0.0.1")
					if reply.Status < http.StatusBadGateway && reply.Status != http.StatusTooManyRequests {
						t.Errorf("got %s", reply)
					}
					s.Intercept(nil)
					g.As("trusted").Get(tPath).Expect(http.StatusOK, "show-last-4")
				})
			}
		}
	}
}

func TestAnExpiredUpstreamLoginGoesUnnoticed(t *testing.T) {
	s, g := taggedGateway(t, standin.Unity)
	g.As("trusted").Get(dbPath).Expect(http.StatusOK)
	s.ExpireLogins()
	g.As("trusted").Get(tPath).Expect(http.StatusOK, "show-last-4")
}

func TestClientsSeeOnlyTheirOwnPrefixAndTheUpstreamOnlyTheGatewaysLogin(t *testing.T) {
	for flavour, prefix := range map[standin.Flavour]string{
		standin.Unity:    "catalogs/main",
		standin.S3Tables: "arn%3Aaws%3As3tables%3Aus-east-1%3A111122223333%3Abucket%2Fb",
	} {
		s := standin.Start(t, flavour)
		s.AddTable("db.x.a b", nil, "id:long")
		engineer := gatewaytest.Start(t, over(s)+teamPolicy).As("engineer")
		if got := engineer.Get("/v1/config?warehouse=wh").Lacks(prefix, s.URL, "io-impl").Text("overrides", "prefix"); got != "wh" {
			t.Errorf("%s: the prefix is %q", flavour, got)
		}
		engineer.Get("/v1/wh/namespaces/db%1Fx/tables/a%20b", "X-Forwarded-Host", "from-the-client").Expect(http.StatusOK)
		load := s.Requests("loadTable")[0]
		if !strings.HasSuffix(load.Path, "/v1/"+prefix+"/namespaces/db%1Fx/tables/a%20b") {
			t.Errorf("%s: the path is %s", flavour, load.Path)
		}
		if headers := fmt.Sprint(load.Header); strings.Contains(headers, "Basic ") || strings.Contains(headers, "from-the-client") {
			t.Errorf("%s: the client's headers are in %s", flavour, headers)
		}
	}
}

func TestAWildcardServesEachCatalogAsSoonAsItExists(t *testing.T) {
	s := standin.Start(t, standin.Unity)
	for _, name := range []string{"prod_eu", "prod_secret", "dev_eu"} {
		s.AddCatalog(name).AddTable("db."+name, nil, "id:long")
	}
	g := gatewaytest.Start(t, fmt.Sprintf(`
upstreams: {u: %s}
warehouses: {"prod_*": {upstream: u}, vault: {upstream: u, catalog: prod_secret}}
auth: {clients: %s}
policy:
  grants:
    - {to: client:all, resource: "prod_*", allow: read}
    - {to: client:eu, resource: prod_eu, allow: read}
`, s.Upstream().With("label_sources", "catalog"), gatewaytest.Clients("all", "eu")))
	all, eu := g.As("all"), g.As("eu")

	if got := eu.Get("/v1/config?warehouse=prod_eu").Expect(http.StatusOK).Text("overrides", "prefix"); got != "prod_eu" {
		t.Errorf("the prefix is %q", got)
	}
	eu.Get("/v1/prod_eu/namespaces/db/tables/prod_eu").Expect(http.StatusOK)

	all.Get("/v1/config?warehouse=prod_us").Expect(http.StatusNotFound, "NoSuchWarehouseException")
	s.AddCatalog("prod_us").AddTable("db.prod_us", nil, "id:long")
	all.Get("/v1/config?warehouse=prod_us").Expect(http.StatusOK)
	all.Get("/v1/prod_us/namespaces/db/tables").Expect(http.StatusOK, "prod_us").Lacks("prod_eu")
	eu.Get("/v1/prod_us/namespaces/db/tables/prod_us").Expect(http.StatusForbidden)

	// Neither a catalog that does not match, nor one that has a warehouse and a policy of its own.
	s.ResetRequests()
	for _, name := range []string{"dev_eu", "prod_secret", "prod_SECRET", "prod_%2A", "prod_eu%2F..%2Fdev_eu"} {
		if reply := all.Get("/v1/" + name + "/namespaces"); reply.Status < 400 || reply.Status >= 500 {
			t.Errorf("%s: %s", name, reply)
		}
	}
	if n := s.Count(); n > 0 {
		t.Errorf("the upstream got %d requests", n)
	}
}

func TestAReadOnlyWarehouseTakesNoChangeAndVendsNoWriteAccess(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	s.SetCredentials(
		map[string]string{"s3.access-key-id": "CAN-WRITE", "s3.secret-access-key": "w"},
		map[string]string{"s3.access-key-id": "CAN-READ", "s3.secret-access-key": "r"})
	admin := gatewaytest.Start(t, fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}\n%s",
		s.Upstream().With("read_auth", s.ReadAuth()), s.Warehouse("u").With("read_only", true), teamPolicy)).As("admin")

	admin.Get("/v1/config?warehouse=wh").Expect(http.StatusOK, `"GET /v1/{prefix}/namespaces"`).
		Lacks(`"POST /v1/{prefix}/namespaces"`, `"POST /v1/{prefix}/namespaces/{namespace}/tables/{table}"`, "rename", "transactions", "register")
	admin.Get(tPath, "X-Iceberg-Access-Delegation", "vended-credentials").Expect(http.StatusOK, "CAN-READ").Lacks("CAN-WRITE")
	admin.Get(tPath+"/credentials").Expect(http.StatusOK, "CAN-READ").Lacks("CAN-WRITE")

	for path, body := range map[string]string{
		"/v1/wh/namespaces":          `{"namespace":["new"]}`,
		dbPath + "/properties":       `{"updates":{"a":"b"}}`,
		dbPath + "/tables":           newTable("new", `"stage-create":true`),
		dbPath + "/views":            newView("v", "{}"),
		dbPath + "/register":         `{"name":"r","metadata-location":"s3://b/m.json"}`,
		tPath:                        setting("a", "b"),
		"/v1/wh/tables/rename":       renaming("db", "t", "db", "u"),
		"/v1/wh/transactions/commit": `{"table-changes":[{"identifier":{"namespace":["db"],"name":"t"},"requirements":[],"updates":[]}]}`,
	} {
		admin.Post(path, body).Expect(http.StatusForbidden, "read-only")
	}
	admin.Do(http.MethodDelete, tPath, nil).Expect(http.StatusForbidden, "read-only")
	admin.Do(http.MethodDelete, dbPath, nil).Expect(http.StatusForbidden, "read-only")
	if n := changesAt(s); n > 0 {
		t.Errorf("%d changes reached the upstream", n)
	}
}
