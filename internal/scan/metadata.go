// Package scan reads a table's metadata and manifests, and finds the data files that a
// query needs, each with the delete files that apply to it. It knows nothing of policy.
package scan

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"
)

// firstPartitionID is the id of a version 1 spec's first field, if it states none.
const firstPartitionID = 1000

// Metadata is the part of a table's metadata that says how to read it, in the form of
// the newest format version. It must not be changed.
type Metadata struct {
	FormatVersion     int               `json:"format-version"`
	Schemas           []*Schema         `json:"schemas"`
	CurrentSchemaID   int               `json:"current-schema-id"`
	Specs             []*Spec           `json:"partition-specs"`
	DefaultSpecID     int               `json:"default-spec-id"`
	CurrentSnapshotID *int64            `json:"current-snapshot-id"`
	Snapshots         []*Snapshot       `json:"snapshots"`
	Properties        map[string]string `json:"properties"`

	// Union has every field of every schema.
	Union *Schema `json:"-"`

	snapshots map[int64]*Snapshot
}

// A Spec is one way in which a table has been partitioned.
type Spec struct {
	ID     int              `json:"spec-id"`
	Fields []PartitionField `json:"fields"`
}

// A PartitionField is one transform of one column.
type PartitionField struct {
	Name      string `json:"name"`
	Transform string `json:"transform"`
	// SourceID is 0 for a transform of several columns.
	SourceID int `json:"source-id"`
	ID       int `json:"field-id"`
}

// A Snapshot is one state of a table's files.
type Snapshot struct {
	ID           int64             `json:"snapshot-id"`
	ParentID     *int64            `json:"parent-snapshot-id,omitempty"`
	Sequence     *int64            `json:"sequence-number,omitempty"`
	Timestamp    int64             `json:"timestamp-ms"`
	ManifestList string            `json:"manifest-list"`
	Summary      map[string]string `json:"summary,omitempty"`
	SchemaID     *int              `json:"schema-id,omitempty"`
	// Manifests stands in for ManifestList in the oldest tables.
	Manifests []string `json:"manifests,omitempty"`
	KeyID     string   `json:"key-id,omitempty"`
}

// Operation is append, replace, overwrite or delete, or empty if the snapshot does not say.
func (s *Snapshot) Operation() string { return s.Summary["operation"] }

// ParseMetadata reads table metadata of format versions 1 to 3.
func ParseMetadata(raw []byte) (*Metadata, error) {
	var parsed struct {
		Metadata
		Schema *Schema          `json:"schema"`
		Spec   []PartitionField `json:"partition-spec"`
	}
	if err := json.Unmarshal(raw, &parsed); err != nil {
		return nil, err
	}
	m := &parsed.Metadata
	if m.FormatVersion < 1 || m.FormatVersion > 3 {
		return nil, fmt.Errorf("format version %d is not known", m.FormatVersion)
	}
	if len(m.Schemas) == 0 && parsed.Schema != nil {
		m.Schemas, m.CurrentSchemaID = []*Schema{parsed.Schema}, parsed.Schema.ID
	}
	if len(m.Specs) == 0 {
		m.Specs = []*Spec{{Fields: parsed.Spec}}
	}
	if hasNil(m.Schemas) || hasNil(m.Specs) || hasNil(m.Snapshots) || m.Schema(m.CurrentSchemaID) == nil {
		return nil, errors.New("a schema, partition spec or snapshot is missing")
	}
	for _, spec := range m.Specs {
		for i := range spec.Fields {
			if spec.Fields[i].ID == 0 {
				spec.Fields[i].ID = firstPartitionID + i
			}
		}
	}
	m.snapshots = make(map[int64]*Snapshot, len(m.Snapshots))
	for _, snapshot := range m.Snapshots {
		m.snapshots[snapshot.ID] = snapshot
	}
	var err error
	m.Union, err = unite(m.Schema(m.CurrentSchemaID), m.Schemas)
	return m, err
}

func hasNil[T any](list []*T) bool {
	for _, item := range list {
		if item == nil {
			return true
		}
	}
	return false
}

// Schema returns the schema with an id, or nil.
func (m *Metadata) Schema(id int) *Schema {
	for _, schema := range m.Schemas {
		if schema.ID == id {
			return schema
		}
	}
	return nil
}

// Spec returns the partition spec with an id, or nil.
func (m *Metadata) Spec(id int) *Spec {
	for _, spec := range m.Specs {
		if spec.ID == id {
			return spec
		}
	}
	return nil
}

// Snapshot returns the snapshot with an id. It is nil if id is, or if there is none.
func (m *Metadata) Snapshot(id *int64) *Snapshot {
	if id == nil {
		return nil
	}
	return m.snapshots[*id]
}

// PartitionType returns the type of a partition field's values, or nil if its
// transform or its column is not known.
func (m *Metadata) PartitionType(field PartitionField) iceberg.Type {
	source, transform := m.Union.Primitive(field.SourceID), field.transform()
	if source == nil || transform == nil {
		return nil
	}
	return transform.ResultType(source)
}

func (f PartitionField) transform() iceberg.Transform {
	transform, err := iceberg.ParseTransform(f.Transform)
	if _, unknown := transform.(iceberg.UnknownTransform); unknown || err != nil {
		return nil
	}
	return transform
}
