package upstream_test

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/standin"
)

func TestPrefixGoesUpstreamByteForByte(t *testing.T) {
	for _, prefix := range []string{"catalogs/main", "arn%3Aaws%3As3tables%3Aus-east-1%3A111122223333%3Abucket%2Fb", "main%7cwh", "a:b@c", ""} {
		server, s := start(t, standin.Plain, standin.WithPrefix(prefix))
		s.must(t, loadT())
		if got, want := lastOf(server.Requests()).Path, strings.Replace("/v1/"+prefix+"/namespaces/db/tables/t", "//", "/", 1); got != want {
			t.Errorf("path = %s, want %s", got, want)
		}
	}
}

func configReply(overrides string) standin.Interceptor {
	return standin.Answer(200, `{"defaults":{},"overrides":{`+overrides+`}}`)
}

func TestPrefixCannotLeaveItsPlaceInThePath(t *testing.T) {
	for prefix, want := range map[string]string{"my catalog": "my%20catalog", "a?b#c": "a%3Fb%23c", "100%": "100%25", "../admin": "", "a/%2e%2E/b": ""} {
		server, s := start(t, standin.Plain, standin.WithPrefix(want))
		server.On("getConfig", configReply(fmt.Sprintf(`"prefix":%q`, prefix)))
		if want != "" {
			s.must(t, loadT())
		} else if s.fails(t, loadT(), http.StatusBadGateway, ""); server.Count() != 1 {
			t.Errorf("%s was called", lastOf(server.Requests()).Path)
		}
	}
}

func TestOverriddenURINeverMovesTheLoginToAnotherServer(t *testing.T) {
	elsewhere := standin.Start(t, standin.Plain)
	server, s := start(t, standin.Plain, standin.WithLogin("bearer"))
	server.On("getConfig", configReply(`"prefix":"main","uri":"`+elsewhere.URL+`/other"`))
	s.must(t, loadT())

	server, s = start(t, standin.Nessie) // which knows itself by another name
	server.On("getConfig", configReply(`"prefix":"main%7Cwh","nessie.is-nessie-catalog":"true","uri":"`+elsewhere.URL+`/iceberg/"`))
	s.must(t, loadT())
	if n := elsewhere.Count(); n > 0 {
		t.Errorf("the other server got %d requests", n)
	}
}

func TestWildcardNeedsAPrefixForEachCatalog(t *testing.T) {
	_, s := start(t, standin.Plain, standin.WithPrefix(""))
	catalog, err := s.upstream.Catalog(&config.Warehouse{Name: "main", Catalog: "main", FromWildcard: true})
	if err != nil {
		t.Fatal(err)
	}
	subject{Catalog: catalog}.fails(t, loadT(), http.StatusBadGateway, "")
}

func TestUpstreamSeesTheSameNames(t *testing.T) {
	server, s := start(t, standin.Plain, standin.WithLogin("sigv4"))
	name := rapid.StringOfN(rapid.RuneFrom([]rune("ab2F1 +%/.;?#&=@:\\é表😀")), 1, 6, -1).Filter(func(n string) bool { return model.CheckName(n) == nil })
	for seed := range 200 {
		call := &model.Call{Op: model.LoadTable, Namespace: rapid.SliceOfN(name, 1, 3).Example(seed), Name: name.Example(seed + 1000)}
		s.fails(t, call, http.StatusNotFound, model.TypeNoSuchTable)
		if got := lastOf(server.Requests()); got.Name != call.Name || !slices.Equal(got.Namespace, call.Namespace) {
			t.Fatalf("asked for %q %q, and the server read %q %q", call.Namespace, call.Name, got.Namespace, got.Name)
		}
		s.fails(t, &model.Call{Op: model.ListNamespaces, Namespace: call.Namespace}, http.StatusNotFound, model.TypeNoSuchNamespace)
		if got := lastOf(server.Requests()).Query.Get("parent"); got != strings.Join(call.Namespace, "\x1f") {
			t.Fatalf("asked for the children of %q, and the server read %q", call.Namespace, got)
		}
	}
	for _, planID := range []string{"", ".", ".."} {
		s.fails(t, &model.Call{Op: model.CancelPlanning, Namespace: []string{"db"}, Name: "t", PlanID: planID}, http.StatusBadRequest, "")
	}
}

