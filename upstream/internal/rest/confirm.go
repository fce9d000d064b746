package rest

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// settleTime is how long a catalog gets to finish a commit whose connection broke.
const settleTime = 250 * time.Millisecond

// A snapshot is told from another by both fields: an engine that retries keeps the id, and writes
// a new manifest list.
type snapshot struct {
	ID           int64  `json:"snapshot-id"`
	ManifestList string `json:"manifest-list"`
}

// An addition is the snapshots that a commit adds to one table.
type addition struct {
	table     identifier
	snapshots []snapshot
}

// additions returns what a call adds. Snapshots are the only part of a change that proves it
// landed: anyone could have set the same property.
func additions(call *model.Call) []addition {
	type commit struct {
		Identifier identifier `json:"identifier"`
		Updates    []struct {
			Action   string   `json:"action"`
			Snapshot snapshot `json:"snapshot"`
		} `json:"updates"`
	}
	var body struct {
		commit
		Changes []commit `json:"table-changes"`
	}
	if call.Op != model.UpdateTable && call.Op != model.CommitTransaction || json.Unmarshal(call.Body, &body) != nil {
		return nil
	}
	if call.Op == model.UpdateTable {
		body.Changes = []commit{{Identifier: identifier{call.Namespace, call.Name}, Updates: body.Updates}}
	}
	var all []addition
	for _, change := range body.Changes {
		a := addition{table: change.Identifier}
		for _, update := range change.Updates {
			if update.Action == "add-snapshot" {
				a.snapshots = append(a.snapshots, update.Snapshot)
			}
		}
		if len(a.snapshots) > 0 {
			all = append(all, a)
		}
	}
	return all
}

// A finding is what the catalog holds of a commit's snapshots.
type finding struct {
	// reply is the commit's reply, if there are snapshots and all are there.
	reply *model.Reply
	some  bool
	err   *model.Error
}

// confirm returns the reply of a commit that can be shown to have landed, or nil.
func (c *Catalog) confirm(ctx context.Context, l *layout, call *model.Call) *model.Reply {
	added := additions(call)
	found := c.lookFor(ctx, l, added)
	if found.reply == nil && len(added) > 0 && (found.err == nil || found.err.Status != http.StatusGatewayTimeout) {
		time.Sleep(settleTime)
		found = c.lookFor(ctx, l, added)
	}
	return found.reply
}

func (c *Catalog) lookFor(ctx context.Context, l *layout, added []addition) finding {
	var found finding
	all := true
	for _, a := range added {
		body, held, err := c.loadSnapshots(ctx, l, a.table)
		if err != nil && err.Status != http.StatusNotFound {
			return finding{err: err}
		}
		for _, s := range a.snapshots {
			there := s.ManifestList != "" && slices.Contains(held, s)
			all, found.some = all && there, found.some || there
		}
		found.reply = &model.Reply{Body: body}
	}
	if !all {
		found.reply = nil
	}
	return found
}

// loadSnapshots returns a table as the reply to a commit has it, and its snapshots. It goes round
// the circuit breaker, which the very failure in question may have opened.
func (c *Catalog) loadSnapshots(ctx context.Context, l *layout, table identifier) ([]byte, []snapshot, *model.Error) {
	load := &model.Call{Op: model.LoadTable, Namespace: table.Namespace, Name: table.Name, Query: url.Values{"snapshots": {"all"}}}
	r, err := c.newRequest(l, load)
	if err != nil {
		return nil, nil, err
	}
	r.header["Cache-Control"] = []string{"no-cache"}
	o := c.server.exchange(ctx, r)
	if !o.succeeded() {
		return nil, nil, c.server.failure(load, o)
	}
	var result struct {
		MetadataLocation string          `json:"metadata-location"`
		Metadata         json.RawMessage `json:"metadata"`
	}
	var metadata struct{ Snapshots []snapshot }
	if checkMetadata(o.body, true) == nil && json.Unmarshal(o.body, &result) == nil && json.Unmarshal(result.Metadata, &metadata) == nil {
		if body, err := json.Marshal(result); err == nil {
			return body, metadata.Snapshots, nil
		}
	}
	return nil, nil, c.server.badGateway("answered %d, but not with a table", o.status)
}
