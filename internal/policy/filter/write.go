package filter

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// AppendJSON appends e as the protocol's Predicate, with references by field id.
func AppendJSON(out []byte, e *model.Expr) []byte {
	switch e.Op {
	case model.True, model.False:
		return append(out, e.Op...)
	case model.And, model.Or:
		return appendPairs(out, e.Op, e.Children)
	case model.Not:
		return append(AppendJSON(append(out, `{"type":"not","child":`...), e.Children[0]), '}')
	case model.IsNull, model.NotNull, model.IsNaN, model.NotNaN:
		return fmt.Appendf(out, `{"type":"%s","child":{"type":"reference","id":%d}}`, e.Op, e.FieldID)
	case model.In, model.NotIn:
		out = fmt.Appendf(out, `{"type":"%s","child":{"type":"reference","id":%d},"values":[`, e.Op, e.FieldID)
		for i, v := range e.Values {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendLiteral(out, e.Type, v)
		}
		return append(out, "]}"...)
	}
	out = fmt.Appendf(out, `{"type":"%s","left":{"type":"reference","id":%d},"right":{"type":"literal","value":`, e.Op, e.FieldID)
	return append(appendLiteral(out, e.Type, e.Values[0]), "}}"...)
}

// appendPairs writes a balanced tree, since readers limit how deeply JSON may nest.
func appendPairs(out []byte, op model.Operator, operands []*model.Expr) []byte {
	if len(operands) == 1 {
		return AppendJSON(out, operands[0])
	}
	half := len(operands) / 2
	out = appendPairs(fmt.Appendf(out, `{"type":"%s","left":`, op), op, operands[:half])
	return append(appendPairs(append(out, `,"right":`...), op, operands[half:]), '}')
}

func appendLiteral(out []byte, typ string, l iceberg.Literal) []byte {
	value, quoted := literalText(typ, l)
	if !quoted {
		return append(out, value...)
	}
	encoded, _ := json.Marshal(value) // A string always encodes.
	return append(out, encoded...)
}

// literalText spells l as the protocol does, and reports whether JSON quotes it.
func literalText(typ string, l iceberg.Literal) (value string, quoted bool) {
	zone := ""
	if strings.HasPrefix(typ, "timestamptz") {
		zone = "+00:00"
	}
	switch l := l.(type) {
	case iceberg.BoolLiteral, iceberg.Int32Literal, iceberg.Int64Literal:
		return l.String(), false
	case iceberg.Float32Literal, iceberg.Float64Literal:
		// A float is written as the double that equals it, so no reader rounds it differently.
		f, _ := floatOf(l)
		if value = strconv.FormatFloat(f, 'g', -1, 64); !strings.ContainsAny(value, ".e") {
			value += ".0"
		}
		return value, false
	case iceberg.DecimalLiteral:
		return decimalText(l), true
	case iceberg.DateLiteral:
		return time.Unix(0, 0).UTC().AddDate(0, 0, int(l)).Format(time.DateOnly), true
	case iceberg.TimeLiteral:
		return time.UnixMicro(int64(l)).UTC().Format("15:04:05.000000"), true
	case iceberg.TimestampLiteral:
		return time.UnixMicro(int64(l)).UTC().Format("2006-01-02T15:04:05.000000") + zone, true
	case iceberg.TimestampNsLiteral:
		return time.Unix(0, int64(l)).UTC().Format("2006-01-02T15:04:05.000000000") + zone, true
	case iceberg.BinaryLiteral:
		return fmt.Sprintf("%X", []byte(l)), true
	case iceberg.FixedLiteral:
		return fmt.Sprintf("%X", []byte(l)), true
	}
	return l.String(), true
}

func decimalText(l iceberg.DecimalLiteral) string {
	digits, negative := strings.CutPrefix(l.Val.BigInt().String(), "-")
	if l.Scale > 0 {
		digits = strings.Repeat("0", max(0, l.Scale+1-len(digits))) + digits
		digits = digits[:len(digits)-l.Scale] + "." + digits[len(digits)-l.Scale:]
	}
	if negative {
		return "-" + digits
	}
	return digits
}

