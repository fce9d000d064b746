package model

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// LevelSeparator joins the levels of a namespace in a URL.
const LevelSeparator = "\x1f"

// MaxNameBytes bounds one level of a name.
const MaxNameBytes = 1024

// Kind tells apart the objects that a namespace holds.
type Kind string

// The kinds of object in a namespace.
const (
	KindTable    Kind = "table"
	KindView     Kind = "view"
	KindFunction Kind = "function"
)

// A Resource names a warehouse, a namespace in it, or (with Name) a table, view
// or function. Its parts are decoded names, never patterns.
type Resource struct {
	Warehouse string
	Namespace []string
	Name      string
}

// Levels returns the warehouse, each namespace level, and the name if there is one.
func (r Resource) Levels() []string {
	levels := make([]string, 0, len(r.Namespace)+2)
	levels = append(append(levels, r.Warehouse), r.Namespace...)
	if r.Name != "" {
		levels = append(levels, r.Name)
	}
	return levels
}

// Parent returns the namespace or warehouse that holds r. A warehouse is its own parent.
func (r Resource) Parent() Resource {
	if r.Name == "" && len(r.Namespace) > 0 {
		return Resource{Warehouse: r.Warehouse, Namespace: r.Namespace[:len(r.Namespace)-1]}
	}
	return Resource{Warehouse: r.Warehouse, Namespace: r.Namespace}
}

// String joins the levels with dots, and puts backticks around any that could be
// misread. ParseName reverses it.
func (r Resource) String() string {
	levels := r.Levels()
	for i, level := range levels {
		if strings.ContainsAny(level, ".`* ") {
			levels[i] = "`" + strings.ReplaceAll(level, "`", "``") + "`"
		}
	}
	return strings.Join(levels, ".")
}

// ParseName splits a dotted name into its levels. Backticks quote a level, and a
// doubled backtick inside them stands for one.
func ParseName(text string) ([]string, error) {
	var levels []string
	var level strings.Builder
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '`' && quoted && strings.HasPrefix(text[i:], "``"):
			level.WriteByte('`')
			i++
		case c == '`':
			quoted = !quoted
		case c == '.' && !quoted:
			levels = append(levels, level.String())
			level.Reset()
		default:
			level.WriteByte(c)
		}
	}
	if quoted {
		return nil, fmt.Errorf("%q has a backtick that is never closed", text)
	}
	levels = append(levels, level.String())
	for _, l := range levels {
		if err := CheckName(l); err != nil {
			return nil, fmt.Errorf("%q: %w", text, err)
		}
	}
	return levels, nil
}

// ParseTable reads warehouse.namespace...table.
func ParseTable(text string) (Resource, error) {
	levels, err := ParseName(text)
	if err != nil {
		return Resource{}, err
	}
	if len(levels) < 3 {
		return Resource{}, fmt.Errorf("%q does not name a table: write warehouse.namespace.table", text)
	}
	last := len(levels) - 1
	return Resource{Warehouse: levels[0], Namespace: levels[1:last], Name: levels[last]}, nil
}

// CheckName refuses a level that two servers could read differently.
func CheckName(level string) error {
	switch {
	case level == "":
		return errors.New("a name cannot be empty")
	case level == "." || level == "..":
		return fmt.Errorf("%q cannot be a name", level)
	case len(level) > MaxNameBytes:
		return fmt.Errorf("a name cannot be longer than %d bytes", MaxNameBytes)
	case !utf8.ValidString(level):
		return errors.New("a name must be valid UTF-8")
	case strings.ContainsFunc(level, unicode.IsControl):
		return errors.New("a name cannot hold a control character")
	}
	return nil
}

// Fold returns one spelling for all the spellings of s that differ only in case or
// in Unicode form. It errs toward equating, so use it where a match restricts.
func Fold(s string) string {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return norm.NFKC.String(cases.Fold().String(norm.NFKC.String(s)))
		}
	}
	return strings.ToLower(s)
}

// InCatalog returns the name as an engine writes it: dotted, without the warehouse.
func (r Resource) InCatalog() string { return strings.Join(r.Levels()[1:], ".") }
