package model

import (
	"fmt"
	"unicode/utf8"
)

// A Position is a place in a file that the user wrote.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"-"`
}

func (p Position) String() string {
	switch {
	case p.Line == 0:
		return p.File
	case p.Column == 0:
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// A TextMap says where a value's text stands in its file, which may fold or escape it.
// Each span is unbroken on one line, and they are in the order of their offsets.
type TextMap []Span

// A Span places the text that begins at Offset, counted in bytes.
type Span struct {
	Offset int
	At     Position
}

// Locate returns the position of text[offset:], or the zero Position if m is empty.
func (m TextMap) Locate(text string, offset int) (at Position) {
	for _, span := range m {
		if span.Offset <= offset && offset <= len(text) {
			at = span.At
			at.Column += utf8.RuneCountInString(text[span.Offset:offset])
		}
	}
	return at
}

// A Problem is a fault or a warning about one place in a file.
type Problem struct {
	At      Position `json:"at"`
	Message string   `json:"message"`
}

func (p Problem) Error() string { return p.At.String() + ": " + p.Message }

// Problemf makes a Problem at p.
func (p Position) Problemf(format string, args ...any) Problem {
	return Problem{At: p, Message: fmt.Sprintf(format, args...)}
}
