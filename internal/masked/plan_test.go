package masked_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/planning"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

type plannedFile struct {
	Path    string `json:"file-path"`
	Content string
}

type plan struct {
	ID    string   `json:"plan-id"`
	More  []string `json:"plan-tasks"`
	Tasks []struct {
		File    plannedFile `json:"data-file"`
		Deletes []int       `json:"delete-file-references"`
	} `json:"file-scan-tasks"`
	Deletes []plannedFile `json:"delete-files"`
}

func planOf(reply *gatewaytest.Response) (p plan) {
	reply.Expect(200).Decode(&p)
	return p
}

func where(operator, column string, value any) object {
	return object{"filter": object{"type": operator, "term": column, "value": value}}
}

func (r *reader) planned(p plan) (rows []string) {
	for _, task := range p.Tasks {
		rows = append(rows, parquetRows(r.get(task.File.Path))...)
	}
	slices.Sort(rows)
	return rows
}

func TestPlanRewritesOnlyWhatItSelects(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.people("t", 60)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	ann, r := g.As("ann"), load(t, g, "ann", "t")

	reply := ann.Post(route("t")+"/plan", where("eq", "id", 42)).Lacks("s3.", "credentials")
	equal(t, "rows", r.planned(planOf(reply)), maskedPeople(41, 42, 43, 44))
	equal(t, "files read", w.dataRead(), 1)
	equal(t, "the audited snapshot", g.Record(reply).SnapshotIDs, []int64{snapshotID(1)})

	for _, filter := range []object{where("eq", "ssn", "123-45-0007"), {"filter": object{"type": "not", "child": where("lt", "ssn", "2")["filter"]}}} {
		equal(t, "files for a filter on a masked column", len(planOf(ann.Post(route("t")+"/plan", filter)).Tasks), 60)
	}
	equal(t, "files read", w.dataRead(), 59)

	s.commit("delete", files(s.positionDeletes(s.file(0), 0)))
	s.commit("append", files(s.data(nil, person(500))))
	equal(t, "rows with deletes", r.planned(planOf(ann.Post(route("t")+"/plan", where("lt", "id", 5)))), maskedPeople(2, 3, 4))
	since := object{"start-snapshot-id": snapshotID(1), "end-snapshot-id": snapshotID(3)}
	equal(t, "appended rows", r.planned(planOf(ann.Post(route("t")+"/plan", since))), maskedPeople(500))

	for body, reason := range map[string]string{
		`{"snapshot-id": 5}`: "no snapshot 5", `{"start-snapshot-id": 5}`: "end-snapshot-id", `{"filter": 5}`: "not a predicate",
		`{"filter": {"type": "is-null", "term": "nope"}}`: "nope", `{"snapshot-id": "x"}`: "wrong type",
		fmt.Sprintf(`{"start-snapshot-id": %d, "end-snapshot-id": %d}`, snapshotID(3), snapshotID(1)): "not an ancestor",
	} {
		ann.Post(route("t")+"/plan", body).Expect(400, reason)
	}
}

func TestPlanTellsNothingOfHiddenRows(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.newSource("t", 2, peopleFields, "")
	s.commit("append", files(s.data(nil, person(1), person(1000))))
	eu := gatewaytest.Start(t, w.config(usualPolicy)).As("eu")
	for _, guess := range []int{999, 1001} {
		equal(t, fmt.Sprint("files with an id over ", guess), len(planOf(eu.Post(route("t")+"/plan", where("gt", "id", guess))).Tasks), 0)
	}
}

