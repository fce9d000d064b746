package mask

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"
	"github.com/parquet-go/parquet-go/format"

	"github.com/bergway/bergway/internal/model"
)

// A rawColumn is written with the levels given, for layouts that Arrow would not choose.
type rawColumn struct {
	values   any
	def, rep []int16
}

func texts(all ...string) []parquet.ByteArray {
	var out []parquet.ByteArray
	for _, s := range all {
		out = append(out, []byte(s))
	}
	return out
}

func writeRaw(t *testing.T, fields schema.FieldList, columns ...rawColumn) []byte {
	t.Helper()
	var out bytes.Buffer
	w := file.NewParquetWriter(&out, group("root", required, -1, nil, fields...))
	rows, err := w.AppendRowGroupChecked()
	check(t, err)
	for _, c := range columns {
		column, err := rows.NextColumn()
		check(t, err)
		switch values := c.values.(type) {
		case []int32:
			_, err = column.(*file.Int32ColumnChunkWriter).WriteBatch(values, c.def, c.rep)
		case []int64:
			_, err = column.(*file.Int64ColumnChunkWriter).WriteBatch(values, c.def, c.rep)
		case []parquet.Int96:
			_, err = column.(*file.Int96ColumnChunkWriter).WriteBatch(values, c.def, c.rep)
		case []parquet.ByteArray:
			_, err = column.(*file.ByteArrayColumnChunkWriter).WriteBatch(values, c.def, c.rep)
		}
		check(t, err)
	}
	check(t, w.Close())
	return out.Bytes()
}

const (
	required parquet.Repetition = iota
	nullable
	repeated
)

func group(name string, r parquet.Repetition, id int32, logical schema.LogicalType, fields ...schema.Node) *schema.GroupNode {
	return schema.MustGroup(schema.NewGroupNodeLogical(name, r, fields, logical, id))
}

func column(name string, r parquet.Repetition, id int32, physical parquet.Type, logical schema.LogicalType) schema.Node {
	return schema.Must(schema.NewPrimitiveNodeLogical(name, r, logical, physical, -1, id))
}

func text(name string, r parquet.Repetition, id int32) schema.Node {
	return column(name, r, id, parquet.Types.ByteArray, schema.StringLogicalType{})
}

func parseMapping(t *testing.T, text string) (mapping iceberg.NameMapping) {
	check(t, json.Unmarshal([]byte(text), &mapping))
	return mapping
}

func TestImportedListLayouts(t *testing.T) {
	list := schema.NewListLogicalType()
	const ofStrings = `"string"`
	const ofStructs = `{"type":"struct","fields":[{"id":3,"name":"s","required":false,"type":"string"}]}`
	const ofLists = `{"type":"list","element-id":3,"element-required":true,"element":"string"}`
	for name, c := range map[string]struct {
		node    schema.Node
		element string
	}{
		"bare repeated column": {text("old", repeated, -1), ofStrings},
		"two levels":           {group("old", required, -1, list, text("item", repeated, -1)), ofStrings},
		"Hive's three levels":  {group("old", required, -1, list, group("bag", repeated, -1, nil, text("array_element", required, -1))), ofStrings},
		"bare repeated group":  {group("old", repeated, -1, nil, text("s", required, -1)), ofStructs},
		"Avro's structs":       {group("old", required, -1, list, group("array", repeated, -1, nil, text("s", required, -1))), ofStructs},
		"Thrift's structs":     {group("old", required, -1, list, group("old_tuple", repeated, -1, nil, text("s", required, -1))), ofStructs},
		"Avro's lists":         {group("old", required, -1, list, group("array", repeated, -1, list, text("array", repeated, -1))), ofLists},
	} {
		t.Run(name, func(t *testing.T) {
			data := rawColumn{texts("ab-12345", "c-67890"), []int16{1, 1, 0}, []int16{0, 1, 0}}
			leaf, wrap := 2, func(s string) any { return s }
			switch c.element {
			case ofStructs:
				leaf, wrap = 3, func(s string) any { return record{3: s} }
			case ofLists:
				leaf, wrap, data.def = 3, func(s string) any { return []any{s} }, []int16{2, 2, 0}
			}
			source := writeRaw(t, schema.FieldList{c.node, text("unmapped", required, -1)}, data, rawColumn{values: texts(marker, marker)})
			job := Job{
				Schema: parseSchema(t, `{"id":1,"name":"new","required":false,"type":{"type":"list","element-id":2,"element-required":false,"element":`+c.element+`}}`),
				NameMapping: parseMapping(t, `[{"field-id":1,"names":["new","old"],"fields":[
					{"field-id":2,"names":["element"],"fields":[{"field-id":3,"names":["s","element"]}]}]}]`),
			}
			out, _ := mustRewrite(t, source, job)
			wantRows(t, out, []record{{1: []any{wrap("ab-12345"), wrap("c-67890")}}, {1: []any{}}})
			if holdsMarker(t, out) {
				t.Error("a column that the mapping lacks got through")
			}
			job.Restrictions = masked(leaf, model.ShowLast4)
			out, _ = mustRewrite(t, source, job)
			wantRows(t, out, []record{{1: []any{wrap("xx-n2345"), wrap("x-n7890")}}, {1: []any{}}})
		})
	}
}

