package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy/filter"
)

// A table is the facts of one decision, arranged for looking up.
type table struct {
	Facts
	// classes has each classification of the table or of a field, and carriers the
	// fields that carry each one themselves.
	classes  []string
	carriers [][]*model.Field
	byPath   map[string][]*model.Field
}

func newTable(facts *Facts) *table {
	t := &table{}
	if facts != nil {
		t.Facts = *facts
	}
	if t.Columns == nil {
		t.Columns = &model.Columns{}
	}
	if t.Classified == nil {
		t.Classified = &model.Classified{}
	}
	numbers := map[string]int{}
	number := func(class string) int {
		n, ok := numbers[class]
		if !ok {
			n = len(t.classes)
			numbers[class], t.classes, t.carriers = n, append(t.classes, class), append(t.carriers, nil)
		}
		return n
	}
	for _, class := range t.Classified.Table.Classifications {
		number(class)
	}
	for i, field := range t.Columns.All {
		for _, class := range t.Classified.Fields[field.ID].Classifications {
			n := number(class)
			t.carriers[n] = t.with(t.carriers[n], i)
		}
	}
	return t
}

// with adds the i-th field to a list, unless it is already the last there. Most lists have one
// field, and those allocate nothing.
func (t *table) with(fields []*model.Field, i int) []*model.Field {
	switch field := t.Columns.All[i]; {
	case fields == nil:
		return t.Columns.All[i : i+1 : i+1]
	case fields[len(fields)-1] != field:
		return append(fields, field)
	}
	return fields
}

func (t *table) holdsRows() bool { return t.Kind != model.KindView && t.Kind != model.KindFunction }

// field finds the one field that a filter's column stands for. It looks in every schema,
// so that a rename changes nothing, and it will not choose between two.
func (t *table) field(column filter.Column) (*model.Field, error) {
	var found []*model.Field
	description := fmt.Sprintf("named %q", column.Path)
	if column.Classification == "" {
		found = t.named(column.Path)
	} else {
		description = "classified " + column.Classification
		for i, class := range t.classes {
			if model.Covers(column.Classification, class) {
				found = append(found, t.carriers[i]...)
			}
		}
		slices.SortFunc(found, func(a, b *model.Field) int { return a.ID - b.ID })
		found = slices.Compact(found)
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("the table has no column %s", description)
	case len(found) > 1:
		return nil, fmt.Errorf("more than one column is or was %s: %s and %s", description, describeField(found[0]), describeField(found[1]))
	case !found[0].Current:
		return nil, fmt.Errorf("the column %s has been dropped", description)
	}
	return found[0], nil
}

func (t *table) named(path string) []*model.Field {
	if t.byPath == nil {
		t.byPath = make(map[string][]*model.Field, len(t.Columns.All))
		for i, field := range t.Columns.All {
			for _, p := range field.Paths {
				key := model.Fold(p)
				t.byPath[key] = t.with(t.byPath[key], i)
			}
		}
	}
	return t.byPath[model.Fold(path)]
}

func describeField(f *model.Field) string {
	notes := []string{fmt.Sprint("field ", f.ID)}
	if !f.Current {
		notes = append(notes, "dropped")
	}
	return fmt.Sprintf("%q (%s)", f.Path, strings.Join(notes, ", "))
}