func TestUpstreamsOwnSeparator(t *testing.T) {
	server, s := start(t, standin.Plain, standin.WithSeparator("%2E"))
	server.AddTable("db.x.t", nil, "id:long")
	s.must(t, on(model.LoadTable, "db.x.t", ""))
	if path := lastOf(server.Requests()).Path; path != "/v1/main/namespaces/db%2Ex/tables/t" {
		t.Errorf("path = %s", path)
	}
	// Policy would see one level, and the server two.
	s.fails(t, &model.Call{Op: model.LoadTable, Namespace: []string{"db.x"}, Name: "t"}, http.StatusBadRequest, "")
	s.fails(t, &model.Call{Op: model.ListNamespaces, Namespace: []string{"db.x"}}, http.StatusBadRequest, "")
}

func TestLoadKeepsTheUpstreamsBytes(t *testing.T) {
	server, s := start(t, standin.Plain)
	body := `{ "metadata": {"format-version": 2, "current-snapshot-id": 9223372036854775807}, "unknown": ["<&>"] }`
	server.On("loadTable", standin.Answer(200, body))
	for range 2 {
		if got := s.must(t, loadT()).Body; !bytes.Equal(got, []byte(body)) {
			t.Errorf("body = %s", got)
		}
	}
}

func TestRevalidationNeverCostsCredentials(t *testing.T) {
	server, s := start(t, standin.Polaris)
	server.SetCredentials(map[string]string{"key": "k"}, nil)
	call := loadT()
	call.IfNoneMatch = s.must(t, call).ETag
	if reply := s.must(t, call); !reply.NotModified || reply.ETag != call.IfNoneMatch {
		t.Errorf("the reply is %+v", reply)
	}
	call.Vend = true
	if decode[tableReply](t, s.must(t, call)).Config["key"] != "k" {
		t.Error("no credentials were vended")
	}
}

func TestCredentialsAreAskedForOnlyWhenWanted(t *testing.T) {
	for _, flavour := range []standin.Flavour{standin.Polaris, standin.Gravitino, standin.Lakekeeper, standin.Nessie} {
		server, s := start(t, flavour)
		server.SetCredentials(map[string]string{"key": "k"}, nil)
		for i, vend := range []bool{false, true} {
			for _, call := range []*model.Call{loadT(), on(model.CreateTable, "db", fmt.Sprintf(`{"name":"n%d","schema":%s}`, i, schema))} {
				call.Vend = vend
				if got := decode[tableReply](t, s.must(t, call)).Config["key"] != ""; got != vend {
					t.Errorf("%s %s: asked %v, vended %v", flavour, call.Op, vend, got)
				}
			}
		}
	}
}

func TestCatalogThatCannotVendStillServesTables(t *testing.T) {
	for _, flavour := range []standin.Flavour{standin.Polaris, standin.Gravitino} {
		server, s := start(t, flavour)
		stored, _ := server.Table("db.t")
		for _, call := range []*model.Call{
			loadT(),
			on(model.CreateTable, "db", `{"name":"n","schema":`+schema+`}`),
			on(model.CreateTable, "db", `{"name":"staged","stage-create":true,"schema":`+schema+`}`),
			on(model.RegisterTable, "db", fmt.Sprintf(`{"name":"r","metadata-location":%q}`, stored.MetadataLocation)),
		} {
			call.Vend = true
			s.must(t, call)
		}
	}
}

func TestSignerIsAskedForAlone(t *testing.T) {
	server, s := start(t, standin.Lakekeeper)
	call := loadT()
	call.Vend, call.Sign = true, true
	s.must(t, call)
	if got := lastOf(server.Requests()).Header.Get("X-Iceberg-Access-Delegation"); got != "remote-signing" {
		t.Errorf("the delegation header is %q", got)
	}
}

func TestDropPurgesOnlyWhenAsked(t *testing.T) {
	server, s := start(t, standin.Lakekeeper)
	server.AddTable("db.u", nil, "id:long")
	s.must(t, on(model.DropTable, "db.t", ""))
	s.must(t, &model.Call{Op: model.DropTable, Namespace: []string{"db"}, Name: "u", Query: url.Values{"purgeRequested": {"True"}}})
	if got := server.Purged(); !slices.Equal(got, []string{"db.u"}) {
		t.Errorf("purged %v", got)
	}
}

func TestGlueCreateSaysHowToGiveALocation(t *testing.T) {
	_, s := start(t, standin.Glue)
	if e := s.failure(t, on(model.CreateTable, "db", `{"name":"n","schema":`+schema+`}`), 400, ""); !strings.Contains(e.Message, "storage.roots") {
		t.Error(e.Message)
	}
}

