package audit

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

const writerDirVariable = "BERGWAY_TEST_AUDIT_WRITER"

func TestMain(m *testing.M) {
	if dir := os.Getenv(writerDirVariable); dir != "" {
		writeUntilKilled(dir)
	}
	goleak.VerifyTestMain(m)
}

func key(letter string) []byte { return []byte(strings.Repeat(letter, 32)) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, opts Options) *Log {
	t.Helper()
	if opts.Key == nil {
		opts.Key = key("k")
	}
	l, err := Open(opts)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func sample(id string) *Record {
	return &Record{
		RequestID: id, TraceID: "4bf92f3577b34da6a3ce929d0e0e4736", Principal: "client:reports", Groups: []string{"analysts"},
		Operation: "loadTable", Warehouse: "sales", Resource: "sales.retail.customers", Decision: "allow", Status: 200,
		Rules: []string{"analysts", "ssn"}, Exposed: map[string]string{"pii.ssn": "masked", "pii.name": "raw"}, Delivery: "masked",
		SnapshotIDs: []int64{8744736658442914487}, Policy: "9f86d081884c7d65", RemoteAddr: "127.0.0.1:50412", DurationMicros: 180,
	}
}

func writeN(t testing.TB, l *Log, n int) {
	t.Helper()
	for i := range n {
		must(t, l.Write(sample(fmt.Sprint("r", i+1))))
	}
}

func paths(t testing.TB, dir string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	must(t, err)
	return names
}

func readLines(t testing.TB, path string) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return slices.Collect(strings.Lines(string(text)))
}

func records(t testing.TB, dir string) (all []Record) {
	t.Helper()
	for _, path := range paths(t, dir) {
		for _, text := range readLines(t, path) {
			var r Record
			must(t, json.Unmarshal([]byte(text), &r))
			all = append(all, r)
		}
	}
	return all
}

func wantWhole(t testing.TB, dir string, chains int, count uint64, keys ...[]byte) *Report {
	t.Helper()
	if keys == nil {
		keys = [][]byte{key("k")}
	}
	report, err := Verify(dir, keys)
	must(t, err)
	if len(report.Chains) != chains || report.Records != count {
		t.Fatalf("verified %d records in %d chains, want %d in %d", report.Records, len(report.Chains), count, chains)
	}
	return report
}

func TestChainIsAsDocumented(t *testing.T) {
	dir := t.TempDir()
	l := open(t, Options{Dir: dir})
	must(t, l.Intent(sample("a")))
	must(t, l.Write(sample("a")))
	previous := strings.Repeat("0", 64)
	for _, text := range readLines(t, paths(t, dir)[0]) {
		signed, rest, _ := strings.Cut(text, `,"mac":"`)
		mac := hmac.New(sha256.New, key("k"))
		mac.Write([]byte(previous + signed))
		if previous = hex.EncodeToString(mac.Sum(nil)); rest != previous+"\"}\n" {
			t.Errorf("%s: want the MAC %s", text, previous)
		}
	}
	if got := records(t, dir); len(got) != 2 || got[0].Kind != "intent" || got[1].Kind != "request" || got[1].Time.IsZero() {
		t.Errorf("got %+v", got)
	}
}

func TestOneChainAcrossRotationRestartsAndKeys(t *testing.T) {
	dir := t.TempDir()
	for _, letter := range []string{"a", "a", "b"} {
		l := open(t, Options{Dir: dir, Key: key(letter), MaxFileBytes: 2000})
		writeN(t, l, 10)
		must(t, l.Close())
		if err := l.Write(sample("late")); !errors.Is(err, ErrClosed) || l.Healthy() == nil {
			t.Errorf("after Close: Write = %v, Healthy = %v", err, l.Healthy())
		}
	}
	if report := wantWhole(t, dir, 1, 30, key("b"), key("a")); report.Chains[0].Files != 9 {
		t.Errorf("got %d files, want 9", report.Chains[0].Files)
	}
	for i, r := range records(t, dir) {
		if r.Seq != uint64(i+1) {
			t.Fatalf("in the order of file names, record %d has seq %d", i+1, r.Seq)
		}
	}
	wantFinding(t, dir, UnknownKey, 21, key("a"))
}

