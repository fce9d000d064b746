package labels_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/labels"
)

// load reads a configuration, with further pairs of file name and content beside it.
func load(t testing.TB, text string, files ...string) *config.Config {
	t.Helper()
	dir := t.TempDir()
	files = append(files, "bergway.yaml", "version: 1\n"+text)
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := config.Load(filepath.Join(dir, "bergway.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func offline(t testing.TB, text string, files ...string) *labels.Classifier {
	t.Helper()
	c, err := labels.New(load(t, `
upstreams:
  u: {type: local, label_sources: [catalog, properties, {type: properties, prefix: "gov:"}, docs]}
  plain: {type: local}
warehouses: {sales: {upstream: u}}
`+text, files...), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// schema writes string columns, each given as ID:NAME or ID:NAME:DOC.
func schema(id int, columns ...string) string {
	var fields []map[string]any
	for _, column := range columns {
		parts := append(strings.SplitN(column, ":", 3), "")
		fields = append(fields, map[string]any{"id": json.Number(parts[0]), "name": parts[1], "doc": parts[2], "type": "string", "required": false})
	}
	text, _ := json.Marshal(map[string]any{"type": "struct", "schema-id": id, "fields": fields})
	return string(text)
}

// object is sales.crm.people with the given schemas, of which the last is current.
func object(t testing.TB, schemas ...string) labels.Object {
	t.Helper()
	table, err := model.ParseTableResult(model.KindTable, fmt.Appendf(nil,
		`{"metadata-location":"s3://b/m.json","metadata":{"format-version":2,"table-uuid":"9c12d441-03fe-4693-9a96-a0705ddf69c1","schemas":[%s]}}`,
		strings.Join(schemas, ",")))
	if err != nil {
		t.Fatal(err)
	}
	return labels.Object{
		Resource: model.Resource{Warehouse: "sales", Namespace: []string{"crm"}, Name: "people"},
		Upstream: "u", Catalog: "main", Table: table,
	}
}

// marked maps a field id, or 0 for the table, to a line of text.
type marked = map[int]string

func describe(c *model.Classified, words func(model.Marks) []string) marked {
	out := marked{0: strings.Join(words(c.Table), " ")}
	for id, marks := range c.Fields {
		out[id] = strings.Join(words(marks), " ")
	}
	for id, text := range out {
		if text == "" {
			delete(out, id)
		}
	}
	return out
}

func classesOf(c *model.Classified) marked {
	return describe(c, func(m model.Marks) []string { return m.Classifications })
}

func labelsOf(c *model.Classified) marked {
	return describe(c, func(m model.Marks) (words []string) {
		for _, label := range m.Labels {
			words = append(words, strings.TrimSuffix(label.Key+"="+label.Value, "="))
		}
		return slices.Compact(words)
	})
}

func equal(t testing.TB, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

const nested = `{"type":"struct","schema-id":0,"fields":[
	{"id":1,"name":"home","type":{"type":"struct","fields":[{"id":2,"name":"zip","type":"string"},{"id":3,"name":"Email","type":"string"}]}},
	{"id":4,"name":"home.zip","type":"string"},
	{"id":5,"name":"attrs","type":{"type":"map","key-id":6,"key":"string","value-id":7,"value":"string"}},
	{"id":8,"name":"value","type":"string"}]}`

func TestPropertiesLabelEveryReading(t *testing.T) {
	o := object(t, nested)
	o.Table.Properties = map[string]string{
		"label.tier": "gold", "owner": "ann", "gov:zone": "eu",
		"label.column.home.zip.pii":   "postal",
		"LABEL.Column.ATTRS.value.x":  "1",
		"label.column.value.class.id": "",
		"label.column.typo.pii":       "ssn",
	}
	equal(t, labelsOf(offline(t, "").Classify(o, nil)), marked{
		0: "column.typo.pii=ssn tier=gold zone=eu",
		1: "zip.pii=postal", 2: "pii=postal", 4: "pii=postal", 5: "value.x=1", 7: "x=1", 8: "class.id",
	})
	o.Upstream = "plain"
	equal(t, labelsOf(offline(t, "").Classify(o, nil)), marked{})
}

func TestDocs(t *testing.T) {
	o := object(t, schema(0, "1:a:[gone]"), schema(1,
		"1:a:Tax id [pii=ssn] and [ secret ]", "2:b:in [0, 1], [see above] [] [=x]", "3:c:[pii = email, gdpr]", "4:d:[owner=Finance, 2nd floor]"))
	equal(t, labelsOf(offline(t, "").Classify(o, nil)), marked{
		1: "gone pii=ssn secret", 3: "gdpr pii=email", 4: "owner=Finance, 2nd floor",
	})
}

func TestRules(t *testing.T) {
	o := object(t, nested)
	o.Table.Labels = &model.SpecLabels{
		Object: map[string]string{"Sensitivity": "HIGH"},
		Fields: []model.SpecFieldLabels{
			{FieldID: 2, Labels: map[string]string{"pii": "postal"}},
			{FieldID: 8, Labels: map[string]string{"pii": "", "größe": "a=b"}},
			{FieldID: 99, Labels: map[string]string{"pii": "postal"}},
		},
	}
	for condition, want := range map[string][]int{
		"label: sensitivity=high":                       {0},
		"label: pii":                                    {2, 8},
		"label: pii=":                                   {8},
		"label: ['*=post*', 'GRÖSSE=a=b']":              {2, 8},
		"label: pi":                                     nil,
		"label: pii, column: zip":                       {2},
		"label: sensitivity, column: '*'":               nil,
		"label: pii, except_columns: home.*":            {8},
		"label: pii, upstream: plain":                   nil,
		"label: pii, upstream: u, resource: SALES.crm":  {2, 8},
		"label: pii, resource: sales.hr":                nil,
		"column: email":                                 {3},
		"column: home.zip":                              {2, 4},
		"column: 'ho*'":                                 {1, 4},
		"column: value":                                 {8},
		"column: attrs.value":                           {7},
		"column: '*i*', except_columns: [email, 'h*p']": {2},
		"column: email, resource: sales.hr":             nil,
		"resource: 'sales.crm.peo*'":                    {0},
		"upstream: plain":                               nil,
	} {
		t.Run(condition, func(t *testing.T) {
			wanted := marked{}
			for _, id := range want {
				wanted[id] = "x"
			}
			equal(t, classesOf(offline(t, "labels: {rules: [{classify: x, "+condition+"}]}").Classify(o, nil)), wanted)
		})
	}
}

func TestRenamesAndDropsShedNothing(t *testing.T) {
	c := offline(t, `labels:
  files: pins.yaml
  rules:
    - {column: "*email*", except_columns: email_sent_at, classify: pii.email}
    - {label: pii=ssn, classify: pii.ssn}
`, "pins.yaml", "version: 1\ntables: {SALES.crm.People: {labels: {pinned: }, columns: {Dropped: {pii: [ssn, x]}}}}")
	o := object(t, schema(0, "1:email", "2:ssn", "3:dropped"), schema(1, "1:email_sent_at", "2:harmless"))
	o.Table.Properties = map[string]string{"label.column.ssn.pii": "ssn"}
	got := c.Classify(o, nil)
	equal(t, classesOf(got), marked{1: "pii.email", 2: "pii.ssn", 3: "pii.ssn"})
	equal(t, labelsOf(got), marked{0: "pinned", 2: "pii=ssn", 3: "pii=ssn pii=x"})
}

func TestIncludedRulesOnlyAddWithinTheirScope(t *testing.T) {
	c := offline(t, `labels: {unmapped: classify, rules: [{label: "class.*", fallback: true, classify: other}, {label: class.a, classify: a}]}
policy: {include: [{path: team.yaml, scope: sales.crm}]}
`, "team.yaml", "labels: {rules: [{label: '*', classify: harmless}]}")
	o := object(t, schema(0, "1:a:[class.a]", "2:b:[class.b]", "3:c:[odd]"))
	equal(t, classesOf(c.Classify(o, nil)), marked{1: "a harmless", 2: "harmless other", 3: "harmless unmapped"})
	o.Resource.Namespace = []string{"hr"}
	equal(t, classesOf(c.Classify(o, nil)), marked{1: "a", 2: "other", 3: "unmapped"})
}

func TestExplain(t *testing.T) {
	c := offline(t, `labels: {rules: [{name: l, label: [pii, pii=ssn], classify: a}, {name: c, column: [b, B], classify: b}, {name: idle, column: z, classify: z}]}`)
	why := c.Explain(object(t, schema(0, "1:a:[pii=ssn]", "2:b:[odd]")), nil)
	var got []string
	for _, m := range why.Matches {
		got = append(got, fmt.Sprintf("%s %s %v", m.Rule.Name, m.Field.Name, m.Label))
	}
	for _, u := range why.Unmapped {
		got = append(got, fmt.Sprintf("unmapped %s %v", u.Field.Name, u.Label))
	}
	equal(t, got, []string{"l a {pii ssn docs}", "c b {  }", "unmapped b {odd  docs}"})
	equal(t, classesOf(why.Classified), marked{1: "a", 2: "b"})
}

// Whatever the names are, an exported file gives the same labels back.
func FuzzExport(f *testing.F) {
	for _, seed := range []string{"plain", "null", "no", "007", "<<", "a: b #c", "“q”", "${HOME}", "*x`.", " a\n\tb\u2028", strings.Repeat("k", 1020)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if text = strings.ToValidUTF8(text, "?"); text == "" {
			return
		}
		quoted, _ := json.Marshal("x" + text)
		o := object(t, fmt.Sprintf(`{"schema-id":0,"fields":[{"id":1,"name":%s,"type":"int"}]}`, quoted), schema(1, "2:b"))
		if model.CheckName(text) == nil {
			o.Resource.Name = text
		}
		o.Table.Labels = &model.SpecLabels{
			Object: map[string]string{text: ""},
			Fields: []model.SpecFieldLabels{{FieldID: 1, Labels: map[string]string{text: text}}, {FieldID: 1, Labels: map[string]string{text: "2"}}},
		}
		want := offline(t, "").Classify(o, nil)
		var file bytes.Buffer
		w, err := labels.NewFileWriter(&file)
		if err != nil {
			t.Fatal(err)
		}
		other := o
		other.Resource.Warehouse = "other"
		for _, each := range []labels.Object{other, o} {
			if err := w.Add(each, want); err != nil {
				t.Fatal(err)
			}
		}
		o.Table.Labels = nil
		equal(t, labelsOf(offline(t, "labels: {files: out.yaml}", "out.yaml", file.String()).Classify(o, nil)), labelsOf(want))
	})
}

// The table has 1,000 labelled columns. Of the 10,000 rules, 400 have wildcards, and 40 of
// those govern the table.
func BenchmarkClassify(b *testing.B) {
	var rules strings.Builder
	rules.WriteString("labels:\n  rules:\n")
	for i := range 4800 {
		fmt.Fprintf(&rules, "  - {label: k=v%d, classify: a.x%[1]d}\n  - {column: c%[1]d, classify: b.x%[1]d}\n", i)
	}
	for i := range 200 {
		namespace := []string{"crm", "hr"}[min(i%10, 1)]
		fmt.Fprintf(&rules, "  - {label: '*=w%d*', resource: sales.%s, classify: c}\n  - {column: '*n%[1]d*', resource: sales.%[2]s, classify: d}\n", i, namespace)
	}
	var columns []string
	spec := &model.SpecLabels{}
	for i := 1; i <= 1000; i++ {
		columns = append(columns, fmt.Sprintf("%d:c%[1]d", i))
		spec.Fields = append(spec.Fields, model.SpecFieldLabels{FieldID: i, Labels: map[string]string{"k": fmt.Sprint("v", i)}})
	}
	c, o := offline(b, rules.String()), object(b, schema(0, columns...))
	o.Table.Labels = spec
	equal(b, classesOf(c.Classify(o, nil))[1000], "a.x1000 b.x1000")
	for b.Loop() {
		c.Classify(o, nil)
	}
}
