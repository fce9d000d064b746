package blackbox

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func TestEveryOperationOfTheSpecHasARoute(t *testing.T) {
	spec, err := gatewaytest.OpenAPI()
	if err != nil {
		t.Fatal(err)
	} else if spec == nil {
		t.Skip("BERGWAY_SHARED does not name a folder with the OpenAPI file")
	}
	_, g := teamGateway(t)
	if len(spec.Operations) != 35 {
		t.Errorf("the file has %d operations", len(spec.Operations))
	}
	for id, endpoint := range spec.Operations {
		method, path, _ := strings.Cut(endpoint, " ")
		path = strings.NewReplacer("{prefix}", "wh", "{", "", "}", "").Replace(path)
		if got := g.Record(g.As("stranger").Do(method, path, nil)).Operation; got != id {
			t.Errorf("%s is routed to %q, not %s", endpoint, got, id)
		}
	}
}

func TestConfigNamesThePrefixAndWhatWorks(t *testing.T) {
	s := standin.Start(t, standin.Plain, standin.WithPrefix("catalogs/main"), standin.Without("commitTransaction", "renameView"))
	g := gatewaytest.Start(t, over(s)+"default_warehouse: wh\n"+teamPolicy)
	for _, path := range []string{"/v1/config?warehouse=wh", "/iceberg/v1/config?warehouse=wh", "/v1/config"} {
		config := g.As("analyst").Get(path).Expect(200, `"defaults":{`, "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}")
		config.Lacks(s.URL, "catalogs/main", "transactions/commit", "views/rename", "/v1/config", "oauth")
		if diff := cmp.Diff(map[string]any{"prefix": "wh"}, config.At("overrides")); diff != "" {
			t.Error(diff)
		}
	}
	g.As("analyst").Get("/v1/config?warehouse=other").Expect(404, "NoSuchWarehouseException")
	g.As("stranger").Get("/v1/config").Expect(403)
	g.As("admin").Post("/v1/wh/views/rename", renaming("db", "a", "db", "b")).Expect(406)
}

func TestMalformedRequestsGetIcebergErrors(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	g := gatewaytest.Start(t, over(s)+teamPolicy+"limits: {request_body: 64KiB}")
	for _, c := range []struct {
		name, method, path, body string
		status                   int
		says                     string
	}{
		{"unknown route", "GET", "/v1/wh/policies", "", 404, "no such route"},
		{"wrong method", "PUT", tPath, "", 405, "method"},
		{"no prefix", "DELETE", "/v1/namespaces/db/tables/t", "", 400, "prefix"},
		{"no default warehouse", "GET", "/v1/config", "", 400, "default_warehouse"},
		{"empty level", "GET", "/v1/wh/namespaces/a%1F%1Fb", "", 400, "empty"},
		{"dot segment", "GET", "/v1/wh/namespaces/%2E%2E/tables/t", "", 400, "cannot be a name"},
		{"separator in a table", "GET", dbPath + "/tables/a%1Fb", "", 400, "control"},
		{"not UTF-8", "GET", dbPath + "/tables/%ff", "", 400, "UTF-8"},
		{"long name", "GET", dbPath + "/tables/" + strings.Repeat("n", 2000), "", 400, "longer"},
		{"ref name", "GET", dbPath + "/tables/t@main", "", 400, "allow_ref_names"},
		{"ref name in a body", "POST", "/v1/wh/tables/rename", renaming("db", "t#abc", "db", "u"), 400, "allow_ref_names"},
		{"bad query", "GET", tPath + "?snapshots=%zz", "", 400, "query"},
		{"bad snapshots", "GET", tPath + "?snapshots=some", "", 400, "snapshots"},
		{"bad page size", "GET", dbPath + "/tables?pageToken=&pageSize=0", "", 400, "pageSize"},
		{"bad page token", "GET", dbPath + "/tables?pageToken=*", "", 400, "pageToken"},
		{"bad purge", "DELETE", tPath + "?purgeRequested=maybe", "", 400, "purgeRequested"},
		{"no body", "POST", tPath, "", 400, "object"},
		{"not JSON", "POST", tPath, `{"updates": [`, 400, "JSON"},
		{"not an object", "POST", tPath, `[]`, 400, "object"},
		{"two values", "POST", tPath, updating("") + "{}", 400, "more follows"},
		{"no updates", "POST", tPath, `{}`, 400, "updates"},
		{"wrong type", "POST", tPath, `{"updates": 7}`, 400, "wrong type"},
		{"repeated key", "POST", dbPath + "/tables", newTable("a", `"name":"b"`), 400, `\"name\" is repeated`},
		{"repeated by escape", "POST", dbPath + "/tables", newTable("a", `"n\u0061me":"b"`), 400, "repeated"},
		{"repeated property", "POST", tPath, updating(`{"action":"set-properties","updates":{"a":"1","a":"2"}}`), 400, "repeated"},
		{"key in another case", "POST", dbPath + "/tables", newTable("a", `"Location":"s3://x/y"`), 400, "must be spelled"},
		{"half a character", "POST", dbPath + "/tables", `{"name":"\ud800"}`, 400, "surrogate"},
		{"Java's old spelling", "POST", tPath, updating(`{"action":"set-properties","updated":{"s3.endpoint":"x"}}`), 400, "updated"},
		{"another table's body", "POST", tPath, `{"identifier":{"namespace":["db"],"name":"u"},"requirements":[],"updates":[]}`, 400, "identifier"},
		{"no schema", "POST", dbPath + "/tables", `{"name":"a"}`, 400, "schema"},
		{"broken schema", "POST", dbPath + "/tables", `{"name":"a","schema":{"fields":[{"name":"x"}]}}`, 400, "id"},
		{"no namespace", "POST", "/v1/wh/namespaces", `{"namespace":[]}`, 400, "namespace"},
		{"empty transaction", "POST", "/v1/wh/transactions/commit", `{"table-changes":[]}`, 400, "table-changes"},
		{"deep", "POST", tPath, `{"x":` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + "}", 400, "deep"},
		{"large", "POST", tPath, setting("k", strings.Repeat("v", 70_000)), 413, "limits.request_body"},
	} {
		t.Run(c.name, func(t *testing.T) {
			g.As("admin").For(t).Do(c.method, c.path, c.body).Expect(c.status, c.says)
		})
	}
	if n := changesAt(s); n != 0 {
		t.Errorf("%d malformed changes were forwarded", n)
	}
	if strings.Contains(g.Logs(), "panic") {
		t.Error("something panicked")
	}
}

