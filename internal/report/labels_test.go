package report

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

func TestNamesThatLookSensitive(t *testing.T) {
	for want, names := range map[bool]string{
		true:  "ssn customerSSN SSNValue e_mail Email2 c_phone firstname FIRST_NAME date_of_birth cardNumber src_ipv4 home-address apiKey",
		false: "id name lesson zip_size company expanded shipping email_sent_at phone_count microphone ___",
	} {
		for name := range strings.FieldsSeq(names) {
			if got := looksLike(&model.Field{Name: name, Type: "string"}, hints()); (got != "") != want {
				t.Errorf("%s looks like %q", name, got)
			}
		}
	}
	if got := looksLike(&model.Field{Name: "has_email", Type: "boolean"}, hints()); got != "" {
		t.Errorf("a boolean looks like %q", got)
	}
}

// manyTables serves namespaces of 100 tables each, made up as they are asked for, so that
// they take no memory. Of each table's columns, one is classified, one has a label that
// no rule maps, and one looks sensitive.
func manyTables(t testing.TB, namespaces, columns int) *access.Service {
	t.Helper()
	list := func(n int, format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i+1)
		}
		return strings.Join(items, ",")
	}
	fields := list(columns-3, `{"id":%d,"name":"column_%[1]d","type":"string","required":false}`) + `,
		{"id":9001,"name":"ssn","type":"string","doc":"[pii=ssn]"},{"id":9002,"name":"phone","type":"string"},{"id":9003,"name":"x","type":"int","doc":"[team=a]"}`
	routes := http.NewServeMux()
	serve := func(path string, body func(*http.Request) string) {
		routes.HandleFunc("GET /v1/"+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, body(r))
		})
	}
	serve("config", func(*http.Request) string { return `{"defaults":{},"overrides":{}}` })
	serve("namespaces", func(r *http.Request) string {
		if r.URL.Query().Has("parent") {
			return `{"namespaces":[]}`
		}
		return `{"namespaces":[` + list(namespaces, `["n%d"]`) + `]}`
	})
	serve("namespaces/{n}/views", func(*http.Request) string { return `{"identifiers":[]}` })
	serve("namespaces/{n}/tables", func(r *http.Request) string {
		return `{"identifiers":[` + list(100, `{"namespace":["`+r.PathValue("n")+`"],"name":"t%d"}`) + `]}`
	})
	serve("namespaces/{n}/tables/{t}", func(*http.Request) string {
		return `{"metadata-location":"s3://b/t/m.json","metadata":{"format-version":2,"table-uuid":"9c12d441-03fe-4693-9a96-a0705ddf69c1",
			"location":"s3://b/t","current-schema-id":0,"schemas":[{"type":"struct","schema-id":0,"fields":[` + fields + `]}]}}`
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)

	path := filepath.Join(t.TempDir(), "bergway.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, `version: 1
upstreams: {u: {type: rest, uri: %q, label_sources: [docs]}}
warehouses: {wh: {upstream: u, catalog: main}, "prod_*": {upstream: u}}
labels: {presets: [aws@1], rules: [{label: pii=ssn, classify: pii.ssn}, {name: idle, column: nothing, classify: other}]}
policy:
  grants: [{name: used, to: everyone, resource: wh.n1, allow: read}, {name: wrong-case, to: everyone, resource: wh.N1, allow: read}]
  masks: [{name: used, classification: pii, action: show-last-4}, {name: idle, classification: other, action: show-last-4}]
`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	service, err := access.New(cfg, access.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Close)
	return service
}

func TestScanLabels(t *testing.T) {
	var done, found int
	scan, err := ScanLabels(t.Context(), manyTables(t, 2, 5), Scope{Progress: func(d, f int) { done, found = d, f }})
	if err != nil {
		t.Fatal(err)
	}
	var idle []string
	for _, r := range scan.IdleLabelRules {
		idle = append(idle, "label rule "+r.Name)
	}
	for _, r := range scan.IdleRules {
		idle = append(idle, string(r.Kind)+" "+r.Name)
	}
	var text strings.Builder
	if err := scan.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]any{
		[]Coverage{{Warehouse: "wh", Tables: 200, ClassifiedTables: 200, Columns: 1000, LabelledColumns: 400, ClassifiedColumns: 200}},
		[]UnmappedLabel{{model.Label{Key: "team", Value: "a", Source: "docs"}, 200, "wh.n1.t1, column x"}},
		[]string{"label rule idle", "mask idle", "grant wrong-case"},
		Suspect{"wh.n1.t1", "phone", "a phone number"}, 200, true,
		"prod_*", false, 200, 200,
	}, []any{
		scan.Warehouses, scan.Unmapped, idle, scan.Suspects[0], len(scan.Suspects), strings.Contains(text.String(), "and 150 more"),
		scan.Gaps[0].Resource, scan.Gaps.Failed(), done, found,
	}); diff != "" {
		t.Error(diff)
	}
}

// BenchmarkScanLabels scans 10,000 tables of 100 columns. peak-MiB is all the memory that
// the process has ever taken from the system, the upstream's included.
func BenchmarkScanLabels(b *testing.B) {
	for b.Loop() {
		scan, err := ScanLabels(b.Context(), manyTables(b, 100, 100), Scope{})
		if err != nil || scan.Warehouses[0].Tables != 10_000 {
			b.Fatalf("%v, %+v", err, scan)
		}
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	b.ReportMetric(float64(stats.Sys)/(1<<20), "peak-MiB")
}
