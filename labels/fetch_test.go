package labels_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/labels"
	"github.com/bergway/bergway/test/standin"
	"github.com/bergway/bergway/upstream"
)

// A rig is a classifier in front of a stand-in whose table db.t has the columns id, SSN and a/b.
type rig struct {
	*labels.Classifier
	t      *testing.T
	server *standin.Server
	tags   *standin.Tags
}

type api struct {
	flavour standin.Flavour
	source  standin.Settings
}

func apis() map[string]api {
	return map[string]api{
		"unity":      {flavour: standin.Unity},
		"unity-sql":  {standin.Unity, standin.Settings{"sql_warehouse_id": standin.SQLWarehouse}},
		"glue":       {flavour: standin.Glue},
		"s3tables":   {flavour: standin.S3Tables},
		"gravitino":  {flavour: standin.Gravitino},
		"lakekeeper": {flavour: standin.Lakekeeper},
		"snowflake":  {flavour: standin.Horizon},
	}
}

func forEachAPI(t *testing.T, test func(t *testing.T, a api)) {
	for name, a := range apis() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, a)
		})
	}
}

// newRig takes more of the configuration's top level, and the upstream's timeout.
func newRig(t *testing.T, a api, more, timeout string) *rig {
	t.Helper()
	r := &rig{t: t, server: standin.Start(t, a.flavour)}
	r.tags = standin.ServeTags(r.server)
	r.server.AddTable("db.t", nil, "id", "SSN", "a/b")
	source := r.tags.Source()
	maps.Copy(source, a.source)
	cfg := load(t, fmt.Sprintf("upstreams: {u: %v}\nwarehouses: {sales: %v}\n%s",
		r.server.Upstream().With("label_sources", source).With("timeout", timeout), r.server.Warehouse("u"), more))
	u, err := upstream.Open(cfg.Upstreams["u"], upstream.Options{})
	r.must(err)
	t.Cleanup(func() { _ = u.Close() })
	c, err := cache.New(cache.Options{})
	r.must(err)
	t.Cleanup(c.Close)
	r.Classifier, err = labels.New(cfg, map[string]*upstream.Upstream{"u": u}, c)
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) object(name string) labels.Object {
	r.t.Helper()
	stored, _ := r.server.Table("db." + name)
	table, err := model.ParseTableResult(model.KindTable, fmt.Appendf(nil, `{"metadata-location":%q,"metadata":%s}`, stored.MetadataLocation, stored.Metadata))
	r.must(err)
	return labels.Object{
		Resource: model.Resource{Warehouse: "sales", Namespace: []string{"db"}, Name: name},
		Upstream: "u", Catalog: r.server.Name, Table: table,
	}
}

func (r *rig) fetch(o labels.Object) *labels.Tags {
	r.t.Helper()
	tags, err := r.Fetch(r.t.Context(), o)
	r.must(err)
	return tags
}

// read gives Snowflake's keys without their database and schema.
func (r *rig) read(o labels.Object, tags *labels.Tags) marked {
	got := labelsOf(r.Classify(o, tags))
	for id, text := range got {
		got[id] = strings.ReplaceAll(text, "ANALYTICS.PUBLIC.", "")
	}
	return got
}

// intercept applies f to calls of the tag API only.
func (r *rig) intercept(f standin.Interceptor) { r.server.On("", f) }

func (r *rig) tagAll() {
	r.tags.OnNamespace("db", "zone", "eu")
	r.tags.OnTable("db.t", "tier", "gold")
	for _, key := range []string{"a", "b", "c", "d"} { // more than two pages
		r.tags.OnColumn("db.t", "SSN", key, "1")
	}
	r.tags.OnColumn("db.t", "SSN", "pii", "ssn")
	r.tags.OnColumn("db.t", "a/b", "marker", "")
}

func TestTagsOfEveryLevel(t *testing.T) {
	forEachAPI(t, func(t *testing.T, a api) {
		r := newRig(t, a, "", "1m")
		r.server.AddTable("db.it's\"bare", nil, "id")
		equal(t, r.read(r.object("it's\"bare"), r.fetch(r.object("it's\"bare"))), marked{})

		r.tagAll()
		want := marked{0: "tier=gold zone=eu", 2: "a=1 b=1 c=1 d=1 pii=ssn", 3: "marker"}
		if r.tags.OnCatalog("org", "acme"); a.flavour != standin.Glue && a.flavour != standin.S3Tables {
			want[0] = "org=acme " + want[0]
		}
		equal(t, r.read(r.object("t"), r.fetch(r.object("t"))), want)
	})
}

