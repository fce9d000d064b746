package mask

import (
	"bytes"
	"math"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	// maxBound is the length of the longest value that is given whole as a bound.
	maxBound = 256
	// boundRunes is the length to which a manifest's bounds of strings are cut.
	boundRunes = 16
)

// bounds describe the values of a column in the output.
type bounds struct {
	// lower and upper are nil if there are no values. They leave NaN out.
	lower, upper []byte
	// unknown is set if there are values that they do not cover. loose is set if they
	// may not be values themselves.
	unknown, loose bool
	nans           int64
	nansKnown      bool
}

func (b *bounds) observe(v *values, f form) {
	n := v.len()
	switch {
	case n == 0:
	case f.kind == kindOpaque || f.kind == kindGeo:
		b.unknown = true
	case f.kind == kindFloat:
		lower, upper, nans := math.Inf(1), math.Inf(-1), 0
		for data := v.data; len(data) > 0; data = data[v.width:] {
			switch x := readFloat(data[:v.width]); {
			case x > lower && x < upper:
			case math.IsNaN(x):
				nans++
			default:
				lower, upper = min(lower, x), max(upper, x)
			}
		}
		if b.nans += int64(nans); nans < n {
			b.widen(appendFloat(nil, lower, v.width), appendFloat(nil, upper, v.width), f)
		}
	case f.physical == format.Int32 || f.physical == format.Int64:
		lower, upper := int64(math.MaxInt64), int64(math.MinInt64)
		for data := v.data; len(data) > 0; data = data[v.width:] {
			x := readInteger(data[:v.width])
			lower, upper = min(lower, x), max(upper, x)
		}
		b.widen(appendInteger(nil, lower, v.width), appendInteger(nil, upper, v.width), f)
	default:
		compare, lower, upper := f.order(), v.at(0), v.at(0)
		// Most values can be ruled out by their first byte. A decimal's is signed.
		sign := byte(0x80 * oneIf(f.kind == kindDecimal))
		for i := range n {
			x := v.at(i)
			if len(x) > 0 && len(lower) > 0 && x[0]^sign > lower[0]^sign && x[0]^sign < upper[0]^sign {
				continue
			}
			if compare(x, lower) < 0 {
				lower = x
			} else if compare(x, upper) > 0 {
				upper = x
			}
		}
		b.widen(lower, upper, f)
	}
}

func (b *bounds) widen(lower, upper []byte, f form) {
	if f.kind == kindFloat && b.lower != nil { // min and max put minus zero first, as Iceberg does
		b.lower = appendFloat(nil, min(readFloat(b.lower), readFloat(lower)), f.width)
		b.upper = appendFloat(nil, max(readFloat(b.upper), readFloat(upper)), f.width)
		return
	}
	compare := f.order()
	if b.lower == nil || compare(lower, b.lower) < 0 {
		b.lower = append([]byte{}, lower...)
	}
	if b.upper == nil || compare(upper, b.upper) > 0 {
		b.upper = append([]byte{}, upper...)
	}
}

func (b *bounds) merge(other *bounds, f form) {
	if other.lower != nil {
		b.widen(other.lower, other.upper, f)
	}
	b.unknown, b.loose = b.unknown || other.unknown, b.loose || other.loose
	b.nans, b.nansKnown = b.nans+other.nans, b.nansKnown && other.nansKnown
}

// copiedBounds reads the statistics of a chunk that is copied whole, and so describe
// nothing but what the output holds.
func copiedBounds(chunk *chunkMetadata, f form) bounds {
	s := chunk.Statistics.V
	lower, upper := s.Min, s.Max
	if !lower.Valid && f.kind != kindFloat && f.physical <= format.Int64 { // where the old order was right
		lower, upper = s.LegacyMin, s.LegacyMax
	}
	usable := func(bound thrift.Null[string]) bool {
		return bound.Valid && (f.width == 0 || len(bound.V) == f.width) && !f.isNaN([]byte(bound.V))
	}
	switch {
	case s.NullCount.Valid && s.NullCount.V == chunk.NumValues:
		return bounds{nansKnown: true}
	case f.kind == kindOpaque || f.kind == kindGeo || !usable(lower) || !usable(upper):
		return bounds{unknown: true}
	}
	return bounds{
		lower: append([]byte{}, lower.V...), upper: append([]byte{}, upper.V...),
		loose: f.width == 0 && (!s.MinExact.V || !s.MaxExact.V),
	}
}

func (b *bounds) usable() bool { return b.lower != nil && !b.unknown && b.nans == 0 }

// forFooter sets the bounds in a chunk's statistics.
func (b *bounds) forFooter(s *statistics, f form) {
	if !b.usable() || len(b.lower) > maxBound || len(b.upper) > maxBound {
		return
	}
	lower, upper := b.lower, b.upper
	if f.kind == kindFloat { // Parquet wants both zeros inside the bounds
		if readFloat(lower) == 0 {
			lower = appendFloat(nil, math.Copysign(0, -1), f.width)
		}
		if readFloat(upper) == 0 {
			upper = appendFloat(nil, 0, f.width)
		}
	}
	s.Min, s.Max = thrift.New(string(lower)), thrift.New(string(upper))
	if f.kind != kindFloat {
		s.MinExact, s.MaxExact = thrift.New(!b.loose), thrift.New(!b.loose)
	}
}

// forManifest gives the bounds in Iceberg's binary form, or nil. Engines answer min and
// max from those of any type but string, so these are exact or absent.
func (b *bounds) forManifest(f form, promote conversion) (lower, upper []byte) {
	switch {
	case !b.usable():
	case f.kind == kindString:
		if utf8.Valid(b.lower) && utf8.Valid(b.upper) {
			return cutRunes(b.lower), roundUp(b.upper)
		}
	case b.loose || len(b.lower) > maxBound || len(b.upper) > maxBound || f.kind == kindFloat && !b.nansKnown:
	case f.kind == kindDecimal:
		return shortest(bigEndian(nil, b.lower, f)), shortest(bigEndian(nil, b.upper, f))
	case promote != nil:
		lower, lowerFits := promote(nil, b.lower)
		upper, upperFits := promote(nil, b.upper)
		if lowerFits && upperFits {
			return lower, upper
		}
	default:
		return b.lower, b.upper
	}
	return nil, nil
}

func cutRunes(text []byte) []byte {
	end := 0
	for range boundRunes {
		_, size := utf8.DecodeRune(text[end:])
		end += size
	}
	return bytes.Clone(text[:end])
}

// roundUp returns a short string that is not less than text, or nil if there is none.
func roundUp(text []byte) []byte {
	cut := cutRunes(text)
	if len(cut) == len(text) {
		return cut
	}
	for len(cut) > 0 {
		last, size := utf8.DecodeLastRune(cut)
		if cut = cut[:len(cut)-size]; utf8.ValidRune(last + 1) {
			return utf8.AppendRune(cut, last+1)
		}
	}
	return nil
}
