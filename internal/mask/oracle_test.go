package mask

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// This file applies restrictions to records, one at a time, as the protocol words them.

func maskRecord(fields []iceberg.NestedField, row record, masks map[int]model.Action) record {
	out := record{}
	for _, f := range fields {
		out[f.ID] = maskValue(f, row[f.ID], masks)
	}
	return out
}

func maskValue(f iceberg.NestedField, v any, masks map[int]model.Action) any {
	action := masks[f.ID]
	switch {
	case action == model.MaskToFixedValue:
		return fixedOf(f.Type)
	case action == model.ReplaceWithNull || v == nil:
		return nil
	case action != "":
		return applyAction(action, f.Type.String(), v)
	}
	switch t := f.Type.(type) {
	case *iceberg.StructType:
		return maskRecord(t.FieldList, v.(record), masks)
	case *iceberg.ListType:
		out := []any{}
		for _, element := range v.([]any) {
			out = append(out, maskValue(t.ElementField(), element, masks))
		}
		return out
	case *iceberg.MapType:
		out := pairs{}
		for _, pair := range v.(pairs) {
			out = append(out, [2]any{pair[0], maskValue(t.ValueField(), pair[1], masks)})
		}
		return out
	}
	return v
}

func fixedOf(t iceberg.Type) any {
	switch t := t.(type) {
	case *iceberg.StructType:
		out := record{}
		for _, f := range t.FieldList {
			out[f.ID] = fixedOf(f.Type)
		}
		return out
	case *iceberg.ListType:
		return []any{}
	case *iceberg.MapType:
		return pairs{}
	case iceberg.BooleanType:
		return false
	case iceberg.Float32Type, iceberg.Float64Type:
		return 0.0
	case iceberg.DecimalType:
		return new(big.Int)
	case iceberg.StringType:
		return "XXXXXXXX"
	case iceberg.BinaryType:
		return ""
	case iceberg.UUIDType:
		return strings.Repeat("\x00", 16)
	case iceberg.FixedType:
		return strings.Repeat("\x00", t.Len())
	}
	return int64(0)
}

func applyAction(action model.Action, typ string, v any) any {
	switch action {
	case model.MaskAlphanum, model.ShowFirst4, model.ShowLast4:
		runes := []rune(v.(string))
		for i, r := range runes {
			switch {
			case action == model.ShowFirst4 && i < 4, action == model.ShowLast4 && i >= len(runes)-4, strings.ContainsRune("(),.-@", r):
			case r >= '0' && r <= '9':
				runes[i] = 'n'
			default:
				runes[i] = 'x'
			}
		}
		return string(runes)
	case model.TruncateToYear, model.TruncateToMonth:
		year, month, _ := toTime(typ, v.(int64)).Date()
		if action == model.TruncateToYear {
			month = time.January
		}
		return fromTime(typ, time.Date(year, month, 1, 0, 0, 0, 0, time.UTC))
	}
	var in []byte
	switch typ {
	case "int":
		in = binary.LittleEndian.AppendUint32(nil, uint32(v.(int64)))
	case "long":
		in = binary.LittleEndian.AppendUint64(nil, uint64(v.(int64)))
	default:
		in = []byte(v.(string))
	}
	h := sha256.New()
	switch action {
	case model.KeyedHash:
		h = hmac.New(sha256.New, []byte(testKey))
	case model.SHA256QueryLocal:
		in = append([]byte(testSalt), in...)
	}
	h.Write(in)
	digest := h.Sum(nil)
	return map[string]any{
		"int": int64(int32(binary.LittleEndian.Uint32(digest))), "long": int64(binary.LittleEndian.Uint64(digest)),
		"string": fmt.Sprintf("%x", digest), "binary": string(digest),
	}[typ]
}

func toTime(typ string, ticks int64) time.Time {
	switch {
	case typ == "date":
		return time.Unix(ticks*86400, 0).UTC()
	case strings.HasSuffix(typ, "_ns"):
		return time.Unix(0, ticks).UTC()
	}
	return time.UnixMicro(ticks).UTC()
}

