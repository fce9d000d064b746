package policy_test

import (
	"math/rand/v2"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// A generator draws from few names, so that rules often meet.
type generator struct {
	*rand.Rand
	t *testing.T
}

func (g generator) one(choices string) string {
	list := strings.Fields(choices)
	return list[g.IntN(len(list))]
}

func (g generator) upTo(most int, choices string) (list []string) {
	for range g.IntN(most + 1) {
		list = append(list, g.one(choices))
	}
	return list
}

const (
	someSubjects = "group:a group:b group:c user:ann client:etl"
	someClasses  = "pii pii.ssn pii.email geo"
)

func (g generator) rule() policy.Rule {
	r := policy.Rule{To: []string{g.one(someSubjects + " everyone everyone")}, Except: g.upTo(1, someSubjects)}
	for range 1 + g.IntN(2) {
		r.Resource = append(r.Resource, pattern(g.t, g.one("* w w w.a w.A w.*.t w.a.t* w.a*.*2 w.ab.t w.a.t.x v")))
	}
	if g.IntN(5) == 0 {
		r.Expires.Time = today().AddDate(0, 0, g.IntN(4)-1)
	}
	return r
}

func (g generator) restriction() policy.Restriction {
	r := policy.Restriction{Rule: g.rule(), Classification: g.upTo(2, someClasses), Mode: g.one("enforce enforce enforce observe")}
	if slices.Contains(r.Classification, "pii") && g.IntN(2) == 0 {
		r.ExceptClassifications = []string{"pii.ssn"}
	}
	return r
}

func (g generator) mask() policy.Mask {
	m := policy.Mask{Restriction: g.restriction(), Action: model.Action(g.one(strings.Join(allActions(), " ")))}
	m.Classification = append(m.Classification, g.one(someClasses))
	return m
}

func (g generator) rowFilter() policy.RowFilter {
	return policy.RowFilter{Restriction: g.restriction(), Where: g.one("a='EU' a<>'US' a=:regions (a='US')OR(a='EU') TRUE a=:nope")}
}

func (g generator) rules() (rules policy.Rules) {
	for range 2 + g.IntN(5) {
		rules.Grants = append(rules.Grants, policy.Grant{Rule: g.rule(), Allow: []string{g.one("list read read write create drop manage all all")}})
	}
	for range g.IntN(3) {
		rules.Denies = append(rules.Denies, policy.Deny{Restriction: g.restriction()})
	}
	for range g.IntN(8) {
		rules.Masks = append(rules.Masks, g.mask())
	}
	for range g.IntN(3) {
		rules.RowFilters = append(rules.RowFilters, g.rowFilter())
	}
	return rules
}

func (g generator) request() policy.Request {
	caller := member(g.upTo(3, "a b c")...)
	caller.Subject, caller.Enforces = g.one("user:ann client:etl user:bob"), g.IntN(3) == 0
	if g.IntN(6) == 0 {
		caller.Groups, caller.GroupsUnknown = nil, true
	}
	r := policy.Request{
		Caller: caller, Privilege: model.Privilege(g.one("list read read read read write create drop manage")), Now: today(),
		Resource: resource(g.one("w w.a w.a.t w.a.t w.A.t w.a.t2 w.ab.t w.a.t. w.a.t.x v.a.t")), FoldsCase: g.IntN(2) == 0,
	}
	if r.Resource.Name != "" && g.IntN(5) > 0 {
		marks := classes{}
		for id := range 10 {
			marks[id] = strings.Join(g.upTo(g.IntN(3), someClasses), " ")
		}
		columns := []string{"1:a", "2:b:long!", "3:c:date", "4:d:" + flat("5:e:string!"), `6:f:{"type":"map","key-id":7,"key":"string","value-id":8,"value":"string"}`}
		r.Facts = facts(marks, flat(append(columns, "9:old")...), flat(columns...))
	}
	return r
}

// forAll calls check with generated rules and requests, the same ones on every run.
func forAll(t *testing.T, check func(generator, policy.Rules, []policy.Request)) {
	for seed := range uint64(400) {
		g := generator{rand.New(rand.NewPCG(seed, 1)), t}
		requests := make([]policy.Request, 12)
		for i := range requests {
			requests[i] = g.request()
		}
		if check(g, g.rules(), requests); t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
	}
}

func shuffled[T any](g generator, list []T) []T {
	list = slices.Clone(list)
	g.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

func TestRuleOrderNeverMatters(t *testing.T) {
	forAll(t, func(g generator, rules policy.Rules, requests []policy.Request) {
		a, b := compileRules(t, rules), compileRules(t, policy.Rules{
			Grants: shuffled(g, rules.Grants), Denies: shuffled(g, rules.Denies), Masks: shuffled(g, rules.Masks), RowFilters: shuffled(g, rules.RowFilters),
		})
		for _, r := range requests {
			if first, second := a.Decide(r), b.Decide(r); !reflect.DeepEqual(first, second) {
				t.Errorf("%+v\nbecame\n%+v", first, second)
			}
		}
	})
}

func TestAddingARestrictionNeverRevealsMore(t *testing.T) {
	tightened := map[string]int{}
	forAll(t, func(g generator, rules policy.Rules, requests []policy.Request) {
		mask, filter, deny := rules, rules, rules
		mask.Masks = append(slices.Clip(rules.Masks), g.mask())
		filter.RowFilters = append(slices.Clip(rules.RowFilters), g.rowFilter())
		deny.Denies = append(slices.Clip(rules.Denies), policy.Deny{Restriction: g.restriction()})
		before := compileRules(t, rules)
		for added, more := range map[string]policy.Rules{"mask": mask, "filter": filter, "deny": deny} {
			after := compileRules(t, more)
			for _, r := range requests {
				was, is := before.Decide(r), after.Decide(r)
				if revealsMore(is, was, r.Facts) {
					t.Errorf("with one more %s, %q became %q", added, outcome(was, r.Facts), outcome(is, r.Facts))
				}
				if revealsMore(was, is, r.Facts) {
					tightened[added]++
				}
			}
		}
	})
	if min(tightened["mask"], tightened["filter"], tightened["deny"]) < 50 {
		t.Errorf("too few added rules had an effect: %v", tightened)
	}
}

// revealsMore reports whether a shows some row, or something of some field, that b hides.
func revealsMore(a, b policy.Decision, f *policy.Facts) bool {
	if !a.Allowed || !b.Allowed || f == nil {
		return a.Allowed && !b.Allowed
	}
	for _, value := range []iceberg.Literal{nil, iceberg.StringLiteral("EU"), iceberg.StringLiteral("US"), iceberg.StringLiteral("UK")} {
		if keeps(a.Restrictions.Filter, value) && !keeps(b.Restrictions.Filter, value) {
			return true
		}
	}
	weaker := map[model.Action][]model.Action{
		model.MaskAlphanum: {model.ShowFirst4, model.ShowLast4}, model.TruncateToYear: {model.TruncateToMonth}, model.SHA256QueryLocal: {model.SHA256Global},
	}
	return slices.ContainsFunc(f.Columns.All, func(field *model.Field) bool {
		x, y := actionOn(a, field), actionOn(b, field)
		return x != y && y != "" && x != model.ReplaceWithNull && x != model.MaskToFixedValue && !slices.Contains(weaker[x], y)
	})
}

func actionOn(d policy.Decision, f *model.Field) model.Action {
	for ; f != nil; f = f.Parent {
		for _, m := range d.Restrictions.Masks {
			if m.FieldID == f.ID {
				return m.Action
			}
		}
	}
	return ""
}

// keeps evaluates a generated filter on a row whose one tested column holds value.
func keeps(e *model.Expr, value iceberg.Literal) bool {
	switch {
	case e == nil:
		return true
	case e.Op == model.And || e.Op == model.Or:
		return slices.ContainsFunc(e.Children, func(c *model.Expr) bool { return keeps(c, value) == (e.Op == model.Or) }) == (e.Op == model.Or)
	case e.Op == model.NotNull:
		return value != nil
	}
	return slices.Contains(e.Values, value) == (e.Op == model.Eq)
}

// TestTheIndexMissesNothing compares decisions with a plain reading of every rule.
func TestTheIndexMissesNothing(t *testing.T) {
	forAll(t, func(_ generator, rules policy.Rules, requests []policy.Request) {
		rules.RowFilters = nil
		p := compileRules(t, rules)
		for _, r := range requests {
			d, plain := p.Decide(r), plainReading{r}
			masked := plain.masked(rules.Masks)
			want := slices.ContainsFunc(rules.Grants, plain.granted) && !slices.ContainsFunc(rules.Denies, plain.denied) &&
				(len(masked) == 0 || r.Privilege == model.Read)
			if d.Allowed != want || d.Allowed && d.Restrictions.None() != (len(masked) == 0) {
				t.Errorf("%+v on %s: got %+v", r.Caller, r.Resource, d)
			}
			for _, field := range masked {
				if d.Allowed && actionOn(d, field) == "" {
					t.Errorf("%s is raw", field.Path)
				}
			}
		}
	})
}

type plainReading struct{ policy.Request }

func (r plainReading) among(subjects []string, ifUnknown bool) bool {
	return slices.ContainsFunc(subjects, func(s string) bool {
		group, isGroup := strings.CutPrefix(s, "group:")
		return s == "everyone" || s == r.Caller.Subject || isGroup && (slices.Contains(r.Caller.Groups, group) || r.Caller.GroupsUnknown && ifUnknown)
	})
}

func (r plainReading) matches(rule policy.Rule, restricts bool) bool {
	levels := r.Resource.Levels()
	return (rule.Expires.Time.IsZero() || rule.Expires.Time.After(r.Now)) && r.among(rule.To, restricts) && !r.among(rule.Except, !restricts) &&
		slices.ContainsFunc(rule.Resource, func(p policy.Pattern) bool {
			globs := strings.Split(p.String(), ".")
			if len(globs) > len(levels) && (restricts || r.Privilege != model.List || r.Resource.Name != "") {
				return false
			}
			depth := min(len(globs), len(levels))
			glob, name := path.Join(globs[:depth]...), path.Join(levels[:depth]...)
			if restricts || r.FoldsCase {
				glob, name = strings.ToLower(glob), strings.ToLower(name)
			}
			ok, _ := path.Match(glob, name)
			return ok
		})
}

func (r plainReading) granted(g policy.Grant) bool {
	allow := model.Privilege(g.Allow[0])
	return r.matches(g.Rule, false) && (allow == r.Privilege || allow == "all" || r.Privilege == model.List || allow == model.Write && r.Privilege == model.Read)
}

func (r plainReading) binds(rule policy.Restriction, marks model.Marks) bool {
	under := func(class string, list []string) bool {
		return slices.ContainsFunc(list, func(general string) bool { return strings.HasPrefix(class+".", general+".") })
	}
	return rule.Mode != "observe" && r.matches(rule.Rule, true) && (len(rule.Classification) == 0 ||
		slices.ContainsFunc(marks.Classifications, func(c string) bool { return under(c, rule.Classification) && !under(c, rule.ExceptClassifications) }))
}

func (r plainReading) denied(d policy.Deny) bool {
	var all model.Marks
	if r.Facts != nil {
		all.Classifications = slices.Clone(r.Facts.Classified.Table.Classifications)
		for _, marks := range r.Facts.Classified.Fields {
			all.Classifications = append(all.Classifications, marks.Classifications...)
		}
	}
	return r.binds(d.Restriction, all)
}

func (r plainReading) masked(masks []policy.Mask) (fields []*model.Field) {
	if r.Facts == nil || r.Privilege == model.List || r.Privilege == model.Manage {
		return nil
	}
	for _, f := range r.Facts.Columns.All {
		if slices.ContainsFunc(masks, func(m policy.Mask) bool { return r.binds(m.Restriction, r.Facts.Classified.Fields[f.ID]) }) {
			fields = append(fields, f)
		}
	}
	return fields
}
