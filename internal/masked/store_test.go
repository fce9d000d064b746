package masked_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/gatewaytest"
)

// bulky is a table of one file of about 100 KB, masked or not.
func (w *world) bulky(name string) *source {
	s := w.newSource(name, 2, peopleFields, "")
	var rows []object
	for id := range 100 {
		noise := make([]byte, 500)
		_, _ = rand.Read(noise)
		rows = append(rows, object{"id": id, "region": fmt.Sprintf("%x", noise), "ssn": "123-45-6789"})
	}
	s.commit("append", files(s.data(nil, rows...)))
	return s
}

func (r *reader) count() int {
	r.t.Helper()
	return len(r.rowsOf(r.dataFiles(0)...))
}

func TestPurge(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.people("t", 2)
	w.people("kept", 1)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	_, tables := beside(t, g)
	load(t, g, "ann", "kept").count()
	kept := stored(storeOf(g), "")

	load(t, g, "ann", "t").count()
	load(t, g, "eu", "t").count()
	s.name = "renamed"
	s.publish()
	r := load(t, g, "ann", "renamed")
	data := r.dataFiles(0)[0].FilePath()
	g.As("eu").Post(route("renamed")+"/plan", "{}").Expect(200)

	must(tables.Purge(t.Context(), must(model.ParseTable("wh.DB.Renamed")), ""))
	equal(t, "what is left", stored(storeOf(g), ""), kept)
	r.expect(data, 404, "no longer in the store")
	r.expectRows(0, maskedPeople(1, 2, 3, 4, 5, 6, 7, 8))

	foreign := filepath.Join(storeOf(g), "v1", "notes.txt")
	check(os.WriteFile(foreign, nil, 0o600))
	must(tables.Purge(t.Context(), model.Resource{}, ""))
	equal(t, "what is left of everything", len(must(os.ReadDir(filepath.Dir(foreign)))), 1)
}

func TestMaxAge(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.people("t", 1)
	config := w.config(usualPolicy, "masked_files: {max_age: 2d}")
	g := gatewaytest.Start(t, config)
	r := load(t, g, "ann", "t")
	data := r.dataFiles(0)[0].FilePath()

	// Close to its end a file is still served, but a new read gets a new one.
	age(storeOf(g), 47*time.Hour+30*time.Minute)
	w.dataRead()
	r.get(data)
	s.commit("append", files(s.data(nil, person(5))))
	load(t, g, "ann", "t").expectRows(0, maskedPeople(1, 2, 3, 4, 5))
	equal(t, "files read", w.dataRead(), 2)

	age(storeOf(g), 48*time.Hour)
	r.expect(data, 404, "no longer in the store")
	g.Reload(config) // which sweeps at once
	eventually(t, "the store is empty", func() bool { return len(must(os.ReadDir(storeOf(g)))) == 0 })
}

func TestAnotherVersionOfTheStoreIsOnlyAgedOut(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 1)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	load(t, g, "ann", "t").count()
	old := filepath.Join(storeOf(g), "v0")
	check(os.Rename(filepath.Join(storeOf(g), "v1"), old))
	age(old, 8*24*time.Hour)
	w.dataRead()
	load(t, g, "ann", "t").count()
	equal(t, "files read", w.dataRead(), 1)
	_, tables := beside(t, g)
	check(tables.Sweep(t.Context()))
	equal(t, "old files", stored(old, ""), nil)
}

func TestMaxSize(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, name := range []string{"a", "b", "c"} {
		w.bulky(name)
	}
	huge := w.bulky("huge")
	for range 2 {
		huge.commit("append", files(w.bulky("huge2").file(0)))
	}
	g := gatewaytest.Start(t, w.config(usualPolicy, "masked_files: {max_size: 280KiB}"))

	r := load(t, g, "ann", "huge")
	r.expect(r.list(0), 400, "would not fit")
	equal(t, "files read for a snapshot that cannot fit", w.dataRead(), 0)

	a, b, c := load(t, g, "ann", "a"), load(t, g, "ann", "b"), load(t, g, "ann", "c")
	ofA := a.dataFiles(0)[0]
	age(storeOf(g), time.Minute)
	ofB := b.dataFiles(0)[0]
	c.expect(c.list(0), 503, "in use")
	equal(t, "rows of a read that is under way", len(a.rowsOf(ofA)), 100)

	age(storeOf(g), 10*time.Minute)
	equal(t, "rows after an eviction", c.count(), 100)
	equal(t, "rows of the more recent table", len(b.rowsOf(ofB)), 100)
	a.expect(ofA.FilePath(), 404, "run the query again")
	size := int64(0)
	for _, path := range stored(storeOf(g), "") {
		size += must(os.Stat(path)).Size()
	}
	if size > 280<<10 {
		t.Errorf("the store holds %d bytes", size)
	}
	age(storeOf(g), 2*time.Hour)
	equal(t, "rows of the evicted table", a.count(), 100)
}

