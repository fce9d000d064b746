package yamlfile

import (
	"encoding"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/internal/model"
)

// A decoder fills Go values from one document. Its messages quote keys, never values.
type decoder struct {
	file   *File
	src    *source
	opts   Options
	shapes map[reflect.Type]*shape
}

// A spot is the place of the value being decoded.
type spot struct {
	at      model.Position
	key     string // as the user would find it: warehouses.sales.storage.roots[0]
	pattern string // as Options.Unsupported has it: warehouses.*.storage.roots
}

func (s spot) child(at model.Position, name, pattern string) spot {
	if s.key == "" {
		return spot{at, name, pattern}
	}
	return spot{at, s.key + "." + name, s.pattern + "." + pattern}
}

func (d *decoder) problemf(s spot, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if s.key != "" {
		message = s.key + ": " + message
	}
	d.file.Problems = append(d.file.Problems, model.Problem{At: s.at, Message: message})
}

func (d *decoder) record(v reflect.Value, place Place) {
	if d.file.places != nil {
		d.file.places[v.Addr().Interface()] = place
	}
}

// leftOut records v, and every field inside it, as not set.
func (d *decoder) leftOut(v reflect.Value, s spot, reported bool) {
	if d.file.places == nil {
		return
	}
	d.record(v, Place{At: s.at, Key: s.key, Reported: reported})
	if v.Kind() == reflect.Struct {
		for _, f := range d.shapeOf(v.Type()).fields {
			d.leftOut(v.FieldByIndex(f.index), s.child(s.at, f.key, f.key), reported)
		}
	}
}

// value decodes n into v, and returns it in plain form.
func (d *decoder) value(n *yaml.Node, v reflect.Value, s spot) any {
	n = resolve(n)
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		plain := d.value(n, v.Elem(), s)
		d.record(v, d.file.places[v.Interface()])
		return plain
	}
	if isNull(n) {
		d.leftOut(v, s, false)
		return nil
	}
	place := Place{At: s.at, Key: s.key, Set: true}
	_, readsText := v.Addr().Interface().(encoding.TextUnmarshaler)
	before := len(d.file.Problems)
	switch kind := v.Kind(); {
	case n.Style&yaml.TaggedStyle != 0 && !standardTag(n.Tag):
		d.problemf(s, "YAML tags are not supported; put text that begins with ! in quotes")
		d.leftOut(v, s, true)
	case kind == reflect.Interface:
		place.Plain = d.anything(n, v, s)
	case kind == reflect.Slice && !readsText:
		place.Plain = d.list(n, v, s)
	case kind == reflect.Map && n.Kind == yaml.MappingNode:
		place.Plain = d.dictionary(n, v, s)
	case kind == reflect.Struct && n.Kind == yaml.MappingNode && (!readsText || len(d.shapeOf(v.Type()).fields) > 0):
		place.Plain = d.structure(n, v, s)
	case (kind == reflect.Struct || kind == reflect.Map) && !readsText:
		d.problemf(s, "must be keys with values, as in `key: value`")
		d.leftOut(v, s, true)
	case n.Kind != yaml.ScalarNode:
		d.problemf(s, "must be a single value; put text that holds `: `, { or [ in quotes")
		d.leftOut(v, s, true)
	default:
		d.scalar(n, v, s, &place)
		d.leftOut(v, s, len(d.file.Problems) > before) // the fields of a struct written as one word
	}
	place.Reported = place.Reported || len(d.file.Problems) > before
	d.record(v, place)
	return place.Plain
}

func standardTag(tag string) bool {
	switch tag {
	case "!!str", "!!int", "!!float", "!!bool", "!!timestamp", "!!map", "!!seq":
		return true
	}
	return false
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, s spot) any {
	elem := v.Type().Elem().Kind()
	items := itemsOf(n, elem != reflect.Slice && elem != reflect.Interface)
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	plain := make([]any, len(items))
	for i, item := range items {
		inner := s
		if n.Kind == yaml.SequenceNode {
			inner.at, inner.key = d.src.at(item), s.key+"["+strconv.Itoa(i)+"]"
		}
		if isNull(item) && elem != reflect.Interface {
			d.problemf(inner, "this item is empty; if it is a name such as null, put it in quotes")
			d.leftOut(v.Index(i), inner, true)
			continue
		}
		plain[i] = d.value(item, v.Index(i), inner)
	}
	return plain
}

