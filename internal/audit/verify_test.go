package audit

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func wantFinding(t *testing.T, dir string, problem Problem, seq uint64, keys ...[]byte) (message string) {
	t.Helper()
	if keys == nil {
		keys = [][]byte{key("k")}
	}
	_, err := Verify(dir, keys)
	finding, ok := errors.AsType[*Finding](err)
	if !ok || finding.Problem != problem || finding.Seq != seq {
		t.Fatalf("Verify = %v; want record %d %s", err, seq, problem)
	}
	return finding.Error()
}

// threeFiles writes records 1-4, 5-8 and 9-12, a day apart from start.
func threeFiles(t *testing.T, start time.Time) (dir string, files []string) {
	dir = t.TempDir()
	for day := range 3 {
		l, r := open(t, Options{Dir: dir}), sample("r")
		r.Time = start.AddDate(0, 0, day)
		for range 4 {
			must(t, l.Write(r))
		}
		must(t, l.Close())
		must(t, os.Chtimes(paths(t, dir)[day], r.Time, r.Time))
	}
	return dir, paths(t, dir)
}

func writeLines(t *testing.T, path string, lines []string) {
	must(t, os.WriteFile(path, []byte(strings.Join(lines, "")), 0o600))
}

func TestVerifyNamesTheFirstBadRecord(t *testing.T) {
	_, foreign := threeFiles(t, time.Now())
	for name, c := range map[string]struct {
		change  func(l []string) []string // of the file with records 5-8
		problem Problem
		seq     uint64
	}{
		"edit":            {func(l []string) []string { l[2] = strings.Replace(l[2], `"raw"`, `"masked"`, 1); return l }, Edited, 7},
		"garbage":         {func(l []string) []string { return slices.Insert(l, 1, "{}\n") }, Edited, 6},
		"unended forgery": {func(l []string) []string { return append(l, "{}") }, Edited, 9},
		"another chain's": {func(l []string) []string { l[1] = readLines(t, foreign[1])[1]; return l }, Edited, 6},
		"remove":          {func(l []string) []string { return slices.Delete(l, 1, 3) }, Removed, 6},
		"remove first":    {func(l []string) []string { return l[1:] }, Removed, 5},
		"remove last":     {func(l []string) []string { return l[:3] }, Removed, 8},
		"empty":           {func([]string) []string { return nil }, Removed, 5},
		"swap":            {func(l []string) []string { l[1], l[2] = l[2], l[1]; return l }, Reordered, 6},
		"repeat":          {func(l []string) []string { return slices.Insert(l, 2, l[1]) }, Reordered, 7},
	} {
		t.Run(name, func(t *testing.T) {
			dir, files := threeFiles(t, time.Now())
			writeLines(t, files[1], c.change(readLines(t, files[1])))
			message := wantFinding(t, dir, c.problem, c.seq)
			if name == "edit" && !strings.HasPrefix(message, filepath.Base(files[1])+":3: record 7 of replica ") {
				t.Errorf("got the message %q", message)
			}
		})
	}
}

func TestVerifyFindsMissingAndStrayFiles(t *testing.T) {
	for file, seq := range []uint64{1, 5} {
		dir, files := threeFiles(t, time.Now())
		must(t, os.Remove(files[file]))
		wantFinding(t, dir, Removed, seq)
	}
	dir, _ := threeFiles(t, time.Now())
	writeLines(t, filepath.Join(dir, "more.jsonl"), []string{"{}\n"})
	wantFinding(t, dir, StrayFile, 0)
}

func TestVerifyNoticesEveryChangedByte(t *testing.T) {
	dir := t.TempDir()
	l := open(t, Options{Dir: dir})
	writeN(t, l, 2)
	must(t, l.Close())
	path := paths(t, dir)[0]
	text := []byte(strings.Join(readLines(t, path), ""))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer func() { _ = file.Close() }()
	for i := range len(text) - 1 { // Without its last newline, a line is only torn.
		text[i] ^= 1
		_, err := file.WriteAt(text, 0)
		must(t, err)
		if report, _ := Verify(dir, [][]byte{key("k")}); len(report.Findings) != 1 {
			t.Fatalf("a change of byte %d gave the findings %v", i, report.Findings)
		}
		text[i] ^= 1
	}
}

