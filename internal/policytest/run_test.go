package policytest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/policytest"
)

const configuration = `version: 1
upstreams: {u: {type: local}}
warehouses: {wh: {upstream: u}, frozen: {upstream: u, read_only: true}}
auth:
  clients: [{id: trino, secret: trino-secret-for-tests}]
  engines: [{name: careful, client: trino, enforces_restrictions: true}]
labels:
  rules: [{label: pii, classify: pii}, {column: ssn, classify: pii.ssn}]
policy:
  grants: [{name: open, to: everyone, resource: "*", allow: write, expires: 2030-01-01}]
  denies: [{name: trial, resource: wh.db.t, mode: observe}]
  masks: [{name: pii, classification: pii, action: show-last-4}]
  row_filters: [{name: f1, resource: wh.db.t, where: n > 1}, {name: f2, resource: wh.db.t, where: "home.city IN :cities"}]
`

const tables = `version: 1
callers:
  user:ann: {groups: [], attributes: {cities: [b, a]}}
  user:bob: {attributes: {cities: [a]}, engine: careful}
tables:
  frozen.db.t: {columns: [a]}
  wh.db.v: {view: true, columns: [ssn], properties: {trino.run-as-owner: admin}}
  wh.db.t:
    columns:
      - {name: n, type: "decimal(9,2)"}
      - {name: tax, was: ssn}
      - {name: gone, dropped: true, required: true}
      - {name: home, fields: [city, {name: zip, labels: {pii: }}]}
      - {name: notes, type: map, fields: [{name: key, labels: {pii: x}}, value]}
tests:
  - `

func run(t *testing.T, tests string) (*policytest.Summary, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{"bergway.yaml": configuration, "tests.yaml": tests} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := config.Load(filepath.Join(dir, "bergway.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return policytest.Run(cfg, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), filepath.Join(dir, "tests.yaml"))
}

func TestEachExpectationPassesAndFails(t *testing.T) {
	const (
		ann   = "as: user:ann, table: wh.db.t, "
		masks = "tax: show-last-4, gone: mask-to-fixed-value, home.zip: show-last-4"
	)
	for test, want := range map[string]string{
		ann + "expect: {masks: {" + masks + ", notes: replace-with-null, n: raw}}":        "",
		ann + "expect: {masks: {" + masks + "}}":                                          "mask of notes: got replace-with-null, want raw",
		ann + "expect: {masks: {}}":                                                       "mask of gone: got mask-to-fixed-value, want raw",
		ann + "expect: {masks: {" + masks + ", notes: replace-with-null, n: keyed-hash}}": "mask of n: got raw, want keyed-hash",
		ann + "expect: {masks: {" + masks + ", notes: replace-with-null, typo: raw}}":     "masks: the table has no column typo",
		ann + `expect: {rows: "HOME.city in ('a','b') and 1.0 < n"}`:                      "",
		ann + "expect: {rows: all}":                                                       "rows: got home.city IN ('a', 'b') AND n > 1.00, want all",
		ann + "expect: {rows: n >}":                                                       "not valid",
		ann + "expect: {rules: [pii, open, f1, f2], observed: trial, delivery: masked}":   "",
		ann + "expect: {rules: [open]}":                                                   "rules: got f1, f2, open, pii, want open",
		ann + "expect: {observed: []}":                                                    "observed: got trial, want none",
		ann + "expect: {classifications: {tax: pii.ssn, n: []}}":                          "",
		ann + "expect: {classifications: {n: pii}}":                                       "classifications of n: got none, want pii",
		ann + "expect: {allowed: false}":                                                  "should be refused",
		ann + "privilege: write, expect: {allowed: true}":                                 "refused: user:ann may not write",
		ann + "now: 2030-01-01, expect: {allowed: false}":                                 "",

		"as: user:bob, table: wh.db.t, expect: {delivery: masked}":                     "delivery: got read-restrictions, want masked",
		"as: everyone, table: wh.db.v, privilege: write, expect: {masks: {}}":          "",
		"as: everyone, table: wh.db.v, expect: {masks: {}}":                            "runs as another user",
		"as: everyone, table: frozen.db.t, privilege: write, expect: {allowed: false}": "",
	} {
		summary, err := run(t, tables+"{"+test+"}")
		if err != nil {
			t.Errorf("%s: %v", test, err)
		} else if got := strings.Join(summary.Results[0].Failures, "\n"); (summary.Passed == 1) != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s\n got %q\nwant %q", test, got, want)
		}
	}
}

func TestBadFilesAreRefusedWithTheirLine(t *testing.T) {
	const test = "tests: [{as: everyone, table: wh.db.t, expect: {allowed: true}}]\n"
	for text, want := range map[string]string{
		"tables: {}":   "begin the file with `version: 1`",
		"version: 1\n": "has no `tests`",
		tables + "{as: user:ann, table: wh.db.t, expect: {mask: {}}}":                          `did you mean "masks"`,
		tables + "{as: user:ann, table: wh.db.t}":                                              "tests.yaml:16:5: a test needs",
		tables + "{as: user:ann, table: wh.db.x, expect: {allowed: false}}":                    `"wh.db.x" is not`,
		tables + "{as: client:typo, table: wh.db.t, expect: {allowed: false}}":                 `no client "typo"`,
		tables + "{as: user:ann, table: wh.db.t, privilege: select, expect: {allowed: false}}": "not a privilege",
		"version: 1\n" + test + "tables: {nowhere.db.t: {columns: a}}":                         `no warehouse "nowhere"`,
		"version: 1\n" + test + "tables: {wh.db.t: {columns: {name: a, type: varchar}}}":       `"varchar" is not an Iceberg type`,
		"version: 1\n" + test + "tables: {wh.db.t: {columns: {name: a, type: list}}}":          "must be named [element]",
	} {
		if _, err := run(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", text[max(0, len(text)-100):], err, want)
		}
	}
}
