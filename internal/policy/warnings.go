package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// uselessGrants finds grants that a deny cancels, and grants to change tables whose
// holders are restricted there. It gives at most one warning for each.
func (p *Policy) uselessGrants(groupsOf map[string][]string) []model.Problem {
	var warnings []model.Problem
	for _, g := range p.rules {
		if g.privileges == 0 {
			continue
		}
		for _, holder := range holdersOf(g, groupsOf) {
			if warning, ok := p.uselessTo(g, holder); ok {
				warnings = append(warnings, warning)
				break
			}
		}
	}
	return warnings
}

// A holder stands for one subject of a grant.
type holder struct {
	model.Caller
	// unsure marks a caller who might be in any group.
	unsure bool
}

func holdersOf(g *rule, groupsOf map[string][]string) []holder {
	var holders []holder
	if g.to.everyone {
		holders = append(holders, holder{Caller: model.Caller{Subject: Everyone}})
	}
	for _, group := range g.to.groups {
		holders = append(holders, holder{Caller: model.Caller{Subject: "group:" + group, Groups: []string{group}}})
	}
	for _, subject := range g.to.subjects {
		groups, known := groupsOf[subject]
		holders = append(holders, holder{Caller: model.Caller{Subject: subject, Groups: groups}, unsure: !known})
	}
	return holders
}

func (p *Policy) uselessTo(g *rule, h holder) (model.Problem, bool) {
	binds := func(e entry) bool {
		return !e.observe && !e.spares(&h.Caller) && (!h.unsure || len(e.except.groups) == 0)
	}
	at, name := g.ref[0].At, g.ref[0].Name
	for _, resource := range g.resources {
		cancels := func(e entry) bool {
			return binds(e) && len(e.classes) == 0 && compareEnds(e.expires, g.expires) >= 0 && contains(e.pattern.folded, resource.folded)
		}
		if deny := p.denies.overlapping(&h.Caller, resource, cancels); deny != nil {
			return at.Problemf("grant %q gives %s nothing on %s, because of %s", name, h.Subject, resource, deny), true
		}
		if g.privileges&(mayWrite|mayCreate|mayDrop) == 0 {
			continue
		}
		for _, x := range []*index{&p.filters, &p.masks} {
			r := x.overlapping(&h.Caller, resource, binds)
			if r == nil {
				continue
			}
			tables := "the tables that it covers"
			if len(r.classes) > 0 {
				tables = "tables classified " + strings.Join(r.classes, " or ")
			}
			return at.Problemf("grant %q: %s restricts %s, who therefore cannot write, create or drop %s in %s; "+
				"if they should, add them to its `except`", name, r, h.Subject, tables, resource), true
		}
	}
	return model.Problem{}, false
}

// overlapping returns an accepted rule that is aimed at c and shares a resource with p.
func (x *index) overlapping(c *model.Caller, p Pattern, accept func(entry) bool) *rule {
	for _, root := range x.roots(nil, c) {
		if r := root.overlapping(p.folded, accept); r != nil {
			return r
		}
	}
	return nil
}

func (n *node) overlapping(levels []glob, accept func(entry) bool) *rule {
	lists := [][]entry{n.plain, n.classed}
	if len(levels) == 0 {
		lists = append(lists, n.below)
	}
	for _, list := range lists {
		if i := slices.IndexFunc(list, accept); i >= 0 {
			return list[i].rule
		}
	}
	if len(levels) == 0 {
		return nil
	}
	var found *rule
	visit := func(child *node) {
		if r := child.overlapping(levels[1:], accept); r != nil && (found == nil || r.rank < found.rank) {
			found = r
		}
	}
	if len(levels[0]) > 1 {
		for name, child := range n.named {
			if levels[0].matches(name) {
				visit(child)
			}
		}
	} else if child := n.named[levels[0][0]]; child != nil {
		visit(child)
	}
	for _, e := range n.wild {
		if e.folded.overlaps(levels[0]) {
			visit(&e.node)
		}
	}
	return found
}

// Expired returns a warning for each rule whose time has passed.
func (p *Policy) Expired(now time.Time) []model.Problem {
	var warnings []model.Problem
	for _, r := range p.rules {
		if !r.live(now) {
			warnings = append(warnings, r.ref[0].At.Problemf("%s expired at %s and no longer applies", r, r.expires.Format(time.RFC3339)))
		}
	}
	return warnings
}
