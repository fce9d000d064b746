package blackbox

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

// Each caller of the matrix is named for the privileges that it holds.
const (
	anyPrivilege = "list read write create drop manage all read-drop read-create drop-create read-drop-create"
	readers      = "read write all read-drop read-create read-drop-create"
	writers      = "write all"
	creators     = "create all read-create drop-create read-drop-create"
	droppers     = "drop all read-drop drop-create read-drop-create"
	renamers     = "all read-drop-create"
	managers     = "manage all"
)

type matrixRow struct {
	op           model.Operation
	method, path string
	body         string
	allowed      string
}

// privilegeMatrix says who may do what. NS stands for a namespace that holds the table t,
// the view v, the function f and the empty namespace e.
func privilegeMatrix() []matrixRow {
	const ns = "/v1/wh/namespaces/NS"
	const table, view = ns + "/tables/t", ns + "/views/v"
	creating := committingNew("gs://bucket/NS-new")
	inTransaction := func(name, commit string) string {
		return `{"table-changes":[{"identifier":{"namespace":["NS"],"name":"` + name + `"},` + commit[1:] + `]}`
	}
	return []matrixRow{
		{model.GetToken, "POST", "/v1/oauth/tokens", "grant_type=client_credentials", "none " + anyPrivilege},
		{model.GetConfig, "GET", "/v1/config?warehouse=wh", "", anyPrivilege},
		{model.ListNamespaces, "GET", "/v1/wh/namespaces", "", anyPrivilege},
		{model.LoadNamespaceMetadata, "GET", ns, "", anyPrivilege},
		{model.NamespaceExists, "HEAD", ns, "", anyPrivilege},
		{model.CreateNamespace, "POST", "/v1/wh/namespaces", `{"namespace":["NS","new"]}`, creators},
		{model.CreateNamespace, "POST", "/v1/wh/namespaces", `{"namespace":["NS","new"],"properties":{"location":"s3://b/x"}}`, "all"},
		{model.UpdateProperties, "POST", ns + "/properties", `{"updates":{"owner":"x"}}`, writers},
		{model.UpdateProperties, "POST", ns + "/properties", `{"updates":{"location":"s3://b/x"}}`, "all"},
		{model.UpdateProperties, "POST", ns + "/properties", `{"removals":["location"]}`, "all"},
		{model.DropNamespace, "DELETE", ns + "%1Fe", "", droppers},

		{model.ListTables, "GET", ns + "/tables", "", anyPrivilege},
		{model.TableExists, "HEAD", table, "", anyPrivilege},
		{model.LoadTable, "GET", table, "", readers},
		{model.CreateTable, "POST", ns + "/tables", newTable("new", ""), creators},
		{model.CreateTable, "POST", ns + "/tables", newTable("new", `"stage-create":true`), creators},
		{model.UpdateTable, "POST", table, setting("k", "v"), writers},
		{model.UpdateTable, "POST", ns + "/tables/new", creating, creators},
		{model.CommitTransaction, "POST", "/v1/wh/transactions/commit", inTransaction("t", setting("k", "v")), writers},
		{model.CommitTransaction, "POST", "/v1/wh/transactions/commit", inTransaction("new", creating), creators},
		{model.DropTable, "DELETE", table, "", droppers},
		{model.DropTable, "DELETE", table + "?purgeRequested=True", "", droppers},
		{model.RenameTable, "POST", "/v1/wh/tables/rename", renaming("NS", "t", "NS", "new"), renamers},
		{model.RegisterTable, "POST", ns + "/register", `{"name":"new","metadata-location":"s3://b/x/metadata/1.metadata.json"}`, managers},
		{model.UnregisterTable, "POST", table + "/unregister", "", managers},
		{model.ReportMetrics, "POST", table + "/metrics", `{"report-type":"commit-report"}`, readers},

		{model.LoadCredentials, "GET", table + "/credentials", "", readers},
		{model.SignRequest, "POST", table + "/sign", `{"region":"us-east-1","method":"GET","headers":{},"uri":"FILE"}`, readers},
		{model.PlanTableScan, "POST", table + "/plan", `{}`, readers},
		{model.FetchPlanningResult, "GET", table + "/plan/some-id", "", readers},
		{model.CancelPlanning, "DELETE", table + "/plan/some-id", "", readers},
		{model.FetchScanTasks, "POST", table + "/tasks", `{"plan-task":"some-task"}`, readers},

		{model.ListViews, "GET", ns + "/views", "", anyPrivilege},
		{model.ViewExists, "HEAD", view, "", anyPrivilege},
		{model.LoadView, "GET", view, "", readers},
		{model.CreateView, "POST", ns + "/views", newView("new", "{}"), creators},
		{model.CreateView, "POST", ns + "/views", newView("new", `{"trino.run-as-owner":"admin"}`), "all"},
		{model.ReplaceView, "POST", view, setting("k", "v"), writers},
		{model.DropView, "DELETE", view, "", droppers},
		{model.RenameView, "POST", "/v1/wh/views/rename", renaming("NS", "v", "NS", "new"), renamers},
		{model.RegisterView, "POST", ns + "/register-view", `{"name":"new","metadata-location":"s3://b/x/metadata/1.metadata.json"}`, managers},

		{model.ListFunctions, "GET", ns + "/functions", "", anyPrivilege},
		{model.LoadFunction, "GET", ns + "/functions/f", "", readers},
	}
}

