package masked

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"go.opentelemetry.io/otel/trace"

	"github.com/bergway/bergway/internal/mask"
	"github.com/bergway/bergway/internal/masked/store"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
)

const records = "rewrites/"

// A rewrite turns one source file, with its deletes, into one masked file.
type rewrite struct {
	scan.Task
	key string
	// removed is set if only a deleted entry needs the file.
	removed bool
	// record is nil until the rewrite is done.
	record *record
}

// A record is what the store keeps of a finished rewrite. It is written after the file.
type record struct {
	// Name is empty if no row was left.
	Name       string
	Rows, Size int64
	scan.Stats
}

func (v *view) newRewrite(ver *version, task scan.Task) *rewrite {
	parts := []any{ver.shape, task.Data.Path, task.Data.Size, task.Data.SpecID, fmt.Sprintf("%#v", task.Data.Partition)}
	for _, d := range task.Deletes {
		parts = append(parts, d.Path, d.Size, asJSON(d.Offset), d.EqualityIDs)
	}
	return &rewrite{Task: task, key: v.name(parts...)}
}

// storedName is the file by which the store knows the rewrite.
func (r *rewrite) storedName() string {
	if r.record != nil && r.record.Name != "" {
		return r.record.Name
	}
	return records + r.key
}

// check refuses files that the rewriter cannot read.
func (r *rewrite) check() error {
	for _, file := range append([]*scan.File{r.Data}, r.Deletes...) {
		switch {
		case len(file.KeyMetadata) > 0:
			return cannotMask("some of its files are encrypted")
		case file.Format == iceberg.OrcFile || file.Format == iceberg.AvroFile:
			return cannotMask("some of its files are %s, and only Parquet can be masked", file.Format)
		case file.Format != iceberg.ParquetFile && (file.Format != iceberg.PuffinFile || file == r.Data):
			return cannotMask("some of its files are not Parquet")
		}
	}
	return nil
}

// findRecord returns the record of a rewrite whose file can be used, or nil. stat
// returns a zero entry for a file that is not there.
func (v *view) findRecord(ctx context.Context, key string, stat func(name string) store.Entry) *record {
	usable := func(rec *record) bool {
		if rec.Rows == 0 {
			return true
		}
		file := stat(rec.Name)
		return file.Size == rec.Size && v.files.Fresh(file)
	}
	if !v.files.Fresh(stat(records + key)) {
		return nil
	}
	if rec, ok := v.records.Get(key); ok && usable(rec) {
		return rec
	}
	rec := &record{}
	content, err := v.files.Read(ctx, records+key)
	if err != nil || json.Unmarshal(content, rec) != nil || !usable(rec) {
		return nil
	}
	v.records.Add(key, rec, 4*len(content))
	return rec
}

func (v *view) storedRecord(ctx context.Context, key string) *record {
	return v.findRecord(ctx, key, func(name string) store.Entry {
		entry, _ := v.files.Stat(ctx, name)
		return entry
	})
}

// execute makes sure that a rewrite is in the store. It is the one place where data is
// read. It is safe to run twice, and on any replica: its whole result is in the store.
func (v *view) execute(ctx context.Context, ver *version, r *rewrite) (*record, error) {
	if err := v.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer v.slots.Release(1)
	if rec := v.storedRecord(ctx, r.key); rec != nil {
		return rec, nil
	}
	ctx, span := trace.SpanFromContext(ctx).TracerProvider().Tracer("bergway").Start(ctx, "rewrite")
	defer span.End()
	started := time.Now()
	rec, err := v.run(ctx, ver, r)
	result, size := "error", int64(0)
	if err == nil {
		result, size = "ok", rec.Size
	} else {
		err = fmt.Errorf("masking %s: %w", r.Data.Path, err)
		v.Logger.Warn("a file could not be masked", "table", v.resource.String(), "error", err)
	}
	if v.Telemetry != nil {
		v.Telemetry.ObserveRewrite(result, size, time.Since(started))
	}
	return rec, err
}

