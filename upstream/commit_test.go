package upstream_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/standin"
)

// bigID cannot be held in a float64, whose nearest value is bigID-1.
const bigID = 9007199254740993

// firstAppend is a commit that adds a table's first snapshot.
func firstAppend(table string, id int64, manifestList string) string {
	return fmt.Sprintf(`{"identifier":{"namespace":["db"],"name":%q},
		"requirements":[{"type":"assert-ref-snapshot-id","ref":"main","snapshot-id":null}],
		"updates":[{"action":"add-snapshot","snapshot":{"snapshot-id":%d,"sequence-number":1,"timestamp-ms":%d,
			"manifest-list":%q,"summary":{"operation":"append"}}},
		{"action":"set-snapshot-ref","ref-name":"main","type":"branch","snapshot-id":%[2]d}]}`, table, id, time.Now().UnixMilli(), manifestList)
}

func appendToT() *model.Call {
	return on(model.UpdateTable, "db.t", firstAppend("t", bigID, "s3://b/snap-1.avro"))
}

func appendToBoth() *model.Call {
	return on(model.CommitTransaction, "", `{"table-changes":[`+firstAppend("t", bigID, "s3://b/t.avro")+","+firstAppend("u", 7, "s3://b/u.avro")+"]}")
}

const htmlPage = "<html><body>Please log in</body></html>"

func icebergError(status int, kind, message string) standin.Interceptor {
	return standin.Answer(status, fmt.Sprintf(`{"error":{"message":%q,"type":%q,"code":%d}}`, message, kind, status))
}

// unclearReplies are those after which a change may or may not have been applied.
func unclearReplies() map[string]standin.Interceptor {
	return map[string]standin.Interceptor{
		"503 with Retry-After": standin.Answer(503, "upstream connect error", "Retry-After", "1"),
		"500":                  icebergError(500, "RuntimeException", "boom"),
		"502":                  standin.Answer(502, htmlPage),
		"504":                  standin.Answer(504, ""),
		"408":                  standin.Answer(408, ""),
		"202":                  standin.Answer(202, ""),
		"303":                  standin.Answer(303, "", "Location", "/v1/config"),
		"404 page":             standin.Answer(404, htmlPage),
		"409 page":             standin.Answer(409, htmlPage),
		"200 page":             standin.Answer(200, htmlPage),
		"200 with an error":    standin.Answer(200, `{"Output":{"__type":"com.amazon.coral.service#UnknownOperationException"},"Version":"1.0"}`),
		"200 cut short":        standin.Answer(200, `{"metadata":`, "Content-Length", "500"),
		"200 too large":        standin.Answer(200, strings.Repeat(" ", testMaxBody+1)),
		"unknown as 400":       icebergError(400, "CommitStateUnknownException", "lost"),
		"closed":               standin.Drop,
		"reset":                standin.Reset,
	}
}

func wantUnknown(t *testing.T, s subject, call *model.Call) {
	t.Helper()
	if e := s.failure(t, call, http.StatusInternalServerError, model.TypeCommitStateUnknown); e.RetryAfter != 0 {
		t.Errorf("RetryAfter = %v, on which Java would send the commit again", e.RetryAfter)
	}
}

func wantSent(t *testing.T, server *standin.Server, operation model.Operation, want int) {
	t.Helper()
	if got := server.Count(string(operation)); got != want {
		t.Errorf("%s was sent %d times, want %d", operation, got, want)
	}
}

func TestUnclearReplyToChange(t *testing.T) {
	for name, fault := range unclearReplies() {
		// warm leaves an idle connection behind, on which net/http would replay a keyed request.
		warm := func(t *testing.T, call *model.Call, fault standin.Interceptor) (*standin.Server, subject) {
			server, s := start(t, standin.Plain, standin.WithIdempotency())
			server.AddTable("db.u", nil, "id:long")
			server.SetMember("db.t", "config", `{"s3.secret-access-key":"vended"}`)
			s.must(t, loadT())
			call.IdempotencyKey = "0190e1f0-0000-7000-8000-000000000000"
			server.On(string(call.Op), fault)
			t.Cleanup(func() { wantSent(t, server, call.Op, 1) })
			return server, s
		}
		t.Run(name+"/landed", func(t *testing.T) {
			call := appendToT()
			server, s := warm(t, call, standin.AfterApplying(fault))
			reply := decode[tableReply](t, s.must(t, call))
			stored, _ := server.Table("db.t")
			if reply.Metadata.SnapshotID != bigID || reply.MetadataLocation != stored.MetadataLocation || reply.Config != nil {
				t.Errorf("the reply is %+v, want the stored table and no config", reply)
			}
		})
		t.Run(name+"/transaction landed", func(t *testing.T) {
			call := appendToBoth()
			_, s := warm(t, call, standin.AfterApplying(fault))
			if reply := s.must(t, call); len(reply.Body) > 0 {
				t.Errorf("the reply has the body %s", reply.Body)
			}
		})
		for what, call := range map[string]*model.Call{
			"property": on(model.UpdateTable, "db.t", setProperty("", "1")), "drop": on(model.DropTable, "db.t", ""),
		} {
			t.Run(name+"/"+what+" cannot be confirmed", func(t *testing.T) {
				t.Parallel()
				_, s := warm(t, call, standin.AfterApplying(fault))
				wantUnknown(t, s, call)
			})
		}
		t.Run(name+"/lost", func(t *testing.T) {
			t.Parallel()
			call := appendToT()
			_, s := warm(t, call, fault)
			wantUnknown(t, s, call)
		})
	}
}

