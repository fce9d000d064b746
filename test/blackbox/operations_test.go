package blackbox

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func TestTheAuditSaysWhoSawWhat(t *testing.T) {
	_, g := teamGateway(t)
	g.As("engineer").Post(tPath, updating(addingSnapshot("42", 1))).Expect(200)
	raw, masked := map[string]string{"pii.ssn": "raw"}, map[string]string{"pii.ssn": "masked"}
	for caller, want := range map[string]audit.Record{
		"engineer": {Groups: []string{"engineers"}, Decision: "allow", Status: 200, Rules: []string{"engineers"}, Exposed: raw, Delivery: "real"},
		"analyst":  {Groups: []string{"analysts"}, Decision: "allow", Status: 200, Rules: []string{"analysts", "ssn"}, Exposed: masked, Delivery: "masked"},
		"trusted": {
			Groups: []string{"analysts"}, Engine: "careful", Decision: "allow", Status: 200,
			Rules: []string{"analysts", "ssn"}, Exposed: masked, Delivery: "read-restrictions",
		},
		"stranger": {Decision: "deny", Status: 403, Reason: "ForbiddenException"},
	} {
		want.Version, want.Kind, want.Principal = 1, "request", "client:"+caller
		want.Operation, want.Warehouse, want.Resource = "loadTable", "wh", "wh.db.t"
		if want.Status == 200 {
			want.SnapshotIDs = []int64{42}
		}
		got := g.Record(g.As(caller).Get(tPath))
		varying := cmpopts.IgnoreFields(want, "Time", "RequestID", "Policy", "RemoteAddr", "DurationMicros", "Replica", "Seq", "Credential")
		if diff := cmp.Diff(want, got, varying, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: %s", caller, diff)
		}
		archived, err := os.ReadFile(filepath.Join(g.DataDir(), "audit", "policies", got.Policy+".yaml"))
		if err != nil || !strings.Contains(string(archived), "show-last-4") || strings.Contains(string(archived), "-secret") {
			t.Errorf("the archived policy is %q, %v", archived, err)
		}
	}
	before := len(g.Audit())
	g.WithAuthorization("").Get("/health/ready").Expect(200)
	g.WithAuthorization("").Get("/nowhere").Expect(404)
	if n := len(g.Audit()) - before; n != 1 {
		t.Errorf("a health check and an unknown route gave %d records", n)
	}
}

func TestReloadSwapsAllOrNothing(t *testing.T) {
	s, g := teamGateway(t)
	withoutAnalysts := over(s) + strings.Replace(teamPolicy, "to: group:analysts", "to: group:others", 1)
	g.As("analyst").Get(tPath).Expect(200)

	if err := g.TryReload(withoutAnalysts + "cahce: {}"); err == nil || !strings.Contains(err.Error(), "cache") {
		t.Fatalf("got %v", err)
	}
	g.As("analyst").Get(tPath).Expect(200)

	// No request fails while states are swapped under it.
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for range 50 {
				if got, err := g.As("engineer").Try("GET", tPath, nil); err != nil || got.Status != 200 {
					t.Errorf("%v, %v", got, err)
				}
			}
		})
	}
	for range 10 {
		g.Reload(withoutAnalysts)
	}
	readers.Wait()
	g.As("analyst").Get(tPath).Expect(403)
}

func TestAProcessReloadsOnSIGHUPAndOnAChangedFile(t *testing.T) {
	t.Parallel()
	config := overLocal + "auth: {clients: " + gatewaytest.Clients("c") + "}\npolicy: {include: [{path: team.yaml, scope: wh}]}"
	p := gatewaytest.StartProcess(t, t.TempDir(), config, "team.yaml", "policy: {}")
	p.As("c").Get("/v1/wh/namespaces").Expect(403)

	p.Signal(syscall.SIGHUP)
	hash := p.AwaitLog(`msg=reloaded policy=(\w+)`)[1]
	p.WriteFile("team.yaml", "policy: {grants: [{to: client:c, resource: wh, allow: list}]}")
	for count := "2"; p.AwaitLog(`(?s)(?:.*?msg=reloaded policy=(\w+)\n){` + count + `}`)[1] == hash; count = "3" {
		if count == "3" {
			t.Fatal("the policy did not change")
		}
	}
	p.As("c").Get("/v1/wh/namespaces").Expect(200)
}

func TestPublicURLIsWhatClientsAreTold(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", ssnLabel(), "ssn")
	g := gatewaytest.Start(t, over(s)+teamPolicy+"server: {data_dir: data, public_url: 'https://catalog.example.com/'}")
	if got := g.As("analyst").Get(tPath).Expect(200).Lacks(g.URL).Text("config", "s3.endpoint"); got != "https://catalog.example.com" {
		t.Errorf("got %s", got)
	}
}

func TestMetricsAndTraces(t *testing.T) {
	var mu sync.Mutex
	var exported strings.Builder
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.Copy(&exported, r.Body)
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL+"/v1/traces")
	s, g := teamGateway(t)

	const traceID = "sixteen-byte-id!" // 7369787465656e2d627974652d696421 in hex
	loaded := g.As("engineer").Get(tPath, "traceparent", "00-7369787465656e2d627974652d696421-00f067aa0ba902b7-01").Expect(200)
	if got := g.Record(loaded).TraceID; !strings.Contains(s.Requests("loadTable")[0].Header.Get("traceparent"), got) || len(got) != 32 {
		t.Errorf("the trace %q does not reach the upstream", got)
	}
	admin := *g
	admin.URL = g.AdminURL
	admin.WithAuthorization("").Get("/metrics").Expect(200, `operation="loadTable"`, "bergway_cache_bytes", "bergway_audit_healthy 1")
	g.WithAuthorization("").Get("/metrics").Expect(404)

	g.Stop()
	mu.Lock()
	defer mu.Unlock()
	for _, want := range []string{traceID, "loadTable", "client:engineer"} {
		if !strings.Contains(exported.String(), want) {
			t.Errorf("no exported span has %q", want)
		}
	}
}
