package mask

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/iceberg-go"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/model"
)

func wantError(t *testing.T, err error, status int, text string) {
	t.Helper()
	if err == nil || model.StatusOf(err) != status || !strings.Contains(model.AsError(err).Message, text) || strings.Contains(err.Error(), marker) {
		t.Errorf("got %v, want a %d with %q", err, status, text)
	}
}

func withFooter(source, footer []byte) []byte {
	length := int(binary.LittleEndian.Uint32(source[len(source)-8:]))
	return slices.Concat(source[:len(source)-8-length], footer, binary.LittleEndian.AppendUint32(nil, uint32(len(footer))), []byte(magic))
}

func editFooter(t *testing.T, source []byte, edit func(f *fileMetadata, open, secret *chunkMetadata)) []byte {
	var footer fileMetadata
	length := int(binary.LittleEndian.Uint32(source[len(source)-8:]))
	if _, ok := unmarshal(source[len(source)-8-length:], &footer); !ok {
		t.Fatal("the footer cannot be decoded")
	}
	edit(&footer, &footer.RowGroups[0].Columns[0].Metadata, &footer.RowGroups[0].Columns[1].Metadata)
	edited, err := marshal(&footer)
	check(t, err)
	return withFooter(source, edited)
}

func TestCorruptFiles(t *testing.T) {
	job := Job{Schema: iceberg.NewSchema(0, twoStrings()...), Restrictions: masked(2, model.MaskAlphanum)}
	source := writeFile(t, twoStrings(), []record{{1: "a", 2: marker}})
	// The rewriter's own pages have checksums.
	summed, _ := mustRewrite(t, source, job)
	summed[openFile(t, summed).MetaData().RowGroups[0].Columns[1].MetaData.DataPageOffset-1] ^= 1

	for want, data := range map[string][]byte{
		"too short":                  {},
		"does not end as Parquet":    source[:len(source)-1],
		"longer than the file":       source[len(source)-20:],
		"footer cannot be decoded":   withFooter(source, bytes.Repeat([]byte{0xFC}, 20<<20)), // structs in structs
		`checksum (column "secret")`: summed,
		"overlap": editFooter(t, source, func(_ *fileMetadata, open, secret *chunkMetadata) {
			open.DictionaryOffset, open.DataOffset, open.CompressedSize = secret.DictionaryOffset, secret.DataOffset, secret.CompressedSize
		}),
		"does not fit the schema": editFooter(t, source, func(_ *fileMetadata, open, secret *chunkMetadata) { *open, *secret = *secret, *open }),
		"outside the file":        editFooter(t, source, func(_ *fileMetadata, _, secret *chunkMetadata) { secret.CompressedSize = 1 << 40 }),
		"runs past":               editFooter(t, source, func(_ *fileMetadata, open, _ *chunkMetadata) { open.CompressedSize-- }),
		"differ in length":        editFooter(t, source, func(_ *fileMetadata, open, _ *chunkMetadata) { open.NumValues++ }),
		"have the field id 1":     editFooter(t, source, func(f *fileMetadata, _, _ *chunkMetadata) { f.Schema[2].FieldID.V = 1 }),
	} {
		_, _, err := tryRewrite(NewRewriter(1<<20), data, job)
		wantError(t, err, http.StatusInternalServerError, want)
	}
}

func TestCopyTakesOnlyTheChunksOwnPages(t *testing.T) {
	source := editFooter(t, writeFile(t, twoStrings(), []record{{1: "a", 2: marker}}), func(f *fileMetadata, open, secret *chunkMetadata) {
		open.CompressedSize = secret.start() + secret.CompressedSize - open.start()
		f.Schema, f.RowGroups[0].Columns = f.Schema[:2], f.RowGroups[0].Columns[:1]
		f.Schema[0].NumChildren.V = 1
	})
	if out, _ := mustRewrite(t, source, Job{Schema: iceberg.NewSchema(0, twoStrings()[0])}); holdsMarker(t, out) {
		t.Error("bytes after the chunk's last page were copied")
	}
}

