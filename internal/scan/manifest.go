package scan

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/twmb/avro/ocf"
	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/sized"
)

// parallelReads bounds the manifests that one scan reads at a time.
const parallelReads = 8

// A File is a manifest's entry for a data or delete file. It must not be changed.
type File struct {
	Status                 iceberg.ManifestEntryStatus
	SnapshotID             int64
	Sequence, FileSequence int64

	Content iceberg.ManifestEntryContent
	Path    string
	// Format is in upper case.
	Format     iceberg.FileFormat
	SpecID     int
	Partition  map[int]Value // by partition field id
	Rows, Size int64
	Stats

	KeyMetadata []byte
	SortOrderID *int
	FirstRowID  *int64
	EqualityIDs []int
	// Referenced is the one data file that a delete file is for, if it says.
	Referenced string
	// Offset and Length place a deletion vector in its file.
	Offset, Length *int64
}

// Stats describe a file's contents. The maps are by field id.
type Stats struct {
	SplitOffsets                                    []int64
	ColumnSizes, ValueCounts, NullCounts, NaNCounts map[int]int64
	LowerBounds, UpperBounds                        map[int][]byte
}

// Live reports whether the file is part of the snapshot that lists it.
func (f *File) Live() bool { return f.Status != iceberg.EntryStatusDELETED }

// A Cache holds parsed manifests, which never change.
type Cache = sized.LRU[string, []*File]

// A Reader reads the manifests of one table. Its errors may hold paths.
type Reader struct {
	Metadata *Metadata
	// Read returns a whole file, if the table may use it.
	Read  func(ctx context.Context, location string) ([]byte, error)
	Cache *Cache
	// Scope names the table in Cache, so that what was read for one table is never used
	// for another that may not read it.
	Scope string
}

// Manifests returns the data and delete manifests of a snapshot.
func (r *Reader) Manifests(ctx context.Context, snapshot *Snapshot) (manifests []iceberg.ManifestFile, err error) {
	defer recoverInto(&err)
	if snapshot.ManifestList == "" {
		return r.inlineManifests(ctx, snapshot)
	}
	content, err := r.Read(ctx, snapshot.ManifestList)
	if err != nil {
		return nil, err
	}
	if manifests, err = iceberg.ReadManifestList(bytes.NewReader(content)); err != nil {
		return nil, damaged(snapshot.ManifestList, err)
	}
	return manifests, nil
}

func (r *Reader) inlineManifests(ctx context.Context, snapshot *Snapshot) ([]iceberg.ManifestFile, error) {
	var manifests []iceberg.ManifestFile
	for _, path := range snapshot.Manifests {
		content, err := r.Read(ctx, path)
		if err != nil {
			return nil, err
		}
		header, err := ocf.NewReader(bytes.NewReader(content))
		if err != nil {
			return nil, damaged(path, err)
		}
		var specID int32 // 0 if the header names none
		_, _ = fmt.Sscan(string(header.Metadata()["partition-spec-id"]), &specID)
		_ = header.Close()
		manifests = append(manifests, iceberg.NewManifestFile(1, path, int64(len(content)), specID, snapshot.ID).Build())
	}
	return manifests, nil
}

// Entries returns the entries of each manifest, deleted ones too.
func (r *Reader) Entries(ctx context.Context, manifests []iceberg.ManifestFile) ([][]*File, error) {
	entries := make([][]*File, len(manifests))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, manifest := range manifests {
		group.Go(func() (err error) {
			defer recoverInto(&err)
			entries[i], err = r.entries(ctx, manifest)
			return err
		})
	}
	return entries, group.Wait()
}

func (r *Reader) entries(ctx context.Context, manifest iceberg.ManifestFile) ([]*File, error) {
	path := manifest.FilePath()
	if len(manifest.KeyMetadata()) > 0 {
		return nil, model.Unsupported("the table's manifests are encrypted, and the gateway does not have their keys")
	}
	if r.Metadata.Spec(int(manifest.PartitionSpecID())) == nil {
		return nil, damaged(path, fmt.Errorf("the table has no partition spec %d", manifest.PartitionSpecID()))
	}
	firstRowID := int64(-1)
	if id := manifest.FirstRowID(); id != nil {
		firstRowID = *id
	}
	// Entries inherit from the manifest list, so what they inherit is part of the key.
	key := fmt.Sprintf("%q %q %d %d %d", r.Scope, path, manifest.SnapshotID(), manifest.SequenceNum(), firstRowID)
	if files, ok := r.Cache.Get(key); ok {
		return files, nil
	}
	content, err := r.Read(ctx, path)
	if err != nil {
		return nil, err
	}
	entries, err := iceberg.ReadManifest(manifest, bytes.NewReader(content), false)
	if err != nil {
		return nil, damaged(path, err)
	}
	// Avro cut off between two blocks still parses, and would silently lose files.
	if len(entries) < int(manifest.AddedDataFiles()+manifest.ExistingDataFiles()) {
		return nil, damaged(path, fmt.Errorf("it has only %d entries", len(entries)))
	}
	files, size := make([]*File, len(entries)), len(key)
	for i, entry := range entries {
		if files[i], err = fileOf(entry); err != nil {
			return nil, damaged(path, err)
		}
		size += files[i].Footprint()
	}
	r.Cache.Add(key, files, size)
	return files, nil
}

// Footprint estimates the bytes of memory that the file takes.
func (f *File) Footprint() int { return 1024 + len(f.Path) + 256*len(f.ValueCounts) }

func fileOf(entry iceberg.ManifestEntry) (*File, error) {
	d := entry.DataFile()
	f := &File{
		Status: entry.Status(), SnapshotID: entry.SnapshotID(), Sequence: max(0, entry.SequenceNum()),
		Content: d.ContentType(), Path: d.FilePath(), Format: iceberg.FileFormat(strings.ToUpper(string(d.FileFormat()))),
		SpecID: int(d.SpecID()), Partition: map[int]Value{}, Rows: d.Count(), Size: d.FileSizeBytes(),
		Stats: Stats{
			SplitOffsets: d.SplitOffsets(), ColumnSizes: d.ColumnSizes(), ValueCounts: d.ValueCounts(),
			NullCounts: d.NullValueCounts(), NaNCounts: d.NaNValueCounts(),
			LowerBounds: d.LowerBoundValues(), UpperBounds: d.UpperBoundValues(),
		},
		KeyMetadata: d.KeyMetadata(), SortOrderID: d.SortOrderID(), FirstRowID: d.FirstRowID(),
		EqualityIDs: d.EqualityFieldIDs(), Offset: d.ContentOffset(), Length: d.ContentSizeInBytes(),
	}
	f.FileSequence = f.Sequence
	if sequence := entry.FileSequenceNum(); sequence != nil {
		f.FileSequence = *sequence
	}
	if path := d.ReferencedDataFile(); path != nil {
		f.Referenced = *path
	}
	for id, raw := range d.Partition() {
		var err error
		if f.Partition[id], err = valueOf(raw); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func damaged(path string, cause error) error {
	return model.Errorf(500, model.TypeInternal, "a manifest of the table is damaged; the gateway's log names it").
		Because(fmt.Errorf("%s: %w", path, cause))
}

// recoverInto keeps a decoder's panic on a damaged file from ending the process.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = damaged("decoding", fmt.Errorf("panic: %v", cause))
	}
}
