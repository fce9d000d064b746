package upstream_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/standin"
)

func TestContract(t *testing.T) {
	for _, flavour := range standin.Flavours() {
		t.Run(string(flavour), func(t *testing.T) {
			_, s := start(t, flavour, standin.WithPageSize(2))
			runContract(t, s, "s3://standin/scratch")
		})
	}
	t.Run("local", func(t *testing.T) {
		runContract(t, open(t, "{type: local}", "{upstream: u}"), "")
	})
}

// A contract is one run of what every catalog must do. It changes nothing outside its namespace.
type contract struct {
	subject
	works     map[model.Operation]bool
	namespace string
	// location is the folder for new tables, or empty to leave that to the catalog.
	location string
}

// runContract checks that each operation that a catalog lists works, and that the others are refused.
func runContract(t *testing.T, s subject, location string) {
	traits := s.traits(t)
	c := &contract{subject: s, works: traits.Operations, namespace: "bergway_scratch_" + strings.ToLower(rand.Text()[:8])}
	if location != "" && !traits.ChoosesLocations {
		c.location = strings.TrimSuffix(location, "/") + "/" + c.namespace
	}
	t.Run("missing objects", c.missingObjects)
	t.Run("unlisted operations", c.unlistedOperations)
	if !c.works[model.CreateNamespace] || !c.works[model.CreateTable] {
		t.Run("existing tables", c.existingTables)
		return
	}
	c.must(t, on(model.CreateNamespace, "", fmt.Sprintf(`{"namespace":[%q],"properties":{}}`, c.namespace)))
	t.Cleanup(func() { c.cleanUp(t) })
	t.Run("namespaces", c.namespaces)
	if !t.Run("tables", c.tables) {
		return
	}
	t.Run("lists", c.lists)
	t.Run("commits", c.commits)
	t.Run("transactions", c.transactions)
	if c.works[model.RenameTable] {
		t.Run("rename", c.rename)
	}
	if c.works[model.CreateView] {
		t.Run("views", c.views)
	}
}

func (c *contract) on(op model.Operation, name, body string) *model.Call {
	return &model.Call{Op: op, Namespace: []string{c.namespace}, Name: name, Body: []byte(body)}
}

func (c *contract) identifier(name string) string {
	return fmt.Sprintf(`{"namespace":[%q],"name":%q}`, c.namespace, name)
}

func (c *contract) create(op model.Operation, name, members string) *model.Call {
	if c.location != "" {
		members += fmt.Sprintf(`,"location":"%s/%s"`, c.location, name)
	}
	return c.on(op, "", fmt.Sprintf(`{"name":%q,"schema":%s,"properties":{}%s}`, name, schema, members))
}

func (c *contract) load(t *testing.T, name string) tableReply {
	t.Helper()
	return decode[tableReply](t, c.must(t, c.on(model.LoadTable, name, "")))
}

func (c *contract) missingObjects(t *testing.T) {
	c.fails(t, c.on(model.LoadNamespaceMetadata, "", ""), http.StatusNotFound, model.TypeNoSuchNamespace)
	c.fails(t, c.on(model.NamespaceExists, "", ""), http.StatusNotFound, "")
	c.fails(t, c.on(model.LoadTable, "t", ""), http.StatusNotFound, model.TypeNoSuchTable)
	c.fails(t, c.on(model.TableExists, "t", ""), http.StatusNotFound, "")
	if c.works[model.LoadView] {
		c.fails(t, c.on(model.LoadView, "v", ""), http.StatusNotFound, model.TypeNoSuchView)
	}
}

func (c *contract) unlistedOperations(t *testing.T) {
	for _, op := range model.Operations() {
		if !c.works[op] {
			c.fails(t, c.on(op, "t", "{}"), http.StatusNotAcceptable, model.TypeUnsupported)
		}
	}
}

// existingTables is all that can be asked of a catalog that only reads.
func (c *contract) existingTables(t *testing.T) {
	for _, levels := range decode[listReply](t, c.must(t, on(model.ListNamespaces, "", ""))).Namespaces {
		tables := decode[listReply](t, c.must(t, &model.Call{Op: model.ListTables, Namespace: levels})).Identifiers
		if len(tables) == 0 {
			continue
		}
		c.must(t, &model.Call{Op: model.TableExists, Namespace: levels, Name: tables[0].Name})
		reply := c.must(t, &model.Call{Op: model.LoadTable, Namespace: levels, Name: tables[0].Name})
		if _, err := model.ParseTableResult(model.KindTable, reply.Body); err != nil {
			t.Error(err)
		}
		return
	}
	t.Error("the catalog cannot be written to, and has no table to read")
}

