package telemetry

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"
)

// The example of the W3C Trace Context recommendation.
const (
	traceID     = "4bf92f3577b34da6a3ce929d0e0e4736"
	parentID    = "00f067aa0ba902b7"
	traceparent = "00-" + traceID + "-" + parentID + "-01"
)

// setEnv leaves the given NAME=value pairs as the only OTEL_* variables.
func setEnv(t testing.TB, pairs ...string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "") // restores it afterwards
			_ = os.Unsetenv(name)
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

func setup(t testing.TB, logger *slog.Logger, env ...string) *Telemetry {
	setEnv(t, env...)
	tel, err := Setup(t.Context(), Options{Version: "1.2.3", Logger: logger})
	if err != nil {
		t.Fatal(err)
	}
	return tel
}

func scrape(tel *Telemetry) string {
	reply := httptest.NewRecorder()
	tel.MetricsHandler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return reply.Body.String()
}

func TestSpansContinueTheCallersTraceAndReachACollector(t *testing.T) {
	bodies := make(chan []byte, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/traces" || r.Header.Get("Tenant") != "a" {
			t.Errorf("got %s with the headers %v", r.URL, r.Header)
		}
		body, _ := io.ReadAll(r.Body)
		bodies <- body
	}))
	defer server.Close()
	tel := setup(t, nil, "OTEL_EXPORTER_OTLP_ENDPOINT="+server.URL, "OTEL_EXPORTER_OTLP_HEADERS=tenant=a", "OTEL_SERVICE_NAME=edge",
		"OTEL_METRICS_EXPORTER=none")
	ctx, span := tel.Tracer().Start(tel.Extract(t.Context(), http.Header{"Traceparent": {traceparent}}), "loadTable")
	outbound := http.Header{}
	tel.Inject(ctx, outbound)
	span.End()
	if err := tel.Shutdown(t.Context()); err != nil || len(bodies) != 1 {
		t.Fatalf("Shutdown = %v, after %d exports", err, len(bodies))
	}

	var export collector.ExportTraceServiceRequest
	if err := proto.Unmarshal(<-bodies, &export); err != nil {
		t.Fatal(err)
	}
	got := export.ResourceSpans[0].ScopeSpans[0].Spans[0]
	if got.Name != "loadTable" || hex.EncodeToString(got.TraceId) != traceID || hex.EncodeToString(got.ParentSpanId) != parentID {
		t.Errorf("got the span %v", got)
	}
	if want := fmt.Sprintf("00-%s-%x-01", traceID, got.SpanId); outbound.Get("Traceparent") != want {
		t.Errorf("the upstream gets %v, want %s", outbound, want)
	}
	if service := export.ResourceSpans[0].Resource.String(); !strings.Contains(service, `"edge"`) || !strings.Contains(service, `"1.2.3"`) {
		t.Errorf("got the resource %s", service)
	}
}

func TestAFailedExportIsLogged(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	var log bytes.Buffer
	tel := setup(t, slog.New(slog.NewTextHandler(&log, nil)), "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+server.URL)
	_, span := tel.Tracer().Start(t.Context(), "loadTable")
	span.End()
	if err := tel.Shutdown(t.Context()); err != nil || !strings.Contains(log.String(), "404") {
		t.Errorf("Shutdown = %v, and the log has %q", err, &log)
	}
}

func TestWithoutAnExporterTheTraceStillReachesLogsAndUpstreams(t *testing.T) {
	tel := setup(t, nil)
	inbound := http.Header{"Traceparent": {traceparent}, "Baggage": {"user=x"}}
	ctx, span := tel.Tracer().Start(tel.Extract(t.Context(), inbound), "loadTable")
	outbound := http.Header{}
	tel.Inject(ctx, outbound)
	if span.IsRecording() || len(outbound) != 1 || outbound.Get("Traceparent") != traceparent {
		t.Errorf("recording: %v; the upstream gets %v", span.IsRecording(), outbound)
	}
	var log bytes.Buffer
	logger := slog.New(LogHandler(slog.NewTextHandler(&log, nil))).With("a", 1)
	logger.InfoContext(ctx, "traced")
	logger.InfoContext(tel.Extract(t.Context(), http.Header{"Traceparent": {"junk"}}), "plain")
	if got := log.String(); !strings.Contains(got, "msg=traced a=1 trace_id="+traceID+"\n") || !strings.HasSuffix(got, "msg=plain a=1\n") {
		t.Errorf("got the log %q", got)
	}
}

func TestVariablesThatTurnExportOnOrOff(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for env, want := range map[string]string{
		"":                                     "false <nil>",
		endpoint:                               "true <nil>",
		"OTEL_TRACES_EXPORTER=otlp":            "true <nil>",
		endpoint + "OTEL_TRACES_EXPORTER=none": "false <nil>",
		endpoint + "OTEL_SDK_DISABLED=TRUE":    "false <nil>",
		"OTEL_TRACES_EXPORTER=zipkin":          `"zipkin"; use otlp or none`,
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=grpc": `"grpc"; use http/protobuf`,
	} {
		setEnv(t, strings.Fields(env)...)
		if got := fmt.Sprint(exportWanted("TRACES")); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", env, got, want)
		}
	}
}