// itemsOf reads n as a list. With splice, an alias of a list adds that list's items.
func itemsOf(n *yaml.Node, splice bool) []*yaml.Node {
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	var items []*yaml.Node
	for _, item := range n.Content {
		if splice && item.Kind == yaml.AliasNode && item.Alias.Kind == yaml.SequenceNode {
			items = append(items, itemsOf(item.Alias, true)...)
		} else {
			items = append(items, item)
		}
	}
	return items
}

func (d *decoder) dictionary(n *yaml.Node, v reflect.Value, s spot) any {
	v.Set(reflect.MakeMap(v.Type()))
	plain := map[string]any{}
	for _, e := range d.entries(n, s) {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if value.Type() == reflect.TypeFor[model.Secret]() && isNull(e.value) {
			d.problemf(spot{at: d.src.at(e.key), key: s.key}, strayEntry)
			continue
		}
		inner := s.child(d.src.at(e.key), e.key.Value, "*")
		if err := setScalar(key, e.key.Value); err != nil {
			d.problemf(inner, "%v", err)
			continue
		}
		plain[e.key.Value] = d.value(e.value, value, inner)
		v.SetMapIndex(key, value)
	}
	return plain
}

// anything decodes into an empty interface, where only YAML's own typing can guide it.
func (d *decoder) anything(n *yaml.Node, v reflect.Value, s spot) any {
	as := reflect.TypeFor[string]()
	switch {
	case n.Kind == yaml.MappingNode:
		as = reflect.TypeFor[map[string]any]()
	case n.Kind == yaml.SequenceNode:
		as = reflect.TypeFor[[]any]()
	case n.Tag == "!!bool":
		as = reflect.TypeFor[bool]()
	case n.Tag == "!!int":
		if number, err := strconv.Atoi(n.Value); err == nil && strconv.Itoa(number) == n.Value {
			as = reflect.TypeFor[int]()
		}
	}
	value := reflect.New(as).Elem()
	plain := d.value(n, value, s)
	v.Set(value)
	return plain
}

// strayEntry does not quote the key, which may be the tail of a secret that held a comma.
const strayEntry = "the entry here has no value; put a space after a colon, and quotes around text that holds a comma"

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, then those that `<<` adds to them.
func (d *decoder) entries(n *yaml.Node, s spot) []entry {
	var all []entry
	var merged []*yaml.Node
	seen := map[string]int{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := resolve(n.Content[i]), n.Content[i+1]
		here := spot{at: d.src.at(n.Content[i]), key: s.key}
		switch line, repeated := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			d.problemf(here, "a key must be plain text; put a value that begins with { or [ in quotes")
			continue
		case repeated:
			d.problemf(here, "the key %q is repeated; it is first on line %d", key.Value, line)
			continue
		case key.Tag == "!!merge":
			merged = itemsOf(resolve(value), false)
		default:
			all = append(all, entry{key, value})
		}
		seen[key.Value] = here.at.Line
	}
	for _, other := range merged {
		if resolve(other).Kind != yaml.MappingNode {
			d.problemf(spot{at: d.src.at(other), key: s.key}, "<< can merge only keys with values")
			continue
		}
		for _, e := range d.entries(resolve(other), s) {
			if _, overridden := seen[e.key.Value]; !overridden {
				seen[e.key.Value] = e.key.Line
				all = append(all, e)
			}
		}
	}
	return all
}

// isEmpty reports whether a value asks for nothing.
func isEmpty(n *yaml.Node) bool {
	if n = resolve(n); n.Kind == yaml.ScalarNode {
		return isNull(n) || strings.TrimSpace(n.Value) == "0"
	}
	return len(n.Content) == 0
}
