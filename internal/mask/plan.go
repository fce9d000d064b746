package mask

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/bergway/bergway/internal/model"
)

// A leaf is one column of the output, and says where its entries come from.
type leaf struct {
	// id is the field's. The columns inside a variant share the variant's.
	id int
	// name is the field's path in the table, and path is the column's in the output.
	name     string
	path     []string
	form     form
	def, rep uint8

	// source is the column that has the values. They are converted, and then masked.
	source  *node
	convert conversion
	action  model.Action
	// promote is set if the output keeps a form from which the table's was promoted.
	promote conversion

	// filler takes the place of a source.
	filler *filler
}

// A planned field is a part of the output's schema.
type planned struct {
	element  schemaElement
	children []*planned
}

// A place is where a field goes in the output.
type place struct {
	name     string
	path     []string
	def, rep uint8
	// parent is the group of the source that corresponds to the field's parent.
	parent *node
	// filling is set inside a field that takes nothing from the source.
	filling *filler
}

func (at place) enter(name string, repetition format.FieldRepetitionType) place {
	at.path = append(slices.Clip(at.path), name)
	if repetition != format.Required {
		at.def++
	}
	if repetition == format.Repeated {
		at.rep++
	}
	return at
}

// A planner lays the table's schema over a file's. It starts from the table's, so a
// column that the table does not know has no way into the output.
//
// A field that comes from the source stays as optional as it is there. Its levels
// then mean the same in both files, also where a legacy list becomes a standard one.
type planner struct {
	file      *sourceFile
	constants map[int]iceberg.Literal
	secrets   secrets
	masks     map[int]model.Action
	// only, if set, are the fields to read in the table's own form, for comparing.
	only map[int]bool
	// hidesRows is set if some rows of the table are not for the reader to see.
	hidesRows bool

	leaves []*leaf
}

// plan returns the output's schema, and leaves its columns in p.leaves.
func (p *planner) plan(schema *iceberg.Schema, mapping iceberg.NameMapping) ([]schemaElement, error) {
	if !p.file.hasIDs && mapping == nil {
		return nil, cannotMask("it has no field ids, and the table has no name mapping")
	}
	fields, err := p.structFields(schema.Fields(), p.file.root, mapping, place{})
	if err != nil {
		return nil, err
	}
	root := &planned{element: schemaElement{Name: "table"}, children: fields}
	return root.flatten(nil), nil
}

func (f *planned) flatten(into []schemaElement) []schemaElement {
	if !f.element.Type.Valid {
		f.element.NumChildren = thrift.New(int32(len(f.children)))
	}
	into = append(into, f.element)
	for _, child := range f.children {
		into = child.flatten(into)
	}
	return into
}

func (p *planner) structFields(fields []iceberg.NestedField, group *node, mapping []iceberg.MappedField, at place) ([]*planned, error) {
	stored := map[int]*node{}
	for _, child := range group.children {
		id, ok := int(child.FieldID.V), child.FieldID.Valid
		if !p.file.hasIDs {
			if entry := mapped(mapping, child.Name); entry.FieldID != nil {
				id, ok = *entry.FieldID, true
			}
		}
		if !ok {
			continue
		}
		if stored[id] != nil {
			return nil, corrupt("two of its columns have the field id %d", id)
		}
		stored[id] = child
	}
	at.parent = group
	return eachField(fields, func(field iceberg.NestedField, name string) (*planned, error) {
		var inner []iceberg.MappedField
		if source := stored[field.ID]; source != nil && !p.file.hasIDs {
			inner = mapped(mapping, source.Name).Fields
		}
		return p.field(field, name, stored[field.ID], inner, at)
	})
}

func mapped(mapping []iceberg.MappedField, name string) iceberg.MappedField {
	for _, entry := range mapping {
		if slices.Contains(entry.Names, name) {
			return entry
		}
	}
	return iceberg.MappedField{}
}

// eachField plans the fields of a struct under names that every reader can tell apart.
func eachField(fields []iceberg.NestedField, plan func(field iceberg.NestedField, name string) (*planned, error)) ([]*planned, error) {
	var all []*planned
	taken := map[string]bool{}
	for _, field := range fields {
		name := plainName(field.Name)
		for taken[strings.ToLower(name)] {
			name = fmt.Sprintf("%s_%d", name, field.ID)
		}
		taken[strings.ToLower(name)] = true
		one, err := plan(field, name)
		if err != nil {
			return nil, err
		}
		if one != nil {
			all = append(all, one)
		}
	}
	return all, nil
}

// plainName escapes punctuation as Iceberg's writers do. Readers go by field id.
func plainName(name string) string {
	var plain strings.Builder
	for _, r := range name {
		if r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) {
			plain.WriteRune(r)
		} else {
			fmt.Fprintf(&plain, "_x%X", r)
		}
	}
	return plain.String()
}

