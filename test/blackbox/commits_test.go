package blackbox

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

const aKey = "017f22e2-79b0-7cc3-98c4-dc0c0c07398f"

func TestACommitOfUnclearOutcome(t *testing.T) {
	faults := map[string]standin.Interceptor{
		"503":   standin.Answer(503, "upstream connect error", "Retry-After", "1"),
		"reset": standin.Reset,
		"drop":  standin.Drop,
		"stall": standin.Hang,
		"409":   standin.Answer(409, `{"error":{"message":"conflict","type":"CommitFailedException","code":409}}`),
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := standin.Start(t, standin.Plain, standin.WithIdempotency())
			s.AddTable("db.t", nil, "id:long")
			upstream := s.Upstream()
			if name == "stall" {
				upstream = upstream.With("commit_timeout", "1s")
			}
			g := gatewaytest.Start(t, fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}\ncache: {ttl: 1h}\n", upstream, s.Warehouse("u"))+teamPolicy)
			c := g.As("engineer")
			c.Get(tPath).Expect(200) // warms the cache and the connection

			s.On("updateTable", standin.AfterApplying(fault))
			landed := c.Post(tPath, updating(addingSnapshot("42", 1)), "Idempotency-Key", aKey).Expect(200, `"current-snapshot-id":42`)
			if n, record := s.Count("updateTable"), g.Record(landed); n != 1 || record.Outcome != "applied" || record.SnapshotIDs[0] != 42 {
				t.Errorf("sent %d times, and recorded as %+v", n, record)
			}
			c.Get(tPath).Expect(200, `"current-snapshot-id":42`)
			if name == "409" {
				return
			}

			// With no snapshot to look for, nobody can tell.
			unknown := c.Post(tPath, setting("k", "v")).Expect(500, "CommitStateUnknownException")
			if unknown.Header.Get("Retry-After") != "" || g.Record(unknown).Outcome != "unknown" || s.Count("updateTable") != 2 {
				t.Errorf("got %s with %v, recorded as %+v", unknown, unknown.Header, g.Record(unknown))
			}
			c.Get(tPath).Expect(200, `"k":"v"`)
		})
	}
}

func TestAStagedCommitThatLandedIsNeverAnsweredWith503(t *testing.T) {
	s, g := teamGateway(t)
	c := g.As("engineer")
	c.Get(dbPath + "/tables").Expect(200).Lacks(`"new"`)
	location := c.Post(dbPath+"/tables", newTable("new", `"stage-create":true`)).Expect(200).Text("metadata", "location")
	s.On("updateTable", standin.AfterApplying(standin.Answer(503, "", "Retry-After", "1")))
	if got := c.Post(dbPath+"/tables/new", committingNew(location)).Expect(500, "CommitStateUnknownException"); got.Header.Get("Retry-After") != "" {
		t.Error("the reply invites a resend")
	}
	c.Get(dbPath+"/tables").Expect(200, `"new"`)
}

// holdCommits makes the stand-in wait with each commit until release is called.
func holdCommits(s *standin.Server) (arrived <-chan struct{}, release func()) {
	waiting, proceed := make(chan struct{}, 1), make(chan struct{})
	s.On("updateTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		waiting <- struct{}{}
		<-proceed
		serve(w)
	})
	return waiting, func() { close(proceed) }
}

func TestACommitOutlivesItsClient(t *testing.T) {
	s, g := teamGateway(t)
	arrived, release := holdCommits(s)
	ctx, hangUp := context.WithCancel(t.Context())
	request, _ := http.NewRequestWithContext(ctx, "POST", g.URL+tPath, strings.NewReader(updating(addingSnapshot("42", 1))))
	request.SetBasicAuth("engineer", "engineer-secret")
	go func() {
		<-arrived
		hangUp()
	}()
	if response, err := g.Transport.RoundTrip(request); err == nil {
		_ = response.Body.Close()
		t.Fatal("the client was answered")
	}
	if records := g.Audit(); len(records) != 1 || records[0].Kind != "intent" || records[0].SnapshotIDs[0] != 42 {
		t.Errorf("the intent is not on record while the commit is under way: %+v", records)
	}
	release()
	g.Stop()
	if records := g.Audit(); len(records) != 2 || records[1].Status != 200 || records[1].Outcome != "applied" {
		t.Errorf("got %+v", records)
	}
}

