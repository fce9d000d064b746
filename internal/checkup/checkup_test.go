package checkup_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/checkup"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/standin"
)

// run returns the steps as "warehouse step=status" and the printed report.
func run(t *testing.T, upstreams, warehouses string, tables ...model.Resource) (steps, report string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bergway.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, "version: 1\nupstreams: {%s}\nwarehouses: {%s}\n", upstreams, warehouses), 0o600); err != nil {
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
	defer service.Close()
	results := checkup.Run(t.Context(), service, tables)
	var lines []string
	for _, r := range results {
		lines = append(lines, r.Step+"="+string(r.Status))
	}
	steps = strings.Join(lines, " ")
	if checkup.Passed(results) == strings.Contains(steps, "failed") {
		t.Errorf("Passed is wrong about %s", steps)
	}
	var text strings.Builder
	if err := checkup.Print(&text, results); err != nil {
		t.Fatal(err)
	}
	return steps, text.String()
}

func TestEachStepAndItsAdvice(t *testing.T) {
	forbidden := standin.Answer(403, `{"error":{"message":"denied\u001b[2J","type":"ForbiddenException","code":403}}`)
	deny := func(operation string) func(*standin.Server, standin.Settings) {
		return func(s *standin.Server, _ standin.Settings) { s.On(operation, forbidden) }
	}
	const loads = "login=ok listing=ok load=ok "
	tests := []struct {
		name    string
		flavour standin.Flavour
		arrange func(*standin.Server, standin.Settings)
		steps   string
		says    string
	}{
		{"all well", standin.Unity, func(s *standin.Server, u standin.Settings) { u["read_auth"] = s.ReadAuth() },
			loads + "read_auth=ok labels:catalog=ok labels:tags=ok", "labels on db.t: 1"},
		{"wrong secret", standin.Unity, func(_ *standin.Server, u standin.Settings) {
			u["auth"].(standin.Settings)["client_secret"] = "a-wrong-secret"
		}, "login=failed", "check auth: client_id, client_secret"},
		{"wrong reader", standin.Polaris, func(s *standin.Server, u standin.Settings) {
			u["read_auth"] = s.ReadAuth().With("client_secret", "a-wrong-secret")
		}, loads + "read_auth=failed labels:catalog=ok", "check read_auth"},
		{"down", standin.Polaris, func(s *standin.Server, _ standin.Settings) { s.Close() }, "login=failed", "can reach it"},
		{"wrong path", standin.BigLake, func(s *standin.Server, u standin.Settings) { u["uri"] = s.URI + "/v1" }, "login=failed", "without /v1"},
		{"no namespaces", standin.Polaris, deny("listNamespaces"), "login=ok listing=failed", "NAMESPACE_LIST"},
		{"no tables", standin.Glue, deny("listTables"), "login=ok listing=failed", "glue:GetTables"},
		{"no load", standin.Unity, deny("loadTable"), "login=ok listing=ok load=failed", "EXTERNAL USE SCHEMA"},
		{"no tags", standin.Glue, deny(""), loads + "labels:catalog=ok labels:tags=failed", "lakeformation:GetResourceLFTags"},
		{"the first is no Iceberg table", standin.Polaris, func(s *standin.Server, _ standin.Settings) {
			s.AddTable("db.a", nil, "id")
			s.On("loadTable", standin.Times(1, standin.Answer(404, `{"error":{"message":"no","type":"NoSuchIcebergTableException"}}`)))
		}, loads + "labels:catalog=ok", "db.t"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			server := standin.Start(t, test.flavour)
			server.AddNamespace("an_empty_one")
			server.AddTable("db.t", nil, "ssn")
			if test.flavour == standin.Unity || test.flavour == standin.Glue {
				standin.ServeTags(server).OnColumn("db.t", "ssn", "pii", "ssn")
			}
			settings := server.Upstream()
			test.arrange(server, settings)
			steps, report := run(t, "u: "+settings.String(), "wh: "+server.Warehouse("u").String())
			if steps != test.steps || !strings.Contains(report, test.says) {
				t.Errorf("got %s, want %s and %q in:%s", steps, test.steps, test.says, report)
			}
			if strings.Contains(report, "a-wrong-secret") || strings.Contains(report, "\x1b") {
				t.Errorf("a secret or a control character is in: %q", report)
			}
			if slices.ContainsFunc(server.Requests(), func(r *standin.Request) bool {
				return r.Method != http.MethodGet && r.Operation != "" && r.Operation != "getToken"
			}) {
				t.Error("the check did more than read")
			}
		})
	}
}

func TestWhatCannotBeTriedIsSaid(t *testing.T) {
	server := standin.Start(t, standin.Polaris)
	server.AddCatalog("prod_eu").AddTable("db.t", nil, "id")
	upstreams, wildcard := "u: "+server.Upstream().String(), `"prod_*": {upstream: u}`
	tableIn := func(warehouse string) []model.Resource {
		return []model.Resource{{Warehouse: warehouse, Namespace: []string{"db"}, Name: "t"}}
	}
	for _, test := range []struct {
		upstreams, warehouses string
		tables                []model.Resource
		want                  string
	}{
		{upstreams, wildcard, nil, "login=ok listing=untried"},
		{upstreams, wildcard, tableIn("prod_eu"), "login=ok listing=untried login=ok listing=ok load=ok labels:catalog=ok"},
		{upstreams, wildcard, tableIn("other"), "login=failed login=ok listing=untried"},
		{upstreams, "typo: {upstream: u}", nil, "login=failed"},
		{upstreams + ", z: {type: local}", "empty: {upstream: z}", nil, "login=untried login=ok listing=ok load=untried"},
	} {
		if steps, report := run(t, test.upstreams, test.warehouses, test.tables...); steps != test.want {
			t.Errorf("%s: got %s, want %s:%s", test.warehouses, steps, test.want, report)
		}
	}
}

func TestARoutedNamespaceIsTriedAtItsOwnUpstream(t *testing.T) {
	old, moved := standin.Start(t, standin.Plain), standin.Start(t, standin.Polaris)
	old.AddTable("lending.left_behind", nil, "id")
	old.AddTable("retail.orders", nil, "id")
	moved.AddTable("another.t", nil, "id")
	moved.AddTable("lending.loans", nil, "id")
	steps, report := run(t, fmt.Sprintf("a: %s, b: %s", old.Upstream(), moved.Upstream()),
		"wh: {upstream: a, routes: [{namespace: lending, upstream: b, catalog: main}]}")
	first, second, _ := strings.Cut(report, "upstream b")
	if strings.Count(steps, "load=ok") != 2 || !strings.Contains(first, "retail.orders") || !strings.Contains(second, "lending.loans") {
		t.Error(report)
	}
}
