package yamlfile

import (
	"unicode"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/internal/model"
)

// mapText follows a scalar's text through the file, past folds and escapes. It stops
// where the two part ways, and the rest is then placed as if it went on unbroken.
func (s *source) mapText(n *yaml.Node) model.TextMap {
	if n == nil {
		return nil
	}
	at := s.textAt(n)
	spans := model.TextMap{{At: at}}
	if at.Line < 1 || at.Line > len(s.lines) || at.Column < 1 {
		return spans
	}
	line := []rune(s.lines[at.Line-1])
	unbroken := at
	for offset, r := range n.Value {
		for !unicode.IsSpace(r) && (at.Column > len(line) || line[at.Column-1] != r) {
			switch i := at.Column - 1; {
			case i >= len(line) && at.Line < len(s.lines):
				line, at.Line, at.Column = []rune(s.lines[at.Line]), at.Line+1, 1
			case i < len(line) && (unicode.IsSpace(line[i]) || line[i] == '\'' || line[i] == '\\' || i > 0 && line[i-1] == '\\'):
				at.Column++
			default:
				return spans
			}
		}
		if !unicode.IsSpace(r) {
			if at != unbroken {
				spans, unbroken = append(spans, model.Span{Offset: offset, At: at}), at
			}
			at.Column++
		}
		unbroken.Column++
	}
	return spans
}