func TestImportedTypes(t *testing.T) {
	int32s, int64s := parquet.Types.Int32, parquet.Types.Int64
	// 1969-12-31, a day before the Julian day 2440588, and 1,500 ns.
	int96 := []parquet.Int96{parquet.NewInt96([3]uint32{1500, 0, 2440587})}
	for name, c := range map[string]struct {
		physical parquet.Type
		logical  schema.LogicalType
		values   any
		table    string
		want     any
	}{
		"INT96":                {parquet.Types.Int96, nil, int96, "timestamptz", int64(-86_399_999_999)},
		"INT96 as nanoseconds": {parquet.Types.Int96, nil, int96, "timestamp_ns", int64(-86_399_999_998_500)},
		"milliseconds":         {int64s, schema.NewTimestampLogicalType(true, schema.TimeUnitMillis), []int64{-7}, "timestamptz", int64(-7000)},
		"nanoseconds":          {int64s, schema.NewTimestampLogicalType(false, schema.TimeUnitNanos), []int64{-1}, "timestamp", int64(-1)},
		"time in milliseconds": {int32s, schema.NewTimeLogicalType(true, schema.TimeUnitMillis), []int32{5}, "time", int64(5000)},
		"unsigned":             {int32s, schema.NewIntLogicalType(32, false), []int32{-1}, "long", int64(1<<32 - 1)},
		"one byte":             {int32s, schema.NewIntLogicalType(8, true), []int32{-8}, "int", int64(-8)},
		"decimal as bytes":     {parquet.Types.ByteArray, schema.NewDecimalLogicalType(9, 2), texts("\xff\x00"), "decimal(20,2)", big.NewInt(-256)},
		"bytes as a string":    {parquet.Types.ByteArray, nil, texts("é"), "string", "é"},
	} {
		t.Run(name, func(t *testing.T) {
			source := writeRaw(t, schema.FieldList{column("c", required, 1, c.physical, c.logical)}, rawColumn{values: c.values})
			table := parseSchema(t, fmt.Sprintf(`{"id":1,"name":"c","required":false,"type":%q}`, c.table))
			out, _ := mustRewrite(t, source, Job{Schema: table})
			wantRows(t, out, []record{{1: c.want}})

			filter := comparison(model.Eq, table.Field(0), c.want).expr
			if _, result := mustRewrite(t, source, Job{Schema: table, Restrictions: model.Restrictions{Filter: filter}}); result.Rows != 1 {
				t.Error("a filter does not see the value in the table's type")
			}
		})
	}
}

