package mask

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// A world is a random table, one of its files, and a job for it.
type world struct {
	*rand.Rand
	lastID int
	// fields are the table's, and stored are the file's.
	fields, stored []iceberg.NestedField
	masks          map[int]model.Action
	// standIns are the values of the fields that the file lacks.
	standIns map[int]any
	// secret fields get the marker. narrow has the types that the file has.
	secret map[int]bool
	narrow map[int]iceberg.Type
	// flat are the primitives outside lists and maps.
	flat    []iceberg.NestedField
	variety int
	rows    []record
	source  []byte
	job     Job
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *world) chance(oneIn int) bool { return w.IntN(oneIn) == 0 }

// position says what may happen to a field.
type position struct {
	depth                           int
	inStruct, repeated, key, hidden bool
	missing                         bool
}

// field returns a field as the table has it and as the file does, if it does.
func (w *world) field(at position) (table iceberg.NestedField, stored []iceberg.NestedField) {
	w.lastID++
	table = iceberg.NestedField{ID: w.lastID, Name: fmt.Sprintf("c%d", w.lastID), Required: at.key || w.chance(4)}
	maskable := !at.key && !at.hidden
	if maskable && w.chance(7) {
		w.masks[table.ID], at.hidden = model.MaskToFixedValue, true
		if !table.Required && w.chance(2) {
			w.masks[table.ID] = model.ReplaceWithNull
		}
	}
	lacking := at.inStruct && !at.missing && w.chance(7)
	inner := position{depth: at.depth + 1, repeated: at.repeated, hidden: at.hidden, missing: at.missing || lacking}
	var storedType iceberg.Type
	switch kind := w.IntN(9); {
	case at.key || at.depth == 3 || kind > 2:
		table.Type = w.primitive()
		storedType = w.beforePromotion(table.Type)
		if actions := fitting(table.Type); maskable && !at.hidden && len(actions) > 0 && w.chance(2) {
			w.masks[table.ID] = oneOf(w, actions...)
		}
		if !at.repeated {
			w.flat = append(w.flat, table)
		}
	case kind == 0:
		fields, storedFields := w.structFields(inner)
		table.Type, storedType = &iceberg.StructType{FieldList: fields}, &iceberg.StructType{FieldList: storedFields}
	case kind == 1:
		inner.repeated = true
		e, s := w.field(inner)
		table.Type = &iceberg.ListType{ElementID: e.ID, Element: e.Type, ElementRequired: e.Required}
		storedType = &iceberg.ListType{ElementID: e.ID, Element: s[0].Type, ElementRequired: s[0].Required}
	default:
		inner.repeated = true
		v, s := w.field(inner)
		inner.key = true
		k, sk := w.field(inner)
		table.Type = &iceberg.MapType{KeyID: k.ID, KeyType: k.Type, ValueID: v.ID, ValueType: v.Type, ValueRequired: v.Required}
		storedType = &iceberg.MapType{KeyID: k.ID, KeyType: sk[0].Type, ValueID: v.ID, ValueType: s[0].Type, ValueRequired: s[0].Required}
	}
	w.secret[table.ID], w.narrow[table.ID] = at.hidden || w.masks[table.ID] != "", storedType
	if lacking {
		w.standIn(&table)
		return table, nil
	}
	inFile := table
	inFile.Type, inFile.Required = storedType, table.Required || w.chance(8)
	if at.inStruct && w.chance(5) {
		inFile.Name += "_before_rename"
	}
	return table, []iceberg.NestedField{inFile}
}

func (w *world) standIn(f *iceberg.NestedField) {
	w.standIns[f.ID] = nil
	if _, nested := f.Type.(iceberg.NestedType); nested || w.chance(3) {
		f.Required = false
		return
	}
	v := w.value(iceberg.NestedField{ID: f.ID, Type: f.Type, Required: true})
	w.standIns[f.ID], f.InitialDefault = v, toLiteral(f.Type, v).Any()
	if b, ok := f.InitialDefault.([]byte); ok {
		f.InitialDefault = fmt.Sprintf("%X", b)
	}
}

