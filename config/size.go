package config

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// Size is a number of bytes, written like 256MiB.
type Size int64

const (
	kibibyte Size = 1 << (10 * (iota + 1))
	mebibyte
	gibibyte
	tebibyte
)

// UnmarshalText reads a number of bytes, or a number with a binary or decimal unit.
func (s *Size) UnmarshalText(text []byte) error {
	units := map[string]Size{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": kibibyte, "mib": mebibyte, "gib": gibibyte, "tib": tebibyte,
		"ki": kibibyte, "mi": mebibyte, "gi": gibibyte, "ti": tebibyte,
	}
	written := strings.ToLower(strings.TrimSpace(string(text)))
	unit := strings.TrimLeft(written, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(written, unit), 64)
	factor, known := units[strings.TrimSpace(unit)]
	if err != nil || !known || number*float64(factor) >= math.MaxInt64 {
		return errors.New("must be a size such as 512KiB, 256MiB or 50GiB")
	}
	*s = Size(number * float64(factor))
	return nil
}
