package upstream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/standin"
	"github.com/bergway/bergway/upstream"
)

const testMaxBody = 1 << 20

// A subject is a catalog under test, opened from configuration as the gateway opens it.
type subject struct {
	upstream.Catalog
	upstream *upstream.Upstream
}

// open takes the YAML of an upstream named u, and of a warehouse.
func open(t testing.TB, upstreamYAML, warehouseYAML any) subject {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "bergway.yaml")
	text := fmt.Sprintf("version: 1\nupstreams:\n  u: %s\nwarehouses:\n  wh: %s\n", upstreamYAML, warehouseYAML)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	u, err := upstream.Open(cfg.Upstreams["u"], upstream.Options{DataDir: dir, MaxBody: testMaxBody})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = u.Close() })
	catalog, err := u.Catalog(cfg.Warehouses["wh"])
	if err != nil {
		t.Fatal(err)
	}
	return subject{catalog, u}
}

// start runs a stand-in that holds the table db.t, and opens it.
func start(t testing.TB, flavour standin.Flavour, options ...standin.Option) (*standin.Server, subject) {
	t.Helper()
	server := standin.Start(t, flavour, options...)
	server.AddTable("db.t", nil, "id:long")
	return server, open(t, server.Upstream(), server.Warehouse("u"))
}

// on returns a call on a dotted name, whose last part is the table if there are several.
func on(op model.Operation, name, body string) *model.Call {
	call := &model.Call{Op: op, Body: []byte(body)}
	if name != "" {
		call.Namespace = strings.Split(name, ".")
	}
	if last := len(call.Namespace) - 1; last > 0 {
		call.Namespace, call.Name = call.Namespace[:last], call.Namespace[last]
	}
	return call
}

func loadT() *model.Call { return on(model.LoadTable, "db.t", "") }

func (s subject) must(t testing.TB, call *model.Call) *model.Reply {
	t.Helper()
	reply, err := s.Do(t.Context(), call)
	if err != nil {
		t.Fatalf("%s: %d %v", call.Op, model.StatusOf(err), err)
	}
	return reply
}

// fails checks that a call fails with the status, and the type unless that is empty.
func (s subject) fails(t testing.TB, call *model.Call, status int, errorType string) {
	t.Helper()
	_ = s.failure(t, call, status, errorType)
}

// failure is fails, returning the error.
func (s subject) failure(t testing.TB, call *model.Call, status int, errorType string) *model.Error {
	t.Helper()
	reply, err := s.Do(t.Context(), call)
	if err == nil {
		t.Fatalf("%s succeeded with %s, want %d", call.Op, reply.Body, status)
	}
	e, ok := errors.AsType[*model.Error](err)
	if !ok {
		t.Fatalf("%s failed with a %T: %v", call.Op, err, err)
	}
	if e.Status != status || errorType != "" && e.Type != errorType {
		t.Fatalf("%s failed with %d %s (%v), want %d %s", call.Op, e.Status, e.Type, e, status, errorType)
	}
	return e
}

func (s subject) traits(t testing.TB) *model.Traits {
	t.Helper()
	traits, err := s.Traits(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return traits
}

func decode[T any](t testing.TB, reply *model.Reply) T {
	t.Helper()
	var value T
	if err := json.Unmarshal(reply.Body, &value); err != nil {
		t.Fatalf("%v in %s", err, reply.Body)
	}
	return value
}

type listReply struct {
	Namespaces  [][]string
	Identifiers []struct {
		Namespace []string
		Name      string
	}
	Next *string `json:"next-page-token"`
}

func (l listReply) names() []string {
	names := []string{}
	for _, levels := range l.Namespaces {
		names = append(names, strings.Join(levels, "."))
	}
	for _, id := range l.Identifiers {
		names = append(names, strings.Join(id.Namespace, ".")+"."+id.Name)
	}
	return names
}

type tableReply struct {
	MetadataLocation string `json:"metadata-location"`
	Metadata         struct {
		UUID       string `json:"table-uuid"`
		Properties map[string]string
		SnapshotID int64 `json:"current-snapshot-id"`
	}
	Config map[string]string
}

const schema = `{"type":"struct","schema-id":0,"fields":[{"id":1,"name":"id","type":"long","required":false}]}`

func lastOf(requests []*standin.Request) *standin.Request { return requests[len(requests)-1] }
