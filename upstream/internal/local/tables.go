package local

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// A commit is the body of a request to change a table or view, or one part of a transaction.
type commit struct {
	Identifier   *name             `json:"identifier"`
	Requirements []requirement     `json:"requirements"`
	Updates      []json.RawMessage `json:"updates"`
}

func (c commit) creates() bool {
	return slices.ContainsFunc(c.Requirements, func(r requirement) bool { return r.Type == assertCreate })
}

func (o objects) createTable(ctx context.Context, call *model.Call, ch *change) error {
	var request createTableRequest
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	s := swap{name: name{call.Namespace, request.Name}, moved: true}
	if err := o.vacant(ctx, o.db.readers, s.name); err != nil {
		return err
	}
	location, err := o.locate(ctx, s.name, request.Location)
	if err != nil {
		return err
	}
	updates, err := request.updates()
	if err != nil {
		return err
	}
	built, err := buildNewTable(location, updates)
	if err != nil {
		return err
	}
	s.location = location
	if request.StageCreate {
		ch.metadata = &metadataFile{content: built.content}
		return o.claimFolder(ctx, o.db.readers, location, s.name)
	}
	if err := o.writeMetadata(ctx, ch, &s, built.Properties(), built.content); err != nil {
		return err
	}
	o.planSwap(ctx, ch, s)
	return nil
}

func (o objects) updateTable(ctx context.Context, call *model.Call, ch *change) error {
	var request commit
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	if err := pathName(call).agrees(request.Identifier); err != nil {
		return err
	}
	s, expired, err := o.planCommit(ctx, ch, pathName(call), request)
	if err != nil {
		return err
	}
	o.planSwap(ctx, ch, s)
	o.planExpiry(ctx, ch, expired)
	return nil
}

func (o objects) commitTransaction(ctx context.Context, call *model.Call, ch *change) error {
	var request struct {
		Changes []commit `json:"table-changes"`
	}
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	if len(request.Changes) == 0 {
		return model.BadRequest("a transaction needs table-changes")
	}
	var swaps []swap
	var allExpired []string
	for _, part := range request.Changes {
		if part.Identifier == nil {
			return model.BadRequest("each of the table-changes needs an identifier")
		}
		if slices.ContainsFunc(swaps, func(s swap) bool { return s.name.agrees(part.Identifier) == nil }) {
			return model.BadRequest("the transaction changes %s more than once", part.Identifier)
		}
		s, expired, err := o.planCommit(ctx, ch, *part.Identifier, part)
		if err != nil {
			return err
		}
		swaps, allExpired = append(swaps, s), append(allExpired, expired...)
	}
	ch.apply = func(tx *sql.Tx) error {
		for _, s := range swaps {
			if err := o.swap(ctx, tx, s); err != nil {
				return err
			}
		}
		return nil
	}
	o.planExpiry(ctx, ch, allExpired)
	return nil
}

// planCommit checks one table's requirements and writes its next metadata file. It also
// returns the old metadata files to delete afterwards. A commit that changes nothing
// still yields a swap, so that its requirements hold when its transaction lands.
func (o objects) planCommit(ctx context.Context, ch *change, n name, request commit) (s swap, expired []string, err error) {
	if err := n.check(); err != nil {
		return s, nil, err
	}
	if request.creates() {
		s, err = o.planCreation(ctx, ch, n, request)
		return s, nil, err
	}
	file, err := o.current(ctx, n)
	if err != nil {
		return s, nil, err
	}
	base, err := table.ParseMetadataBytes(file.content)
	if err != nil {
		return s, nil, corrupt(file.location, err)
	}
	for _, r := range request.Requirements {
		if err := r.checkTable(base); err != nil {
			return s, nil, err
		}
	}
	s = swap{name: n, from: file.location, to: file, location: base.Location()}
	built, err := buildTable(base, file, request.Updates)
	if err != nil || built == nil {
		return s, nil, err
	}
	s.location, s.moved = built.Location(), built.Location() != base.Location()
	return s, expiredMetadata(base, built), o.writeMetadata(ctx, ch, &s, built.Properties(), built.content)
}

// planCreation plans the commit that ends a staged create.
func (o objects) planCreation(ctx context.Context, ch *change, n name, request commit) (swap, error) {
	s := swap{name: n, moved: true}
	if slices.ContainsFunc(request.Requirements, func(r requirement) bool { return r.Type != assertCreate }) {
		return s, model.BadRequest("Invalid create requirements: assert-create cannot be combined with others")
	}
	if _, err := o.find(ctx, o.db.readers, n); err == nil {
		return s, commitFailed("Requirement failed: table already exists")
	}
	if err := o.vacant(ctx, o.db.readers, n); err != nil {
		return s, err
	}
	location, err := o.locate(ctx, n, "")
	if err != nil {
		return s, err
	}
	built, err := buildNewTable(location, request.Updates)
	if err != nil {
		return s, err
	}
	s.location = built.Location()
	err = o.writeMetadata(ctx, ch, &s, built.Properties(), built.content)
	return s, err
}

// expiredMetadata returns the files that have left the metadata log, if the table asks
// for those to be deleted.
func expiredMetadata(base, next table.Metadata) []string {
	if !strings.EqualFold(next.Properties()[table.MetadataDeleteAfterCommitEnabledKey], "true") {
		return nil
	}
	kept := map[string]bool{}
	for entry := range next.PreviousFiles() {
		kept[entry.MetadataFile] = true
	}
	var expired []string
	for entry := range base.PreviousFiles() {
		if !kept[entry.MetadataFile] && strings.Contains(entry.MetadataFile, metadataSuffix) &&
			storage.Within(entry.MetadataFile, metadataFolder(next.Location(), next.Properties())) {
			expired = append(expired, entry.MetadataFile)
		}
	}
	return expired
}

func (o objects) planExpiry(ctx context.Context, ch *change, expired []string) {
	ch.finish = func() error {
		for _, location := range expired {
			// A table that was registered a second time may still point at the file.
			users, err := column(ctx, o.db.readers, `SELECT name FROM objects WHERE metadata_location = ? LIMIT 1`, location)
			if err == nil && len(users) == 0 {
				_ = o.files.Delete(ctx, location) // the commit has landed, whatever happens here
			}
		}
		return nil
	}
}
