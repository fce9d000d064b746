package yamlfile

import (
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/internal/model"
)

// A shape is what the tags of a struct say.
type shape struct {
	fields    []field
	positions []field // key is that of the `at` tag
}

type field struct {
	key   string
	index []int
}

func (d *decoder) shapeOf(t reflect.Type) *shape {
	if d.shapes[t] == nil {
		d.shapes[t] = &shape{}
		d.shapes[t].add(t, nil)
	}
	return d.shapes[t]
}

func (sh *shape) add(t reflect.Type, prefix []int) {
	for i := range t.NumField() {
		f, index := t.Field(i), append(slices.Clone(prefix), i)
		switch key, flags, _ := strings.Cut(f.Tag.Get("yaml"), ","); {
		case flags == "inline":
			sh.add(f.Type, index)
		case !f.IsExported() || key == "":
		case key != "-":
			sh.fields = append(sh.fields, field{key, index})
		case f.Type == reflect.TypeFor[model.Position](), f.Type == reflect.TypeFor[model.TextMap]():
			sh.positions = append(sh.positions, field{f.Tag.Get("at"), index})
		}
	}
}

func (sh *shape) keys() []string {
	keys := make([]string, len(sh.fields))
	for i, f := range sh.fields {
		keys[i] = f.key
	}
	return keys
}

func (d *decoder) structure(n *yaml.Node, v reflect.Value, s spot) any {
	sh := d.shapeOf(v.Type())
	keys := sh.keys()
	plain := map[string]any{}
	given := map[string]*yaml.Node{}
	var misspelt []string
	for _, e := range d.entries(n, s) {
		name := e.key.Value
		inner := s.child(d.src.at(e.key), name, name)
		switch i := slices.Index(keys, name); {
		case slices.Contains(d.opts.Unsupported, inner.pattern):
			if !isEmpty(e.value) {
				d.problemf(inner, "not supported by this version")
			}
		case i < 0 && s.key == "" && strings.HasPrefix(name, "x-"):
		case i < 0:
			misspelt = append(misspelt, d.unknownKey(e, keys, s))
		case !isNull(e.value):
			given[name] = resolve(e.value)
			plain[name] = d.value(e.value, v.FieldByIndex(sh.fields[i].index), inner)
		}
	}
	for _, f := range sh.fields {
		if given[f.key] == nil {
			d.leftOut(v.FieldByIndex(f.index), s.child(s.at, f.key, f.key), slices.Contains(misspelt, f.key))
		}
	}
	for _, f := range sh.positions {
		switch into, text := v.FieldByIndex(f.index), given[f.key]; {
		case into.Kind() == reflect.Slice:
			into.Set(reflect.ValueOf(d.src.mapText(text)))
		case text != nil:
			into.Set(reflect.ValueOf(d.src.textAt(text)))
		default:
			into.Set(reflect.ValueOf(s.at))
		}
	}
	return plain
}

// unknownKey reports an entry that the struct lacks, and returns the key probably meant.
func (d *decoder) unknownKey(e entry, keys []string, s spot) string {
	s.at = d.src.at(e.key)
	name := e.key.Value
	if cut := strings.IndexAny(name, ":= "); cut > 0 && slices.Contains(keys, name[:cut]) {
		d.problemf(s, "write a colon and a space after the key %q", name[:cut])
		return name[:cut]
	}
	nearest := Nearest(name, keys)
	switch {
	case nearest != "":
		d.problemf(s, "unknown key %q; did you mean %q?", name, nearest)
	case isNull(e.value):
		d.problemf(s, strayEntry)
	default:
		d.problemf(s, "unknown key %q; the keys here are %s", name, strings.Join(keys, ", "))
	}
	return nearest
}