func (w *world) structFields(at position) (table, stored []iceberg.NestedField) {
	at.inStruct = true
	for range 1 + w.IntN(5-at.depth) {
		f, s := w.field(at)
		table, stored = append(table, f), append(stored, s...)
	}
	if len(stored) == 0 || w.chance(3) { // a column that the table does not know
		w.lastID++
		unknown := optional(w.lastID, fmt.Sprint(marker, w.lastID), iceberg.StringType{})
		w.secret[unknown.ID], stored = true, append(stored, unknown)
	}
	w.Shuffle(len(stored), func(i, j int) { stored[i], stored[j] = stored[j], stored[i] })
	return table, stored
}

func (w *world) primitive() iceberg.Type {
	if w.chance(4) {
		return iceberg.StringType{}
	}
	return oneOf[iceberg.Type](w, iceberg.BooleanType{}, iceberg.Int32Type{}, iceberg.Int64Type{}, iceberg.Float32Type{},
		iceberg.Float64Type{}, iceberg.DateType{}, iceberg.TimeType{}, iceberg.TimestampType{}, iceberg.TimestampTzType{},
		iceberg.TimestampNsType{}, iceberg.TimestampTzNsType{}, iceberg.BinaryType{}, iceberg.UUIDType{}, iceberg.FixedTypeOf(11),
		iceberg.DecimalTypeOf(7, 2), iceberg.DecimalTypeOf(15, 2), iceberg.DecimalTypeOf(22, 2), iceberg.DecimalTypeOf(38, 2))
}

func (w *world) beforePromotion(t iceberg.Type) iceberg.Type {
	if !w.chance(3) {
		return t
	}
	switch t := t.(type) {
	case iceberg.Int64Type:
		return iceberg.Int32Type{}
	case iceberg.Float64Type:
		return iceberg.Float32Type{}
	case iceberg.DecimalType:
		return iceberg.DecimalTypeOf(3+w.IntN(t.Precision()-2), 2)
	}
	return t
}

func fitting(t iceberg.Type) []model.Action {
	hashes := []model.Action{model.SHA256Global, model.SHA256QueryLocal, model.KeyedHash}
	switch name := t.String(); {
	case name == "string":
		return append(hashes, model.MaskAlphanum, model.ShowFirst4, model.ShowLast4)
	case name == "int" || name == "long" || name == "binary":
		return hashes
	case name == "date" || strings.HasPrefix(name, "timestamp"):
		return []model.Action{model.TruncateToYear, model.TruncateToMonth}
	}
	return nil
}

func (w *world) value(f iceberg.NestedField) any {
	if !f.Required && f.ID%3 != 0 && w.chance(4) {
		return nil
	}
	n := int64(w.IntN(w.variety) - w.variety/2)
	spread := n * 0x1E3779B97F4A7C15 // the same n gives the same value
	text := fmt.Sprint(n, []string{"", "é-東京", "@a.b (a longer value, which bounds cut)"}[uint64(n)%3])
	if w.secret[f.ID] {
		text = marker + text
	} else if n == 0 {
		text = ""
	}
	switch t := f.Type.(type) {
	case *iceberg.StructType:
		return w.record(t.FieldList)
	case *iceberg.ListType:
		out := []any{}
		for range w.IntN(4) {
			out = append(out, w.value(t.ElementField()))
		}
		return out
	case *iceberg.MapType:
		out := pairs{}
		for range w.IntN(3) {
			out = append(out, [2]any{w.value(t.KeyField()), w.value(t.ValueField())})
		}
		return out
	case iceberg.BooleanType:
		return n%2 == 0
	case iceberg.Int32Type:
		return spread >> 32
	case iceberg.Int64Type:
		return spread
	case iceberg.DateType:
		return spread % 100_000
	case iceberg.TimeType:
		return int64(uint64(spread) % 86_400_000_000)
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return spread >> 10
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return spread >> 1
	case iceberg.Float32Type, iceberg.Float64Type:
		if f.ID%2 == 0 && w.chance(5) {
			return oneOf(w, math.NaN(), math.Copysign(0, -1), math.Inf(1))
		}
		return float64(n) / 4
	case iceberg.DecimalType:
		digits := new(big.Int).Exp(big.NewInt(spread), big.NewInt(3), nil)
		return digits.Rem(digits, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Precision())), nil))
	case iceberg.UUIDType:
		return fmt.Sprintf("%-16s", text)[:16]
	case iceberg.FixedType:
		return fmt.Sprintf("%-16s", text)[:t.Len()]
	}
	return text
}