func TestDatePromotedToTimestamp(t *testing.T) {
	source := writeFile(t, []iceberg.NestedField{optional(1, "at", iceberg.DateType{})}, []record{{1: int64(32)}})
	job := Job{Schema: iceberg.NewSchema(0, optional(1, "at", iceberg.TimestampType{}))}
	_, result := mustRewrite(t, source, job)
	if got := readInteger(result.LowerBounds[1]); got != 32*86_400_000_000 {
		t.Errorf("the lower bound is %d", got)
	}
	job.Restrictions = masked(1, model.TruncateToMonth)
	out, _ := mustRewrite(t, source, job)
	wantRows(t, out, []record{{1: int64(31 * 86_400_000_000)}})
}

func TestEncodingsAndCodecs(t *testing.T) {
	e, c := parquet.Encodings, compress.Codecs
	codecs := []compress.Compression{c.Zstd, c.Gzip, c.Brotli, c.Lz4Raw, c.Snappy}
	for i, pair := range []struct {
		typ      iceberg.Type
		encoding parquet.Encoding
	}{
		{iceberg.Int32Type{}, e.DeltaBinaryPacked}, {iceberg.Int64Type{}, e.DeltaBinaryPacked},
		{iceberg.StringType{}, e.DeltaLengthByteArray}, {iceberg.StringType{}, e.DeltaByteArray},
		{iceberg.Float32Type{}, e.ByteStreamSplit}, {iceberg.Int64Type{}, e.ByteStreamSplit}, {iceberg.FixedTypeOf(5), e.ByteStreamSplit},
		{iceberg.BooleanType{}, e.RLE},
	} {
		t.Run(fmt.Sprint(pair.typ, " ", pair.encoding), func(t *testing.T) {
			w, _ := newWorld(t, 1)
			w.variety, w.secret = 1_000_000, nil
			fields := []iceberg.NestedField{optional(1, "c", pair.typ)}
			rows := make([]record, batchEntries+500)
			for i := range rows {
				rows[i] = w.record(fields)
			}
			source := writeFile(t, fields, rows, parquet.WithDictionaryDefault(false), parquet.WithEncoding(pair.encoding),
				parquet.WithCompression(codecs[i%len(codecs)]), parquet.WithDataPageVersion(parquet.DataPageV2))
			out, _ := mustRewrite(t, source, Job{Schema: iceberg.NewSchema(0, fields...), Deletes: deletionVector(t, 0)})
			wantRows(t, out, rows[1:])
		})
	}
}

// The example in Parquet's description of its encodings: 0 to 7, in three bits each.
func TestBitPackedLevels(t *testing.T) {
	runs, rest, err := splitLevels([]byte{0b00000101, 0b00111001, 0b01110111, 42}, format.BitPacked, 7, 8)
	check(t, err)
	levels := make([]uint8, 8)
	check(t, decodeRuns(&runs, levels, 8))
	if !slices.Equal(levels, []uint8{0, 1, 2, 3, 4, 5, 6, 7}) || !slices.Equal(rest, []byte{42}) {
		t.Errorf("got %v, and then %v", levels, rest)
	}
}

func TestBothMeaningsOfLZ4(t *testing.T) {
	const block = "\x50hello" // five literals
	for _, in := range []string{block, "\x00\x00\x00\x05\x00\x00\x00\x06" + block} {
		out := make([]byte, 5)
		if err := new(decompressor).decompress(out, []byte(in), format.Lz4); err != nil || string(out) != "hello" {
			t.Errorf("%q gave %q, %v", in, out, err)
		}
	}
}

func vectorBlob(t *testing.T, positions ...uint64) []byte {
	bitmap := dv.NewRoaringPositionBitmap()
	for _, p := range positions {
		bitmap.Set(p)
	}
	blob, err := dv.SerializeDV(bitmap)
	check(t, err)
	return blob
}

