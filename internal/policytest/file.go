// Package policytest runs a user's policy tests: a YAML file of tables, labels, callers
// and expected results. It uses the gateway's classifier and decision, and no upstream.
package policytest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/report"
)

const formatVersion = 1

type file struct {
	Version int `yaml:"version"`
	// Now replaces the clock by which rules expire.
	Now     policy.Expiry            `yaml:"now"`
	Callers map[string]report.Claims `yaml:"callers"`
	Tables  map[string]*table        `yaml:"tables"`
	Tests   []test                   `yaml:"tests"`
}

type table struct {
	At         model.Position      `yaml:"-"`
	View       bool                `yaml:"view"`
	Labels     map[string][]string `yaml:"labels"`
	Properties map[string]string   `yaml:"properties"`
	Columns    []column            `yaml:"columns"`
}

type column struct {
	At       model.Position      `yaml:"-"`
	Name     string              `yaml:"name"`
	Type     string              `yaml:"type"`
	Required bool                `yaml:"required"`
	Doc      string              `yaml:"doc"`
	Labels   map[string][]string `yaml:"labels"`
	// Was is the column's name in an older schema, and Dropped leaves it only there.
	Was     string `yaml:"was"`
	Dropped bool   `yaml:"dropped"`
	// Fields are a struct's fields, a list's element, or a map's key and value.
	Fields []column `yaml:"fields"`
}

// UnmarshalText reads a string column that is written as its name alone.
func (c *column) UnmarshalText(text []byte) error {
	c.Name = string(text)
	return nil
}

type test struct {
	At        model.Position  `yaml:"-"`
	Name      string          `yaml:"name"`
	As        []string        `yaml:"as"`
	Table     string          `yaml:"table"`
	Privilege model.Privilege `yaml:"privilege"`
	Now       policy.Expiry   `yaml:"now"`
	Expect    expectation     `yaml:"expect"`
}

// An expectation is checked in the keys that it sets. Allowed defaults to true.
type expectation struct {
	Allowed         bool                `yaml:"allowed"`
	Masks           map[string]string   `yaml:"masks"`
	Rows            string              `yaml:"rows"`
	Delivery        string              `yaml:"delivery"`
	Rules           []string            `yaml:"rules"`
	Observed        []string            `yaml:"observed"`
	Classifications map[string][]string `yaml:"classifications"`
}

var primitiveType = regexp.MustCompile(`^(boolean|int|long|float|double|date|time|timestamp(tz)?(_ns)?|string|uuid|binary|variant|unknown|` +
	`fixed\[\d+\]|decimal\(\d+, ?\d+\)|(geometry|geography)(\(.*\))?)$`)

// A schemaBuilder writes one of a table's two schemas. Both number the fields alike.
type schemaBuilder struct {
	older  bool
	lastID int
	// labels gathers the columns' labels, as a labels file would hold them.
	labels map[string]map[string][]string
}

// build returns the table as an upstream would give it, and its labels.
func (t *table) build(r model.Resource) (*model.Table, *config.TableLabels, error) {
	built := &model.Table{Kind: model.KindTable, Properties: t.Properties}
	if t.View {
		built.Kind = model.KindView
	}
	pinned := &config.TableLabels{Table: r, Labels: withEmptyValues(t.Labels), Columns: map[string]map[string][]string{}}
	schemas := make([]model.Schema, 2)
	for id := range schemas {
		b := &schemaBuilder{older: id == 0, labels: pinned.Columns}
		root, err := b.typeOf(column{At: t.At, Type: "struct", Fields: t.Columns}, "")
		if err != nil {
			return nil, nil, err
		}
		if schemas[id].JSON, err = json.Marshal(root); err != nil {
			return nil, nil, err
		}
		schemas[id].ID = id
	}
	return built, pinned, built.SetSchemas(schemas, 1)
}

func (b *schemaBuilder) typeOf(c column, prefix string) (any, error) {
	kind := c.Type
	if kind == "" && len(c.Fields) > 0 {
		kind = "struct"
	}
	if kind != "struct" && kind != "list" && kind != "map" {
		if kind = cmp.Or(kind, "string"); !primitiveType.MatchString(kind) || len(c.Fields) > 0 {
			return nil, c.At.Problemf("%q is not an Iceberg type without fields, such as string, long, date or \"decimal(9,2)\"", kind)
		}
		return kind, nil
	}
	nested, fields := map[string]any{"type": kind}, []any{}
	var names []string
	for _, inner := range c.Fields {
		if inner.Name == "" {
			return nil, inner.At.Problemf("a column needs a `name`")
		}
		b.lastID++
		id, name := b.lastID, inner.Name
		if b.older {
			name = cmp.Or(inner.Was, name)
			if len(inner.Labels) > 0 {
				b.labels[prefix+name] = withEmptyValues(inner.Labels)
			}
		}
		innerType, err := b.typeOf(inner, prefix+name+".")
		if err != nil {
			return nil, err
		}
		switch names = append(names, name); {
		case kind != "struct":
			nested[name], nested[name+"-id"], nested[name+"-required"] = innerType, id, inner.Required
		case b.older || !inner.Dropped:
			fields = append(fields, map[string]any{"id": id, "name": name, "type": innerType, "required": inner.Required, "doc": inner.Doc})
		}
	}
	if want := map[string]string{"list": "[element]", "map": "[key value]"}[kind]; want != "" && fmt.Sprint(names) != want {
		return nil, c.At.Problemf("the `fields` of a %s must be named %s", kind, want)
	}
	nested["fields"] = fields
	return nested, nil
}

// withEmptyValues gives a key with no value the empty one.
func withEmptyValues(labels map[string][]string) map[string][]string {
	for key, values := range labels {
		if len(values) == 0 {
			labels[key] = []string{""}
		}
	}
	return labels
}
