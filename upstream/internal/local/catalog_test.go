package local

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

func TestNamespaces(t *testing.T) {
	c := newClient(t)
	c.refuses(call(model.CreateNamespace, "", `{"namespace":["ns"]}`), 409, "Namespace already exists: ns")
	c.refuses(call(model.CreateNamespace, "", `{"namespace":["a","b"]}`), 404, "Namespace does not exist: a")
	c.refuses(call(model.CreateNamespace, "", `{"namespace":["a\u001fb"]}`), 400, "control character")
	c.must(call(model.CreateNamespace, "", `{"namespace":["ns","inner"],"properties":{"a":"1","b":"2"}}`))
	c.expect(c.must(call(model.ListNamespaces, "", "")), "namespaces", `[["ns"]]`)
	c.expect(c.must(call(model.ListNamespaces, "ns", "")), "namespaces", `[["ns","inner"]]`)
	c.refuses(call(model.ListNamespaces, "none", ""), 404, "Namespace does not exist: none")

	c.refuses(call(model.UpdateProperties, "ns.inner", `{"removals":["a"],"updates":{"a":"2"}}`), 422, "a")
	c.expect(c.must(call(model.UpdateProperties, "ns.inner", `{"removals":["a","z"],"updates":{"c":"3"}}`)),
		"updated", `["c"]`, "removed", `["a"]`, "missing", `["z"]`)
	c.expect(c.must(call(model.LoadNamespaceMetadata, "ns.inner", "")), "properties.a", "", "properties.b", `"2"`, "properties.c", `"3"`)

	c.refuses(call(model.DropNamespace, "ns", ""), 409, "is not empty")
	c.must(call(model.DropNamespace, "ns.inner", ""))
	c.refuses(call(model.NamespaceExists, "ns.inner", ""), 404, "ns.inner")
	c.create("t")
	c.refuses(call(model.DropNamespace, "ns", ""), 409, "is not empty")

	other, err := c.db.Catalog("other", config.Storage{})
	if err != nil {
		t.Fatal(err)
	}
	c.expect(client{t, other}.must(call(model.ListNamespaces, "", "")), "namespaces", `[]`)
}

func TestPagesSurviveChangesBetweenThem(t *testing.T) {
	c := newClient(t)
	for _, name := range []string{"a", "b", "c", "d"} {
		c.create(name)
	}
	c.expect(c.must(call(model.ListTables, "ns?pageSize=1", "")), "identifiers.length", "4", "next-page-token", "")
	first := c.must(call(model.ListTables, "ns?pageToken=&pageSize=2", ""))
	c.expect(first, "identifiers.length", "2", "identifiers.1.name", `"b"`)
	c.must(call(model.DropTable, "ns/a", ""))
	c.expect(c.must(call(model.ListTables, "ns?pageSize=2&pageToken="+first.text("next-page-token"), "")),
		"identifiers.0.name", `"c"`, "identifiers.1.name", `"d"`, "next-page-token", "")
	c.refuses(call(model.ListTables, "ns?pageToken=!", ""), 400, "pageToken")
	c.refuses(call(model.ListTables, "ns?pageToken=&pageSize=0", ""), 400, "pageSize")
}

func TestNoFolderHoldsAnother(t *testing.T) {
	root := t.TempDir()
	c := newClient(t, root)
	at := func(location string) string { return fmt.Sprintf(`"location":%q`, location) }
	first := c.create("inner").text("metadata.location")
	c.must(call(model.CreateNamespace, "", `{"namespace":["ns",%q]}`, filepath.Base(first)))
	nested := c.must(call(model.LoadNamespaceMetadata, "ns."+filepath.Base(first), "")).text("properties.location")
	if storage.Within(nested, first) || !storage.Within(first, root) {
		t.Errorf("a table is at %s and a namespace at %s, with the root %s", first, nested, root)
	}
	if odd := c.create("../A b?#").text("metadata.location"); filepath.Dir(odd) != filepath.Dir(first) {
		t.Errorf("a table with an odd name is at %s, not beside %s", odd, first)
	}

	c.must(call(model.CreateNamespace, "", `{"namespace":["placed"],"properties":{"location":%q}}`, root+"/a/b"))
	for location, why := range map[string]string{
		first:                  "overlaps",
		first + "/data":        "overlaps",
		nested:                 "where other tables go",
		root:                   "where other tables go",
		root + "/a":            "where other tables go",
		root + "/A/b":          "where other tables go",
		root + "-sibling/t":    "outside",
		root + "/x/../../t":    ". or ..",
		"s3://bucket/t":        "outside",
		c.db.dir + "/anywhere": "outside",
	} {
		c.refuses(createCall("t", at(location)), 400, why)
		c.refuses(createCall("t", at(location), `"stage-create":true`), 400, why)
	}
	c.create("t", at(first+"0"))
	c.refuses(updateCall("t", `{"action":"set-location",`+at(first)+`}`), 400, "overlaps")
	c.refuses(updateCall("t", setProperty("write.metadata.path", t.TempDir())), 400, "outside")
	c.refuses(call(model.UpdateProperties, "ns", `{"updates":{"location":%q}}`, t.TempDir()), 400, "outside")
}