func TestConcurrentLogsAndWriters(t *testing.T) {
	dir := t.TempDir()
	logs := []*Log{open(t, Options{Dir: dir, MaxFileBytes: 50_000}), open(t, Options{Dir: dir})}
	var writers sync.WaitGroup
	for w := range 32 {
		writers.Go(func() {
			for i := range 50 {
				write := logs[w%2].Write
				if i%25 == w%25 {
					write = logs[w%2].Intent
				}
				if err := write(sample(fmt.Sprint(w, "-", i))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	wantWhole(t, dir, 2, 1600)
	ids := map[string]bool{}
	for _, r := range records(t, dir) {
		ids[r.RequestID] = true
	}
	if len(ids) != 1600 {
		t.Errorf("got %d distinct records, want 1600", len(ids))
	}
}

func TestRestartAfterATornLine(t *testing.T) {
	for name, keep := range map[string]int{"after whole lines": 3, "alone in its file": 0} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			l := open(t, Options{Dir: dir})
			long := sample("long")
			long.Related = slices.Repeat([]string{"sales.retail.orders"}, 20_000)
			for range keep + 1 {
				must(t, l.Write(long))
			}
			must(t, l.Close())
			path := paths(t, dir)[0]
			text := strings.Join(readLines(t, path), "")
			must(t, os.WriteFile(path, []byte(text[:len(text)-1]), 0o600))
			if !wantWhole(t, dir, 1, uint64(keep)).Chains[0].Torn {
				t.Error("the torn line is not reported")
			}
			writeN(t, open(t, Options{Dir: dir}), 2)
			wantWhole(t, dir, 1, uint64(keep+2))
		})
	}
}

// writeUntilKilled prints the id of each record once Write has returned.
func writeUntilKilled(dir string) {
	l, err := Open(Options{Dir: dir, Key: key("k"), MaxFileBytes: 200_000})
	if err != nil {
		panic(err)
	}
	var next atomic.Int64
	for range 16 {
		go func() {
			for {
				id := fmt.Sprint(os.Getpid(), "-", next.Add(1))
				if err := l.Write(sample(id)); err != nil {
					panic(err)
				}
				fmt.Println(id)
			}
		}()
	}
	select {}
}

func TestKilledProcessLosesNoAcknowledgedRecord(t *testing.T) {
	dir := t.TempDir()
	acknowledged := map[string]bool{}
	for range 3 {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), writerDirVariable+"="+dir)
		stdout, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		for n, ids := 0, bufio.NewScanner(stdout); ids.Scan(); n++ {
			acknowledged[ids.Text()] = true
			if n == 2000 {
				must(t, cmd.Process.Kill())
			}
		}
		_ = cmd.Wait()
	}
	if len(acknowledged) < 6000 {
		t.Fatalf("only %d records were acknowledged", len(acknowledged))
	}
	open(t, Options{Dir: dir})
	all := records(t, dir)
	wantWhole(t, dir, 1, uint64(len(all)))
	for _, r := range all {
		delete(acknowledged, r.RequestID)
	}
	if len(acknowledged) > 0 {
		t.Errorf("%d acknowledged records are missing", len(acknowledged))
	}
}

var errDisk = errors.New("no space left on device")

// A disk has limited room, and can fail to sync or to truncate.
type disk struct {
	room, syncs          atomic.Int64
	noSync, noTruncation atomic.Bool
}

func attachDisk(l *Log, room int64) *disk {
	d := new(disk)
	d.room.Store(room)
	l.fileMu.Lock()
	defer l.fileMu.Unlock()
	l.writer.create = func(path string) (logFile, error) {
		file, err := createFile(path)
		return diskFile{file, d}, err
	}
	return d
}

type diskFile struct {
	logFile
	disk *disk
}

func (f diskFile) Write(b []byte) (int, error) {
	n, err := f.logFile.Write(b[:min(int64(len(b)), f.disk.room.Load())])
	f.disk.room.Add(int64(-n))
	if n < len(b) {
		err = errDisk
	}
	return n, err
}