func TestRefusals(t *testing.T) {
	table, rows := iceberg.NewSchema(0, twoStrings()...), []record{{1: "a", 2: marker}}
	source := writeFile(t, twoStrings(), rows)
	one := func(typ string) *iceberg.Schema {
		return parseSchema(t, `{"id":2,"name":"c","required":false,"type":`+typ+`}`)
	}
	const aMap = `{"type":"map","key-id":3,"key":"string","value-id":4,"value":"string","value-required":false}`
	const key = "0123456789abcdef"
	filter := func(e *model.Expr) model.Restrictions { return model.Restrictions{Filter: e} }
	for _, c := range []struct {
		want   string
		source []byte
		job    Job
	}{
		{"encrypted", writeFile(t, twoStrings(), rows, parquet.WithEncryptionProperties(parquet.NewFileEncryptionProperties(key))), Job{Schema: table}},
		{"encrypted", writeFile(t, twoStrings(), rows, parquet.WithEncryptionProperties(parquet.NewFileEncryptionProperties(key, parquet.WithPlaintextFooter()))), Job{Schema: table}},
		{"no name mapping", writeRaw(t, schema.FieldList{text("secret", required, -1)}, rawColumn{values: texts(marker)}), Job{Schema: table}},
		{`promoted to it (column "c")`, source, Job{Schema: one(`"long"`)}},
		{"promoted to it", source, Job{Schema: one(aMap)}},
		{"does not fit the table's type", source, Job{Schema: one(`"uuid"`)}},
		{"does not apply", source, Job{Schema: table, Restrictions: masked(2, model.TruncateToYear)}},
		{"does not apply", source, Job{Schema: table, Restrictions: masked(2, "a new action")}},
		{"does not apply", source, Job{Schema: one(aMap), Restrictions: masked(2, model.MaskAlphanum)}},
		{"field 7", source, Job{Schema: table, Restrictions: masked(7, model.MaskAlphanum)}},
		{"field 3", source, Job{Schema: one(aMap), Restrictions: masked(3, model.MaskAlphanum)}},
		{"field 7", source, Job{Schema: table, Restrictions: filter(&model.Expr{Op: model.IsNull, FieldID: 7})}},
		{"row filter", source, Job{Schema: table, Restrictions: filter(&model.Expr{Op: model.NotEq, FieldID: 1, Values: []iceberg.Literal{iceberg.Int32Literal(1)}})}},
		{"row filter", source, Job{Schema: table, Restrictions: filter(&model.Expr{Op: "like", FieldID: 1, Values: []iceberg.Literal{iceberg.StringLiteral(marker)}})}},
		{"shredded", variantFile(t, true), Job{Schema: parseSchema(t, `{"id":1,"name":"v","required":false,"type":"variant"}`), Restrictions: filter(&model.Expr{Op: model.True})}},
		{"default", source, Job{Schema: parseSchema(t, `{"id":5,"name":"n","required":false,"type":"long","initial-default":9007199254740993}`)}},
		{"default", source, Job{Schema: parseSchema(t, `{"id":5,"name":"n","required":false,"type":"date","initial-default":"`+marker+`"}`)}},
	} {
		_, _, err := tryRewrite(NewRewriter(1<<20), c.source, c.job)
		wantError(t, err, http.StatusNotAcceptable, c.want)
	}
	for _, action := range []model.Action{model.KeyedHash, model.SHA256QueryLocal} {
		_, err := NewRewriter(1<<20).Rewrite(t.Context(), Job{Source: bytes.NewReader(source), Schema: table, Restrictions: masked(2, action)}, io.Discard)
		wantError(t, err, http.StatusNotAcceptable, "at least 16 bytes")
	}
}

