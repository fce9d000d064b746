package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// maskEach has a mask for each action, on the classification of the same name.
func maskEach(t *testing.T) *policy.Policy {
	t.Helper()
	text := openToAll + "masks:\n"
	for _, action := range allActions() {
		text += fmt.Sprintf("  - {name: %s, classification: %[1]s, action: %[1]s}\n", action)
	}
	return compile(t, text)
}

func allActions() []string {
	return strings.Fields("mask-alphanum show-first-4 show-last-4 truncate-to-year truncate-to-month sha-256-global " +
		"sha-256-query-local keyed-hash replace-with-null mask-to-fixed-value")
}

func TestMasksOnOneColumn(t *testing.T) {
	p := maskEach(t)
	for _, test := range []struct{ kind, actions, want string }{
		{"string", "show-last-4", "1:show-last-4"},
		{"string", "show-last-4 mask-alphanum", "1:mask-alphanum"},
		{"string", "show-first-4 show-last-4", "1:mask-alphanum"},
		{"string", "show-first-4 show-last-4 mask-alphanum", "1:mask-alphanum"},
		{"string", "show-first-4 show-last-4 sha-256-global", "1:replace-with-null"},
		{"timestamptz_ns", "truncate-to-month truncate-to-year", "1:truncate-to-year"},
		{"long", "sha-256-global sha-256-query-local", "1:sha-256-query-local"},
		{"binary", "sha-256-global keyed-hash", "1:replace-with-null"},
		{"string!", "sha-256-global show-last-4", "1:mask-to-fixed-value"},
		{"string", "mask-to-fixed-value", "1:mask-to-fixed-value"},
		{"string", "mask-to-fixed-value show-last-4", "1:replace-with-null"},
		{"string!", "replace-with-null", "1:mask-to-fixed-value"},
		{"long", "show-last-4", "1:replace-with-null"},
		{"time", "truncate-to-year", "1:replace-with-null"},
		{"decimal(9,2)!", "keyed-hash", "1:mask-to-fixed-value"},
		{"geometry", "mask-to-fixed-value", "1:replace-with-null"},
		{"geometry!", "replace-with-null", "refused: its type has no fixed value"},
	} {
		table := facts(classes{1: test.actions}, flat("1:a:"+test.kind))
		t.Run(test.kind+" "+test.actions, func(t *testing.T) {
			expectOutcome(t, decide(p, member(), model.Read, "w.n.t", table), table, test.want)
		})
	}
}

const nested = `{"fields":[
 {"id":1,"name":"home","type":{"type":"struct","fields":[{"id":2,"name":"zip","type":"string"},{"id":3,"name":"at","type":"geometry","required":true}]}},
 {"id":4,"name":"phones","type":{"type":"list","element-id":5,"element":"string","element-required":true}},
 {"id":6,"name":"notes","required":true,"type":{"type":"map","key-id":7,"key":{"type":"struct","fields":[{"id":9,"name":"who","type":"string"}]},"value-id":8,"value":"string"}}]}`

func TestMasksOnNestedTypes(t *testing.T) {
	p := maskEach(t)
	for _, test := range []struct {
		classes classes
		want    string
	}{
		{classes{2: "show-last-4", 5: "show-last-4", 8: "keyed-hash"}, "2:show-last-4 5:show-last-4 8:keyed-hash"},
		{classes{1: "show-last-4", 2: "show-last-4"}, "1:replace-with-null"},
		{classes{1: "mask-to-fixed-value"}, "1:replace-with-null"},
		{classes{3: "replace-with-null"}, "1:replace-with-null"},
		{classes{4: "mask-to-fixed-value", 5: "show-last-4"}, "4:mask-to-fixed-value"},
		{classes{5: "replace-with-null"}, "5:mask-to-fixed-value"},
		{classes{7: "replace-with-null", 8: "show-last-4"}, "6:mask-to-fixed-value"},
		{classes{9: "show-last-4"}, "6:mask-to-fixed-value"},
		{classes{0: "show-last-4"}, ""},
	} {
		table := facts(test.classes, nested)
		expectOutcome(t, decide(p, member(), model.Read, "w.n.t", table), table, test.want)
	}
}

func TestAnExceptedClassificationExemptsOnlyItself(t *testing.T) {
	p := compile(t, openToAll+`masks:
  - {classification: pii.ssn, action: show-last-4}
  - {classification: pii, except_classifications: pii.ssn, action: mask-alphanum}`)
	table := facts(classes{1: "pii.ssn", 2: "pii.email", 3: "pii.email pii.ssn"}, flat("1:a", "2:b", "3:c"))
	expectOutcome(t, decide(p, member(), model.Read, "w.n.t", table), table, "1:show-last-4 2:mask-alphanum 3:mask-alphanum")
}

func TestDroppedFieldsAreHiddenOnlyInARestrictedTable(t *testing.T) {
	p, old, current := maskEach(t), flat("1:a", "2:b", "3:c:int!"), flat("1:a")
	for want, c := range map[string]classes{
		"": nil,
		"1:show-last-4 2:replace-with-null 3:mask-to-fixed-value": {1: "show-last-4"},
		"2:replace-with-null 3:mask-to-fixed-value":               {2: "show-last-4"},
	} {
		table := facts(c, old, current)
		expectOutcome(t, decide(p, member(), model.Read, "w.n.t", table), table, want)
	}
}

func TestDeliveryAndTheUpstreamsRestrictions(t *testing.T) {
	p := maskEach(t)
	const (
		local  = `{"required-column-projections":[{"field-id":1,"action":"sha-256-query-local"}]}`
		first4 = `{"required-column-projections":[{"field-id":1,"action":"show-first-4"}]}`
		notX   = `{"required-row-filter":{"type":"not-eq","left":{"type":"reference","id":1},"right":"x"}}`
	)
	for _, test := range []struct {
		ours, upstream string
		trusted        bool
		delivery       model.Delivery
		want           string
	}{
		{"", "", true, model.DeliverReal, ""},
		{"show-last-4", "", false, model.DeliverMasked, "1:show-last-4"},
		{"show-last-4", "", true, model.DeliverRestrictions, "1:show-last-4"},
		{"keyed-hash", "", true, model.DeliverMasked, "1:keyed-hash"},
		{"sha-256-query-local", "", false, model.DeliverMasked, "1:sha-256-query-local"},
		{"", local, true, model.DeliverRestrictions, "1:sha-256-query-local"},
		{"", local, false, model.DeliverMasked, "1:replace-with-null"},
		{"sha-256-global", local, false, model.DeliverMasked, "1:replace-with-null"},
		{"show-last-4", first4, true, model.DeliverRestrictions, "1:mask-alphanum"},
		{"", notX, false, model.DeliverMasked, "where (a IS NULL OR a <> 'x')"},
	} {
		table, caller := facts(classes{1: test.ours}, flat("1:a")), member()
		var err error
		if table.Upstream, err = policy.ParseReadRestrictions([]byte(test.upstream), table.Columns); err != nil {
			t.Fatal(err)
		}
		caller.Enforces = test.trusted
		d := decide(p, caller, model.Read, "w.n.t", table)
		if expectOutcome(t, d, table, test.want); d.Delivery != test.delivery {
			t.Errorf("%+v: delivered as %s", test, d.Delivery)
		}
		if test.upstream != "" && test.ours == "" {
			expectOutcome(t, decide(p, caller, model.Write, "w.n.t", table), table, "refused: the upstream catalog restricts")
		}
	}
}
