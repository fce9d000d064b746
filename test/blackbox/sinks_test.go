package blackbox

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

// A receiver keeps what is posted to it, unless its fault deals with the request.
type receiver struct {
	*httptest.Server
	fault atomic.Pointer[http.HandlerFunc]
	calls atomic.Int64

	mu     sync.Mutex
	bodies []string
}

func startReceiver(t *testing.T) *receiver {
	r := &receiver{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		fault := r.fault.Load()
		if r.calls.Add(1); fault != nil {
			(*fault)(w, request)
		} else if err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.bodies = append(r.bodies, string(body))
		}
	}))
	t.Cleanup(r.Close)
	return r
}

// await returns all that has been received, once it holds text.
func (r *receiver) await(t *testing.T, text string) (bodies []string) {
	t.Helper()
	soon(t, "the sink to get "+text, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		bodies = r.bodies
		return strings.Contains(strings.Join(bodies, ""), text)
	})
	return bodies
}

func soon(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestASinkThatFailsAcrossARestartGetsEveryRecord(t *testing.T) {
	sink := startReceiver(t)
	config := overLocal + teamPolicy + fmt.Sprintf("audit: {sinks: [{name: siem, type: webhook, url: '%s/in?key=hush', interval: 10ms}]}", sink.URL)
	dir := t.TempDir()
	var answered []string
	ask := func(g *gatewaytest.Gateway) {
		for range 5 {
			answered = append(answered, g.As("engineer").Get("/v1/wh/namespaces").Expect(200).Header.Get("X-Request-Id"))
		}
	}
	for _, fault := range []http.HandlerFunc{
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) },
		func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) },
		func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		sink.fault.Store(&fault)
		p := gatewaytest.StartProcess(t, dir, config)
		before := sink.calls.Load()
		ask(p.Gateway)
		soon(t, "a try", func() bool { return sink.calls.Load() > before })
		ask(p.Gateway) // answered while the sink hangs or fails
		p.Kill()
		if strings.Contains(p.Logs(), "hush") {
			t.Error("the log holds the sink's address")
		}
	}
	sink.fault.Store(nil)
	g := gatewaytest.StartIn(t, dir, config)
	for _, id := range answered {
		sink.await(t, id)
	}

	// The cursor is kept, so a restart does not begin again.
	ask(g)
	sink.await(t, answered[len(answered)-1])
	g.Stop()
	ask(gatewaytest.StartIn(t, dir, config))
	if all := strings.Join(sink.await(t, answered[len(answered)-1]), ""); strings.Count(all, answered[0]) != 1 {
		t.Errorf("the first record came %d times", strings.Count(all, answered[0]))
	}
}

