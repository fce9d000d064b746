package report

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// A Question narrows an access report.
type Question struct {
	Scope
	Callers []*model.Caller
	// Classification, if set, keeps the columns that carry it or lie in one that does, and
	// all columns of a table that carries it.
	Classification string
}

// A Reader is one caller who may read one table or view.
type Reader struct {
	Subject    string            `json:"subject"`
	Table      string            `json:"table"`
	Kind       model.Kind        `json:"kind"`
	Privileges []model.Privilege `json:"privileges"`
	Delivery   model.Delivery    `json:"delivery"`
	Filter     string            `json:"filter,omitempty"`
	Columns    []Column          `json:"columns"`
	Rules      []string          `json:"rules"`
}

// Access calls emit with the readers of each table and view that has any, in order of name.
func Access(ctx context.Context, service *access.Service, q Question, emit func([]Reader) error) (Gaps, error) {
	study := func(n name) ([]Reader, error) {
		// As in serving, a table that names alone rule out is not loaded.
		callers := slices.DeleteFunc(slices.Clone(q.Callers), func(c *model.Caller) bool {
			d, err := service.Decide(ctx, c, model.Read, n.Resource, nil)
			return err == nil && !d.Allowed
		})
		if len(callers) == 0 {
			return nil, nil
		}
		o, err := service.Describe(ctx, n.kind, n.Resource)
		if err != nil {
			return nil, err
		}
		return q.readers(ctx, service, callers, o)
	}
	return survey(ctx, q.Scope, []*access.Service{service}, study, func(readers []Reader) error {
		if len(readers) == 0 {
			return nil
		}
		return emit(readers)
	})
}

func (q Question) readers(ctx context.Context, service *access.Service, callers []*model.Caller, o *access.Object) ([]Reader, error) {
	fields := slices.DeleteFunc(slices.Clone(o.Table.Columns.All), func(f *model.Field) bool { return !q.asksAbout(o, f) })
	if q.Classification != "" && len(fields) == 0 {
		return nil, nil
	}
	var readers []Reader
	for _, caller := range callers {
		v, err := judge(ctx, service, caller, o)
		if err != nil {
			return nil, err
		}
		if !v.read.Allowed {
			continue
		}
		r := Reader{
			Subject: caller.Subject, Table: o.Resource.String(), Kind: o.Table.Kind, Privileges: v.privileges,
			Delivery: v.read.Delivery, Filter: v.rowFilter(o), Columns: make([]Column, len(fields)),
		}
		for i, f := range fields {
			r.Columns[i] = v.column(o, f)
		}
		for _, rule := range v.read.Rules {
			r.Rules = append(r.Rules, rule.Name)
		}
		readers = append(readers, r)
	}
	return readers, nil
}

func (q Question) asksAbout(o *access.Object, f *model.Field) bool {
	carries := func(marks model.Marks) bool {
		return slices.ContainsFunc(marks.Classifications, func(class string) bool { return model.Covers(q.Classification, class) })
	}
	for ; f != nil; f = f.Parent {
		if carries(o.Classified.Fields[f.ID]) {
			return true
		}
	}
	return q.Classification == "" || carries(o.Classified.Table)
}

// An AccessWriter writes an access report as it is found.
type AccessWriter interface {
	// Add takes the readers of one table.
	Add([]Reader) error
	End(Gaps) error
}

// AccessText writes for a terminal. It names the columns that are masked or classified.
func AccessText(w io.Writer) AccessWriter { return &accessText{page: newPage(w)} }

type accessText struct {
	*page
	started bool
}

func (t *accessText) Add(readers []Reader) error {
	if t.started {
		t.linef("")
	}
	t.started = true
	t.linef("%s (%s)", readers[0].Table, readers[0].Kind)
	t.row("  SUBJECT", "PRIVILEGES", "CLASSIFIED AND RAW", "MASKED", "ROWS")
	for _, r := range readers {
		var raw, masked []string
		for _, c := range r.Columns {
			if c.Sees != Raw {
				masked = append(masked, c.title()+" ("+c.Sees+")")
			} else if len(c.Classifications) > 0 {
				raw = append(raw, c.title())
			}
		}
		t.row("  "+r.Subject, joined(r.Privileges), joined(raw), joined(masked), cmp.Or(r.Filter, "all"))
	}
	return t.flush()
}

func (t *accessText) End(Gaps) error {
	if !t.started {
		t.linef("No readers found.")
	}
	return t.flush()
}

// AccessCSV writes one line for each subject and column. No cell can be read as a formula.
func AccessCSV(w io.Writer) AccessWriter {
	c := accessCSV{csv.NewWriter(w)}
	// The writer buffers, and keeps its error for End.
	_ = c.Write([]string{"subject", "table", "column", "classifications", "sees", "filter", "delivery", "privileges", "rules"})
	return c
}

type accessCSV struct{ *csv.Writer }

func (c accessCSV) Add(readers []Reader) error {
	for _, r := range readers {
		for _, column := range r.Columns {
			record := []string{
				r.Subject, r.Table, column.title(), strings.Join(column.Classifications, ", "), column.Sees,
				r.Filter, string(r.Delivery), joined(r.Privileges), strings.Join(r.Rules, ", "),
			}
			for i := range record {
				record[i] = cell(record[i])
			}
			if err := c.Write(record); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c accessCSV) End(Gaps) error {
	c.Flush()
	return c.Error()
}

// AccessJSON writes one object with "readers" and "gaps".
func AccessJSON(w io.Writer) AccessWriter { return &accessJSON{w: w, before: `{"readers": [`} }

type accessJSON struct {
	w io.Writer
	// before is what must precede the next reader.
	before string
}

func (j *accessJSON) Add(readers []Reader) error {
	for _, r := range readers {
		if err := j.write(j.before+"\n  %s", r); err != nil {
			return err
		}
		j.before = ","
	}
	return nil
}

func (j *accessJSON) End(gaps Gaps) error {
	return j.write(strings.TrimSuffix(j.before, ",")+"\n], \"gaps\": %s}\n", gaps)
}

func (j *accessJSON) write(format string, value any) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := fmt.Fprintf(j.w, format, strings.TrimSpace(encoded.String()))
	return err
}
