package scan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
)

// pathFieldID is the column of a position delete file that names the data file.
const pathFieldID = 2147483546

// Deletes indexes the delete files of one snapshot.
type Deletes struct {
	metadata    *Metadata
	byPath      map[string][]*File
	byPartition map[string][]*File
	// global holds equality deletes of an unpartitioned spec, which reach every partition.
	global []*File
}

// Deletes reads those of a snapshot's manifests that hold delete files.
func (r *Reader) Deletes(ctx context.Context, manifests []iceberg.ManifestFile) (*Deletes, error) {
	entries, err := r.Entries(ctx, Holding(manifests, iceberg.ManifestContentDeletes))
	if err != nil {
		return nil, err
	}
	return indexDeletes(r.Metadata, slices.Concat(entries...)), nil
}

// Holding returns the manifests that hold one kind of file.
func Holding(manifests []iceberg.ManifestFile, content iceberg.ManifestContent) []iceberg.ManifestFile {
	return slices.DeleteFunc(slices.Clone(manifests), func(m iceberg.ManifestFile) bool { return m.ManifestContent() != content })
}

func indexDeletes(metadata *Metadata, files []*File) *Deletes {
	d := &Deletes{metadata: metadata, byPath: map[string][]*File{}, byPartition: map[string][]*File{}}
	for _, file := range files {
		partitioned := slices.ContainsFunc(metadata.Spec(file.SpecID).Fields, func(f PartitionField) bool { return f.Transform != "void" })
		switch equality := file.Content == iceberg.EntryContentEqDeletes; {
		case !file.Live():
		case equality && !partitioned:
			d.global = append(d.global, file)
		case !equality && file.target() != "":
			d.byPath[file.target()] = append(d.byPath[file.target()], file)
		default:
			key := d.partitionKey(file)
			d.byPartition[key] = append(d.byPartition[key], file)
		}
	}
	return d
}

// target returns the only data file that position deletes can be for, or "".
func (f *File) target() string {
	if lower := string(f.LowerBounds[pathFieldID]); f.Referenced == "" && lower == string(f.UpperBounds[pathFieldID]) {
		return lower
	}
	return f.Referenced
}

func (d *Deletes) partitionKey(f *File) string {
	key := fmt.Sprint(f.SpecID)
	for _, field := range d.metadata.Spec(f.SpecID).Fields {
		key += fmt.Sprintf(" %#v", f.Partition[field.ID])
	}
	return key
}

// For returns the delete files that apply to a data file, in a fixed order.
func (d *Deletes) For(data *File) []*File {
	candidates := slices.Concat(d.byPath[data.Path], d.global)
	if len(d.byPartition) > 0 {
		candidates = append(candidates, d.byPartition[d.partitionKey(data)]...)
	}
	applying := slices.DeleteFunc(candidates, func(deletes *File) bool { return !d.applies(deletes, data) })
	if slices.ContainsFunc(applying, func(f *File) bool { return f.Format == iceberg.PuffinFile }) {
		// A deletion vector holds all earlier position deletes of its file.
		applying = slices.DeleteFunc(applying, func(f *File) bool {
			return f.Content == iceberg.EntryContentPosDeletes && f.Format != iceberg.PuffinFile
		})
	}
	slices.SortFunc(applying, func(a, b *File) int { return cmp.Compare(a.Path, b.Path) })
	return applying
}

func (d *Deletes) applies(deletes, data *File) bool {
	if deletes.Content == iceberg.EntryContentPosDeletes {
		lower, upper := string(deletes.LowerBounds[pathFieldID]), string(deletes.UpperBounds[pathFieldID])
		inBounds := lower <= data.Path && (data.Path <= upper || strings.HasPrefix(data.Path, upper))
		return deletes.Sequence >= data.Sequence && (deletes.Referenced != "" || inBounds)
	}
	if deletes.Sequence <= data.Sequence {
		return false
	}
	// Where the values of one key column cannot meet, no row is deleted.
	for _, id := range deletes.EqualityIDs {
		t := d.metadata.Union.Primitive(id)
		a, b := deletes.span(id, t), data.span(id, t)
		if (a.noNulls || b.noNulls) && (a.noNaNs || b.noNaNs) && (less(a.upper, b.lower) || less(b.upper, a.lower)) {
			return false
		}
	}
	return true
}