const aFunction = `{"metadata-location":"s3://b/f.json","metadata":{"function-uuid":"42fd3f91-bc10-41c1-8a52-92b57dd0a9b2",
	"format-version":1,"definitions":[],"definition-log":[]}}`

func TestEveryOperationWithEveryPrivilege(t *testing.T) {
	callers := strings.Fields("none " + anyPrivilege)
	grants := ""
	for _, caller := range callers[1:] {
		grants += fmt.Sprintf("    - {to: client:%s, resource: wh, allow: [%s]}\n", caller, strings.ReplaceAll(caller, "-", ", "))
	}
	s := standin.Start(t, standin.Plain)
	// Signing needs keys and an endpoint, and calls neither. Nothing else here reaches storage.
	warehouse := s.Warehouse("u").With("storage", map[string]any{"roots": []string{"gs://bucket"}, "properties": map[string]string{
		"s3.endpoint": s.URL, "s3.region": "us-east-1", "s3.access-key-id": "test", "s3.secret-access-key": "test", "s3.path-style-access": "true",
	}})
	g := gatewaytest.Start(t, fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}\nauth: {clients: %s}\npolicy:\n  grants:\n%s",
		s.Upstream(), warehouse, gatewaytest.Clients(callers...), grants))

	untried := model.Operations()
	for i, row := range privilegeMatrix() {
		untried = slices.DeleteFunc(untried, func(op model.Operation) bool { return op == row.op })
		for _, caller := range callers {
			ns := fmt.Sprintf("n%d-%s", i, caller)
			s.AddTable(ns+".t", nil, "id:long")
			s.AddNamespace(ns + ".e")
			s.SeedFunction(ns+".f", aFunction)
			if strings.Contains(row.path, "view") {
				g.As("all").Post("/v1/wh/namespaces/"+ns+"/views", newView("v", "{}")).Expect(200)
			}
			table, _ := s.Table(ns + ".t")
			fill := strings.NewReplacer("NS", ns, "FILE", s.URL+strings.TrimPrefix(table.Location, "s3:/")+"/data/a.parquet")
			contentType := "application/json"
			if row.op == model.GetToken {
				contentType = "application/x-www-form-urlencoded"
			}
			s.ResetRequests()

			got := g.As(caller).Do(row.method, fill.Replace(row.path), fill.Replace(row.body), "Content-Type", contentType)
			checkMatrixCell(t, row, caller, got, changesAt(s))
		}
	}
	if len(untried) > 0 {
		t.Errorf("the matrix lacks %v", untried)
	}
}

func checkMatrixCell(t *testing.T, row matrixRow, caller string, got *gatewaytest.Response, forwarded int) {
	t.Helper()
	if !slices.Contains(strings.Fields(row.allowed), caller) {
		if got.Status != http.StatusForbidden || forwarded > 0 {
			t.Errorf("%s must be refused %s, but %d changes were forwarded and the reply is %s", caller, row.op, forwarded, got)
		}
		return
	}
	switch row.op {
	case model.RegisterTable, model.RegisterView: // the stand-in has no such file
		if forwarded != 1 {
			t.Errorf("%s must be allowed %s: %s", caller, row.op, got)
		}
	case model.FetchPlanningResult, model.CancelPlanning, model.FetchScanTasks: // there is no such plan
		if got.Status != http.StatusNotFound {
			t.Errorf("%s must be allowed %s: %s", caller, row.op, got)
		}
	default:
		if got.Status >= 300 {
			t.Errorf("%s must be allowed %s: %s", caller, row.op, got)
		}
	}
}

func TestEachNameOfARenameOrTransactionIsChecked(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	for _, name := range []string{"mine.a", "mine.b", "theirs.a"} {
		s.AddTable(name, nil, "id:long")
	}
	c := gatewaytest.Start(t, over(s)+"auth: {clients: "+gatewaytest.Clients("team")+"}\n"+`
policy:
  grants:
    - {to: client:team, resource: wh.mine, allow: [write, create, drop]}
    - {to: client:team, resource: wh.theirs, allow: read}`).As("team")
	both := func(first, second string) string {
		change := func(name string) string {
			namespace, table, _ := strings.Cut(name, ".")
			return fmt.Sprintf(`{"identifier":{"namespace":[%q],"name":%q},%s`, namespace, table, setting("k", "v")[1:])
		}
		return `{"table-changes":[` + change(first) + "," + change(second) + "]}"
	}
	c.Post("/v1/wh/tables/rename", renaming("theirs", "a", "mine", "c")).Expect(403, "wh.theirs.a")
	c.Post("/v1/wh/tables/rename", renaming("mine", "a", "theirs", "c")).Expect(403, "wh.theirs.c")
	c.Post("/v1/wh/transactions/commit", both("mine.a", "theirs.a")).Expect(403, "wh.theirs.a")
	c.Post("/v1/wh/transactions/commit", both("mine.a", "mine.a")).Expect(400, "twice")
	if n := changesAt(s); n != 0 {
		t.Fatalf("%d refused changes were forwarded", n)
	}
	c.Post("/v1/wh/transactions/commit", both("mine.a", "mine.b")).Expect(204)
	c.Post("/v1/wh/tables/rename", renaming("mine", "a", "mine", "c")).Expect(204)
}