func TestMetricsAreServedAndDocumented(t *testing.T) {
	tel := setup(t, nil)
	tel.ObserveRequest("loadTable", "sales", 200, time.Second)
	tel.ObserveRequest("loadTable", "sales", 404, time.Second)
	tel.ObserveUpstream("lake", "updateTable", 0, time.Second)
	tel.ObserveCache("hit")
	tel.ObserveReload(false)
	tel.ObserveRewrite("ok", 1000, 3*time.Second)
	if err := tel.Gauge("cache_bytes", "Bytes.", func() float64 { return 7 }); err != nil {
		t.Fatal(err)
	}
	text := scrape(tel)
	for _, want := range []string{
		`bergway_requests_total{operation="loadTable",status="404",warehouse="sales"} 1`,
		`bergway_request_duration_seconds_sum{operation="loadTable"} 2`,
		`bergway_upstream_requests_total{operation="updateTable",status="none",upstream="lake"} 1`,
		`bergway_cache_events_total{event="hit"} 1`, `bergway_cache_bytes 7`,
		`bergway_config_reloads_total{result="failed"} 1`, `bergway_config_last_reload_successful 0`,
		`bergway_rewrite_bytes_total 1000`, `bergway_rewrite_duration_seconds_sum 3`,
		`bergway_build_info{version="1.2.3"} 1`, `# TYPE go_goroutines gauge`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("the scrape lacks %s", want)
		}
	}
	manual, err := os.ReadFile("../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`# TYPE (bergway_\w+) (\w+)`).FindAllStringSubmatch(text, -1) {
		if row := fmt.Sprintf("| `%s` | %s |", match[1], match[2]); !bytes.Contains(manual, []byte(row)) {
			t.Errorf("docs/operations.md lacks the row %s", row)
		}
	}
}

func TestLabelsAreBounded(t *testing.T) {
	tel := setup(t, nil)
	for i := range 1000 {
		tel.ObserveRequest("loadTable", fmt.Sprint("invented", i), 401, 0)
	}
	tel.ObserveRequest("loadTable", "not UTF-8: \xff", 200, 0)
	for i := range 1000 {
		tel.ObserveRequest("loadTable", fmt.Sprint("real", i), 200, 0)
	}
	text := scrape(tel)
	if strings.Contains(text, "invented") || strings.Count(text, `warehouse="real`) != 200 ||
		!strings.Contains(text, `status="200",warehouse="_other"} 801`) {
		t.Errorf("got %d invented warehouses and %d real ones", strings.Count(text, "invented"), strings.Count(text, `warehouse="real`))
	}
}

func BenchmarkObserveCachedLoad(b *testing.B) {
	tel := setup(b, nil)
	b.ReportAllocs()
	for b.Loop() {
		tel.ObserveCache("hit")
		tel.ObserveRequest("loadTable", "sales", 200, time.Millisecond)
	}
}
