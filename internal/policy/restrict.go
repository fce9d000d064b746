package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy/filter"
)

// A restricter finishes the decision for a caller whom the grants and denies let at a table's rows.
type restricter struct {
	*Policy
	*table
	req      Request
	decision Decision
	// restricting has the masks and filters that take something from this caller.
	restricting, observed []*rule
}

func (r *restricter) decide(levels []level, granting []*rule) Decision {
	d, req := &r.decision, &r.req
	maskHits := r.masks.find(nil, req.Caller, levels)
	wanted := r.wantedMasks(maskHits)
	filters, observed := d.sift(req, onTable(nil, r.filters.find(nil, req.Caller, levels), r.classes), r.observed)
	r.observed = observed

	conditions := []*model.Expr{r.Upstream.Filter}
	for _, f := range filters {
		condition, err := f.filter.Bind(r.field, req.Caller.Attributes)
		if req.Caller.AttributesUnknown && errors.Is(err, filter.ErrNoAttribute) {
			condition, err, d.NeedsAttributes = &model.Expr{Op: model.False}, nil, true
		}
		if err == nil && f.included {
			err = r.checkReadsNothingMasked(f, maskHits)
		}
		if err != nil {
			return r.refused(fmt.Sprintf("%s cannot be applied: %v", f, err), f)
		}
		if condition.Op != model.True {
			conditions, r.restricting = append(conditions, condition), append(r.restricting, f)
		}
	}
	if condition := filter.And(conditions...); condition.Op != model.True {
		d.Restrictions.Filter = condition
	}

	if len(wanted) > 0 || d.Restrictions.Filter != nil {
		r.restricting = inOrder(r.restricting)
		cause := "the upstream catalog"
		if len(r.restricting) > 0 {
			cause = r.restricting[0].String()
		}
		if req.Privilege != model.Read {
			return r.refused(cause+" restricts what they see of it, and only a caller who sees all of a table may change it", r.restricting...)
		}
		if err := r.settle(wanted); err != nil {
			return r.refused(fmt.Sprintf("%s restricts it, and %v", cause, err), r.restricting...)
		}
	}
	d.Allowed, d.Exposed = true, r.exposed()
	d.Rules, d.Observed = refs(slices.Concat(granting, filters, r.restricting)), refs(r.observed)
	return *d
}

func (r *restricter) refused(why string, rules ...*rule) Decision {
	reason := fmt.Sprintf("%s may not %s %s: %s", r.req.Caller.Subject, r.req.Privilege, r.req.Resource, why)
	return r.decision.refused(reason, rules, r.observed)
}

// wantedMasks gathers the actions that the rules and the upstream aim at each field id.
func (r *restricter) wantedMasks(hits []hit) map[int]actions {
	wanted := map[int]actions{}
	if len(hits) > 0 { // Growing the map is much of a wide table's cost.
		wanted = make(map[int]actions, len(r.Classified.Fields))
	}
	for _, m := range r.Upstream.Masks {
		wanted[m.FieldID] |= cmp.Or(actionOf(m.Action), replaceWithNull)
	}
	var masks []*rule
	for i, class := range r.classes {
		if len(r.carriers[i]) == 0 {
			continue
		}
		masks, r.observed = r.decision.sift(&r.req, onClass(masks[:0], hits, class), r.observed)
		r.restricting = append(r.restricting, masks...)
		if len(masks) == 0 {
			continue
		}
		var set actions
		for _, m := range masks {
			set |= m.action
		}
		for _, field := range r.carriers[i] {
			wanted[field.ID] |= set
		}
	}
	return wanted
}

// checkReadsNothingMasked keeps an included file from weakening a mask from elsewhere.
// Filters see raw values, so the rows that one lets through would tell what the mask hides.
func (r *restricter) checkReadsNothingMasked(f *rule, maskHits []hit) error {
	for _, column := range f.filter.Columns() {
		read, err := r.field(column)
		if err != nil {
			return err
		}
		for field := read; field != nil; field = field.Parent {
			if slices.ContainsFunc(r.Upstream.Masks, func(m model.Mask) bool { return m.FieldID == field.ID }) {
				return fmt.Errorf("it comes from an included file and tests %q, which the upstream catalog masks", read.Path)
			}
			for _, m := range onTable(nil, maskHits, r.Classified.Fields[field.ID].Classifications) {
				if !m.observe && m.binds(&r.req) && (!m.included || m.ref[0].At.File != f.ref[0].At.File) {
					return fmt.Errorf("it comes from an included file and tests %q, which %s hides", read.Path, m)
				}
			}
		}
	}
	return nil
}

// settle fixes the masks and the delivery of a restricted table.
func (r *restricter) settle(wanted map[int]actions) error {
	d := &r.decision
	for _, field := range r.Columns.All {
		if !field.Current {
			wanted[field.ID] |= replaceWithNull
		}
	}
	masks, err := resolveMasks(r.Columns, wanted)
	if err != nil {
		return err
	}
	d.Restrictions.Masks, d.Delivery = masks, model.DeliverRestrictions
	if r.req.Caller.Enforces && !slices.ContainsFunc(masks, func(m model.Mask) bool { return m.Action == model.KeyedHash }) {
		return nil
	}
	d.Delivery = model.DeliverMasked
	// A masked table is salted for each caller, which is weaker than the salt for each query
	// that the upstream demands. Every type that can be hashed can also be hidden.
	for _, m := range r.Upstream.Masks {
		if i, ok := searchMasks(masks, m.FieldID); ok && masks[i].Action == model.SHA256QueryLocal && m.Action == model.SHA256QueryLocal {
			masks[i].Action, _ = hide(r.Columns.ByID[m.FieldID])
		}
	}
	return nil
}

func (r *restricter) exposed() map[string]string {
	if len(r.classes) == 0 {
		return nil
	}
	exposed := make(map[string]string, len(r.classes))
	raw := func(field *model.Field) bool {
		_, masked := MaskOf(r.decision.Restrictions, field)
		return !masked
	}
	for i, class := range r.classes {
		exposed[class] = Masked
		if len(r.carriers[i]) == 0 || slices.ContainsFunc(r.carriers[i], raw) {
			exposed[class] = Raw
		}
	}
	return exposed
}
