package model

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
)

// A Role is how a field sits in its parent.
type Role int

// The roles of a field.
const (
	StructField Role = iota
	ListElement
	MapKey
	MapValue
)

// A Field is one field id, at any depth, across all the schemas of a table.
type Field struct {
	ID     int
	Role   Role
	Parent *Field // nil at the top level
	// Children are the fields directly inside this one, in any schema.
	Children []*Field
	// Current is set if the current schema has the field.
	Current bool

	// Name, Path, Type and Required come from the current schema, or else from the
	// newest one that has the field. Path is dotted, and uses "element", "key" and
	// "value" inside lists and maps. Type is a primitive's name as the metadata
	// spells it, or "struct", "list" or "map".
	Name, Path, Type string
	Required         bool

	// Names, Paths and Docs hold every one that the field has had.
	Names, Paths, Docs []string
}

// Columns is the union of a table's schemas. It must not be changed.
type Columns struct {
	// All has the current schema's fields first, and each parent before its children.
	All  []*Field
	ByID map[int]*Field
}

// ParseColumns reads Iceberg schemas. current is the index of the current one. It
// accepts primitive types that it does not know, so that new ones pass the gateway.
func ParseColumns(schemas []json.RawMessage, current int) (*Columns, error) {
	if current < 0 || current >= len(schemas) {
		return nil, fmt.Errorf("the current schema is not among the %d schemas", len(schemas))
	}
	columns := &Columns{ByID: map[int]*Field{}}
	if err := columns.addSchema(schemas[current], true); err != nil {
		return nil, err
	}
	for i, schema := range slices.Backward(schemas) {
		if i == current {
			continue
		}
		if err := columns.addSchema(schema, false); err != nil {
			return nil, err
		}
	}
	return columns, nil
}

type jsonField struct {
	ID       *int     `json:"id"`
	Name     string   `json:"name"`
	Required bool     `json:"required"`
	Doc      string   `json:"doc"`
	Type     jsonType `json:"type"`
}

// jsonType is a primitive's name, or the object of a nested type.
type jsonType struct {
	Type            string      `json:"type"`
	Fields          []jsonField `json:"fields"`
	ElementID       *int        `json:"element-id"`
	Element         *jsonType   `json:"element"`
	ElementRequired bool        `json:"element-required"`
	KeyID           *int        `json:"key-id"`
	Key             *jsonType   `json:"key"`
	ValueID         *int        `json:"value-id"`
	Value           *jsonType   `json:"value"`
	ValueRequired   bool        `json:"value-required"`
}

func (t *jsonType) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, &t.Type)
	}
	type plain jsonType
	return json.Unmarshal(data, (*plain)(t))
}

func (c *Columns) addSchema(schema json.RawMessage, current bool) error {
	var root jsonType
	if err := json.Unmarshal(schema, &root); err != nil {
		return fmt.Errorf("a schema is not valid: %w", err)
	}
	root.Type = "struct"
	return c.addChildren(nil, "", &root, current)
}

func (c *Columns) addChildren(parent *Field, prefix string, t *jsonType, current bool) error {
	children, roles := t.Fields, []Role(nil)
	switch {
	case t.Type == "list" && t.Element != nil:
		children = []jsonField{{ID: t.ElementID, Name: "element", Required: t.ElementRequired, Type: *t.Element}}
		roles = []Role{ListElement}
	case t.Type == "map" && t.Key != nil && t.Value != nil:
		children = []jsonField{
			{ID: t.KeyID, Name: "key", Required: true, Type: *t.Key},
			{ID: t.ValueID, Name: "value", Required: t.ValueRequired, Type: *t.Value},
		}
		roles = []Role{MapKey, MapValue}
	case t.Type == "list" || t.Type == "map":
		return fmt.Errorf("the %s %q lacks its inner types", t.Type, parent.Path)
	}
	for i := range children {
		child := &children[i]
		path := prefix + child.Name
		if child.ID == nil || child.Type.Type == "" {
			return fmt.Errorf("the field %q lacks its id or its type", path)
		}
		field := c.ByID[*child.ID]
		if field == nil {
			field = &Field{
				ID: *child.ID, Parent: parent, Current: current,
				Name: child.Name, Path: path, Type: child.Type.Type, Required: child.Required,
			}
			if roles != nil {
				field.Role = roles[i]
			}
			c.ByID[field.ID] = field
			c.All = append(c.All, field)
			if parent != nil {
				parent.Children = append(parent.Children, field)
			}
		} else if current {
			return fmt.Errorf("the fields %q and %q share the id %d", field.Path, path, field.ID)
		}
		field.Names = addOnce(field.Names, child.Name)
		field.Paths = addOnce(field.Paths, path)
		field.Docs = addOnce(field.Docs, child.Doc)
		if err := c.addChildren(field, path+".", &child.Type, current); err != nil {
			return err
		}
	}
	return nil
}

func addOnce(list []string, s string) []string {
	if s == "" || slices.Contains(list, s) {
		return list
	}
	return append(list, s)
}
