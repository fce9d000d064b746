// Package audit writes the gateway's audit log, and verifies it.
//
// The log is a folder of JSON Lines files. Each process that opens it extends
// one keyed hash chain, which it takes over from an earlier process if it can.
// docs/audit.md describes the records, the files and what the chain proves.
package audit

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bergway/bergway/internal/durable"
)

const (
	defaultMaxFileBytes = 128 << 20
	minKeySize          = 32
	// maxKeptBuffer is the largest buffer that is kept for reuse.
	maxKeptBuffer = 1 << 20
)

// ErrClosed is returned by a log that has been closed.
var ErrClosed = errors.New("the audit log is closed")

var policyHashPattern = regexp.MustCompile(`^[0-9A-Za-z_:-]{1,128}$`)

// Options configures a [Log].
type Options struct {
	// Dir is created if it does not exist. Several processes may share it.
	Dir string
	// Key signs the chain, and must have 32 bytes or more.
	Key []byte
	// PreviousKeys let retention check older files before it removes them.
	PreviousKeys [][]byte
	// Retain is how long records are kept. Zero is for ever.
	Retain time.Duration
	// Followers name the sinks for which retention waits, until AwaitFollowers names others.
	Followers []string
	// MaxFileBytes is the size after which a new file is begun. Zero means 128 MiB.
	MaxFileBytes int64
	Logger       *slog.Logger
}

func (o Options) signers() map[string]*signer {
	return newSigners(append([][]byte{o.Key}, o.PreviousKeys...))
}

// Log is safe for concurrent use.
type Log struct {
	followers atomic.Pointer[[]string]

	opts    Options
	replica string
	lock    *os.File
	failure atomic.Pointer[error]
	writes  sync.Pool // of *write

	queueMu sync.Mutex
	queue   []*write

	// syncMu lets records of intent share a sync. It is taken before fileMu.
	syncMu sync.Mutex

	fileMu sync.Mutex
	writer *writer
	spare  []*write // the queue's other buffer
	closed bool

	stop       chan struct{}
	background sync.WaitGroup
}

// A write is an encoded record on its way to the file.
type write struct {
	object []byte
	end    int // where its line ends in the batch
	link   link
	err    error
	done   chan struct{}
}

// Open continues a chain in opts.Dir that no other process is writing, or
// starts a new one.
func Open(opts Options) (*Log, error) {
	switch {
	case opts.Dir == "":
		return nil, errors.New("the audit log needs a folder")
	case len(opts.Key) < minKeySize:
		return nil, fmt.Errorf("the audit key has %d bytes, and needs %d", len(opts.Key), minKeySize)
	case opts.Retain < 0 || opts.MaxFileBytes < 0:
		return nil, errors.New("the audit log's retention and file size cannot be negative")
	}
	opts.MaxFileBytes = cmp.Or(opts.MaxFileBytes, defaultMaxFileBytes)
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if err := os.MkdirAll(filepath.Join(opts.Dir, replicasDir), dirMode); err != nil {
		return nil, fmt.Errorf("opening the audit log: %w", err)
	}
	replica, lock, err := claimReplica(opts.Dir, opts.signers())
	if err != nil {
		return nil, fmt.Errorf("opening the audit log: %w", err)
	}
	l := &Log{opts: opts, replica: replica, lock: lock, stop: make(chan struct{})}
	head, err := l.resume()
	if err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("opening the audit log: %w", err)
	}
	l.writer = &writer{
		dir: opts.Dir, replica: replica, maxBytes: opts.MaxFileBytes, signer: newSigner(opts.Key),
		create: createFile, head: head, synced: head.seq,
	}
	l.writes.New = func() any { return &write{done: make(chan struct{}, 1)} }
	l.background.Go(l.maintain)
	if opts.Retain > 0 {
		l.background.Go(l.enforceRetention)
	}
	return l, nil
}

// Replica returns the name of the chain that this log extends.
func (l *Log) Replica() string { return l.replica }

// Write appends the record of a request. When it returns nil the record is in
// the file, and survives the death of the process. It is synced within about a
// second. Write neither changes r nor keeps it.
func (l *Log) Write(r *Record) error {
	kind := KindRequest
	if r.Kind == KindIntent {
		kind = KindIntent
	}
	_, err := l.append(r, kind)
	return err
}

