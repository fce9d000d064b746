package scan

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
)

// Spec 1 partitions by transforms of n and s, spec 2 by n itself, and spec 3 by nothing any more.
const sample = `{"format-version": 2, "current-schema-id": 1, "schemas": [
	{"schema-id": 0, "fields": [{"id": 1, "name": "n", "type": "int", "required": true}, {"id": 20, "name": "s", "type": "int", "required": true}]},
	{"schema-id": 1, "fields": [
		{"id": 1, "name": "n", "type": "long", "required": false}, {"id": 2, "name": "s", "type": "string", "required": false},
		{"id": 3, "name": "x", "type": "double", "required": true}, {"id": 4, "name": "at", "type": "timestamptz", "required": false},
		{"id": 5, "name": "price", "type": "decimal(9, 2)", "required": false}, {"id": 6, "name": "day", "type": "date", "required": false},
		{"id": 7, "name": "a", "required": false, "type": {"type": "struct", "fields": [{"id": 8, "name": "b.c", "type": "uuid", "required": false}]}},
		{"id": 9, "name": "l", "required": false, "type": {"type": "list", "element-id": 10, "element": "int", "element-required": true}}]}],
	"partition-specs": [{"spec-id": 0, "fields": []},
		{"spec-id": 1, "fields": [{"source-id": 1, "field-id": 1000, "name": "p", "transform": "truncate[3]"},
			{"source-id": 2, "field-id": 1001, "name": "q", "transform": "truncate[1]"}]},
		{"spec-id": 2, "fields": [{"source-id": 1, "field-id": 1002, "name": "n", "transform": "identity"}]},
		{"spec-id": 3, "fields": [{"source-id": 1, "field-id": 1002, "name": "n", "transform": "void"}]},
		{"spec-id": 4, "fields": [{"source-id": 4, "field-id": 1003, "name": "d", "transform": "day"},
			{"source-id": 1, "field-id": 1004, "name": "b", "transform": "bucket[16]"}]}]}`

func metadata(t testing.TB) *Metadata {
	m, err := ParseMetadata([]byte(sample))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func mayMatch(t testing.TB, m *Metadata, filter string, f *File) bool {
	names := Names{Schema: m.Schema(1), Union: m.Union}
	e, err := names.ParseFilter([]byte(filter), func(int) bool { return false })
	if err != nil {
		t.Fatalf("%s: %v", filter, err)
	}
	return m.MayMatch(e, f)
}

func long(n int64) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n)) }

func TestUnion(t *testing.T) {
	m := metadata(t)
	for id, want := range map[int]string{1: "long false", 3: "double false", 10: "int true", 20: "int false"} {
		if field := m.Union.Field(id); fmt.Sprint(field.Type.Name, " ", field.Required) != want {
			t.Errorf("field %d is %+v, want %s", id, field, want)
		}
	}
}

type row struct {
	n, s any // nil for null
	x    float64
}

