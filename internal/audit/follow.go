package audit

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/bergway/bergway/internal/durable"
)

const (
	sinksDir     = "sinks"
	cursorSuffix = ".cursor.json"
)

// ErrFollowed reports that another process is following the log under the same name.
var ErrFollowed = errors.New("another process is following the audit log for this sink")

// A Follower reads every chain in a folder from where it last left off. What it has read
// counts as delivered only after Save, so each record is delivered at least once.
type Follower struct {
	dir, name string
	lock      *os.File
	cursor    cursor
}

type cursor struct {
	Version int `json:"version"`
	// Chains holds, by replica, the place after the last line read.
	Chains map[string]place `json:"chains"`
}

type place struct {
	// FirstSeq orders the files, and File tells this one from another that has taken its place.
	File     string `json:"file"`
	FirstSeq uint64 `json:"first_seq"`
	Offset   int64  `json:"offset"`
}

func readCursor(dir, name string) (cursor, error) {
	c := cursor{Version: Version, Chains: map[string]place{}}
	path := filepath.Join(dir, sinksDir, name+cursorSuffix)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	if json.Unmarshal(text, &c) != nil || c.Version != Version || c.Chains == nil {
		return c, fmt.Errorf("%s is not a cursor of format version %d; remove it to deliver the whole log again", path, Version)
	}
	return c, nil
}

// Follow opens the cursor of that name. Only one process at a time may hold it.
func Follow(dir, name string) (*Follower, error) {
	if err := os.MkdirAll(filepath.Join(dir, sinksDir), dirMode); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(dir, sinksDir, name+lockSuffix), os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	f := &Follower{dir: dir, name: name, lock: lock}
	if err = tryLock(lock); errors.Is(err, errLocked) {
		err = ErrFollowed
	} else if err == nil {
		f.cursor, err = readCursor(dir, name)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return f, nil
}

// Close frees the cursor, without saving it.
func (f *Follower) Close() error { return f.lock.Close() }

// Save records that all lines read so far have been delivered.
func (f *Follower) Save() error {
	text, err := json.Marshal(f.cursor)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(f.dir, sinksDir, f.name+cursorSuffix), text, fileMode)
}

// Next returns the whole lines that follow, in each chain's order, until they are maxLines
// or have reached maxBytes. It may return lines together with an error.
func (f *Follower) Next(maxLines, maxBytes int) (lines [][]byte, err error) {
	chains, err := Files(f.dir)
	if err != nil {
		return nil, err
	}
	full := func() bool { return len(lines) >= maxLines || maxBytes <= 0 }
	for _, replica := range slices.Sorted(maps.Keys(chains)) {
		// A power cut can take a file that was delivered but not yet synced. The next one has its numbers.
		if at := f.cursor.Chains[replica]; !slices.ContainsFunc(chains[replica], func(file File) bool { return file.Name == at.File }) {
			f.cursor.Chains[replica] = place{FirstSeq: at.FirstSeq}
		}
		// The listing came first, so a file that it shows a successor of was finished before it is read.
		for _, file := range chains[replica] {
			at := f.cursor.Chains[replica]
			if file.FirstSeq < at.FirstSeq || full() {
				continue
			} else if file.FirstSeq > at.FirstSeq {
				at = place{FirstSeq: file.FirstSeq}
			}
			err := linesFrom(filepath.Join(f.dir, file.Name), at.Offset, func(line []byte) bool {
				lines, maxBytes = append(lines, line[:len(line)-1]), maxBytes-len(line)
				at.File, at.Offset = file.Name, at.Offset+int64(len(line))
				f.cursor.Chains[replica] = at
				return !full()
			})
			if err != nil {
				return lines, err
			}
		}
	}
	return lines, nil
}

// linesFrom passes each whole line after offset to visit, which may keep it, until that returns false.
func linesFrom(path string, offset int64, visit func(line []byte) bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	for reader := bufio.NewReader(file); ; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || !visit(line) {
			return err
		}
	}
}

// AwaitFollowers makes retention keep every file that one of the named followers has yet to deliver.
func (l *Log) AwaitFollowers(names []string) { l.followers.Store(&names) }

func (l *Log) undelivered(file File) bool {
	return slices.ContainsFunc(*cmp.Or(l.followers.Load(), &l.opts.Followers), func(name string) bool {
		c, err := readCursor(l.opts.Dir, name)
		info, statErr := os.Stat(filepath.Join(l.opts.Dir, file.Name))
		at := c.Chains[file.Replica]
		return err != nil || statErr != nil || at.FirstSeq < file.FirstSeq || at.FirstSeq == file.FirstSeq && at.Offset < info.Size()
	})
}
