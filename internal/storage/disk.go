package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

// diskStore reaches files through os.Root, so that no link leads out of root, and root
// itself is no link out of anchor.
type diskStore struct {
	anchor, root place
}

func relative(p, folder place) string {
	rest, _ := p.under(folder)
	return path.Clean("./" + rest)
}

// in calls do with the open root and the name of p inside it.
func (s diskStore) in(p place, do func(root *os.Root, name string) error) error {
	root, err := os.OpenRoot("/" + s.anchor.path)
	if err == nil && s.root != s.anchor {
		anchor := root
		root, err = anchor.OpenRoot(relative(s.root, s.anchor))
		_ = anchor.Close()
	}
	if err == nil {
		err = do(root, relative(p, s.root))
		_ = root.Close()
	}
	if pathError, ok := err.(*fs.PathError); ok { //nolint:errorlint // Files adds the location again
		return pathError.Err
	}
	return err
}

type diskFile struct {
	*os.File
	size int64
}

func (f diskFile) Size() int64 { return f.size }

var errNotRegular = errors.New("it is not a regular file")

func (s diskStore) open(_ context.Context, p place) (file File, err error) {
	err = s.in(p, func(root *os.Root, name string) error {
		// Without O_NONBLOCK, opening a named pipe would wait for ever.
		f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		info, err := f.Stat()
		if err == nil && !info.Mode().IsRegular() {
			err = errNotRegular
		}
		if err != nil {
			_ = f.Close()
			return err
		}
		file = diskFile{f, info.Size()}
		return nil
	})
	return file, err
}

func (s diskStore) read(ctx context.Context, p place) (io.ReadCloser, error) { return s.open(ctx, p) }

func (s diskStore) stat(_ context.Context, p place) (entry Entry, err error) {
	err = s.in(p, func(root *os.Root, name string) error {
		info, err := root.Stat(name)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return errNotRegular
		}
		entry = Entry{Location: p.String(), Size: info.Size(), Modified: info.ModTime()}
		return nil
	})
	return entry, err
}

// walk visits what lies below folder, passing over whatever vanishes meanwhile.
func walk(root *os.Root, folder string, visit func(name string, d fs.DirEntry) error) error {
	return fs.WalkDir(root.FS(), folder, func(name string, d fs.DirEntry, err error) error {
		if err == nil {
			err = visit(name, d)
		}
		return unlessMissing(err)
	})
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s diskStore) list(ctx context.Context, folder place, yield func(Entry) bool) error {
	return unlessMissing(s.in(folder, func(root *os.Root, start string) error {
		return walk(root, start, func(name string, d fs.DirEntry) error {
			if err := ctx.Err(); err != nil || !d.Type().IsRegular() || name == start {
				return err
			}
			info, err := root.Lstat(name)
			if err != nil {
				return err
			}
			if !yield(Entry{Location: s.root.at(s.root.prefix() + name).String(), Size: info.Size(), Modified: info.ModTime()}) {
				return fs.SkipAll
			}
			return nil
		})
	}))
}

func (s diskStore) prune(folder place) error {
	if folder == s.root { // a root can be removed only from outside
		s.root = s.anchor
	}
	return unlessMissing(s.in(folder, func(root *os.Root, start string) error {
		var folders []string
		err := walk(root, start, func(name string, d fs.DirEntry) error {
			if d.IsDir() && name != "." {
				folders = append(folders, name)
			}
			return nil
		})
		for _, name := range slices.Backward(folders) {
			_ = root.Remove(name) // fails unless it is empty
		}
		return err
	}))
}

func (s diskStore) remove(_ context.Context, p place) error {
	return s.in(p, (*os.Root).Remove)
}

func (s diskStore) write(_ context.Context, p place, content io.Reader) error {
	put := func(root *os.Root, name string) error { return writeFile(root, name, content) }
	opened := false
	err := s.in(p, func(root *os.Root, name string) error {
		opened = true
		return put(root, name)
	})
	if opened || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.makeRoot(); err != nil {
		return err
	}
	return s.in(p, put)
}

func (s diskStore) makeRoot() error {
	if err := makeFolder(wholeDisk{}, "/"+s.anchor.path); err != nil {
		return err
	}
	return diskStore{s.anchor, s.anchor}.in(s.root, func(anchor *os.Root, name string) error {
		return makeFolder(anchor, name)
	})
}

func writeFile(root *os.Root, name string, content io.Reader) error {
	folder := path.Dir(name)
	if err := makeFolder(root, folder); err != nil {
		return err
	}
	partial := path.Join(folder, ".partial-"+rand.Text())
	f, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if _, err = io.Copy(f, content); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial)
		return err
	}
	return syncFolder(root, folder)
}

// A tree is an os.Root or the whole disk.
type tree interface {
	Mkdir(name string, perm fs.FileMode) error
	Open(name string) (*os.File, error)
}

type wholeDisk struct{}

func (wholeDisk) Mkdir(name string, perm fs.FileMode) error { return os.Mkdir(name, perm) }
func (wholeDisk) Open(name string) (*os.File, error)        { return os.Open(name) }

// makeFolder is MkdirAll, but each new folder survives a power cut.
func makeFolder(t tree, name string) error {
	parent := path.Dir(name)
	if parent == name {
		return nil
	}
	err := t.Mkdir(name, 0o777)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeFolder(t, parent); err == nil {
			err = t.Mkdir(name, 0o777)
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	return syncFolder(t, parent)
}

func syncFolder(t tree, name string) error {
	folder, err := t.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