func (v *view) run(ctx context.Context, ver *version, r *rewrite) (*record, error) {
	job := mask.Job{Schema: ver.schema, NameMapping: ver.mapping, Restrictions: v.restrictions, Salt: v.salt, HashKey: v.hashKey}
	var err error
	if job.Constants, err = constants(ver.source, r.Data); err != nil {
		return nil, err
	}
	if job.Deletes, err = v.readDeletes(ctx, ver, r.Task); err != nil {
		return nil, err
	}
	source, err := v.source.Open(ctx, r.Data.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	job.Source = source

	draft, err := v.files.Draft()
	if err != nil {
		return nil, storeFailure(err)
	}
	defer draft.Discard()
	out := &hashingWriter{to: draft, hash: sha256.New()}
	result, err := v.rewriter.Rewrite(ctx, job, out)
	if out.err != nil {
		return nil, storeFailure(out.err)
	}
	if err != nil {
		return nil, sourceFailure("data", err)
	}
	if rec := v.storedRecord(ctx, r.key); rec != nil {
		return rec, nil // another replica was first
	}
	rec := &record{}
	if result.Rows > 0 {
		rec = &record{Name: dataName(r.key, out.hash.Sum(nil), result.Size), Rows: result.Rows, Size: result.Size, Stats: scan.Stats{
			SplitOffsets: result.SplitOffsets, ColumnSizes: result.ColumnSizes, ValueCounts: result.ValueCounts,
			NullCounts: result.NullCounts, NaNCounts: result.NaNCounts, LowerBounds: result.LowerBounds, UpperBounds: result.UpperBounds,
		}}
		if err := v.files.Publish(ctx, draft, rec.Name, rec.Size); err != nil {
			return nil, storeFailure(err)
		}
	}
	content := []byte(asJSON(rec))
	v.records.Add(r.key, rec, 4*len(content))
	return rec, storeFailure(v.files.Write(ctx, records+r.key, content))
}

// constants returns a file's identity partition values, by the ids of their columns.
func constants(m *scan.Metadata, file *scan.File) (map[int]iceberg.Literal, error) {
	values := map[int]iceberg.Literal{}
	for _, field := range m.Spec(file.SpecID).Fields {
		t := m.Union.Primitive(field.SourceID)
		value, known := file.Partition[field.ID]
		if field.Transform != "identity" || t == nil || !known {
			continue
		}
		if values[field.SourceID] = nil; value == nil {
			continue
		}
		literal, err := iceberg.LiteralFromBytes(t, scan.Binary(t, value))
		if err != nil {
			return nil, cannotMask("a partition value does not fit the type of its column")
		}
		values[field.SourceID] = literal
	}
	return values, nil
}

// A deleteFile is a delete file that has been read. It often serves many data files.
type deleteFile struct {
	positions map[string]*mask.Positions
	equality  *mask.EqualityDeletes
}

func (v *view) readDeletes(ctx context.Context, ver *version, task scan.Task) (all mask.Deletes, err error) {
	for _, file := range task.Deletes {
		key := v.name(ver.shape, file.Path, file.Size, asJSON(file.Offset), file.EqualityIDs)
		read, ok := v.deletes.Get(key)
		if !ok {
			read, err = once(ctx, v.Service, "deletes "+key, func(ctx context.Context) (deleteFile, error) {
				return v.readDeleteFile(ctx, ver, file)
			})
			if err != nil {
				return all, fmt.Errorf("reading %s: %w", file.Path, sourceFailure("delete", err))
			}
			v.deletes.Add(key, read, 1024+int(file.Rows)*(8+32*len(file.EqualityIDs)))
		}
		if read.equality != nil {
			all.Equality = append(all.Equality, read.equality)
		} else if positions := read.positions[task.Data.Path]; positions != nil {
			all.Positions = append(all.Positions, positions)
		}
	}
	return all, nil
}

func (v *view) readDeleteFile(ctx context.Context, ver *version, file *scan.File) (read deleteFile, err error) {
	source, err := v.source.Open(ctx, file.Path)
	if err != nil {
		return read, err
	}
	defer func() { _ = source.Close() }()
	switch {
	case file.Content == iceberg.EntryContentEqDeletes:
		read.equality, err = mask.ReadEqualityDeletes(ctx, source, ver.schema, ver.mapping, slices.Clone(file.EqualityIDs))
	case file.Format != iceberg.PuffinFile:
		read.positions, err = mask.ReadPositionDeletes(ctx, source)
	case file.Offset == nil || file.Length == nil || file.Referenced == "":
		err = model.Errorf(500, model.TypeInternal, "a deletion vector's manifest entry is incomplete")
	default:
		read.positions = map[string]*mask.Positions{}
		read.positions[file.Referenced], err = mask.ReadDeletionVector(source, *file.Offset, *file.Length)
	}
	return read, err
}

// A hashingWriter hashes what passes through it, and keeps a failure to write apart from
// the rewriter's own.
type hashingWriter struct {
	to   io.Writer
	hash hash.Hash
	err  error
}

func (w *hashingWriter) Write(p []byte) (n int, err error) {
	w.hash.Write(p)
	if n, err = w.to.Write(p); err != nil {
		w.err = err
	}
	return n, err
}

func sum(content []byte) []byte {
	digest := sha256.Sum256(content)
	return digest[:]
}
