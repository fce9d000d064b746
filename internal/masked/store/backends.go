package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/bergway/bergway/internal/storage"
)

// A folder is a store on disk. A draft is written in place and renamed, never copied.
type folder string

func (f folder) at(path string) string { return filepath.Join(string(f), filepath.FromSlash(path)) }

func (f folder) open(_ context.Context, path string) (io.ReadSeekCloser, Entry, error) {
	file, err := os.Open(f.at(path))
	if err != nil {
		return nil, Entry{}, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, Entry{}, err
	}
	return file, Entry{info.Size(), info.ModTime()}, nil
}

func (f folder) stat(_ context.Context, path string) (Entry, error) {
	info, err := os.Stat(f.at(path))
	if err != nil {
		return Entry{}, err
	}
	return Entry{info.Size(), info.ModTime()}, nil
}

func (f folder) list(ctx context.Context, top string) iter.Seq2[listed, error] {
	return func(yield func(listed, error) bool) {
		err := fs.WalkDir(os.DirFS(string(f)), filepath.ToSlash(filepath.Clean(top)), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				if first, _, _ := strings.Cut(path, "/"); first != "." && first[0] != 'v' {
					return fs.SkipDir // not the store's, and perhaps not readable
				}
				return ctx.Err()
			}
			var info fs.FileInfo
			if err == nil {
				info, err = entry.Info()
			}
			switch {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err == nil && !yield(listed{path, Entry{info.Size(), info.ModTime()}}, nil):
				return fs.SkipAll
			}
			return err
		})
		if err != nil {
			yield(listed{}, err)
		}
	}
}

// remove also takes away the folders that it leaves empty.
func (f folder) remove(_ context.Context, path string) error {
	if err := os.Remove(f.at(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for parent := filepath.Dir(filepath.FromSlash(path)); parent != "." && os.Remove(f.at(parent)) == nil; {
		parent = filepath.Dir(parent)
	}
	return nil
}

// inFolder makes the folder of a file and runs do, again if an eviction took the folder away.
func inFolder(file string, do func() error) (err error) {
	for range 5 {
		if err = os.MkdirAll(filepath.Dir(file), 0o700); err == nil {
			err = do()
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

func (f folder) draft(path string) (Draft, error) {
	d := &folderDraft{folder: f}
	return d, inFolder(f.at(path), func() (err error) {
		d.File, err = os.OpenFile(f.at(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
}

type folderDraft struct {
	*os.File
	folder folder
}

func (d *folderDraft) publish(_ context.Context, path string, durable bool) error {
	if durable {
		if err := d.Sync(); err != nil {
			return err
		}
	}
	if err := d.Close(); err != nil {
		return err
	}
	return inFolder(d.folder.at(path), func() error { return os.Rename(d.Name(), d.folder.at(path)) })
}

func (d *folderDraft) Discard() {
	_ = d.Close()
	_ = os.Remove(d.Name())
	_ = os.Remove(filepath.Dir(d.Name())) // only if no other draft is there
}

// A bucket is a store in object storage.
type bucket struct {
	files *storage.Files
	root  string
}

func (b *bucket) open(ctx context.Context, path string) (io.ReadSeekCloser, Entry, error) {
	entry, err := b.stat(ctx, path)
	if err != nil {
		return nil, entry, err
	}
	file, err := b.files.Open(ctx, b.root+path)
	if err != nil {
		return nil, entry, err
	}
	entry.Size = file.Size()
	return file, entry, nil
}

func (b *bucket) stat(ctx context.Context, path string) (Entry, error) {
	entry, err := b.files.Stat(ctx, b.root+path)
	return Entry{entry.Size, entry.Modified}, err
}

func (b *bucket) list(ctx context.Context, top string) iter.Seq2[listed, error] {
	return func(yield func(listed, error) bool) {
		for entry, err := range b.files.List(ctx, strings.TrimSuffix(b.root+top, "/")) {
			if !yield(listed{strings.TrimPrefix(entry.Location, b.root), Entry{entry.Size, entry.Modified}}, err) {
				return
			}
		}
	}
}

func (b *bucket) remove(ctx context.Context, path string) error {
	return b.files.Delete(ctx, b.root+path)
}

// draft spools to a temporary file, since an object's name is known only at its end.
func (b *bucket) draft(string) (Draft, error) {
	file, err := os.CreateTemp("", "bergway-masked-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // where the system allows it, not even a crash leaves the file behind
	return &bucketDraft{File: file, bucket: b}, nil
}

type bucketDraft struct {
	*os.File
	bucket *bucket
}

func (d *bucketDraft) publish(ctx context.Context, path string, _ bool) error {
	if _, err := d.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return d.bucket.files.Write(ctx, d.bucket.root+path, d.File)
}

func (d *bucketDraft) Discard() {
	_ = d.Close()
	_ = os.Remove(d.Name())
}
