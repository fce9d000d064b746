package access

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// A Commit is what the policy needs to know of a request to change one table or view.
type Commit struct {
	Requirements []struct {
		Type string `json:"type"`
	} `json:"requirements"`
	Updates []Update `json:"updates"`
}

// An Update is one step of a commit.
type Update struct {
	Action     string            `json:"action"`
	Location   string            `json:"location"`
	Properties map[string]string `json:"updates"`
	Removals   []string          `json:"removals"`
	Schema     json.RawMessage   `json:"schema"`
	SchemaID   int               `json:"schema-id"`
	SchemaIDs  []int             `json:"schema-ids"`
	Snapshot   *struct {
		ID int64 `json:"snapshot-id"`
	} `json:"snapshot"`

	// Java reads these older spellings too, and so could apply what the gateway did not see.
	LegacyProperties json.RawMessage `json:"updated"`
	LegacyRemovals   json.RawMessage `json:"removed"`
}

// Creates reports whether the commit ends a staged create.
func (c *Commit) Creates() bool {
	for _, requirement := range c.Requirements {
		if strings.EqualFold(requirement.Type, "assert-create") {
			return true
		}
	}
	return false
}

// SnapshotIDs returns the snapshots that the commit adds.
func (c *Commit) SnapshotIDs() []int64 {
	var ids []int64
	for _, update := range c.Updates {
		if update.Snapshot != nil {
			ids = append(ids, update.Snapshot.ID)
		}
	}
	return ids
}

// plain reports whether an update leaves alone all that the policy looks at.
func (u Update) plain() bool {
	switch u.Action {
	case "assign-uuid", "upgrade-format-version", "add-spec", "set-default-spec", "remove-partition-specs",
		"add-sort-order", "set-default-sort-order", "add-snapshot", "set-snapshot-ref", "remove-snapshots",
		"remove-snapshot-ref", "set-statistics", "remove-statistics", "set-partition-statistics",
		"remove-partition-statistics", "add-encryption-key", "remove-encryption-key",
		"add-view-version", "set-current-view-version":
		return true
	}
	return false
}

// AuthorizeCommit decides on a commit to a table or a view.
func (s *Service) AuthorizeCommit(ctx context.Context, caller *model.Caller, kind model.Kind, r model.Resource, commit *Commit) (*Grant, error) {
	if commit.Creates() && kind == model.KindTable {
		return s.authorizeStagedCommit(ctx, caller, r, commit)
	}
	grant, err := s.Permit(ctx, caller, model.Write, r)
	if err != nil {
		return grant, err
	}
	// What a commit would take away is judged on the table as it is now, not as it was cached.
	reshapes := slices.ContainsFunc(commit.Updates, func(u Update) bool { return !u.plain() })
	object, err := s.describe(ctx, kind, r, reshapes)
	if err != nil {
		return grant, err
	}
	if grant, err = s.AuthorizeObject(ctx, caller, model.Write, object); err != nil {
		return grant, err
	}
	if runsAsAnother(object.Table) {
		if err := s.requireManage(ctx, grant, r, "the view runs as another user"); err != nil {
			return grant, err
		}
	}
	if !reshapes {
		return grant, nil
	}
	after, err := s.predict(ctx, grant, r, object.Table, commit)
	if err != nil {
		return grant, err
	}
	if err := s.checkProperties(ctx, grant, r, object.Table.Properties, after.Properties); err != nil {
		return grant, err
	}
	if !sameLocation(after.Location, object.Table.Location) {
		if err := s.checkLocation(ctx, grant, object.Target, r, after.Location); err != nil {
			return grant, err
		}
	}
	_, err = s.checkNothingShed(ctx, grant, r, after)
	return grant, err
}

