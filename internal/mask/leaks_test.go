package mask

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

func twoStrings() []iceberg.NestedField {
	return []iceberg.NestedField{optional(1, "open", iceberg.StringType{}), optional(2, "secret", iceberg.StringType{})}
}

// If the bytes of the output depend on the masked values alone, they cannot tell which
// raw values were equal, or how they were stored.
func TestOutputDependsOnMaskedValuesAlone(t *testing.T) {
	fields := twoStrings()[1:]
	var first []byte
	for _, distinct := range []int{1, 7, 900} {
		for _, dictionary := range []bool{true, false} {
			var rows []record
			for i := range 1000 {
				rows = append(rows, record{2: fmt.Sprintf("%03d-%04d", i%distinct, i%3)})
			}
			out, _ := mustRewrite(t, writeFile(t, fields, rows, parquet.WithDictionaryDefault(dictionary)),
				Job{Schema: iceberg.NewSchema(0, fields...), Restrictions: masked(2, model.ShowLast4)})
			if first == nil {
				first = out
			} else if !bytes.Equal(out, first) {
				t.Errorf("%d raw values (dictionary: %t) give other bytes than one does", distinct, dictionary)
			}
		}
	}
}

func TestCategoricalDictionaryIsNotCopiedUnderFilter(t *testing.T) {
	field := arrowField(twoStrings()[0])
	field.Type = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema([]arrow.Field{field}, nil))
	for _, s := range []string{"shown", marker} {
		check(t, builder.Field(0).(*array.BinaryDictionaryBuilder).AppendString(s))
	}
	// The file has only the first row, and the dictionary of both.
	source := writeBatch(t, builder.NewRecordBatch().NewSlice(0, 1))
	job := Job{Schema: iceberg.NewSchema(0, twoStrings()[0])}
	if copied, _ := mustRewrite(t, source, job); !holdsMarker(t, copied) {
		t.Fatal("the source's dictionary lacks the unused value")
	}
	job.Restrictions.Filter = comparison(model.Eq, twoStrings()[0], "shown").expr
	out, _ := mustRewrite(t, source, job)
	if wantRows(t, out, []record{{1: "shown"}}); holdsMarker(t, out) {
		t.Error("the output has a value that no row uses")
	}
}

func TestFooterKeepsNothingOfTheSource(t *testing.T) {
	source := writeFile(t, twoStrings(), []record{{1: "a", 2: marker}}, parquet.WithBloomFilterEnabled(true), parquet.WithMaxBloomFilterBytes(1024),
		parquet.WithPageIndexEnabled(true), parquet.WithSortingColumns([]parquet.SortingColumn{{ColumnIdx: 1}}),
		parquet.WithCreatedBy(marker), parquet.WithRootName(marker))
	out, _ := mustRewrite(t, source, Job{Schema: iceberg.NewSchema(0, twoStrings()...), Restrictions: masked(2, model.MaskAlphanum)})
	footer := openFile(t, out).MetaData()
	if holdsMarker(t, out) || footer.KeyValueMetadata().Len() > 0 || len(footer.RowGroups[0].SortingColumns) > 0 {
		t.Error("the footer has the marker, key-values or sorting columns")
	}
	for _, c := range footer.RowGroups[0].Columns {
		if c.IsSetColumnIndexOffset() || c.IsSetOffsetIndexOffset() || c.MetaData.IsSetBloomFilterOffset() {
			t.Errorf("%v has an index or a bloom filter", c.MetaData.PathInSchema)
		}
	}
}

// Long columns take several read windows and pages, and outgrow their dictionary.
func TestLongColumnsAreCopiedAndMasked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	padding := strings.Repeat("-", 280)
	var rows, want []record
	for range 30_000 {
		row := record{1: fmt.Sprint(random.Uint64(), padding), 2: fmt.Sprint(marker, random.IntN(25_000), padding)}
		rows, want = append(rows, row), append(want, record{1: row[1], 2: applyAction(model.KeyedHash, "string", row[2])})
	}
	source := writeFile(t, twoStrings(), rows, parquet.WithCompressionFor("secret", compress.Codecs.Snappy), parquet.WithDictionaryFor("open", false))
	out, _ := mustRewrite(t, source, Job{Schema: iceberg.NewSchema(0, twoStrings()...), Restrictions: masked(2, model.KeyedHash)})
	wantRows(t, out, want)

	chunk := openFile(t, source).MetaData().RowGroups[0].Columns[0].MetaData
	if chunk.TotalCompressedSize <= readWindow {
		t.Fatal("the column fits one window")
	}
	if !bytes.HasPrefix(out[4:], source[chunk.DataPageOffset:][:chunk.TotalCompressedSize]) {
		t.Error("the unmasked column was not copied as it is")
	}
}