// predicate returns a filter, and the same as a function.
func predicate(r *rand.Rand, depth int) (string, func(row) bool) {
	if depth > 0 && r.IntN(3) > 0 {
		a, first := predicate(r, depth-1)
		b, second := predicate(r, depth-1)
		switch r.IntN(3) {
		case 0:
			return `{"type":"not","child":` + a + `}`, func(w row) bool { return !first(w) }
		case 1:
			return `{"type":"and","left":` + a + `,"right":` + b + `}`, func(w row) bool { return first(w) && second(w) }
		}
		return `{"type":"or","left":` + a + `,"right":` + b + `}`, func(w row) bool { return first(w) || second(w) }
	}
	n, s := int64(r.IntN(13)-6), word(r)
	on := func(op, column string, value any) string {
		literal, _ := json.Marshal(value)
		return fmt.Sprintf(`{"type":%q,"term":%q,"value":%s}`, op, column, literal)
	}
	number := func(test func(int64) bool) func(row) bool {
		return func(w row) bool { return w.n != nil && test(w.n.(int64)) }
	}
	leaves := []struct {
		filter string
		test   func(row) bool
	}{
		{on("lt", "n", n), number(func(v int64) bool { return v < n })},
		{on("lt-eq", "n", n), number(func(v int64) bool { return v <= n })},
		{on("gt", "n", n), number(func(v int64) bool { return v > n })},
		{on("gt-eq", "n", n), number(func(v int64) bool { return v >= n })},
		{on("eq", "n", n), func(w row) bool { return w.n == n }},
		{on("not-eq", "n", n), func(w row) bool { return w.n != n }},
		{fmt.Sprintf(`{"type":"not-in","term":"n","values":[%d,0]}`, n), func(w row) bool { return w.n != n && w.n != int64(0) }},
		{`{"type":"is-null","term":"n"}`, func(w row) bool { return w.n == nil }},
		{on("starts-with", "s", s), func(w row) bool { return w.s != nil && strings.HasPrefix(w.s.(string), s) }},
		{on("gt", "s", s), func(w row) bool { return w.s != nil && w.s.(string) > s }},
		{on("lt", "x", n), func(w row) bool { return w.x < float64(n) }},
		{`{"type":"is-nan","term":"x"}`, func(w row) bool { return math.IsNaN(w.x) }},
		{`{"type":"eq","left":{"type":"apply","function":"f"},"right":1}`, func(w row) bool { return w.x > 0 }},
	}
	leaf := leaves[r.IntN(len(leaves))]
	return leaf.filter, leaf.test
}

func word(r *rand.Rand) string { return []string{"", "a", "ab", "abc", "b", "é", "éa"}[r.IntN(7)] }

func fileOfRows(rows []row, specID int) *File {
	f := &File{SpecID: specID, Partition: map[int]Value{1000: nil, 1001: nil, 1002: nil}, Stats: Stats{
		ValueCounts: map[int]int64{}, NullCounts: map[int]int64{1: 0, 2: 0, 3: 0}, NaNCounts: map[int]int64{3: 0},
		LowerBounds: map[int][]byte{}, UpperBounds: map[int][]byte{},
	}}
	lower, upper := map[int]Value{}, map[int]Value{}
	for _, w := range rows {
		for id, value := range map[int]Value{1: w.n, 2: w.s, 3: w.x} {
			f.ValueCounts[id]++
			var raw []byte
			switch v := value.(type) {
			case nil:
				f.NullCounts[id]++
				continue
			case int64:
				raw, f.Partition[1000] = long(v), v-(v%3+3)%3
				if specID == 2 {
					f.Partition[1002] = v
				}
			case string:
				raw, f.Partition[1001] = append([]byte{}, v...), string([]rune(v)[:min(1, len(v))])
			case float64:
				if raw = long(int64(math.Float64bits(v))); math.IsNaN(v) {
					f.NaNCounts[id]++
					continue
				}
			}
			if lower[id] == nil || less(value, lower[id]) {
				lower[id], f.LowerBounds[id] = value, raw
			}
			if upper[id] == nil || less(upper[id], value) {
				upper[id], f.UpperBounds[id] = value, raw
			}
		}
	}
	return f
}

func TestPruningNeverLosesARow(t *testing.T) {
	m, r := metadata(t), rand.New(rand.NewPCG(1, 2))
	pruned := 0
	for range 10000 {
		specID, rows := r.IntN(4), make([]row, 1+r.IntN(3))
		for i := range rows {
			rows[i] = row{n: int64(r.IntN(13) - 6), s: word(r), x: []float64{-1, 0, 4, math.NaN()}[r.IntN(4)]}
			if r.IntN(5) == 0 {
				rows[i].n = nil
			}
			if specID == 1 || specID == 2 {
				rows[i].n, rows[i].s = rows[0].n, rows[0].s
			}
		}
		file := fileOfRows(rows, specID)
		if r.IntN(2) == 0 {
			file.Stats = Stats{}
		}
		filter, test := predicate(r, 2)
		if mayMatch(t, m, filter, file) {
			continue
		}
		pruned++
		for _, w := range rows {
			if test(w) {
				t.Fatalf("%s pruned %v under spec %d", filter, rows, specID)
			}
		}
	}
	if pruned < 1500 {
		t.Errorf("only %d files were pruned", pruned)
	}
}

