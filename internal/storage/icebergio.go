package storage

import (
	"bytes"
	"context"
	"io/fs"
	"path"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
)

// IO adapts the files for iceberg-go. The result is also a ReadFileIO and a WriteFileIO.
// A file made with Create is held in memory until it is closed.
func (f *Files) IO(ctx context.Context) icebergio.IO { return fileIO{ctx, f} }

type fileIO struct {
	ctx   context.Context
	files *Files
}

var (
	_ icebergio.ReadFileIO  = fileIO{}
	_ icebergio.WriteFileIO = fileIO{}
)

func (f fileIO) Open(name string) (icebergio.File, error) {
	file, err := f.files.Open(f.ctx, name)
	if err != nil {
		return nil, err
	}
	return describedFile{file, path.Base(name)}, nil
}

func (f fileIO) ReadFile(name string) ([]byte, error) { return f.files.Read(f.ctx, name) }

func (f fileIO) Remove(name string) error { return f.files.Delete(f.ctx, name) }

func (f fileIO) WriteFile(name string, content []byte) error {
	return f.files.Write(f.ctx, name, bytes.NewReader(content))
}

func (f fileIO) Create(name string) (icebergio.FileWriter, error) {
	if err := f.files.with(f.ctx, "create", name, func(store, place) error { return nil }); err != nil {
		return nil, err
	}
	return &pendingFile{io: f, name: name}, nil
}

type pendingFile struct {
	bytes.Buffer
	io     fileIO
	name   string
	closed bool
}

func (f *pendingFile) Close() error {
	if f.closed {
		return nil
	}
	f.closed = true
	return f.io.WriteFile(f.name, f.Bytes())
}

// describedFile is its own fs.FileInfo.
type describedFile struct {
	File
	name string
}

func (f describedFile) Stat() (fs.FileInfo, error) { return f, nil }
func (f describedFile) Name() string               { return f.name }
func (describedFile) Mode() fs.FileMode            { return 0o444 }
func (describedFile) ModTime() time.Time           { return time.Time{} }
func (describedFile) IsDir() bool                  { return false }
func (describedFile) Sys() any                     { return nil }