// Intent appends a record of intent, whatever r.Kind is, and syncs it to disk.
func (l *Log) Intent(r *Record) error {
	seq, err := l.append(r, KindIntent)
	if err != nil {
		return err
	}
	return l.syncThrough(seq)
}

// Healthy returns why the log cannot be written, or nil. It is one atomic load.
// The log keeps trying by itself, so the error goes when its cause does.
func (l *Log) Healthy() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// ArchivePolicy keeps text as policies/<hash>.yaml, unless that exists. The
// caller leaves secrets out of it.
func (l *Log) ArchivePolicy(hash string, text []byte) error {
	if !policyHashPattern.MatchString(hash) {
		return fmt.Errorf("the policy hash %q cannot name a file", hash)
	}
	path := filepath.Join(l.opts.Dir, policiesDir, strings.ReplaceAll(hash, ":", "-")+".yaml")
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := durable.WriteFile(path, text, fileMode); err != nil {
		return fmt.Errorf("archiving the policy: %w", err)
	}
	return nil
}

// Close syncs the log and frees its chain for another process.
func (l *Log) Close() error {
	l.fileMu.Lock()
	if l.closed {
		l.fileMu.Unlock()
		return nil
	}
	l.closed = true
	l.failure.Store(new(ErrClosed))
	err := l.writer.finishFile()
	if err != nil {
		_ = l.writer.file.Close() // The first error says more.
	}
	l.fileMu.Unlock()
	close(l.stop)
	l.background.Wait()
	return errors.Join(err, l.lock.Close())
}

// append queues a record. Whoever finds the queue empty writes all that it
// holds once the file is free, and the others wait for that.
func (l *Log) append(r *Record, kind string) (seq uint64, err error) {
	w := l.writes.Get().(*write)
	w.object = r.appendOpen(w.object[:0], kind)
	if len(w.object) > maxLineBytes-1024 {
		return 0, errLineTooLong
	}

	l.queueMu.Lock()
	l.queue = append(l.queue, w)
	leads := len(l.queue) == 1
	l.queueMu.Unlock()
	if leads {
		runtime.Gosched() // Requests that are ready to run join the batch.
		l.flush()
	}
	<-w.done

	seq, err = w.link.seq, w.err
	if cap(w.object) <= maxKeptBuffer {
		l.writes.Put(w)
	}
	return seq, err
}

func (l *Log) flush() {
	l.fileMu.Lock()
	defer l.fileMu.Unlock()
	l.queueMu.Lock()
	batch := l.queue
	l.queue = l.spare
	l.queueMu.Unlock()

	written, err := 0, ErrClosed
	if !l.closed {
		written, err = l.writer.write(batch)
		err = l.setHealth(err)
	}
	for i, w := range batch {
		w.err = nil
		if i >= written {
			w.err = err
		}
		w.done <- struct{}{}
	}
	clear(batch)
	l.spare = batch[:0]
}

// syncThrough returns once record seq is on disk. Writes go on meanwhile.
func (l *Log) syncThrough(seq uint64) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.fileMu.Lock()
	defer l.fileMu.Unlock()
	w := l.writer
	if seq <= w.doubtful {
		return errSyncFailed
	}
	if seq <= w.synced {
		return nil
	}
	file, head := w.file, w.head.seq
	if file == nil {
		return errSyncFailed
	}
	l.fileMu.Unlock()
	err := file.Sync()
	l.fileMu.Lock()
	switch {
	case errors.Is(err, os.ErrClosed) && seq <= w.synced && seq > w.doubtful:
		return nil // The file was finished, and so synced, meanwhile.
	case err != nil:
		w.doubtful = w.head.seq
		return l.setHealth(err)
	}
	w.synced = max(w.synced, head)
	return nil
}

// setHealth records the result of using the disk. The caller holds fileMu.
func (l *Log) setHealth(cause error) error {
	switch {
	case l.closed:
		return cause
	case cause == nil:
		if l.failure.Load() != nil {
			l.failure.Store(nil)
			l.opts.Logger.Info("the audit log can be written again")
		}
		return nil
	}
	err := fmt.Errorf("the audit log cannot be written: %w", cause)
	if l.failure.Swap(&err) == nil {
		l.opts.Logger.Error("the audit log cannot be written", "error", cause)
	}
	return err
}
