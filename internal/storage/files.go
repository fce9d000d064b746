// Package storage is the gateway's own access to files on disk, S3, GCS and ADLS.
//
// It is set up from Iceberg FileIO properties and from nothing else: it looks for
// credentials in the environment only when a property asks for that. Every
// operation is confined to the folders that its caller names.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"sync"
	"time"
)

var (
	// ErrOutside is the cause when a location is not under the roots.
	ErrOutside = errors.New("it lies outside the folders that may be used")
	// ErrNoCredentials is the cause when the properties give no way to sign in.
	ErrNoCredentials = errors.New("the gateway has no credentials for this storage")
)

// Options say how storage is reached, and how much of it.
type Options struct {
	// Properties are Iceberg FileIO properties, such as s3.endpoint.
	Properties map[string]string
	// Roots are the only folders that may be used. With none, nothing may be.
	Roots []string
	// Local allows files on this machine. A symbolic link cannot lead out of a root.
	Local bool
	// LocalRoots, if set, are trusted folders in which each local root must lie. Set them
	// when a root comes from a table, whose folder could itself be a link.
	LocalRoots []string
}

// An Entry describes one file.
type Entry struct {
	// Location is in the form that Clean gives.
	Location string
	Size     int64
	Modified time.Time
}

// A File is an open file. Only ReadAt and Size may be called concurrently.
type File interface {
	io.ReaderAt
	io.ReadSeekCloser
	Size() int64
}

// A store is one kind of storage. It gets only places that have passed confinement.
type store interface {
	open(ctx context.Context, p place) (File, error)
	read(ctx context.Context, p place) (io.ReadCloser, error)
	stat(ctx context.Context, p place) (Entry, error)
	list(ctx context.Context, folder place, yield func(Entry) bool) error
	write(ctx context.Context, p place, content io.Reader) error
	remove(ctx context.Context, p place) error
}

// Files reads and writes under a set of roots. It is safe for concurrent use. Its errors
// are *fs.PathError, and match fs.ErrNotExist and fs.ErrPermission where those apply.
type Files struct {
	properties map[string]string
	roots      []place
	localRoots []place
	local      bool
	s3         func() (*s3Store, error)
}

// Open checks the options and touches no storage. Connections are shared by all Files.
func Open(ctx context.Context, options Options) (*Files, error) {
	f := &Files{properties: maps.Clone(options.Properties), local: options.Local}
	var err error
	if f.roots, err = parseAll(options.Roots); err != nil {
		return nil, err
	}
	if f.localRoots, err = parseAll(options.LocalRoots); err != nil {
		return nil, err
	}
	f.s3 = onceSucceeded(func() (*s3Store, error) { return newS3Store(context.WithoutCancel(ctx), f.properties) })
	return f, nil
}

// onceSucceeded is sync.OnceValues, except that a failure is not kept.
func onceSucceeded[T any](load func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	var value T
	var loaded bool
	return func() (_ T, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !loaded {
			value, err = load()
			loaded = err == nil
		}
		return value, err
	}
}

// Confine returns the same storage with folder as its only root.
func (f *Files) Confine(folder string) (*Files, error) {
	root, err := parseStrict(folder)
	if err != nil {
		return nil, err
	}
	if _, ok := outermost(f.roots, root); !ok {
		return nil, &fs.PathError{Op: "open", Path: root.String(), Err: ErrOutside}
	}
	confined := *f
	confined.roots = []place{root}
	if len(f.localRoots) == 0 {
		confined.localRoots = f.roots
	}
	return &confined, nil
}

func parseAll(locations []string) ([]place, error) {
	places := make([]place, len(locations))
	for i, location := range locations {
		var err error
		if places[i], err = parseStrict(location); err != nil {
			return nil, err
		}
	}
	return places, nil
}

