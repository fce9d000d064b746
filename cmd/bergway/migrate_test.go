package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/cache/redistest"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

const (
	loansPath   = "/v1/wh/namespaces/lending/tables/loans"
	aChange     = `{"requirements":[],"updates":[{"action":"set-properties","updates":{"k":"v"}}]}`
	movedRoute  = ", routes: [{namespace: lending, upstream: new, catalog: there}]"
	movedLabels = ", files: [wh.lending.labels.yaml]"
)

// A relocation is two catalogs, of which only the old one has labels, and a gateway before them.
type relocation struct {
	t       testing.TB
	server  *standin.Server
	there   *standin.Catalog
	gateway *gatewaytest.Gateway
	cache   string
}

func newRelocation(t testing.TB, cache string, options ...standin.Option) *relocation {
	m := &relocation{t: t, server: standin.Start(t, standin.Plain, options...), cache: cache}
	m.there = m.server.AddCatalog("there")
	m.server.AddTable("lending.loans", nil, "id:long", "ssn")
	m.server.SetMember("lending.loans", "labels", `{"fields":[{"field-id":2,"labels":{"pii":"ssn"}}]}`)
	m.server.AddTable("lending.archive.old", nil, "id:long")
	m.server.AddTable("staying.t", nil, "id:long")
	m.gateway = gatewaytest.Start(t, m.config("", ""))
	return m
}

func (m *relocation) config(route, files string) string {
	return fmt.Sprintf(`
upstreams: {old: %s, new: %s}
warehouses: {wh: {upstream: old, catalog: %q%s}}
cache: {%s}
auth: {clients: %s, engines: [{name: e, client: reader, enforces_restrictions: true}]}
labels: {rules: [{label: pii=ssn, classify: pii.ssn}]%s}
policy:
  grants: [{to: client:writer, resource: wh, allow: all}, {to: client:reader, resource: wh, allow: read}]
  masks: [{classification: pii.ssn, action: show-last-4, to: client:reader}]`,
		m.server.Upstream(), m.server.Upstream(), m.server.Name, route, m.cache, gatewaytest.Clients("writer", "reader"), files)
}

// migrate runs the command, and fails the test unless it ends with this code and prints each of parts.
func (m *relocation) migrate(flags string, code int, parts ...string) {
	m.t.Helper()
	var out strings.Builder
	args := append([]string{"migrate", "wh.lending", "--config", m.gateway.ConfigPath(), "--to", "new", "--catalog", "there"}, strings.Fields(flags)...)
	if got := run(m.t.Context(), args, strings.NewReader(""), &out, &out); got != code {
		m.t.Fatalf("migrate %s: exit code %d\n%s", flags, got, &out)
	}
	for _, part := range parts {
		if !strings.Contains(out.String(), part) {
			m.t.Errorf("migrate %s: want %q in\n%s", flags, part, &out)
		}
	}
}

// changesAtSource counts what could have changed the old catalog.
func (m *relocation) changesAtSource() (n int) {
	for _, request := range m.server.Requests() {
		if request.Method != http.MethodGet && request.Method != http.MethodHead && !strings.Contains(request.Path, "/there/") {
			n++
		}
	}
	return n
}