func TestARequestThatIsNotHTTPGetsAnIcebergError(t *testing.T) {
	_, g := teamGateway(t)
	conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_, _ = fmt.Fprint(conn, "GET /v1/wh/namespaces/100%zz HTTP/1.1\r\nHost: gateway\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != 400 || !strings.Contains(string(body), `"type":"BadRequestException","code":400`) {
		t.Errorf("got %d %s", response.StatusCode, body)
	}
}

func TestCredentialsAreRequired(t *testing.T) {
	s, g := teamGateway(t)
	for _, header := range []string{"", "Bearer None", "Bearer junk", "Basic !!!", "Basic YWRtaW46d3Jvbmc="} {
		refusal := g.WithAuthorization(header).Get(tPath).Expect(401, "NotAuthorizedException")
		if record := g.Record(refusal); record.Decision != "deny" || record.Resource != "wh.db.t" || record.Principal != "" {
			t.Errorf("%q: %+v", header, record)
		}
	}
	g.As("stranger").Get(tPath).Expect(403, "ForbiddenException")
	if n := s.Count(); n != 0 {
		t.Errorf("refusals caused %d upstream calls", n)
	}
}

func TestSpacesAndPlusSignsNameOneThingEverywhere(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("a b.t", map[string]string{"which": "space"}, "id:long")
	s.AddTable("a+b.t", map[string]string{"which": "plus"}, "id:long")
	g := gatewaytest.Start(t, over(s)+"auth: {clients: "+gatewaytest.Clients("both", "plus")+"}\n"+`
policy:
  grants:
    - {to: client:both, resource: wh, allow: read}
    - {to: client:plus, resource: "wh.a+b", allow: read}`)
	const java, other = "Apache Iceberg 1.10.0 (commit abc)", "0.14.1"
	resources := map[string]string{"space": "wh.`a b`.t", "plus": "wh.a+b.t"}
	for range 2 { // the second round is served from the cache
		for _, c := range [][3]string{
			{java, "a+b", "space"}, {other, "a+b", "plus"},
			{java, "a%20b", "space"}, {other, "a%20b", "space"}, {java, "a%2Bb", "plus"}, {other, "a%2Bb", "plus"},
		} {
			path := "/v1/wh/namespaces/" + c[1] + "/tables/t"
			loaded := g.As("both").Get(path, "X-Client-Version", c[0]).Expect(200, `"which":"`+c[2]+`"`)
			if got := g.Record(loaded).Resource; got != resources[c[2]] {
				t.Errorf("%v is audited as %s", c, got)
			}
			g.As("plus").Get(path, "X-Client-Version", c[0]).Expect(map[string]int{"space": 403, "plus": 200}[c[2]])
		}
	}
	for _, request := range s.Requests("loadTable") {
		if strings.Contains(request.Path, "+") {
			t.Errorf("the upstream got a raw plus: %s", request.Path)
		}
	}
}

