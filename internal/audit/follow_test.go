package audit

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestRetentionWaitsForAFollower(t *testing.T) {
	dir := t.TempDir()
	log, err := Open(Options{Dir: dir, Key: bytes.Repeat([]byte("k"), 32), MaxFileBytes: 1, Followers: []string{"siem"}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	for _, id := range []string{"a", "b", "c"} {
		if err := log.Write(&Record{RequestID: id}); err != nil {
			t.Fatal(err)
		}
	}
	follower, err := Follow(dir, "siem")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = follower.Close() }()
	if _, err := Follow(dir, "siem"); !errors.Is(err, ErrFollowed) {
		t.Errorf("a second follower got %v", err)
	}
	for i, id := range []string{"a", "b", "c"} {
		if err := log.removeBefore(time.Now().Add(time.Hour)); err != nil {
			t.Fatal(err)
		}
		if chains, _ := Files(dir); chains[log.Replica()][0].FirstSeq != uint64(i+1) {
			t.Errorf("with %d records delivered, the files are %v", i, chains)
		}
		lines, err := follower.Next(1, 1<<20)
		if err = errors.Join(err, follower.Save()); err != nil || len(lines) != 1 || !bytes.Contains(lines[0], []byte(`"request_id":"`+id+`"`)) {
			t.Fatalf("got %q, %v", lines, err)
		}
	}
}

func TestAFollowerReadsAFileThatReplacesALostOne(t *testing.T) {
	dir := t.TempDir()
	follower, err := Follow(dir, "siem")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = follower.Close() }()
	for _, id := range []string{"a", "b"} {
		log, err := Open(Options{Dir: dir, Key: bytes.Repeat([]byte("k"), 32)})
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(log.Write(&Record{RequestID: id}), log.Close()); err != nil {
			t.Fatal(err)
		}
		if lines, err := follower.Next(10, 1<<20); err != nil || len(lines) != 1 || !bytes.Contains(lines[0], []byte(`"request_id":"`+id+`"`)) {
			t.Fatalf("for the record %s, got %q, %v", id, lines, err)
		}
		chains, _ := Files(dir)
		if err := os.Truncate(filepath.Join(dir, chains[log.Replica()][0].Name), 0); err != nil { // as a power cut may
			t.Fatal(err)
		}
	}
}
