package filter

import (
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
)

// A place is where a value lies among those that a column can hold.
type place struct {
	// exact is the value itself, if the column can hold it.
	exact iceberg.Literal
	// Otherwise floor is the column's greatest value below it, and nil if there is none.
	floor iceberg.Literal
}

// locate finds v among the values of the type typ. A float's place may be NaN or infinite.
func locate(typ string, v operand) (place, bool) {
	if steps, ok := stepsOf(typ); ok {
		return steps.locate(v)
	}
	var literal iceberg.Literal
	switch {
	case typ == "float" || typ == "double":
		return locateFloat(typ, v)
	case typ == "string" && v.kind == text && utf8.ValidString(v.text):
		literal = iceberg.StringLiteral(v.text)
	case typ == "boolean" && (v.kind == boolean || v.kind == text):
		if lower := strings.ToLower(v.text); lower == "true" || lower == "false" {
			literal = iceberg.BoolLiteral(lower == "true")
		}
	case typ == "uuid" && v.kind == text:
		if data, err := hex.DecodeString(strings.ReplaceAll(v.text, "-", "")); err == nil && len(data) == 16 {
			literal = iceberg.UUIDLiteral(data)
		}
	case typ == "binary" && v.kind == octets:
		literal = iceberg.BinaryLiteral(v.text)
	case v.kind == octets && typ == fmt.Sprintf("fixed[%d]", len(v.text)):
		literal = iceberg.FixedLiteral(v.text)
	}
	return place{exact: literal}, literal != nil
}

// locateFloat rounds v to the column's type, as SQL does, unless v is itself a double:
// then SQL widens the column, and v may fall between two of its values.
func locateFloat(typ string, v operand) (place, bool) {
	if v.kind != number && (v.kind != text || strings.ContainsAny(v.text, "xX_")) {
		return place{}, false
	}
	wide, err := strconv.ParseFloat(v.text, 64)
	if err != nil {
		return place{}, false
	}
	if typ == "double" {
		return place{exact: iceberg.Float64Literal(wide)}, true
	}
	const decimalDigits = 38
	digits := len(strings.Replace(strings.TrimLeft(v.text, "+-"), ".", "", 1))
	if v.kind == text || (!strings.ContainsAny(v.text, "eE") && digits <= decimalDigits) {
		narrow, err := strconv.ParseFloat(v.text, 32)
		return place{exact: iceberg.Float32Literal(narrow)}, err == nil
	}
	narrow := float32(max(-math.MaxFloat32, min(wide, math.MaxFloat32)))
	switch {
	case float64(narrow) == wide:
		return place{exact: iceberg.Float32Literal(narrow)}, true
	case float64(narrow) > wide:
		narrow = math.Nextafter32(narrow, float32(math.Inf(-1)))
	}
	return place{floor: iceberg.Float32Literal(narrow)}, true
}

// steps describes a type whose values are whole multiples of a unit.
type steps struct {
	kind     operandKind
	unit     *big.Rat
	min, max *big.Int
	zoned    bool
	literal  func(*big.Int) iceberg.Literal
}

func stepsOf(typ string) (steps, bool) {
	switch typ {
	case "int":
		return counted[iceberg.Int32Literal](number, 1, math.MinInt32, math.MaxInt32), true
	case "long":
		return counted[iceberg.Int64Literal](number, 1, math.MinInt64, math.MaxInt64), true
	case "date":
		return counted[iceberg.DateLiteral](instant, 24*time.Hour, math.MinInt32, math.MaxInt32), true
	case "time":
		return counted[iceberg.TimeLiteral](timeOfDay, time.Microsecond, 0, math.MaxInt64), true
	case "timestamp", "timestamptz":
		s := counted[iceberg.TimestampLiteral](instant, time.Microsecond, math.MinInt64, math.MaxInt64)
		s.zoned = typ == "timestamptz"
		return s, true
	case "timestamp_ns", "timestamptz_ns":
		s := counted[iceberg.TimestampNsLiteral](instant, time.Nanosecond, math.MinInt64, math.MaxInt64)
		s.zoned = typ == "timestamptz_ns"
		return s, true
	}
	if !strings.HasPrefix(typ, "decimal") {
		return steps{}, false
	}
	var precision, scale uint8
	_, err := fmt.Sscanf(strings.ReplaceAll(typ, " ", ""), "decimal(%d,%d)", &precision, &scale)
	if err != nil || precision > decimal128.MaxPrecision || scale > decimal128.MaxScale {
		return steps{}, false
	}
	greatest := new(big.Int).Sub(powerOfTen(int(precision)), big.NewInt(1))
	return steps{
		kind: number, unit: new(big.Rat).SetFrac(big.NewInt(1), powerOfTen(int(scale))),
		min: new(big.Int).Neg(greatest), max: greatest,
		literal: func(n *big.Int) iceberg.Literal {
			return iceberg.DecimalLiteral{Val: decimal128.FromBigInt(n), Scale: int(scale)}
		},
	}, true
}

func counted[L interface {
	~int32 | ~int64
	iceberg.Literal
}](kind operandKind, unit time.Duration, least, greatest int64) steps {
	return steps{
		kind: kind, unit: big.NewRat(int64(unit), 1), min: big.NewInt(least), max: big.NewInt(greatest),
		literal: func(n *big.Int) iceberg.Literal { return L(n.Int64()) },
	}
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// locate compares exactly. Text must be a value of the type: SQL dialects round it in
// different ways, and an attribute of 5.5 should not open the rows of 6.
func (s steps) locate(v operand) (place, bool) {
	amount := v.amount
	if v.kind == text {
		amount = s.read(v.text)
	} else if v.kind != s.kind {
		return place{}, false
	}
	if amount == nil {
		return place{}, false
	}
	count := new(big.Rat).Quo(amount, s.unit)
	floor := new(big.Int).Div(count.Num(), count.Denom())
	switch {
	case floor.Cmp(s.min) < 0:
		return place{}, v.kind != text
	case floor.Cmp(s.max) > 0:
		return place{floor: s.literal(s.max)}, v.kind != text
	case !count.IsInt():
		return place{floor: s.literal(floor)}, v.kind != text
	}
	return place{exact: s.literal(floor)}, true
}

func (s steps) read(value string) *big.Rat {
	switch s.kind {
	case number:
		return parseNumber(value)
	case timeOfDay:
		return parseTimeOfDay(value)
	}
	at, ok := parseInstant(value)
	if _, offset := at.Zone(); !ok || (offset != 0 && !s.zoned) {
		return nil
	}
	return nanosOf(at)
}
