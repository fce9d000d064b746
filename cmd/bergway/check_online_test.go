package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bergway/bergway/test/standin"
)

func TestCheckCallsUpstreamsOnlyWhenOnline(t *testing.T) {
	server := standin.Start(t, standin.Polaris)
	server.AddTable("db.t", nil, "id")
	path := configFile(t, fmt.Sprintf("version: 1\nupstreams: {u: %s}\nwarehouses: {wh: %s}\n", server.Upstream(), server.Warehouse("u")))
	if code, _, _ := invoke(t, "check", "--config", path); code != 0 || server.Count() > 0 {
		t.Errorf("exit %d after %d requests", code, server.Count())
	}
	for _, c := range []struct {
		flags string
		code  int
		says  string
	}{
		{"--online", 0, "db.t"},
		{"--online --json", 0, `"step": "load"`},
		{"--table wh.db.missing", 1, "TABLE_READ_PROPERTIES"},
		{"--table wh.db.missing --json", 1, `"ok": false`},
		{"--table t", 2, "warehouse.namespace.table"},
	} {
		code, stdout, stderr := invoke(t, append([]string{"check", "--config", path}, strings.Fields(c.flags)...)...)
		if code != c.code || !strings.Contains(stdout+stderr, c.says) {
			t.Errorf("%s: want %d and %q, got %d\n%s%s", c.flags, c.code, c.says, code, stdout, stderr)
		}
	}
}