func TestBadDeleteFiles(t *testing.T) {
	blob := vectorBlob(t, 1)
	blob[len(blob)-5] ^= 1
	_, err := ReadDeletionVector(bytes.NewReader(blob), 0, int64(len(blob)))
	wantError(t, err, http.StatusInternalServerError, "checksum")
	_, err = ReadDeletionVector(bytes.NewReader(blob), 1, int64(len(blob)))
	wantError(t, err, http.StatusInternalServerError, "outside its file")

	_, err = ReadPositionDeletes(t.Context(), bytes.NewReader(writeFile(t, positionDeleteFields(), []record{{2147483546: marker}})))
	wantError(t, err, http.StatusInternalServerError, "lacks its path or its position")

	file := bytes.NewReader(writeFile(t, twoStrings()[:1], []record{{1: marker}}))
	_, err = ReadEqualityDeletes(t.Context(), file, iceberg.NewSchema(0, twoStrings()...), nil, []int{1, 2})
	wantError(t, err, http.StatusInternalServerError, "lacks a column")
}

// A faulty device calls its fault for every write, and for reads of the byte at from.
type faulty struct {
	*bytes.Reader
	from  int64
	fault func() error
}

func (f faulty) ReadAt(p []byte, offset int64) (int, error) {
	if offset <= f.from && f.from < offset+int64(len(p)) {
		if err := f.fault(); err != nil {
			return 0, err
		}
	}
	return f.Reader.ReadAt(p, offset)
}

func (f faulty) Write([]byte) (int, error) { return 0, f.fault() }

func TestFailuresLeaveNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	rows := slices.Repeat([]record{{1: strings.Repeat("a", 4000), 2: marker}}, 400)
	source := writeFile(t, twoStrings(), rows, parquet.WithMaxRowGroupLength(8), parquet.WithDictionaryDefault(false))
	failure := errors.New("the device failed")
	rewriter := NewRewriter(50 << 20)
	var all errgroup.Group
	for i := range 12 {
		all.Go(func() error {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			device := faulty{bytes.NewReader(source), int64(len(source) / 3), func() error { return failure }}
			job := Job{Source: device.Reader, Schema: iceberg.NewSchema(0, twoStrings()...), Restrictions: masked(2, model.MaskAlphanum)}
			out, want := io.Discard, failure
			switch i % 4 {
			case 0:
				want = nil
			case 1:
				out = device
			case 2:
				job.Source = device
			case 3:
				device.fault = func() error { cancel(); return nil }
				job.Source, want = device, context.Canceled
			}
			if _, err := rewriter.Rewrite(ctx, job, out); !errors.Is(err, want) {
				t.Errorf("job %d gave %v, want %v", i, err, want)
			}
			return nil
		})
	}
	check(t, all.Wait())
	if !rewriter.memory.TryAcquire(rewriter.budget) {
		t.Error("memory is still reserved")
	}
}

// FuzzRewrite damages the file of a random job.
func FuzzRewrite(f *testing.F) {
	var jobs []Job
	for seed := uint64(0); len(jobs) < 32; seed++ {
		if w, _ := newWorld(f, seed); len(w.source) < 8<<10 {
			f.Add(uint8(len(jobs)), w.source)
			jobs = append(jobs, w.job)
		}
	}
	rewriter := NewRewriter(64 << 20)
	f.Fuzz(func(t *testing.T, job uint8, source []byte) {
		checkDamaged(t, rewriter, source, jobs[int(job)%len(jobs)])
	})
}

func checkDamaged(t *testing.T, rewriter *Rewriter, source []byte, job Job) {
	out, result, err := tryRewrite(rewriter, source, job)
	if err == nil {
		if rows := openFile(t, out).NumRows(); rows != result.Rows {
			t.Fatalf("the output has %d rows, and the result says %d", rows, result.Rows)
		}
		return
	}
	if _, forCaller := errors.AsType[*model.Error](err); !forCaller || errors.Is(err, errPanic) || strings.Contains(err.Error(), marker) {
		t.Fatalf("unclear error: %v", err)
	}
}

func TestDamagedFilesFailClearly(t *testing.T) {
	rewriter := NewRewriter(64 << 20)
	for seed := range uint64(30) {
		w, _ := newWorld(t, seed)
		for range 30 {
			damaged := bytes.Clone(w.source)
			damaged[w.IntN(len(damaged))] ^= byte(1 + w.IntN(255))
			checkDamaged(t, rewriter, damaged, w.job)
		}
	}
}
