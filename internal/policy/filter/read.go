package filter

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// Read binds the protocol's Predicate, decoded with [json.Decoder.UseNumber], and keeps
// its meaning. It refuses whatever it does not wholly understand. Errors hold no literal.
func Read(predicate any, columns *model.Columns) (*model.Expr, error) {
	if value, ok := predicate.(bool); ok {
		return constant(value), nil
	}
	object, _ := predicate.(map[string]any)
	kind, _ := object["type"].(string)
	switch op := model.Operator(kind); op {
	case model.True, model.False:
		return constant(op == model.True), only(object)
	case model.And, model.Or:
		left, err := Read(object["left"], columns)
		if err != nil {
			return nil, err
		}
		right, err := Read(object["right"], columns)
		if err != nil {
			return nil, err
		}
		return join(op, []*model.Expr{left, right}), only(object, "left", "right")
	case model.Not:
		child, err := Read(object["child"], columns)
		if err != nil {
			return nil, err
		}
		return &model.Expr{Op: op, Children: []*model.Expr{child}}, only(object, "child")
	case model.IsNull, model.NotNull, model.IsNaN, model.NotNaN:
		return readTest(op, object["child"], nil, columns, only(object, "child"))
	case model.In, model.NotIn:
		values, err := readList(object["values"])
		return readTest(op, object["child"], values, columns, errors.Join(err, only(object, "child", "values")))
	case model.Eq, model.NotEq, model.Lt, model.LtEq, model.Gt, model.GtEq, model.StartsWith, model.NotStartsWith:
		left, right := object["left"], object["right"]
		if mirror, ok := mirrored(op); ok && isReference(right) {
			op, left, right = mirror, right, left
		}
		return readTest(op, left, []any{right}, columns, only(object, "left", "right"))
	}
	return nil, fmt.Errorf("%.40q is not a known type of predicate", kind)
}

// only refuses members other than "type" and the given ones.
func only(object map[string]any, members ...string) error {
	for name := range object {
		if name != "type" && !slices.Contains(members, name) {
			return fmt.Errorf("the member %.40q is not understood in %.40q", name, object["type"])
		}
	}
	return nil
}

func isReference(v any) bool {
	object, _ := v.(map[string]any)
	return object["type"] == "reference"
}

func readList(v any) ([]any, error) {
	if list, ok := v.([]any); ok {
		return list, nil
	}
	object, _ := v.(map[string]any)
	bare, ok := object["values"].([]any)
	if !ok || object["type"] != "literals" {
		return nil, errors.New("a set has no list of values")
	}
	list := make([]any, len(bare))
	for i, value := range bare {
		list[i] = map[string]any{"type": "literal", "value": value, "data-type": object["data-type"]}
	}
	return list, only(object, "values", "data-type")
}

func readTest(op model.Operator, reference any, values []any, columns *model.Columns, malformed error) (*model.Expr, error) {
	object, _ := reference.(map[string]any)
	digits, _ := object["id"].(json.Number)
	id, err := strconv.Atoi(string(digits))
	if !isReference(reference) || err != nil {
		return nil, fmt.Errorf("%q does not test a column by its field id", op)
	}
	if err := errors.Join(malformed, only(object, "id")); err != nil {
		return nil, err
	}
	field := columns.ByID[id]
	if field == nil {
		return nil, fmt.Errorf("no schema has the field id %d", id)
	}
	if err := checkFilterable(field); err != nil {
		return nil, err
	}
	t := tester{field}
	if (op == model.IsNaN || op == model.NotNaN) && !t.floats() ||
		(op == model.StartsWith || op == model.NotStartsWith) && t.Type != "string" {
		return nil, fmt.Errorf("%q cannot test the column %q, of type %s", op, t.Path, t.Type)
	}
	e := t.expr(op)
	for _, value := range values {
		literal := readLiteral(t.Type, value)
		if f, _ := floatOf(literal); literal == nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return nil, fmt.Errorf("%q compares the column %q with something other than a value of type %s", op, t.Path, t.Type)
		}
		e.Values = append(e.Values, literal)
	}
	return e, nil
}

// readLiteral returns nil unless v is a value of the type typ.
func readLiteral(typ string, v any) iceberg.Literal {
	s, stepped := stepsOf(typ)
	exactNumber := stepped && s.kind == number
	if object, ok := v.(map[string]any); ok {
		if object["type"] != "literal" || only(object, "value", "data-type") != nil {
			return nil
		}
		if stated, ok := object["data-type"]; ok && stated != typ {
			name, _ := stated.(string)
			if other, ok := stepsOf(name); !ok || other.kind != number || !exactNumber {
				return nil
			}
		}
		v = object["value"]
	}
	o := operand{kind: text}
	switch v := v.(type) {
	case bool:
		o.kind, o.text = boolean, strconv.FormatBool(v)
	case json.Number:
		if !exactNumber && typ != "float" && typ != "double" {
			return nil
		}
		o.text = string(v)
	case string:
		o.text = v
		if typ == "binary" || strings.HasPrefix(typ, "fixed") {
			data, err := hex.DecodeString(v)
			if err != nil {
				return nil
			}
			o.kind, o.text = octets, string(data)
		}
	default:
		return nil
	}
	if p, ok := locate(typ, o); ok {
		return p.exact
	}
	return nil
}
