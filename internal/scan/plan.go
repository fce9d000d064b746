package scan

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// A Query selects rows of one snapshot.
type Query struct {
	// Snapshot is nil for a table that has none.
	Snapshot *Snapshot
	// After, if set, is an ancestor's id, and limits the query to rows appended since.
	After  *int64
	Filter *model.Expr
}

// A Task is a data file, with the delete files that apply to it.
type Task struct {
	Data    *File
	Deletes []*File
}

// Plan returns the tasks of a query, in an order that does not vary.
func (r *Reader) Plan(ctx context.Context, q Query) ([]Task, error) {
	if q.Snapshot == nil {
		return nil, nil
	}
	if q.After == nil {
		return r.planSnapshot(ctx, q.Snapshot, q.Filter, false)
	}
	snapshots, err := r.Metadata.Between(*q.After, q.Snapshot)
	if err != nil {
		return nil, err
	}
	var tasks []Task
	for _, snapshot := range snapshots {
		if snapshot.Operation() != "append" {
			continue
		}
		appended, err := r.planSnapshot(ctx, snapshot, q.Filter, true)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, appended...)
	}
	return tasks, nil
}

// Between returns the snapshots after one id and up to last, oldest first.
func (m *Metadata) Between(after int64, last *Snapshot) ([]*Snapshot, error) {
	var snapshots []*Snapshot
	for id := &last.ID; id == nil || *id != after; {
		snapshot := m.Snapshot(id)
		if snapshot == nil || len(snapshots) == len(m.Snapshots) {
			return nil, model.BadRequest("snapshot %d is not an ancestor of snapshot %d", after, last.ID)
		}
		snapshots, id = append(snapshots, snapshot), snapshot.ParentID
	}
	slices.Reverse(snapshots)
	return snapshots, nil
}

func (r *Reader) planSnapshot(ctx context.Context, snapshot *Snapshot, filter *model.Expr, appendedOnly bool) ([]Task, error) {
	manifests, err := r.Manifests(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	manifests = slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool {
		data := m.ManifestContent() == iceberg.ManifestContentData
		return appendedOnly && (!data || m.SnapshotID() != snapshot.ID) || data && !r.Metadata.manifestMayMatch(filter, m)
	})
	deletes, err := r.Deletes(ctx, manifests)
	if err != nil {
		return nil, err
	}
	entries, err := r.Entries(ctx, Holding(manifests, iceberg.ManifestContentData))
	if err != nil {
		return nil, err
	}
	var tasks []Task
	for _, file := range slices.Concat(entries...) {
		appended := file.Status == iceberg.EntryStatusADDED && file.SnapshotID == snapshot.ID
		if file.Live() && (appended || !appendedOnly) && r.Metadata.MayMatch(filter, file) {
			tasks = append(tasks, Task{Data: file, Deletes: deletes.For(file)})
		}
	}
	return tasks, nil
}