func TestNestedNamespacesAreEncodedOnce(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("a.b.t/1%", nil, "id:long")
	s.AddNamespace("a.b.c")
	c := gatewaytest.Start(t, over(s)+"cache: {ttl: 0s}\n"+teamPolicy).As("engineer")
	for _, name := range []string{"a%1Fb", "a%1fb"} {
		c.Get("/v1/wh/namespaces/"+name+"/tables").Expect(200, `{"namespace":["a","b"],"name":"t/1%"}`)
		c.Get("/v1/wh/namespaces?parent="+name).Expect(200, `[["a","b","c"]]`)
		c.Get("/v1/wh/namespaces/" + name + "/tables/t%2F1%25").Expect(200)
	}
	c.Get("/v1/wh/namespaces?parent=a%251Fb", "X-Client-Version", "Apache Iceberg 1.7.0 (commit abc)").Expect(200, `[["a","b","c"]]`)
	for _, request := range s.Requests("listTables", "listNamespaces", "loadTable") {
		if !strings.Contains(request.Path+request.RawQuery, "a%1Fb") {
			t.Errorf("the upstream got %s?%s", request.Path, request.RawQuery)
		}
	}
}

// Iceberg's JDBC catalog stores a namespace with its levels joined by dots, and so finds a.b under either name.
func TestADottedLevelIsNoOtherNameForANestedNamespace(t *testing.T) {
	s, g := teamGateway(t)
	s.AddTable("a.b.t", nil, "id:long")
	c := g.As("engineer")
	table := c.Get("/v1/wh/namespaces/a%1Fb/tables/t").Expect(200)
	s.On("loadTable", standin.Answer(200, string(table.Body), "Content-Type", "application/json"))
	s.ResetRequests()
	c.Get("/v1/wh/namespaces/a.b/tables/t").Expect(404, "NoSuchTableException")
	c.Get("/v1/wh/namespaces/a.b/tables").Expect(404, "NoSuchNamespaceException")
	c.Do("DELETE", "/v1/wh/namespaces/a.b/tables/t", nil).Expect(404, "NoSuchTableException")
	c.Post("/v1/wh/tables/rename", renaming("a.b", "t", "db", "u")).Expect(404)
	c.Post("/v1/wh/tables/rename", renaming("db", "t", "a.b", "u")).Expect(404)
	if n := changesAt(s); n != 0 {
		t.Errorf("%d changes were forwarded", n)
	}

	s.Intercept(nil)
	c.Post("/v1/wh/namespaces", `{"namespace":["x.y"]}`).Expect(200)
	c.Post("/v1/wh/namespaces/x.y/tables", newTable("t", "")).Expect(200)
	c.Get("/v1/wh/namespaces/x.y/tables/t").Expect(200)
}

func TestSparksProbesEndInNoSuchTable(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	c := gatewaytest.Start(t, over(s)+"auth: {clients: "+gatewaytest.Clients("spark")+"}\n"+
		"policy: {grants: [{to: client:spark, resource: wh.db.t, allow: read}]}").As("spark")
	for _, answer := range []standin.Interceptor{
		standin.Answer(400, "<html>Suspicious Path Character</html>"),
		standin.Answer(404, `{"error":{"message":"no","type":"NoSuchNamespaceException","code":404}}`),
		standin.Answer(403, `{"error":{"message":"no","type":"ForbiddenException","code":403}}`),
	} {
		s.Intercept(func(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
			if len(r.Namespace) == 2 {
				answer(w, r, serve)
			} else {
				serve(w)
			}
		})
		for _, name := range []string{"snapshots", "ALL_DATA_FILES", "branch_x"} {
			c.Get("/v1/wh/namespaces/db%1Ft/tables/"+name).Expect(404, "NoSuchTableException")
		}
	}
	// An outage is never "no such table".
	s.Close()
	if got := c.Get("/v1/wh/namespaces/db%1Ft%1Fu/tables/snapshots"); got.Status < 502 {
		t.Errorf("got %s", got)
	}
}

func TestLargeIDsAndUnknownFieldsSurvive(t *testing.T) {
	s, g := teamGateway(t)
	for i, id := range []string{"9007199254740993", "9223372036854775807"} {
		g.As("engineer").Post(tPath, `{"future":{"keepMe":1.50},"requirements":[],"updates":[`+addingSnapshot(id, i+1)+`]}`).Expect(200, id)
		if sent := string(s.Requests("updateTable")[i].Body); !strings.Contains(sent, id) || !strings.Contains(sent, `{"keepMe":1.50}`) {
			t.Errorf("the upstream got %s", sent)
		}
		for _, caller := range []string{"engineer", "engineer", "trusted", "analyst"} {
			if got := g.As(caller).Get(tPath).Expect(200).Text("metadata", "current-snapshot-id"); got != id {
				t.Errorf("%s got the snapshot %s", caller, got)
			}
		}
	}
	s.AddTable("db.u", ssnLabel(), "ssn")
	s.SetMember("db.u", "future", `{"big":9007199254740993}`)
	g.As("engineer").Get(dbPath+"/tables/u").Expect(200, `"future":{"big":9007199254740993}`)
	g.As("analyst").Get(dbPath + "/tables/u").Expect(200).Lacks("future")
}