func deletionVector(t *testing.T, positions ...uint64) Deletes {
	blob := vectorBlob(t, positions...)
	deleted, err := ReadDeletionVector(bytes.NewReader(slices.Concat([]byte("PFA1"), blob, []byte("footer"))), 4, int64(len(blob)))
	check(t, err)
	return Deletes{Positions: []*Positions{deleted}}
}

func TestDeletionVectorSpansRowGroups(t *testing.T) {
	fields := []iceberg.NestedField{optional(1, "n", iceberg.Int64Type{})}
	var rows []record
	for n := range int64(9) {
		rows = append(rows, record{1: n})
	}
	out, result := mustRewrite(t, writeFile(t, fields, rows, parquet.WithMaxRowGroupLength(3)),
		Job{Schema: iceberg.NewSchema(0, fields...), Deletes: deletionVector(t, 3, 4, 5, 8, 1<<32)})
	wantRows(t, out, []record{rows[0], rows[1], rows[2], rows[6], rows[7]})
	second := openFile(t, out).MetaData().RowGroup(1).FileOffset()
	if !slices.Equal(result.SplitOffsets, []int64{4, second}) {
		t.Errorf("the split offsets are %v, want 4 and %d", result.SplitOffsets, second)
	}
}

func TestEqualityDeleteOnNestedFieldMatchesNull(t *testing.T) {
	table := parseSchema(t, `{"id":1,"name":"s","required":false,"type":{"type":"struct","fields":[{"id":2,"name":"k","required":false,"type":"string"}]}}`)
	deletes, err := ReadEqualityDeletes(context.Background(), bytes.NewReader(writeFile(t, table.Fields(), []record{{1: record{}}})), table, nil, []int{2})
	check(t, err)
	out, _ := mustRewrite(t, writeFile(t, table.Fields(), []record{{1: record{}}, {1: record{2: ""}}, {}}),
		Job{Schema: table, Deletes: Deletes{Equality: []*EqualityDeletes{deletes}}})
	wantRows(t, out, []record{{1: record{2: ""}}})
}

func TestSeveralEqualityDeleteFiles(t *testing.T) {
	job := Job{Schema: iceberg.NewSchema(0, twoStrings()...)}
	var many []record
	for i := range 20_000 {
		many = append(many, record{1: fmt.Sprint(i)})
	}
	for _, file := range []struct {
		id   int
		rows []record
	}{{1, []record{{1: "a"}}}, {2, []record{{2: "b"}}}, {1, many}, {1, []record{{1: "c"}}}} {
		data := writeFile(t, twoStrings(), file.rows)
		deletes, err := ReadEqualityDeletes(t.Context(), bytes.NewReader(data), job.Schema, nil, []int{file.id})
		check(t, err)
		job.Deletes.Equality = append(job.Deletes.Equality, deletes)
	}
	source := writeFile(t, twoStrings(), []record{{1: "a"}, {2: "b"}, {1: "c"}, {1: "77"}, {1: "b", 2: "a"}})
	out, _ := mustRewrite(t, source, job)
	wantRows(t, out, []record{{1: "b", 2: "a"}})

	// The sets are shared between jobs, and must be left as they were.
	job.Deletes.Equality = job.Deletes.Equality[:1]
	if _, result := mustRewrite(t, source, job); result.Rows != 4 {
		t.Errorf("the first file alone leaves %d rows, want 4", result.Rows)
	}
}