func TestRetention(t *testing.T) {
	start := time.Now().AddDate(0, 0, -10)
	afterDay := func(day int) time.Time { return start.AddDate(0, 0, day).Add(time.Hour) }

	t.Run("leaves a log that verifies", func(t *testing.T) {
		dir, files := threeFiles(t, start)
		first := readLines(t, files[0])
		must(t, open(t, Options{Dir: dir}).removeBefore(afterDay(0)))
		if got := wantWhole(t, dir, 1, 8).Chains[0].Retired; got != 4 {
			t.Errorf("retired through %d, want 4", got)
		}
		writeLines(t, files[0], first) // as after a crash between marking and removing
		wantWhole(t, dir, 1, 12)
	})
	t.Run("does not cover another removal", func(t *testing.T) {
		dir, files := threeFiles(t, start)
		l := open(t, Options{Dir: dir})
		must(t, l.removeBefore(afterDay(0)))
		must(t, os.Remove(files[1]))
		wantFinding(t, dir, Removed, 5)
		mark := markPath(dir, l.Replica())
		writeLines(t, mark, []string{strings.Replace(readLines(t, mark)[0], `"seq":4`, `"seq":8`, 1)})
		wantFinding(t, dir, Edited, 0)
	})
	t.Run("keeps a file that was made to look old", func(t *testing.T) {
		dir, files := threeFiles(t, time.Now())
		l := open(t, Options{Dir: dir})
		must(t, os.Chtimes(files[0], start, start))
		must(t, l.removeBefore(afterDay(0)))
		wantWhole(t, dir, 1, 12)

		lines := readLines(t, files[0])
		lines[3] = strings.Replace(lines[3], `"time":"2`, `"time":"1`, 1)
		writeLines(t, files[0], lines)
		must(t, os.Chtimes(files[0], start, start))
		if err := l.removeBefore(afterDay(0)); err == nil || len(paths(t, dir)) != 3 {
			t.Errorf("got %v, and %d files", err, len(paths(t, dir)))
		}
	})
	t.Run("prunes an idle chain, which then goes on under a new key", func(t *testing.T) {
		dir, _ := threeFiles(t, start)
		owner, other := open(t, Options{Dir: dir}), open(t, Options{Dir: dir})
		must(t, other.removeBefore(afterDay(2)))
		wantWhole(t, dir, 1, 12)
		must(t, owner.Close())
		must(t, other.removeBefore(afterDay(2)))
		wantWhole(t, dir, 0, 0)
		writeN(t, open(t, Options{Dir: dir, Key: key("n"), PreviousKeys: [][]byte{key("k")}}), 1)
		if got := wantWhole(t, dir, 1, 1, key("n")).Chains[0].LastSeq; got != 13 {
			t.Errorf("the chain went on at %d, want 13", got)
		}
	})
	t.Run("runs by itself", func(t *testing.T) {
		dir, _ := threeFiles(t, start)
		open(t, Options{Dir: dir, Retain: 8*24*time.Hour + 12*time.Hour})
		for deadline := time.Now().Add(time.Minute); len(paths(t, dir)) > 1 && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		wantWhole(t, dir, 1, 4)
	})
}

// BenchmarkVerify checks a log of b.N records.
func BenchmarkVerify(b *testing.B) {
	dir := b.TempDir()
	w := &writer{dir: dir, replica: "0123456789ab", maxBytes: defaultMaxFileBytes, signer: newSigner(key("k")), create: createFile, head: origin()}
	batch := make([]*write, 1000)
	for i := range batch {
		batch[i] = &write{object: sample("0195c3a1e2f07b3c").appendOpen(nil, KindRequest)}
	}
	for left := b.N; left > 0; left -= len(batch) {
		_, err := w.write(batch[:min(left, len(batch))])
		must(b, err)
	}
	must(b, w.finishFile())
	b.ReportAllocs()
	b.ResetTimer()
	wantWhole(b, dir, 1, uint64(b.N))
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
}
