package blackbox

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

// This file holds a small model of the policy that shares no code with the gateway, and
// checks that every route gives each caller what the model predicts.

const modelPolicies = 30

type modelCaller struct {
	subject, group    string
	unknown, enforces bool
}

type modelTable struct {
	namespace, name string
	// ofTable and ofColumn are classifications.
	ofTable, ofColumn string
}

type modelRule struct {
	kind, to, except, resource string
	allow, classification      string
	expired, observes          bool
}

type modelPolicy []modelRule

// A modelAccess is a caller's standing on a table. Each allows more than those before it.
type modelAccess int

const (
	modelHidden modelAccess = iota
	modelListed
	modelMasked
	modelRestricted
	modelReads
	modelWrites
)

func (a modelAccess) String() string {
	return [...]string{"hidden", "listed", "masked", "restricted", "reads", "writes"}[a]
}

func (r modelRule) aimsAt(c modelCaller) bool {
	is := func(subject string) bool {
		return subject == "everyone" || subject == c.subject || c.group != "" && subject == "group:"+c.group
	}
	bound := c.unknown && r.kind != "grants" && strings.HasPrefix(r.to, "group:")
	return !r.expired && !r.observes && (is(r.to) || bound) && !is(r.except)
}

func (r modelRule) covers(table modelTable) bool {
	pattern := r.resource
	if r.kind != "grants" {
		pattern = strings.ToLower(pattern)
	}
	levels := []string{"wh", table.namespace, table.name}
	for i, part := range strings.Split(pattern, ".") {
		if matches, _ := path.Match(part, levels[i]); !matches {
			return false
		}
	}
	carried := func(classification string) bool { return strings.HasPrefix(classification+".", r.classification+".") }
	return r.classification == "" || carried(table.ofColumn) || r.kind != "masks" && carried(table.ofTable)
}

func (p modelPolicy) predict(c modelCaller, table modelTable) modelAccess {
	has := map[string]bool{}
	for _, rule := range p {
		if rule.aimsAt(c) && rule.covers(table) {
			has[rule.kind], has[rule.allow] = true, true
		}
	}
	writes, restricted := has["write"] || has["all"], has["masks"] || has["row_filters"]
	switch {
	case has["denies"] || !has["grants"]:
		return modelHidden
	case !writes && !has["read"]:
		return modelListed
	case restricted && c.enforces:
		return modelRestricted
	case restricted:
		return modelMasked
	case writes:
		return modelWrites
	}
	return modelReads
}

func (p modelPolicy) yaml() string {
	sections := standin.Settings{}
	for _, rule := range p {
		entry := standin.Settings{}
		for key, value := range map[string]string{
			"to": rule.to, "except": rule.except, "resource": rule.resource, "allow": rule.allow, "classification": rule.classification,
			"expires": map[bool]string{true: "2001-01-01", false: "2999-01-01"}[rule.expired],
			"mode":    map[bool]string{true: "observe"}[rule.observes],
			"action":  map[string]string{"masks": "show-last-4"}[rule.kind],
			"where":   map[string]string{"row_filters": "id > 0"}[rule.kind],
		} {
			if value != "" {
				entry[key] = value
			}
		}
		entries, _ := sections[rule.kind].([]standin.Settings)
		sections[rule.kind] = append(entries, entry)
	}
	return sections.String()
}

func drawRule(random *rand.Rand, kind string) modelRule {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	rule := modelRule{
		kind: kind, expired: random.IntN(8) == 0,
		to:       pick("everyone", "everyone", "group:red", "group:blue", "client:a", "client:engine", "user:u"),
		resource: pick("*", "wh", "wh", "wh.db", "wh.DB", "wh.db.orders", "wh.db.orders*", "wh.*.orders", "wh.hr"),
	}
	if kind == "grants" {
		rule.allow, rule.except = pick("list", "read", "read", "write", "write", "create", "drop", "manage", "all"), pick("", "", "client:b")
		return rule
	}
	rule.except, rule.observes = pick("", "", "group:red", "group:blue", "client:b"), random.IntN(8) == 0
	if rule.classification = pick("pii", "pii.ssn", "pii.s", "secret"); kind != "masks" && random.IntN(3) == 0 {
		rule.classification = ""
	}
	return rule
}