func TestNewTableHasInheritedTags(t *testing.T) {
	forEachAPI(t, func(t *testing.T, a api) {
		r := newRig(t, a, "", "1m")
		r.tagAll()
		o := r.object("t")
		o.Resource.Name, o.Table.UUID = "new", "0e4b4c1a-0000-4000-8000-000000000000"
		r.wantUnavailable(o)

		o.Table.MetadataLocation = ""
		r.wantUnavailable(o)
		o.Table.Metadata, o.Table.UUID = nil, ""
		equal(t, r.read(o, r.fetch(o)), marked{0: "zone=eu"})

		// A reply that only lacks its location must not pass for a new table.
		o = r.object("t")
		o.Table.MetadataLocation = ""
		equal(t, r.read(o, r.fetch(o))[3], "marker")
	})
}

func TestViewsHaveTags(t *testing.T) {
	for _, name := range []string{"gravitino", "lakekeeper"} {
		r := newRig(t, apis()[name], "", "1m")
		r.server.SeedView("db.v", `{"metadata":{"format-version":1,"view-uuid":"v-1","schemas":[`+schema(0, "1:a")+`]}}`)
		r.tags.OnTable("db.v", "tier", "gold")
		o := r.object("v")
		o.Table.Kind = model.KindView
		equal(t, r.read(o, r.fetch(o)), marked{0: "tier=gold"})
	}
}

func (r *rig) wantUnavailable(o labels.Object) {
	r.t.Helper()
	tags, err := r.Fetch(r.t.Context(), o)
	if model.StatusOf(err) != http.StatusServiceUnavailable || tags != nil {
		r.t.Fatalf("got the labels %v and the error %v, want a 503", r.read(o, tags), err)
	}
	if strings.Contains(model.AsError(err).Message, "127.0.0.1") || strings.Contains(err.Error(), "s3cret") {
		r.t.Errorf("the error tells too much: %v", err)
	}
}

// cut sends the first half of the real reply as if it were whole.
func cut(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
	reply := httptest.NewRecorder()
	serve(reply)
	_, _ = w.Write(reply.Body.Bytes()[:reply.Body.Len()/2])
}

// Each of the calls for one table in turn gets each bad reply, the others good ones.
func TestNoBadReplyPassesForNoTags(t *testing.T) {
	const html = "<html><body>Please log in</body></html>"
	faults := map[string]standin.Interceptor{
		"403":            standin.Answer(http.StatusForbidden, `{"error_code":"PERMISSION_DENIED","message":"`+standin.GatewaySecret+`"}`),
		"404":            standin.Answer(http.StatusNotFound, `{}`),
		"redirect":       standin.Answer(http.StatusSeeOther, "", "Location", "/login"),
		"HTML":           standin.Answer(http.StatusOK, html),
		"no body":        standin.Answer(http.StatusOK, ""),
		"no content":     standin.Answer(http.StatusNoContent, ""),
		"null":           standin.Answer(http.StatusOK, "null"),
		"error in a 200": standin.Answer(http.StatusOK, `{"Output":{"__type":"com.amazon.coral.service#UnknownOperationException"},"Version":"1.0"}`),
		"wrong shape":    standin.Answer(http.StatusOK, `{"tag_assignments":7,"tags":7,"columns":7,"LFTagsOnTable":7,"status":7,"data":7,"data_array":7}`),
		"half a reply":   cut,
	}
	forEachAPI(t, func(t *testing.T, a api) {
		r := newRig(t, a, "labels: {ttl: 0s}", "1m")
		r.tagAll()
		o := r.object("t")
		r.fetch(o)
		calls := map[string]bool{}
		for _, request := range r.server.Requests("") {
			calls[callName(request)] = true
		}
		if len(calls) < 2 {
			t.Fatalf("the calls were %v", calls)
		}
		for name, fault := range faults {
			for call := range calls {
				r.intercept(func(w http.ResponseWriter, request *standin.Request, serve func(http.ResponseWriter)) {
					if callName(request) == call {
						fault(w, request, serve)
					} else {
						serve(w)
					}
				})
				t.Log(name, "for", call)
				r.wantUnavailable(o)
			}
		}
	})
}

