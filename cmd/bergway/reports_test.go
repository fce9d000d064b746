package main

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/test/standin"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	return string(must(os.ReadFile(path))(t))
}

// reportsConfig puts a stand-in behind the warehouse wh, which everyone may read with SSNs masked.
func reportsConfig(s *standin.Server, sources ...string) string {
	return fmt.Sprintf(`version: 1
upstreams: {u: %s}
warehouses: {wh: %s}
auth:
  clients: [{id: app, secret: app-secret-for-tests}]
  groups: {fraud: {ids: [g-17]}}
  engines: [{name: careful, client: app, enforces_restrictions: true}]
policy:
  grants: [{name: open, to: everyone, resource: wh, allow: read}]
  masks: [{name: ssn, classification: pii.ssn, action: show-last-4, except: group:fraud}]
labels:
  rules: [{label: pii=ssn, classify: pii.ssn}]
`, s.Upstream().With("label_sources", sources), s.Warehouse("u"))
}

func labelledStandin(t *testing.T) (*standin.Server, string) {
	t.Helper()
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", map[string]string{"label.column.ssn.pii": "ssn", "label.column.n.pii": "ssn"}, "id:long", "ssn", "n:long")
	s.AddTable("db.inner.plain", nil, "id:long")
	return s, configFile(t, reportsConfig(s, "properties"))
}

func TestReportCommands(t *testing.T) {
	_, path := labelledStandin(t)
	for _, c := range []struct {
		line        string
		code        int
		says, lacks string
	}{
		{"explain --as user:ann wh.db.t", 0, "Groups:      unknown", ""},
		{"explain --as user:ann wh.db.t", 0, "replace-with-null (rule ssn; show-last-4 does not fit it)", ""},
		{"explain --as user:ann --group g-17 wh.db.t", 0, "the real table", "show-last-4"},
		{"explain --as user:ann --engine careful --json wh.db.t", 0, `"required-column-projections"`, ""},
		{"explain --as client:app wh.db.gone", 1, "Table does not exist", ""},
		{"explain --as client:nobody wh.db.t", 2, "nobody", ""},
		{"explain --as ann wh.db.t", 2, "is not a subject", ""},
		{"explain --as user:ann --engine other wh.db.t", 2, "no engine", ""},
		{"explain --as user:ann --attribute x wh.db.t", 2, "NAME=VALUE", ""},
		{"explain --as user:ann wh.t", 2, "does not name a table", ""},
		{"explain wh.db.t", 2, "--as", ""},
		{"access", 0, "wh.db.inner.plain", ""},
		{"access wh.db.t", 0, "group:fraud", "plain"},
		{"access wh.db.inner", 0, "wh.db.inner.plain", "ssn"},
		{"access --classification PII --as everyone --csv", 0, "everyone,wh.db.t,ssn,pii.ssn,show-last-4", ",id,"},
		{"access --classification other", 0, "No readers found", ""},
		{"access --classification other --json", 0, `{"readers": [`, ""},
		{"access wh.db.gone", 1, "does not exist", ""},
		{"access nowhere", 1, "Warehouse does not exist", ""},
		{"access --json --csv", 2, "one of", ""},
		{"access --group x", 2, "need --as", ""},
		{"labels scan", 0, "wh         2       1           4        2         2", "match nothing"},
		{"labels scan wh.db.inner", 0, "Rules that match nothing", "open"},
		{"labels", 2, "needs a subcommand", ""},
		{"policy test", 2, "at least 1", ""},
		{"policy test missing.yaml", 1, "missing.yaml", ""},
	} {
		args := strings.Fields(c.line)
		if len(args) > 1 || args[0] == "access" {
			args = append(args, "--config", path)
		}
		code, stdout, stderr := invoke(t, args...)
		if all := stdout + stderr; code != c.code || !strings.Contains(all, c.says) || c.lacks != "" && strings.Contains(all, c.lacks) {
			t.Errorf("%s: want %d and %q without %q, got %d\n%s", c.line, c.code, c.says, c.lacks, code, all)
		}
	}
	if code, stdout, _ := invoke(t, "policy", "diff", path, path); code != 0 || !strings.HasPrefix(stdout, "0 changes") {
		t.Errorf("a diff with itself: %d %s", code, stdout)
	}
}

