package scan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
)

// A Schema is a tree of fields. Its JSON holds only the members named here.
type Schema struct {
	ID          int      `json:"schema-id"`
	Identifiers []int    `json:"identifier-field-ids,omitempty"`
	Fields      []*Field `json:"fields"`

	byID map[int]*Field
}

// A Field is a column, a list's element, or a map's key or value.
type Field struct {
	ID             int             `json:"id"`
	Name           string          `json:"name"`
	Required       bool            `json:"required"`
	Type           Type            `json:"type"`
	Doc            string          `json:"doc,omitempty"`
	InitialDefault json.RawMessage `json:"initial-default,omitempty"`
}

// A Type is a primitive, or a struct, list or map with the fields inside it.
type Type struct {
	// Name is as the metadata spells it.
	Name   string
	Fields []*Field
	// Primitive is nil for a nested type.
	Primitive iceberg.Type
}

// nestedJSON is a struct, list or map on the wire.
type nestedJSON struct {
	Type            string   `json:"type"`
	Fields          []*Field `json:"fields,omitzero"`
	ElementID       *int     `json:"element-id,omitempty"`
	Element         *Type    `json:"element,omitempty"`
	ElementRequired *bool    `json:"element-required,omitempty"`
	KeyID           *int     `json:"key-id,omitempty"`
	Key             *Type    `json:"key,omitempty"`
	ValueID         *int     `json:"value-id,omitempty"`
	Value           *Type    `json:"value,omitempty"`
	ValueRequired   *bool    `json:"value-required,omitempty"`
}

// UnmarshalJSON reads a primitive's name or a nested type's object.
func (t *Type) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		var field iceberg.NestedField // iceberg-go reads a type only as part of a field
		if json.Unmarshal(fmt.Appendf(nil, `{"id":1,"name":"x","required":false,"type":%s}`, data), &field) != nil {
			return fmt.Errorf("the type %s is not known", data)
		}
		t.Primitive = field.Type
		return json.Unmarshal(data, &t.Name)
	}
	var n nestedJSON
	if err := json.Unmarshal(data, &n); err != nil {
		return err
	}
	t.Name = n.Type
	switch {
	case n.Type == "struct" && !hasNil(n.Fields):
		t.Fields = n.Fields
	case n.Type == "list" && n.ElementID != nil && n.Element != nil:
		t.Fields = []*Field{{ID: *n.ElementID, Name: "element", Required: isTrue(n.ElementRequired), Type: *n.Element}}
	case n.Type == "map" && n.KeyID != nil && n.Key != nil && n.ValueID != nil && n.Value != nil:
		t.Fields = []*Field{
			{ID: *n.KeyID, Name: "key", Required: true, Type: *n.Key},
			{ID: *n.ValueID, Name: "value", Required: isTrue(n.ValueRequired), Type: *n.Value},
		}
	default:
		return errors.New("a nested type is incomplete")
	}
	return nil
}

func isTrue(b *bool) bool { return b != nil && *b }

// MarshalJSON reverses UnmarshalJSON.
func (t Type) MarshalJSON() ([]byte, error) {
	n := nestedJSON{Type: t.Name}
	switch t.Name {
	case "struct":
		n.Fields = append([]*Field{}, t.Fields...)
	case "list":
		element := t.Fields[0]
		n.ElementID, n.Element, n.ElementRequired = &element.ID, &element.Type, &element.Required
	case "map":
		key, value := t.Fields[0], t.Fields[1]
		n.KeyID, n.Key = &key.ID, &key.Type
		n.ValueID, n.Value, n.ValueRequired = &value.ID, &value.Type, &value.Required
	default:
		return json.Marshal(t.Name)
	}
	return json.Marshal(n)
}

// UnmarshalJSON reads a schema and indexes its fields.
func (s *Schema) UnmarshalJSON(data []byte) error {
	type plain Schema
	if err := json.Unmarshal(data, (*plain)(s)); err != nil {
		return err
	}
	s.byID = map[int]*Field{}
	return s.index(s.Fields)
}