func TestLoadModesAndTags(t *testing.T) {
	c := newClient(t)
	c.create("t")
	for n := range int64(3) {
		c.must(appendCall("t", n+1))
	}
	c.must(updateCall("t", setBranch("old", 1)))
	c.expect(c.must(call(model.LoadTable, "ns/t?snapshots=refs", "")),
		"metadata.snapshots.length", "2", "metadata.snapshots.0.snapshot-id", "1", "metadata.snapshots.1.snapshot-id", "3")

	load := func(path, tag string) *model.Reply {
		request := call(model.LoadTable, path, "")
		request.IfNoneMatch = tag
		reply, err := c.Do(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
	tag := load("ns/t", "").ETag
	if !load("ns/t?snapshots=all", tag).NotModified || load("ns/t?snapshots=refs", tag).NotModified {
		t.Error("a tag must match its own mode and no other")
	}
	c.must(appendCall("t", 4))
	if load("ns/t", tag).NotModified {
		t.Error("the tag still matches after a commit")
	}
}

func TestRenameRegisterAndUnregister(t *testing.T) {
	c := newClient(t)
	rename := func(from, toNamespace, to string) *model.Call {
		return call(model.RenameTable, "", `{"source":{"namespace":["ns"],"name":%q},"destination":{"namespace":[%q],"name":%q}}`, from, toNamespace, to)
	}
	register := func(name, location string, overwrite bool) *model.Call {
		return call(model.RegisterTable, "ns", `{"name":%q,"metadata-location":%q,"overwrite":%t}`, name, location, overwrite)
	}
	created := c.create("a", `"properties":{"write.metadata.compression-codec":"gzip"}`)
	c.create("b")
	c.refuses(rename("a", "ns", "b"), 409, "Cannot rename ns.a to ns.b. Table already exists")
	c.refuses(rename("a", "none", "b"), 404, "Namespace does not exist: none")
	c.must(rename("a", "ns", "c"))
	c.refuses(call(model.TableExists, "ns/a", ""), 404, "Table does not exist: ns.a")

	last := c.must(appendCall("c", 1)).text("metadata-location")
	if !strings.Contains(last, "/00001-") || !strings.HasSuffix(last, ".gz.metadata.json") {
		t.Errorf("the second metadata file is %s", last)
	}
	c.expect(c.must(call(model.UnregisterTable, "ns/c", "")), "metadata-location", fmt.Sprintf("%q", last))
	c.refuses(appendCall("c", 2), 404, "Table does not exist")
	c.expect(c.must(register("d", last, false)), "metadata.current-snapshot-id", "1")
	c.refuses(register("d", last, false), 409, "Table already exists: ns.d")
	c.expect(c.must(register("d", created.text("metadata-location"), true)), "metadata.current-snapshot-id", "-1")
	c.refuses(register("e", last+"x", false), 400, "no metadata file")
	c.refuses(register("e", filepath.Join(c.db.dir, databaseFile), false), 400, "outside")
	c.refuses(call(model.RegisterView, "ns", `{"name":"e","metadata-location":%q}`, last), 400, "does not hold a view's metadata")
}

func TestTableWithLostMetadataCanBeDropped(t *testing.T) {
	c := newClient(t)
	if err := c.files.Delete(t.Context(), c.create("t").text("metadata-location")); err != nil {
		t.Fatal(err)
	}
	c.refuses(call(model.LoadTable, "ns/t", ""), 404, "Failed to open input stream for file")
	c.must(call(model.DropTable, "ns/t?purgeRequested=true", ""))
}

func TestViews(t *testing.T) {
	c := newClient(t)
	version := func(sql string) string {
		return fmt.Sprintf(`{"version-id":1,"schema-id":-1,"timestamp-ms":1,"default-namespace":["ns"],`+
			`"representations":[{"type":"sql","dialect":"spark","sql":%q}]}`, sql)
	}
	create := func(name string) *model.Call {
		return call(model.CreateView, "ns", `{"name":%q,"schema":%s,"view-version":%s,"properties":{}}`, name, simpleSchema, version("select 1"))
	}
	replace := func(sql string) *model.Call {
		return call(model.ReplaceView, "ns/v", `{"updates":[{"action":"add-schema","schema":%s},`+
			`{"action":"add-view-version","view-version":%s},{"action":"set-current-view-version","view-version-id":-1}]}`, simpleSchema, version(sql))
	}
	c.create("t")
	c.expect(c.must(create("v")), "metadata.current-version-id", "1", "metadata.versions.0.summary", "{}")
	c.refuses(create("v"), 409, "View already exists: ns.v")
	c.refuses(create("t"), 409, "Table with same name already exists: ns.t")
	c.refuses(createCall("v"), 409, "View with same name already exists: ns.v")
	c.refuses(call(model.LoadTable, "ns/v", ""), 404, "Table does not exist: ns.v")
	c.refuses(call(model.DropView, "ns/t", ""), 404, "View does not exist: ns.t")
	c.expect(c.must(call(model.ListViews, "ns", "")), "identifiers", `[{"namespace":["ns"],"name":"v"}]`)

	c.expect(c.must(replace("select 2")), "metadata.current-version-id", "2", "metadata.schemas.length", "1")
	c.expect(c.must(replace("select 1")), "metadata.current-version-id", "1", "metadata.versions.length", "2", "metadata.version-log.length", "3")
	c.refuses(call(model.ReplaceView, "ns/v", `{"requirements":[{"type":"assert-view-uuid","uuid":"0"}],"updates":[]}`), 409, "view UUID does not match")
}

func filesUnder(t *testing.T, folder string) (names []string) {
	t.Helper()
	path, _ := storage.LocalPath(folder)
	_ = filepath.WalkDir(path, func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			names = append(names, d.Name())
		}
		return nil
	})
	return names
}

