package report

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// An Effect is the direction of a change.
type Effect string

// The effects, in the order in which a diff lists them.
const (
	NewlyRaw Effect = "newly-raw"
	Gained   Effect = "gained"
	Changed  Effect = "changed"
	Lost     Effect = "lost"
)

// A Change is one difference in what one subject gets of one table.
type Change struct {
	Effect  Effect `json:"effect"`
	Subject string `json:"subject"`
	Table   string `json:"table"`
	// What is "column", "privileges", "rows" or "delivery".
	What            string   `json:"what"`
	Column          string   `json:"column,omitempty"`
	FieldID         int      `json:"field_id,omitempty"`
	Classifications []string `json:"classifications,omitempty"`
	Before          string   `json:"before"`
	After           string   `json:"after"`
}

// A Difference is all that changes between two configurations.
type Difference struct {
	Tables   int      `json:"tables"`
	Subjects []string `json:"subjects"`
	Changes  []Change `json:"changes"`
	Gaps     Gaps     `json:"gaps"`
}

// A side is one configuration of a diff. A subject that it lacks has no caller.
type side struct {
	service *access.Service
	callers map[string]*model.Caller
}

// Diff compares two configurations on the real tables, for every subject that either knows.
func Diff(ctx context.Context, before, after *access.Service, scope Scope) (*Difference, error) {
	d := &Difference{Changes: []Change{}}
	sides := [2]side{{service: before}, {service: after}}
	var known [2]*Subjects
	for i, s := range sides {
		var err error
		if known[i], err = NewSubjects(s.service.Config()); err != nil {
			return nil, err
		}
		d.Subjects = append(d.Subjects, known[i].All()...)
	}
	slices.Sort(d.Subjects)
	d.Subjects = slices.Compact(d.Subjects)
	for i := range sides {
		sides[i].callers = map[string]*model.Caller{}
		for _, subject := range d.Subjects {
			sides[i].callers[subject], _ = known[i].Typical(subject, Claims{}) // It fails only for a client that is not there.
		}
	}

	var err error
	d.Gaps, err = survey(ctx, scope, []*access.Service{before, after},
		func(n name) ([]Change, error) { return diffTable(ctx, sides, d.Subjects, n) },
		func(changes []Change) error {
			d.Tables, d.Changes = d.Tables+1, append(d.Changes, changes...)
			return nil
		})
	slices.SortStableFunc(d.Changes, func(a, b Change) int { return a.urgency() - b.urgency() })
	return d, err
}

// urgency puts newly raw columns first, and among them the classified ones.
func (c Change) urgency() int {
	if c.Effect == NewlyRaw && len(c.Classifications) > 0 {
		return -1
	}
	return slices.Index([]Effect{NewlyRaw, Gained, Changed, Lost}, c.Effect)
}

// A view is what one caller gets of one table under one side. object is nil if it has none.
type view struct {
	verdict
	object *access.Object
}

func diffTable(ctx context.Context, sides [2]side, subjects []string, n name) ([]Change, error) {
	var objects [2]*access.Object
	for i, s := range sides {
		var err error
		if objects[i], err = s.service.Describe(ctx, n.kind, n.Resource); err != nil && model.StatusOf(err) != http.StatusNotFound {
			return nil, err
		}
	}
	var changes []Change
	for _, subject := range subjects {
		var views [2]view
		for i, s := range sides {
			if views[i].object = objects[i]; objects[i] == nil || s.callers[subject] == nil {
				continue
			}
			var err error
			if views[i].verdict, err = judge(ctx, s.service, s.callers[subject], objects[i]); err != nil {
				return nil, err
			}
		}
		for _, c := range slices.Concat(diffColumns(views[0], views[1]), diffRights(views[0], views[1])) {
			c.Subject, c.Table = subject, n.String()
			changes = append(changes, c)
		}
	}
	return changes, nil
}