func TestOCSFAndOpenLineageEvents(t *testing.T) {
	ocsf, lineage := startReceiver(t), startReceiver(t)
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", ssnLabel(), "id:long", "ssn")
	g := gatewaytest.Start(t, over(s)+teamPolicy+fmt.Sprintf(`
audit:
  sinks:
    - {name: siem, type: webhook, format: ocsf, url: '%s', interval: 10ms}
    - {name: lineage, type: openlineage, url: '%s', interval: 10ms}`, ocsf.URL, lineage.URL))
	g.As("stranger").Get(tPath).Expect(403)
	g.As("engineer").Get(tPath).Expect(200)
	g.As("engineer").Post(tPath, updating(addingSnapshot("9007199254740993", 1))).Expect(200)
	last := g.As("analyst").Get(tPath).Expect(200)

	requires := func(event map[string]any, paths string) {
		for _, path := range strings.Fields(paths) {
			var value any = event
			for name := range strings.SplitSeq(path, ".") {
				object, _ := value.(map[string]any)
				value = object[name]
			}
			if value == nil || value == "" {
				t.Errorf("%s is missing from %v", path, event)
			}
		}
	}
	var seen []string
	for _, body := range ocsf.await(t, last.Header.Get("X-Request-Id")) {
		var events []map[string]any
		if err := json.Unmarshal([]byte(body), &events); err != nil {
			t.Fatal(err)
		}
		for _, event := range events {
			// What OCSF requires of the class API Activity, and of the objects in it.
			requires(event, "activity_id category_uid class_uid severity_id time type_uid metadata.version metadata.product.name "+
				"metadata.product.vendor_name actor.user.name api.operation api.request.uid src_endpoint.ip")
			seen = append(seen, fmt.Sprint(event["type_uid"], "/", event["status_id"]))
		}
	}
	if got := strings.Join(seen, " "); got != "600302/2 600302/1 600303/0 600303/1 600302/1" {
		t.Errorf("the types and statuses are %s", got)
	}

	seen = nil
	for _, body := range lineage.await(t, "client:analyst") {
		var event map[string]any
		if err := json.Unmarshal([]byte(body), &event); err != nil {
			t.Fatal(err)
		}
		// What OpenLineage requires of a RunEvent.
		requires(event, "eventTime producer schemaURL run.runId job.namespace job.name")
		if !strings.Contains(body, `"name":"db.t","namespace":"iceberg://wh"`) {
			t.Errorf("no dataset in %s", body)
		}
		seen = append(seen, fmt.Sprint(event["job"].(map[string]any)["name"], " ", event["inputs"] != nil, event["outputs"] != nil, strings.Contains(body, "9007199254740993")))
	}
	want := "client:engineer reads wh.db.t true false false, client:engineer writes wh.db.t false true true, client:analyst reads wh.db.t true false true"
	if got := strings.Join(seen, ", "); got != want {
		t.Errorf("got %s", got)
	}
}

func TestTheAuditTableIsWrittenAndGuarded(t *testing.T) {
	g := gatewaytest.Start(t, overLocal+teamPolicy+"table_health: {interval: 20ms}\naudit: {sinks: [{name: lake, type: iceberg, table: wh.db.t, interval: 200ms}]}")
	c := g.As("engineer")
	soon(t, "a snapshot", func() bool { return strings.Contains(string(c.Get(tPath).Body), "added-records") })
	c.Get(tPath).Expect(200, `"transform":"day"`)
	c.Post(tPath, setting("k", "v")).Expect(403, "audit table")
	c.Do("DELETE", dbPath+"/tables/t", nil).Expect(403, "audit table")
	c.Post("/v1/wh/tables/rename", renaming("db", "t", "db", "u")).Expect(403, "audit table")
	g.As("admin").Post(tPath, setting("k", "v")).Expect(200)

	admin := *g
	admin.URL = g.AdminURL
	soon(t, "the table's health", func() bool {
		return strings.Contains(string(admin.WithAuthorization("").Get("/metrics").Body), `iceberg_partition_count{table="db.t",warehouse="wh"}`)
	})
}

func TestEveryAnsweredRequestIsInTheLogAfterAKill(t *testing.T) {
	dir := t.TempDir()
	var answered sync.Map
	var count atomic.Int64
	for round := range int64(3) {
		p := gatewaytest.StartProcess(t, dir, overLocal+teamPolicy)
		var clients sync.WaitGroup
		for range 8 {
			clients.Go(func() {
				for {
					reply, err := p.As("engineer").Try("GET", "/v1/wh/namespaces", nil)
					if err != nil {
						return
					}
					answered.Store(reply.Header.Get("X-Request-Id"), true)
					count.Add(1)
				}
			})
		}
		soon(t, "load", func() bool { return count.Load() > 300*(round+1) })
		p.Kill()
		clients.Wait()
		for _, record := range p.Audit() {
			answered.Delete(record.RequestID)
		}
		answered.Range(func(id, _ any) bool {
			t.Errorf("the request %s was answered, and is not in the log", id)
			return true
		})
		if _, err := audit.Verify(filepath.Join(p.DataDir(), "audit"), keys.NewRing(gatewaytest.SecretKey).Keys(audit.KeyPurpose)); err != nil {
			t.Error(err)
		}
	}
}
