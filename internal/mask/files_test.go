package mask

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/google/go-cmp/cmp"
)

// The tests write sources and read outputs with Arrow's Parquet library, which shares
// no code with the rewriter. In between, a value is nil or one of: bool; int64 for
// integers and ticks of time; float64; string for all bytes; *big.Int for a decimal's
// digits; record; []any for a list; and pairs.
type (
	record map[int]any
	pairs  [][2]any
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func sameValues() cmp.Option {
	return cmp.Options{
		cmp.Comparer(func(a, b *big.Int) bool { return a.Cmp(b) == 0 }),
		cmp.Comparer(func(a, b float64) bool {
			return math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b)
		}),
	}
}

func optional(id int, name string, t iceberg.Type) iceberg.NestedField {
	return iceberg.NestedField{ID: id, Name: name, Type: t}
}

func parseSchema(t *testing.T, fields string) *iceberg.Schema {
	t.Helper()
	var schema iceberg.Schema
	check(t, json.Unmarshal([]byte(`{"type":"struct","schema-id":0,"fields":[`+fields+`]}`), &schema))
	return &schema
}

func arrowField(f iceberg.NestedField) arrow.Field {
	out := arrow.Field{Name: f.Name, Nullable: !f.Required, Metadata: arrow.MetadataFrom(map[string]string{"PARQUET:field_id": strconv.Itoa(f.ID)})}
	switch t := f.Type.(type) {
	case *iceberg.StructType:
		out.Type = arrow.StructOf(arrowFields(t.FieldList)...)
	case *iceberg.ListType:
		out.Type = arrow.ListOfField(arrowField(t.ElementField()))
	case *iceberg.MapType:
		out.Type = arrow.MapOfFields(arrowField(t.KeyField()), arrowField(t.ValueField()))
	case iceberg.DecimalType:
		out.Type = &arrow.Decimal128Type{Precision: int32(t.Precision()), Scale: int32(t.Scale())}
	case iceberg.FixedType:
		out.Type = &arrow.FixedSizeBinaryType{ByteWidth: t.Len()}
	default:
		out.Type = map[string]arrow.DataType{
			"boolean": arrow.FixedWidthTypes.Boolean, "int": arrow.PrimitiveTypes.Int32, "long": arrow.PrimitiveTypes.Int64,
			"float": arrow.PrimitiveTypes.Float32, "double": arrow.PrimitiveTypes.Float64,
			"date": arrow.FixedWidthTypes.Date32, "time": arrow.FixedWidthTypes.Time64us,
			"timestamp": &arrow.TimestampType{Unit: arrow.Microsecond}, "timestamptz": arrow.FixedWidthTypes.Timestamp_us,
			"timestamp_ns": &arrow.TimestampType{Unit: arrow.Nanosecond}, "timestamptz_ns": arrow.FixedWidthTypes.Timestamp_ns,
			"string": arrow.BinaryTypes.String, "binary": arrow.BinaryTypes.Binary, "geometry": arrow.BinaryTypes.Binary,
			"uuid": extensions.NewUUIDType(),
		}[t.String()]
	}
	return out
}

func arrowFields(fields []iceberg.NestedField) []arrow.Field {
	var out []arrow.Field
	for _, f := range fields {
		out = append(out, arrowField(f))
	}
	return out
}

func fieldID(f arrow.Field) int {
	text, _ := f.Metadata.GetValue("PARQUET:field_id")
	id, _ := strconv.Atoi(text)
	return id
}

func appendValue(builder array.Builder, v any) {
	if v == nil {
		builder.AppendNull()
		return
	}
	switch b := builder.(type) {
	case *array.BooleanBuilder:
		b.Append(v.(bool))
	case *array.Int32Builder:
		b.Append(int32(v.(int64)))
	case *array.Int64Builder:
		b.Append(v.(int64))
	case *array.Float32Builder:
		b.Append(float32(v.(float64)))
	case *array.Float64Builder:
		b.Append(v.(float64))
	case *array.Date32Builder:
		b.Append(arrow.Date32(v.(int64)))
	case *array.Time64Builder:
		b.Append(arrow.Time64(v.(int64)))
	case *array.TimestampBuilder:
		b.Append(arrow.Timestamp(v.(int64)))
	case *array.StringBuilder:
		b.Append(v.(string))
	case *array.BinaryBuilder:
		b.AppendString(v.(string))
	case *array.FixedSizeBinaryBuilder:
		b.Append([]byte(v.(string)))
	case *extensions.UUIDBuilder:
		b.AppendBytes([16]byte([]byte(v.(string))))
	case *array.Decimal128Builder:
		b.Append(decimal128.FromBigInt(v.(*big.Int)))
	case *array.StructBuilder:
		b.Append(true)
		for i, f := range b.Type().(*arrow.StructType).Fields() {
			appendValue(b.FieldBuilder(i), v.(record)[fieldID(f)])
		}
	case *array.MapBuilder:
		b.Append(true)
		for _, pair := range v.(pairs) {
			appendValue(b.KeyBuilder(), pair[0])
			appendValue(b.ItemBuilder(), pair[1])
		}
	case *array.ListBuilder:
		b.Append(true)
		for _, element := range v.([]any) {
			appendValue(b.ValueBuilder(), element)
		}
	default:
		panic(fmt.Sprintf("no way to append to %T", b))
	}
}