func TestSeaweedFSWorksWithoutItsDialect(t *testing.T) {
	server, _ := start(t, standin.SeaweedFS)
	s := open(t, standin.Settings{"type": "rest", "uri": server.URI}, server.Warehouse("u"))
	s.fails(t, on(model.CreateTable, "db", `{"name":"t","schema":`+schema+`}`), http.StatusConflict, model.TypeAlreadyExists)
	s.fails(t, on(model.RenameTable, "", "{}"), http.StatusNotAcceptable, model.TypeUnsupported)
	s.must(t, on(model.CommitTransaction, "", `{"table-changes":[`+firstAppend("t", 1, "s3://b/1.avro")+"]}"))
}

func TestPages(t *testing.T) {
	tests := map[string]struct {
		pages  map[string]string // by token
		want   []string
		status int
	}{
		"no members":           {pages: map[string]string{"": `{}`}, want: []string{}},
		"empty token":          {pages: map[string]string{"": `{"namespaces":[["a"]],"next-page-token":""}`}, want: []string{"a"}},
		"not children":         {pages: map[string]string{"": `{"namespaces":[["a"],["a","b"],[]]}`}, want: []string{"a"}},
		"empty page and twins": {pages: map[string]string{"": `{"namespaces":[["a"]],"next-page-token":"1"}`, "1": `{"next-page-token":"2"}`, "2": `{"namespaces":[["a"],["b"]]}`}, want: []string{"a", "b"}},
		"tokens in a circle":   {pages: map[string]string{"": `{"next-page-token":"1"}`, "1": `{"next-page-token":"2"}`, "2": `{"next-page-token":"1"}`}, status: 502},
		"second page missing":  {pages: map[string]string{"": `{"namespaces":[["a"]],"next-page-token":"1"}`}, status: 502},
		"partial":              {pages: map[string]string{"": `{"namespaces":[["a"]],"unreachable":["us"]}`}, status: 503},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			server, s := start(t, standin.Plain)
			server.On("listNamespaces", func(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
				if page, ok := test.pages[r.Query.Get("pageToken")]; ok {
					standin.Answer(200, page)(w, r, serve)
				} else {
					icebergError(404, "NotFoundException", "no such page")(w, r, serve)
				}
			})
			if test.status != 0 {
				s.fails(t, on(model.ListNamespaces, "", ""), test.status, "")
			} else if got := decode[listReply](t, s.must(t, on(model.ListNamespaces, "", ""))); !slices.Equal(got.names(), test.want) || got.Next != nil {
				t.Errorf("got %v with token %v, want %v", got.names(), got.Next, test.want)
			}
		})
	}
}

func TestFunctionsPlanningAndRegistration(t *testing.T) {
	server, s := start(t, standin.Plain)
	server.SeedFunction("db.f", `{"metadata":{"format-version":1}}`)
	if got := string(s.must(t, on(model.ListFunctions, "db", "")).Body); got != `{"identifiers":[["db","f"]]}` {
		t.Errorf("the functions are %s", got)
	}
	s.must(t, on(model.LoadFunction, "db.f", ""))
	s.fails(t, on(model.LoadFunction, "db.g", ""), 404, model.TypeNoSuchFunction)

	poll := on(model.FetchPlanningResult, "db.t", "")
	poll.PlanID = decode[struct {
		ID string `json:"plan-id"`
	}](t, s.must(t, on(model.PlanTableScan, "db.t", "{}"))).ID
	s.must(t, poll)
	s.must(t, on(model.FetchScanTasks, "db.t", `{"plan-task":"rest"}`))
	poll.Op = model.CancelPlanning
	s.must(t, poll)
	poll.PlanID = "other"
	s.fails(t, poll, 404, "NoSuchPlanIdException")
	s.must(t, on(model.LoadCredentials, "db.t", ""))

	location := decode[tableReply](t, s.must(t, on(model.UnregisterTable, "db.t", ""))).MetadataLocation
	s.must(t, on(model.RegisterTable, "db", fmt.Sprintf(`{"name":"back","metadata-location":%q}`, location)))
	s.fails(t, on(model.RegisterTable, "db", `{"name":"n","metadata-location":"s3://b/none"}`), 404, model.TypeNotFound)
}