func TestFilterForms(t *testing.T) {
	m := metadata(t)
	// 2017-11-16, and the bucket of 34, whose hash the specification gives as 2017239379.
	file := &File{SpecID: 4, Partition: map[int]Value{1003: int64(17486), 1004: int64(2017239379 % 16)}, Stats: Stats{
		LowerBounds: map[int][]byte{1: {30, 0, 0, 0}, 5: {0xff}, 6: {1, 0, 0, 0}}, UpperBounds: map[int][]byte{1: {40, 0, 0, 0}, 5: {0x05, 0x8c}, 6: {2, 0, 0, 0}},
		NullCounts: map[int]int64{8: 0, 10: 0},
	}}
	for filter, want := range map[string]bool{
		`false`: false, `{"type":"true"}`: true, `{"type":"from-the-future"}`: true,
		`{"type":"eq","term":"N","value":34}`: true, `{"type":"eq","term":"n","value":35}`: false, `{"type":"gt","term":"n","value":40}`: false,
		`{"type":"lt","term":"n","value":30.5}`:                                                                          true,
		`{"type":"lt","left":{"type":"reference","name":"n"},"right":{"type":"literal","value":30}}`:                     false,
		`{"type":"lt","left":30,"right":{"type":"reference","name":"n"}}`:                                                true,
		`{"type":"in","child":{"type":"reference","id":1},"values":{"type":"literals","values":[1],"data-type":"long"}}`: false,
		`{"type":"eq","term":{"type":"transform","transform":"bucket[2]","term":"n"},"value":1}`:                         true,
		`{"type":"gt-eq","term":"at","value":"2017-11-17T00:30:00+01:00"}`:                                               true,
		`{"type":"gt-eq","term":"at","value":"2017-11-17T00:00:00+00:00"}`:                                               false,
		`{"type":"lt","term":"at","value":1510790399000000}`:                                                             false,
		`{"type":"gt","term":"price","value":"14.20"}`:                                                                   false,
		`{"type":"gt","term":"price","value":"14.19"}`:                                                                   true,
		`{"type":"lt","term":"price","value":"-0.005"}`:                                                                  true,
		`{"type":"eq","term":"day","value":"1970-01-04"}`:                                                                false,
		`{"type":"is-null","term":"a.b.c"}`:                                                                              false,
		`{"type":"is-null","term":"l.element"}`:                                                                          true,
	} {
		if got := mayMatch(t, m, filter, file); got != want {
			t.Errorf("%s: got %v", filter, got)
		}
	}
}

