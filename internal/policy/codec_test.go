package policy_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

func codecColumns() *model.Columns {
	return facts(nil, flat("11:s", "12:n:long!", "13:at:timestamptz", "14:money:decimal(9,2)", "15:x:float", "16:day:date"), nested).Columns
}

func rowFilter(predicate string) string {
	return `{"required-row-filter":` + strings.NewReplacer("<", `{"type":"reference","id":`, ">", "}").Replace(predicate) + "}"
}

func projections(list string) string { return `{"required-column-projections":[` + list + "]}" }

func TestReadRestrictionsAreRewrittenInOneForm(t *testing.T) {
	for raw, want := range map[string]string{
		"null": "{}", "{}": "{}", `{"required-row-filter":null,"required-column-projections":[]}`: "{}",
		rowFilter("true"): "{}", rowFilter(`{"type":"true"}`): "{}", rowFilter(`{"type":"false"}`): rowFilter("false"),
		projections(`{"action":"show-last-4","field-id":11},{"field-id":2,"action":"mask-alphanum"}`): projections(
			`{"field-id":2,"action":"mask-alphanum"},{"field-id":11,"action":"show-last-4"}`),
		rowFilter(`{"type":"lt","left":9007199254740993,"right":<12>}`): rowFilter(
			`{"type":"gt","left":<12>,"right":{"type":"literal","value":9007199254740993}}`),
		rowFilter(`{"type":"not","child":{"type":"gt-eq","left":<13>,"right":{"type":"literal","data-type":"timestamptz","value":"2007-12-03T10:15:30+00:00"}}}`): rowFilter(
			`{"type":"not","child":{"type":"gt-eq","left":<13>,"right":{"type":"literal","value":"2007-12-03T10:15:30.000000+00:00"}}}`),
		rowFilter(`{"type":"or","left":{"type":"is-nan","child":<15>},"right":{"type":"not-in","child":<14>,"values":{"type":"literals","data-type":"decimal(3,1)","values":["1.5"]}}}`): rowFilter(
			`{"type":"or","left":{"type":"is-nan","child":<15>},"right":{"type":"not-in","child":<14>,"values":["1.50"]}}`),
	} {
		r, err := policy.ParseReadRestrictions([]byte(raw), codecColumns())
		if err != nil {
			t.Errorf("%s: %v", raw, err)
		} else if got, err := policy.MarshalReadRestrictions(r); err != nil || string(got) != want {
			t.Errorf("%s\n got %s, %v\nwant %s", raw, got, err, want)
		}
	}
}

func TestReadRestrictionsThatAreNotUnderstood(t *testing.T) {
	for raw, want := range map[string]string{
		`[]`: "not one JSON object", `{} {}`: "not one JSON object", `{"a":`: "not valid JSON",
		`{"required-aggregation":{}}`:                              "is not understood",
		`{"required-row-filter":false,"required-row-filter":true}`: "is repeated",
		rowFilter(strings.Repeat(`{"type":"not","child":`, 2000)):  "nest more than",

		projections(`{"field-id":11,"action":"keyed-hash"}`):                                             "not a known action",
		projections(`{"field-id":11,"action":"show-last-4","keep":2}`):                                   "nothing else",
		projections(`{"field-id":99,"action":"show-last-4"}`):                                            "no schema has",
		projections(`{"field-id":12,"action":"replace-with-null"}`):                                      "cannot be applied",
		projections(`{"field-id":9,"action":"show-last-4"}`):                                             "cannot be applied",
		projections(`{"field-id":2,"action":"show-last-4"},{"field-id":2,"action":"show-last-4"}`):       "more than one",
		projections(`{"field-id":2,"action":"show-last-4"},{"field-id":1,"action":"replace-with-null"}`): "more than one",

		rowFilter(`{"type":"matches","left":<11>,"right":"a"}`):                                        "not a known type",
		rowFilter(`{"type":"and","left":false}`):                                                       "not a known type",
		rowFilter(`{"type":"eq","term":"s","value":"a"}`):                                              "by its field id",
		rowFilter(`{"type":"eq","left":{"type":"apply","function":"lower","arguments":[]},"right":1}`): "by its field id",
		rowFilter(`{"type":"eq","left":<11>,"right":"a","collation":"ci"}`):                            "is not understood",
		rowFilter(`{"type":"eq","left":<11>,"right":<2>}`):                                             "something other than a value",
		rowFilter(`{"type":"eq","left":<11>,"right":null}`):                                            "something other than a value",
		rowFilter(`{"type":"eq","left":<12>,"right":1.5}`):                                             "something other than a value",
		rowFilter(`{"type":"eq","left":<15>,"right":"NaN"}`):                                           "something other than a value",
		rowFilter(`{"type":"eq","left":<16>,"right":19000}`):                                           "something other than a value",
		rowFilter(`{"type":"in","child":<11>}`):                                                        "no list of values",
		rowFilter(`{"type":"is-null","child":<5>}`):                                                    "inside a list",
		rowFilter(`{"type":"is-nan","child":<11>}`):                                                    "cannot test",
	} {
		_, err := policy.ParseReadRestrictions([]byte(raw), codecColumns())
		if model.StatusOf(err) != http.StatusBadGateway || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", raw, err, want)
		}
	}
}

func TestKeyedHashHasNoWireForm(t *testing.T) {
	keyed := model.Restrictions{Masks: []model.Mask{{FieldID: 1, Action: model.KeyedHash}}}
	if _, err := policy.MarshalReadRestrictions(keyed); err == nil {
		t.Error("keyed-hash was written")
	}
}

func TestCallersWithTheSameValuesGetTheSameFilter(t *testing.T) {
	p, table := compile(t, openToAll+"row_filters: {where: a IN :regions}"), facts(nil, flat("1:a"))
	written := func(regions ...string) string {
		caller := &model.Caller{Subject: "user:" + regions[0], Attributes: map[string][]string{"regions": regions}}
		raw, err := policy.MarshalReadRestrictions(decide(p, caller, model.Read, "w.n.t", table).Restrictions)
		if err != nil {
			t.Fatal(err)
		}
		return string(raw)
	}
	if written("EU", "UK") != written("UK", "EU", "UK") || written("EU", "UK") == written(`EU","UK`) {
		t.Error("the filters do not follow the set of values")
	}
}