func TestAMoveKeepsNamesAndMasks(t *testing.T) {
	redis := redistest.Start(t)
	m := newRelocation(t, "redis: {url: '"+redis.URL()+"'}")
	replica := gatewaytest.Start(t, m.config("", ""))
	before := replica.As("reader").Get(loansPath).Expect(200, "show-last-4")

	m.server.ResetRequests()
	m.migrate("", 0, "table wh.lending.archive.old", "Nothing was changed", `upstream: "new"`, "wh.lending.labels.yaml")
	if _, err := os.Stat(filepath.Join(m.gateway.Dir, "wh.lending.labels.yaml")); err == nil || m.server.Count("createNamespace", "registerTable") > 0 {
		t.Error("a plan changed something")
	}
	m.migrate("--apply", 0, "Registered", "tables: 2")
	m.migrate("--apply", 0, "Registered")
	if n := m.server.Count("registerTable"); n != 2 || m.changesAtSource() > 0 {
		t.Errorf("%d tables were registered, and %d changes made at the source", n, m.changesAtSource())
	}
	frozen := func() {
		t.Helper()
		for _, g := range []*gatewaytest.Gateway{replica, m.gateway} {
			g.As("writer").Post(loansPath, aChange).Expect(503, "wh.lending is moving")
			g.As("writer").Do("DELETE", "/v1/wh/namespaces/lending%1Farchive/tables/old", nil).Expect(503, "moving")
			g.As("writer").Post("/v1/wh/namespaces", `{"namespace":["LENDING","x"]}`).Expect(503, "moving")
			g.As("writer").Post("/v1/wh/tables/rename", `{"source":{"namespace":["staying"],"name":"t"},"destination":{"namespace":["lending"],"name":"t"}}`).Expect(503)
			g.As("writer").Post("/v1/wh/namespaces/staying/tables/t", aChange).Expect(200)
			g.As("reader").Get(loansPath).Expect(200, "show-last-4")
		}
	}
	frozen()
	if err := redis.Client().FlushAll(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	frozen()

	if err := replica.TryReload(m.config(movedRoute, "")); err == nil || !strings.Contains(err.Error(), "wh.lending.labels.yaml") {
		t.Fatalf("a route without the labels gave %v", err)
	}
	saved, err := os.ReadFile(filepath.Join(m.gateway.Dir, "wh.lending.labels.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	replica.WriteFile("wh.lending.labels.yaml", string(saved))
	replica.Reload(m.config(movedRoute, movedLabels))
	replica.As("reader").Get(loansPath).Expect(200, "show-last-4", before.Text("metadata-location"))
	replica.As("writer").Post(loansPath, aChange).Expect(200)
	m.gateway.As("writer").Post(loansPath, aChange).Expect(503) // it still has the old route
	if moved, _ := m.there.Table("lending.loans"); moved.Properties["k"] != "v" {
		t.Error("the commit is not at the destination")
	}
	// The destination has moved on, and must not be put back.
	m.migrate("--apply --force", 1, "a changed one")

	operations := map[string]int{}
	for _, record := range m.gateway.Audit() {
		if strings.HasPrefix(record.Principal, "operator:") {
			operations[record.Kind+" "+record.Operation]++
		}
	}
	if operations["intent registerTable"] != 2 || operations["request registerTable"] != 2 || operations["request migrate"] != 2 {
		t.Errorf("the audit has %v", operations)
	}
}

func TestRoutesMergeListingsAndKeepChangesInOneCatalog(t *testing.T) {
	m := newRelocation(t, "ttl: 1h")
	m.there.AddTable("lending.fresh", nil, "id:long")
	m.there.AddTable("private.t", nil, "id:long")
	m.gateway.Reload(m.config(movedRoute, ""))
	c := m.gateway.As("writer")

	c.Get("/v1/wh/namespaces").Expect(200, `[["lending"],["staying"]]`)
	c.Get("/v1/wh/namespaces/lending/tables").Expect(200, "fresh").Lacks("loans")
	c.Get(loansPath).Expect(404)
	c.Get("/v1/wh/namespaces/private/tables/t").Expect(404)
	c.Post("/v1/wh/tables/rename", `{"source":{"namespace":["staying"],"name":"t"},"destination":{"namespace":["lending"],"name":"t"}}`).Expect(406, "another catalog")
	in := func(namespace, name string) string {
		return fmt.Sprintf(`{"identifier":{"namespace":[%q],"name":%q},`, namespace, name) + aChange[1:]
	}
	c.Post("/v1/wh/transactions/commit", `{"table-changes":[`+in("lending", "fresh")+","+in("staying", "t")+`]}`).Expect(406, "another catalog")
	c.Post("/v1/wh/transactions/commit", `{"table-changes":[`+in("lending", "fresh")+`]}`).Expect(204)
	c.Post("/v1/wh/tables/rename", `{"source":{"namespace":["lending"],"name":"fresh"},"destination":{"namespace":["lending"],"name":"new"}}`).Expect(204)
	c.Do("DELETE", "/v1/wh/namespaces/lending/tables/new", nil).Expect(204)
	c.Do("DELETE", "/v1/wh/namespaces/lending", nil).Expect(204)
	c.Get("/v1/wh/namespaces").Expect(200, `[["staying"]]`)
	c.Post("/v1/wh/namespaces", `{"namespace":["lending"]}`).Expect(200)
	c.Get("/v1/wh/namespaces").Expect(200, `[["lending"],["staying"]]`)
	if n := m.changesAtSource(); n != 0 {
		t.Errorf("%d changes reached the old catalog", n)
	}
}

func TestAPlanNamesWhatIsInTheWay(t *testing.T) {
	m := newRelocation(t, "")
	m.there.AddTable("lending.loans", nil, "other")
	m.server.AddNamespace("Lending")
	m.server.SetMember("lending.archive.old", "read-restrictions", `{"required-column-projections":[{"field-id":1,"action":"replace-with-null"}]}`)
	m.migrate("--apply --force", 1, "wh.lending.loans: the upstream new has another table", "old: the source enforces", `a namespace "Lending"`)
	m.migrate("--json", 1, `"kind": "name-taken"`)
	m.gateway.As("writer").Post(loansPath, aChange).Expect(200)

	newRelocation(t, "", standin.Without("registerTable")).migrate("", 1, "cannot register tables")
}

func TestAPlanNamesFoldingAndManagedStorage(t *testing.T) {
	plain, unity := standin.Start(t, standin.Plain), standin.Start(t, standin.Unity)
	plain.AddTable("db.Orders", nil, "id:long")
	plain.AddTable("db.orders", nil, "id:long")
	unity.SetStorage("s3://metastore/__unitystorage", nil)
	unity.AddTable("db.t", nil, "id:long")
	plain.AddCatalog("spare")
	unity.AddCatalog("spare")
	path := configFile(t, fmt.Sprintf("version: 1\nupstreams: {plain: %s, unity: %s}\nwarehouses: {a: %s, b: %s}\n",
		plain.Upstream(), unity.Upstream().With("label_sources", "catalog"), plain.Warehouse("plain"), unity.Warehouse("unity")))
	for _, c := range [][3]string{
		{"a.db", "unity", "cannot tell it from a.db.Orders"},
		{"b.db", "plain", "the source ignores case"},
		{"b.db", "plain", "the source's vendor manages its files"},
	} {
		if code, stdout, stderr := invoke(t, "migrate", c[0], "--to", c[1], "--catalog", "spare", "--config", path); code != 1 || !strings.Contains(stdout, c[2]) {
			t.Errorf("%v: exit code %d\n%s%s", c, code, stdout, stderr)
		}
	}
}

func TestACommitAtTheSourceDuringAMoveIsNoticed(t *testing.T) {
	m := newRelocation(t, "")
	m.server.On("registerTable", standin.Times(1, func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		m.server.Commit("lending.loans", aChange)
		m.server.AddTable("lending.late", nil, "id:long")
		serve(w)
	}))
	m.migrate("--apply", 0, "tables: 3")
	if moved, _ := m.there.Table("lending.loans"); moved.Properties["k"] != "v" || len(m.there.Purged()) > 0 || m.changesAtSource() > 0 {
		t.Errorf("the destination has %+v, and purged %v", moved, m.there.Purged())
	}

	// A source that never holds still fails the run, and cannot be routed.
	round := 0
	m.server.Commit("lending.loans", strings.Replace(aChange, `"v"`, `"again"`, 1))
	m.server.On("registerTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		round++
		m.server.Commit("lending.loans", strings.Replace(aChange, `"v"`, fmt.Sprintf(`"%d"`, round), 1))
		serve(w)
	})
	m.migrate("--apply", 1, "without the gateway", "--abort")
	if err := m.gateway.TryReload(m.config(movedRoute, movedLabels)); err == nil || !strings.Contains(err.Error(), "not been copied whole") {
		t.Errorf("got %v", err)
	}
	if code, _, stderr := invoke(t, "check", "--config", m.gateway.ConfigPath()); code != 1 {
		t.Errorf("check gave %d: %s", code, stderr)
	}
}

func TestAFailedMoveResumesOrIsAborted(t *testing.T) {
	m := newRelocation(t, "")
	c := m.gateway.As("writer")
	m.server.On("registerTable", standin.Times(1, standin.AfterApplying(standin.Reset)))
	m.migrate("--apply", 1, "stay stopped")
	c.Post(loansPath, aChange).Expect(503)
	m.migrate("--finish", 1, "not copied")
	m.migrate("--abort", 0)
	c.Post(loansPath, aChange).Expect(200)

	m.migrate("--apply", 0)
	m.gateway.Reload(m.config(movedRoute, movedLabels))
	c.Get(loansPath).Expect(200, `"k":"v"`)
	m.migrate("--abort", 1, "may have taken writes")
	m.migrate("--finish", 0)
	m.gateway.Reload(m.config(movedRoute, ""))
}

func TestARouteCannotLeadToACopyThatWasGivenUp(t *testing.T) {
	m := newRelocation(t, "")
	unrouted := m.config("", "")
	m.migrate("--apply", 0)
	if err := m.gateway.TryReload(m.config(strings.Replace(movedRoute, "there", "THERE", 1), "")); err == nil || !strings.Contains(err.Error(), "is being moved") {
		t.Errorf("the destination under another name gave %v", err)
	}
	m.gateway.Reload(m.config(movedRoute, movedLabels))
	m.gateway.WriteFile("unrouted.yaml", strings.Replace(readFile(t, m.gateway.ConfigPath()), movedRoute, "", 1))
	m.migrate("--abort --config "+filepath.Join(m.gateway.Dir, "unrouted.yaml"), 0)
	m.gateway.As("writer").Post(loansPath, aChange).Expect(503, "was aborted")
	m.gateway.Reload(unrouted)
	m.gateway.As("writer").Post(loansPath, aChange).Expect(200)
	if err := m.gateway.TryReload(m.config(movedRoute, "")); err == nil || !strings.Contains(err.Error(), "was aborted") {
		t.Errorf("a route to the copy gave %v", err)
	}
	m.migrate("--finish", 0)
	m.gateway.Reload(m.config(movedRoute, ""))
}

func TestTheWayBackDropsNothingAndServesNothingStale(t *testing.T) {
	m := newRelocation(t, "ttl: 1h")
	c, back := m.gateway.As("writer"), "--apply --to old --catalog="+m.server.Name
	c.Get(loansPath).Expect(200)
	m.migrate("--apply", 0)
	m.gateway.Reload(m.config(movedRoute, movedLabels))
	c.Post(loansPath, aChange).Expect(200)
	m.server.ResetRequests()
	m.migrate(back, 1, "--finish")
	m.migrate("--finish", 0)
	m.migrate(back, 1, "wh.lending.loans: the upstream old has another table")
	if n := m.changesAtSource(); n > 0 {
		t.Fatalf("%d changes were made to entries that no move had registered", n)
	}

	gatewaytest.Start(t, m.config("", "")).As("writer").Do("DELETE", loansPath, nil).Expect(204)
	m.migrate(back, 0, "Remove the route")
	m.gateway.Reload(m.config("", movedLabels))
	c.Get(loansPath).Expect(200, `"k":"v"`)
	m.gateway.As("reader").Get(loansPath).Expect(200, "show-last-4")
}

func TestAMoveExposesNoOtherWayToItsTablesAndKeepsOthersLabels(t *testing.T) {
	m := newRelocation(t, "")
	m.gateway.WriteFile("pins.yaml", "version: 1\ntables: {wh.staying.t: {labels: {pii: ssn}}}")
	m.migrate("--apply --force --labels "+filepath.Join(m.gateway.Dir, "pins.yaml"), 1, "it holds the labels of wh.staying.t")
	m.migrate("--apply --force --labels "+m.gateway.ConfigPath(), 1, "it is not a label file")
	m.gateway.Reload(strings.Replace(m.config("", ""), "warehouses: {", `warehouses: {"th*": {upstream: new}, `, 1))
	m.migrate("--apply --force", 1, `a wildcard serves that catalog as the warehouse "there"`)
}

func TestACommitInFlightWhenAMoveBeginsIsNotAcknowledged(t *testing.T) {
	m := newRelocation(t, "")
	arrived, release := make(chan struct{}), make(chan struct{})
	m.server.On("updateTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		close(arrived)
		<-release
		serve(w)
	})
	var writer sync.WaitGroup
	writer.Go(func() {
		if got, err := m.gateway.As("writer").Try("POST", loansPath, aChange); err != nil || got.Status != 500 {
			t.Errorf("a commit that the move left behind got %v, %v", got, err)
		}
	})
	<-arrived
	m.migrate("--apply", 0)
	close(release)
	writer.Wait()
}

// BenchmarkMigrate moves 1,000 tables between catalogs that take 20 ms for each call.
func BenchmarkMigrate(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		m := newRelocation(b, "")
		for i := range 998 {
			m.server.AddTable(fmt.Sprint("lending.t", i), nil, "id:long", "name")
		}
		m.server.Intercept(func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
			time.Sleep(20 * time.Millisecond)
			serve(w)
		})
		b.StartTimer()
		m.migrate("--apply", 0, "tables: 1000")
	}
}