func TestDeletesFindTheirFiles(t *testing.T) {
	const position, equality = iceberg.EntryContentPosDeletes, iceberg.EntryContentEqDeletes
	here, elsewhere := map[int]Value{1002: int64(1)}, map[int]Value{1002: int64(2)}
	bounds := func(id int, lower, upper []byte) Stats {
		return Stats{LowerBounds: map[int][]byte{id: lower}, UpperBounds: map[int][]byte{id: upper}}
	}
	data := &File{Path: "s3://b/m", Sequence: 5, SpecID: 2, Partition: here, Stats: bounds(1, long(1), long(1))}
	data.NullCounts = map[int]int64{1: 0}
	for name, c := range map[string]struct {
		file File
		want bool
	}{
		"positions of the same commit": {File{Content: position, Sequence: 5, SpecID: 2, Partition: here}, true},
		"older positions":              {File{Content: position, Sequence: 4, SpecID: 2, Partition: here}, false},
		"positions elsewhere":          {File{Content: position, Sequence: 6, SpecID: 2, Partition: elsewhere}, false},
		"positions for this file":      {File{Content: position, Sequence: 6, Referenced: "s3://b/m"}, true},
		"positions for another":        {File{Content: position, Sequence: 6, SpecID: 2, Partition: here, Referenced: "s3://b/n"}, false},
		"paths around":                 {File{Content: position, Sequence: 6, SpecID: 2, Partition: here, Stats: bounds(pathFieldID, []byte("s3://b/a"), []byte("s3://c"))}, true},
		"paths before":                 {File{Content: position, Sequence: 6, SpecID: 2, Partition: here, Stats: bounds(pathFieldID, []byte("s3://b/a"), []byte("s3://b/l"))}, false},
		"removed":                      {File{Content: position, Sequence: 6, Referenced: "s3://b/m", Status: iceberg.EntryStatusDELETED}, false},
		"values of the same commit":    {File{Content: equality, Sequence: 5, SpecID: 2, Partition: here}, false},
		"later values":                 {File{Content: equality, Sequence: 6, SpecID: 2, Partition: here}, true},
		"values elsewhere":             {File{Content: equality, Sequence: 6, SpecID: 2, Partition: elsewhere}, false},
		"global values":                {File{Content: equality, Sequence: 6}, true},
		"values of a void spec":        {File{Content: equality, Sequence: 6, SpecID: 3}, true},
		"values out of range":          {File{Content: equality, Sequence: 6, EqualityIDs: []int{1}, Stats: bounds(1, long(2), long(9))}, false},
		"range of another column":      {File{Content: equality, Sequence: 6, EqualityIDs: []int{2}, Stats: bounds(1, long(2), long(9))}, true},
	} {
		if got := len(indexDeletes(metadata(t), []*File{&c.file}).For(data)) == 1; got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}

	vector := &File{Content: position, Sequence: 7, Referenced: data.Path, Format: iceberg.PuffinFile}
	if got := indexDeletes(metadata(t), []*File{{Content: position, Sequence: 6, Referenced: data.Path}, vector}).For(data); len(got) != 1 || got[0] != vector {
		t.Errorf("a deletion vector must replace position deletes, got %v", got)
	}
	data.NullCounts = nil
	if nullable := (&File{Content: equality, Sequence: 6, EqualityIDs: []int{1}, Stats: bounds(1, long(2), long(9))}); len(indexDeletes(metadata(t), []*File{nullable}).For(data)) != 1 {
		t.Error("a null may delete a null, whatever the bounds")
	}
}

func FuzzParseFilter(f *testing.F) {
	f.Add(`{"type":"not","child":{"type":"in","term":"price","values":["1.5",null,{"type":"literal"}]}}`)
	f.Add(`{"type":"starts-with","term":"at","value":1}`)
	m := metadata(f)
	f.Fuzz(func(t *testing.T, filter string) {
		e, err := Names{Schema: m.Schema(1), Union: m.Union}.ParseFilter([]byte(filter), func(int) bool { return true })
		if err == nil && !m.MayMatch(e, fileOfRows([]row{{n: int64(1), s: "a"}}, 2)) && m.MayMatch(e, &File{}) {
			t.Errorf("%s pruned by a hidden column", filter)
		}
		if e, err = (Names{Schema: m.Schema(1), Union: m.Union}).ParseFilter([]byte(filter), func(int) bool { return false }); err == nil {
			m.MayMatch(e, &File{SpecID: 4, Partition: map[int]Value{1003: int64(1), 1004: int64(1)}})
		}
	})
}

func FuzzParseMetadata(f *testing.F) {
	f.Add(sample)
	f.Add(`{"format-version":1,"schema":{"fields":[]},"partition-spec":[{"source-id":1}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		m, err := ParseMetadata([]byte(text))
		if err != nil {
			return
		}
		var again Schema
		if raw, err := json.Marshal(m.Union); err != nil || json.Unmarshal(raw, &again) != nil || !again.Iceberg().Equals(m.Union.Iceberg()) {
			t.Errorf("the union does not survive JSON: %v", err)
		}
	})
}