// anyField reports whether the field or one inside it passes the test.
func anyField(field iceberg.NestedField, test func(iceberg.NestedField) bool) bool {
	if test(field) {
		return true
	}
	nested, ok := field.Type.(iceberg.NestedType)
	return ok && slices.ContainsFunc(nested.Fields(), func(f iceberg.NestedField) bool { return anyField(f, test) })
}

// wanted reports whether the field has a column in the output. The type unknown is
// never stored, and Parquet has no group without a column.
func (p *planner) wanted(field iceberg.NestedField) bool {
	if m, ok := field.Type.(*iceberg.MapType); ok && (!p.wanted(m.KeyField()) || !p.wanted(m.ValueField())) {
		return false
	}
	switch t := field.Type.(type) {
	case iceberg.UnknownType:
		return false
	case iceberg.NestedType:
		return slices.ContainsFunc(t.Fields(), p.wanted)
	}
	return p.only == nil || p.only[field.ID]
}

func repetitionOf(optional bool) format.FieldRepetitionType {
	if optional {
		return format.Optional
	}
	return format.Required
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

func (f *planned) as(id int, name string, repetition format.FieldRepetitionType) *planned {
	f.element.FieldID, f.element.Name, f.element.Repetition = thrift.New(int32(id)), name, thrift.New(repetition)
	return f
}

// field plans a field whose parent is in the source. source is nil if the field is not.
func (p *planner) field(field iceberg.NestedField, name string, source *node, mapping []iceberg.MappedField, at place) (*planned, error) {
	if !p.wanted(field) {
		return nil, nil
	}
	action := p.masks[field.ID]
	if source == nil || action == model.ReplaceWithNull || action == model.MaskToFixedValue {
		return p.fill(field, name, p.standIn(field), at)
	}
	if _, alwaysNull := source.Logical.Value.(*format.NullType); alwaysNull && !source.repeated {
		return p.fill(field, name, nil, at)
	}
	repetition := repetitionOf(source.optional)
	at = at.enter(name, repetition)
	at.name = join(at.name, field.Name)

	var (
		result *planned
		err    error
	)
	_, primitive := standardForm(field.Type)
	_, list := field.Type.(*iceberg.ListType)
	if action != "" && !primitive {
		return nil, inColumn(at.name, errUnfit(action))
	}
	if source.repeated && !list || source.isGroup() == primitive && !source.repeated {
		return nil, errMismatch(at)
	}
	switch t := field.Type.(type) {
	case *iceberg.StructType:
		if isCollection(source) {
			return nil, errMismatch(at)
		}
		result = new(planned)
		result.children, err = p.structFields(t.FieldList, source, mapping, at)
	case *iceberg.ListType:
		result, err = p.list(t, source, mapping, at)
	case *iceberg.MapType:
		result, err = p.keyValues(t, source, mapping, at)
	case iceberg.VariantType:
		result, err = p.variant(field.ID, source, at)
	default:
		result, err = p.primitive(field, source, at)
	}
	if err != nil {
		return nil, err
	}
	return result.as(field.ID, name, repetition), nil
}

func errMismatch(at place) error {
	return inColumn(at.name, cannotMask("its type is not the table's, nor one that can be promoted to it"))
}

func isCollection(n *node) bool {
	switch n.Logical.Value.(type) {
	case *format.ListType, *format.MapType:
		return true
	}
	return n.Converted.Valid && (n.Converted.V == deprecated.List || n.Converted.V == deprecated.Map)
}

func (p *planner) primitive(field iceberg.NestedField, source *node, at place) (*planned, error) {
	table, ok := standardForm(field.Type)
	if !ok {
		return nil, errUnknownType(field, at)
	}
	stored := storedForm(source.schemaElement, table)
	l := &leaf{form: table, source: source, action: p.masks[field.ID]}
	if l.convert, ok = conversionBetween(stored, table); !ok {
		return nil, errMismatch(at)
	}
	if l.action != "" {
		if _, err := p.secrets.masker(l.action, table); err != nil {
			return nil, inColumn(at.name, err)
		}
	} else if p.only == nil && stored.servesAs(table) {
		l.form, l.convert, l.promote = stored, nil, l.convert
	}
	p.addLeaf(l, field.ID, at)
	return &planned{element: l.form.element(field.Type)}, nil
}

func errUnknownType(field iceberg.NestedField, at place) error {
	return inColumn(at.name, cannotMask("the type %s is not supported", field.Type))
}

func (p *planner) addLeaf(l *leaf, id int, at place) {
	l.id, l.name, l.path, l.def, l.rep = id, at.name, at.path, at.def, at.rep
	p.leaves = append(p.leaves, l)
}
