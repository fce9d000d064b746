package audit

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	fileSuffix     = ".jsonl"
	fileTimeLayout = "20060102T150405.000000Z"
	replicasDir    = "replicas"
	policiesDir    = "policies"
	lockSuffix     = ".lock"
	replicaDigits  = 12

	// A log shipper may be given the group.
	dirMode  = 0o750
	fileMode = 0o640

	// maxLineBytes bounds a record, and so the memory of whoever reads the log.
	maxLineBytes = 32 << 20
)

var errLineTooLong = errors.New("an audit record is too long")

// File is one file of a replica's chain. Whole lines in it never change, so a
// cursor is a File and the offset after a newline. A file is finished once a
// later one of the same replica exists.
type File struct {
	Name     string
	Replica  string
	FirstSeq uint64
}

func newFile(replica string, firstSeq uint64, now time.Time) File {
	name := fmt.Sprintf("%s-%s-%012d%s", now.UTC().Format(fileTimeLayout), replica, firstSeq, fileSuffix)
	return File{Name: name, Replica: replica, FirstSeq: firstSeq}
}

func parseFileName(name string) (File, bool) {
	parts := strings.Split(strings.TrimSuffix(name, fileSuffix), "-")
	if len(parts) != 3 || !isReplica(parts[1]) {
		return File{}, false
	}
	_, timeErr := time.Parse(fileTimeLayout, parts[0])
	seq, err := strconv.ParseUint(parts[2], 10, 64)
	return File{Name: name, Replica: parts[1], FirstSeq: seq}, timeErr == nil && err == nil && seq > 0
}

func isReplica(name string) bool {
	_, err := hex.DecodeString(name)
	return err == nil && len(name) == replicaDigits
}

// Files returns the files of each replica in dir, in the order of its chain.
func Files(dir string) (map[string][]File, error) {
	chains, _, err := listFiles(dir)
	return chains, err
}

// listFiles also returns the names of *.jsonl files that belong to no chain.
func listFiles(dir string) (chains map[string][]File, strays []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	chains = map[string][]File{}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), fileSuffix) {
			continue
		}
		if file, ok := parseFileName(entry.Name()); ok {
			chains[file.Replica] = append(chains[file.Replica], file)
		} else {
			strays = append(strays, entry.Name())
		}
	}
	for _, files := range chains {
		// Numbers give the order even where the clock was set back.
		slices.SortStableFunc(files, func(a, b File) int { return cmp.Compare(a.FirstSeq, b.FirstSeq) })
	}
	return chains, strays, nil
}

// claimReplica locks the first chain that no process is writing, or a new one.
// It passes over a chain whose retention mark is not genuine, since no record
// added to that could be verified.
func claimReplica(dir string, signers map[string]*signer) (replica string, lock *os.File, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, replicasDir))
	if err != nil {
		return "", nil, err
	}
	for _, entry := range entries {
		if replica, ok := strings.CutSuffix(entry.Name(), lockSuffix); ok && isReplica(replica) {
			if _, err := newChecker(dir, replica, signers); err != nil {
				continue
			}
			// A chain that cannot be locked, such as another user's, is left alone.
			if lock, err := lockReplica(dir, replica); err == nil {
				return replica, lock, nil
			}
		}
	}
	for {
		id := make([]byte, replicaDigits/2)
		_, _ = rand.Read(id) // never fails
		replica = hex.EncodeToString(id)
		// Another process that is starting may see the new chain and claim it first.
		if lock, err = lockReplica(dir, replica); !errors.Is(err, errLocked) {
			return replica, lock, err
		}
	}
}

var errLocked = errors.New("another process holds the lock")

// lockReplica takes a chain until the result is closed or the process ends.
func lockReplica(dir, replica string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, replicasDir, replica+lockSuffix), os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	if err := tryLock(file); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return file, nil
}

// eachLine passes each whole line of a file to visit, with its newline, until
// visit returns false. It returns the length of what follows the last newline.
func eachLine(path string, visit func(text []byte) bool) (torn int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	reader := bufio.NewReaderSize(file, 256<<10)
	var long []byte
	for {
		text, err := reader.ReadSlice('\n')
		if len(long) > 0 || errors.Is(err, bufio.ErrBufferFull) {
			long = append(long, text...)
			text = long
		}
		switch {
		case len(text) > maxLineBytes:
			return 0, errLineTooLong
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF):
			return len(text), nil
		case err != nil:
			return 0, err
		case !visit(text):
			return 0, nil
		}
		long = long[:0]
	}
}
