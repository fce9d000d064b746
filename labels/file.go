package labels

import (
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/internal/model"
)

// A FileWriter writes a file for labels.files, one table at a time. What it has written
// is a valid file at every point.
type FileWriter struct{ w io.Writer }

// NewFileWriter writes the start of a labels file.
func NewFileWriter(w io.Writer) (*FileWriter, error) {
	_, err := io.WriteString(w, "version: 1\ntables:\n")
	return &FileWriter{w}, err
}

// Add writes the labels of one object, those of dropped columns included, and nothing if
// it has none. An object may be added only once.
func (f *FileWriter) Add(o Object, classified *model.Classified) error {
	byPath := map[string][]model.Label{}
	for _, field := range o.columns().All {
		if labels := classified.Fields[field.ID].Labels; len(labels) > 0 {
			byPath[field.Path] = append(byPath[field.Path], labels...)
		}
	}
	table, columns := mapping(), mapping()
	if labels := classified.Table.Labels; len(labels) > 0 {
		table.Content = append(table.Content, text("labels"), labelsNode(labels))
	}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		columns.Content = append(columns.Content, text(path), labelsNode(byPath[path]))
	}
	if len(byPath) > 0 {
		table.Content = append(table.Content, text("columns"), columns)
	}
	if len(table.Content) == 0 {
		return nil
	}

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(mapping(text("tables"), mapping(text(o.Resource.String()), table))); err != nil {
		return err
	}
	if err := encoder.Close(); err != nil {
		return err
	}
	_, err := f.w.Write(bytes.TrimPrefix(out.Bytes(), []byte("tables:\n")))
	return err
}

func labelsNode(labels []model.Label) *yaml.Node {
	byKey := map[string][]string{}
	for _, label := range labels {
		byKey[label.Key] = append(byKey[label.Key], label.Value)
	}
	node := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		values := &yaml.Node{Kind: yaml.SequenceNode}
		for _, value := range slices.Compact(slices.Sorted(slices.Values(byKey[key]))) {
			values.Content = append(values.Content, text(value))
		}
		if len(values.Content) == 1 {
			values = values.Content[0]
		}
		node.Content = append(node.Content, text(key), values)
	}
	return node
}

func mapping(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: content}
}

// text quotes all but plain words, so that no name is read back as syntax.
func text(s string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ToValidUTF8(s, "\ufffd")}
	if !loneKey.MatchString(s) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
