//go:build unix

package masked_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bergway/bergway/test/gatewaytest"
)

func drafts(g *gatewaytest.Gateway) (paths []string) {
	for _, path := range stored(storeOf(g), "") {
		if filepath.Base(filepath.Dir(path)) == "drafts" {
			paths = append(paths, path)
		}
	}
	return paths
}

func TestKillDuringARewrite(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.bulky("t")
	slow := s.file(0).FilePath()
	s.commit("append", files(s.data(nil, person(500))))
	dir := t.TempDir()
	first := gatewaytest.StartProcess(t, dir, w.config(usualPolicy))
	r := load(t, first.Gateway, "ann", "t")

	var requests atomic.Int32 // the first opens the file, and the draft is begun after it
	stalled, release := w.stall(func(r *http.Request) bool { return strings.HasSuffix(slow, r.URL.Path) && requests.Add(1) > 1 })
	failed := make(chan error)
	go func() {
		_, _, err := r.try(t.Context(), r.list(0))
		failed <- err
	}()
	<-stalled
	eventually(t, "one file is done and one begun", func() bool {
		records, _ := filepath.Glob(filepath.Join(storeOf(r.gateway), "v1/*/*/*/rewrites/*"))
		return len(records) == 1 && len(drafts(r.gateway)) == 1
	})
	first.Kill()
	release()
	if <-failed == nil {
		t.Error("a gateway that was killed gave a whole answer")
	}
	equal(t, "data files and manifests", []int{len(stored(storeOf(r.gateway), ".parquet")), len(stored(storeOf(r.gateway), ".avro"))}, []int{1, 0})

	w.dataRead()
	r.gateway = gatewaytest.StartIn(t, dir, w.config(usualPolicy))
	equal(t, "rows", r.count(), 101)
	equal(t, "files read after the restart", w.dataRead(), 1)

	age(storeOf(r.gateway), 2*time.Hour)
	_, tables := beside(t, r.gateway)
	check(tables.Sweep(t.Context()))
	equal(t, "drafts after a sweep", drafts(r.gateway), nil)
}

// A limit on the size of files fails a write part-way, as a full disk does. The child
// inherits it from this process, so the test is not parallel.
func TestFullDisk(t *testing.T) {
	w := newWorld(t)
	w.bulky("t")
	dir := t.TempDir()
	cramped := func() *gatewaytest.Process {
		var usual syscall.Rlimit
		check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
		check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 40 << 10, Max: usual.Max}))
		defer func() { check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()
		return gatewaytest.StartProcess(t, dir, w.config(usualPolicy))
	}()
	r := load(t, cramped.Gateway, "ann", "t")
	r.expect(r.list(0), 500, "is full")
	equal(t, "what the attempt left", append(stored(storeOf(r.gateway), ".parquet"), drafts(r.gateway)...), nil)
	cramped.Kill()

	r.gateway = gatewaytest.StartIn(t, dir, w.config(usualPolicy))
	equal(t, "rows once there is room", r.count(), 100)
}
