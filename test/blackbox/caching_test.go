package blackbox

import (
	"fmt"
	"testing"

	"github.com/bergway/bergway/internal/cache/redistest"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func twoReplicas(t *testing.T, s *standin.Server) (a, b *gatewaytest.Client) {
	config := over(s) + "cache: {ttl: 1h, redis: {url: '" + redistest.Start(t).URL() + "'}}\n" + teamPolicy
	return gatewaytest.Start(t, config).As("admin"), gatewaytest.StartProcess(t, t.TempDir(), config).As("admin")
}

func TestASecondProcessLoadsFromRedis(t *testing.T) {
	s := standin.Start(t, standin.Plain, standin.WithLogin("oauth2"))
	s.AddTable("db.t", nil, "id:long")
	a, b := twoReplicas(t, s)
	first := a.Get(tPath).Expect(200)
	s.ResetRequests()
	b.Get("/v1/config?warehouse=wh").Expect(200)
	b.Get(tPath).Expect(200, string(first.Body))
	if n := s.Count(); n != 0 {
		t.Errorf("the second gateway made %d upstream calls", n)
	}
}

// Each change goes through one replica while the other holds everything in its cache.
func TestEveryChangeInvalidatesAllThatItAffects(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	s.AddTable("db.u", nil, "id:long")
	s.AddNamespace("other")
	a, b := twoReplicas(t, s)
	uncached := gatewaytest.Start(t, over(s)+"cache: {ttl: 0s}\n"+teamPolicy).As("admin")

	paths := []string{"/v1/wh/namespaces", "/v1/wh/namespaces?parent=db", dbPath + "%1Fsub"}
	for _, namespace := range []string{dbPath, "/v1/wh/namespaces/other"} {
		for _, below := range []string{"", "/tables", "/views", "/tables/t", "/tables/u", "/tables/new", "/views/v"} {
			paths = append(paths, namespace+below)
		}
	}
	agree := func(after string) {
		t.Helper()
		for _, path := range paths {
			if got, want := b.Get(path), uncached.Get(path); string(got.Body) != string(want.Body) {
				t.Errorf("after %s\ngot  %s\nwant %s", after, got, want)
			}
		}
	}
	agree("nothing")
	in := func(name string) string {
		return `{"identifier":{"namespace":["db"],"name":"` + name + `"},` + setting("both", "1")[1:]
	}
	for _, change := range [][3]string{
		{"POST", "/v1/wh/namespaces", `{"namespace":["top"]}`},
		{"POST", "/v1/wh/namespaces", `{"namespace":["db","sub"]}`},
		{"DELETE", dbPath + "%1Fsub", ""},
		{"POST", dbPath + "/properties", `{"updates":{"k":"v"}}`},
		{"POST", tPath, setting("k", "v")},
		{"POST", "/v1/wh/transactions/commit", `{"table-changes":[` + in("t") + "," + in("u") + `]}`},
		{"POST", dbPath + "/tables", newTable("new", "")},
		{"POST", "/v1/wh/tables/rename", renaming("db", "new", "other", "new")},
		{"POST", dbPath + "/tables/new", committingNew("s3://bucket/new")},
		{"DELETE", dbPath + "/tables/new", ""},
		{"POST", dbPath + "/tables/u/unregister", ""},
		{"POST", dbPath + "/views", newView("v", "{}")},
		{"POST", dbPath + "/views/v", setting("k", "v")},
		{"POST", "/v1/wh/views/rename", renaming("db", "v", "other", "v")},
		{"DELETE", "/v1/wh/namespaces/other/views/v", ""},
	} {
		if got := a.Do(change[0], change[1], change[2]); got.Status >= 300 {
			t.Fatal(got)
		}
		agree(change[0] + " " + change[1])
	}
}

func TestNothingBrokenIsCached(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	c := gatewaytest.Start(t, over(s)+"cache: {ttl: 1h}\n"+teamPolicy).As("engineer")
	for _, body := range []string{`{"metadata":{"format-version":2,"schemas":[]}}`, `{"metadata":`} {
		s.On("loadTable", standin.Answer(200, body, "Content-Type", "application/json"))
		c.Get(tPath).Expect(502)
	}
	s.Intercept(nil)
	c.Get(tPath).Expect(200)
}

func TestAWarehouseTakesCommitsAsSoonAsItIsNoLongerReadOnly(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	g := gatewaytest.Start(t, fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}\n", s.Upstream(), s.Warehouse("u").With("read_only", true))+teamPolicy)
	g.As("engineer").Get(tPath).Expect(200)
	g.As("engineer").Post(tPath, setting("k", "v")).Expect(403, "read-only")
	g.Reload(fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}\n", s.Upstream(), s.Warehouse("u")) + teamPolicy)
	g.As("engineer").Post(tPath, setting("k", "v")).Expect(200)
}

func TestAChangeInvalidatesEverySpellingOfAWildcardsCatalog(t *testing.T) {
	s := standin.Start(t, standin.Plain, standin.WithPrefix("main"))
	s.AddTable("db.t", nil, "id:long")
	// This catalog finds the same prefix for a name in any case.
	s.On("getConfig", standin.Answer(200, `{"defaults":{},"overrides":{"prefix":"main"}}`, "Content-Type", "application/json"))
	c := gatewaytest.Start(t, fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {'w*': {upstream: u}}\ncache: {ttl: 1h}\n", s.Upstream())+teamPolicy).As("engineer")
	c.Get(tPath).Expect(200)
	c.Post("/v1/wH/namespaces/db/tables/t", setting("k", "v")).Expect(200)
	c.Get(tPath).Expect(200, `"k":"v"`)
}
