package local

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
)

// A document is a JSON object whose members stay as they were written.
type document map[string]json.RawMessage

// encode is for values that cannot fail to encode: plain data, and JSON that has been parsed.
func encode(value any) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

func (d document) set(member string, value any) { d[member] = encode(value) }

func (d document) setDefault(member, value string) {
	if len(d[member]) == 0 || string(d[member]) == "null" {
		d[member] = json.RawMessage(value)
	}
}

// get decodes a member, and leaves into alone if there is none.
func (d document) get(member string, into any) error {
	if len(d[member]) == 0 {
		return nil
	}
	return json.Unmarshal(d[member], into)
}

func (d document) bytes() []byte {
	out := []byte{'{'}
	for i, member := range slices.Sorted(maps.Keys(d)) {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, encode(member)...), ':'), d[member]...)
	}
	return append(out, '}')
}

type snapshotID struct {
	ID int64 `json:"snapshot-id"`
}

// idOfSnapshot is for snapshots that have been validated.
func idOfSnapshot(snapshot json.RawMessage) int64 {
	var id snapshotID
	_ = json.Unmarshal(snapshot, &id)
	return id.ID
}

// A writtenSchema is a schema with the JSON that it came from. That JSON is what gets
// stored, because iceberg-go reads default values as float64, which rounds large longs.
type writtenSchema struct {
	parsed  *iceberg.Schema
	members document
}

func (s *writtenSchema) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, &s.parsed); err != nil {
		return err
	}
	if s.parsed == nil {
		return errors.New("a schema cannot be null")
	}
	return json.Unmarshal(data, &s.members)
}

// asWritten returns the JSON of a schema, from the newest of the sources that equals it.
func asWritten(schema *iceberg.Schema, sources []writtenSchema) json.RawMessage {
	for _, source := range slices.Backward(sources) {
		if source.parsed.Equals(schema) {
			members := maps.Clone(source.members)
			members.set("schema-id", schema.ID)
			return members.bytes()
		}
	}
	return encode(schema)
}

func allAsWritten(schemas []*iceberg.Schema, sources []writtenSchema) []json.RawMessage {
	written := make([]json.RawMessage, len(schemas))
	for i, schema := range schemas {
		written[i] = asWritten(schema, sources)
	}
	return written
}
