package audit

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	recoveryInterval = 200 * time.Millisecond
	syncInterval     = time.Second
)

// maintain syncs the log, ends a file with its day, and recovers from failure.
func (l *Log) maintain() {
	recovery, syncing := time.NewTicker(recoveryInterval), time.NewTicker(syncInterval)
	defer recovery.Stop()
	defer syncing.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-recovery.C:
			if l.Healthy() != nil {
				l.tryRecovery()
			}
		case <-syncing.C:
			l.syncAndRotate()
		}
	}
}

func (l *Log) tryRecovery() {
	l.fileMu.Lock()
	defer l.fileMu.Unlock()
	if !l.closed {
		_ = l.setHealth(l.writer.probe())
	}
}

// syncAndRotate reports its failures through Healthy.
func (l *Log) syncAndRotate() {
	l.fileMu.Lock()
	if !l.closed && l.writer.outdated(time.Now()) {
		if err := l.writer.finishFile(); err != nil {
			_ = l.setHealth(err)
		}
	}
	head := l.writer.head.seq
	l.fileMu.Unlock()
	_ = l.syncThrough(head)
}

// resume finds the end of the log's chain, and clears up after a crash.
func (l *Log) resume() (link, error) {
	mark, err := readMark(l.opts.Dir, l.replica)
	if err != nil {
		return link{}, err
	}
	// The mark may outlast every record under its key, so it moves to the current one.
	if current := newSigner(l.opts.Key); mark.KeyID != current.keyID && mark.genuine(l.opts.signers()) {
		if err := writeMark(l.opts.Dir, l.replica, mark.link(), current); err != nil {
			return link{}, err
		}
	}
	chains, err := Files(l.opts.Dir)
	if err != nil {
		return link{}, err
	}
	for _, file := range slices.Backward(chains[l.replica]) {
		head, found, err := l.resumeFile(filepath.Join(l.opts.Dir, file.Name))
		if found || err != nil {
			return head, err
		}
	}
	return mark.link(), nil
}

// resumeFile returns the last record of a file. It removes a torn last line,
// and the file if nothing else is in it. Other damage is left as evidence.
func (l *Log) resumeFile(path string) (head link, found bool, err error) {
	tail, size, err := readTail(path)
	if err != nil {
		return link{}, false, err
	}
	whole := tail[:bytes.LastIndexByte(tail, '\n')+1]
	if torn := int64(len(tail) - len(whole)); torn > 0 {
		l.opts.Logger.Warn("removing a torn last line from the audit log", "file", path, "bytes", torn)
		size -= torn
		if err := os.Truncate(path, size); err != nil {
			return link{}, false, err
		}
	}
	if size == 0 {
		return link{}, false, os.Remove(path)
	}
	for text := range bytes.Lines(whole) {
		if parsed, ok := parseLine(text, l.replica); ok {
			head, found = parsed.link, true
		}
	}
	// A process that was killed may have left records that are not on disk yet.
	// The file may also have been made read-only, and then it is old.
	if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		return head, found, errors.Join(file.Sync(), file.Close())
	}
	return head, found, nil
}

// readTail returns enough of a file's end to hold a whole line, and its size.
func readTail(path string) (tail []byte, size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = file.Close() }()
	if size, err = file.Seek(0, io.SeekEnd); err != nil {
		return nil, 0, err
	}
	for length := int64(64 << 10); ; length *= 4 {
		tail = make([]byte, min(length, size))
		if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
			return nil, 0, err
		}
		if length >= size || length >= 2*maxLineBytes || bytes.Count(tail, []byte{'\n'}) >= 2 {
			return tail, size, nil
		}
	}
}
