package model

import "fmt"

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