// callName is the same for the same call of two statements.
func callName(r *standin.Request) string {
	before, after, found := strings.Cut(r.Path, "/statements/")
	if found {
		after = "ID" + strings.TrimLeft(after, "0123456789")
	}
	return before + after + "?" + r.RawQuery + string(r.Body)
}

func TestIncompleteAnswersFail(t *testing.T) {
	const succeeded = `{"statement_id":"1","status":{"state":"SUCCEEDED"},"result":{"data_array":[["seen","","",""]%s]},"manifest":%s}`
	for _, c := range []struct{ api, reply string }{
		{"unity", `{"next_page_token":"again"}`},
		{"unity", `{"tag_assignments":[{"key":"pii"}]}`},
		{"unity-sql", `{}`},
		{"unity-sql", `{"status":{"state":"FAILED"}}`},
		{"unity-sql", `{"status":{"state":"SUCCEEDED"},"manifest":{"total_row_count":0},"result":{}}`},
		{"unity-sql", fmt.Sprintf(succeeded, "", `{"total_row_count":2}`)},
		{"unity-sql", fmt.Sprintf(succeeded, "", `{"total_row_count":1,"truncated":true}`)},
		{"unity-sql", fmt.Sprintf(succeeded, `,["column","ssn_renamed","pii","ssn"]`, `{"total_row_count":2}`)},
		{"glue", `{"LFTagsOnColumns":[{"LFTags":[{"TagKey":"pii","TagValues":["ssn"]}]}]}`},
		{"gravitino", `{}`},
		{"gravitino", `{"code":1002,"tags":[]}`},
		{"lakekeeper", `{}`},
		{"lakekeeper", `{"tags":[],"columns":[{"tags":[{"name":"pii"}]}]}`},
		{"snowflake", `{}`},
		{"snowflake", `{"statementHandle":"1","resultSetMetaData":{"numRows":1},"data":[]}`},
	} {
		t.Run(c.api+c.reply, func(t *testing.T) {
			r := newRig(t, apis()[c.api], "", "1m")
			r.intercept(standin.Answer(http.StatusOK, c.reply))
			r.wantUnavailable(r.object("t"))
		})
	}
}

func TestOutages(t *testing.T) {
	forEachAPI(t, func(t *testing.T, a api) {
		r := newRig(t, a, "", "150ms")
		for _, fault := range []standin.Interceptor{standin.Hang, standin.Reset, r.server.Throttle, standin.Answer(http.StatusBadGateway, "<html>")} {
			r.intercept(fault)
			r.wantUnavailable(r.object("t"))
		}
	})
}

func TestBriefTroubleIsRiddenOut(t *testing.T) {
	forEachAPI(t, func(t *testing.T, a api) {
		r := newRig(t, a, "labels: {ttl: 0s}", "1m")
		r.tagAll()
		o := r.object("t")
		r.intercept(standin.Times(1, r.server.Throttle))
		equal(t, r.read(o, r.fetch(o))[3], "marker")
		r.server.ExpireLogins()
		equal(t, r.read(o, r.fetch(o))[3], "marker")
	})
}

func TestTagsHaveTheirOwnLifetime(t *testing.T) {
	r := newRig(t, apis()["glue"], "", "1m")
	first := r.fetch(r.object("t"))
	calls := r.tags.Calls()
	r.server.Commit("db.t", `{"requirements":[],"updates":[{"action":"set-properties","updates":{"a":"b"}}]}`)
	if r.fetch(r.object("t")) != first || r.tags.Calls() != calls {
		t.Error("a commit that kept the schema fetched the tags again")
	}

	for i, change := range []func(*labels.Object){
		func(o *labels.Object) { r.Forget(t.Context(), labels.Object{Resource: o.Resource, Upstream: "u"}) },
		func(o *labels.Object) { o.Table.UUID = "another" },
		func(o *labels.Object) { // the same id, as after the old schema was removed
			r.must(o.Table.SetSchemas([]model.Schema{{JSON: []byte(schema(0, "1:id", "2:SSN"))}}, 0))
		},
	} {
		r.tags.OnTable("db.t", "round", fmt.Sprint(i))
		o := r.object("t")
		change(&o)
		equal(t, r.read(o, r.fetch(o)), marked{0: fmt.Sprint("round=", i)})
	}
}

