package filter

import (
	"encoding/hex"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/participle/v2/lexer"
)

type operandKind int

const (
	column operandKind = iota
	attribute
	null
	// text is quoted text or an attribute's value. It takes the type of what it meets.
	text
	number
	boolean
	instant // a date or a timestamp
	timeOfDay
	octets
)

// An operand is a column, an attribute's name, or a value.
type operand struct {
	kind   operandKind
	pos    lexer.Position
	column Column
	text   string
	// amount is a number, or the nanoseconds of an instant or a time of day.
	amount *big.Rat
	// attribute names the attribute that this is, or that this value came from.
	attribute string
}

func readOperand(t *term) (operand, error) {
	o := operand{pos: t.Pos}
	switch {
	case t.Typed != "":
		return readTyped(t)
	case t.String != "":
		o.kind, o.text = text, unquote(t.String)
	case t.Number != "":
		o.kind, o.text, o.amount = number, t.Number, parseNumber(t.Number)
		if o.amount == nil {
			return o, errorAt(t.Pos, "the number is too large or too precise")
		}
	case strings.EqualFold(t.Constant, "null"):
		o.kind = null
	case t.Constant != "":
		o.kind, o.text = boolean, strings.ToLower(t.Constant)
	case t.Attribute != "":
		o.kind, o.attribute = attribute, unquote(t.Attribute[1:])
	case t.Classification != "":
		o.column.Classification = strings.ToLower(strings.Trim(t.Classification, "{}"))
	default:
		names := make([]string, len(t.Path))
		for i, name := range t.Path {
			names[i] = unquote(name)
		}
		o.column.Path = strings.Join(names, ".")
	}
	return o, nil
}

// readTyped reads DATE '...', TIME '...', TIMESTAMP '...', TIMESTAMPTZ '...' and X'...'.
func readTyped(t *term) (operand, error) {
	quote := strings.IndexByte(t.Typed, '\'')
	keyword := strings.ToUpper(strings.Join(strings.Fields(t.Typed[:quote]), " "))
	value := unquote(t.Typed[quote:])
	switch keyword {
	case "X":
		data, err := hex.DecodeString(value)
		if err != nil {
			return operand{}, errorAt(t.Pos, "X'...' takes pairs of hexadecimal digits")
		}
		return operand{kind: octets, pos: t.Pos, text: string(data)}, nil
	case "TIME":
		nanos := parseTimeOfDay(value)
		if nanos == nil {
			return operand{}, errorAt(t.Pos, "%q is not a time such as 17:30:00", value)
		}
		return operand{kind: timeOfDay, pos: t.Pos, amount: nanos}, nil
	}
	at, ok := parseInstant(value)
	_, offset := at.Zone()
	switch {
	case keyword == "DATE" && (!ok || len(value) != len(time.DateOnly)):
		return operand{}, errorAt(t.Pos, "%q is not a date such as 2027-03-31", value)
	case !ok:
		return operand{}, errorAt(t.Pos, "%q is not a timestamp such as 2027-03-31 17:30:00+02:00", value)
	case offset != 0 && keyword != "TIMESTAMPTZ" && keyword != "TIMESTAMP WITH TIME ZONE":
		return operand{}, errorAt(t.Pos, "a TIMESTAMP has no time zone: write TIMESTAMPTZ")
	}
	// A SQL timestamp holds microseconds.
	return operand{kind: instant, pos: t.Pos, amount: nanosOf(at.Truncate(time.Microsecond))}, nil
}

func unquote(s string) string {
	if quote := s[:1]; strings.Contains("'\"`", quote) {
		return strings.ReplaceAll(s[1:len(s)-1], quote+quote, quote)
	}
	return s
}

var (
	plainName    = regexp.MustCompile("^" + word + "$")
	numberSyntax = regexp.MustCompile(`^[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?$`)
)

// parseNumber returns nil for anything but a decimal number within a double's range.
func parseNumber(s string) *big.Rat {
	if len(s) > 400 || !numberSyntax.MatchString(s) {
		return nil
	}
	if _, err := strconv.ParseFloat(s, 64); err != nil {
		return nil
	}
	amount, _ := new(big.Rat).SetString(s)
	return amount
}

// parseInstant reads a date with an optional time and offset. Without an offset it is UTC.
func parseInstant(s string) (time.Time, bool) {
	if at, err := time.Parse(time.DateOnly, s); err == nil {
		return at, true
	}
	s = strings.Replace(s, " ", "T", 1)
	for _, clock := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
		for _, zone := range []string{"", "Z07:00", "Z07", "Z0700", " UTC"} {
			if at, err := time.Parse(clock+zone, s); err == nil {
				return at, true
			}
		}
	}
	return time.Time{}, false
}

func parseTimeOfDay(s string) *big.Rat {
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if at, err := time.Parse(layout, s); err == nil {
			return nanosOf(at.AddDate(1970, 0, 0).Truncate(time.Microsecond))
		}
	}
	return nil
}

func nanosOf(at time.Time) *big.Rat {
	n := big.NewInt(at.Unix())
	n.Mul(n, big.NewInt(int64(time.Second))).Add(n, big.NewInt(int64(at.Nanosecond())))
	return new(big.Rat).SetInt(n)
}
