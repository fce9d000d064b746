package tablehealth

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/scan"
	"github.com/bergway/bergway/internal/sized"
	"github.com/bergway/bergway/internal/telemetry"
)

// Measure reads a table's manifest lists, and its current manifests one at a time. If it cannot
// reach them it returns, with the error, the figures that the metadata alone gives.
func Measure(ctx context.Context, service *access.Service, o *access.Object) (figures telemetry.TableFigures, err error) {
	metadata, err := scan.ParseMetadata(o.Table.Metadata)
	if err != nil {
		return figures, err
	}
	figures.Snapshots, figures.MetadataBytes = len(metadata.Snapshots), int64(len(o.Table.Metadata))
	files, err := service.Files(ctx, o)
	if err != nil {
		return figures, err
	}
	reader := &scan.Reader{Metadata: metadata, Read: files.Read, Cache: sized.NewLRU[string, []*scan.File](1)}
	var current []iceberg.ManifestFile
	counted := map[string]bool{}
	for _, snapshot := range metadata.Snapshots {
		manifests, err := reader.Manifests(ctx, snapshot)
		if err != nil {
			return figures, err
		}
		for _, manifest := range manifests {
			if !counted[manifest.FilePath()] {
				counted[manifest.FilePath()] = true
				figures.MetadataBytes += manifest.Length()
			}
		}
		if snapshot == metadata.Snapshot(metadata.CurrentSnapshotID) {
			current = manifests
		}
	}
	inPartition := map[string]int{}
	for _, manifest := range current {
		entries, err := reader.Entries(ctx, []iceberg.ManifestFile{manifest})
		if err != nil {
			return figures, err
		}
		for _, file := range entries[0] {
			if !file.Live() {
				continue
			}
			key := partitionKey(file)
			dataFiles := inPartition[key]
			if file.Content == iceberg.EntryContentData {
				dataFiles++
				figures.DataFiles++
			}
			inPartition[key], figures.MostFilesInPartition = dataFiles, max(figures.MostFilesInPartition, dataFiles)
		}
	}
	figures.Manifests, figures.Partitions, figures.Whole = len(current), len(inPartition), true
	return figures, nil
}

// partitionKey takes a field that a spec lacks for one that is null, as Spark's table of partitions does.
func partitionKey(file *scan.File) (key string) {
	for _, id := range slices.Sorted(maps.Keys(file.Partition)) {
		if value := file.Partition[id]; value != nil {
			key += fmt.Sprintf("%d=%q ", id, fmt.Sprint(value))
		}
	}
	return key
}