func TestStaleIfError(t *testing.T) {
	for stale, serves := range map[string]bool{"0s": false, "1h": true} {
		r := newRig(t, apis()["glue"], "labels: {ttl: 1ms, stale_if_error: "+stale+"}", "1m")
		r.tagAll()
		o := r.object("t")
		r.fetch(o)
		time.Sleep(2 * time.Millisecond) // at least the ttl
		r.intercept(standin.Answer(http.StatusForbidden, "{}"))
		if serves {
			equal(t, r.read(o, r.fetch(o))[3], "marker")
			r.Forget(t.Context(), o)
		}
		r.wantUnavailable(o)
	}
}

func TestConcurrencyIsBounded(t *testing.T) {
	r := newRig(t, api{standin.Unity, standin.Settings{"concurrency": 3}}, "", "1m")
	r.server.AddTable("db.wide", nil, numbered(40)...)
	var running, over atomic.Int64
	r.intercept(func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		if running.Add(1) > 3 {
			over.Add(1)
		}
		time.Sleep(time.Millisecond)
		running.Add(-1)
		serve(w)
	})
	r.fetch(r.object("wide"))
	equal(t, []int{int(over.Load()), r.tags.Calls()}, []int{0, 43})
}

func numbered(n int) []string {
	columns := make([]string, n)
	for i := range columns {
		columns[i] = fmt.Sprint("c", i)
	}
	return columns
}

func TestWhatSurvivesAChange(t *testing.T) {
	const all = "tier=gold zone=eu|a=1 b=1 c=1 d=1 pii=ssn"
	changeSchema := func(columns ...string) func(*rig, *labels.Object) {
		return func(r *rig, o *labels.Object) {
			r.must(o.Table.SetSchemas(append(o.Table.Schemas, model.Schema{ID: 1, JSON: []byte(schema(1, columns...))}), 1))
		}
	}
	for name, c := range map[string]struct {
		change                  func(*rig, *labels.Object)
		unity, glue, lakekeeper string
	}{
		"add a column":    {changeSchema("1:id", "2:SSN", "3:a/b", "4:new"), all, all, all},
		"drop a column":   {changeSchema("1:id"), "tier=gold zone=eu|", "tier=gold zone=eu|", "tier=gold zone=eu|"},
		"replace it":      {changeSchema("1:id", "4:SSN"), "tier=gold zone=eu|", "tier=gold zone=eu|", "tier=gold zone=eu|"},
		"rename a column": {changeSchema("1:id", "2:x"), "tier=gold zone=eu|", "tier=gold zone=eu|", all},
		"rename":          {func(_ *rig, o *labels.Object) { o.Resource.Name = "u" }, all, "zone=eu|", all},
		"move": {
			func(_ *rig, o *labels.Object) { o.Resource.Namespace = []string{"other"} },
			strings.Replace(all, " zone=eu", "", 1), "|", strings.Replace(all, " zone=eu", "", 1),
		},
	} {
		for a, want := range map[string]string{"unity": c.unity, "glue": c.glue, "lakekeeper": c.lakekeeper} {
			r := newRig(t, apis()[a], "", "1m")
			r.tagAll()
			before, after := r.object("t"), r.object("t")
			c.change(r, &after)
			if got := r.read(after, r.fetch(before).After(before, after)); got[0]+"|"+got[2] != want {
				t.Errorf("%s in %s leaves %v, want %s", name, a, got, want)
			}
		}
	}
}

func TestProbeNamesThePermission(t *testing.T) {
	r := newRig(t, apis()["glue"], "", "1m")
	r.tagAll()
	o := r.object("t")
	r.fetch(o)
	equal(t, r.Probe(t.Context(), o), []labels.Finding{{Source: "tags", Labels: 8}})

	r.intercept(standin.Answer(http.StatusForbidden, "{}", "X-Amzn-ErrorType", "AccessDeniedException:http://internal"))
	got := r.Probe(t.Context(), o)[0]
	if fmt.Sprint(got.Err) != "it answered 403 AccessDeniedException" || !strings.Contains(got.Advice, "lakeformation:GetResourceLFTags") {
		t.Errorf("got %+v", got)
	}
}