// commitRows commits one real data file to ns.name, and any further files by their location.
func (c client) commitRows(name string, further ...string) (dataFile string) {
	c.Helper()
	check := func(err error) {
		if c.Helper(); err != nil {
			c.Fatal(err)
		}
	}
	loaded := c.must(call(model.LoadTable, "ns/"+name, ""))
	metadata, err := table.ParseMetadataString(loaded.at("metadata"))
	check(err)
	tx := table.New(table.Identifier{"ns", name}, metadata, loaded.text("metadata-location"), c.fileIO, c).NewTransaction()
	schema, err := table.SchemaToArrowSchema(metadata.CurrentSchema(), nil, false, false)
	check(err)
	rows, err := array.TableFromJSON(memory.DefaultAllocator, schema, []string{`[{"id":1,"data":"x"}]`})
	check(err)
	check(tx.AppendTable(c.Context(), rows, 1, nil))
	for _, location := range further {
		file, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentData, location, iceberg.ParquetFile, nil, nil, nil, 1, 1)
		check(err)
		check(tx.AddDataFiles(c.Context(), []iceberg.DataFile{file.Build()}, nil))
	}
	_, err = tx.Commit(c.Context())
	check(err)
	folder := metadata.Location() + "/data"
	return folder + "/" + filesUnder(c.T, folder)[0]
}

func TestPurgeDeletesOnlyTheTablesOwnFiles(t *testing.T) {
	c := newClient(t)
	purge := func(name string) { c.must(call(model.DropTable, "ns/"+name+"?purgeRequested=True", "")) }
	neighbour, folder := c.create("neighbour").text("metadata.location"), c.create("t").text("metadata.location")
	theirs := c.commitRows("neighbour")
	path, _ := storage.LocalPath(folder)
	c.commitRows("t", theirs)
	before := filesUnder(t, neighbour)

	location := c.must(call(model.LoadTable, "ns/t", "")).text("metadata-location")
	c.must(call(model.RegisterTable, "ns", `{"name":"twin","metadata-location":%q}`, location))
	shared := filesUnder(t, folder)
	purge("twin")
	if left := filesUnder(t, folder); !slices.Equal(left, shared) {
		t.Errorf("purging a table's second name left %v of %v", left, shared)
	}
	purge("t")
	if _, err := os.Stat(path); err == nil {
		t.Errorf("the purged table's folder is still there, with %v", filesUnder(t, folder))
	}
	if left := filesUnder(t, neighbour); !slices.Equal(left, before) {
		t.Errorf("the neighbour has %v left of %v", left, before)
	}

	c.must(updateCall("neighbour", setProperty("gc.enabled", false)))
	purge("neighbour")
	if left := filesUnder(t, neighbour); !slices.Equal(left, []string{filepath.Base(theirs)}) {
		t.Errorf("with gc.enabled=false, %v is left; want just the data file", left)
	}
}