func (w *world) record(fields []iceberg.NestedField) record {
	out := record{}
	for _, f := range fields {
		out[f.ID] = w.value(f)
	}
	return out
}

// complete gives a value of the file as the table reads it.
func (w *world) complete(t iceberg.Type, v any) any {
	switch v := v.(type) {
	case record:
		out := record{}
		for _, f := range t.(*iceberg.StructType).FieldList {
			if standIn, lacking := w.standIns[f.ID]; lacking {
				out[f.ID] = standIn
			} else {
				out[f.ID] = w.complete(f.Type, v[f.ID])
			}
		}
		return out
	case []any:
		out := []any{}
		for _, element := range v {
			out = append(out, w.complete(t.(*iceberg.ListType).Element, element))
		}
		return out
	case pairs:
		out := pairs{}
		for _, pair := range v {
			out = append(out, [2]any{pair[0], w.complete(t.(*iceberg.MapType).ValueType, pair[1])})
		}
		return out
	}
	return v
}

func (w *world) condition(depth int) condition {
	if depth < 2 && w.chance(2) {
		return combine(oneOf(w, model.And, model.Or, model.Or, model.Not), w.condition(depth+1), w.condition(depth+1))
	}
	f := oneOf(w, w.flat...)
	operand := func() any {
		for {
			if v := w.value(iceberg.NestedField{ID: f.ID, Type: w.narrow[f.ID], Required: true}); !isNaN(v) {
				return v
			}
		}
	}
	switch kind := w.IntN(6); {
	case kind == 0:
		return comparison(oneOf(w, model.IsNull, model.NotNull, model.IsNaN, model.NotNaN), f)
	case kind == 1:
		return comparison(oneOf(w, model.In, model.NotIn), f, operand(), operand(), operand())
	case kind == 2 && f.Type.String() == "string":
		return comparison(oneOf(w, model.StartsWith, model.NotStartsWith), f, oneOf(w, "", "-", "1", marker+"-"))
	}
	return comparison(oneOf(w, model.Eq, model.NotEq, model.Lt, model.LtEq, model.Gt, model.GtEq), f, operand())
}

func (w *world) writerOptions(rows int) []parquet.WriterProperty {
	options := []parquet.WriterProperty{
		parquet.WithCompression(oneOf(w, compress.Codecs.Uncompressed, compress.Codecs.Snappy, compress.Codecs.Snappy, compress.Codecs.Lz4Raw)),
		parquet.WithDataPageVersion(oneOf(w, parquet.DataPageV1, parquet.DataPageV2)),
		parquet.WithDictionaryDefault(w.chance(2)), parquet.WithDictionaryPageSizeLimit(oneOf[int64](w, 64, 1<<16)),
		parquet.WithDataPageSize(oneOf[int64](w, 100, 1<<16)), parquet.WithBatchSize(oneOf[int64](w, 7, 1024)),
		parquet.WithMaxRowGroupLength(int64(max(1, rows/oneOf(w, 1, 1, 3)))),
		parquet.WithStats(!w.chance(4)), parquet.WithPageIndexEnabled(w.chance(2)), parquet.WithStoreDecimalAsInteger(w.chance(2)),
	}
	return options
}

