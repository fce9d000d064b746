package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openFiles(t *testing.T, options Options) *Files {
	t.Helper()
	files, err := Open(t.Context(), options)
	check(t, err)
	return files
}

// listed returns the names below folder, which must be clean.
func listed(t *testing.T, files *Files, folder string) (names []string) {
	t.Helper()
	for entry, err := range files.List(t.Context(), folder) {
		check(t, err)
		names = append(names, strings.TrimPrefix(entry.Location, folder+"/"))
	}
	slices.Sort(names)
	return names
}

// oddName is as writers leave partition values: its escapes are part of the name.
const oddName = "data/city=S%C3%A3o+Paulo/é 1.parquet"

// samples are the files that checkReading expects, by their name below the root's parent.
func samples() map[string]string {
	return map[string]string{"t/" + oddName: "0123456789", "t/empty": "", "t2/secret": "secret"}
}

// checkReading is the contract of every store, on files confined to the root that ends in /t.
func checkReading(t *testing.T, files *Files, root string) {
	t.Helper()
	ctx := t.Context()
	for name, want := range map[string]string{oddName: "0123456789", "empty": ""} {
		location := root + "/" + name
		if got, err := files.Read(ctx, location); string(got) != want || err != nil {
			t.Errorf("Read(%s) = %q, %v", name, got, err)
		}
		if entry, err := files.Stat(ctx, location); entry.Location != location || entry.Size != int64(len(want)) || entry.Modified.IsZero() || err != nil {
			t.Errorf("Stat(%s) = %+v, %v", name, entry, err)
		}
		file, err := files.Open(ctx, location)
		check(t, err)
		check(t, iotest.TestReader(file, []byte(want)))
		check(t, file.Close())
	}
	if got := listed(t, files, root); !slices.Equal(got, []string{oddName, "empty"}) {
		t.Errorf("listed %q", got)
	}
	if got := listed(t, files, root+"/dat"); got != nil {
		t.Errorf("a folder that does not exist lists %q", got)
	}
	_, openErr := files.Open(ctx, root+"/none")
	_, readErr := files.Read(ctx, root+"/none")
	if !errors.Is(openErr, fs.ErrNotExist) || !errors.Is(readErr, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v and %v", openErr, readErr)
	}
	if _, err := files.Read(ctx, root+"2/secret"); !errors.Is(err, ErrOutside) {
		t.Errorf("reading beside the root: %v", err)
	}
}

// checkWriting writes the samples below parent, and is the contract of the stores that can.
func checkWriting(t *testing.T, files *Files, parent string) {
	t.Helper()
	ctx := t.Context()
	for name, content := range samples() {
		check(t, files.Write(ctx, parent+"/"+name, strings.NewReader(content)))
	}
	large := strings.Repeat("0123456789abcdef", partSize/16) + "tail"
	check(t, files.Write(ctx, parent+"/large", strings.NewReader(large)))
	broken := errors.New("the source broke")
	for _, start := range []string{"new", large + large[1:]} {
		if err := files.Write(ctx, parent+"/large", io.MultiReader(strings.NewReader(start), iotest.ErrReader(broken))); !errors.Is(err, broken) {
			t.Errorf("writing from a broken source: %v", err)
		}
	}
	if got, err := files.Read(ctx, parent+"/large"); string(got) != large {
		t.Errorf("read %d bytes of %d after failed writes: %v", len(got), len(large), err)
	}
	check(t, files.Delete(ctx, parent+"/large"))
	check(t, files.Delete(ctx, parent+"/large"))
	if got := listed(t, files, parent); len(got) != len(samples()) {
		t.Errorf("left behind: %q", got)
	}
}

func TestDisk(t *testing.T) {
	parent := "file://" + t.TempDir() + "/not/yet/made"
	files := openFiles(t, Options{Roots: []string{parent}, Local: true})
	checkWriting(t, files, parent)
	confined, err := files.Confine(parent + "/t")
	check(t, err)
	checkReading(t, confined, parent+"/t")
	if _, err := confined.Confine(parent); !errors.Is(err, ErrOutside) {
		t.Errorf("widening the root: %v", err)
	}
}

func TestDiskIsConfined(t *testing.T) {
	dir := t.TempDir()
	warehouse, outside := filepath.Join(dir, "warehouse"), filepath.Join(dir, "outside")
	check(t, errors.Join(os.MkdirAll(warehouse+"/t", 0o700), os.Mkdir(warehouse+"/other", 0o700), os.Mkdir(outside, 0o700),
		os.WriteFile(outside+"/secret", nil, 0o600), os.WriteFile(warehouse+"/other/secret", nil, 0o600),
		os.Symlink("../../outside", warehouse+"/t/out"), os.Symlink("../other", warehouse+"/t/across"), os.Symlink("../outside", warehouse+"/linked")))
	table := func(name string) Options {
		return Options{Roots: []string{filepath.Join(warehouse, name)}, LocalRoots: []string{warehouse}, Local: true}
	}
	for what, test := range map[string]struct {
		options  Options
		location string
	}{
		"a link out":              {table("t"), warehouse + "/t/out/secret"},
		"a link to another table": {table("t"), warehouse + "/t/across/secret"},
		"a root that is a link":   {table("linked"), warehouse + "/linked/secret"},
		"an untrusted root":       {table("../outside"), outside + "/secret"},
		"dot segments":            {table("t"), warehouse + "/t/../other/secret"},
		"no leave for the disk":   {Options{Roots: []string{outside}}, outside + "/secret"},
		"no roots":                {Options{Local: true}, outside + "/secret"},
	} {
		files := openFiles(t, test.options)
		_, readErr := files.Read(t.Context(), test.location)
		if readErr == nil || files.Write(t.Context(), test.location, strings.NewReader("x")) == nil || files.Delete(t.Context(), test.location) == nil {
			t.Errorf("%s reaches %s", what, test.location)
		}
	}
	if got := listed(t, openFiles(t, table("t")), "file://"+warehouse+"/t"); got != nil {
		t.Errorf("links are listed: %q", got)
	}
}