func (f diskFile) Sync() error {
	if f.disk.syncs.Add(1); f.disk.noSync.Load() {
		return errDisk
	}
	return f.logFile.Sync()
}

func (f diskFile) Truncate(size int64) error {
	if f.disk.noTruncation.Load() {
		return errDisk
	}
	return f.logFile.Truncate(size)
}

func TestFullDisk(t *testing.T) {
	for _, room := range []int64{0, 100, 3000, 9999} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			l := open(t, Options{Dir: dir})
			d := attachDisk(l, room)
			d.noTruncation.Store(room == 9999)
			var written atomic.Uint64
			var writers sync.WaitGroup
			for range 40 {
				writers.Go(func() {
					if err := l.Write(sample("r")); err == nil {
						written.Add(1)
					} else if !errors.Is(err, errDisk) {
						t.Error(err)
					}
				})
			}
			writers.Wait()
			time.Sleep(3 * time.Second)
			if !errors.Is(l.Healthy(), errDisk) || l.Intent(sample("change")) == nil {
				t.Fatalf("with a full disk, Healthy = %v", l.Healthy())
			}
			wantWhole(t, dir, 1, written.Load())

			d.room.Store(1 << 20)
			d.noTruncation.Store(false)
			time.Sleep(time.Second)
			must(t, l.Healthy())
			writeN(t, l, 2)
			wantWhole(t, dir, 1, written.Load()+2)
		})
	}
}

func TestIntentIsSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, Options{Dir: t.TempDir()})
		d := attachDisk(l, 1<<20)
		must(t, l.Write(sample("read")))
		must(t, l.Intent(sample("change")))
		if got := d.syncs.Load(); got != 1 {
			t.Errorf("got %d syncs, want 1", got)
		}
		d.noSync.Store(true)
		if err := l.Intent(sample("change")); !errors.Is(err, errDisk) || l.Healthy() == nil {
			t.Errorf("with a failing sync: Intent = %v, Healthy = %v", err, l.Healthy())
		}
		d.noSync.Store(false)
		time.Sleep(time.Second)
		must(t, l.Healthy())
		must(t, l.Intent(sample("change")))
	})
}

func TestNewFileEachDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		time.Sleep(24*time.Hour - 5*time.Second) // The bubble's clock starts at midnight.
		l := open(t, Options{Dir: dir})
		for range 3 {
			writeN(t, l, 1)
			time.Sleep(4 * time.Second)
		}
		if got := paths(t, dir); len(got) != 2 || !strings.HasPrefix(filepath.Base(got[1]), "20000102T000003") {
			t.Errorf("got the files %q", got)
		}
		wantWhole(t, dir, 1, 3)
	})
}

func TestArchivePolicy(t *testing.T) {
	dir := t.TempDir()
	l := open(t, Options{Dir: dir})
	must(t, l.ArchivePolicy("sha256:ab12", []byte("first")))
	must(t, l.ArchivePolicy("sha256:ab12", []byte("second")))
	if got, err := os.ReadFile(filepath.Join(dir, "policies", "sha256-ab12.yaml")); !bytes.Equal(got, []byte("first")) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, hash := range []string{"", "../x", `a\b`} {
		if l.ArchivePolicy(hash, nil) == nil {
			t.Errorf("the hash %q was accepted", hash)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, opts := range map[string]Options{
		"folder":   {Key: key("k")},
		"needs 32": {Dir: t.TempDir(), Key: []byte("short")},
		"negative": {Dir: t.TempDir(), Key: key("k"), Retain: -1},
	} {
		if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	for _, writers := range []int{1, 64} {
		b.Run(fmt.Sprint("writers=", writers), func(b *testing.B) {
			l, r := open(b, Options{Dir: b.TempDir()}), sample("0195c3a1e2f07b3c")
			b.ReportAllocs()
			b.ResetTimer()
			var all sync.WaitGroup
			for w := range writers {
				all.Go(func() {
					for i := w; i < b.N; i += writers {
						if err := l.Write(r); err != nil {
							b.Error(err)
						}
					}
				})
			}
			all.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
		})
	}
}
