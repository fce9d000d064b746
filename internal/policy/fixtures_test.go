package policy_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/policy/filter"
	"github.com/bergway/bergway/internal/yamlfile"
)

func today() time.Time { return time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC) }

func parseRules(t testing.TB, file, text string) policy.Rules {
	t.Helper()
	var rules policy.Rules
	parsed, err := yamlfile.Parse(file, []byte(text), &rules, yamlfile.Options{})
	if err == nil {
		err = yamlfile.Join(parsed.Problems)
	}
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// withTeam adds the rules of an included file whose scope is sales.cards.
func withTeam(t testing.TB, rules policy.Rules, text string) policy.Rules {
	t.Helper()
	team := parseRules(t, "team.yaml", text)
	team.Confine([]policy.Pattern{pattern(t, "sales.cards")})
	rules.Grants, rules.Denies = append(rules.Grants, team.Grants...), append(rules.Denies, team.Denies...)
	rules.Masks, rules.RowFilters = append(rules.Masks, team.Masks...), append(rules.RowFilters, team.RowFilters...)
	return rules
}

func compileRules(t testing.TB, rules policy.Rules) *policy.Policy {
	t.Helper()
	p, _, err := policy.Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func compile(t testing.TB, text string) *policy.Policy {
	t.Helper()
	return compileRules(t, parseRules(t, "p.yaml", text))
}

const openToAll = "grants: [{name: open, to: everyone, resource: '*', allow: all}]\n"

func pattern(t testing.TB, text string) policy.Pattern {
	t.Helper()
	p, err := policy.ParsePattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// resource reads a dotted name. It is a table if it has three levels or more and no final dot.
func resource(name string) model.Resource {
	levels, err := model.ParseName(strings.TrimSuffix(name, "."))
	if err != nil {
		panic(err)
	}
	if last := len(levels) - 1; last >= 2 && !strings.HasSuffix(name, ".") {
		return model.Resource{Warehouse: levels[0], Namespace: levels[1:last], Name: levels[last]}
	}
	return model.Resource{Warehouse: levels[0], Namespace: levels[1:]}
}

func member(groups ...string) *model.Caller {
	return &model.Caller{Subject: "user:ann", Groups: groups, Attributes: map[string][]string{"regions": {"EU"}}}
}

// flat writes a schema from columns given as ID:NAME, ID:NAME:TYPE or, if required, ID:NAME:TYPE!.
func flat(columns ...string) string {
	var fields []string
	for _, column := range columns {
		parts := append(strings.SplitN(column, ":", 3), "string")
		kind, required := strings.CutSuffix(parts[2], "!")
		if !strings.HasPrefix(kind, "{") {
			kind = `"` + kind + `"`
		}
		fields = append(fields, fmt.Sprintf(`{"id":%s,"name":%q,"type":%s,"required":%t}`, parts[0], parts[1], kind, required))
	}
	return `{"type":"struct","fields":[` + strings.Join(fields, ",") + `]}`
}

// classes gives the classifications, separated by spaces, of each field id, and 0 for the table.
type classes = map[int]string

// facts describes a table whose last schema is the current one.
func facts(classified classes, schemas ...string) *policy.Facts {
	raw := make([]json.RawMessage, len(schemas))
	for i, schema := range schemas {
		raw[i] = []byte(schema)
	}
	columns, err := model.ParseColumns(raw, len(raw)-1)
	if err != nil {
		panic(err)
	}
	marks := &model.Classified{Table: model.Marks{Classifications: strings.Fields(classified[0])}, Fields: map[int]model.Marks{}}
	for id, names := range classified {
		if id != 0 {
			marks.Fields[id] = model.Marks{Classifications: strings.Fields(names)}
		}
	}
	return &policy.Facts{Kind: model.KindTable, Columns: columns, Classified: marks}
}

func decide(p *policy.Policy, caller *model.Caller, privilege model.Privilege, name string, f *policy.Facts) policy.Decision {
	return p.Decide(policy.Request{Caller: caller, Privilege: privilege, Resource: resource(name), Now: today(), Facts: f})
}

// outcome writes a decision as "refused: REASON", or as its masks and filter.
func outcome(d policy.Decision, f *policy.Facts) string {
	if !d.Allowed {
		return "refused: " + d.Reason
	}
	var parts []string
	for _, m := range d.Restrictions.Masks {
		parts = append(parts, fmt.Sprintf("%d:%s", m.FieldID, m.Action))
	}
	if d.Restrictions.Filter != nil {
		parts = append(parts, "where "+filter.Format(d.Restrictions.Filter, f.Columns))
	}
	return strings.Join(parts, " ")
}

// expectOutcome compares exactly, except that a refusal need only hold the text after "refused: ".
func expectOutcome(t *testing.T, d policy.Decision, f *policy.Facts, want string) {
	t.Helper()
	got := outcome(d, f)
	if reason, refused := strings.CutPrefix(want, "refused: "); got != want && (!refused || d.Allowed || !strings.Contains(got, reason)) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func names(rules []policy.RuleRef) string {
	var list []string
	for _, r := range rules {
		list = append(list, r.Name)
	}
	return strings.Join(list, " ")
}
