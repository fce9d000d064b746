package access

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/labels"
)

// stagingLifetime is how long a job may take between a staged create and its commit.
const stagingLifetime = 24 * time.Hour

// A Creation is what the policy needs to know of a request to create a table or a view.
type Creation struct {
	Name       string            `json:"name"`
	Location   string            `json:"location"`
	Schema     json.RawMessage   `json:"schema"`
	Properties map[string]string `json:"properties"`
	Staged     bool              `json:"stage-create"`
}

// AuthorizeCreate decides on a new table or view. If the request names no location and
// the gateway is to choose one, it sets c.Location.
func (s *Service) AuthorizeCreate(ctx context.Context, caller *model.Caller, kind model.Kind, r model.Resource, c *Creation) (*Grant, error) {
	grant, err := s.Permit(ctx, caller, model.Create, r)
	if err != nil {
		return grant, err
	}
	target, err := s.Target(r)
	if err != nil {
		return grant, err
	}
	table := &model.Table{Kind: kind, Location: c.Location, Properties: c.Properties}
	if c.Schema == nil {
		return grant, model.BadRequest("a new %s needs a schema", kind)
	}
	if err := table.SetSchemas([]model.Schema{{JSON: c.Schema}}, 0); err != nil {
		return grant, model.BadRequest("%v", err)
	}
	if grant, err = s.authorizeNew(ctx, caller, target, r, table, nil); err != nil {
		return grant, err
	}
	// Some catalogs answer the create of a name that exists with that table, as if they had made it.
	if _, err := s.fetch(ctx, target, kind, r, true); err == nil || Broken(err) {
		return grant, alreadyExists(kind, r, model.TypeAlreadyExists, "")
	} else if !Missing(err) {
		return grant, err
	}
	if c.Location != "" {
		return grant, s.checkLocation(ctx, grant, target, r, c.Location)
	}
	c.Location, err = s.NewLocation(ctx, target, r)
	return grant, err
}

func alreadyExists(kind model.Kind, r model.Resource, errorType, prefix string) error {
	noun := "Table"
	if kind == model.KindView {
		noun = "View"
	}
	if prefix != "" {
		noun = prefix + string(kind)
	}
	return model.Errorf(http.StatusConflict, errorType, "%s already exists: %s", noun, r.InCatalog())
}

// authorizeNew refuses a table that would come into being with its creator restricted.
// given are the properties that have been allowed already.
func (s *Service) authorizeNew(ctx context.Context, caller *model.Caller, target *Target, r model.Resource, table *model.Table, given map[string]string) (*Grant, error) {
	tags, err := s.inheritedTags(ctx, target, r, table)
	if err != nil {
		return nil, err
	}
	facts, err := s.facts(target, r, table, tags)
	if err != nil {
		return nil, err
	}
	grant, err := s.grant(ctx, caller, model.Create, r, nil, facts)
	if err != nil {
		return grant, err
	}
	return grant, s.checkProperties(ctx, grant, r, given, table.Properties)
}

// Staging classifies the table that a staged create has returned.
func (s *Service) Staging(ctx context.Context, r model.Resource, result *Result) (*Object, error) {
	target, err := s.Target(r)
	if err != nil {
		return nil, err
	}
	tags, err := s.inheritedTags(ctx, target, r, result.Table)
	if err != nil {
		return nil, err
	}
	return s.classify(target, r, result, tags)
}

// inheritedTags returns the native tags that a table will have once it exists.
func (s *Service) inheritedTags(ctx context.Context, target *Target, r model.Resource, table *model.Table) (*labels.Tags, error) {
	unborn := *table
	unborn.MetadataLocation, unborn.Metadata = "", nil
	return s.classifier.Fetch(ctx, target.Labelled(r, &unborn))
}

// A staged table exists only in its creator's memory, so the gateway keeps three notes of it.
// One holds the latest staged table of a name, for storage access. One says that a location
// was given to this caller for this name, by which a repeated commit is known. The third
// leads from the location alone to the latest such reservation, until a table takes it.
const (
	locationReserved = "reserved"
	locationUsed     = "used"
)

func stagedKey(target *Target, caller *model.Caller, r model.Resource, location string) string {
	return target.scope + "/staged/" + digest(caller.Subject, pathOf(r), canonical(location))
}

func claimKey(target *Target, location string) string {
	return target.scope + "/claimed/" + digest(canonical(location))
}

// stagedByAnother reports whether a staged create other than this caller's of r holds a location.
// Its folder may be empty yet, but its creator has storage access there.
func (s *Service) stagedByAnother(ctx context.Context, target *Target, caller *model.Caller, r model.Resource, location string) bool {
	holder, ok := s.cache.Peek(ctx, claimKey(target, location))
	return ok && string(holder) != locationUsed && string(holder) != stagedKey(target, caller, r, location)
}

// Stage remembers a staged create, so that its caller may write its files and commit it.
func (s *Service) Stage(ctx context.Context, caller *model.Caller, o *Object, upstreamAccess *model.StorageAccess) {
	s.cache.Put(ctx, stagedKey(o.Target, caller, o.Resource, ""), o.Result.body, stagingLifetime)
	reservation := stagedKey(o.Target, caller, o.Resource, o.Table.Location)
	s.cache.Put(ctx, reservation, []byte(locationReserved), stagingLifetime)
	s.cache.Put(ctx, claimKey(o.Target, o.Table.Location), []byte(reservation), stagingLifetime)
	// The upstream cannot be asked again for a table that it does not have.
	if upstreamAccess != nil {
		until := upstreamAccess.Expires
		if until.IsZero() {
			until = time.Now().Add(time.Hour)
		}
		s.vended.Add(vendedKey(o, false), vendedAccess{access: upstreamAccess, until: until})
	}
}

