package model

import "strings"

// SpecLabels is the `labels` member of a load reply.
type SpecLabels struct {
	Object map[string]string `json:"object-labels,omitempty"`
	Fields []SpecFieldLabels `json:"fields,omitempty"`
}

// SpecFieldLabels are the labels of one field id.
type SpecFieldLabels struct {
	FieldID int               `json:"field-id"`
	Labels  map[string]string `json:"labels"`
}

// A Label is an opaque key and value, with the name of the source that gave it.
type Label struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source"`
}

// Marks are the labels of a table or of one field, and the classifications that
// they and the label rules give it. Both lists are sorted and hold no repeats.
type Marks struct {
	Labels          []Label
	Classifications []string
}

// Classified holds the marks of a table and of its fields. It must not be changed.
type Classified struct {
	Table Marks
	// Fields has an entry for each field id that has a label or a classification.
	Fields map[int]Marks
}

// Covers reports whether a rule on the classification general applies to specific:
// pii covers pii and pii.ssn. Classifications are lower case.
func Covers(general, specific string) bool {
	rest, ok := strings.CutPrefix(specific, general)
	return ok && (rest == "" || rest[0] == '.')
}
