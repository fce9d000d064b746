package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bergway/bergway/internal/model"
)

// A Pattern names resources: warehouse.namespace...table. It covers what it names and
// all below. A * matches any run of characters within one level, and backticks quote
// a name. The zero Pattern covers nothing.
type Pattern struct {
	text                 string
	exact, lower, folded []glob
}

// A glob is the literal parts of one level, with a * between each two.
type glob []string

// ParsePattern reads a pattern.
func ParsePattern(text string) (Pattern, error) {
	p := Pattern{text: text}
	var level glob
	var part strings.Builder
	endPart := func() { level = append(level, part.String()); part.Reset() }
	endLevel := func() { endPart(); p.exact = append(p.exact, level); level = nil }
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && strings.HasPrefix(text[i:], "``"):
			part.WriteByte('`')
			i++
		case c == '`':
			quoted = !quoted
		case quoted:
			part.WriteByte(c)
		case c == '.':
			endLevel()
		case c == '*' && i > 0 && text[i-1] == '*':
			return Pattern{}, fmt.Errorf("the resource %q has **: a pattern already covers all below what it names", text)
		case c == '*':
			endPart()
		case c == ' ' || c == ',':
			return Pattern{}, fmt.Errorf("the resource %q has %q: write several resources as a list, or put backticks around the name", text, c)
		default:
			part.WriteByte(c)
		}
	}
	if quoted {
		return Pattern{}, fmt.Errorf("the resource %q has a backtick that is never closed", text)
	}
	endLevel()
	for _, level := range p.exact {
		if err := level.check(); err != nil {
			return Pattern{}, fmt.Errorf("the resource %q is not valid: %w", text, err)
		}
		p.lower = append(p.lower, level.mapped(lowerCase))
		p.folded = append(p.folded, level.mapped(model.Fold))
	}
	return p, nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePattern(string(text))
	return err
}

// MarshalText implements [encoding.TextMarshaler].
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.text), nil }

// String returns the pattern as it was written.
func (p Pattern) String() string { return p.text }

// Covers reports whether the pattern names r or something above it, in any case.
func (p Pattern) Covers(r model.Resource) bool {
	levels := r.Levels()
	if len(p.folded) == 0 || len(p.folded) > len(levels) {
		return false
	}
	for i, level := range p.folded {
		if !level.matches(model.Fold(levels[i])) && !p.exact[i].matches(levels[i]) {
			return false
		}
	}
	return true
}

// Within reports whether some pattern of scope covers all that p covers, in any case.
func (p Pattern) Within(scope []Pattern) bool {
	return slices.ContainsFunc(scope, func(outer Pattern) bool { return contains(outer.folded, p.folded) })
}

// contains reports whether outer covers all that inner does.
func contains(outer, inner []glob) bool {
	if len(outer) == 0 || len(outer) > len(inner) {
		return false
	}
	for i, level := range outer {
		// No pattern holds a NUL, so only a * of the outer level can match one of the inner.
		if !level.matches(strings.Join(inner[i], "\x00")) {
			return false
		}
	}
	return true
}

// agrees reports whether the levels that p and a name both have match as a grant's
// must: exactly, or but for case where the upstream folds it.
func (p *Pattern) agrees(levels []level, foldsCase bool) bool {
	for i := range min(len(levels), len(p.exact)) {
		name := levels[i].name
		if !p.exact[i].matches(name) && (!foldsCase || !p.lower[i].matches(lowerCase(name))) {
			return false
		}
	}
	return true
}

// lowerCase equates only what every upstream that folds case does. Unlike model.Fold,
// it leaves alone letters such as the Kelvin sign, so it is safe where a match allows.
func lowerCase(s string) string {
	return strings.Map(func(r rune) rune {
		if lower := unicode.ToLower(r); unicode.ToUpper(lower) == r {
			return lower
		}
		return r
	}, s)
}

func (g glob) mapped(f func(string) string) glob {
	out := make(glob, len(g))
	for i, part := range g {
		out[i] = f(part)
	}
	return out
}

// overlaps reports whether some name matches both.
func (g glob) overlaps(h glob) bool {
	switch {
	case len(g) == 1:
		return h.matches(g[0])
	case len(h) == 1:
		return g.matches(h[0])
	}
	gEnd, hEnd := g[len(g)-1], h[len(h)-1]
	return (strings.HasPrefix(g[0], h[0]) || strings.HasPrefix(h[0], g[0])) &&
		(strings.HasSuffix(gEnd, hEnd) || strings.HasSuffix(hEnd, gEnd))
}

func (g glob) check() error {
	if len(g) == 1 {
		return model.CheckName(g[0])
	}
	if text := strings.Join(g, ""); !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return errors.New("a name must be valid UTF-8 without control characters")
	}
	return nil
}

func (g glob) matches(name string) bool {
	if len(g) == 1 {
		return name == g[0]
	}
	rest, ok := strings.CutPrefix(name, g[0])
	for _, part := range g[1 : len(g)-1] {
		if !ok {
			return false
		}
		_, rest, ok = strings.Cut(rest, part)
	}
	return ok && strings.HasSuffix(rest, g[len(g)-1])
}
