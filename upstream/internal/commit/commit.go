// Package commit decides what a client is told about a commit that seems to have failed.
//
// Engines delete a commit's files on most failures. If the commit has landed after all, that
// corrupts the table, so the table itself has the last word.
package commit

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

// A Loader performs a loadTable call on the catalog itself, past any cache.
type Loader func(context.Context, *model.Call) (*model.Reply, error)

// Review returns the answer to a change that ended in failure: the reply of a commit that can be
// shown to have landed, a refusal that can be trusted, or model.OutcomeUnknown.
func Review(ctx context.Context, call *model.Call, failure *model.Error, load Loader) (*model.Reply, *model.Error) {
	ctx = context.WithoutCancel(ctx)
	switch failure.Status {
	case http.StatusInternalServerError:
		added := additions(call)
		found := lookFor(ctx, added, load)
		if found.reply == nil && len(added) > 0 && model.StatusOf(found.err) != http.StatusGatewayTimeout {
			time.Sleep(settleTime)
			found = lookFor(ctx, added, load)
		}
		switch {
		case found.reply != nil:
			return found.replyTo(call), nil
		case failure.Type != model.TypeCommitStateUnknown:
			return nil, Unknown(failure)
		}
	case http.StatusConflict, http.StatusBadRequest:
		// A commit that was sent twice, by the engine or by a proxy, is refused because of itself.
		switch found := lookFor(ctx, additions(call), load); {
		case found.reply != nil:
			return found.replyTo(call), nil
		case found.err != nil:
			return nil, model.OutcomeUnknown("the commit was refused (%s), but the table could not be checked: %s",
				failure.Message, model.AsError(found.err).Message).Because(found.err)
		case found.some:
			return nil, model.OutcomeUnknown("the commit was refused (%s), but some of its snapshots are in the table", failure.Message)
		}
	}
	return nil, failure
}

// Unknown turns a failure into the answer that a change may have been applied.
func Unknown(doubt *model.Error) *model.Error {
	return model.OutcomeUnknown("the change may or may not have been applied: %s", doubt.Message).Because(doubt.Cause)
}

// A snapshot is told from another by both fields: an engine that retries keeps the id, and writes
// a new manifest list.
type snapshot struct {
	ID           int64  `json:"snapshot-id"`
	ManifestList string `json:"manifest-list"`
}

// An addition is the snapshots that a commit adds to one table.
type addition struct {
	namespace []string
	name      string
	snapshots []snapshot
}

// additions returns what a call adds. Snapshots are the only part of a change that proves it
// landed: anyone could have set the same property.
func additions(call *model.Call) []addition {
	type change struct {
		Identifier struct {
			Namespace []string
			Name      string
		}
		Updates []struct {
			Action   string
			Snapshot snapshot
		}
	}
	var body struct {
		change
		Changes []change `json:"table-changes"`
	}
	if call.Op != model.UpdateTable && call.Op != model.CommitTransaction || json.Unmarshal(call.Body, &body) != nil {
		return nil
	}
	if call.Op == model.UpdateTable {
		body.Identifier.Namespace, body.Identifier.Name = call.Namespace, call.Name
		body.Changes = []change{body.change}
	}
	var all []addition
	for _, c := range body.Changes {
		a := addition{namespace: c.Identifier.Namespace, name: c.Identifier.Name}
		for _, update := range c.Updates {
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
	// reply is the last table as a commit's reply has it, if there are snapshots and all are there.
	reply []byte
	some  bool
	err   error
}

func (f finding) replyTo(call *model.Call) *model.Reply {
	if call.Op == model.CommitTransaction {
		return &model.Reply{}
	}
	return &model.Reply{Body: f.reply}
}

func lookFor(ctx context.Context, added []addition, load Loader) finding {
	var found finding
	all := true
	for _, a := range added {
		table, held, err := loadSnapshots(ctx, a, load)
		if err != nil && model.AsError(err).Type != model.TypeNoSuchTable {
			return finding{err: err}
		}
		for _, s := range a.snapshots {
			there := s.ManifestList != "" && slices.Contains(held, s)
			all, found.some = all && there, found.some || there
		}
		found.reply = table
	}
	if !all {
		found.reply = nil
	}
	return found
}

// loadSnapshots returns a table without the config and credentials of a load, and its snapshots.
func loadSnapshots(ctx context.Context, a addition, load Loader) ([]byte, []snapshot, error) {
	reply, err := load(ctx, &model.Call{Op: model.LoadTable, Namespace: a.namespace, Name: a.name, Query: url.Values{"snapshots": {"all"}}})
	if err != nil {
		return nil, nil, err
	}
	var table struct {
		MetadataLocation string          `json:"metadata-location"`
		Metadata         json.RawMessage `json:"metadata"`
	}
	var metadata struct{ Snapshots []snapshot }
	if json.Unmarshal(reply.Body, &table) != nil || table.MetadataLocation == "" || json.Unmarshal(table.Metadata, &metadata) != nil {
		return nil, nil, model.BadGateway("its snapshots cannot be read")
	}
	body, err := json.Marshal(table)
	return body, metadata.Snapshots, err
}