// Format writes e for people, as SQL. It leaves out the null
// guards that SQL implies, and sorts conditions, so that their order makes no difference.
func Format(e *model.Expr, columns *model.Columns) string {
	return formatter{columns}.format(e, nil, false)
}

type formatter struct{ columns *model.Columns }

// format writes e. notNull lists the fields that an enclosing AND has shown not to be null.
func (f formatter) format(e *model.Expr, notNull []int, nested bool) string {
	switch e.Op {
	case model.True, model.False:
		return strings.ToUpper(string(e.Op))
	case model.Not:
		return "(" + f.format(e.Children[0], nil, false) + ") IS NOT TRUE"
	case model.And, model.Or:
		var shown []*model.Expr
		for i, child := range e.Children {
			if e.Op == model.And && child.Op == model.NotNull {
				notNull = append(slices.Clip(notNull), child.FieldID)
				if i+1 < len(e.Children) && comparesOnly(e.Children[i+1], child.FieldID) {
					continue
				}
			}
			shown = append(shown, child)
		}
		parts := make([]string, len(shown))
		for i, child := range shown {
			parts[i] = f.format(child, notNull, nested || len(shown) > 1)
		}
		slices.Sort(parts)
		parts = slices.Compact(parts)
		joined := strings.Join(parts, " "+strings.ToUpper(string(e.Op))+" ")
		if nested && len(parts) > 1 {
			return "(" + joined + ")"
		}
		return joined
	}
	name, test := f.name(e.FieldID), f.test(e)
	trueOfNull := e.Op == model.NotEq || e.Op == model.NotIn || e.Op == model.NotStartsWith || e.Op == model.NotNaN
	if trueOfNull && !slices.Contains(notNull, e.FieldID) {
		return "(" + name + " IS NULL OR " + test + ")"
	}
	return test
}

// comparesOnly reports whether e is, in SQL, never true when the field is null.
func comparesOnly(e *model.Expr, fieldID int) bool {
	if e.Op == model.And || e.Op == model.Or {
		return !slices.ContainsFunc(e.Children, func(child *model.Expr) bool { return !comparesOnly(child, fieldID) })
	}
	return e.Type != "" && e.FieldID == fieldID && e.Op != model.IsNull && e.Op != model.NotNull
}

func (f formatter) test(e *model.Expr) string {
	values := make([]string, len(e.Values))
	for i, l := range e.Values {
		value, quoted := literalText(e.Type, l)
		switch {
		case e.Type == "binary" || strings.HasPrefix(e.Type, "fixed"):
			value = "X'" + value + "'"
		case quoted && !strings.HasPrefix(e.Type, "decimal"):
			value = "'" + strings.ReplaceAll(value, "'", "''") + "'"
		}
		values[i] = value
	}
	form := map[model.Operator]string{
		model.IsNull: "%s IS NULL%s", model.NotNull: "%s IS NOT NULL%s", model.IsNaN: "isnan(%s%s)", model.NotNaN: "NOT isnan(%s%s)",
		model.Eq: "%s = %s", model.NotEq: "%s <> %s", model.Lt: "%s < %s", model.LtEq: "%s <= %s", model.Gt: "%s > %s", model.GtEq: "%s >= %s",
		model.In: "%s IN (%s)", model.NotIn: "%s NOT IN (%s)",
		model.StartsWith: "starts_with(%s, %s)", model.NotStartsWith: "NOT starts_with(%s, %s)",
	}[e.Op]
	return fmt.Sprintf(form, f.name(e.FieldID), strings.Join(values, ", "))
}

func (f formatter) name(id int) string {
	var names []string
	for field := f.columns.ByID[id]; field != nil; field = field.Parent {
		name := field.Name
		if isKeyword(name) || !plainName.MatchString(name) {
			name = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
		}
		names = append(names, name)
	}
	slices.Reverse(names)
	return strings.Join(names, ".")
}
