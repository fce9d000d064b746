package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// Loosens reports whether a commit or a rename would leave a table less protected from
// anyone, and says how. That is so if the table or a field that remains loses a
// classification, if a deny, mask or row filter stops applying, or if a filter would
// read other fields.
func (p *Policy) Loosens(before, after Standing, now time.Time) (what string, loosens bool) {
	was, is := newTable(before.Facts), newTable(after.Facts)
	if class, ok := lost(was.Classified.Table, is.Classified.Table); ok {
		return "the table would lose the classification " + class, true
	}
	for _, f := range was.Columns.All {
		if class, ok := lost(was.Classified.Fields[f.ID], is.Classified.Fields[f.ID]); ok && is.Columns.ByID[f.ID] != nil {
			return fmt.Sprintf("the column %q would lose the classification %s", f.Path, class), true
		}
	}

	oldName, newName := appendLevels(nil, before.Resource), appendLevels(nil, after.Resource)
	// enforced returns a function that lists an index's rules in force for some classifications.
	enforced := func(x *index, name []level) func([]string) []*rule {
		hits := x.find(nil, nil, name)
		return func(classes []string) []*rule {
			return slices.DeleteFunc(onTable(nil, hits, classes), func(r *rule) bool { return r.observe || !r.live(now) })
		}
	}
	if r := missing(enforced(&p.denies, oldName)(was.classes), enforced(&p.denies, newName)(is.classes)); r != nil {
		return fmt.Sprintf("%s would no longer apply", r), true
	}
	if !was.holdsRows() {
		return "", false
	}
	// A field that leaves every schema counts too, since data files may still hold it.
	oldMasks, newMasks := enforced(&p.masks, oldName), enforced(&p.masks, newName)
	for _, f := range was.Columns.All {
		if r := missing(oldMasks(was.Classified.Fields[f.ID].Classifications), newMasks(is.Classified.Fields[f.ID].Classifications)); r != nil {
			return fmt.Sprintf("%s would no longer apply to the column %q", r, f.Path), true
		}
	}
	filters := enforced(&p.filters, oldName)(was.classes)
	if r := missing(filters, enforced(&p.filters, newName)(is.classes)); r != nil {
		return fmt.Sprintf("%s would no longer apply", r), true
	}
	for _, r := range filters {
		for _, column := range r.filter.Columns() {
			// A column that resolves to nothing refuses every read, so a change to or from
			// that state counts: two such steps could otherwise swap the field.
			from, _ := was.field(column)
			to, _ := is.field(column)
			if (from == nil) != (to == nil) || from != nil && from.ID != to.ID {
				return fmt.Sprintf("%s would no longer read the same column as %s", r, column), true
			}
		}
	}
	return "", false
}

// lost finds a classification of before that after has neither itself nor in a narrower form.
func lost(before, after model.Marks) (string, bool) {
	for _, class := range before.Classifications {
		if !slices.ContainsFunc(after.Classifications, func(kept string) bool { return model.Covers(class, kept) }) {
			return class, true
		}
	}
	return "", false
}

// missing returns a rule of before that after lacks. Both are in order.
func missing(before, after []*rule) *rule {
	for _, r := range before {
		if _, ok := slices.BinarySearchFunc(after, r, func(a, b *rule) int { return a.rank - b.rank }); !ok {
			return r
		}
	}
	return nil
}
