package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy/filter"
)

// A Policy is a set of checked and indexed rules. It is safe for concurrent use.
type Policy struct {
	rules                          []*rule
	grants, denies, masks, filters index
}

// A rule is a compiled rule of any kind.
type rule struct {
	// ref is an array so that a decision by one rule can share it.
	ref [1]RuleRef
	// rank orders rules by name, so that nothing depends on the order they were written in.
	rank int
	// Of to and except, the one that restricts is folded.
	to, except             audience
	resources              []Pattern
	expires                time.Time
	included, observe      bool
	classes, exceptClasses []string

	privileges privileges
	action     actions
	filter     *filter.Filter
}

func (r *rule) String() string { return fmt.Sprintf("the %s %q", r.ref[0].Kind, r.ref[0].Name) }

func (r *rule) live(now time.Time) bool { return r.expires.IsZero() || now.Before(r.expires) }

// spares reports whether r's `except` takes c out of its `to`.
func (r *rule) spares(c *model.Caller) bool {
	if r.privileges != 0 {
		return r.except.mayInclude(c)
	}
	return r.except.includes(c)
}

type privileges uint8

const (
	mayList privileges = 1 << iota
	mayRead
	mayWrite
	mayCreate
	mayDrop
	mayManage
)

// privilegesOf returns a privilege with those that it includes, and 0 for an unknown one.
func privilegesOf(p model.Privilege) privileges {
	switch p {
	case model.List:
		return mayList
	case model.Read:
		return mayList | mayRead
	case model.Write:
		return mayList | mayRead | mayWrite
	case model.Create:
		return mayList | mayCreate
	case model.Drop:
		return mayList | mayDrop
	case model.Manage:
		return mayList | mayManage
	case "all":
		return mayManage<<1 - 1
	}
	return 0
}

// Compile checks and indexes rules. Its error joins a [model.Problem] for each fault.
func Compile(rules Rules) (p *Policy, warnings []model.Problem, err error) {
	c := &compiler{unnamed: map[*rule]bool{}}
	for _, g := range rules.Grants {
		c.grant(g)
	}
	for _, d := range rules.Denies {
		c.restriction(KindDeny, d.Restriction, "")
	}
	for _, m := range rules.Masks {
		c.mask(m)
	}
	for _, f := range rules.RowFilters {
		c.rowFilter(f)
	}
	c.rank()
	if len(c.faults) > 0 {
		return nil, c.warnings, errors.Join(c.faults...)
	}
	p = &Policy{rules: c.rules, grants: newIndex(true), denies: newIndex(false), masks: newIndex(false), filters: newIndex(false)}
	// The longest-lived rules come first, so that a search may stop at its first match.
	byLife := slices.Clone(c.rules)
	slices.SortStableFunc(byLife, func(a, b *rule) int { return compareEnds(b.expires, a.expires) })
	indexes := map[Kind]*index{KindGrant: &p.grants, KindDeny: &p.denies, KindMask: &p.masks, KindRowFilter: &p.filters}
	for _, r := range byLife {
		indexes[r.ref[0].Kind].add(r)
	}
	return p, append(c.warnings, p.uselessGrants(rules.GroupsOf)...), nil
}

// compareEnds orders times, of which zero is the last.
func compareEnds(a, b time.Time) int {
	if a.IsZero() != b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}

type compiler struct {
	rules    []*rule
	faults   []error
	warnings []model.Problem
	unnamed  map[*rule]bool
}

func (c *compiler) fault(r *rule, format string, args ...any) {
	c.faults = append(c.faults, r.ref[0].At.Problemf("%s: %s", c.title(r), fmt.Sprintf(format, args...)))
}

func (c *compiler) title(r *rule) string {
	if c.unnamed[r] {
		return string(r.ref[0].Kind)
	}
	return fmt.Sprintf("%s %q", r.ref[0].Kind, r.ref[0].Name)
}

// rule compiles what all kinds share. content is whatever else tells the rule from others.
func (c *compiler) rule(kind Kind, source Rule, content ...any) *rule {
	r := &rule{resources: slices.Clone(source.Resource), expires: source.Expires.Time, included: len(source.Scope) > 0}
	r.ref[0] = RuleRef{Name: source.Name, At: source.At, Kind: kind}
	c.rules = append(c.rules, r)
	if source.Name == "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", append(content, source.To, source.Except, source.Resource, source.Scope, source.Expires.Time)))
		r.ref[0].Name = fmt.Sprintf("%s-%x", strings.TrimPrefix(string(kind), "row "), sum[:4])
		c.unnamed[r] = true
	}
	if strings.ContainsFunc(source.Name, unicode.IsControl) {
		c.fault(r, "a name cannot hold a control character")
	}
	var err error
	if r.to, err = parseAudience(source.To); err != nil {
		c.fault(r, "to: %v", err)
	}
	if r.except, err = parseAudience(source.Except); err != nil {
		c.fault(r, "except: %v", err)
	}
	if r.except.everyone {
		c.fault(r, "with `except: everyone` the rule applies to nobody")
	}
	if slices.ContainsFunc(r.resources, func(p Pattern) bool { return len(p.exact) == 0 }) {
		c.fault(r, "a resource cannot be empty")
	}
	return r
}

