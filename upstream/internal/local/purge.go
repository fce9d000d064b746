package local

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"
	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/storage"
)

const parallelDeletes = 16

// purge deletes the files of a table that has been dropped. A file is the table's own if
// its metadata leads to it, it lies in the table's folder, and it lies in no other's:
// a writer can put any path in a manifest.
func (c *Catalog) purge(ctx context.Context, metadataLocation string) error {
	file, err := c.readMetadata(ctx, metadataLocation)
	if err != nil {
		return unlessGone(err)
	}
	metadata, err := table.ParseMetadataBytes(file.content)
	if err != nil {
		return err
	}
	folder := metadata.Location()
	others, err := c.overlapping(ctx, c.db.readers, folder, name{})
	if err != nil {
		return err
	}
	// Links are followed only within the table's folder.
	own, err := c.files.Confine(folder)
	if err != nil {
		return err
	}
	reached := map[string]bool{metadataLocation: true}
	walkErr := guarded(func() error { return reach(ctx, own, metadata, reached) })

	var deletes errgroup.Group
	deletes.SetLimit(parallelDeletes)
	for location := range reached {
		key := folderKey(location)
		if storage.Within(location, folder) && !slices.ContainsFunc(others, func(other string) bool { return strings.HasPrefix(key, other) }) {
			deletes.Go(func() error { return own.Delete(ctx, location) })
		}
	}
	if err := errors.Join(walkErr, deletes.Wait()); err != nil || len(others) > 0 {
		return err
	}
	return own.Prune(ctx, folder)
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, storage.ErrOutside) {
		return nil
	}
	return err
}

// reach adds every file that metadata leads to. It goes on past what it cannot read.
// As in Iceberg Java, gc.enabled=false spares the data files.
func reach(ctx context.Context, files *storage.Files, metadata table.Metadata, reached map[string]bool) error {
	for entry := range metadata.PreviousFiles() {
		reached[entry.MetadataFile] = true
	}
	for statistics := range metadata.Statistics() {
		reached[statistics.StatisticsPath] = true
	}
	for statistics := range metadata.PartitionStatistics() {
		reached[statistics.StatisticsPath] = true
	}
	gc, set := metadata.Properties()["gc.enabled"]
	withData := !set || strings.EqualFold(gc, "true")
	fileIO := files.IO(ctx)
	var failures []error
	for _, snapshot := range metadata.Snapshots() {
		reached[snapshot.ManifestList] = true
		manifests, err := snapshot.Manifests(fileIO)
		failures = append(failures, unlessGone(err))
		for _, manifest := range manifests {
			seen := reached[manifest.FilePath()]
			if reached[manifest.FilePath()] = true; seen || !withData {
				continue
			}
			for entry, err := range manifest.Entries(fileIO, false) {
				if err != nil {
					failures = append(failures, unlessGone(err))
					break
				}
				reached[entry.DataFile().FilePath()] = true
			}
		}
	}
	return errors.Join(failures...)
}
