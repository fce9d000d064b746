package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/test/gatewaytest"
)

// Every row holds sampleValue in each sample column, so that a mask shows in what is read.
const sampleValue = "ab12-cd34"

func sampleColumns() []string { return []string{"ssn", "email", "note"} }
func sampleTables() []string  { return []string{"a.t", "a.u", "b.t"} }
func sampleCallers() []string { return []string{"ann", "bob", "cat", "engine"} }

// A sight is what one caller gets of one table. The zero sight is a refusal.
type sight struct {
	Delivery string
	Writes   bool
	// Columns gives "raw" or a mask's action, and Rows lists region/tier pairs.
	Columns map[string]string
	Rows    []string
}

// sights is keyed by subject and table, and has no refusals.
type sights = map[string]sight

func generatedConfig(r *rand.Rand) string {
	one := func(choices string) string {
		list := strings.Split(choices, "|")
		return list[r.IntN(len(list))]
	}
	aim := func() string {
		return fmt.Sprintf("to: %s, except: [client:admin%s], resource: %s%s", one("everyone|everyone|group:x|group:y|client:ann"), one("||, group:x|, client:bob"),
			one("wh|wh|wh.a|'wh.*.t'|wh.b.t"), one("||||, expires: 2020-01-01"))
	}
	some := func(least, most int, rule func() string) string {
		rules := make([]string, least+r.IntN(most-least+1))
		for i := range rules {
			rules[i] = "{" + rule() + "}"
		}
		return strings.Join(rules, ", ")
	}
	restriction := func() string { return aim() + ", mode: " + one("enforce|enforce|enforce|observe") }
	return fmt.Sprintf(`
upstreams: {u: {type: local}}
warehouses: {wh: {upstream: u}}
auth:
  clients:
    - {id: admin, secret: admin-secret}
    - {id: ann, secret: ann-secret, groups: [x], attributes: {regions: [EU]}}
    - {id: bob, secret: bob-secret, groups: [%s], attributes: {regions: [%s]}}
    - {id: cat, secret: cat-secret, groups: [y]}
    - {id: engine, secret: engine-secret, groups: [x, y], attributes: {regions: [US, UK]}}
  engines: [{name: careful, client: engine, enforces_restrictions: true}]
labels:
  rules: [{column: ssn, classify: pii.ssn}, {column: email, resource: %s, classify: pii.email}, {resource: wh.a.u, classify: secret}]
policy:
  grants: [{to: client:admin, resource: wh, allow: all}, %s]
  denies: [%s]
  masks: [%s]
  row_filters: [%s]`,
		one("x|y|x, y"), one("US|EU, US"), one("wh|wh.a"),
		some(3, 5, func() string { return aim() + ", allow: " + one("read|read|write|list") }),
		some(0, 1, func() string { return restriction() + one("|, classification: secret|, classification: secret") }),
		some(2, 5, func() string {
			return restriction() + ", classification: " + one("pii|pii.ssn|pii.ssn|pii.email") + ", action: " +
				one("mask-alphanum|show-first-4|show-last-4|sha-256-global|keyed-hash|replace-with-null|mask-to-fixed-value|truncate-to-year")
		}),
		some(0, 2, func() string { return restriction() + ", where: " + one(`region IN :regions|"tier IN ('gold')"`) }))
}

func allSampleRows() (rows []string) {
	for _, region := range []string{"EU", "UK", "US"} {
		rows = append(rows, region+"/basic", region+"/gold")
	}
	return rows
}

