package planning

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
	"github.com/bergway/bergway/internal/storage"
)

// A table is a real or a masked table, as far as planning tells them apart.
type table struct {
	id     string
	masked bool
	scope  string
	// source has the snapshots. shown has the partition specs that the caller knows.
	source, shown *scan.Metadata
	hidden        func(fieldID int) bool
	plan          func(context.Context, scan.Query) ([]scan.Task, error)
}

func (p *Planner) table(c Call) (*table, error) {
	if c.Grant.Decision.Delivery == model.DeliverMasked {
		t, err := p.masked.Table(c.Service, c.Grant)
		if err != nil {
			return nil, err
		}
		return &table{id: t.ID(), masked: true, source: t.Source(), shown: t.Metadata(), hidden: t.Hidden, plan: t.Plan}, nil
	}
	scope := scan.Scope(c.Grant.Resource, c.Grant.Table)
	metadata, ok := p.metadata.Get(scope + c.Grant.Digest())
	if !ok {
		var err error
		if metadata, err = scan.ParseMetadata(c.Grant.Table.Metadata); err != nil {
			return nil, model.Unsupported("the gateway cannot plan scans of this table: %v", err)
		}
		p.metadata.Add(scope+c.Grant.Digest(), metadata, 3*len(c.Grant.Table.Metadata))
	}
	source := scan.Source(func(ctx context.Context) (*storage.Files, error) { return c.Service.Files(ctx, c.Grant.Object) })
	reader := &scan.Reader{Metadata: metadata, Read: source.Read, Cache: p.masked.Manifests(), Scope: scope}
	return &table{id: byGateway, scope: scope, source: metadata, shown: metadata, hidden: func(int) bool { return false }, plan: reader.Plan}, nil
}

// A request is a scan with its snapshot and schema fixed, so that it gives the same tasks
// whenever it is planned again.
type request struct {
	SnapshotID *int64          `json:"s,omitempty"`
	After      *int64          `json:"a,omitempty"`
	SchemaID   int             `json:"c,omitempty"`
	IgnoreCase bool            `json:"i,omitempty"`
	Filter     json.RawMessage `json:"f,omitempty"`
	Stats      []int           `json:"t,omitempty"`
}

// pin reads the body of a request to plan.
func (t *table) pin(body []byte) (*request, error) {
	asked := struct {
		SnapshotID     *int64          `json:"snapshot-id"`
		Start          *int64          `json:"start-snapshot-id"`
		End            *int64          `json:"end-snapshot-id"`
		Filter         json.RawMessage `json:"filter"`
		CaseSensitive  bool            `json:"case-sensitive"`
		SnapshotSchema bool            `json:"use-snapshot-schema"`
		Stats          []string        `json:"stats-fields"`
	}{CaseSensitive: true}
	if err := json.Unmarshal(body, &asked); err != nil {
		return nil, model.BadRequest("a member of the body has the wrong type")
	}
	r := &request{SnapshotID: asked.SnapshotID, After: asked.Start, SchemaID: t.source.CurrentSchemaID, IgnoreCase: !asked.CaseSensitive}
	switch {
	case (asked.Start == nil) != (asked.End == nil) || asked.End != nil && asked.SnapshotID != nil:
		return nil, model.BadRequest("give snapshot-id, or both start-snapshot-id and end-snapshot-id, or none of them")
	case asked.End != nil:
		r.SnapshotID = asked.End
	case asked.SnapshotID == nil && t.source.Snapshot(t.source.CurrentSnapshotID) != nil:
		r.SnapshotID = t.source.CurrentSnapshotID
	}
	if snapshot := t.source.Snapshot(r.SnapshotID); asked.SnapshotSchema && snapshot != nil && snapshot.SchemaID != nil {
		r.SchemaID = *snapshot.SchemaID
	}
	if string(asked.Filter) != "null" {
		r.Filter = asked.Filter
	}
	names, err := t.names(r)
	if err != nil {
		return nil, err
	}
	for _, name := range asked.Stats {
		if id, ok := names.Find(name); ok {
			r.Stats = append(r.Stats, id)
		}
	}
	return r, nil
}

func (t *table) names(r *request) (scan.Names, error) {
	schema := t.source.Schema(r.SchemaID)
	if schema == nil {
		return scan.Names{}, model.BadRequest("the table has no schema %d", r.SchemaID)
	}
	return scan.Names{Schema: schema, Union: t.source.Union, CaseSensitive: !r.IgnoreCase}, nil
}

func (t *table) query(r *request) (scan.Query, error) {
	q := scan.Query{Snapshot: t.source.Snapshot(r.SnapshotID), After: r.After}
	if r.SnapshotID != nil && q.Snapshot == nil {
		return q, model.BadRequest("the table has no snapshot %d", *r.SnapshotID)
	}
	names, err := t.names(r)
	if err == nil {
		q.Filter, err = names.ParseFilter(r.Filter, t.hidden)
	}
	return q, err
}

func (t *table) cacheKey(r *request) string {
	asked, _ := json.Marshal(r) // it was decoded, so it encodes
	if snapshot := t.source.Snapshot(r.SnapshotID); snapshot != nil {
		asked = append(asked, snapshot.ManifestList...)
	}
	return fmt.Sprintf("%s %x", t.scope, sha256.Sum256(asked))
}