func TestAnIncompleteReportSaysSoAndFails(t *testing.T) {
	s, path := labelledStandin(t)
	s.SetMember("db.t", "read-restrictions", `{"something-new":1}`)
	for _, line := range []string{"access", "labels scan", "labels export"} {
		code, _, stderr := invoke(t, append(strings.Fields(line), "--config", path)...)
		if code != 1 || !strings.Contains(stderr, "could not read wh.db.t") || strings.Contains(stderr, "plain") {
			t.Errorf("%s: %d %s", line, code, stderr)
		}
	}
	s.On("listNamespaces", standin.Answer(http.StatusForbidden, `{"error":{"message":"no","type":"ForbiddenException","code":403}}`))
	if code, _, stderr := invoke(t, "policy", "diff", path, path); code != 1 || !strings.Contains(stderr, "could not read wh:") {
		t.Errorf("policy diff: %d %s", code, stderr)
	}
}

func TestNamesStayTextInSpreadsheetsAndTerminals(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", map[string]string{"label.note": "\x1b[2J\n"}, "=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a\u202e,\"b", "email\x1b[8m")
	path := configFile(t, reportsConfig(s, "properties"))
	_, stdout, _ := invoke(t, "access", "--csv", "--as", "everyone", "--config", path)
	var columns []string
	for _, record := range must(csv.NewReader(strings.NewReader(stdout)).ReadAll())(t)[1:] {
		columns = append(columns, record[2])
	}
	want := []string{"'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", `\t=1`, `a\u202e,"b`, `email\x1b[8m`}
	if diff := cmp.Diff(want, columns); diff != "" {
		t.Error(diff)
	}
	for _, line := range []string{"explain --as everyone wh.db.t", "labels scan"} {
		_, stdout, _ := invoke(t, append(strings.Fields(line), "--config", path)...)
		if !strings.Contains(stdout, `email\x1b[8m`) || strings.ContainsFunc(stdout, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("%s printed %q", line, stdout)
		}
	}
}

func TestExportedLabelsReplaceTheirSource(t *testing.T) {
	s, path := labelledStandin(t)
	_, exported, _ := invoke(t, "labels", "export", "--config", path)
	unlabelled, pinned := configFile(t, reportsConfig(s, "catalog")), configFile(t, reportsConfig(s, "catalog")+"  files: labels.yaml\n")
	if err := os.WriteFile(filepath.Join(filepath.Dir(pinned), "labels.yaml"), []byte(exported), 0o600); err != nil {
		t.Fatal(err)
	}
	if code, stdout, _ := invoke(t, "policy", "diff", path, unlabelled); code != 1 || !strings.HasPrefix(stdout, "Newly raw") {
		t.Errorf("without the labels: %d %s", code, stdout)
	}
	if code, stdout, stderr := invoke(t, "policy", "diff", path, pinned); code != 0 {
		t.Errorf("with the export: %d %s%s", code, stdout, stderr)
	}
}

func TestPolicyTestNeedsNoUpstreamAndNoSecret(t *testing.T) {
	path := configFile(t, `version: 1
upstreams: {u: {type: rest, uri: "http://127.0.0.1:1", auth: {type: bearer, token: "${BERGWAY_TEST_UNSET}"}}}
warehouses: {wh: {upstream: u}}
auth: {clients: [{id: app, secret_hash: "${BERGWAY_TEST_UNSET}"}]}
policy: {grants: [{to: client:app, resource: wh, allow: read}]}
`)
	tests := configFile(t, "version: 1\ntables: {wh.db.t: {columns: [a]}}\ntests: [{as: client:app, table: wh.db.t, expect: {delivery: real}}]")
	if code, stdout, stderr := invoke(t, "policy", "test", "--config", path, tests); code != 0 || stdout != "1 passed, 0 failed\n" {
		t.Errorf("%d %s%s", code, stdout, stderr)
	}
}

func TestProgressGivesWayToOutput(t *testing.T) {
	var terminal strings.Builder
	line := &progressLine{terminal: &terminal}
	line.show(3, 10)
	_, _ = fmt.Fprint(line.before(&terminal), "result")
	if line.clear(); terminal.String() != "\r3 of 10 tables read\x1b[K\r\x1b[Kresult" {
		t.Errorf("%q", terminal.String())
	}
}