// observeAccess asks every route about a table, and returns the standing that all agree on.
func observeAccess(t *testing.T, lake *lakeRig, client *gatewaytest.Client, table modelTable) modelAccess {
	tables := "/v1/wh/namespaces/" + table.namespace + "/tables"
	route := tables + "/" + table.name
	stored, _ := lake.catalog.Table(table.namespace + "." + table.name)
	file := lake.store.URL + strings.TrimPrefix(stored.Location, "s3:/") + "/a"
	show := func(reply *gatewaytest.Response, marks ...string) string {
		marks = slices.DeleteFunc(marks, func(mark string) bool { return !strings.Contains(string(reply.Body), mark) })
		return strings.Join(append([]string{fmt.Sprint(reply.Status)}, marks...), "+")
	}
	got := strings.Join([]string{
		fmt.Sprint(strings.Contains(string(client.Get(tables).Body), `"`+table.name+`"`)),
		show(client.Do("HEAD", route, nil)),
		show(client.Get(route, delegationHeader, "vended-credentials"), "bergway-masked", "read-restrictions", "STSREAD", "STSWRITE"),
		show(client.Get(route+"/credentials"), "bergway-masked", "STSREAD", "STSWRITE"),
		show(client.Post(route+"/sign", toSign("GET", file))),
		show(client.Post(route+"/sign", toSign("PUT", file))),
		show(client.Post(route+"/plan", `{}`), "raw-file"),
	}, " ")
	standing := slices.Index([]string{
		// list, HEAD, load, /credentials, /sign of a GET, /sign of a PUT, /plan
		modelHidden:     "false 403 403 403 403 403 403",
		modelListed:     "true 204 403 403 403 403 403",
		modelMasked:     "true 204 200+bergway-masked 200+bergway-masked 403 403 200",
		modelRestricted: "true 204 200+read-restrictions+STSREAD 200+STSREAD 200 403 200+raw-file",
		modelReads:      "true 204 200+STSREAD 200+STSREAD 200 403 200+raw-file",
		modelWrites:     "true 204 200+STSWRITE 200+STSWRITE 200 200 200+raw-file",
	}, got)
	if standing < 0 {
		t.Fatalf("the routes disagree about %s: %s", route, got)
	}
	return modelAccess(standing)
}

func TestEveryRouteAgreesWithAModelOfThePolicy(t *testing.T) {
	callers := []modelCaller{
		{subject: "client:a", group: "red"}, {subject: "client:b", group: "blue"},
		{subject: "client:engine", group: "red", enforces: true}, {subject: "user:u", unknown: true},
	}
	tables := []modelTable{{"db", "orders", "", "pii.ssn"}, {"db", "orders_archive", "", ""}, {"db", "plans", "secret", ""}, {"hr", "orders", "pii.ssn", "secret"}}
	lake := newLake(t, standin.Plain)
	for _, table := range tables {
		name := table.namespace + "." + table.name
		lake.catalog.AddTable(name, map[string]string{"label.is": table.ofTable, "label.column.c.is": table.ofColumn}, "id:long", "c")
		lake.catalog.SetScanTasks(name, `[{"data-file":{"content":"data","file-path":"s3://lake/raw-file","file-format":"parquet",
			"spec-id":0,"partition":[],"file-size-in-bytes":1,"record-count":1}}]`)
	}
	base := fmt.Sprintf(`
upstreams: {u: %s}
warehouses: {wh: %s}
auth:
  clients: %s
  engines: [{name: careful, client: engine, enforces_restrictions: true}, {name: shared, client: shared, acts_for_users: true}]
labels: {rules: [{label: is=pii.ssn, classify: pii.ssn}, {label: is=secret, classify: secret}]}
`, lake.catalog.Upstream().With("label_sources", "properties"), lake.catalog.Warehouse("u").With("storage", lake.store.withSTS("1h")),
		gatewaytest.Clients("a:red", "b:blue", "engine:red", "shared"))
	lake.Gateway = gatewaytest.Start(t, base)
	clients := []*gatewaytest.Client{lake.As("a"), lake.As("b"), lake.As("engine"), lake.WithAuthorization("Bearer " + tokenOfUser(lake.Gateway, "shared", "u"))}

	met := map[modelAccess]int{}
	observe := func(policy modelPolicy) (standings []modelAccess) {
		section := policy.yaml()
		lake.Reload(base + "policy: " + section)
		for i, caller := range callers {
			for _, table := range tables {
				got := observeAccess(t, lake, clients[i], table)
				if want := policy.predict(caller, table); got != want {
					t.Fatalf("%s on %s.%s: got %v, and the model says %v, under %s", caller.subject, table.namespace, table.name, got, want, section)
				}
				standings = append(standings, got)
				met[got]++
			}
		}
		return standings
	}
	for seed := range uint64(modelPolicies) {
		random := rand.New(rand.NewPCG(seed, 0))
		var policy modelPolicy
		for _, kind := range []string{"grants", "grants", "grants", "grants", "grants", "masks", "masks", "row_filters", "denies"} {
			if random.IntN(4) > 0 {
				policy = append(policy, drawRule(random, kind))
			}
		}
		before := observe(policy)
		for i, after := range observe(append(policy, drawRule(random, "denies"))) {
			if after != before[i] && after != modelHidden {
				t.Fatalf("seed %d: adding a deny turned %v into %v", seed, before[i], after)
			}
		}
	}
	if len(met) <= int(modelWrites) {
		t.Errorf("the policies did not bring about every standing: %v", met)
	}
}