func TestTraits(t *testing.T) {
	type summary struct {
		Folds, Chooses bool
		Optional       string
	}
	optional := []model.Operation{
		model.UpdateTable, model.UpdateProperties, model.RenameTable, model.RegisterTable,
		model.CommitTransaction, model.ViewExists, model.LoadCredentials, model.ReportMetrics,
	}
	const everything = "updateTable updateProperties renameTable registerTable commitTransaction viewExists loadCredentials reportMetrics"
	for flavour, want := range map[standin.Flavour]summary{
		standin.Plain:      {false, false, everything},
		standin.Unity:      {true, true, "updateTable renameTable loadCredentials reportMetrics"},
		standin.UnityOSS:   {false, true, "reportMetrics"},
		standin.Glue:       {true, false, "updateTable updateProperties"},
		standin.S3Tables:   {false, true, "updateTable renameTable"},
		standin.Polaris:    {false, false, everything},
		standin.Horizon:    {false, true, "updateTable renameTable registerTable reportMetrics"},
		standin.Gravitino:  {false, false, strings.Replace(everything, " commitTransaction", "", 1)},
		standin.Lakekeeper: {true, true, everything},
		standin.Nessie:     {false, true, everything},
		standin.BigLake:    {false, true, "updateTable updateProperties registerTable loadCredentials reportMetrics"},
		standin.OneLake:    {false, false, "loadCredentials"},
		standin.SeaweedFS:  {false, false, "updateTable"},
	} {
		_, s := start(t, flavour)
		traits := s.traits(t)
		var works []string
		for _, op := range optional {
			if traits.Operations[op] {
				works = append(works, string(op))
			}
		}
		if diff := cmp.Diff(want, summary{traits.FoldsCase, traits.ChoosesLocations, strings.Join(works, " ")}); diff != "" {
			t.Errorf("%s:\n%s", flavour, diff)
		}
		if traits.Operations[model.ReportMetrics] {
			s.must(t, on(model.ReportMetrics, "db.t", "{}"))
		}
	}
}

func TestSettingsOverrideWhatIsRecognised(t *testing.T) {
	server, _ := start(t, standin.Unity)
	settings := server.Upstream().With("folds_case", false).With("chooses_locations", false)
	if traits := open(t, settings, server.Warehouse("u")).traits(t); traits.FoldsCase || traits.ChoosesLocations {
		t.Errorf("the traits are %+v", traits)
	}
}

func TestOnlyHarmlessDefaultsPassOn(t *testing.T) {
	server, s := start(t, standin.Plain)
	server.On("getConfig", standin.Answer(200, `{"overrides":{"token":"t","header.X":"x","oauth2-server-uri":"u"},"defaults":{"rest-page-size":50,
		"s3.signer.uri":"u","s3.secret-access-key":"k","warehouse":"w","table-default.write.data.path":"p"}}`))
	if got := s.traits(t).Defaults; !maps.Equal(got, map[string]string{"rest-page-size": "50"}) {
		t.Errorf("the defaults are %v", got)
	}
}

func TestMissingCatalog(t *testing.T) {
	server, _ := start(t, standin.Polaris)
	s := open(t, server.Upstream(), "{upstream: u, catalog: later}")
	s.fails(t, on(model.ListNamespaces, "", ""), http.StatusNotFound, model.TypeNoSuchWarehouse)
	server.AddCatalog("later")
	s.must(t, on(model.ListNamespaces, "", ""))
}

func TestReadOnlyWarehouse(t *testing.T) {
	server, _ := start(t, standin.Plain)
	s := open(t, server.Upstream(), server.Warehouse("u").With("read_only", true))
	works := s.traits(t).Operations
	for op := range strings.FieldsSeq(`createNamespace dropNamespace updateProperties createTable registerTable updateTable dropTable
		unregisterTable renameTable commitTransaction createView replaceView dropView renameView registerView`) {
		if s.fails(t, on(model.Operation(op), "db.t", "{}"), http.StatusForbidden, ""); works[model.Operation(op)] || server.Count(op) > 0 {
			t.Errorf("%s is listed or was forwarded", op)
		}
	}
	s.must(t, loadT())
	s.must(t, on(model.PlanTableScan, "db.t", "{}"))
}

func BenchmarkLoad(b *testing.B) {
	server, s := start(b, standin.Plain)
	server.On("loadTable", standin.Answer(200, `{"metadata":{"format-version":2,"snapshots":[`+strings.Repeat(`{"snapshot-id":1234567890},`, 750)+`{}]}}`))
	b.ReportAllocs()
	for b.Loop() {
		s.must(b, loadT())
	}
}
