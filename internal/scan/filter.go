package scan

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// Names finds columns as a client names them.
type Names struct {
	// Schema has the names, and Union the types.
	Schema, Union *Schema
	CaseSensitive bool
}

// Find returns the id of the field with a dotted name.
func (n Names) Find(name string) (id int, ok bool) {
	for _, exact := range []bool{true, false} {
		if found := find(n.Schema.Fields, name, exact); len(found) > 0 || n.CaseSensitive {
			if len(found) != 1 {
				break
			}
			return found[0], true
		}
	}
	return 0, false
}

func find(fields []*Field, name string, exact bool) (ids []int) {
	for _, field := range fields {
		if len(name) < len(field.Name) {
			continue
		}
		head, rest := name[:len(field.Name)], name[len(field.Name):]
		switch {
		case head != field.Name && (exact || !strings.EqualFold(head, field.Name)):
		case rest == "":
			ids = append(ids, field.ID)
		case rest[0] == '.':
			ids = append(ids, find(field.Type.Fields, rest[1:], exact)...)
		}
	}
	return ids
}

// ParseFilter reads a scan's filter for MayMatch. The client applies the filter again,
// so a part that is well formed but of no use in pruning becomes nil. So does a
// predicate on a column for which hidden is true. Errors quote no literal.
func (n Names) ParseFilter(raw json.RawMessage, hidden func(fieldID int) bool) (*model.Expr, error) {
	filter := decodeExactly(raw)
	if filter == nil {
		return nil, nil
	}
	return n.predicate(filter, hidden)
}

func (n Names) predicate(node any, hidden func(int) bool) (*model.Expr, error) {
	object, _ := node.(map[string]any)
	kind, _ := object["type"].(string)
	if constant, ok := node.(bool); ok {
		kind = strconv.FormatBool(constant)
	}
	e := &model.Expr{Op: model.Operator(kind)}
	var operands []any
	switch e.Op {
	case model.True, model.False:
	case model.Not:
		operands = []any{object["child"]}
	case model.And, model.Or:
		operands = []any{object["left"], object["right"]}
	case "":
		return nil, model.BadRequest("the filter has a part that is not a predicate")
	default:
		if opposite(e.Op) == "" {
			return nil, nil
		}
		return n.leaf(e, object, hidden)
	}
	for _, operand := range operands {
		child, err := n.predicate(operand, hidden)
		if err != nil {
			return nil, err
		}
		e.Children = append(e.Children, child)
	}
	return e, nil
}

func (n Names) leaf(e *model.Expr, object map[string]any, hidden func(int) bool) (*model.Expr, error) {
	var err error
	if e.FieldID, err = n.reference(object); err != nil {
		return nil, err
	}
	t := n.Union.Primitive(e.FieldID)
	if t == nil || !inStructs(n.Union.Fields, e.FieldID) || hidden(e.FieldID) {
		return nil, nil
	}
	var literals []any
	switch e.Op {
	case model.IsNull, model.NotNull, model.IsNaN, model.NotNaN:
	case model.In, model.NotIn:
		var ok bool
		if literals, ok = unwrap(object["values"], "literals", "values", t).([]any); !ok {
			return nil, nil
		}
	default:
		literal, ok := object["value"]
		if !ok {
			literal = object["right"]
		}
		literals = []any{literal}
	}
	for _, literal := range literals {
		value := parseJSON(t, unwrap(literal, "literal", "value", t))
		if _, ordered := Compare(value, value); !ordered {
			return nil, nil
		}
		converted, err := iceberg.LiteralFromBytes(t, Binary(t, value))
		if err != nil {
			return nil, nil
		}
		e.Values = append(e.Values, converted)
	}
	return e, nil
}

// reference returns the column that a predicate tests, or -1 if it tests something else.
func (n Names) reference(predicate map[string]any) (int, error) {
	name, named := predicate["term"].(string)
	for _, member := range []string{"term", "child", "left"} {
		reference, _ := predicate[member].(map[string]any)
		if reference["type"] != "reference" {
			continue
		}
		if id, err := strconv.Atoi(fmt.Sprint(reference["id"])); err == nil {
			return id, nil
		}
		if name, named = reference["name"].(string); !named {
			name, named = reference["term"].(string)
		}
	}
	if !named {
		return -1, nil
	}
	id, ok := n.Find(name)
	if !ok {
		return 0, model.BadRequest("the filter names the column %q, which the table does not have", name)
	}
	return id, nil
}

// unwrap returns the content of a literal object, unless it is of a type other than t.
func unwrap(node any, kind, member string, t iceberg.Type) any {
	object, ok := node.(map[string]any)
	if !ok {
		return node
	}
	stated, typed := object["data-type"].(string)
	if object["type"] != kind || typed && strings.ReplaceAll(stated, " ", "") != strings.ReplaceAll(t.String(), " ", "") {
		return nil
	}
	return object[member]
}

// inStructs reports whether a field is reached without passing through a list or a map.
func inStructs(fields []*Field, id int) bool {
	for _, field := range fields {
		if field.ID == id || field.Type.Name == "struct" && inStructs(field.Type.Fields, id) {
			return true
		}
	}
	return false
}
