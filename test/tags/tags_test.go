package tags

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

const table = "/v1/wh/namespaces/db/tables/t"

// A scene is a gateway in front of a table whose second column is tagged as an SSN. Its
// analyst reads through a trusted engine, so that a reply states the masks.
type scene struct {
	*gatewaytest.Gateway
	server *standin.Server
	tags   *standin.Tags
}

func start(t testing.TB, flavour standin.Flavour, columns int, timeout string) *scene {
	t.Helper()
	s := &scene{server: standin.Start(t, flavour)}
	names := make([]string, columns)
	for i := range names {
		names[i] = fmt.Sprint("c", i+1)
	}
	s.server.AddTable("db.t", nil, names...)
	s.tags = standin.ServeTags(s.server)
	switch flavour {
	case standin.Unity:
		s.tags.OnColumn("db.t", "c2", "class.us_ssn", "")
	case standin.Horizon:
		s.tags.OnColumn("db.t", "c2", "SNOWFLAKE.CORE.SEMANTIC_CATEGORY", "NATIONAL_IDENTIFIER")
	default:
		s.tags.OnColumn("db.t", "c2", "pii", "ssn")
	}
	s.Gateway = gatewaytest.Start(t, fmt.Sprintf(`
upstreams: {u: %s}
warehouses: {wh: %s}
cache: {ttl: 1h}
auth:
  clients: %s
  engines: [{name: careful, client: analyst, enforces_restrictions: true}]
labels:
  ttl: 1h
  presets: [databricks@1, snowflake@1]
  rules: [{label: pii=ssn, classify: pii.ssn}]
policy:
  grants:
    - {to: client:analyst, resource: wh, allow: read}
    - {to: client:engineer, resource: wh, allow: write}
  masks: [{classification: pii.ssn, action: show-last-4, except: client:engineer}]
`, s.server.Upstream().With("label_sources", s.tags.Source()).With("timeout", timeout), s.server.Warehouse("u"),
		gatewaytest.Clients("analyst", "engineer")))
	return s
}

func expectMasked(t testing.TB, reply *gatewaytest.Response) {
	t.Helper()
	got := fmt.Sprint(reply.At("read-restrictions"))
	if reply.Status != http.StatusOK || !strings.Contains(got, "show-last-4") || !strings.Contains(got, "field-id:2") {
		t.Errorf("got status %d and the restrictions %s, want show-last-4 on the field 2", reply.Status, got)
	}
}

func forEachVendor(t *testing.T, test func(*testing.T, standin.Flavour)) {
	for _, flavour := range []standin.Flavour{standin.Unity, standin.Glue, standin.S3Tables, standin.Gravitino, standin.Lakekeeper, standin.Horizon} {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			test(t, flavour)
		})
	}
}

func TestFailedSourceGives503AndThenTheMask(t *testing.T) {
	forEachVendor(t, func(t *testing.T, flavour standin.Flavour) {
		s := start(t, flavour, 3, "1m")
		analyst := s.As("analyst")
		for _, fault := range []standin.Interceptor{
			standin.Answer(http.StatusUnauthorized, `{"message":"expired"}`),
			standin.Answer(http.StatusForbidden, `{"error_code":"PERMISSION_DENIED"}`),
			standin.Answer(http.StatusNotFound, `{"error_code":"NOT_FOUND"}`),
			standin.Answer(http.StatusOK, "<html>Log in</html>"),
			standin.Answer(http.StatusOK, ""),
			standin.Answer(http.StatusBadGateway, "<html>Bad gateway</html>"),
			s.server.Throttle,
		} {
			s.server.On("", fault)
			analyst.Get(table).Expect(http.StatusServiceUnavailable, "labels cannot be read").Lacks("metadata", s.server.URL)
		}
		s.server.Intercept(nil)
		s.server.ExpireLogins()
		expectMasked(t, analyst.Get(table))
	})
}

func TestHungSourceGives503(t *testing.T) {
	s := start(t, standin.Unity, 3, "2s")
	s.server.On("", standin.Hang)
	s.As("analyst").Get(table).Expect(http.StatusServiceUnavailable, "labels cannot be read")
}

func TestDroppingATaggedColumnNeedsManage(t *testing.T) {
	keeping := func(id int) string {
		return fmt.Sprintf(`{"requirements":[],"updates":[{"action":"add-schema","schema":{"type":"struct","schema-id":1,
			"fields":[{"id":%d,"name":"c%[1]d","type":"string","required":false}]}},{"action":"set-current-schema","schema-id":-1}]}`, id)
	}
	forEachVendor(t, func(t *testing.T, flavour standin.Flavour) {
		s := start(t, flavour, 2, "1m")
		s.As("engineer").Post(table, keeping(1)).Expect(http.StatusForbidden, "labels.files")
		s.As("engineer").Post(table, keeping(2)).Expect(http.StatusOK)
		expectMasked(t, s.As("analyst").Get(table))
	})
}

// A Unity table costs a call for its catalog, its schema, itself and each column.
const wideColumns, wideCalls = 200, 203

func TestHundredColdLoadsShareOneLoginAndOneSetOfTagCalls(t *testing.T) {
	s := start(t, standin.Unity, wideColumns, "1m")
	analyst := s.As("analyst")
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			if reply, err := analyst.Try(http.MethodGet, table, nil); err != nil {
				t.Error(err)
			} else {
				expectMasked(t, reply)
			}
		})
	}
	wg.Wait()
	expectMasked(t, analyst.Get(table))
	if logins, calls := s.server.Logins(), s.tags.Calls(); logins != 1 || calls != wideCalls {
		t.Errorf("made %d logins and %d tag calls, want 1 and %d", logins, calls, wideCalls)
	}
}

// Each upstream call takes 50 ms. A cold load is a new gateway's first, so it includes the
// login and the catalog's configuration.
func BenchmarkWideUnityLoad(b *testing.B) {
	slow := func(b *testing.B) *scene {
		s := start(b, standin.Unity, wideColumns, "1m")
		s.server.Intercept(func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
			time.Sleep(50 * time.Millisecond)
			serve(w)
		})
		return s
	}
	b.Run("cold", func(b *testing.B) {
		calls := 0
		for b.Loop() {
			b.StopTimer()
			s := slow(b)
			b.StartTimer()
			expectMasked(b, s.As("analyst").Get(table))
			calls += s.tags.Calls()
		}
		b.ReportMetric(float64(calls)/float64(b.N), "tag-calls/op")
	})
	b.Run("warm", func(b *testing.B) {
		s := slow(b)
		analyst := s.As("analyst")
		expectMasked(b, analyst.Get(table))
		s.server.ResetRequests()
		for b.Loop() {
			analyst.Get(table).Expect(http.StatusOK)
		}
		b.ReportMetric(float64(s.tags.Calls())/float64(b.N), "tag-calls/op")
	})
}
