package yamlfile

import (
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/internal/model"
)

const (
	maxDepth = 64
	// maxAliasBytes bounds what aliases add to a file. Each value counts as its text and
	// valueBytes more.
	maxAliasBytes = 16 << 20
	valueBytes    = 32
)

// A source is the text of one file.
type source struct {
	path  string
	lines []string
}

func newSource(path, text string) *source {
	return &source{path: path, lines: strings.Split(text, "\n")}
}

func (s *source) at(n *yaml.Node) model.Position {
	return model.Position{File: s.path, Line: n.Line, Column: n.Column}
}

// textAt returns the position of the first character of a scalar's text.
func (s *source) textAt(n *yaml.Node) model.Position {
	at := s.at(n)
	switch {
	case n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		at.Column++
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 && n.Line < len(s.lines):
		next := s.lines[n.Line]
		at.Line, at.Column = n.Line+1, len(next)-len(strings.TrimLeft(next, " "))+1
	}
	return at
}

// parse returns the file's one document, which is safe to walk through its aliases.
func (s *source) parse() (*yaml.Node, error) {
	documents, err := parseDocuments(s.lines)
	switch {
	case err != nil:
		return nil, s.explain(err)
	case len(documents) == 0:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}, nil
	case len(documents) > 1:
		return nil, model.Position{File: s.path, Line: documents[1].Line}.Problemf(
			"a second document begins here; remove the --- and keep one")
	}
	root := documents[0].Content[0]
	if _, err := (&measurer{src: s, extents: map[*yaml.Node]extent{}}).measure(root, 0); err != nil {
		return nil, err
	}
	return root, nil
}

// parseDocuments returns the documents that are not empty.
func parseDocuments(lines []string) ([]*yaml.Node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(strings.Join(lines, "\n")))
	var documents []*yaml.Node
	for {
		document := &yaml.Node{}
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			documents = append(documents, document)
		}
	}
}

var (
	parserPrefix     = regexp.MustCompile(`^yaml: (line \d+: )?`)
	unquotedVariable = regexp.MustCompile(`[:,\[]\s*\$\{`)
	noBreakSpace     = regexp.MustCompile(`(^\s*-?|:)\x{a0}`)
	leadingStar      = regexp.MustCompile(`[:,\[-]\s*\*`)
)

// explain places a syntax error and names its likely cause. The parser's own line is
// often that of the enclosing block, or missing, so this looks for the shortest start of
// the file that fails in the same way.
func (s *source) explain(err error) model.Problem {
	index := sort.Search(len(s.lines)-1, func(i int) bool {
		_, partErr := parseDocuments(s.lines[:i+1])
		return partErr != nil && partErr.Error() == err.Error()
	})
	at, line := model.Position{File: s.path, Line: index + 1}, s.lines[index]
	cause := parserPrefix.ReplaceAllString(err.Error(), "")
	for i := max(index-1, 0); i <= index; i++ { // the parser may notice it a line late
		if noBreakSpace.MatchString(s.lines[i]) {
			return model.Position{File: s.path, Line: i + 1}.Problemf("this line has a no-break space where YAML needs a plain one")
		}
	}
	switch {
	case strings.HasPrefix(line, "```"):
		return at.Problemf("this line is a Markdown fence; remove it")
	case strings.Contains(line[:len(line)-len(strings.TrimLeft(line, " \t-"))], "\t"):
		return at.Problemf("this line is indented with a tab; YAML takes only spaces")
	case strings.Contains(cause, "anchor"): // the parser's message would quote what may be a secret
		return at.Problemf("an alias names no earlier anchor; put text that begins with * in quotes")
	case strings.Contains(cause, "expected ','") && unquotedVariable.MatchString(line):
		return at.Problemf(`inside { } or [ ], a variable needs quotes: "${NAME}"`)
	case strings.Contains(cause, "alphabetic or numeric") && leadingStar.MatchString(line):
		return at.Problemf("put text that begins with * in quotes")
	}
	return at.Problemf("not valid YAML: %s", cause)
}

// An extent is the size of a value once its aliases are expanded.
type extent struct{ bytes, height int }

// A measurer refuses a document that nests or expands too far, without expanding it.
type measurer struct {
	src        *source
	extents    map[*yaml.Node]extent // of each anchor whose value has ended
	aliasBytes int
}

func (m *measurer) measure(n *yaml.Node, depth int) (extent, error) {
	size := extent{bytes: valueBytes + len(n.Value)}
	if n.Kind == yaml.AliasNode {
		var ended bool
		if size, ended = m.extents[n.Alias]; !ended {
			return size, m.src.at(n).Problemf("this alias is inside the value that it stands for")
		}
		if m.aliasBytes += size.bytes; m.aliasBytes > maxAliasBytes {
			return size, m.src.at(n).Problemf("aliases add more than 16 MiB to this file")
		}
	}
	if depth+size.height > maxDepth {
		return size, m.src.at(n).Problemf("values are nested more than %d deep", maxDepth)
	}
	for _, child := range n.Content {
		inner, err := m.measure(child, depth+1)
		if err != nil {
			return size, err
		}
		size = extent{bytes: size.bytes + inner.bytes, height: max(size.height, inner.height+1)}
	}
	if n.Anchor != "" {
		m.extents[n] = size
	}
	return size, nil
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool {
	n = resolve(n)
	return n.Kind == yaml.ScalarNode && n.Tag == "!!null"
}
