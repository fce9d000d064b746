package mask

import (
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// This file plans the lists, maps and variants that come from the source.

const (
	listEntries = "list"
	mapEntries  = "key_value"
)

// collection is the standard layout of a list, with one field, or of a map, with two.
func collection(fields ...*planned) *planned {
	outer := schemaElement{Converted: thrift.New(deprecated.List), Logical: format.LogicalType{Value: &format.ListType{}}}
	entries := schemaElement{Name: listEntries, Repetition: thrift.New(format.Repeated)}
	if len(fields) == 2 {
		outer = schemaElement{Converted: thrift.New(deprecated.Map), Logical: format.LogicalType{Value: &format.MapType{}}}
		entries.Name = mapEntries
	}
	return &planned{element: outer, children: []*planned{{element: entries, children: fields}}}
}

// list follows the rules by which Parquet reads the layouts of older writers.
func (p *planner) list(t *iceberg.ListType, source *node, mapping []iceberg.MappedField, at place) (*planned, error) {
	entries := source // a repeated field by itself is a list
	if !source.repeated {
		if len(source.children) != 1 || !source.children[0].repeated {
			return nil, errMismatch(at)
		}
		entries = source.children[0]
	}
	var element *node
	if entries == source || len(entries.children) != 1 || entries.children[0].repeated ||
		entries.Name == "array" || entries.Name == source.Name+"_tuple" {
		// What is repeated is the element itself.
		required := *entries
		required.repeated = false
		element = &required
	} else {
		element = entries.children[0]
	}
	if entries != source && !hasID(element, t.ElementID) {
		return nil, errMismatch(at)
	}
	at = at.enter(listEntries, format.Repeated)
	at.parent = entries
	inner, err := p.field(t.ElementField(), "element", element, mapped(mapping, "element").Fields, at)
	return collection(inner), err
}

// hasID reports whether a field that is found by its position can be the one with id.
func hasID(n *node, id int) bool { return n == nil || !n.FieldID.Valid || int(n.FieldID.V) == id }

func (p *planner) keyValues(t *iceberg.MapType, source *node, mapping []iceberg.MappedField, at place) (*planned, error) {
	entries := source.children[0]
	if len(source.children) != 1 || !entries.repeated || !entries.isGroup() || len(entries.children) > 2 {
		return nil, errMismatch(at)
	}
	var stored [2]*node
	copy(stored[:], entries.children)
	if !hasID(stored[0], t.KeyID) || !hasID(stored[1], t.ValueID) {
		return nil, errMismatch(at)
	}
	at = at.enter(mapEntries, format.Repeated)
	at.parent = entries
	key, err := p.field(t.KeyField(), "key", stored[0], mapped(mapping, "key").Fields, at)
	if err != nil {
		return nil, err
	}
	value, err := p.field(t.ValueField(), "value", stored[1], mapped(mapping, "value").Fields, at)
	return collection(key, value), err
}

// variant passes a variant on in the layout that its writer chose.
func (p *planner) variant(id int, source *node, at place) (*planned, error) {
	result := &planned{element: variantElement()}
	for _, child := range source.children {
		switch {
		case child.Name == "typed_value" && child.isGroup() && p.hidesRows:
			return nil, inColumn(at.name, cannotMask("the names in a shredded variant may come from rows that the filter hides"))
		case child.Name == "typed_value" || !child.isGroup() && (child.Name == "metadata" || child.Name == "value"):
			result.children = append(result.children, p.verbatim(id, child, at))
		}
	}
	if len(result.children) < 2 {
		return nil, errMismatch(at)
	}
	return result, nil
}

func variantElement() schemaElement {
	return schemaElement{Logical: format.LogicalType{Value: &format.VariantType{SpecificationVersion: 1}}}
}

func (p *planner) verbatim(id int, source *node, at place) *planned {
	at = at.enter(source.Name, source.Repetition.V)
	result := &planned{element: *source.schemaElement}
	result.element.FieldID.Reset()
	if source.isGroup() {
		result.element.Type.Reset()
	} else {
		p.addLeaf(&leaf{form: form{physical: source.Type.V, width: widthOf(source.schemaElement)}, source: source}, id, at)
	}
	for _, child := range source.children {
		result.children = append(result.children, p.verbatim(id, child, at))
	}
	return result
}
