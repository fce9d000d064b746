package mask

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
)

// encodeValue gives a Go value, such as a literal's, in a table's form. It accepts the
// types from which the table's was promoted, and what manifests store for it.
func encodeValue(value any, to form) ([]byte, bool) {
	from, stored := to, []byte{}
	whole := func(n int64, k kind, unit time.Duration) {
		from, _ = standardForm(iceberg.Int64Type{})
		from.kind, from.unit, stored = k, unit, appendInteger(nil, n, 8)
	}
	number := func(n int64) {
		if whole(n, kindInteger, 0); to.unit != 0 {
			from.kind, from.unit = to.kind, to.unit
		}
	}
	switch v := value.(type) {
	case iceberg.Literal:
		return encodeValue(v.Any(), to)
	case bool:
		if v {
			return []byte{1}, to.kind == kindBoolean
		}
		return []byte{0}, to.kind == kindBoolean
	case int:
		number(int64(v))
	case int32:
		if number(int64(v)); to.kind == kindTimestamp { // a date, before promotion
			from.unit = day
		}
	case int64:
		number(v)
	case float32:
		return appendFloat(nil, float64(v), to.width), to.kind == kindFloat
	case float64:
		return appendFloat(nil, v, to.width), to.kind == kindFloat
	case iceberg.Date:
		whole(int64(v), kindDate, day)
	case iceberg.Time:
		whole(int64(v), kindTime, time.Microsecond)
	case iceberg.Timestamp:
		whole(int64(v), kindTimestamp, time.Microsecond)
	case iceberg.TimestampNano:
		whole(int64(v), kindTimestamp, time.Nanosecond)
	case iceberg.Decimal:
		if to.kind != kindDecimal || v.Scale != to.scale {
			return nil, false
		}
		return appendDecimal(nil, binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(v.Val.HighBits())), v.Val.LowBits()), to)
	case string:
		return append(stored, v...), to.kind == kindString
	case uuid.UUID:
		return v[:], to.kind == kindUUID
	case []byte:
		return append(stored, v...), to.kind >= kindString && (to.width == 0 || to.width == len(v))
	default:
		return nil, false
	}
	convert, ok := conversionBetween(from, to)
	if !ok || convert == nil {
		return stored, ok
	}
	return convert(nil, stored)
}

// encodeDefault gives a default value, as table metadata spells it, in a table's form.
func encodeDefault(value any, to form) ([]byte, bool) {
	switch v := value.(type) {
	case json.Number:
		return parseDefault(v.String(), to)
	case string:
		return parseDefault(v, to)
	case float64:
		if to.kind != kindFloat {
			// Beyond this, decoding the JSON may have rounded the number.
			encoded, ok := parseDefault(strconv.FormatFloat(v, 'f', -1, 64), to)
			return encoded, ok && math.Abs(v) < 1<<53
		}
	}
	return encodeValue(value, to)
}

func parseDefault(text string, to form) ([]byte, bool) {
	var (
		value any = text
		err   error
	)
	switch to.kind {
	case kindInteger:
		value, err = strconv.ParseInt(text, 10, 64)
	case kindFloat:
		value, err = strconv.ParseFloat(text, to.width*8)
	case kindDecimal:
		return parseDecimal(text, to)
	case kindDate, kindTime, kindTimestamp:
		if value, err = strconv.ParseInt(text, 10, 64); err != nil { // iceberg-go writes the ticks
			return parseInstant(text, to)
		}
	case kindUUID:
		value, err = uuid.Parse(text)
	case kindBinary:
		value, err = hex.DecodeString(text)
	}
	if err != nil {
		return nil, false
	}
	return encodeValue(value, to)
}

func parseDecimal(text string, to form) ([]byte, bool) {
	if f, err := strconv.ParseFloat(text, 64); err != nil || f != 0 && math.Abs(f) < 1e-40 {
		return nil, false // big.Rat would work out any exponent
	}
	number, ok := new(big.Rat).SetString(text)
	if !ok {
		return nil, false
	}
	number.Mul(number, new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(to.scale)), nil)))
	if !number.IsInt() || number.Num().BitLen() > 127 {
		return nil, false
	}
	complement := new(big.Int).Mod(number.Num(), new(big.Int).Lsh(big.NewInt(1), 128))
	return appendDecimal(nil, complement.FillBytes(make([]byte, 16)), to)
}

func parseInstant(text string, to form) ([]byte, bool) {
	if to.kind == kindTime {
		text = "1970-01-01T" + text
	}
	// Java leaves out seconds that are zero.
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			ticks, ok := rescale(t.Unix(), time.Second, to.unit)
			return appendInteger(nil, ticks+int64(t.Nanosecond())/int64(to.unit), to.width), ok
		}
	}
	return nil, false
}
