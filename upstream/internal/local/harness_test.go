package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
)

const simpleSchema = `{"type":"struct","fields":[{"id":1,"name":"id","required":true,"type":"long"},{"id":2,"name":"data","required":false,"type":"string"}]}`

// A client drives a catalog that has the namespace ns.
type client struct {
	*testing.T
	*Catalog
}

func openCatalog(t *testing.T, dir string, roots ...string) client {
	t.Helper()
	db, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	catalog, err := db.Catalog("main", config.Storage{Roots: roots})
	if err != nil {
		t.Fatal(err)
	}
	return client{t, catalog}
}

func newClient(t *testing.T, roots ...string) client {
	t.Helper()
	c := openCatalog(t, t.TempDir(), roots...)
	c.must(call(model.CreateNamespace, "", `{"namespace":["ns"]}`))
	return c
}

// call addresses a path such as "ns/table?snapshots=refs". Dots part a namespace's levels.
func call(op model.Operation, path, body string, args ...any) *model.Call {
	path, rawQuery, _ := strings.Cut(path, "?")
	namespace, name, _ := strings.Cut(path, "/")
	query, _ := url.ParseQuery(rawQuery)
	c := &model.Call{Op: op, Name: name, Query: query, Body: fmt.Appendf(nil, body, args...)}
	if namespace != "" {
		c.Namespace = strings.Split(namespace, ".")
	}
	return c
}

func keyed(key string, c *model.Call) *model.Call {
	c.IdempotencyKey = key
	return c
}

// An answer is a reply's JSON.
type answer []byte

// at returns the JSON at a dotted path of members and indexes, or "" if there is none.
func (a answer) at(path string) string {
	value := json.RawMessage(a)
	for step := range strings.SplitSeq(path, ".") {
		var members map[string]json.RawMessage
		var items []json.RawMessage
		if json.Unmarshal(value, &members) != nil {
			_ = json.Unmarshal(value, &items)
			members = map[string]json.RawMessage{"length": encode(len(items))}
			for i, item := range items {
				members[fmt.Sprint(i)] = item
			}
		}
		value = members[step]
	}
	return string(value)
}

func (a answer) text(path string) (text string) {
	_ = json.Unmarshal([]byte(a.at(path)), &text)
	return text
}

func (c client) must(call *model.Call) answer {
	c.Helper()
	reply, err := c.Do(c.Context(), call)
	if err != nil {
		c.Fatalf("%s %s: %v", call.Op, call.Body, err)
	}
	return reply.Body
}

func (c client) refuses(call *model.Call, status int, message string) {
	c.Helper()
	_, err := c.Do(c.Context(), call)
	if e, ok := errors.AsType[*model.Error](err); !ok || e.Status != status || !strings.Contains(e.Message, message) {
		c.Errorf("%s %s: got %d %v, want %d with %q", call.Op, call.Body, model.StatusOf(err), err, status, message)
	}
}

// expect takes pairs of a path and the JSON there.
func (c client) expect(a answer, pairs ...string) {
	c.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := a.at(pairs[i]); got != pairs[i+1] {
			c.Errorf("%s = %s, want %s", pairs[i], got, pairs[i+1])
		}
	}
}

// create makes ns.name. Each extra is a further member of the request.
func (c client) create(name string, extra ...string) answer {
	c.Helper()
	return c.must(createCall(name, extra...))
}

func createCall(name string, extra ...string) *model.Call {
	return call(model.CreateTable, "ns", `{"name":%q,"schema":%s}`, name, strings.Join(append([]string{simpleSchema}, extra...), ","))
}

func updateCall(name string, updates ...string) *model.Call {
	return call(model.UpdateTable, "ns/"+name, `{"requirements":[],"updates":[%s]}`, strings.Join(updates, ","))
}

// snapshot is an add-snapshot update. A parent of 0 is none.
func snapshot(id, parent, sequence int64, extra string) string {
	if parent != 0 {
		extra += fmt.Sprintf(`,"parent-snapshot-id":%d`, parent)
	}
	return fmt.Sprintf(`{"action":"add-snapshot","snapshot":{"snapshot-id":%d,"sequence-number":%d,"timestamp-ms":%d,`+
		`"manifest-list":"file:///nowhere/%d.avro","summary":{"operation":"append"}%s}}`, id, sequence, time.Now().UnixMilli(), id, extra)
}

func setBranch(branch string, id int64) string {
	return fmt.Sprintf(`{"action":"set-snapshot-ref","ref-name":%q,"type":"branch","snapshot-id":%d}`, branch, id)
}

func setProperty(key string, value any) string {
	return fmt.Sprintf(`{"action":"set-properties","updates":{%q:"%v"}}`, key, value)
}

// appendTo is the commit that makes snapshot n the child of n-1 in ns.name.
func appendTo(name string, n int64) string {
	parent := "null"
	if n > 1 {
		parent = fmt.Sprint(n - 1)
	}
	return fmt.Sprintf(`{"identifier":{"namespace":["ns"],"name":%q},`+
		`"requirements":[{"type":"assert-ref-snapshot-id","ref":"main","snapshot-id":%s}],"updates":[%s,%s]}`,
		name, parent, snapshot(n, n-1, n, ""), setBranch("main", n))
}

func appendCall(name string, n int64) *model.Call {
	return call(model.UpdateTable, "ns/"+name, "%s", appendTo(name, n))
}

func transaction(parts ...string) *model.Call {
	return call(model.CommitTransaction, "", `{"table-changes":[%s]}`, strings.Join(parts, ","))
}

// fileIO, LoadTable and CommitTable let iceberg-go write to the catalog.
func (c client) fileIO(ctx context.Context) (icebergio.IO, error) { return c.files.IO(ctx), nil }

func (client) LoadTable(context.Context, table.Identifier) (*table.Table, error) {
	return nil, errors.ErrUnsupported
}

func (c client) CommitTable(_ context.Context, id table.Identifier, requirements []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	reply := c.must(call(model.UpdateTable, strings.Join(id, "/"), `{"requirements":%s,"updates":%s}`, encode(requirements), encode(updates)))
	metadata, err := table.ParseMetadataString(reply.at("metadata"))
	return metadata, reply.text("metadata-location"), err
}