func TestStagedCreateThatLandedIsConfirmed(t *testing.T) {
	server, s := start(t, standin.Plain)
	server.On("updateTable", standin.AfterApplying(standin.Answer(503, "", "Retry-After", "1")))
	body := strings.NewReplacer(
		`{"type":"assert-ref-snapshot-id","ref":"main","snapshot-id":null}`, `{"type":"assert-create"}`,
		`"updates":[`, `"updates":[{"action":"assign-uuid","uuid":"0190e1f0-0000-7000-8000-000000000001"},
			{"action":"add-schema","schema":`+schema+`},{"action":"set-current-schema","schema-id":-1},
			{"action":"add-spec","spec":{"spec-id":0,"fields":[]}},{"action":"set-default-spec","spec-id":-1},
			{"action":"add-sort-order","sort-order":{"order-id":0,"fields":[]}},{"action":"set-default-sort-order","sort-order-id":-1},
			{"action":"set-location","location":"s3://b/new"},`,
	).Replace(firstAppend("new", 42, "s3://b/new/snap.avro"))
	if got := decode[tableReply](t, s.must(t, on(model.UpdateTable, "db.new", body))).Metadata.SnapshotID; got != 42 {
		t.Errorf("the current snapshot is %d, want 42", got)
	}
}

func TestCommitThatStallsPastTheTimeout(t *testing.T) {
	server, _ := start(t, standin.Plain)
	s := open(t, server.Upstream().With("commit_timeout", "500ms"), server.Warehouse("u"))
	server.On("updateTable", standin.AfterApplying(standin.Hang))
	s.must(t, appendToT())

	server.On("updateTable", standin.Hang)
	wantUnknown(t, s, on(model.UpdateTable, "db.t", firstAppend("t", 43, "s3://b/snap-2.avro")))
	wantSent(t, server, model.UpdateTable, 2)
}

func TestCommitOutlivesItsCaller(t *testing.T) {
	server, s := start(t, standin.Plain)
	ctx, hangUp := context.WithCancel(t.Context())
	server.On("updateTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		hangUp()
		time.Sleep(50 * time.Millisecond) // for a cancellation to overtake the reply, if it can
		serve(w)
	})
	if _, err := s.Do(ctx, on(model.UpdateTable, "db.t", setProperty("", "1"))); err != nil {
		t.Fatal(err)
	}
}

func TestAnotherSnapshotConfirmsNothing(t *testing.T) {
	for name, other := range map[string]string{
		"same id":            firstAppend("t", bigID, "s3://b/earlier-attempt.avro"),
		"same manifest list": firstAppend("t", bigID-1, "s3://b/snap-1.avro"),
	} {
		t.Run(name, func(t *testing.T) {
			server, s := start(t, standin.Plain)
			server.Commit("db.t", other)
			s.fails(t, appendToT(), http.StatusConflict, model.TypeCommitFailed)
			server.On("updateTable", standin.Drop)
			wantUnknown(t, s, appendToT())
		})
	}
}

func TestConflictIsCheckedBeforeItIsRelayed(t *testing.T) {
	sentTwice := func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		serve(httptest.NewRecorder())
		serve(w)
	}
	t.Run("a commit that conflicted with itself", func(t *testing.T) {
		server, s := start(t, standin.Plain)
		server.On("updateTable", sentTwice)
		s.must(t, appendToT())
	})
	t.Run("a transaction that conflicted with itself", func(t *testing.T) {
		server, s := start(t, standin.Plain)
		server.AddTable("db.u", nil, "id:long")
		server.On("commitTransaction", sentTwice)
		s.must(t, appendToBoth())
	})
	t.Run("a transaction of which half is there", func(t *testing.T) {
		server, s := start(t, standin.Plain)
		server.AddTable("db.u", nil, "id:long")
		server.Commit("db.u", firstAppend("u", 7, "s3://b/u.avro"))
		wantUnknown(t, s, appendToBoth())
	})
	t.Run("a table that cannot be loaded", func(t *testing.T) {
		server, s := start(t, standin.Plain)
		s.must(t, appendToT())
		server.On("loadTable", standin.Answer(404, htmlPage))
		wantUnknown(t, s, appendToT())
	})
}