func TestEvictionSparesWhatALaterSnapshotShares(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.bulky("t")
	g := gatewaytest.Start(t, w.config(usualPolicy))
	load(t, g, "ann", "t").count()
	age(storeOf(g), 2*time.Hour)
	s.commit("append", files(s.data(nil, person(500))))
	r := load(t, g, "ann", "t")
	shared := r.dataFiles(0)

	g.WriteConfig(w.config(usualPolicy, "masked_files: {max_size: 1KiB}"))
	_, tables := beside(t, g)
	check(tables.Sweep(t.Context()))
	lists := 0
	for _, path := range stored(storeOf(g), ".avro") {
		lists += strings.Count(path, "snap-")
	}
	equal(t, "manifest lists left", lists, 1)
	equal(t, "rows", len(r.rowsOf(shared...)), 101)
}

func TestStoreOfOneWarehouse(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 1)
	own := t.TempDir()
	g := gatewaytest.Start(t, strings.Replace(w.config(usualPolicy), "{wh: {", fmt.Sprintf(`{wh: {"masked_files": {"store": %q},`, own), 1))
	load(t, g, "ann", "t").count()
	equal(t, "files in each store", []int{len(stored(own, ".parquet")), len(stored(storeOf(g), ""))}, []int{1, 0})
}

func TestDamagedStoreIsNeverServed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 1)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	r := load(t, g, "ann", "t")
	data := r.dataFiles(0)[0].FilePath()
	check(os.Truncate(stored(storeOf(g), ".parquet")[0], 100))
	r.expect(data, 404, "no longer in the store")
	r.expectRows(0, maskedPeople(1, 2, 3, 4))
}

func TestDamagedSource(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	dataFile := func(s *source) string { return s.file(1).FilePath() }
	manifest := func(s *source) string { return s.manifests[0].FilePath() }
	for name, c := range map[string]struct {
		file   func(*source) string
		damage func([]byte) []byte
		reason string
	}{
		"cut":      {dataFile, func(b []byte) []byte { return b[:len(b)/2] }, "data file of the table could not be masked"},
		"garbled":  {dataFile, func(b []byte) []byte { return append([]byte("PAR1"+strings.Repeat("\xff", 300)), b[304:]...) }, "corrupt"},
		"missing":  {dataFile, func([]byte) []byte { return nil }, "missing"},
		"manifest": {manifest, func(b []byte) []byte { return b[:len(b)-20] }, "damaged"},
		"no_block": {manifest, func(b []byte) []byte { return b[:strings.Index(string(b), string(b[len(b)-16:]))+16] }, "damaged"},
	} {
		s := w.people(name, 2)
		path := c.file(s)
		whole := w.get(path)
		w.put(path, c.damage(whole))
		r := load(t, g, "ann", name)
		r.expect(r.list(0), 500, c.reason)
		w.put(path, whole)
		r.expectRows(0, maskedPeople(1, 2, 3, 4, 5, 6, 7, 8))
	}
}

func TestRemovedFilesDoNotStopARead(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	g := gatewaytest.Start(t, w.config(usualPolicy, "masked_files: {max_size: 90KiB}"))
	for name, spoil := range map[string]func(s *source, old iceberg.DataFile){
		"large":   func(*source, iceberg.DataFile) {},
		"erased":  func(s *source, old iceberg.DataFile) { s.put(old.FilePath(), nil) },
		"expired": func(s *source, _ iceberg.DataFile) { s.metadata["snapshots"] = s.snapshots[1:] },
	} {
		s := w.people(name, 1)
		if name == "large" {
			s = w.bulky("bulky")
		}
		old := s.file(0)
		s.commit("overwrite", files(s.data(nil, person(1))), old)
		spoil(s, old)
		s.publish()
		r := load(t, g, "ann", s.name)
		r.expectRows(0, maskedPeople(1))
		removed := r.entries(r.manifests(0)[0])[0]
		equal(t, name, removed.Status(), iceberg.EntryStatusDELETED)
		r.expect(removed.DataFile().FilePath(), 404, "NoSuchKey") // a read of changes fails, and misses none
	}
}

func TestRemovalDuringReadsGivesWholeFilesOrAnError(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 2)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	r := load(t, g, "ann", "t")
	whole := map[string][]byte{}
	for _, file := range r.everyKind() {
		whole[file] = r.get(file)
	}
	_, tables := beside(t, g)
	reading, stop := context.WithCancel(t.Context())
	var purging sync.WaitGroup
	purging.Go(func() {
		for reading.Err() == nil {
			_, _ = tables.Purge(reading, model.Resource{}, "")
			time.Sleep(3 * time.Millisecond)
		}
	})
	for range 20 {
		for file, want := range whole {
			status, body, err := r.try(t.Context(), file)
			if err != nil || status == 200 && !bytes.Equal(body, want) || status != 200 && !bytes.Contains(body, []byte("store")) {
				t.Errorf("%s: got %d %.200q (%v)", file, status, body, err)
			}
		}
	}
	stop()
	purging.Wait()
	eventually(t, "the table can be read again", func() bool {
		_, _, _ = r.try(t.Context(), r.list(0))
		for file := range whole {
			if status, _, _ := r.try(t.Context(), file); status != 200 {
				return false
			}
		}
		return true
	})
}