// visibleID is a column that no mask covers. It has the marker in rows that are hidden.
const visibleID = 1

// newWorld also returns the rows that the job must give.
func newWorld(t failer, seed uint64) (*world, []record) {
	w := &world{
		Rand: rand.New(rand.NewPCG(seed, 0)), lastID: visibleID,
		masks: map[int]model.Action{}, standIns: map[int]any{}, secret: map[int]bool{}, narrow: map[int]iceberg.Type{},
	}
	w.variety = oneOf(w, 3, 40, 100_000)
	w.fields, w.stored = w.structFields(position{})
	visible := optional(visibleID, "visible", iceberg.StringType{})
	w.fields, w.stored = append(w.fields, visible), append(w.stored, visible)
	count := 1 + w.IntN(150)
	if w.chance(40) {
		count = batchEntries + w.IntN(batchEntries)
	}
	w.job = Job{Constants: map[int]iceberg.Literal{}}
	for i, f := range w.fields {
		if v, lacking := w.standIns[f.ID]; lacking && w.chance(2) {
			w.job.Constants[f.ID], w.fields[i].InitialDefault = toLiteral(f.Type, v), nil
		}
	}
	w.job.Schema = iceberg.NewSchema(0, w.fields...)
	for _, id := range slices.Sorted(maps.Keys(w.masks)) {
		w.job.Restrictions.Masks = append(w.job.Restrictions.Masks, model.Mask{FieldID: id, Action: w.masks[id]})
	}
	filter := condition{holds: func(record) bool { return true }}
	if len(w.flat) > 0 && w.chance(2) {
		filter = w.condition(0)
	}
	w.job.Restrictions.Filter = filter.expr
	deleted := w.deletes(t, count)

	var want []record
	for i := range count {
		row := w.record(w.stored)
		raw := w.complete(&iceberg.StructType{FieldList: w.fields}, row).(record)
		if w.rows = append(w.rows, row); deleted(i, raw) || !filter.holds(raw) {
			row[visibleID] = marker
		} else {
			want = append(want, maskRecord(w.fields, raw, w.masks))
		}
	}
	w.source = writeFile(t, w.stored, w.rows, w.writerOptions(count)...)
	return w, want
}

// deletes writes delete files, and reads them into the job.
func (w *world) deletes(t failer, count int) func(position int, raw record) bool {
	byPosition := map[int]bool{}
	if w.chance(3) {
		rows := []record{{2147483546: "other", 2147483545: int64(0)}}
		for range 1 + w.IntN(count) {
			position := w.IntN(count + 2)
			byPosition[position], rows = true, append(rows, record{2147483546: "this", 2147483545: int64(position)})
		}
		file := writeFile(t, positionDeleteFields(), rows)
		byPath, err := ReadPositionDeletes(context.Background(), bytes.NewReader(file))
		check(t, err)
		w.job.Deletes.Positions = []*Positions{byPath["this"]}
	}
	var (
		keys, stored []iceberg.NestedField
		ids          []int
		doomed       []record
	)
	for _, f := range w.fields {
		if _, nested := f.Type.(iceberg.NestedType); !nested && f.ID != visibleID && f.Type != (iceberg.Float32Type{}) && f.Type != (iceberg.Float64Type{}) && w.chance(4) {
			keys, stored, ids = append(keys, f), append(stored, optional(f.ID, f.Name, w.narrow[f.ID])), append(ids, f.ID)
		}
	}
	if len(keys) > 0 {
		doomed = []record{w.record(stored), w.record(stored)}
		deletes, err := ReadEqualityDeletes(context.Background(), bytes.NewReader(writeFile(t, stored, doomed)), w.job.Schema, nil, ids)
		check(t, err)
		w.job.Deletes.Equality = []*EqualityDeletes{deletes}
	}
	return func(position int, raw record) bool {
		return byPosition[position] || slices.ContainsFunc(doomed, func(d record) bool {
			return !slices.ContainsFunc(keys, func(f iceberg.NestedField) bool {
				a, b := raw[f.ID], d[f.ID]
				return (a == nil) != (b == nil) || a != nil && compareValues(a, b) != 0
			})
		})
	}
}