func writeSampleTables(t *testing.T, g *gatewaytest.Gateway) {
	t.Helper()
	var fields []iceberg.NestedField
	for i, name := range append(sampleColumns(), "region", "tier") {
		fields = append(fields, iceberg.NestedField{ID: i + 1, Name: name, Type: iceberg.PrimitiveTypes.String})
	}
	var rows []string
	for _, row := range allSampleRows() {
		region, tier, _ := strings.Cut(row, "/")
		rows = append(rows, fmt.Sprintf(`{"ssn":%[1]q,"email":%[1]q,"note":%[1]q,"region":%q,"tier":%q}`, sampleValue, region, tier))
	}
	for _, namespace := range []string{"a", "b"} {
		g.As("admin").Post("/v1/wh/namespaces", map[string]any{"namespace": []string{namespace}}).Expect(http.StatusOK)
	}
	for _, name := range sampleTables() {
		created := must(g.As("admin").Catalog("wh").CreateTable(t.Context(), strings.Split(name, "."), iceberg.NewSchema(0, fields...)))(t)
		schema := must(table.SchemaToArrowSchema(created.Schema(), nil, false, false))(t)
		data := must(array.TableFromJSON(memory.DefaultAllocator, schema, []string{"[" + strings.Join(rows, ",") + "]"}))(t)
		must(created.AppendTable(t.Context(), data, int64(len(rows)), nil))(t)
		data.Release()
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// observe loads each table as each caller, reads its rows, and tries an empty commit.
func observe(t *testing.T, g *gatewaytest.Gateway) sights {
	t.Helper()
	seen := sights{}
	for _, id := range sampleCallers() {
		for _, name := range sampleTables() {
			path := "/v1/wh/namespaces/" + strings.Replace(name, ".", "/tables/", 1)
			reply := g.As(id).Get(path)
			if reply.Status == http.StatusForbidden {
				continue
			}
			s := sight{Delivery: "real", Columns: map[string]string{}}
			s.Writes = g.As(id).Post(path, `{"requirements":[],"updates":[]}`).Status == http.StatusOK
			if strings.HasPrefix(reply.Expect(http.StatusOK).Text("metadata-location"), "s3://bergway-masked/") {
				s.Delivery = "masked"
			}
			if reply.At("read-restrictions") != nil {
				s.enforce(reply)
			} else {
				s.read(t, must(g.As(id).Catalog("wh").LoadTable(t.Context(), strings.Split(name, ".")))(t))
			}
			seen["client:"+id+" wh."+name] = s
		}
	}
	return seen
}

func (s *sight) read(t *testing.T, loaded *table.Table) {
	t.Helper()
	actions := map[string]string{
		sampleValue: "raw", "xxnn-xxnn": "mask-alphanum", "ab12-xxnn": "show-first-4", "xxnn-cd34": "show-last-4",
		"XXXXXXXX": "mask-to-fixed-value", array.NullValueStr: "replace-with-null",
		fmt.Sprintf("%x", sha256.Sum256([]byte(sampleValue))): "sha-256-global",
	}
	_, batches, err := loaded.Scan().ToArrowRecords(t.Context())
	for batch, err := range must(batches, err)(t) {
		for row := range int(must(batch, err)(t).NumRows()) {
			for i, name := range sampleColumns() {
				value := batch.Column(i).ValueStr(row)
				if s.Columns[name] = actions[value]; s.Columns[name] == "" && len(value) == 2*sha256.Size {
					s.Columns[name] = "keyed-hash"
				}
			}
			s.Rows = append(s.Rows, strings.Clone(batch.Column(3).ValueStr(row)+"/"+batch.Column(4).ValueStr(row)))
		}
		batch.Release()
	}
	slices.Sort(s.Rows)
}

// A sentFilter is the protocol's Predicate, as far as the generated filters use it.
type sentFilter struct {
	Left, Right *sentFilter
	Values      []string
}

func (f *sentFilter) sets() [][]string {
	if f == nil {
		return nil
	}
	return slices.Concat([][]string{f.Values}, f.Left.sets(), f.Right.sets())
}

// enforce does what a trusted engine would.
func (s *sight) enforce(reply *gatewaytest.Response) {
	var body struct {
		Restrictions struct {
			Masks []struct {
				FieldID int `json:"field-id"`
				Action  string
			} `json:"required-column-projections"`
			Filter *sentFilter `json:"required-row-filter"`
		} `json:"read-restrictions"`
	}
	reply.Decode(&body)
	s.Delivery, s.Rows = "read-restrictions", rowsInAll(body.Restrictions.Filter.sets())
	for _, name := range sampleColumns() {
		s.Columns[name] = "raw"
	}
	for _, m := range body.Restrictions.Masks {
		s.Columns[sampleColumns()[m.FieldID-1]] = m.Action
	}
}

// rowsInAll keeps the rows whose region or tier is in each set that is not empty.
func rowsInAll(sets [][]string) []string {
	return slices.DeleteFunc(allSampleRows(), func(row string) bool {
		region, tier, _ := strings.Cut(row, "/")
		return slices.ContainsFunc(sets, func(set []string) bool {
			return len(set) > 0 && !slices.Contains(set, region) && !slices.Contains(set, tier)
		})
	})
}

// A claim is what explain or access prints of one caller and table.
type claim struct {
	Subject, Table, Delivery, Filter string
	Privileges                       []string
	Columns                          []struct{ Name, Sees string }
}

func (c claim) addTo(said sights) {
	if !slices.Contains(c.Privileges, "read") {
		return
	}
	var sets [][]string
	for condition := range strings.SplitSeq(c.Filter, " AND ") {
		sets = append(sets, strings.Split(condition, "'")[1:])
	}
	s := sight{Delivery: c.Delivery, Writes: slices.Contains(c.Privileges, "write"), Columns: map[string]string{}, Rows: rowsInAll(sets)}
	for _, column := range c.Columns[:len(sampleColumns())] {
		s.Columns[column.Name] = column.Sees
	}
	said[c.Subject+" "+c.Table] = s
}

func invokeJSON(t *testing.T, into any, args ...string) int {
	t.Helper()
	code, stdout, stderr := invoke(t, append(args, "--json")...)
	if err := json.Unmarshal([]byte(stdout), into); err != nil {
		t.Fatalf("%v: %v\n%s%s", args, err, stdout, stderr)
	}
	return code
}

func isSampleCaller(subject string) bool {
	return slices.Contains(sampleCallers(), strings.TrimPrefix(subject, "client:"))
}

// changesBetween lists what differs, in the form "SUBJECT TABLE WHAT".
func changesBetween(before, after sights) map[string]bool {
	changes, either := map[string]bool{}, maps.Clone(before)
	maps.Copy(either, after)
	for key := range either {
		was, is := before[key], after[key]
		both := was.Delivery != "" && is.Delivery != ""
		changes[key+" read"], changes[key+" write"] = !both, was.Writes != is.Writes
		changes[key+" region"], changes[key+" tier"] = !both, !both
		changes[key+" rows"], changes[key+" delivery"] = both && !slices.Equal(was.Rows, is.Rows), both && was.Delivery != is.Delivery
		for _, name := range sampleColumns() {
			changes[key+" "+name] = was.Columns[name] != is.Columns[name]
			changes[key+" "+name+" newly raw"] = was.Columns[name] != "raw" && is.Columns[name] == "raw"
		}
	}
	maps.DeleteFunc(changes, func(_ string, changed bool) bool { return !changed })
	return changes
}

func reportedChanges(t *testing.T, oldPath, newPath string) map[string]bool {
	t.Helper()
	var diff struct {
		Changes []struct{ Effect, Subject, Table, What, Column, Before, After string }
	}
	if code := invokeJSON(t, &diff, "policy", "diff", oldPath, newPath); code != min(len(diff.Changes), 1) {
		t.Errorf("%d changes gave the exit code %d", len(diff.Changes), code)
	}
	changes := map[string]bool{}
	for i, c := range diff.Changes {
		if c.Effect == "newly-raw" && i > 0 && diff.Changes[i-1].Effect != "newly-raw" {
			t.Errorf("%+v does not come first", c)
		}
		switch key := c.Subject + " " + c.Table + " "; {
		case !isSampleCaller(c.Subject):
		case c.What == "privileges":
			for _, privilege := range []string{"read", "write"} {
				changes[key+privilege] = strings.Contains(c.Before, privilege) != strings.Contains(c.After, privilege)
			}
		case c.What == "column":
			changes[key+c.Column] = true
			changes[key+c.Column+" newly raw"] = c.Effect == "newly-raw" && slices.Contains(sampleColumns(), c.Column)
		default:
			changes[key+c.What] = true
		}
	}
	maps.DeleteFunc(changes, func(_ string, changed bool) bool { return !changed })
	return changes
}

func TestReportsAgreeWithARunningGateway(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	random := rand.New(rand.NewPCG(6, 1))
	g := gatewaytest.Start(t, generatedConfig(random))
	writeSampleTables(t, g)
	previous, variety := observe(t, g), map[string]bool{}
	for round := range 12 {
		g.WriteFile("old.yaml", readFile(t, g.ConfigPath()))
		text := generatedConfig(random)
		g.Reload(text)
		seen := observe(t, g)

		explained, listed := sights{}, sights{}
		for _, id := range sampleCallers() {
			for _, name := range sampleTables() {
				var c claim
				invokeJSON(t, &c, "explain", "--config", g.ConfigPath(), "--as", "client:"+id, "wh."+name)
				c.addTo(explained)
			}
		}
		var access struct{ Readers []claim }
		invokeJSON(t, &access, "access", "--config", g.ConfigPath())
		for _, c := range access.Readers {
			if isSampleCaller(c.Subject) {
				c.addTo(listed)
			}
		}
		for command, diff := range map[string]string{
			"explain": cmp.Diff(seen, explained), "access": cmp.Diff(seen, listed),
			"policy diff": cmp.Diff(changesBetween(previous, seen), reportedChanges(t, filepath.Join(g.Dir, "old.yaml"), g.ConfigPath())),
		} {
			if diff != "" {
				t.Fatalf("round %d: the gateway (-) and %s (+) differ:\n%s\n%s", round, command, diff, text)
			}
		}
		for _, s := range seen {
			variety[s.Delivery], variety[fmt.Sprint(len(s.Rows), " rows")] = true, true
			variety[s.Columns["ssn"]], variety[s.Columns["email"]] = true, true
		}
		previous = seen
	}
	if len(variety) < 12 {
		t.Errorf("the generated policies gave only %v", variety)
	}
}
