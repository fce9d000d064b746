// Package yamlfile is the one reader of the YAML files that users write. It is strict
// about meaning and forgiving about form, and reports every problem with its place.
//
// Fields are named by `yaml:"key"` tags, and `yaml:",inline"` lifts a struct's keys into
// its parent. One value may stand for a list, and a key with no value counts as left out.
// A scalar is read as its field's type asks, so `no` and `007` are names where a string is
// wanted, and "8" is a number where a number is. A type that is an
// encoding.TextUnmarshaler reads scalars itself. A model.Position field tagged `yaml:"-"`
// gets the position of its struct or, with `at:"key"`, that of the text of the key's
// value; a model.TextMap field places all of that text. Top-level keys that begin with "x-"
// are skipped, so that they can hold anchors.
package yamlfile

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

	"github.com/bergway/bergway/internal/model"
)

// Variables says what becomes of ${NAME}, ${file:PATH} and $$ in values.
type Variables int

// The ways to treat variables.
const (
	// Literal leaves dollar signs alone.
	Literal Variables = iota
	// Expand reads the environment, and files relative to the YAML file.
	Expand
	// Refuse is for files whose authors may not read the gateway's secrets.
	Refuse
)

// Options change how a file is read. The zero value is ready to use.
type Options struct {
	Variables Variables
	// Unsupported lists dotted keys that are refused by name unless their value is empty
	// or 0. A * stands for any one key of a map.
	Unsupported []string
	// MayLack, if set, is asked about each key whose variable cannot be read. If it agrees,
	// the value stays zero and its Place is Reported, but there is no problem.
	MayLack func(dottedKey string) bool
}

// A File is what is known of a file besides its values.
type File struct {
	// Problems are the faults found. The values around them are still decoded.
	Problems []model.Problem
	// Reads lists the files that ${file:PATH} named.
	Reads []string

	places map[any]Place
}

// A Place says where a decoded value came from.
type Place struct {
	// At is the position of the value's key or, if that was left out, of its parent.
	At model.Position
	// Key is the path from the top of the file, such as auth.clients[0].id.
	Key string
	// Set is false if the key was left out.
	Set bool
	// Reported is set if the value has a problem already, or is lacking: it needs no more checks.
	Reported bool
	// Written is a scalar's text before variables were expanded. It is empty for a secret.
	Written string
	// Plain is the value as maps, slices and strings, with secrets redacted.
	Plain any
}

// Place looks up a value by its address: that of a struct's field or a slice's element,
// or a pointer that the reader allocated. It knows nothing of copies.
func (f *File) Place(address any) (Place, bool) {
	place, ok := f.places[address]
	return place, ok
}

// Load reads the file at path into the struct that into points at. Its error joins one
// model.Problem for each fault.
func Load(path string, into any, opts Options) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	file := &File{}
	if err := file.decode(path, text, into, opts); err != nil {
		return err
	}
	return Join(file.Problems)
}

// Read is Load for a caller with checks of its own. It fails only if nothing could be
// decoded, and leaves other faults in the File.
func Read(path string, into any, opts Options) (*File, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, []byte(text), into, opts)
}

// Parse is Read for content that is already in memory.
func Parse(path string, content []byte, into any, opts Options) (*File, error) {
	text, err := toText(path, content)
	if err != nil {
		return nil, err
	}
	file := &File{places: map[any]Place{}}
	if err := file.decode(path, text, into, opts); err != nil {
		return nil, err
	}
	return file, nil
}

func (f *File) decode(path, text string, into any, opts Options) error {
	src := newSource(path, text)
	root, err := src.parse()
	if err != nil {
		return err
	}
	d := &decoder{file: f, src: src, opts: opts, shapes: map[reflect.Type]*shape{}}
	d.value(root, reflect.ValueOf(into).Elem(), spot{at: model.Position{File: path, Line: max(root.Line, 1)}})
	return nil
}

// Join makes one error of problems, in the order of their places and without repeats.
// It returns nil for none.
func Join(problems []model.Problem) error {
	sorted := slices.Clone(problems)
	slices.SortFunc(sorted, func(a, b model.Problem) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), a.At.Line-b.At.Line, a.At.Column-b.At.Column,
			cmp.Compare(a.Message, b.Message))
	})
	var errs []error
	for _, problem := range slices.Compact(sorted) {
		errs = append(errs, problem)
	}
	return errors.Join(errs...)
}

// Problems reverses Join. An error that is not a model.Problem becomes one with no place.
func Problems(err error) []model.Problem {
	if err == nil {
		return nil
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var problems []model.Problem
		for _, inner := range joined.Unwrap() {
			problems = append(problems, Problems(inner)...)
		}
		return problems
	}
	if problem, ok := errors.AsType[model.Problem](err); ok {
		return []model.Problem{problem}
	}
	return []model.Problem{{Message: err.Error()}}
}
