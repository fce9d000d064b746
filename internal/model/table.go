package model

import (
	"encoding/json"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bergway/bergway/internal/rawjson"
)

// A Table is what an upstream said of a table or a view, before policy and without
// credentials. It is shared between requests and must not be changed.
type Table struct {
	Kind Kind
	// MetadataLocation is empty for a staged table.
	MetadataLocation string
	// Metadata is the upstream's JSON, byte for byte.
	Metadata json.RawMessage

	UUID          string
	Location      string
	FormatVersion int
	Properties    map[string]string
	// SnapshotID is the current snapshot, or 0 if there is none.
	SnapshotID int64
	Schemas    []Schema
	// SchemaID is the id of the current schema.
	SchemaID int
	Columns  *Columns

	// Labels and ReadRestrictions are the load reply's members of those names.
	Labels           *SpecLabels
	ReadRestrictions json.RawMessage
	// Config is the part of the reply's config that is safe to cache and to pass on.
	Config map[string]string
}

// A Schema is one of a table's schemas, as JSON.
type Schema struct {
	ID   int             `json:"id"`
	JSON json.RawMessage `json:"schema"`
}

// ParseTableResult reads the body of a load, create, register or commit reply.
func ParseTableResult(kind Kind, body []byte) (*Table, error) {
	reply, err := rawjson.Parse(body)
	if err != nil {
		return nil, fmt.Errorf("the reply is not a %s: %w", kind, err)
	}
	return TableOf(kind, reply)
}

// TableOf is ParseTableResult for a reply that is already split. The table shares its bytes.
func TableOf(kind Kind, reply rawjson.Object) (*Table, error) {
	table := &Table{Kind: kind, Metadata: reply.Get("metadata"), ReadRestrictions: reply.Get("read-restrictions")}
	if len(table.Metadata) == 0 {
		return nil, errors.New("the reply has no metadata")
	}
	for name, into := range map[string]any{
		"metadata-location": &table.MetadataLocation, "config": &table.Config, "labels": &table.Labels,
	} {
		if raw := reply.Get(name); raw != nil {
			if err := jsonv2.Unmarshal(raw, into); err != nil {
				return nil, fmt.Errorf("the reply's %s is not valid: %w", name, err)
			}
		}
	}
	table.Config = PlainConfig(table.Config)
	if err := table.readMetadata(); err != nil {
		return nil, fmt.Errorf("the %s's metadata is not valid: %w", kind, err)
	}
	return table, nil
}

func (t *Table) readMetadata() error {
	var metadata struct {
		FormatVersion    int               `json:"format-version"`
		TableUUID        string            `json:"table-uuid"`
		ViewUUID         string            `json:"view-uuid"`
		Location         string            `json:"location"`
		Properties       map[string]string `json:"properties"`
		SnapshotID       int64             `json:"current-snapshot-id"`
		Schema           json.RawMessage   `json:"schema"`
		Schemas          []json.RawMessage `json:"schemas"`
		SchemaID         *int              `json:"current-schema-id"`
		CurrentVersionID int               `json:"current-version-id"`
		Versions         []struct {
			ID       int `json:"version-id"`
			SchemaID int `json:"schema-id"`
		} `json:"versions"`
	}
	if err := jsonv2.Unmarshal(t.Metadata, &metadata, jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	if metadata.FormatVersion < 1 {
		return errors.New("it has no format-version")
	}
	t.FormatVersion, t.UUID = metadata.FormatVersion, metadata.TableUUID+metadata.ViewUUID
	t.Location, t.Properties = metadata.Location, metadata.Properties
	if metadata.SnapshotID != -1 {
		t.SnapshotID = metadata.SnapshotID
	}
	if len(metadata.Schemas) == 0 && len(metadata.Schema) > 0 { // format version 1
		metadata.Schemas = []json.RawMessage{metadata.Schema}
	}
	schemas := make([]Schema, len(metadata.Schemas))
	current := 0
	for i, raw := range metadata.Schemas {
		var err error
		if schemas[i], err = ParseSchema(raw); err != nil {
			return err
		}
		current = schemas[i].ID
	}
	if metadata.SchemaID != nil {
		current = *metadata.SchemaID
	}
	for _, version := range metadata.Versions {
		if version.ID == metadata.CurrentVersionID {
			current = version.SchemaID
		}
	}
	return t.SetSchemas(schemas, current)
}

// ParseSchema reads the id of a schema.
func ParseSchema(raw json.RawMessage) (Schema, error) {
	var header struct {
		ID int `json:"schema-id"`
	}
	if err := json.Unmarshal(raw, &header); err != nil {
		return Schema{}, fmt.Errorf("a schema is not valid: %w", err)
	}
	return Schema{ID: header.ID, JSON: raw}, nil
}

// SetSchemas gives a table that is still being built its schemas and columns.
func (t *Table) SetSchemas(schemas []Schema, currentID int) error {
	raw, current := make([]json.RawMessage, len(schemas)), -1
	for i, schema := range schemas {
		raw[i] = schema.JSON
		if schema.ID == currentID {
			current = i
		}
	}
	columns, err := ParseColumns(raw, current)
	t.Schemas, t.SchemaID, t.Columns = schemas, currentID, columns
	return err
}
