package local

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/model"
)

func TestNewerSchemaIsRefused(t *testing.T) {
	dir := t.TempDir()
	if _, err := openCatalog(t, dir).db.writer.Exec("PRAGMA user_version = 2"); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "schema version 2") || !strings.Contains(err.Error(), "newer Bergway") {
		t.Errorf("got %v, want a refusal that names the version", err)
	}
}

func TestDatabaseIsDurable(t *testing.T) {
	c := openCatalog(t, filepath.Join(t.TempDir(), "a b%20c"))
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "foreign_keys": "1"} {
		if got, err := column(t.Context(), c.db.writer, "PRAGMA "+pragma); err != nil || got[0] != want {
			t.Errorf("%s = %v, %v; want %s", pragma, got, err, want)
		}
	}
}

func TestWritersThatShareAFolderLoseNothing(t *testing.T) {
	const writers, commits = 4, 10
	dir := t.TempDir()
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			if db, err := Open(dir); err != nil {
				t.Error(err)
			} else {
				_ = db.Close()
			}
		})
	}
	running.Wait()
	c := openCatalog(t, dir)
	c.must(call(model.CreateNamespace, "", `{"namespace":["ns"]}`))
	folder := c.create("t").text("metadata.location")
	copied := keyed("copied", appendCall("t", 1))
	for w := range writers {
		own := openCatalog(t, dir)
		running.Go(func() {
			if _, err := own.Do(t.Context(), copied); err != nil {
				t.Errorf("a copy of a keyed commit: %v", err)
			}
			for n := 0; n < commits; {
				switch _, err := own.Do(t.Context(), updateCall("t", setProperty(fmt.Sprint("w", w, "-", n), n))); model.StatusOf(err) {
				case 0:
					n++
				case 409:
				default:
					t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	loaded := c.must(call(model.LoadTable, "ns/t", ""))
	for i := range writers * commits {
		c.expect(loaded, fmt.Sprint("metadata.properties.w", i/commits, "-", i%commits), fmt.Sprintf(`"%d"`, i%commits))
	}
	if got, want := len(filesUnder(t, folder)), 2+writers*commits; got != want {
		t.Errorf("%d metadata files, want %d", got, want)
	}
}

const victimVariable = "BERGWAY_TEST_VICTIM_DIR"

func (c client) head(name string) int64 {
	c.Helper()
	loaded := c.must(call(model.LoadTable, "ns/"+name, ""))
	head, _ := strconv.ParseInt(loaded.at("metadata.current-snapshot-id"), 10, 64)
	head = max(head, 0)
	c.expect(loaded, "metadata.snapshots.length", fmt.Sprint(head), "metadata.last-sequence-number", fmt.Sprint(head))
	return head
}

// commitUntilKilled appends to one table alone and to two in a transaction, and prints each success.
func commitUntilKilled(c client) {
	var running sync.WaitGroup
	running.Go(func() {
		for n := c.head("alone") + 1; ; n++ {
			c.must(appendCall("alone", n))
			fmt.Println("alone", n)
		}
	})
	running.Go(func() {
		for n := c.head("left") + 1; ; n++ {
			c.must(keyed(fmt.Sprint(n), transaction(appendTo("left", n), appendTo("right", n))))
			fmt.Println("left", n)
		}
	})
	running.Wait()
}

func TestSurvivesSIGKILL(t *testing.T) {
	if dir := os.Getenv(victimVariable); dir != "" {
		commitUntilKilled(openCatalog(t, dir))
		return
	}
	dir := t.TempDir()
	c := openCatalog(t, dir)
	c.must(call(model.CreateNamespace, "", `{"namespace":["ns"]}`))
	for _, name := range []string{"alone", "left", "right"} {
		c.create(name)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		acknowledged := map[string]int64{"alone": c.head("alone"), "left": c.head("left")}
		_ = c.db.Close() // so that the next Open has to recover the write-ahead log
		killWhileCommitting(t, dir, time.Duration(random.IntN(15_000))*time.Microsecond, acknowledged)

		c = openCatalog(t, dir)
		for name, last := range acknowledged {
			if head := c.head(name); head != last && head != last+1 {
				t.Fatalf("%s is at snapshot %d, but %d was the last one acknowledged", name, head, last)
			}
		}
		keys, err := column(t.Context(), c.db.readers, `SELECT idempotency_key FROM outcomes`)
		if left, right := c.head("left"), c.head("right"); left != right || int64(len(keys)) != left || err != nil {
			t.Fatalf("a transaction landed in part: snapshots %d and %d, with %d keys (%v)", left, right, len(keys), err)
		}
	}
}

// killWhileCommitting kills a committing process some time after its first success.
func killWhileCommitting(t *testing.T, dir string, delay time.Duration, acknowledged map[string]int64) {
	t.Helper()
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSurvivesSIGKILL$")
	victim.Env = append(os.Environ(), victimVariable+"="+dir)
	output, err := victim.StdoutPipe()
	if err == nil {
		err = victim.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	kill := sync.OnceFunc(func() { time.AfterFunc(delay, func() { _ = victim.Process.Kill() }) })
	for lines := bufio.NewScanner(output); lines.Scan(); kill() {
		var name string
		var n int64
		if _, err := fmt.Sscan(lines.Text(), &name, &n); err != nil {
			t.Errorf("the committing process said: %s", lines.Text())
			continue
		}
		acknowledged[name] = n
	}
	if err := victim.Wait(); victim.ProcessState.Exited() {
		t.Fatalf("the committing process ended by itself: %v", err)
	}
}