func fromTime(typ string, t time.Time) int64 {
	switch {
	case typ == "date":
		return t.Unix() / 86400
	case strings.HasSuffix(typ, "_ns"):
		return t.UnixNano()
	}
	return t.UnixMicro()
}

// lookup finds a field through structs.
func lookup(row record, id int) any {
	if v, ok := row[id]; ok {
		return v
	}
	for _, v := range row {
		if inner, ok := v.(record); ok {
			if found := lookup(inner, id); found != nil {
				return found
			}
		}
	}
	return nil
}

func isNaN(v any) bool { f, ok := v.(float64); return ok && math.IsNaN(f) }

func compareValues(a, b any) int {
	switch a := a.(type) {
	case bool:
		return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) // false before true
	case int64:
		return cmp.Compare(a, b.(int64))
	case float64:
		return cmp.Compare(a, b.(float64))
	case string:
		return cmp.Compare(a, b.(string))
	}
	return a.(*big.Int).Cmp(b.(*big.Int))
}

func toLiteral(t iceberg.Type, v any) iceberg.Literal {
	if v == nil {
		return nil
	}
	switch t := t.(type) {
	case iceberg.BooleanType:
		return iceberg.BoolLiteral(v.(bool))
	case iceberg.Int32Type:
		return iceberg.Int32Literal(v.(int64))
	case iceberg.Int64Type:
		return iceberg.Int64Literal(v.(int64))
	case iceberg.Float32Type:
		return iceberg.Float32Literal(v.(float64))
	case iceberg.Float64Type:
		return iceberg.Float64Literal(v.(float64))
	case iceberg.DateType:
		return iceberg.DateLiteral(v.(int64))
	case iceberg.TimeType:
		return iceberg.TimeLiteral(v.(int64))
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return iceberg.TimestampLiteral(v.(int64))
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return iceberg.TimestampNsLiteral(v.(int64))
	case iceberg.StringType:
		return iceberg.StringLiteral(v.(string))
	case iceberg.UUIDType:
		return iceberg.UUIDLiteral([]byte(v.(string)))
	case iceberg.FixedType:
		return iceberg.FixedLiteral(v.(string))
	case iceberg.DecimalType:
		return iceberg.DecimalLiteral{Val: decimal128.FromBigInt(v.(*big.Int)), Scale: t.Scale()}
	}
	return iceberg.BinaryLiteral(v.(string))
}

// A condition is a filter and, apart from it, what it means.
type condition struct {
	expr  *model.Expr
	holds func(record) bool
}

func comparison(op model.Operator, f iceberg.NestedField, operands ...any) condition {
	expr := &model.Expr{Op: op, FieldID: f.ID}
	for _, v := range operands {
		expr.Values = append(expr.Values, toLiteral(f.Type, v))
	}
	return condition{expr, func(row record) bool {
		v := lookup(row, f.ID)
		ordinary := v != nil && !isNaN(v)
		in := ordinary && slices.ContainsFunc(operands, func(o any) bool { return compareValues(v, o) == 0 })
		less := ordinary && len(operands) > 0 && compareValues(v, operands[0]) < 0
		text, isText := v.(string)
		starts := isText && len(operands) > 0 && strings.HasPrefix(text, operands[0].(string))
		return map[model.Operator]bool{
			model.IsNull: v == nil, model.NotNull: v != nil, model.IsNaN: isNaN(v), model.NotNaN: !isNaN(v),
			model.Eq: in, model.NotEq: !in, model.In: in, model.NotIn: !in,
			model.Lt: less, model.LtEq: less || in, model.Gt: ordinary && !less && !in, model.GtEq: ordinary && !less,
			model.StartsWith: starts, model.NotStartsWith: !starts,
		}[op]
	}}
}

func combine(op model.Operator, a, b condition) condition {
	if op == model.Not {
		return condition{&model.Expr{Op: op, Children: []*model.Expr{a.expr}}, func(row record) bool { return !a.holds(row) }}
	}
	return condition{&model.Expr{Op: op, Children: []*model.Expr{a.expr, b.expr}}, func(row record) bool {
		if op == model.And {
			return a.holds(row) && b.holds(row)
		}
		return a.holds(row) || b.holds(row)
	}}
}