// Staged returns the grant on a table that the caller has staged and not yet committed.
// It fails with 404 if there is none.
func (s *Service) Staged(ctx context.Context, caller *model.Caller, r model.Resource) (*Grant, error) {
	grant, err := s.Permit(ctx, caller, model.Create, r)
	if err != nil {
		return grant, err
	}
	target, err := s.Target(r)
	if err != nil {
		return grant, err
	}
	result := s.lastStaged(ctx, target, caller, r)
	if result == nil || !s.holdsClaim(ctx, target, caller, r, result.Table.Location) {
		return grant, model.NoSuch(model.KindTable, r)
	}
	object, err := s.Staging(ctx, r, result)
	if err != nil {
		return grant, err
	}
	return s.AuthorizeObject(ctx, caller, model.Create, object)
}

// lastStaged returns the table that the caller last staged under a name, or nil.
func (s *Service) lastStaged(ctx context.Context, target *Target, caller *model.Caller, r model.Resource) *Result {
	body, _ := s.cache.Peek(ctx, stagedKey(target, caller, r, ""))
	result, _ := parseResult(model.KindTable, body) // fails only where there is no note
	return result
}

// Occupy ends the claim on a location at which a table may now lie, since the files there
// are no longer those of whoever staged it.
func (s *Service) Occupy(ctx context.Context, target *Target, location string) {
	s.cache.Put(ctx, claimKey(target, location), []byte(locationUsed), stagingLifetime)
}

// holdsClaim reports whether the caller staged r at location, and nobody has taken that since.
func (s *Service) holdsClaim(ctx context.Context, target *Target, caller *model.Caller, r model.Resource, location string) bool {
	holder, _ := s.cache.Peek(ctx, claimKey(target, location))
	return string(holder) == stagedKey(target, caller, r, location)
}

// Unstage ends the claims on the locations that a commit which may have landed puts to use.
func (s *Service) Unstage(ctx context.Context, caller *model.Caller, target *Target, r model.Resource, commit *Commit) {
	if commit.Creates() { // one that names no location may get the staged one from the catalog
		if staged := s.lastStaged(ctx, target, caller, r); staged != nil {
			s.Occupy(ctx, target, staged.Table.Location)
		}
	}
	for _, update := range commit.Updates {
		if update.Location != "" {
			s.Occupy(ctx, target, update.Location)
		}
	}
}

// authorizeStagedCommit decides on a commit that asserts the table does not exist yet.
func (s *Service) authorizeStagedCommit(ctx context.Context, caller *model.Caller, r model.Resource, commit *Commit) (*Grant, error) {
	grant, err := s.Permit(ctx, caller, model.Create, r)
	if err != nil {
		return grant, err
	}
	target, err := s.Target(r)
	if err != nil {
		return grant, err
	}
	if err := CheckNewName(r.Name); err != nil {
		return grant, err
	}
	table, err := s.predict(ctx, grant, r, &model.Table{Kind: model.KindTable}, commit)
	if err != nil {
		return grant, err
	}
	// Engines repeat the properties that the catalog gave the staged table, such as write.data.path.
	var given map[string]string
	if staged := s.lastStaged(ctx, target, caller, r); staged != nil && sameLocation(staged.Table.Location, table.Location) {
		given = staged.Table.Properties
	}
	if grant, err = s.authorizeNew(ctx, caller, target, r, table, given); err != nil {
		return grant, err
	}
	var state []byte
	if table.Location != "" {
		state, _ = s.cache.Peek(ctx, stagedKey(target, caller, r, table.Location))
	}
	existing, err := s.fetch(ctx, target, model.KindTable, r, true)
	switch {
	case err == nil && sameLocation(existing.Table.Location, table.Location) && (state != nil || holdsSnapshots(existing.Table, commit)):
		// The commit has landed before. A refusal now would make the client delete live files,
		// so it goes on to the catalog, whose conflict is then settled as a success.
		return s.Authorize(ctx, caller, model.Create, model.KindTable, r)
	case err == nil:
		return grant, alreadyExists(model.KindTable, r, model.TypeCommitFailed, "Requirement failed: ")
	case !Missing(err):
		return grant, err
	case table.Location == "" || s.holdsClaim(ctx, target, caller, r, table.Location):
		return grant, nil
	}
	return grant, s.checkLocation(ctx, grant, target, r, table.Location)
}

// holdsSnapshots reports whether the commit adds snapshots, and the table has them all.
func holdsSnapshots(table *model.Table, commit *Commit) bool {
	metadata, _ := rawjson.Parse(table.Metadata)
	var snapshots []struct {
		ID int64 `json:"snapshot-id"`
	}
	if json.Unmarshal(metadata.Get("snapshots"), &snapshots) != nil {
		return false
	}
	present := map[int64]bool{}
	for _, snapshot := range snapshots {
		present[snapshot.ID] = true
	}
	added := commit.SnapshotIDs()
	for _, id := range added {
		if !present[id] {
			return false
		}
	}
	return len(added) > 0
}
