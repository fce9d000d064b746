package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// Decide answers a request. It reads nothing but its argument and the rules.
//
// Without facts it decides by names alone. With facts, denies by classification apply
// too; Read yields the restrictions; and Write, Create and Drop are refused to a caller
// who would be restricted. Masks and filters do not apply to views or functions.
func (p *Policy) Decide(req Request) Decision {
	if req.Caller == nil {
		return Decision{Reason: "the request has no caller"}
	}
	var (
		levelRoom [6]level
		hitRoom   [16]hit
		ruleRoom  [8]*rule
		d         Decision
	)
	levels := appendLevels(levelRoom[:0], req.Resource)

	denies := p.denies.find(hitRoom[:0], req.Caller, levels)
	denying, observed := d.sift(&req, onTable(ruleRoom[:0], denies, nil), nil)
	if len(denying) > 0 {
		return d.denied(&req, denying, observed)
	}
	granting := p.granting(ruleRoom[:0], &req, levels)
	if len(granting) == 0 {
		return d.refused(fmt.Sprintf("%s has no grant to %s %s", req.Caller.Subject, req.Privilege, req.Resource), nil, observed)
	}
	d.Until = granting[0].expires
	for _, g := range granting {
		d.changesAt(g.expires)
		if compareEnds(g.expires, d.Until) > 0 {
			d.Until = g.expires
		}
	}
	if req.Facts == nil {
		d.NeedsFacts = req.Resource.Name != "" && anyClassed(denies, &req)
		d.Allowed, d.Rules, d.Observed = true, refs(granting), refs(observed)
		return d
	}

	t := newTable(req.Facts)
	if denying, observed = d.sift(&req, onTable(nil, denies, t.classes), nil); len(denying) > 0 {
		return d.denied(&req, denying, observed)
	}
	d.Delivery = model.DeliverReal
	if req.Privilege != model.List && req.Privilege != model.Manage && t.holdsRows() {
		r := restricter{Policy: p, req: req, table: t, decision: d, observed: observed}
		return r.decide(levels, granting)
	}
	d.Allowed, d.Rules, d.Observed = true, refs(granting), refs(observed)
	return d
}

// granting appends the grants that allow the request.
func (p *Policy) granting(rules []*rule, req *Request, levels []level) []*rule {
	needed := privilegesOf(req.Privilege)
	allows := func(e entry) bool {
		return needed != 0 && e.privileges&needed == needed && e.live(req.Now) && !e.spares(req.Caller) && e.pattern.agrees(levels, req.FoldsCase)
	}
	seesPath := req.Privilege == model.List && req.Resource.Name == ""
	var room [16]hit
	for _, h := range p.grants.find(room[:0], req.Caller, levels) {
		for _, e := range h.plain {
			if allows(e) {
				rules = append(rules, e.rule)
			}
		}
		if seesPath && h.last {
			if i := slices.IndexFunc(h.below, allows); i >= 0 {
				rules = append(rules, h.below[i].rule)
			}
		}
	}
	return inOrder(rules)
}

func (r *rule) binds(req *Request) bool { return r.live(req.Now) && !r.spares(req.Caller) }

func anyClassed(hits []hit, req *Request) bool {
	for _, h := range hits {
		for _, e := range h.classed {
			if !e.observe && e.binds(req) {
				return true
			}
		}
	}
	return false
}

// sift keeps, in place, the rules that bind the caller, and moves to observed those that only observe.
func (d *Decision) sift(req *Request, rules, observed []*rule) (enforced, _ []*rule) {
	enforced = rules[:0]
	for _, r := range rules {
		if !r.binds(req) {
			continue
		}
		d.changesAt(r.expires)
		if r.observe {
			observed = append(observed, r)
		} else {
			enforced = append(enforced, r)
		}
	}
	return enforced, observed
}

func (d *Decision) changesAt(t time.Time) {
	if compareEnds(t, d.Changes) < 0 {
		d.Changes = t
	}
}

func (d *Decision) denied(req *Request, denies, observed []*rule) Decision {
	reason := fmt.Sprintf("%s may not %s %s because of %s", req.Caller.Subject, req.Privilege, req.Resource, denies[0])
	return d.refused(reason, denies, observed)
}

func (d *Decision) refused(reason string, rules, observed []*rule) Decision {
	return Decision{Reason: reason, Rules: refs(rules), Observed: refs(observed), Changes: d.Changes}
}

func refs(rules []*rule) []RuleRef {
	switch rules = inOrder(rules); len(rules) {
	case 0:
		return nil
	case 1:
		return rules[0].ref[:]
	}
	list := make([]RuleRef, len(rules))
	for i, r := range rules {
		list[i] = r.ref[0]
	}
	return list
}

// Restricts reports whether some mask or row filter, on any resource, binds the caller.
func (p *Policy) Restricts(caller *model.Caller, now time.Time) bool {
	return p.masks.binds(caller, now) || p.filters.binds(caller, now)
}

// Denies reports whether some deny, on any resource, binds the caller.
func (p *Policy) Denies(caller *model.Caller, now time.Time) bool { return p.denies.binds(caller, now) }

func (x *index) binds(caller *model.Caller, now time.Time) bool {
	for _, root := range x.roots(nil, caller) {
		if slices.ContainsFunc(root.below, func(e entry) bool { return !e.observe && e.live(now) && !e.spares(caller) }) {
			return true
		}
	}
	return false
}
