package config_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestAllProblemsAreReportedAtOnce(t *testing.T) {
	got := problems(t, `version: 1
server:
  lisen: 127.0.0.1:1
upstreams:
  lake:
    type: polaris
    uri: lake.example.com
warehouses:
  sales:
    upstream: laek
  hr:
    upstrem: lake
cache:
  ttl: 5
`)
	equal(t, got, `bergway.yaml:3:3: server: unknown key "lisen"; did you mean "listen"?
bergway.yaml:7:5: upstreams.lake.uri: must be an address that begins with https:// or http://
bergway.yaml:10:5: warehouses.sales.upstream: unknown upstream "laek"; did you mean "lake"?
bergway.yaml:12:5: warehouses.hr: unknown key "upstrem"; did you mean "upstream"?
bergway.yaml:14:3: cache.ttl: must be a duration with a unit, such as 500ms, 30s, 10m, 2h or 7d`)
}

func TestEachProblemIsNamedOnce(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	t.Setenv("EMPTY", "")
	const rest = `{type: rest, uri: "https://a.example.com"`
	upstream := func(keys string) string { return "version: 1\nupstreams: {u: " + keys + "}}\n" }
	warehouses := func(list string) string { return upstream(rest) + "warehouses: {" + list + "}" }
	for _, c := range []struct{ text, want string }{
		{"", "bergway.yaml: is empty"},
		{"server: {}", "version: is required"},
		{minimal + "policy: {include: [{path: empty.yaml, scope: sales}]}", "empty.yaml: is empty"},
		{minimal + "auth: {directory: {path: empty.yaml}}", "empty.yaml: is empty"},
		{"version: 2\nserver: {listen: x}", "version: this release reads version 1 only"},
		{minimal + "limits: {requests_per_second: -5}", "limits.requests_per_second: must"},
		{minimal + "limits: {requests_per_second: 0, request_body: 0}", "limits.request_body: must be more than 0"},
		{minimal + "auth: {admins: [group:a]}", "auth.admins: not supported by this version"},
		{minimal + "audit: {sinks: [{name: a, type: otlp}]}", "audit.sinks[0].endpoint: is required"},
		{warehouses("a: {upstream: u, routes: [{namespace: n}]}"), "warehouses.a.routes[0].upstream"},
		{warehouses("a: {upstream: u, routes: [{namespace: n, upstream: u}]}"), "is the warehouse's own catalog"},
		{warehouses("a: {upstream: u, routes: [{namespace: n, upstream: u, catalog: b}]}, b: {upstream: u, catalog: b}"), `the warehouse "b" serves that catalog`},
		{warehouses("a: {upstream: u, routes: [{namespace: n, upstream: u, catalog: x}, {namespace: N, upstream: u, catalog: y}]}"), "routes[1].namespace"},

		{minimal + "server: {secret_key: hunter2}", "server.secret_key: must have 32 characters"},
		{minimal + "server: {secret_key: '${EMPTY}'}", "server.secret_key: must have 32 characters"},
		{minimal + "server: {secret_key: '${UNSET_IN_TEST}'}\ncache: {redis: {url: 'redis://r'}}", "UNSET_IN_TEST is not set"},
		{minimal + "server: {previous_secret_keys: hunter2}", "previous_secret_keys: must have 32"},
		{minimal + "server: {listen: 8181}", "server.listen: must be a host and a port"},
		{minimal + "server: {listen: '127.0.0.1:8182'}", "admin_listen: must differ"},
		{minimal + "server: {tls: {cert_file: a}}", "server.tls.key_file: is required"},
		{minimal + "server: {data_dir: ~/data}", "~ is not expanded"},
		{minimal + "cache: {redis: {url: 'redis://:hunter2@r'}}", "cache.redis: needs server.secret_key"},
		{minimal + "cache: {memory: lots}", "cache.memory: must be a size"},
		{minimal + "masked_files: {store: 's3://'}", "masked_files.store: must name a bucket"},

		{upstream("{type: '${SECRET}'"), `unknown type "${SECRET}"`},
		{upstream("{type: glue"), "upstreams.u.region: is required"},
		{upstream("{type: rest"), "upstreams.u.uri: is required"},
		{upstream("{type: rest, uri: 'https://me:hunter2@a'"), "cannot hold a user or a password"},
		{upstream("{type: local, uri: 'https://a'"), "uri: does not apply to an upstream of type local"},
		{upstream(rest + ", region: eu"), "region: does not apply to an upstream of type rest"},
		{upstream(rest + ", auth: {token: hunter2}"), "auth.token: does not apply to a login of type none"},
		{upstream(rest + ", auth: {type: bearer, token: '${EMPTY}'}"), "auth.token: cannot be empty"},
		{upstream(rest + ", auth: {type: bearer, token:hunter2}"), `write a colon and a space after the key "token"`},
		{upstream(rest + ", auth: {type: bearer, token: a,hunter2}"), "quotes around text that holds a comma"},
		{upstream(rest + ", auth: {type: sigv4}"), "auth.region: is required"},
		{upstream(rest + ", read_auth: {type: oauth2, client_id: a}"), "read_auth.client_secret: is required"},
		{upstream(rest + `, headers: {A: "hunter2\nB: c"}`), "the value of A holds a line break"},
		{upstream(rest + ", label_sources: tags"), "type rest has no tags of its own"},
		{upstream(rest + ", label_sources: [propertys]"), `unknown label source "propertys"; did you mean "properties"?`},
		{upstream(rest + ", label_sources: [{type: docs, ttl: 1m}]"), "ttl: does not apply to the label source docs"},
		{upstream(rest + ", label_sources: [{type: gravitino, uri: 'http://g'}]"), "metalake: is required"},

		{warehouses("a: {upstream: u, catalog: main}, b: {upstream: u, catalog: MAIN}"), `names the same catalog as the warehouse "a"`},
		{warehouses("a: {upstream: u}, b: {upstream: u}"), "names the same catalog"},
		{warehouses("a: {upstream: u, catalog: x, prefix: p}, b: {upstream: u, prefix: p/}"), "names the same catalog"},
		{"version: 1\nupstreams: {u: " + rest + "}, v: " + rest + "}}\nwarehouses: {a: {upstream: u, catalog: x}, b: {upstream: v, catalog: x}}", "names the same catalog"},
		{warehouses("a: {upstream: u, catalog: x}, A: {upstream: u, catalog: y}"), "only in case"},
		{warehouses("a/b: {upstream: u}"), "a warehouse's name is part of every URL"},
		{warehouses("..: {upstream: u}"), "a warehouse's name is part of every URL"},
		{warehouses("'a*': {upstream: u, catalog: x}"), "catalog: does not apply to a wildcard"},
		{upstream("{type: local") + "warehouses: {a: {upstream: u, catalog: ../x}}", "a local catalog's name"},
		{minimal + "default_warehouse: sale", `did you mean "sales"?`},

		{minimal + "auth: {clients: [{id: a}]}", "auth.clients[0].secret: is required"},
		{minimal + "auth: {clients: [{id: a, secret: hunter2, secret_hash: hunter2}]}", "not both"},
		{minimal + "auth: {clients: [{id: a, secret: x}, {id: a, secret: y}]}", `"a" is already used on line 4`},
		{minimal + "auth: {clients: [{id: a, secret: x, groups: group:b}]}", "without group:"},
		{minimal + "auth: {engines: [{name: e, client: trino}]}", `unknown client "trino"`},
		{minimal + "auth: {engines: [{name: e, certificate: san}]}", "needs server.tls.client_ca_file"},
		{minimal + "auth: {oidc: [{issuer: 'https://i'}]}", "audience: is required"},
		{minimal + "auth: {directory: {path: nobody.yaml}}", `there is no file "nobody.yaml"`},

		{minimal + "labels: {presets: databricks}", `did you mean "databricks@1"?`},
		{minimal + "labels: {rules: [{classify: a}]}", "needs a label, a column"},
		{minimal + "labels: {rules: [{column: [], resource: sales, classify: a}]}", "column: cannot be empty"},
		{minimal + "labels: {rules: [{label: a, classify: 'pii.*'}]}", "not a dotted name"},
		{minimal + "labels: {rules: [{label: a, upstream: v, classify: a}]}", `unknown upstream "v"`},
		{minimal + "policy: {include: [{path: outside.yaml}]}", "scope: is required"},
		{minimal + "policy: {include: [{path: outside.yaml, scope: sales.cards}]}", `outside.yaml:1:19: labels.rules[0].resource: "sales" is outside`},
		{minimal + "policy: {include: [{path: nosy.yaml, scope: sales}]}", "may not use variables"},
		{minimal + "policy: {include: [{path: nested.yaml, scope: sales}]}", "cannot include another"},
		{minimal + "labels: {files: unversioned.yaml}", "unversioned.yaml:1: version: is required"},
		{minimal + "labels: {files: pattern.yaml}", "not a pattern"},
	} {
		got := problems(t, c.text,
			"outside.yaml", "labels: {rules: [{resource: sales, classify: a}]}",
			"nosy.yaml", "policy: {denies: [{name: '${SECRET}', to: group:a}]}",
			"nested.yaml", "policy: {include: [{path: nosy.yaml, scope: sales}]}",
			"empty.yaml", "",
			"unversioned.yaml", "tables: {}",
			"pattern.yaml", "version: 1\ntables: {sales.a.*: {labels: {a: b}}}")
		if !strings.Contains(got, c.want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
			t.Errorf("%s\ngot  %s\nwant only %s", c.text, got, c.want)
		}
	}
}

func TestRulesThatNameNothingGetWarnings(t *testing.T) {
	cfg := load(t, minimal+"policy: {denies: [{to: client:etl, resource: [sale.cards, SALES, 's*']}]}")
	got := fmt.Sprint(cfg.Warnings)
	for _, want := range []string{`"sale.cards" begins with no warehouse, so it matches nothing; did you mean "sales"?`, `"client:etl" is not in auth.clients`} {
		if !strings.Contains(got, want) || len(cfg.Warnings) != 2 {
			t.Errorf("warnings are %s, want two, with %s", got, want)
		}
	}
}