func TestListsShowOnlyWhatTheCallerMaySee(t *testing.T) {
	s := standin.Start(t, standin.Plain, standin.WithPageSize(2))
	for _, name := range []string{"db.a", "db.b_hidden", "db.c", "db.d_hidden", "db.e_hidden", "db.g", "other.x", "deep.er.y"} {
		s.AddTable(name, nil, "id:long")
	}
	s.AddTable("db.f", map[string]string{"label.level": "secret"}, "id:long")
	c := gatewaytest.Start(t, over(s)+"auth: {clients: "+gatewaytest.Clients("c")+"}\n"+`
labels: {rules: [{label: level=secret, classify: confidential}]}
policy:
  grants: [{to: client:c, resource: [wh.db, wh.deep.er.y], allow: read}]
  denies:
    - {name: hidden, resource: "wh.db.*_hidden"}
    - {name: confidential, classification: confidential}`).As("c")

	c.Get("/v1/wh/namespaces").Expect(200, `"namespaces":[["db"],["deep"]]`)
	c.Get("/v1/wh/namespaces?parent=deep").Expect(200, `[["deep","er"]]`)
	c.Get("/v1/wh/namespaces/other/tables").Expect(403)
	c.Get(dbPath+"/tables?pageSize=1").Expect(200, `"name":"a"`, `"name":"c"`, `"name":"g"`, `"next-page-token":null`).Lacks("hidden", `"f"`)
	c.Get(dbPath+"/tables/f").Expect(403, "confidential")
	c.Do("HEAD", dbPath+"/tables/f", nil).Expect(403)

	var pages []string
	for token := ""; len(pages) == 0 || token != ""; {
		page := c.Get(dbPath + "/tables?pageSize=2&pageToken=" + token).Expect(200)
		pages, token = append(pages, page.Text("identifiers")), page.Text("next-page-token")
	}
	want := []string{"[map[name:a namespace:[db]] map[name:c namespace:[db]]]", "[map[name:g namespace:[db]]]"}
	if !slices.Equal(pages, want) {
		t.Errorf("got the pages %q", pages)
	}
}

func TestARestrictedCallerCannotChangeTheTable(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", ssnLabel(), "id:long", "ssn")
	c := gatewaytest.Start(t, over(s)+strings.Replace(teamPolicy, "allow: read", "allow: all", 1)).As("analyst")
	c.Post(tPath, setting("k", "v")).Expect(403, "ssn")
	c.Do("DELETE", tPath, nil).Expect(403, "ssn")
	c.Post("/v1/wh/tables/rename", renaming("db", "t", "db", "u")).Expect(403, "ssn")
	c.Post(tPath+"/unregister", nil).Expect(403, "restrictions")
	c.Post(dbPath+"/tables", newTable("u", `"properties":{"label.column.ssn.pii":"ssn"}`)).Expect(403, "ssn")
	// Creating a name that exists must not be a way to the raw table either.
	c.Post(dbPath+"/tables", newTable("t", "")).Expect(409)
	c.Post(tPath, `{"requirements":[{"type":"assert-create"}],"updates":[{"action":"add-schema","schema":`+twoColumns+`}]}`).Expect(409)
	if n := changesAt(s); n != 0 {
		t.Errorf("%d refused changes were forwarded", n)
	}
}

func TestATrustedEngineGetsReadRestrictions(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long", "ssn")
	s.SetMember("db.t", "labels", `{"object-labels":{"owner":"crm","bergway.forged":"true"},"fields":[{"field-id":2,"labels":{"pii":"ssn"}}]}`)
	g := gatewaytest.Start(t, over(s)+teamPolicy)
	table, _ := s.Table("db.t")

	trusted := g.As("trusted").Get(tPath).Expect(200, table.UUID, `"owner":"crm"`, `{"field-id":2,"labels":{"bergway.pii.ssn":"true","pii":"ssn"}}`)
	trusted.Lacks("forged")
	if got := trusted.Text("read-restrictions"); got != "map[required-column-projections:[map[action:show-last-4 field-id:2]]]" {
		t.Errorf("got %s", got)
	}
	g.As("engineer").Get(tPath).Expect(200, table.UUID).Lacks("read-restrictions")
	// What a request says of itself earns no trust.
	g.As("analyst").Get(tPath, "User-Agent", "careful").Expect(200, "s3://bergway-masked/").Lacks(table.UUID, table.Location, "read-restrictions")
}
