package scan

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
)

// A Value is a partition value or a bound, in a form that type promotion leaves alone:
// nil, a bool, an int64 (dates and times too), a float64, a string (of any bytes), or
// the *big.Int that is a decimal without its point.
type Value = any

// valueOf converts one of iceberg-go's literals or partition values.
func valueOf(v any) (Value, error) {
	switch d := v.(type) {
	case nil:
		return nil, nil
	case iceberg.DecimalLiteral:
		return d.Val.BigInt(), nil
	}
	switch r := reflect.ValueOf(v); {
	case r.CanInt():
		return r.Int(), nil
	case r.CanFloat():
		return r.Float(), nil
	case r.Kind() == reflect.Bool:
		return r.Bool(), nil
	case r.Kind() == reflect.String:
		return r.String(), nil
	case (r.Kind() == reflect.Slice || r.Kind() == reflect.Array) && r.Type().Elem().Kind() == reflect.Uint8:
		raw := make([]byte, r.Len())
		reflect.Copy(reflect.ValueOf(raw), r)
		return string(raw), nil
	}
	return nil, fmt.Errorf("a value of type %T is not known", v)
}

// Compare orders two values. ok is false if either is null or NaN, or they differ in kind.
func Compare(a, b Value) (order int, ok bool) {
	switch x := a.(type) {
	case bool:
		y, ok := b.(bool)
		return cmp.Compare(strconv.FormatBool(x), strconv.FormatBool(y)), ok
	case int64:
		y, ok := b.(int64)
		return cmp.Compare(x, y), ok
	case float64:
		y, ok := b.(float64)
		return cmp.Compare(x, y), ok && !math.IsNaN(x) && !math.IsNaN(y)
	case string:
		y, ok := b.(string)
		return cmp.Compare(x, y), ok
	case *big.Int:
		if y, ok := b.(*big.Int); ok {
			return x.Cmp(y), true
		}
	}
	return 0, false
}

// less reports whether a is known to come before b.
func less(a, b Value) bool {
	order, ok := Compare(a, b)
	return ok && order < 0
}

// decodeBound reads a bound, which may have been written before its column was promoted.
// It is nil if there is none that can be relied on.
func decodeBound(t iceberg.Type, raw []byte) Value {
	if raw == nil {
		return nil
	}
	switch t.(type) {
	case nil, iceberg.UUIDType: // writers disagree on the order of UUIDs
		return nil
	case iceberg.StringType, iceberg.BinaryType, iceberg.FixedType:
		return string(raw)
	case iceberg.Int64Type:
		if len(raw) == 4 {
			t = iceberg.Int32Type{}
		}
	case iceberg.Float64Type:
		if len(raw) == 4 {
			t = iceberg.Float32Type{}
		}
	}
	literal, err := iceberg.LiteralFromBytes(t, raw)
	if err != nil || len(raw) == 0 {
		return nil
	}
	value, _ := valueOf(literal)
	return value
}

// Binary returns a value in Iceberg's binary form for the type t, and nil for null.
func Binary(t iceberg.Type, v Value) []byte {
	switch x := v.(type) {
	case bool:
		if x {
			return []byte{1}
		}
		return []byte{0}
	case int64:
		if t.Equals(iceberg.Int32Type{}) || t.Equals(iceberg.DateType{}) {
			return binary.LittleEndian.AppendUint32(nil, uint32(x))
		}
		return binary.LittleEndian.AppendUint64(nil, uint64(x))
	case float64:
		if t.Equals(iceberg.Float32Type{}) {
			return binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(x)))
		}
		return binary.LittleEndian.AppendUint64(nil, math.Float64bits(x))
	case string:
		return append([]byte{}, x...)
	case *big.Int:
		if x.Sign() < 0 {
			return TwosComplement(x, new(big.Int).Not(x).BitLen()/8+1)
		}
		return TwosComplement(x, x.BitLen()/8+1)
	}
	return nil
}

// TwosComplement returns the lowest size bytes of x, the most significant first.
func TwosComplement(x *big.Int, size int) []byte {
	modulus := new(big.Int).Lsh(big.NewInt(1), uint(8*size))
	return new(big.Int).Mod(x, modulus).FillBytes(make([]byte, size))
}

