package audit

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/bergway/bergway/internal/durable"
)

// errSyncFailed is for records written before a sync failed. The system reports
// such a failure once, so a later success says nothing about them.
var errSyncFailed = errors.New("the audit log could not be synced to disk")

// probeBytes is how much room a log that has failed must find to recover.
const probeBytes = 64 << 10

// logFile is the part of *os.File that the writer uses.
type logFile interface {
	io.WriteSeeker
	io.Closer
	Name() string
	Sync() error
	Truncate(size int64) error
}

func createFile(path string) (logFile, error) {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return nil, err
	}
	if err := durable.SyncDir(filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return file, nil
}

// A writer extends one chain. It is not safe for concurrent use.
type writer struct {
	dir      string
	replica  string
	maxBytes int64
	signer   *signer
	create   func(path string) (logFile, error)

	head     link   // the last whole record
	synced   uint64 // the last record that is on disk
	doubtful uint64 // the last record that a failed sync may have lost

	file  logFile // nil until there is something to write
	began time.Time
	size  int64 // of the whole records in file
	torn  bool  // file has bytes after them
	lines []byte
}

// write appends a batch and returns how many of its records are in the file.
// After a short write the whole lines stand, since a reader may have seen them.
func (w *writer) write(batch []*write) (int, error) {
	if err := w.prepare(); err != nil {
		return 0, err
	}
	lines, head := w.lines[:0], w.head
	for _, record := range batch {
		lines, head = w.signer.appendLine(lines, record.object, w.replica, head, w.size == 0 && len(lines) == 0)
		record.end, record.link = len(lines), head
	}
	if cap(lines) <= maxKeptBuffer {
		w.lines = lines
	}
	n, err := w.file.Write(lines)
	written := len(batch)
	for written > 0 && batch[written-1].end > n {
		written--
	}
	if written > 0 {
		w.head = batch[written-1].link
		w.size += int64(batch[written-1].end)
	}
	if err != nil {
		w.torn = true
		_ = w.mend() // It is tried again before the next write.
	}
	return written, err
}

// prepare leaves a file open that ends with a whole record and is not full.
func (w *writer) prepare() error {
	if w.size >= w.maxBytes {
		if err := w.finishFile(); err != nil {
			return err
		}
	}
	if w.file != nil {
		return w.mend()
	}
	now := time.Now()
	file, err := w.create(filepath.Join(w.dir, newFile(w.replica, w.head.seq+1, now).Name))
	if err == nil {
		w.file, w.began = file, now
	}
	return err
}

// mend removes what a failed write left after the last whole record.
func (w *writer) mend() error {
	if !w.torn {
		return nil
	}
	if err := w.file.Truncate(w.size); err != nil {
		return err
	}
	if _, err := w.file.Seek(w.size, io.SeekStart); err != nil {
		return err
	}
	w.torn = false
	return nil
}

// finishFile syncs and closes the file, so that no later file can reach the
// disk before it. If that fails, the file stays open.
func (w *writer) finishFile() error {
	if w.file == nil {
		return nil
	}
	if err := w.mend(); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		w.doubtful = w.head.seq
		return err
	}
	_ = w.file.Close() // All that it holds is on disk.
	if w.size == 0 {
		_ = os.Remove(w.file.Name()) // An empty file is harmless.
	}
	w.file, w.size, w.synced = nil, 0, w.head.seq
	return nil
}

// outdated reports whether the file was begun on an earlier day, or is gone.
func (w *writer) outdated(now time.Time) bool {
	if w.file == nil {
		return false
	}
	const day = 24 * time.Hour
	_, err := os.Stat(w.file.Name())
	return errors.Is(err, fs.ErrNotExist) || !now.Truncate(day).Equal(w.began.Truncate(day))
}

// probe finds out whether records could be written, without writing one.
func (w *writer) probe() error {
	if err := w.prepare(); err != nil {
		return err
	}
	path := filepath.Join(w.dir, "."+w.replica+".probe")
	_ = os.Remove(path) // A crash may have left one.
	file, err := w.create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, probeBytes))
	return errors.Join(err, file.Sync(), file.Close(), os.Remove(path))
}