func TestMissingStructs(t *testing.T) {
	table := parseSchema(t, `
		{"id":1,"name":"a.b","required":false,"initial-default":{"2":"given 1"},"type":{"type":"struct","fields":[
			{"id":2,"name":"x","required":false,"type":"string"}, {"id":3,"name":"y","required":true,"type":"int","initial-default":4}]}},
		{"id":4,"name":"A.B","required":false,"type":{"type":"struct","fields":[{"id":5,"name":"part","required":false,"type":"long"}]}},
		{"id":6,"name":"dropped","required":true,"type":{"type":"struct","fields":[{"id":7,"name":"z","required":true,"type":"int","initial-default":4}]}},
		{"id":8,"name":"nothing","required":false,"type":"unknown"}`)
	source := writeFile(t, []iceberg.NestedField{optional(2147483540, "_row_id", iceberg.Int64Type{})}, []record{{2147483540: int64(1)}})
	out, _ := mustRewrite(t, source, Job{Schema: table, Constants: map[int]iceberg.Literal{5: iceberg.Int32Literal(-6)}, Restrictions: masked(2, model.MaskAlphanum)})
	wantRows(t, out, []record{{1: record{2: "xxxxxxn", 3: int64(4)}, 4: record{5: int64(-6)}, 6: nil}})
}

func variantFile(t *testing.T, shredded bool) []byte {
	bytesColumn := func(name string, r parquet.Repetition) schema.Node {
		return column(name, r, -1, parquet.Types.ByteArray, nil)
	}
	parts := schema.FieldList{bytesColumn("metadata", required), bytesColumn("value", required)}
	columns := []rawColumn{{values: texts("\x01\x00\x00"), def: []int16{0, 1}}, {values: texts("\x25" + marker), def: []int16{0, 1}}}
	if shredded {
		parts = append(parts, group("typed_value", nullable, -1, nil, group("key", required, -1, nil, bytesColumn("value", nullable))))
		columns = append(columns, rawColumn{values: texts(), def: []int16{0, 1}})
	}
	return writeRaw(t, schema.FieldList{group("v", nullable, 1, schema.VariantLogicalType{}, parts...), column("g", required, 2, parquet.Types.ByteArray, nil)},
		append(columns, rawColumn{values: texts("first point", "second point")})...)
}

func TestVariantAndGeometry(t *testing.T) {
	table := parseSchema(t, `{"id":1,"name":"v","required":false,"type":"variant"},{"id":2,"name":"g","required":false,"type":"geometry"}`)
	// stored lists the values of each column, as its pages have them.
	stored := func(data []byte) (all []string) {
		rows := openFile(t, data).RowGroup(0)
		for c := range rows.NumColumns() {
			reader, err := rows.Column(c)
			check(t, err)
			values := make([]parquet.ByteArray, 2)
			_, n, err := reader.(*file.ByteArrayColumnChunkReader).ReadBatch(2, values, make([]int16, 2), nil)
			check(t, err)
			all = append(all, fmt.Sprintf("%s %q", reader.Descriptor().Path(), values[:n]))
		}
		return all
	}
	for name, c := range map[string]struct {
		job  Job
		want []string
	}{
		"passed on": {Job{Deletes: deletionVector(t, 0)},
			[]string{`v.metadata ["\x01\x00\x00"]`, `v.value ["%TOPSECRET"]`, `v.typed_value.key.value []`, `g ["second point"]`}},
		"nulled": {Job{Restrictions: model.Restrictions{Masks: []model.Mask{{FieldID: 1, Action: model.ReplaceWithNull}, {FieldID: 2, Action: model.ReplaceWithNull}}}},
			[]string{`v.metadata []`, `v.value []`, `g []`}},
		"fixed": {Job{Deletes: deletionVector(t, 1), Restrictions: masked(1, model.MaskToFixedValue)},
			[]string{`v.metadata ["\x01\x00\x00"]`, `v.value ["\x02\x00\x00"]`, `g ["first point"]`}},
	} {
		c.job.Schema = table
		out, result := mustRewrite(t, variantFile(t, true), c.job)
		if got := stored(out); !slices.Equal(got, c.want) || len(result.LowerBounds) > 0 {
			t.Errorf("%s: got %q with bounds %v, want %q", name, got, result.LowerBounds, c.want)
		}
	}
}
