package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

func TestBadRules(t *testing.T) {
	for text, want := range map[string]string{
		"grants: {name: g, to: everyone, allow: read}":                     `p.yaml:1:1: grant "g": ` + "`to`, `resource` and `allow` are all required",
		"grants: {to: analysts, resource: a, allow: read}":                 `to: "analysts" is not a subject`,
		"grants: {to: everyone, resource: a, allow: select}":               `"select" is not a privilege`,
		"denies: {to: 'user:*@example.org'}":                               "subjects are not patterns",
		"denies: {except: everyone}":                                       "applies to nobody",
		"denies: {mode: dry-run}":                                          `"dry-run" is not a mode`,
		"denies: {classification: 'pii.*'}":                                `"pii.*" is not a classification`,
		"denies: {classification: pii, except_classifications: public}":    "does not lie under",
		"denies: [{name: a}, {name: a}]":                                   "has the same name",
		"masks: {action: show-last-4}":                                     "`classification` is required",
		"masks: {classification: pii, action: redact}":                     `"redact" is not an action`,
		"row_filters: {name: f}":                                           "`where` is required",
		"row_filters: {where: \"{a..b} = 1\"}":                             `"a..b" is not a classification`,
		"row_filters:\n  - name: f\n    where: a = = 1":                    `p.yaml:3:16: row filter "f": unexpected "="`,
		"row_filters:\n  - where: \"é = = 1\"":                             "p.yaml:2:17: ",
		"row_filters:\n  - where: |\n      a = 1\n        AND b LIKE '%x'": "p.yaml:4:20: ",
		"row_filters:\n  - where: >\n      a = 1\n      AND b LIKE '%x'":   "p.yaml:4:18: ",
		"row_filters:\n  - where: a = 1\n      AND b LIKE '%x'":            "p.yaml:3:18: ",
		"row_filters:\n  - where: >\n      a = 1 -- EU\n      AND b = 2":   `p.yaml:3:13: row filter: a filter cannot have a comment`,
		"row_filters:\n  - where: 'a = ''x'' AND AND'":                     "p.yaml:2:27: ",
		"row_filters:\n  - where: \"\\\"a\\\" = 1 AND AND\"":               "p.yaml:2:27: ",
	} {
		if _, _, err := policy.Compile(parseRules(t, "p.yaml", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	const mask = "\nmasks: {name: m, classification: pii, action: show-last-4, "
	grant := func(to, allow string) string {
		return "grants: {name: g, to: " + to + ", resource: 'sales.c*', allow: " + allow + "}"
	}
	for text, want := range map[string]string{
		grant("group:a", "write") + mask + "resource: sales}":         `grant "g": the mask "m" restricts group:a, who therefore cannot write, create or drop tables classified pii`,
		grant("group:a", "drop") + mask + "resource: 's*.*s.t'}":      "restricts group:a",
		grant("group:a", "write") + mask + "resource: sales.hr}":      "",
		grant("group:a", "read") + mask + "resource: sales}":          "",
		grant("group:a", "write") + mask + "except: group:a}":         "",
		grant("group:a", "write") + mask + "to: group:b}":             "",
		grant("group:a", "write") + mask + "mode: observe}":           "",
		grant("client:etl", "write") + mask + "except: group:a}":      "",
		grant("client:etl", "write") + mask + "except: group:b}":      "restricts client:etl",
		grant("user:bob", "write") + mask + "except: group:b}":        "",
		grant("group:a", "write") + "\nrow_filters: {where: a = 1}":   "the tables that it covers",
		grant("group:a", "read") + "\ndenies: {name: d}":              `gives group:a nothing on sales.c*, because of the deny "d"`,
		grant("group:a", "read") + "\ndenies: {resource: sales.cash}": "",
		grant("group:a", "read") + "\ndenies: {expires: 2030-01-01}":  "",
		"row_filters: {where: a = NULL}":                              "p.yaml:1:26: row filter: a comparison with NULL is never true",
	} {
		rules := parseRules(t, "p.yaml", text)
		rules.GroupsOf = map[string][]string{"client:etl": {"a"}}
		_, warnings, err := policy.Compile(rules)
		if err != nil || (len(warnings) == 0) != (want == "") || !strings.Contains(fmt.Sprint(warnings), want) {
			t.Errorf("%s\n got %v, %v\nwant %s", text, warnings, err, want)
		}
	}
}

func TestAnUnnamedRuleKeepsItsNameWhenItMoves(t *testing.T) {
	name := func(text string) string {
		return names(decide(compile(t, text), member(), model.Read, "a.b.c", nil).Rules)
	}
	first := name("denies: [{resource: a}]")
	if moved := name("\ndenies: [{resource: z}, {resource: a}]"); moved != first || !strings.HasPrefix(first, "deny-") {
		t.Errorf("%s became %s", first, moved)
	}
	if name("denies: [{resource: a.b}]") == first {
		t.Error("different rules have one name")
	}
}