// Reaches reports whether the properties hold a way to sign in to the storage of
// location. It makes no call, so it cannot tell whether that would be let in.
func Reaches(properties map[string]string, location string) bool {
	p, err := parse(location)
	if err != nil {
		return false
	}
	switch p.scheme {
	case schemeFile:
		return true
	case schemeS3:
		return hasS3Keys(properties) || properties[s3Credentials] != ""
	case schemeGCS:
		_, err = newGCSStore(properties)
	case schemeADLS:
		_, err = newADLSStore(properties, p)
	default:
		return false
	}
	return !errors.Is(err, ErrNoCredentials)
}

// outermost returns the widest of the folders that holds p.
func outermost(folders []place, p place) (folder place, found bool) {
	for _, candidate := range folders {
		if _, ok := p.under(candidate); ok && (!found || len(candidate.path) < len(folder.path)) {
			folder, found = candidate, true
		}
	}
	return folder, found
}

func (f *Files) storeOf(p place) (store, error) {
	root, ok := outermost(f.roots, p)
	if !ok {
		return nil, ErrOutside
	}
	switch p.scheme {
	case schemeFile:
		anchor := root
		if len(f.localRoots) > 0 {
			anchor, ok = outermost(f.localRoots, root)
		}
		if !f.local || !ok {
			return nil, ErrOutside
		}
		return diskStore{anchor: anchor, root: root}, nil
	case schemeS3:
		return f.s3()
	case schemeGCS:
		return newGCSStore(f.properties)
	case schemeADLS:
		return newADLSStore(f.properties, p)
	}
	return nil, fmt.Errorf("%s storage: %w", p.scheme, errors.ErrUnsupported)
}

// with runs one operation on the store of location, if that may be used.
func (f *Files) with(ctx context.Context, op, location string, do func(store, place) error) error {
	p, err := parse(location)
	if err != nil {
		return &fs.PathError{Op: op, Path: "file", Err: err}
	}
	s, err := f.storeOf(p)
	if err == nil {
		err = ctx.Err()
	}
	if err == nil && p.path == "" && op != "list" && op != "prune" {
		err = errNotRegular
	}
	if err == nil {
		err = do(s, p)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: p.String(), Err: err}
	}
	return nil
}

// Open opens a file for reading. The context must last as long as the file is used.
func (f *Files) Open(ctx context.Context, location string) (file File, err error) {
	err = f.with(ctx, "open", location, func(s store, p place) error {
		file, err = s.open(ctx, p)
		return err
	})
	return file, err
}

// Read returns a whole file.
func (f *Files) Read(ctx context.Context, location string) (content []byte, err error) {
	err = f.with(ctx, "read", location, func(s store, p place) error {
		body, err := s.read(ctx, p)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		content, err = io.ReadAll(body)
		return err
	})
	return content, err
}

// Stat describes a file.
func (f *Files) Stat(ctx context.Context, location string) (entry Entry, err error) {
	err = f.with(ctx, "stat", location, func(s store, p place) error {
		entry, err = s.stat(ctx, p)
		return err
	})
	return entry, err
}

// Write makes or replaces a file. The file appears whole or not at all, and is durable
// once Write returns. On disk, a crash may leave a file named .partial-* beside it.
func (f *Files) Write(ctx context.Context, location string, content io.Reader) error {
	return f.with(ctx, "write", location, func(s store, p place) error { return s.write(ctx, p, content) })
}

// Delete removes a file. It is no error if there is none.
func (f *Files) Delete(ctx context.Context, location string) error {
	return f.with(ctx, "delete", location, func(s store, p place) error {
		if err := s.remove(ctx, p); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

// Prune removes the empty folders on disk at and below folder. Other storage has none.
func (f *Files) Prune(ctx context.Context, folder string) error {
	return f.with(ctx, "prune", folder, func(s store, p place) error {
		if disk, ok := s.(diskStore); ok {
			return disk.prune(p)
		}
		return nil
	})
}

// List yields the files at any depth below folder, and nothing if there is no such
// folder. An error ends the sequence. Files may be deleted meanwhile.
func (f *Files) List(ctx context.Context, folder string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		err := f.with(ctx, "list", folder, func(s store, p place) error {
			return s.list(ctx, p, func(entry Entry) bool { return yield(entry, nil) })
		})
		if err != nil {
			yield(Entry{}, err)
		}
	}
}
