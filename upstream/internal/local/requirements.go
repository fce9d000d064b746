package local

import (
	"encoding/json"
	"strings"

	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/view"
	"github.com/google/uuid"

	"github.com/bergway/bergway/internal/model"
)

const assertCreate = "assert-create"

// A requirement is a condition of a commit. They are checked here, and not by iceberg-go,
// to fail with Iceberg Java's messages.
type requirement struct {
	Type    string
	members document
}

func (r *requirement) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, &r.members); err != nil {
		return err
	}
	return r.members.get("type", &r.Type)
}

func (r requirement) need(member string, into any) error {
	if value := r.members[member]; string(value) == "null" || json.Unmarshal(value, into) != nil {
		return model.BadRequest("the requirement %s needs a valid %s", r.Type, member)
	}
	return nil
}

func (r requirement) checkTable(base table.Metadata) error {
	switch r.Type {
	case "assert-table-uuid":
		return r.checkUUID("UUID", base.TableUUID())
	case "assert-ref-snapshot-id":
		return r.checkRef(base)
	case "assert-last-assigned-field-id":
		return r.checkID("last-assigned-field-id", "last assigned field id", base.LastColumnID())
	case "assert-current-schema-id":
		return r.checkID("current-schema-id", "current schema", base.CurrentSchema().ID)
	case "assert-last-assigned-partition-id":
		return r.checkID("last-assigned-partition-id", "last assigned partition id", *base.LastPartitionSpecID())
	case "assert-default-spec-id":
		return r.checkID("default-spec-id", "default partition spec", base.DefaultPartitionSpec())
	case "assert-default-sort-order-id":
		return r.checkID("default-sort-order-id", "default sort order", base.DefaultSortOrder())
	}
	return model.BadRequest("%q is not a requirement that a table can have", r.Type)
}

func (r requirement) checkView(base view.Metadata) error {
	if r.Type != "assert-view-uuid" {
		return model.BadRequest("%q is not a requirement that a view can have", r.Type)
	}
	return r.checkUUID("view UUID", base.ViewUUID())
}

func (r requirement) checkUUID(what string, actual uuid.UUID) error {
	var expected string
	if err := r.need("uuid", &expected); err != nil || strings.EqualFold(expected, actual.String()) {
		return err
	}
	return commitFailed("Requirement failed: %s does not match: expected %s != %s", what, actual, expected)
}

func (r requirement) checkID(member, what string, actual int) error {
	var expected int
	if err := r.need(member, &expected); err != nil || expected == actual {
		return err
	}
	return commitFailed("Requirement failed: %s changed: expected id %d != %d", what, expected, actual)
}

func (r requirement) checkRef(base table.Metadata) error {
	var wanted string
	if err := r.need("ref", &wanted); err != nil {
		return err
	}
	var expected *int64 // nil: the ref must not exist
	if err := r.members.get("snapshot-id", &expected); err != nil {
		return model.BadRequest("the requirement %s needs a valid snapshot-id", r.Type)
	}
	for refName, ref := range base.Refs() {
		switch {
		case refName != wanted:
			continue
		case expected == nil:
			return commitFailed("Requirement failed: %s %s was created concurrently", ref.SnapshotRefType, wanted)
		case *expected != ref.SnapshotID:
			return commitFailed("Requirement failed: %s %s has changed: expected id %d != %d", ref.SnapshotRefType, wanted, *expected, ref.SnapshotID)
		}
		return nil
	}
	if expected != nil {
		return commitFailed("Requirement failed: branch or tag %s is missing, expected %d", wanted, *expected)
	}
	return nil
}