func (c *contract) namespaces(t *testing.T) {
	c.must(t, c.on(model.NamespaceExists, "", ""))
	c.fails(t, on(model.CreateNamespace, "", fmt.Sprintf(`{"namespace":[%q]}`, c.namespace)), http.StatusConflict, model.TypeAlreadyExists)
	if names := decode[listReply](t, c.must(t, on(model.ListNamespaces, "", ""))).names(); !slices.Contains(names, c.namespace) {
		t.Errorf("%s is not among %v", c.namespace, names)
	}
	if children := decode[listReply](t, c.must(t, c.on(model.ListNamespaces, "", ""))); children.Namespaces == nil || len(children.Namespaces) > 0 {
		t.Errorf("its children are %#v, want an empty list", children.Namespaces)
	}
	type namespace struct{ Properties map[string]string }
	if decode[namespace](t, c.must(t, c.on(model.LoadNamespaceMetadata, "", ""))).Properties == nil {
		t.Error("the namespace has no properties member")
	}
	if !c.works[model.UpdateProperties] {
		return
	}
	update := decode[struct{ Updated []string }](t, c.must(t, c.on(model.UpdateProperties, "", `{"updates":{"team":"a"},"removals":[]}`)))
	loaded := decode[namespace](t, c.must(t, c.on(model.LoadNamespaceMetadata, "", "")))
	if !slices.Equal(update.Updated, []string{"team"}) || loaded.Properties["team"] != "a" {
		t.Errorf("updated %v, and the properties are then %v", update.Updated, loaded.Properties)
	}
}

func (c *contract) tables(t *testing.T) {
	for _, name := range []string{"a", "b", "c"} {
		created := decode[tableReply](t, c.must(t, c.create(model.CreateTable, name, "")))
		if loaded := c.load(t, name); loaded.Metadata.UUID == "" || loaded.Metadata.UUID != created.Metadata.UUID {
			t.Errorf("created %q and loaded %q", created.Metadata.UUID, loaded.Metadata.UUID)
		}
	}
	c.must(t, c.on(model.TableExists, "a", ""))
	c.fails(t, c.create(model.CreateTable, "a", ""), http.StatusConflict, model.TypeAlreadyExists)
	c.fails(t, c.on(model.LoadTable, "missing", ""), http.StatusNotFound, model.TypeNoSuchTable)

	vending := c.on(model.LoadTable, "a", "")
	vending.Vend = true
	c.must(t, vending)

	revalidate := c.on(model.LoadTable, "a", "")
	if revalidate.IfNoneMatch = c.must(t, revalidate).ETag; revalidate.IfNoneMatch != "" {
		c.must(t, c.on(model.UpdateTable, "a", setProperty("", "changed")))
		if c.must(t, revalidate).NotModified {
			t.Error("a changed table is reported as not modified")
		}
	}
}

func (c *contract) lists(t *testing.T) {
	want := []string{c.namespace + ".a", c.namespace + ".b", c.namespace + ".c"}
	whole := decode[listReply](t, c.must(t, c.on(model.ListTables, "", "")))
	if diff := cmp.Diff(want, slices.Sorted(slices.Values(whole.names()))); diff != "" || whole.Next != nil {
		t.Errorf("the whole list (token %v) differs:\n%s", whole.Next, diff)
	}
	var paged []string
	for token, pages := new(""), 0; token != nil; pages++ {
		call := c.on(model.ListTables, "", "")
		call.Query = url.Values{"pageToken": {*token}, "pageSize": {"2"}}
		page := decode[listReply](t, c.must(t, call))
		if paged, token = append(paged, page.names()...), page.Next; pages > 5 || token != nil && *token == "" {
			t.Fatal("the pages do not end")
		}
	}
	if diff := cmp.Diff(want, slices.Sorted(slices.Values(paged))); diff != "" {
		t.Errorf("the pages differ:\n%s", diff)
	}
}

func setProperty(identifier, value string) string {
	if identifier != "" {
		identifier = `"identifier":` + identifier + ","
	}
	return fmt.Sprintf(`{%s"requirements":[],"updates":[{"action":"set-properties","updates":{"probe":%q}}]}`, identifier, value)
}