func positionDeleteFields() []iceberg.NestedField {
	return []iceberg.NestedField{optional(2147483546, "file_path", iceberg.StringType{}), optional(2147483545, "pos", iceberg.Int64Type{})}
}

// Each random job runs as it is, with so little memory that every chunk streams, and
// with a filter that is always true, under which no dictionary is copied.
func TestRewriteAgreesWithOracle(t *testing.T) {
	roomy, cramped := NewRewriter(64<<20), NewRewriter(1)
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, want := newWorld(t, seed)
			filtered := w.job
			if filtered.Restrictions.Filter == nil {
				filtered.Restrictions.Filter = &model.Expr{Op: model.True}
			}
			for _, run := range []struct {
				rewriter *Rewriter
				job      Job
			}{{roomy, w.job}, {cramped, w.job}, {roomy, filtered}} {
				out, result, err := tryRewrite(run.rewriter, w.source, run.job)
				check(t, err)
				if result.Rows != int64(len(want)) || result.Size != int64(len(out)) {
					t.Fatalf("the result has %d rows in %d bytes, want %d in %d", result.Rows, result.Size, len(want), len(out))
				}
				if holdsMarker(t, out) {
					t.Fatal("the output holds the marker")
				}
				if len(want) > 0 {
					wantRows(t, out, want)
					w.checkMetrics(t, result, want)
				}
			}
		})
	}
}

func (w *world) checkMetrics(t *testing.T, result Result, rows []record) {
	for _, f := range w.flat {
		var present []any
		var nulls, nans int64
		for _, row := range rows {
			switch v := lookup(row, f.ID); {
			case v == nil:
				nulls++
			case isNaN(v):
				nans++
			default:
				present = append(present, v)
			}
		}
		if result.ValueCounts[f.ID] != int64(len(rows)) {
			t.Errorf("field %d: %d values, want %d", f.ID, result.ValueCounts[f.ID], len(rows))
		}
		if got, ok := result.NullCounts[f.ID]; ok && got != nulls || !ok && w.masks[f.ID] != "" {
			t.Errorf("field %d: %d nulls (given: %t), want %d", f.ID, got, ok, nulls)
		}
		if got, ok := result.NaNCounts[f.ID]; ok && got != nans {
			t.Errorf("field %d: %d NaNs, want %d", f.ID, got, nans)
		}
		lower, upper := result.LowerBounds[f.ID], result.UpperBounds[f.ID]
		if lower == nil {
			if len(present) > 0 && w.masks[f.ID] != "" {
				t.Errorf("field %d has no bounds", f.ID)
			}
			continue
		}
		if len(present) == 0 {
			t.Fatalf("field %d has bounds, and no values", f.ID)
		}
		least, most := slices.MinFunc(present, compareValues), slices.MaxFunc(present, compareValues)
		if f.Type.String() == "string" {
			if string(lower) > least.(string) || string(upper) < most.(string) {
				t.Errorf("field %d: bounds %q and %q leave out %q or %q", f.ID, lower, upper, least, most)
			}
			continue
		}
		for i, bound := range [][]byte{lower, upper} {
			want := []any{least, most}[i]
			got, err := iceberg.LiteralFromBytes(f.Type, bound)
			check(t, err)
			if !got.Equals(toLiteral(f.Type, want)) {
				t.Errorf("field %d (%s): bound %v, want %v", f.ID, f.Type, got, want)
			}
		}
	}
}
