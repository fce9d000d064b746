package blackbox

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

const maskedTableLocation = `"s3://bergway-masked/`

func TestAnOrdinaryViewGivesNothingOfItsTables(t *testing.T) {
	_, g := teamGateway(t)
	g.As("engineer").Post(dbPath+"/views", newView("v", `{"trino.run-as-invoker":"true"}`)).Expect(200)
	analyst := g.As("analyst")
	view := analyst.Get(dbPath+"/views/v", "X-Iceberg-Access-Delegation", "vended-credentials").Expect(200, "select * from t")
	view.Lacks("storage-credentials", "s3.access-key-id")
	// An engine says which view led it to the table. That earns the caller nothing.
	analyst.Get(tPath+"?referenced-by=db%1Fv").Expect(200, maskedTableLocation)
	g.As("trusted").Get(tPath+"?referenced-by=db%1Fv").Expect(200, "show-last-4")
	analyst.Get(dbPath + "/tables/v").Expect(404)
}

func TestAViewThatRunsAsSomeoneElse(t *testing.T) {
	s, g := teamGateway(t)
	const (
		owned   = dbPath + "/views/owned"
		asOwner = `{"trino.run-as-owner":"admin"}`
		newSQL  = `{"updates":[{"action":"add-view-version","view-version":{"version-id":2,"timestamp-ms":1700000000001,"schema-id":0,"summary":{},
			"default-namespace":["db"],"representations":[{"type":"sql","sql":"select ssn from t","dialect":"spark"}]}},
			{"action":"set-current-view-version","view-version-id":-1}]}`
	)
	engineer := g.As("engineer")
	engineer.Post(dbPath+"/views", newView("plain", "{}")).Expect(200)
	g.As("admin").Post(dbPath+"/views", newView("owned", asOwner)).Expect(200)

	before := changesAt(s)
	engineer.Post(dbPath+"/views", newView("mine", asOwner)).Expect(403, "manage")
	engineer.Post(dbPath+"/views/plain", `{"updates":[{"action":"set-properties","updates":`+asOwner+`}]}`).Expect(403, "manage")
	engineer.Post(owned, newSQL).Expect(403, "manage")
	if changesAt(s) != before {
		t.Error("a refused change reached the upstream")
	}
	engineer.Post(dbPath+"/views/plain", newSQL).Expect(200)
	g.As("admin").Post(owned, newSQL).Expect(200)

	engineer.Get(owned).Expect(200)
	g.As("analyst").Get(owned).Expect(403, "runs as another user").Lacks("select")
	g.As("trusted").Get(owned).Expect(403)
	for rule, status := range map[string]int{
		"row_filters: {resource: wh.other, where: a = 1}":                403,
		"denies: {resource: wh.other}":                                   403,
		"row_filters: {resource: wh.other, where: a = 1, mode: observe}": 200,
	} {
		g.Reload(over(s) + teamPolicy + "  " + rule)
		engineer.Get(owned).Expect(status)
	}
}

func TestObserveRecordsAndThenEnforces(t *testing.T) {
	s, g := teamGateway(t)
	trial := over(s) + teamPolicy + `    - {name: trial-mask, classification: pii, action: replace-with-null, to: client:engineer, mode: observe}
  denies: {name: trial-deny, to: client:analyst, classification: pii, mode: observe}
  row_filters: {name: trial-filter, to: client:engineer, where: id > 1, mode: observe}`
	g.Reload(trial)
	for caller, want := range map[string][]string{"engineer": {"trial-filter", "trial-mask"}, "analyst": {"trial-deny"}, "admin": nil} {
		if got := g.Record(g.As(caller).Get(tPath).Expect(200)); !slices.Equal(got.Observed, want) {
			t.Errorf("%s: the audit observed %v", caller, got.Observed)
		}
	}
	g.As("engineer").Get(tPath).Lacks(maskedTableLocation, "trial")
	if got := g.Record(g.As("engineer").Post(tPath, setting("a", "b")).Expect(200)); len(got.Observed) != 2 {
		t.Errorf("a commit observed %v", got.Observed)
	}

	g.Reload(strings.ReplaceAll(trial, "mode: observe", "mode: enforce"))
	g.As("engineer").Get(tPath).Expect(200, maskedTableLocation)
	g.As("engineer").Post(tPath, setting("a", "c")).Expect(403, "trial-filter")
	g.As("analyst").Get(tPath).Expect(403, "trial-deny")
}

func TestAnUpstreamsRestrictionsBindEveryCaller(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", ssnLabel(), "id:long", "ssn")
	s.AddTable("db.odd", nil, "id:long")
	const theirs = `{"type":"not-eq","left":{"type":"reference","id":1},"right":{"type":"literal","value":9007199254740993}}`
	s.SetMember("db.t", "read-restrictions", `{"required-column-projections":[{"field-id":2,"action":"show-first-4"}],"required-row-filter":`+theirs+`}`)
	s.SetMember("db.odd", "read-restrictions", `{"required-column-projections":[{"field-id":1,"action":"shuffle"}]}`)
	g := gatewaytest.Start(t, over(s)+teamPolicy+"  row_filters: {to: group:analysts, resource: wh.db.t, where: ssn IS NULL}")

	var want any
	decoder := json.NewDecoder(strings.NewReader(`{"required-column-projections":[{"field-id":2,"action":"mask-alphanum"}],
		"required-row-filter":{"type":"and","left":` + theirs + `,"right":{"type":"is-null","child":{"type":"reference","id":2}}}}`))
	if decoder.UseNumber(); decoder.Decode(&want) != nil {
		t.Fatal("the expected JSON is not valid")
	}
	if diff := cmp.Diff(want, g.As("trusted").Get(tPath).Expect(200).At("read-restrictions")); diff != "" {
		t.Error(diff)
	}
	admin := g.As("admin")
	admin.Get(tPath).Expect(200, maskedTableLocation).Lacks("read-restrictions")
	admin.Post(tPath, setting("a", "b")).Expect(403, "the upstream catalog restricts")
	admin.Get(dbPath+"/tables/odd").Expect(502, "read-restrictions").Lacks("metadata-location")
}

func TestAttributesStayValuesAndAMissingOneRefuses(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long", "team")
	g := gatewaytest.Start(t, over(s)+`
auth:
  clients: [{id: odd, secret: odd-secret, attributes: {team: "x' OR 1=1"}}, {id: bare, secret: bare-secret}]
  engines: [{name: careful, client: odd, enforces_restrictions: true}]
policy:
  grants: {to: everyone, resource: wh, allow: read}
  row_filters: {name: own-team, where: "team = :team"}`)
	if got := g.As("odd").Get(tPath).Expect(200).Text("read-restrictions", "required-row-filter", "right", "right", "value"); got != "x' OR 1=1" {
		t.Errorf("the filter compares with %q", got)
	}
	g.As("bare").Get(tPath).Expect(403, "own-team", "no attribute")
}