func (v view) field(id int) (*model.Field, []string) {
	if v.object == nil {
		return nil, nil
	}
	return v.object.Table.Columns.ByID[id], v.object.Classified.Fields[id].Classifications
}

func diffColumns(before, after view) []Change {
	var changes []Change
	for i, v := range []view{after, before} {
		if !v.read.Allowed {
			continue
		}
		for _, f := range v.object.Table.Columns.All {
			oldField, oldClasses := before.field(f.ID)
			newField, newClasses := after.field(f.ID)
			was, is := before.sees(oldField), after.sees(newField)
			if was == is || i == 1 && is != Nothing { // The first pass had every column that is still seen.
				continue
			}
			c := Change{Effect: Changed, What: "column", Column: v.column(v.object, f).title(), FieldID: f.ID, Before: was, After: is}
			c.Classifications = slices.Compact(slices.Sorted(slices.Values(slices.Concat(oldClasses, newClasses))))
			switch {
			case is == Raw:
				c.Effect = NewlyRaw
			case was == Nothing:
				c.Effect = Gained
			case was == Raw || is == Nothing:
				c.Effect = Lost
			}
			changes = append(changes, c)
		}
	}
	return changes
}

func diffRights(before, after view) []Change {
	var changes []Change
	if !slices.Equal(before.privileges, after.privileges) {
		c := Change{Effect: Lost, What: "privileges", Before: Nothing, After: Nothing}
		if len(before.privileges) > 0 {
			c.Before = joined(before.privileges)
		}
		if len(after.privileges) > 0 {
			c.After = joined(after.privileges)
		}
		if slices.ContainsFunc(after.privileges, func(p model.Privilege) bool { return !slices.Contains(before.privileges, p) }) {
			c.Effect = Gained
		}
		changes = append(changes, c)
	}
	if !before.read.Allowed || !after.read.Allowed {
		return changes
	}
	if was, is := before.rowFilter(before.object), after.rowFilter(after.object); was != is {
		c := Change{Effect: Changed, What: "rows", Before: cmp.Or(was, "all"), After: cmp.Or(is, "all")}
		if is == "" {
			c.Effect = Gained
		} else if was == "" {
			c.Effect = Lost
		}
		changes = append(changes, c)
	}
	if was, is := before.read.Delivery, after.read.Delivery; was != is {
		c := Change{Effect: Changed, What: "delivery", Before: string(was), After: string(is)}
		if was == model.DeliverMasked && is == model.DeliverRestrictions {
			c.Effect = Gained // The engine now holds the raw files.
		}
		changes = append(changes, c)
	}
	return changes
}

// WriteText writes the difference for a terminal. Columns that change alike share a line.
func (d *Difference) WriteText(w io.Writer) error {
	p := newPage(w)
	headings := map[Effect]string{NewlyRaw: "Newly raw", Gained: "Gained", Changed: "Changed", Lost: "Lost"}
	for i := 0; i < len(d.Changes); {
		first := d.Changes[i]
		if i == 0 || d.Changes[i-1].Effect != first.Effect {
			p.linef("%s", headings[first.Effect])
		}
		var names []string
		for ; i < len(d.Changes) && d.Changes[i].resembles(first); i++ {
			c := d.Changes[i]
			if len(c.Classifications) > 0 {
				c.Column += " [" + strings.Join(c.Classifications, " ") + "]"
			}
			names = append(names, cmp.Or(c.Column, c.What))
		}
		p.row("  "+first.Subject, first.Table, joined(names)+": "+first.Before+" -> "+first.After)
		if i == len(d.Changes) || d.Changes[i].Effect != first.Effect {
			p.linef("")
		}
	}
	p.linef("%s for %s on %s.", count(len(d.Changes), "change"), count(len(d.Subjects), "subject"), count(d.Tables, "table"))
	return p.flush()
}

func (c Change) resembles(other Change) bool {
	return c.Effect == other.Effect && c.Subject == other.Subject && c.Table == other.Table && c.What == other.What &&
		c.Before == other.Before && c.After == other.After
}