func (c *contract) commits(t *testing.T) {
	before := c.load(t, "b")
	reply := decode[tableReply](t, c.must(t, c.on(model.UpdateTable, "b", setProperty(c.identifier("b"), "1"))))
	if reply.MetadataLocation == before.MetadataLocation || reply.Metadata.Properties["probe"] != "1" {
		t.Errorf("the commit's reply is %+v", reply)
	}
	stale := strings.Replace(setProperty(c.identifier("b"), "2"), "[]", `[{"type":"assert-current-schema-id","current-schema-id":7}]`, 1)
	c.fails(t, c.on(model.UpdateTable, "b", stale), http.StatusConflict, model.TypeCommitFailed)
	if got := c.load(t, "b").Metadata.Properties["probe"]; got != "1" {
		t.Errorf("probe = %q, want 1", got)
	}
}

func (c *contract) transactions(t *testing.T) {
	transaction := func(value string, names ...string) *model.Call {
		for i, name := range names {
			names[i] = setProperty(c.identifier(name), value)
		}
		return on(model.CommitTransaction, "", `{"table-changes":[`+strings.Join(names, ",")+`]}`)
	}
	c.must(t, transaction("one", "b"))
	want := "one"
	if c.works[model.CommitTransaction] {
		c.must(t, transaction("two", "b", "c"))
		want = "two"
		c.fails(t, transaction("three", "b", "missing"), http.StatusNotFound, "")
	} else {
		c.fails(t, transaction("two", "b", "c"), http.StatusNotAcceptable, model.TypeUnsupported)
	}
	if got := c.load(t, "b").Metadata.Properties["probe"]; got != want {
		t.Errorf("probe = %q, want %q", got, want)
	}
}

func (c *contract) rename(t *testing.T) {
	rename := func(from, to string) *model.Call {
		return on(model.RenameTable, "", fmt.Sprintf(`{"source":%s,"destination":%s}`, c.identifier(from), c.identifier(to)))
	}
	before := c.load(t, "c")
	c.must(t, rename("c", "d"))
	if after := c.load(t, "d"); after.Metadata.UUID != before.Metadata.UUID {
		t.Errorf("renamed %s and loaded %s", before.Metadata.UUID, after.Metadata.UUID)
	}
	c.fails(t, c.on(model.LoadTable, "c", ""), http.StatusNotFound, model.TypeNoSuchTable)
	c.fails(t, rename("c", "e"), http.StatusNotFound, model.TypeNoSuchTable)
}

func (c *contract) views(t *testing.T) {
	c.must(t, c.create(model.CreateView, "v", `,"view-version":{"version-id":1,"timestamp-ms":1700000000000,"schema-id":0,"summary":{},
		"default-namespace":["`+c.namespace+`"],"representations":[{"type":"sql","dialect":"spark","sql":"SELECT 1 AS id"}]}`))
	c.must(t, c.on(model.ViewExists, "v", ""))
	c.must(t, c.on(model.ReplaceView, "v", setProperty("", "1")))
	if got := decode[tableReply](t, c.must(t, c.on(model.LoadView, "v", ""))).Metadata.Properties["probe"]; got != "1" {
		t.Errorf("probe = %q, want 1", got)
	}
	if names := decode[listReply](t, c.must(t, c.on(model.ListViews, "", ""))).names(); !slices.Equal(names, []string{c.namespace + ".v"}) {
		t.Errorf("the views are %v", names)
	}
	c.fails(t, c.on(model.LoadTable, "v", ""), http.StatusNotFound, model.TypeNoSuchTable)
	c.must(t, c.on(model.DropView, "v", ""))
	c.fails(t, c.on(model.LoadView, "v", ""), http.StatusNotFound, model.TypeNoSuchView)
}

func (c *contract) cleanUp(t *testing.T) {
	ctx := context.WithoutCancel(t.Context())
	_, _ = c.Do(ctx, c.on(model.DropView, "v", "")) // left only by a failure
	for _, name := range []string{"a", "b", "c", "d"} {
		drop := c.on(model.DropTable, name, "")
		if _, err := c.Do(ctx, drop); model.StatusOf(err) == http.StatusBadRequest { // S3 Tables drops only with a purge
			drop.Query = url.Values{"purgeRequested": {"true"}}
			_, _ = c.Do(ctx, drop)
		}
	}
	// This fails if any of the drops above did.
	if _, err := c.Do(ctx, c.on(model.DropNamespace, "", "")); err != nil {
		t.Errorf("the scratch namespace %s is left behind: %v", c.namespace, err)
	}
}