func (s *Schema) index(fields []*Field) error {
	for _, field := range fields {
		if field == nil || field.Type.Name == "" || s.byID[field.ID] != nil {
			return errors.New("a field has no type, or shares its id with another")
		}
		s.byID[field.ID] = field
		if err := s.index(field.Type.Fields); err != nil {
			return err
		}
	}
	return nil
}

// MarshalJSON writes the schema as the struct type that it is.
func (s *Schema) MarshalJSON() ([]byte, error) {
	type plain Schema
	return json.Marshal(struct {
		Type string `json:"type"`
		*plain
	}{"struct", (*plain)(s)})
}

// Field returns the field with an id, at any depth, or nil.
func (s *Schema) Field(id int) *Field { return s.byID[id] }

// Primitive returns the type of a field, or nil if it is missing or nested.
func (s *Schema) Primitive(id int) iceberg.Type {
	if field := s.byID[id]; field != nil {
		return field.Type.Primitive
	}
	return nil
}

// unite merges schemas into one that can hold any of the table's files. A field has
// its newest name and type. It is required only if no file can lack a value for it.
func unite(current *Schema, all []*Schema) (*Schema, error) {
	versions := [][]*Field{current.Fields}
	for _, schema := range slices.Backward(all) {
		versions = append(versions, schema.Fields)
	}
	fields, err := uniteFields(versions)
	if err != nil {
		return nil, err
	}
	union := &Schema{Fields: fields, byID: map[int]*Field{}}
	return union, union.index(fields)
}

// uniteFields merges the versions of one struct, list or map, newest first.
func uniteFields(versions [][]*Field) ([]*Field, error) {
	var united []*Field
	history := map[int][]*Field{}
	for _, field := range slices.Concat(versions...) {
		if history[field.ID] == nil {
			united = append(united, &Field{ID: field.ID, Name: field.Name, Type: field.Type, InitialDefault: field.InitialDefault})
		}
		history[field.ID] = append(history[field.ID], field)
	}
	for _, field := range united {
		field.Required = len(history[field.ID]) == len(versions) || field.InitialDefault != nil
		var inner [][]*Field
		for _, version := range history[field.ID] {
			if version.Type.Name != field.Type.Name && (version.Type.Primitive == nil || field.Type.Primitive == nil) {
				return nil, fmt.Errorf("field %d has been both a %s and a %s", field.ID, version.Type.Name, field.Type.Name)
			}
			field.Required = field.Required && version.Required
			inner = append(inner, version.Type.Fields)
		}
		count := len(field.Type.Fields)
		var err error
		if field.Type.Fields, err = uniteFields(inner); err != nil {
			return nil, err
		}
		if field.Type.Name != "struct" && len(field.Type.Fields) != count {
			return nil, fmt.Errorf("the ids inside field %d differ between schemas", field.ID)
		}
	}
	return united, nil
}

// Iceberg converts the schema. A number in a default stays a json.Number, so that no
// digit of a long is lost.
func (s *Schema) Iceberg() *iceberg.Schema {
	return iceberg.NewSchema(s.ID, icebergFields(s.Fields)...)
}

func icebergFields(fields []*Field) []iceberg.NestedField {
	converted := make([]iceberg.NestedField, len(fields))
	for i, field := range fields {
		out := iceberg.NestedField{ID: field.ID, Name: field.Name, Required: field.Required, Type: field.Type.Primitive}
		out.InitialDefault = decodeExactly(field.InitialDefault)
		switch inner := icebergFields(field.Type.Fields); field.Type.Name {
		case "struct":
			out.Type = &iceberg.StructType{FieldList: inner}
		case "list":
			out.Type = &iceberg.ListType{ElementID: inner[0].ID, Element: inner[0].Type, ElementRequired: inner[0].Required}
		case "map":
			out.Type = &iceberg.MapType{
				KeyID: inner[0].ID, KeyType: inner[0].Type,
				ValueID: inner[1].ID, ValueType: inner[1].Type, ValueRequired: inner[1].Required,
			}
		}
		converted[i] = out
	}
	return converted
}

// decodeExactly reads JSON with json.Number for numbers. It is nil for no JSON.
func decodeExactly(raw []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil
	}
	return value
}
