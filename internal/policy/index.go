package policy

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bergway/bergway/internal/model"
)

// An index holds the rules of one kind by subject, then resource, then classification,
// so that a decision looks only at rules that match on all three.
type index struct {
	// permits is set for grants, whose subjects must match exactly.
	permits          bool
	subjects, groups map[string]*node
	everyone         *node
	// anyGroup has the rules aimed at some group, and anyone has all rules.
	anyGroup, anyone *node
}

// A node holds the rules whose patterns end at one level of a name.
type node struct {
	// plain has the rules without a classification, and classed the others.
	plain, classed []entry
	byClass        map[string][]entry
	// below has the rules of all the nodes under this one.
	below []entry

	named map[string]*node
	wild  []*edge
	// byPrefix finds the edges of wild by the text before their first *.
	byPrefix      map[string][]*edge
	prefixLengths []int
}

type entry struct {
	*rule
	pattern *Pattern
}

type edge struct {
	exact, folded glob
	node
}

// A level is one level of a resource's name.
type level struct{ name, folded string }

func appendLevels(levels []level, r model.Resource) []level {
	levels = append(levels, level{r.Warehouse, model.Fold(r.Warehouse)})
	for _, name := range r.Namespace {
		levels = append(levels, level{name, model.Fold(name)})
	}
	if r.Name != "" {
		levels = append(levels, level{r.Name, model.Fold(r.Name)})
	}
	return levels
}

func newIndex(permits bool) index {
	return index{
		permits: permits, subjects: map[string]*node{}, groups: map[string]*node{},
		everyone: &node{}, anyGroup: &node{}, anyone: &node{},
	}
}

func (x *index) add(r *rule) {
	roots := []*node{x.anyone}
	if r.to.everyone {
		roots = append(roots, x.everyone)
	}
	if len(r.to.groups) > 0 && !x.permits {
		roots = append(roots, x.anyGroup)
	}
	for _, subject := range r.to.subjects {
		roots = append(roots, nodeIn(x.subjects, subject))
	}
	for _, group := range r.to.groups {
		roots = append(roots, nodeIn(x.groups, group))
	}
	for _, root := range roots {
		for i := range r.resources {
			root.add(entry{r, &r.resources[i]})
		}
	}
}

func nodeIn(nodes map[string]*node, key string) *node {
	if nodes[key] == nil {
		nodes[key] = &node{}
	}
	return nodes[key]
}

func (n *node) add(e entry) {
	for i, folded := range e.pattern.folded {
		n.below = append(n.below, e)
		n = n.child(e.pattern.exact[i], folded)
	}
	if len(e.classes) == 0 {
		n.plain = append(n.plain, e)
		return
	}
	if n.byClass == nil {
		n.byClass = map[string][]entry{}
	}
	n.classed = append(n.classed, e)
	for _, class := range e.classes {
		n.byClass[class] = append(n.byClass[class], e)
	}
}

func (n *node) child(exact, folded glob) *node {
	prefix := folded[0]
	if len(folded) == 1 {
		if n.named == nil {
			n.named = map[string]*node{}
		}
		return nodeIn(n.named, prefix)
	}
	for _, e := range n.byPrefix[prefix] {
		if slices.Equal(e.exact, exact) {
			return &e.node
		}
	}
	if n.byPrefix == nil {
		n.byPrefix = map[string][]*edge{}
	}
	if !slices.Contains(n.prefixLengths, len(prefix)) {
		n.prefixLengths = append(n.prefixLengths, len(prefix))
	}
	e := &edge{exact: exact, folded: folded}
	n.wild, n.byPrefix[prefix] = append(n.wild, e), append(n.byPrefix[prefix], e)
	return &e.node
}

// A hit is a node whose rules cover a resource. last marks one at the resource's own level.
type hit struct {
	*node
	last bool
}

// roots appends the trees of the rules whose `to` takes in c.
func (x *index) roots(roots []*node, c *model.Caller) []*node {
	if len(x.anyone.below) == 0 {
		return roots
	}
	roots = append(roots, x.everyone)
	if n := x.subjects[x.key(c.Subject)]; n != nil {
		roots = append(roots, n)
	}
	if c.GroupsUnknown {
		return append(roots, x.anyGroup)
	}
	for _, group := range c.Groups {
		if n := x.groups[x.key(group)]; n != nil {
			roots = append(roots, n)
		}
	}
	return roots
}

func (x *index) key(name string) string {
	if x.permits {
		return name
	}
	return model.Fold(name)
}

// find appends the nodes that cover a name, in any case, for a caller, or for anyone if c is nil.
func (x *index) find(hits []hit, c *model.Caller, levels []level) []hit {
	if c == nil {
		return x.anyone.find(hits, levels)
	}
	var room [8]*node
	for _, root := range x.roots(room[:0], c) {
		hits = root.find(hits, levels)
	}
	return hits
}

func (n *node) find(hits []hit, levels []level) []hit {
	if len(levels) == 0 {
		return append(hits, hit{n, true})
	}
	if len(n.plain)+len(n.classed) > 0 {
		hits = append(hits, hit{n, false})
	}
	l := levels[0]
	if child := n.named[l.folded]; child != nil {
		hits = child.find(hits, levels[1:])
	}
	if len(n.wild) > 0 && strings.ContainsFunc(l.name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		// Folding can merge a letter with the accent after it, and so hide a prefix.
		for _, e := range n.wild {
			if e.folded.matches(l.folded) || e.exact.matches(l.name) {
				hits = e.find(hits, levels[1:])
			}
		}
		return hits
	}
	for _, length := range n.prefixLengths {
		if length > len(l.folded) {
			continue
		}
		for _, e := range n.byPrefix[l.folded[:length]] {
			if e.folded.matches(l.folded) {
				hits = e.find(hits, levels[1:])
			}
		}
	}
	return hits
}

// onClass appends the rules among hits that apply to the classification class.
func onClass(rules []*rule, hits []hit, class string) []*rule {
	for _, h := range hits {
		if h.byClass == nil {
			continue
		}
		for end := len(class); end > 0; end = strings.LastIndexByte(class[:end], '.') {
			for _, e := range h.byClass[class[:end]] {
				if !slices.ContainsFunc(e.exceptClasses, func(except string) bool { return model.Covers(except, class) }) {
					rules = append(rules, e.rule)
				}
			}
		}
	}
	return rules
}

// onTable returns the rules among hits that apply to a table with these classifications.
func onTable(rules []*rule, hits []hit, classes []string) []*rule {
	for _, h := range hits {
		for _, e := range h.plain {
			rules = append(rules, e.rule)
		}
	}
	for _, class := range classes {
		rules = onClass(rules, hits, class)
	}
	return inOrder(rules)
}

// inOrder sorts rules by name and drops repeats.
func inOrder(rules []*rule) []*rule {
	if len(rules) > 1 {
		slices.SortFunc(rules, func(a, b *rule) int { return a.rank - b.rank })
	}
	return slices.Compact(rules)
}