// A masked file's bounds of long texts are cut short, so they cannot undo what the source's chose.
func TestPlanTellsNothingOfHiddenText(t *testing.T) {
	t.Parallel()
	const prefix = "https://example.org/"
	w := newWorld(t)
	s := w.newSource("t", 2, peopleFields+`, {"id":4,"name":"page","type":"string","required":false},
		{"id":5,"name":"shop","type":"string","required":false}`, `{"source-id":5,"field-id":1000,"name":"shop","transform":"identity"}`)
	visible, hidden, elsewhere := person(1), person(2), person(5)
	visible["page"], hidden["page"] = prefix+"a", prefix+"m"
	visible["shop"], hidden["shop"], elsewhere["shop"] = "north", "north", "south"
	s.commit("append", files(s.data(map[int]any{1000: "north"}, visible, hidden), s.data(map[int]any{1000: "south"}, elsewhere)))
	eu := gatewaytest.Start(t, w.config(usualPolicy)).As("eu")
	count := func(filter object) int { return len(planOf(eu.Post(route("t")+"/plan", filter)).Tasks) }

	equal(t, "files of one partition", count(where("eq", "shop", "north")), 1)
	equal(t, "files read", w.dataRead(), 1)
	equal(t, "files beyond the hidden value", count(where("gt", "page", prefix+"n")), count(where("gt", "page", prefix+"l")))
}

func TestPlanForTheUnrestricted(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.upstream = standin.Start(t, standin.Plain, standin.Without("planTableScan", "fetchPlanningResult", "cancelPlanning", "fetchScanTasks"))
	s := w.people("t", 3)
	byPosition, byValue := s.positionDeletes(s.file(0), 0), s.equalityDeletes(nil, 6)
	s.commit("delete", files(byPosition, byValue))
	engineer := gatewaytest.Start(t, w.config(usualPolicy)).As("engineer")

	p := planOf(engineer.Post(route("t")+"/plan", where("lt-eq", "id", 8)))
	equal(t, "the plan", fmt.Sprint(p.Tasks, p.Deletes), fmt.Sprintf("[{{%s data} [0]} {{%s data} [1]}] [{%s position-deletes} {%s equality-deletes}]",
		s.file(0).FilePath(), s.file(1).FilePath(), byPosition.FilePath(), byValue.FilePath()))
	w.dataRead()
	equal(t, "the plan again", planOf(engineer.Post(route("t")+"/plan", where("lt-eq", "id", 8))).Tasks, p.Tasks)
	equal(t, "storage read for a cached plan", len(w.reads), 0)
}

func TestPlanPagesAndIDs(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.upstream = standin.Start(t, standin.Plain, standin.Without("planTableScan", "fetchPlanningResult", "cancelPlanning", "fetchScanTasks"))
	w.people("other", 1)
	s := w.newSource("t", 2, peopleFields, "")
	var many []iceberg.DataFile
	for range 1001 {
		many = append(many, must(iceberg.NewDataFileBuilder(s.spec, iceberg.EntryContentData, s.newPath("data", "parquet"), iceberg.ParquetFile, nil, nil, nil, 1, 1)).Build())
	}
	s.commit("append", many)
	config := w.config(grants)
	g, replica := gatewaytest.Start(t, config), gatewaytest.Start(t, config)
	ann := g.As("ann")
	p := planOf(ann.Post(route("t")+"/plan", "{}"))
	s.commit("append", files(s.data(nil, person(1))))
	task, poll := object{"plan-task": p.More[0]}, route("t")+"/plan/"+p.ID
	rest := planOf(replica.As("ann").Post(route("t")+"/tasks", task))
	equal(t, "the pages", []int{len(p.Tasks), len(p.More), len(rest.Tasks)}, []int{1000, 1, 1})
	equal(t, "the last file", rest.Tasks[0].File.Path, many[1000].FilePath())

	g.As("bob").Get(poll).Expect(404, "NoSuchPlanIdException")
	g.As("bob").Do(http.MethodDelete, poll, nil).Expect(404)
	g.As("bob").Post(route("t")+"/tasks", task).Expect(404, "NoSuchPlanTaskException")
	ann.Get(route("other") + "/plan/" + p.ID).Expect(404)
	ann.Get(poll + "x").Expect(404)
	replica.Reload(w.config(usualPolicy))
	replica.As("ann").Post(route("t")+"/tasks", task).Expect(404).Lacks("raw-")

	ann.Do(http.MethodDelete, poll, nil).Expect(204)
	ann.Get(poll).Expect(200, "cancelled")
	ann.Post(route("t")+"/tasks", task).Expect(404, "cancelled")

	long := planOf(ann.Post(route("other")+"/plan", where("not-eq", "region", strings.Repeat("x", 20000))))
	if equal(t, "a plan with a long filter", len(planOf(ann.Get(route("other")+"/plan/"+long.ID)).Tasks), 1); len(long.ID) > 1000 {
		t.Errorf("its id has %d bytes", len(long.ID))
	}
}