// addingSnapshot returns the updates that put a snapshot on main.
func addingSnapshot(id string, sequence int) string {
	return fmt.Sprintf(`{"action":"add-snapshot","snapshot":{"snapshot-id":%s,"sequence-number":%d,"timestamp-ms":%d,"schema-id":0,
		"manifest-list":"s3://bucket/t/metadata/snap-%[1]s.avro","summary":{"operation":"append"}}},
		{"action":"set-snapshot-ref","ref-name":"main","type":"branch","snapshot-id":%[1]s}`, id, sequence, nowMillis())
}

func TestSnapshotsRefsAndETags(t *testing.T) {
	_, g := teamGateway(t)
	c := g.As("engineer")
	c.Post(tPath, updating(addingSnapshot("11", 1)+`,{"action":"set-snapshot-ref","ref-name":"v1","type":"tag","snapshot-id":11}`)).Expect(200)
	c.Post(tPath, updating(addingSnapshot("22", 2))).Expect(200)
	c.Post(tPath, updating(addingSnapshot("33", 3))).Expect(200)

	all := c.Get(tPath+"?snapshots=all").Expect(200, "snap-11", "snap-22", "snap-33")
	refs := c.Get(tPath+"?snapshots=refs").Expect(200, "snap-11", "snap-33").Lacks("snap-22")
	restricted := g.As("trusted").Get(tPath).Expect(200)
	tags := []string{all.Header.Get("ETag"), refs.Header.Get("ETag"), restricted.Header.Get("ETag")}
	if len(slices.Compact(slices.Sorted(slices.Values(tags)))) != 3 {
		t.Errorf("different replies share an ETag: %q", tags)
	}
	c.Get(tPath, "If-None-Match", tags[0]).Expect(304)
	c.Get(tPath, "If-None-Match", tags[1]).Expect(200)
	g.As("stranger").Get(tPath, "If-None-Match", tags[0]).Expect(403)
	c.Post(tPath, setting("k", "v")).Expect(200)
	c.Get(tPath, "If-None-Match", tags[0]).Expect(200, `"k":"v"`)
}

func TestPermittedAndMissingTablesAnswerAlikeColdOrWarm(t *testing.T) {
	s, g := teamGateway(t, standin.WithLogin("oauth2"))
	check := func(g *gatewaytest.Gateway) {
		g.As("engineer").Get(dbPath+"/tables/missing").Expect(404, "NoSuchTableException")
		g.As("engineer").Get("/v1/wh/namespaces/missing/tables/t").Expect(404, "NoSuchTableException")
		g.As("engineer").Get(tPath).Expect(200)
	}
	check(g)
	s.ExpireLogins()
	check(g)
	g.Stop()
	check(gatewaytest.StartIn(t, g.Dir, over(s)+teamPolicy))
}

func TestADeadUpstreamFailsOnlyItsOwnWarehouses(t *testing.T) {
	dead, dying := standin.Start(t, standin.Plain), standin.Start(t, standin.Plain)
	dying.AddTable("db.t", nil, "id:long")
	g := gatewaytest.Start(t, fmt.Sprintf(`
upstreams: {dead: %s, dying: %s, fine: {type: local}}
warehouses: {dead: %s, wh: %s, fine: {upstream: fine}}
cache: {ttl: 0s}`, dead.Upstream(), dying.Upstream(), dead.Warehouse("dead"), dying.Warehouse("dying"))+teamPolicy)
	c := g.As("engineer")
	c.Get(tPath).Expect(200)
	dead.Close()
	dying.Close()
	for _, got := range []*gatewaytest.Response{c.Get("/v1/config?warehouse=dead"), c.Get(tPath), c.Get(dbPath + "/tables")} {
		if got.Lacks(strings.TrimPrefix(dead.URL, "http://"), strings.TrimPrefix(dying.URL, "http://")); got.Status < 502 || got.Status > 504 {
			t.Errorf("got %s", got)
		}
	}
	c.Post(tPath, setting("k", "v")).Expect(503)
	c.Post("/v1/fine/namespaces", `{"namespace":["db"]}`).Expect(200)
	g.As("stranger").Get(tPath).Expect(403)

	anyone := g.WithAuthorization("")
	anyone.Get("/health/live").Expect(200)
	anyone.Get("/health/ready").Expect(200)
	anyone.Get("/health").Expect(200, `"degraded"`, `"dying":"down"`, `"fine":"ok"`)
}