func TestEngineThatSendsACommitAgainGetsSuccess(t *testing.T) {
	_, remote := start(t, standin.Plain)
	embedded := open(t, "{type: local}", "{upstream: u}")
	embedded.must(t, on(model.CreateNamespace, "", `{"namespace":["db"]}`))
	embedded.must(t, on(model.CreateTable, "db", `{"name":"t","schema":`+schema+`}`))
	for _, s := range []subject{remote, embedded} {
		call := appendToT()
		first := decode[tableReply](t, s.must(t, call))
		// Without its requirement, the commit is refused with 400 for adding a snapshot that exists.
		unconditional := strings.Replace(string(call.Body), `{"type":"assert-ref-snapshot-id","ref":"main","snapshot-id":null}`, "", 1)
		for _, again := range []*model.Call{call, on(model.UpdateTable, "db.t", unconditional)} {
			if got := decode[tableReply](t, s.must(t, again)); got.MetadataLocation != first.MetadataLocation {
				t.Errorf("the table moved from %s to %s", first.MetadataLocation, got.MetadataLocation)
			}
		}
	}
}

func TestChangeThatWasNotAppliedSaysSo(t *testing.T) {
	tests := []struct {
		name    string
		flavour standin.Flavour
		fault   func(*standin.Server)
		status  int
		sent    int
	}{
		{"server down", standin.Plain, (*standin.Server).Close, 503, 0},
		{"token expired", standin.Polaris, (*standin.Server).ExpireLogins, 503, 1},
		{"not allowed", standin.Plain, func(s *standin.Server) { s.On("updateTable", icebergError(403, "ForbiddenException", "no")) }, 503, 1},
		{"throttled", standin.Unity, func(s *standin.Server) { s.On("updateTable", s.Throttle) }, 429, 1},
		{"throttled with 400", standin.Glue, func(s *standin.Server) { s.On("updateTable", s.Throttle) }, 429, 1},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			server, s := start(t, test.flavour)
			s.must(t, loadT())
			test.fault(server)
			s.fails(t, appendToT(), test.status, "")
			wantSent(t, server, model.UpdateTable, test.sent)
			if stored, _ := server.Table("db.t"); len(stored.Snapshots) > 0 {
				t.Error("the commit was applied")
			}
		})
	}
	for _, operation := range []string{"getToken", "getConfig"} {
		t.Run(operation+" fails", func(t *testing.T) {
			server, s := start(t, standin.Polaris)
			server.On(operation, standin.Answer(401, ""))
			s.fails(t, appendToT(), http.StatusServiceUnavailable, "")
			wantSent(t, server, model.UpdateTable, 0)
		})
	}
}

func TestCommitSucceedsAfterALoginExpiredOrAConnectionWentStale(t *testing.T) {
	server, s := start(t, standin.Polaris)
	s.must(t, loadT())
	server.ExpireLogins()
	s.fails(t, appendToT(), http.StatusServiceUnavailable, "")
	server.CloseConnections()
	s.must(t, appendToT())
	if stored, _ := server.Table("db.t"); !slices.Equal(stored.Snapshots, []int64{bigID}) {
		t.Errorf("the snapshots are %v", stored.Snapshots)
	}
}

func TestChangeNeverSharesAConnection(t *testing.T) {
	server, s := start(t, standin.Plain)
	s.must(t, appendToT())
	if got := lastOf(server.Requests("updateTable")).Header.Get("Connection"); got != "close" {
		t.Errorf("Connection = %q, want close", got)
	}
}

func TestIdempotencyKeyGoesOnlyWhereItIsHonoured(t *testing.T) {
	for flavour, lifetime := range map[standin.Flavour]string{standin.Unity: "PT1H", standin.Polaris: ""} {
		server, s := start(t, flavour)
		call := appendToT()
		call.IdempotencyKey = "key"
		s.must(t, call)
		sent := lastOf(server.Requests("updateTable")).Header.Get("Idempotency-Key") == "key"
		if got := s.traits(t).IdempotencyLifetime; got != lifetime || sent != (lifetime != "") {
			t.Errorf("%s: lifetime %q, key sent: %v", flavour, got, sent)
		}
	}
}

func TestGlueIsNeverSentATransaction(t *testing.T) {
	server, s := start(t, standin.Glue)
	s.fails(t, appendToBoth(), http.StatusNotAcceptable, model.TypeUnsupported)
	server.On("updateTable", standin.AfterApplying(standin.Drop))
	s.must(t, on(model.CommitTransaction, "", `{"table-changes":[`+firstAppend("t", 1, "s3://b/1.avro")+"]}"))
	wantSent(t, server, model.CommitTransaction, 0)
	wantSent(t, server, model.UpdateTable, 1)
}