func valueAt(column arrow.Array, i int) any {
	if column.IsNull(i) {
		return nil
	}
	switch a := column.(type) {
	case array.ExtensionArray:
		return valueAt(a.Storage(), i)
	case *array.Boolean:
		return a.Value(i)
	case *array.Int32:
		return int64(a.Value(i))
	case *array.Int64:
		return a.Value(i)
	case *array.Float32:
		return float64(a.Value(i))
	case *array.Float64:
		return a.Value(i)
	case *array.Date32:
		return int64(a.Value(i))
	case *array.Time64:
		return int64(a.Value(i))
	case *array.Timestamp:
		return int64(a.Value(i))
	case *array.String:
		return a.Value(i)
	case *array.Binary:
		return string(a.Value(i))
	case *array.FixedSizeBinary:
		return string(a.Value(i))
	case *array.Decimal128:
		return a.Value(i).BigInt()
	case *array.Struct:
		out := record{}
		for j, f := range a.DataType().(*arrow.StructType).Fields() {
			out[fieldID(f)] = valueAt(a.Field(j), i)
		}
		return out
	case *array.Map:
		out := pairs{}
		for at, end := a.ValueOffsets(i); at < end; at++ {
			out = append(out, [2]any{valueAt(a.Keys(), int(at)), valueAt(a.Items(), int(at))})
		}
		return out
	case *array.List:
		out := []any{}
		for at, end := a.ValueOffsets(i); at < end; at++ {
			out = append(out, valueAt(a.ListValues(), int(at)))
		}
		return out
	}
	panic(fmt.Sprintf("no way to read %T", column))
}

func writeFile(t failer, fields []iceberg.NestedField, rows []record, options ...parquet.WriterProperty) []byte {
	t.Helper()
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(arrowFields(fields), nil))
	for _, row := range rows {
		for i, f := range fields {
			appendValue(builder.Field(i), row[f.ID])
		}
	}
	return writeBatch(t, builder.NewRecordBatch(), options...)
}

func writeBatch(t failer, rows arrow.RecordBatch, options ...parquet.WriterProperty) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := pqarrow.NewFileWriter(rows.Schema(), &out, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
	check(t, err)
	check(t, w.Write(rows))
	check(t, w.AppendKeyValueMetadata("note", marker))
	check(t, w.Close())
	return out.Bytes()
}

func openFile(t failer, data []byte) *file.Reader {
	t.Helper()
	r, err := file.NewParquetReader(bytes.NewReader(data))
	check(t, err)
	return r
}

func readFile(t failer, data []byte) []record {
	t.Helper()
	r, err := pqarrow.NewFileReader(openFile(t, data), pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	check(t, err)
	table, err := r.ReadTable(context.Background())
	check(t, err)
	rows := make([]record, table.NumRows())
	for i := range rows {
		rows[i] = record{}
	}
	for c, f := range table.Schema().Fields() {
		row := 0
		for _, part := range table.Column(c).Data().Chunks() {
			for i := range part.Len() {
				rows[row][fieldID(f)] = valueAt(part, i)
				row++
			}
		}
	}
	return rows
}

// marker is planted wherever a value must not get through.
const marker = "TOPSECRET"

// holdsMarker searches the file's bytes and its decompressed pages.
func holdsMarker(t failer, data []byte) bool {
	t.Helper()
	r, found := openFile(t, data), bytes.Contains(data, []byte(marker))
	for g := range r.NumRowGroups() {
		for c := range r.RowGroup(g).NumColumns() {
			pages, err := r.RowGroup(g).GetColumnPageReader(c)
			check(t, err)
			for pages.Next() {
				found = found || bytes.Contains(pages.Page().Data(), []byte(marker))
			}
			check(t, pages.Err())
		}
	}
	return found
}

const (
	testSalt = "sixteen byte salt"
	testKey  = "a key of more than sixteen bytes"
)

func tryRewrite(r *Rewriter, source []byte, job Job) ([]byte, Result, error) {
	job.Source, job.Salt, job.HashKey = bytes.NewReader(source), []byte(testSalt), []byte(testKey)
	var out bytes.Buffer
	result, err := r.Rewrite(context.Background(), job, &out)
	return out.Bytes(), result, err
}

func mustRewrite(t failer, source []byte, job Job) ([]byte, Result) {
	t.Helper()
	out, result, err := tryRewrite(NewRewriter(64<<20), source, job)
	check(t, err)
	return out, result
}

func wantRows(t failer, data []byte, want []record) {
	t.Helper()
	got := readFile(t, data)
	if len(got) != len(want) {
		t.Fatalf("got %d rows, want %d", len(got), len(want))
	}
	for i := range want {
		if diff := cmp.Diff(want[i], got[i], sameValues()); diff != "" {
			t.Fatalf("row %d (-want +got):\n%s", i, diff)
		}
	}
}