func TestShutdownLetsACommitFinish(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	p := gatewaytest.StartProcess(t, t.TempDir(), over(s)+teamPolicy)
	arrived, release := holdCommits(s)
	go func() {
		defer release()
		<-arrived
		p.Signal(syscall.SIGTERM)
		p.AwaitLog("stopping")
	}()
	p.As("engineer").Post(tPath, setting("k", "v")).Expect(200, `"k":"v"`)
	if code := p.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestIdempotencyKeysRepeatTheFirstAnswer(t *testing.T) {
	g := gatewaytest.Start(t, overLocal+teamPolicy)
	c := g.As("engineer")
	c.Get("/v1/config?warehouse=wh").Expect(200, "idempotency-key-lifetime")
	for _, step := range []struct {
		method, path, body string
		status, withoutKey int
	}{
		{"POST", "/v1/wh/namespaces", `{"namespace":["db"]}`, 200, 409},
		{"POST", dbPath + "/tables", newTable("old", ""), 200, 409},
		{"POST", "/v1/wh/tables/rename", renaming("db", "old", "db", "t"), 204, 404},
		{"POST", tPath, `{"requirements":[{"type":"assert-last-assigned-field-id","last-assigned-field-id":2}],"updates":[{"action":"add-schema","schema":` +
			strings.Replace(twoColumns, "]}", `,{"id":3,"name":"more","type":"int","required":false}]}`, 1) + `}]}`, 200, 409},
		{"DELETE", tPath, "", 204, 404},
	} {
		for range 2 {
			c.Do(step.method, step.path, step.body, "Idempotency-Key", aKey).Expect(step.status)
		}
		c.Do(step.method, step.path, step.body).Expect(step.withoutKey)
		// Another caller's use of the key is another request.
		g.As("admin").Do(step.method, step.path, step.body, "Idempotency-Key", aKey).Expect(step.withoutKey)
	}
}

func TestIdempotencyIsOfferedOnlyWhereItIsHonoured(t *testing.T) {
	s, g := teamGateway(t)
	g.As("engineer").Get("/v1/config?warehouse=wh").Expect(200).Lacks("idempotency")
	g.As("engineer").Post(tPath, setting("k", "v"), "Idempotency-Key", aKey, "X-Forwarded-Host", "evil", "Cookie", "a=b").Expect(200)
	sent := s.Requests("updateTable")[0].Header
	for _, name := range []string{"Idempotency-Key", "X-Forwarded-Host", "Cookie", "Authorization"} {
		if sent.Get(name) != "" {
			t.Errorf("the upstream got the client's %s", name)
		}
	}
}

func TestOneTableTransactionsWorkWithoutTransactions(t *testing.T) {
	s, g := teamGateway(t, standin.Without("commitTransaction"))
	s.AddTable("db.u", nil, "id:long")
	change := func(name string) string {
		return `{"identifier":{"namespace":["db"],"name":"` + name + `"},` + setting("k", "v")[1:]
	}
	c := g.As("engineer")
	c.Post("/v1/wh/transactions/commit", `{"table-changes":[`+change("t")+","+change("u")+`]}`).Expect(406)
	c.Get(tPath).Expect(200).Lacks(`"k":"v"`)
	c.Post("/v1/wh/transactions/commit", `{"table-changes":[`+change("t")+`]}`).Expect(204)
	c.Get(tPath).Expect(200, `"k":"v"`)
}

func TestClickHousesCommitsAreUnderstood(t *testing.T) {
	s, g := teamGateway(t)
	s.AddTable("a.b.t", nil, "id:long")
	body := `{"identifier":{"namespace":["a.b"],"name":"t"},"updates":[{"action":"set-properties","updates":{"k":"v"}}]}`
	g.As("engineer").Post("/v1/wh/namespaces/a%1Fb/tables/t", body).Expect(200, `"k":"v"`)
	if sent := string(s.Requests("updateTable")[0].Body); !strings.Contains(sent, `["a","b"]`) {
		t.Errorf("the upstream got %s", sent)
	}
}
