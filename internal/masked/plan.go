package masked

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
)

// A Table is a masked table as it is now, for those who read it without its manifests.
type Table struct {
	view *view
	ver  *version
}

// Table returns the masked table that a grant gives.
func (s *Service) Table(svc *access.Service, g *access.Grant) (*Table, error) {
	v, err := s.currentView(svc, g)
	if err != nil {
		return nil, err
	}
	ver, err := v.currentVersion()
	return &Table{v, ver}, err
}

// ID is the same for all who get the same masked files, until the table's columns change.
func (t *Table) ID() string { return t.ver.shape }

// Source returns the real table's metadata, which is not for the caller's eyes.
func (t *Table) Source() *scan.Metadata { return t.ver.source }

// Metadata returns the masked table's schemas and partition specs.
func (t *Table) Metadata() *scan.Metadata { return t.ver.masked }

// Hidden reports whether a field's values differ from the real table's.
func (t *Table) Hidden(fieldID int) bool { return !t.ver.visible(fieldID) }

// Plan returns the masked files of a query, and rewrites only those. The query's filter
// must say nothing of hidden fields.
func (t *Table) Plan(ctx context.Context, q scan.Query) ([]scan.Task, error) {
	v, ver, filter := t.view, t.ver, q.Filter
	if v.restrictions.Filter != nil {
		q.Filter = &model.Expr{Op: model.And, Children: []*model.Expr{onExactBounds(filter, ver.source.Union), v.restrictions.Filter}}
	}
	tasks, err := v.reader(ver).Plan(ctx, q)
	tasks = slices.DeleteFunc(tasks, func(task scan.Task) bool { // partition values prune for every type
		return !ver.masked.MayMatch(filter, &scan.File{SpecID: task.Data.SpecID, Partition: task.Data.Partition})
	})
	if err != nil || len(tasks) == 0 {
		return nil, err
	}
	rewrites, keys := make([]*rewrite, len(tasks)), make([]string, len(tasks))
	for i, task := range tasks {
		rewrites[i] = v.newRewrite(ver, task)
		keys[i] = rewrites[i].key
	}
	if _, err := v.rewriteAll(ctx, ver, v.name(keys), rewrites, nil); err != nil {
		return nil, err
	}
	var masked []scan.Task
	for _, r := range rewrites {
		file := &scan.File{
			Path: v.url(r.record.Name), Format: iceberg.ParquetFile, Rows: r.record.Rows, Size: r.record.Size, Stats: r.record.Stats,
			SpecID: r.Data.SpecID, Partition: map[int]scan.Value{},
		}
		for _, field := range ver.masked.Spec(file.SpecID).Fields {
			file.Partition[field.ID] = r.Data.Partition[field.ID]
		}
		// The source's bounds count hidden rows. If they alone chose the files, a caller
		// could find a hidden value by trying filters.
		if file.Rows > 0 && ver.masked.MayMatch(filter, file) {
			masked = append(masked, scan.Task{Data: file})
		}
	}
	return masked, nil
}

// onExactBounds keeps the predicates on columns whose masked bounds are never wider than the
// source's. Those of text are cut short, and those of floats and bytes may be absent, so
// there the source's would have the last word.
func onExactBounds(e *model.Expr, schema *scan.Schema) *model.Expr {
	if e == nil || e.Op == model.True || e.Op == model.False {
		return e
	}
	if len(e.Children) > 0 {
		kept := &model.Expr{Op: e.Op}
		for _, child := range e.Children {
			kept.Children = append(kept.Children, onExactBounds(child, schema))
		}
		return kept
	}
	switch schema.Primitive(e.FieldID).(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Int64Type, iceberg.DecimalType, iceberg.DateType, iceberg.TimeType,
		iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return e
	}
	return nil
}