// JSON returns a value of the type t as the protocol writes it.
func JSON(t iceberg.Type, v Value) any {
	const micros, nanos, utc = "2006-01-02T15:04:05.000000", "2006-01-02T15:04:05.000000000", "+00:00"
	switch x := v.(type) {
	case int64:
		switch t.(type) {
		case iceberg.DateType:
			return time.Unix(x*24*60*60, 0).UTC().Format(time.DateOnly)
		case iceberg.TimeType:
			return time.UnixMicro(x).UTC().Format("15:04:05.000000")
		case iceberg.TimestampType:
			return time.UnixMicro(x).UTC().Format(micros)
		case iceberg.TimestampTzType:
			return time.UnixMicro(x).UTC().Format(micros) + utc
		case iceberg.TimestampNsType:
			return time.Unix(0, x).UTC().Format(nanos)
		case iceberg.TimestampTzNsType:
			return time.Unix(0, x).UTC().Format(nanos) + utc
		}
	case float64:
		if math.IsNaN(x) || math.IsInf(x, 0) { // JSON has no number for these
			return strings.NewReplacer("+Inf", "Infinity", "-Inf", "-Infinity").Replace(fmt.Sprint(x))
		}
		return json.Number(strconv.FormatFloat(x, 'e', -1, 64)) // Java refuses a float that looks like an integer
	case string:
		switch t.(type) {
		case iceberg.UUIDType:
			if id, err := uuid.FromBytes([]byte(x)); err == nil {
				return id.String()
			}
		case iceberg.BinaryType, iceberg.FixedType:
			return strings.ToUpper(hex.EncodeToString([]byte(x)))
		}
	case *big.Int:
		if decimal, ok := t.(iceberg.DecimalType); ok {
			return new(big.Rat).SetFrac(x, powerOfTen(decimal.Scale())).FloatString(decimal.Scale())
		}
	}
	return v
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// parseJSON reads a literal of the type t. It is nil unless the reading is exact.
func parseJSON(t iceberg.Type, literal any) Value {
	text := fmt.Sprint(literal)
	switch t := t.(type) {
	case iceberg.BooleanType:
		if b, ok := literal.(bool); ok {
			return b
		}
	case iceberg.StringType:
		if s, ok := literal.(string); ok {
			return s
		}
	case iceberg.Int32Type:
		return valid(strconv.ParseInt(text, 10, 32))
	case iceberg.Int64Type:
		return valid(strconv.ParseInt(text, 10, 64))
	case iceberg.Float32Type:
		return valid(strconv.ParseFloat(text, 32))
	case iceberg.Float64Type:
		return valid(strconv.ParseFloat(text, 64))
	case iceberg.BinaryType, iceberg.FixedType:
		raw, err := hex.DecodeString(text)
		return valid(string(raw), err)
	case iceberg.UUIDType:
		id, err := uuid.Parse(text)
		return valid(string(id[:]), err)
	case iceberg.DecimalType:
		return parseDecimal(t, text)
	case iceberg.DateType, iceberg.TimeType, iceberg.TimestampType, iceberg.TimestampTzType,
		iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return parseTime(t, text)
	}
	return nil
}

func valid[T any](v T, err error) Value {
	if err != nil {
		return nil
	}
	return v
}

func parseDecimal(t iceberg.DecimalType, text string) Value {
	if strings.ContainsAny(text, "eEpP/") || len(text) > 80 { // an exponent could ask for any amount of memory
		return nil
	}
	r, ok := new(big.Rat).SetString(text)
	if !ok || !r.Mul(r, new(big.Rat).SetInt(powerOfTen(t.Scale()))).IsInt() || r.Num().CmpAbs(powerOfTen(t.Precision())) >= 0 {
		return nil
	}
	return r.Num()
}

// parseTime also takes a count of the type's units, which is how Java writes a literal
// that it has not yet bound.
func parseTime(t iceberg.Type, text string) Value {
	switch t.(type) {
	case iceberg.DateType:
		if at, err := time.Parse(time.DateOnly, text); err == nil {
			return at.Unix() / (24 * 60 * 60)
		}
		return valid(strconv.ParseInt(text, 10, 32))
	case iceberg.TimeType:
		if _, err := time.Parse(time.TimeOnly, text); err == nil {
			text = "1970-01-01T" + text
		}
	}
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		at, err = time.Parse(time.RFC3339Nano, text+"Z")
	}
	switch t.(type) {
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		if err != nil || !time.Unix(0, at.UnixNano()).Equal(at) {
			return nil
		}
		return at.UnixNano()
	}
	if err == nil && at.Nanosecond()%1000 == 0 {
		return at.UnixMicro()
	}
	return valid(strconv.ParseInt(text, 10, 64))
}