func TestSlowPlanIsPolled(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.people("t", 1)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	svc, tables := beside(t, g)
	planner := planning.New(tables)
	defer planner.Close()
	caller := &model.Caller{Subject: "client:ann", Groups: []string{"analysts"}}
	submit := func() string {
		grant := must(svc.Authorize(t.Context(), caller, model.Read, model.KindTable, must(model.ParseTable("wh.db.t"))))
		_, release := w.stall(func(*http.Request) bool { return true })
		defer release()
		reply := must(planner.Submit(t.Context(), planning.Call{Service: svc, Grant: grant, Keys: must(svc.Config().Keys())}, []byte("{}"), time.Nanosecond))
		equal(t, "the status", reply.Members["status"], "submitted")
		return route("t") + "/plan/" + reply.Members["plan-id"].(string)
	}
	equal(t, "rows", load(t, g, "ann", "t").planned(planOf(g.As("ann").Get(submit()).Expect(200, "completed"))), maskedPeople(1, 2, 3, 4))

	broken := s.data(nil, person(5))
	w.put(broken.FilePath(), nil)
	s.commit("append", files(broken))
	unchecked(t, g, http.MethodGet, submit(), `is missing; the gateway's log names it","type":"InternalServerError"},"status":"failed"`)
	eventually(t, "the log names the missing file", func() bool { return strings.Contains(g.Logs(), "fetchPlanningResult") })
}

func TestPlanIsRelayed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 1)
	const task = `{"data-file":{"content":"data","file-path":"s3://from/upstream","file-format":"parquet","spec-id":0,"partition":[],` +
		`"file-size-in-bytes":9007199254740993,"record-count":1}}`
	w.upstream.SetScanTasks("db.t", "["+task+"]")
	w.upstream.SetCredentials(map[string]string{"s3.secret-access-key": "can-write"}, nil)
	w.upstream.Intercept(func(out http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
		r.Header.Set("X-Iceberg-Access-Delegation", "vended-credentials") // a catalog that vends unasked
		serve(out)
	})
	g := gatewaytest.Start(t, w.config(grants+strings.Replace(masks, "group:analysts", "client:ann", 1)))
	engineer := g.As("engineer")

	reply := engineer.Post(route("t")+"/plan", "{}", "X-Iceberg-Access-Delegation", "vended-credentials")
	p := planOf(reply.Expect(200, "s3://from/upstream", "9007199254740993", "storage-credentials").Lacks("can-write", `"plan-1"`, `"rest"`))
	engineer.Get(route("t")+"/plan/"+p.ID).Expect(200, "s3://from/upstream").Lacks("can-write")
	engineer.Post(route("t")+"/tasks", object{"plan-task": p.More[0]}).Expect(200)
	calls := w.upstream.Count("planTableScan", "fetchPlanningResult", "fetchScanTasks")
	g.As("bob").Get(route("t") + "/plan/" + p.ID).Expect(404)
	g.As("bob").Get(route("t") + "/plan/plan-1").Expect(404)
	g.As("bob").Post(route("t")+"/tasks", object{"plan-task": "rest"}).Expect(404)
	g.As("ann").Post(route("t")+"/plan", "{}").Expect(200, "bergway-masked")
	equal(t, "planning calls upstream", w.upstream.Count("planTableScan", "fetchPlanningResult", "fetchScanTasks"), calls)
	engineer.Do(http.MethodDelete, route("t")+"/plan/"+p.ID, nil).Expect(204)
}
