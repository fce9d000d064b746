// Package store keeps the files of masked tables in a folder or a bucket, within a size
// and an age. Several processes may share a store; all that they know of each other is
// in its files:
//
//	v1/WAREHOUSE/NAME-UUID/VIEW/KIND/FILE
//
// Every file's name holds a key of 32 hex digits, and the files of one view that share a
// key are evicted together. A hold names the files that one snapshot or plan needs, and
// they stay for as long as it does.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"iter"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/sized"
	"github.com/bergway/bergway/internal/storage"
)

// version is the top folder. Another version's files are never read, only aged out.
const version = "v1"

// The kinds of file that the store itself keeps in a view.
const (
	holds  = "holds/"
	marks  = "used/"
	drafts = "drafts/"
)

// viewKey is the key of the mark that says when any file of a view was last read.
const viewKey = "00000000000000000000000000000000"

var (
	keyPattern = regexp.MustCompile(`[0-9a-f]{32}`)
	// pathPattern keeps eviction away from whatever else the folder or bucket holds.
	pathPattern = regexp.MustCompile(`^((v[0-9]+)/([0-9a-f]+)/([0-9a-f]{32})-([0-9a-f]{32})/[0-9a-f-]+)/([a-z]+/[^/]+)$`)
)

// Limits bound what a store keeps for a warehouse. Warehouses with the same MaxSize share it.
type Limits struct {
	MaxSize int64
	MaxAge  time.Duration
}

// An Entry describes a file.
type Entry struct {
	Size     int64
	Modified time.Time
}

type listed struct {
	path string
	Entry
}

// A backend is a folder or a bucket. Paths are relative and use slashes.
type backend interface {
	open(ctx context.Context, path string) (io.ReadSeekCloser, Entry, error)
	stat(ctx context.Context, path string) (Entry, error)
	list(ctx context.Context, folder string) iter.Seq2[listed, error]
	remove(ctx context.Context, path string) error
	// draft starts a file that will be published in the same view as path.
	draft(path string) (Draft, error)
}

// A Draft is a file that nobody sees until it is whole.
type Draft interface {
	io.Writer
	publish(ctx context.Context, path string, durable bool) error
	// Discard removes what is left of the draft. Call it after Publish too.
	Discard()
}

// A Store is safe for concurrent use.
type Store struct {
	backend backend
	limits  func(warehouse string) Limits
	touched *sized.LRU[string, time.Time]

	sweeping sync.Mutex
	// evicting guards newlyHeld, the views with a hold that the running sweep may not have listed.
	evicting  sync.Mutex
	newlyHeld map[string]bool

	mu sync.Mutex
	// stored is nil until the first sweep. It and reserved are by MaxSize.
	stored, reserved map[int64]int64
}

// Open returns the store at a path or a bucket's URL. It touches no storage.
func Open(ctx context.Context, location string, properties map[string]string, limits func(warehouse string) Limits) (*Store, error) {
	s := &Store{
		limits: limits, touched: sized.NewLRU[string, time.Time](1 << 14),
		newlyHeld: map[string]bool{}, reserved: map[int64]int64{},
	}
	if path, local := storage.LocalPath(location); local {
		s.backend = folder(path)
		return s, nil
	}
	root, err := storage.Clean(location)
	if err != nil {
		return nil, err
	}
	files, err := storage.Open(ctx, storage.Options{Properties: properties, Roots: []string{root}})
	s.backend = &bucket{files: files, root: root + "/"}
	return s, err
}

// nameTag and uuidTag use no secret, so that a purge finds a table's files after a
// drop, a rename or a change of keys.
func nameTag(table model.Resource) string {
	return tag(model.Fold(strings.Join(table.Levels(), model.LevelSeparator)))
}

func uuidTag(uuid string) string { return tag(strings.ToLower(uuid)) }

func tag(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func warehouseTag(name string) string {
	const longest = 120 // a folder's name has 255 bytes at most
	return hex.EncodeToString([]byte(name[:min(len(name), longest)]))
}
