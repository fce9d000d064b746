package mask

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/parquet-go/parquet-go/format"
)

// A conversion appends a value in another form to out. It fails if the value does not fit.
type conversion func(out, value []byte) ([]byte, bool)

// conversionBetween returns nil if the two forms store a value alike, and false if
// they are of different types.
func conversionBetween(from, to form) (conversion, bool) {
	switch {
	case from.kind != to.kind && (from.kind != kindDate || to.kind != kindTimestamp), from.scale != to.scale:
		return nil, false
	case from.physical == to.physical && from.width == to.width && from.unit == to.unit && from.unsigned == to.unsigned:
		return nil, true
	case from.kind == kindFloat:
		return func(out, v []byte) ([]byte, bool) { return appendFloat(out, readFloat(v), to.width), true }, from.width < to.width
	case from.kind == kindDecimal:
		return func(out, v []byte) ([]byte, bool) {
			var scratch [8]byte
			return appendDecimal(out, bigEndian(scratch[:0], v, from), to)
		}, true
	case from.physical == format.Int96:
		return func(out, v []byte) ([]byte, bool) {
			ticks, ok := int96Ticks(v, to.unit)
			return appendInteger(out, ticks, 8), ok
		}, true
	case from.kind >= kindString:
		return func(out, v []byte) ([]byte, bool) { return append(out, v...), to.width == 0 || len(v) == to.width }, true
	}
	return func(out, v []byte) ([]byte, bool) {
		n, ok := readInteger(v), true
		if from.unsigned && len(v) == 4 {
			n = int64(uint32(n))
		}
		if from.unit != to.unit {
			n, ok = rescale(n, from.unit, to.unit)
		}
		return appendInteger(out, n, to.width), ok && (n >= 0 || !from.unsigned) && (to.width == 8 || n == int64(int32(n)))
	}, true
}

// rescale rounds down.
func rescale(n int64, from, to time.Duration) (int64, bool) {
	if from < to {
		return floorDiv(n, int64(to/from)), true
	}
	factor := int64(from / to)
	return n * factor, n <= math.MaxInt64/factor && n >= math.MinInt64/factor
}

func floorDiv(n, by int64) int64 {
	if n%by < 0 {
		return n/by - 1
	}
	return n / by
}

// int96Ticks reads the old timestamp: nanoseconds of the day, and then a Julian day.
func int96Ticks(v []byte, unit time.Duration) (int64, bool) {
	const julianEpoch = 2440588
	midnight, ok := rescale(readInteger(v[8:])-julianEpoch, day, unit)
	since := floorDiv(readInteger(v[:8]), int64(unit))
	sum := midnight + since
	return sum, ok && (sum >= midnight) == (since >= 0)
}

// bigEndian returns a decimal's unscaled value in two's complement.
func bigEndian(scratch, v []byte, f form) []byte {
	if f.physical == format.Int32 || f.physical == format.Int64 {
		return binary.BigEndian.AppendUint64(scratch, uint64(readInteger(v)))
	}
	return v
}

// shortest drops the bytes that only repeat the sign.
func shortest(number []byte) []byte {
	for len(number) > 1 && number[0] == byte(int8(number[1])>>7) {
		number = number[1:]
	}
	return number
}

func appendDecimal(out, number []byte, to form) ([]byte, bool) {
	number = shortest(number)
	if len(number) == 0 || len(number) > to.width {
		return out, false
	}
	start := len(out)
	for range to.width - len(number) {
		out = append(out, byte(int8(number[0])>>7))
	}
	out = append(out, number...)
	if to.physical != format.FixedLenByteArray {
		slices.Reverse(out[start:])
	}
	return out, true
}

// convertAll replaces what out holds with the converted values of in.
func convertAll(out, in *values, width int, convert conversion) error {
	out.reset(width)
	for i := range in.len() {
		start := len(out.data)
		if width == 0 {
			out.data = append(out.data, 0, 0, 0, 0)
		}
		var ok bool
		if out.data, ok = convert(out.data, in.at(i)); !ok {
			return cannotMask("a value does not fit the table's type")
		}
		if width == 0 {
			if len(out.data) > 4*maxPage {
				return errHugePage()
			}
			binary.LittleEndian.PutUint32(out.data[start:], uint32(len(out.data)-start-lengthPrefix))
			out.ends = append(out.ends, uint32(len(out.data)))
		}
	}
	return nil
}
