package labels

import (
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// A glob is the folded, literal parts of a pattern, with a * between each two.
type glob []string

func newGlob(pattern string) glob {
	parts := strings.Split(strings.TrimSpace(pattern), "*")
	for i, part := range parts {
		parts[i] = model.Fold(part)
	}
	return parts
}

func (g glob) isLiteral() bool { return len(g) == 1 }

func (g glob) matches(folded string) bool {
	if g.isLiteral() {
		return folded == g[0]
	}
	rest, ok := strings.CutPrefix(folded, g[0])
	for i := 1; ok && i < len(g)-1; i++ {
		_, rest, ok = strings.Cut(rest, g[i])
	}
	return ok && strings.HasSuffix(rest, g[len(g)-1])
}

// A labelPattern is KEY=VALUE. A key alone takes any value.
type labelPattern struct{ key, value glob }

func newLabelPattern(text string) labelPattern {
	key, value, hasValue := strings.Cut(text, "=")
	if !hasValue {
		value = "*"
	}
	return labelPattern{newGlob(key), newGlob(value)}
}

// A foldedLabel is a label as patterns see it.
type foldedLabel struct{ key, value string }

func foldLabel(label model.Label) foldedLabel {
	return foldedLabel{model.Fold(strings.TrimSpace(label.Key)), model.Fold(strings.TrimSpace(label.Value))}
}

func (p labelPattern) matches(label foldedLabel) bool {
	return p.key.matches(label.key) && p.value.matches(label.value)
}

// A spelling is one folded path that a field has had, with the name at its end. The
// element of a list and the key and value of a map have no name of their own.
type spelling struct{ path, name string }

func spellingsOf(field *model.Field) []spelling {
	var spellings []spelling
	for _, path := range field.Paths {
		for _, name := range field.Names {
			if parent, ok := strings.CutSuffix(path, name); !ok || parent != "" && !strings.HasSuffix(parent, ".") {
				continue
			}
			if field.Role != model.StructField {
				name = ""
			}
			spellings = append(spellings, spelling{model.Fold(strings.TrimSpace(path)), model.Fold(strings.TrimSpace(name))})
		}
	}
	return spellings
}

// A columnPattern matches a field's name at any depth and, if it has a dot, its path.
type columnPattern struct {
	glob
	dotted bool
}

func newColumnPatterns(texts []string) []columnPattern {
	patterns := make([]columnPattern, len(texts))
	for i, text := range texts {
		patterns[i] = columnPattern{newGlob(text), strings.Contains(text, ".")}
	}
	return patterns
}

func anyMatches(patterns []columnPattern, s spelling) bool {
	for _, p := range patterns {
		if s.name != "" && p.matches(s.name) || p.dotted && p.matches(s.path) {
			return true
		}
	}
	return false
}