// predict returns the table as the commit would leave it, as far as the policy can tell
// tables apart. An update of a kind that it does not know needs `manage`.
func (s *Service) predict(ctx context.Context, g *Grant, r model.Resource, before *model.Table, commit *Commit) (*model.Table, error) {
	after := *before
	after.Metadata, after.Properties = nil, map[string]string{}
	maps.Copy(after.Properties, before.Properties)
	schemas, current, lastAdded := slices.Clone(before.Schemas), before.SchemaID, -1
	// A catalog gives an added schema the id of an equal one that it has, and catalogs differ on what
	// is equal. So of the ids below, only the last one added is sure to mean the same schema there.
	var added []int
	for _, update := range commit.Updates {
		if update.LegacyProperties != nil || update.LegacyRemovals != nil {
			return nil, model.BadRequest(`an update has "updated" or "removed"; the protocol's names are "updates" and "removals"`)
		}
		switch update.Action {
		case "set-location":
			after.Location = update.Location
		case "set-properties":
			maps.Copy(after.Properties, update.Properties)
		case "remove-properties":
			for _, key := range update.Removals {
				delete(after.Properties, key)
			}
		case "add-schema":
			schema, err := model.ParseSchema(update.Schema)
			if err != nil {
				return nil, model.BadRequest("add-schema: %v", err)
			}
			schemas, lastAdded = addSchema(schemas, schema)
			added = append(added, lastAdded)
			if before.Kind == model.KindView {
				current = lastAdded
			}
		case "set-current-schema":
			if current = update.SchemaID; current == -1 {
				current = lastAdded
			}
			if current != lastAdded && slices.Contains(added, current) {
				if err := s.requireManage(ctx, g, r, "it adds several schemas and makes an earlier one current; use separate commits"); err != nil {
					return nil, err
				}
			}
		case "remove-schemas":
			if len(added) > 0 {
				if err := s.requireManage(ctx, g, r, "it adds a schema and then removes schemas; use separate commits"); err != nil {
					return nil, err
				}
			}
			schemas = slices.DeleteFunc(schemas, func(s model.Schema) bool { return slices.Contains(update.SchemaIDs, s.ID) })
		default:
			if update.plain() {
				continue
			}
			if err := s.requireManage(ctx, g, r, fmt.Sprintf("the gateway does not know what the update %q does", update.Action)); err != nil {
				return nil, err
			}
		}
	}
	if !slices.ContainsFunc(schemas, func(s model.Schema) bool { return s.ID == current }) && len(schemas) > 0 {
		// The catalog will refuse this in its own words, perhaps as a conflict that the client can retry.
		current = schemas[len(schemas)-1].ID
	}
	if err := after.SetSchemas(schemas, current); err != nil {
		return nil, model.BadRequest("the commit leaves %s without a valid schema: %v", r, err)
	}
	return &after, nil
}

// addSchema numbers a schema as catalogs do: they ignore the id that it claims.
func addSchema(schemas []model.Schema, schema model.Schema) (_ []model.Schema, id int) {
	for _, other := range schemas {
		id = max(id, other.ID+1)
	}
	return append(schemas, model.Schema{ID: id, JSON: schema.JSON}), id
}

// checkNothingShed requires `manage` of a change that turns g's table into after, under
// the name r, if anyone would then see more of it. It returns the facts of the result.
func (s *Service) checkNothingShed(ctx context.Context, g *Grant, r model.Resource, after *model.Table) (*policy.Facts, error) {
	tags := g.tags.After(g.Target.Labelled(g.Resource, g.Table), g.Target.Labelled(r, after))
	after.ReadRestrictions = nil // the upstream answers for its own
	facts, err := s.facts(g.Target, r, after, tags)
	if err != nil {
		return nil, err
	}
	facts.Upstream = g.Facts.Upstream
	what, loosens := s.config.Policy.Loosens(
		policy.Standing{Resource: g.Resource, Facts: g.Facts}, policy.Standing{Resource: r, Facts: facts}, s.now())
	if !loosens {
		return facts, nil
	}
	return facts, s.requireManage(ctx, g, g.Resource, "after this change "+what+
		". To keep a label, pin it in a file that labels.files names; `bergway labels export` writes one")
}

// AuthorizeRename decides on moving a table or a view to another name.
func (s *Service) AuthorizeRename(ctx context.Context, caller *model.Caller, kind model.Kind, from, to model.Resource) (*Grant, error) {
	grant, err := s.Permit(ctx, caller, model.Read, from)
	if err == nil {
		grant, err = s.Permit(ctx, caller, model.Drop, from)
	}
	if err == nil {
		grant, err = s.Permit(ctx, caller, model.Create, to)
	}
	if err != nil {
		return grant, err
	}
	object, err := s.describe(ctx, kind, from, true)
	if err != nil {
		return grant, err
	}
	if grant, err = s.AuthorizeObject(ctx, caller, model.Drop, object); err != nil {
		return grant, err
	}
	moved := *object.Table
	facts, err := s.checkNothingShed(ctx, grant, to, &moved)
	if err != nil {
		return grant, err
	}
	if refused, err := s.grant(ctx, caller, model.Create, to, nil, facts); err != nil {
		return refused, err
	}
	return grant, nil
}
