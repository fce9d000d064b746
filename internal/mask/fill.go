package mask

import (
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/bergway/bergway/internal/model"
)

// A filler makes up a column that is the same wherever its parent is present: one that
// is nulled, fixed or missing from the file.
type filler struct {
	// parent is the innermost group around the column that comes from the source. The
	// levels of any column in it show where it is present.
	parent *node
	// An entry there holds value, or, if that is nil, ends at the level def.
	value []byte
	def   uint8
	ended bool
}

// fixed stands for the value that mask-to-fixed-value gives a type.
type fixed struct{}

// standIn is the raw value of a field that the file lacks: nil for null, a literal, or
// a default as decoded from JSON.
func (p *planner) standIn(field iceberg.NestedField) any {
	if constant, ok := p.constants[field.ID]; ok {
		return constant
	}
	if _, ok := field.Type.(*iceberg.StructType); ok && field.InitialDefault == nil &&
		anyField(field, func(f iceberg.NestedField) bool { return p.constants[f.ID] != nil }) {
		return map[string]any{}
	}
	return field.InitialDefault
}

// fill plans a field that has one raw value, and applies the masks on it and in it.
func (p *planner) fill(field iceberg.NestedField, name string, value any, at place) (*planned, error) {
	if !p.wanted(field) {
		return nil, nil
	}
	filling := filler{parent: at.parent}
	if at.filling != nil {
		filling = *at.filling
	}
	at.filling, at.name = &filling, join(at.name, field.Name)

	action := p.masks[field.ID]
	table, primitive := standardForm(field.Type)
	switch {
	case action == model.ReplaceWithNull:
		value, action = nil, ""
	case action == model.MaskToFixedValue:
		value, action = fixed{}, ""
	case action != "" && !primitive:
		return nil, inColumn(at.name, errUnfit(action))
	}
	if _, isFixed := value.(fixed); isFixed && primitive && fixedValue(table) == nil {
		value = nil
	}
	optional := !field.Required
	if filling.ended {
		value = nil
	} else if value == nil {
		optional, filling.ended, filling.def = true, true, at.def
	}
	at = at.enter(name, repetitionOf(optional))

	var (
		result *planned
		err    error
	)
	switch t := field.Type.(type) {
	case *iceberg.StructType:
		result, err = p.fillStruct(t, value, at)
	case *iceberg.ListType:
		result, err = p.fillEmpty(t, listEntries, value, at)
	case *iceberg.MapType:
		result, err = p.fillEmpty(t, mapEntries, value, at)
	case iceberg.VariantType:
		result, err = p.fillVariant(field.ID, value, at)
	default:
		if !primitive {
			return nil, errUnknownType(field, at)
		}
		if filling.value, err = p.maskedValue(value, table, action); err != nil {
			return nil, inColumn(at.name, err)
		}
		p.addLeaf(&leaf{form: table, filler: &filling}, field.ID, at)
		result = &planned{element: table.element(field.Type)}
	}
	if err != nil {
		return nil, err
	}
	return result.as(field.ID, name, repetitionOf(optional)), nil
}

func errBadStandIn() error {
	return cannotMask("the default or partition value is not of a kind that can be written for the type")
}

func (p *planner) maskedValue(value any, table form, action model.Action) (encoded []byte, err error) {
	var mask conversion
	if action != "" {
		if mask, err = p.secrets.masker(action, table); err != nil {
			return nil, err
		}
	}
	switch value.(type) {
	case nil:
		return nil, nil
	case fixed:
		return fixedValue(table), nil
	}
	encoded, ok := encodeDefault(value, table)
	if ok && mask != nil {
		encoded, ok = mask([]byte{}, encoded)
	}
	if !ok {
		return nil, errBadStandIn()
	}
	return encoded, nil
}

func (p *planner) fillStruct(t *iceberg.StructType, value any, at place) (*planned, error) {
	byID, isObject := value.(map[string]any)
	if _, isFixed := value.(fixed); value != nil && !isObject && !isFixed {
		return nil, inColumn(at.name, errBadStandIn())
	}
	children, err := eachField(t.FieldList, func(field iceberg.NestedField, name string) (*planned, error) {
		inner := value
		if isObject {
			var given bool
			if inner, given = byID[strconv.Itoa(field.ID)]; !given {
				inner = p.standIn(field)
			}
		}
		return p.fill(field, name, inner, at)
	})
	return &planned{children: children}, err
}

// fillEmpty plans a list or a map that is null or empty.
func (p *planner) fillEmpty(t iceberg.NestedType, entries string, value any, at place) (*planned, error) {
	if !isEmpty(value) {
		return nil, inColumn(at.name, errBadStandIn())
	}
	if !at.filling.ended {
		at.filling.ended, at.filling.def = true, at.def
	}
	at = at.enter(entries, format.Repeated)
	fields, err := eachField(t.Fields(), func(field iceberg.NestedField, name string) (*planned, error) {
		return p.fill(field, name, nil, at)
	})
	return collection(fields...), err
}

func isEmpty(collection any) bool {
	switch v := collection.(type) {
	case nil, fixed:
		return true
	case []any:
		return len(v) == 0
	case map[string]any:
		return isEmpty(v["keys"])
	}
	return false
}

func (p *planner) fillVariant(id int, value any, at place) (*planned, error) {
	if _, isFixed := value.(fixed); value != nil && !isFixed {
		return nil, inColumn(at.name, errBadStandIn())
	}
	result := &planned{element: variantElement()}
	// An object with no fields, and the dictionary of no names that goes with it.
	for _, part := range []struct{ name, value string }{{"metadata", "\x01\x00\x00"}, {"value", "\x02\x00\x00"}} {
		filling := *at.filling
		if value != nil {
			filling.value = []byte(part.value)
		}
		p.addLeaf(&leaf{form: form{physical: format.ByteArray}, filler: &filling}, id, at.enter(part.name, format.Required))
		result.children = append(result.children, &planned{element: schemaElement{
			Name: part.name, Type: thrift.New(format.ByteArray), Repetition: thrift.New(format.Required),
		}})
	}
	return result, nil
}
