package main

import (
	"strings"
	"testing"
)

func TestMaskedCommands(t *testing.T) {
	path := configFile(t, smallestConfig+`server: {public_url: "http://127.0.0.1:1"}
auth: {clients: [{id: trino, secret: a-secret-for-tests}]}
policy: {grants: [{to: [client:trino], resource: wh, allow: [read]}]}
`)
	for line, want := range map[string]struct {
		code int
		says string
	}{
		"keys trino":               {0, "s3.endpoint=http://127.0.0.1:1\n"},
		"keys client:trino --json": {0, `"s3.secret-access-key"`},
		"keys nobody":              {1, `no client "nobody"`},
		"purge --all":              {0, "removed 0 files"},
		"purge wh.db.dropped":      {0, "going by the name alone"},
		"purge":                    {2, "name one table"},
		"purge wh.db.t --all":      {2, "name one table"},
		"purge wh.db":              {2, "does not name a table"},
		"warm wh.db.missing":       {1, "does not exist"},
		"warm wh.db.t --as trino":  {1, "not a subject"},
	} {
		code, stdout, stderr := invoke(t, strings.Fields("masked "+line+" --config "+path)...)
		if code != want.code || !strings.Contains(stdout+stderr, want.says) {
			t.Errorf("%s: got %d %q, want %d %q", line, code, stdout+stderr, want.code, want.says)
		}
	}
}
