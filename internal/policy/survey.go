package policy

import (
	"slices"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy/filter"
)

// Rules lists every rule, by name.
func (p *Policy) Rules() []RuleRef { return slices.Clone(refs(slices.Clone(p.rules))) }

// Matching lists the rules whose resource and classification fit a table or a view,
// whomever they are aimed at and whether or not they are in force.
func (p *Policy) Matching(s Standing, foldsCase bool) []RuleRef {
	t, levels := newTable(s.Facts), appendLevels(nil, s.Resource)
	rules := onTable(nil, p.denies.find(nil, nil, levels), t.classes)
	for _, h := range p.grants.find(nil, nil, levels) {
		for _, e := range h.plain {
			if e.pattern.agrees(levels, foldsCase) {
				rules = append(rules, e.rule)
			}
		}
	}
	if t.holdsRows() {
		rules = onTable(rules, p.filters.find(nil, nil, levels), t.classes)
		masks := p.masks.find(nil, nil, levels)
		for i, class := range t.classes {
			if len(t.carriers[i]) > 0 {
				rules = onClass(rules, masks, class)
			}
		}
	}
	return refs(rules)
}

// A MaskRef is a mask with the action that it asks for.
type MaskRef struct {
	RuleRef
	Action model.Action
}

// MasksOn lists the masks that fit a column with these classifications, whomever they
// are aimed at. Those that a [Decision] names are the ones that bind its caller.
func (p *Policy) MasksOn(r model.Resource, classifications []string) []MaskRef {
	var masks []MaskRef
	for _, m := range onTable(nil, p.masks.find(nil, nil, appendLevels(nil, r)), classifications) {
		masks = append(masks, MaskRef{m.ref[0], m.action.first()})
	}
	return masks
}

// BindFilter binds a SQL predicate to a table as a row filter's would be. It returns nil
// for one that keeps every row.
func BindFilter(where string, facts *Facts, attributes map[string][]string) (*model.Expr, error) {
	f, err := filter.Parse(where)
	if err != nil {
		return nil, err
	}
	e, err := f.Bind(newTable(facts).field, attributes)
	if err != nil || e.Op == model.True {
		return nil, err
	}
	return e, nil
}