func (c *compiler) grant(g Grant) {
	r := c.rule(KindGrant, g.Rule, g.Allow)
	r.except = r.except.folded()
	if len(g.To) == 0 || len(g.Resource) == 0 || len(g.Allow) == 0 {
		c.fault(r, "`to`, `resource` and `allow` are all required")
	}
	for _, name := range g.Allow {
		allowed := privilegesOf(model.Privilege(name))
		switch {
		case allowed == 0:
			c.fault(r, "%q is not a privilege: use list, read, write, create, drop, manage or all", name)
		case r.included && allowed&mayManage != 0:
			c.fault(r, "an included file cannot grant manage, so it cannot allow %q", name)
		}
		r.privileges |= allowed
	}
	for _, p := range r.resources {
		// Case counts here: where the upstream minds it, another spelling is another team's table.
		if r.included && !slices.ContainsFunc(g.Scope, func(scope Pattern) bool { return contains(scope.exact, p.exact) }) {
			c.fault(r, "the resource %q is outside this file's scope, %v", p, g.Scope)
		}
	}
}

var classificationSyntax = regexp.MustCompile(`^[\pL\pN_-]+(\.[\pL\pN_-]+)*$`)

func (c *compiler) restriction(kind Kind, source Restriction, content string) *rule {
	r := c.rule(kind, source.Rule, source.Classification, source.ExceptClassifications, content)
	r.to = r.to.folded()
	r.to.everyone = r.to.everyone || len(source.To) == 0
	r.observe = source.Mode == "observe"
	if !r.observe && source.Mode != "" && source.Mode != "enforce" {
		c.fault(r, "%q is not a mode: use enforce or observe", source.Mode)
	}
	everywhere := len(r.resources) == 0 || slices.ContainsFunc(r.resources, func(p Pattern) bool { return p.text == "*" })
	switch {
	case everywhere && r.included:
		r.resources = source.Scope
	case everywhere:
		all, _ := ParsePattern("*")
		r.resources = []Pattern{all}
	}
	for _, p := range r.resources {
		if r.included && !p.Within(source.Scope) {
			c.fault(r, "the resource %q is outside this file's scope, %v", p, source.Scope)
		}
	}
	r.classes = c.classifications(r, source.Classification...)
	r.exceptClasses = c.classifications(r, source.ExceptClassifications...)
	for _, except := range r.exceptClasses {
		if !slices.ContainsFunc(r.classes, func(class string) bool { return class != except && model.Covers(class, except) }) {
			c.fault(r, "except_classifications: %q does not lie under the rule's classification, as pii.ssn lies under pii", except)
		}
	}
	return r
}

func (c *compiler) classifications(r *rule, names ...string) []string {
	for _, name := range names {
		if !classificationSyntax.MatchString(name) {
			c.fault(r, "%q is not a classification: write dotted words such as pii.ssn; pii covers all below it", name)
		}
	}
	return glob(names).mapped(strings.ToLower)
}

func (c *compiler) mask(m Mask) {
	r := c.restriction(KindMask, m.Restriction, string(m.Action))
	if len(m.Classification) == 0 {
		c.fault(r, "`classification` is required: a mask applies to the columns that carry it")
	}
	if r.action = actionOf(m.Action); r.action == 0 {
		c.fault(r, "%q is not an action: use one of %v", m.Action, actionNames())
	}
}

func (c *compiler) rowFilter(f RowFilter) {
	r := c.restriction(KindRowFilter, f.Restriction, f.Where)
	r.ref[0].Where = f.Where
	if f.Where == "" {
		c.fault(r, "`where` is required")
		return
	}
	problem := func(e *filter.Error) model.Problem {
		return cmp.Or(f.WhereAt.Locate(f.Where, e.Offset), f.At).Problemf("%s: %s", c.title(r), e.Message)
	}
	var err error
	if r.filter, err = filter.Parse(f.Where); err != nil {
		if located, ok := errors.AsType[*filter.Error](err); ok {
			err = problem(located)
		}
		c.faults = append(c.faults, err)
		return
	}
	for _, warning := range r.filter.Warnings {
		c.warnings = append(c.warnings, problem(warning))
	}
	for _, column := range r.filter.Columns() {
		if column.Classification != "" {
			c.classifications(r, column.Classification)
		}
	}
}

// rank sorts the rules by name, and reports names that the audit could not tell apart.
func (c *compiler) rank() {
	slices.SortStableFunc(c.rules, func(x, y *rule) int {
		a, b := x.ref[0], y.ref[0]
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.At.File, b.At.File))
	})
	for i, r := range c.rules {
		r.rank = i
		if i == 0 || c.unnamed[r] {
			continue
		}
		switch this, last := r.ref[0], c.rules[i-1].ref[0]; {
		case this.Name != last.Name || this.Kind != last.Kind:
		case this.At.File == last.At.File:
			c.fault(r, "the %s at line %d has the same name", last.Kind, last.At.Line)
		default:
			c.warnings = append(c.warnings, this.At.Problemf("%s: the %s at %s has the same name", c.title(r), last.Kind, last.At))
		}
	}
}
