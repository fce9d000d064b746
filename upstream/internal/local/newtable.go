package local

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

type createTableRequest struct {
	Name          string            `json:"name"`
	Location      string            `json:"location"`
	Schema        *writtenSchema    `json:"schema"`
	PartitionSpec fieldList         `json:"partition-spec"`
	WriteOrder    fieldList         `json:"write-order"`
	StageCreate   bool              `json:"stage-create"`
	Properties    map[string]string `json:"properties"`
}

// A fieldList is a partition spec or a sort order.
type fieldList struct {
	Fields []document `json:"fields"`
}

// node is decoded JSON whose numbers are json.Number.
type node = map[string]any

// updates turns the request into the updates that would end a staged create.
func (r createTableRequest) updates() (updates []json.RawMessage, err error) {
	err = guarded(func() error {
		if r.Schema == nil {
			return errors.New("a new table needs a schema")
		}
		schema, ids, err := renumber(r.Schema)
		if err != nil {
			return err
		}
		partitionFields, err := ids.rebind(r.PartitionSpec)
		if err != nil {
			return fmt.Errorf("partition-spec: %w", err)
		}
		for i, field := range partitionFields {
			field.set("field-id", iceberg.PartitionDataIDStart+i)
		}
		sortFields, err := ids.rebind(r.WriteOrder)
		if err != nil {
			return fmt.Errorf("write-order: %w", err)
		}
		version := table.DefaultFormatVersion
		if text, ok := r.Properties[table.PropertyFormatVersion]; ok {
			if version, err = strconv.Atoi(text); err != nil {
				return fmt.Errorf("the property format-version must be 1, 2 or 3, not %q", text)
			}
		}
		// Iceberg Java gives new tables this codec, and its writers fall back to gzip without it.
		properties := map[string]string{table.ParquetCompressionKey: "zstd"}
		maps.Copy(properties, r.Properties)
		for _, reserved := range table.ReservedProperties {
			delete(properties, reserved)
		}
		for _, update := range []node{
			{"action": table.UpdateUpgradeFormatVersion, "format-version": version},
			{"action": table.UpdateAddSchema, "schema": schema},
			{"action": table.UpdateSetCurrentSchema, "schema-id": lastAdded},
			{"action": table.UpdateAddSpec, "spec": node{"spec-id": 0, "fields": partitionFields}},
			{"action": table.UpdateSetDefaultSpec, "spec-id": lastAdded},
			{"action": table.UpdateAddSortOrder, "sort-order": node{"order-id": min(1, len(sortFields)), "fields": sortFields}},
			{"action": table.UpdateSetDefaultSortOrder, "sort-order-id": lastAdded},
			{"action": table.UpdateSetProperties, "updates": properties},
		} {
			updates = append(updates, encode(update))
		}
		return nil
	})
	return updates, err
}

// freshIDs maps the field ids of a request to those of the new table.
type freshIDs map[string]int

// renumber gives a schema the ids that Iceberg Java would: from 1, and a struct's own
// fields before anything nested in them. iceberg-go numbers depth first instead.
func renumber(written *writtenSchema) (node, freshIDs, error) {
	var schema node
	decoder := json.NewDecoder(bytes.NewReader(written.members.bytes()))
	decoder.UseNumber()
	if err := decoder.Decode(&schema); err != nil {
		return nil, nil, err
	}
	ids := freshIDs{}
	ids.assign(schema)
	identifiers := []int{}
	for _, old := range written.parsed.IdentifierFieldIDs {
		id, ok := ids[strconv.Itoa(old)]
		if !ok {
			return nil, nil, fmt.Errorf("the schema has no field %d to be an identifier", old)
		}
		identifiers = append(identifiers, id)
	}
	schema["schema-id"], schema["identifier-field-ids"] = 0, identifiers
	return schema, ids, nil
}

func (ids freshIDs) assign(fieldType any) {
	next := func(holder node, member string) {
		id := len(ids) + 1
		ids[fmt.Sprint(holder[member])], holder[member] = id, id
	}
	switch t, _ := fieldType.(node); t["type"] {
	case "struct":
		fields, _ := t["fields"].([]any)
		for _, field := range fields {
			next(field.(node), "id")
		}
		for _, field := range fields {
			ids.assign(field.(node)["type"])
		}
	case "list":
		next(t, "element-id")
		ids.assign(t["element"])
	case "map":
		next(t, "key-id")
		next(t, "value-id")
		ids.assign(t["key"])
		ids.assign(t["value"])
	}
}

// rebind points partition or sort fields at the new ids.
func (ids freshIDs) rebind(list fieldList) ([]document, error) {
	for _, field := range list.Fields {
		var sources []json.Number
		if err := field.get("source-ids", &sources); err != nil || len(sources) > 1 {
			return nil, errors.New("a field must have one source column")
		}
		source := string(field["source-id"])
		if len(sources) == 1 {
			source = sources[0].String()
		}
		id, ok := ids[source]
		if !ok {
			return nil, fmt.Errorf("the schema has no field with the id %q", source)
		}
		delete(field, "source-ids")
		field.set("source-id", id)
	}
	return append([]document{}, list.Fields...), nil
}
