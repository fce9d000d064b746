package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

func TestPatterns(t *testing.T) {
	for _, test := range []struct {
		pattern, name string
		grant, deny   bool
	}{
		{"sales", "sales.a.b.t", true, true},
		{"sales.a.t", "sales.a.t2", false, false},
		{"sales.a.t", "sales.a.", false, false},
		{"sales.*.t", "sales.a.t", true, true},
		{"sales.*.t", "sales.a.b.t", false, false},
		{"s*s.a.*_v*", "sales.a.t_v2", true, true},
		{"sales.a.ab*ba", "sales.a.aba", false, false},
		{"sales.`a.b`", "sales.`a.b`.t", true, true},
		{"sales.`a.b`", "sales.a.b.t", false, false},
		{"sales.a.`t*`", "sales.a.tx", false, false},
		{"sales.a.`t*`", "sales.a.`t*`", true, true},
		{"sales.a.tx", "sales.a.`t*`", false, false},
		{"sales.a.`t``s `*", "sales.a.`t``s 1`", true, true},
		{"sales.HR", "sales.hr.t", false, true},
		{"sales.straße", "sales.STRASSE.t", false, true},
		{"sales.caf\u00e9", "sales.cafe\u0301.t", false, true},
		{"sales.cafe*", "sales.cafe\u0301.t", true, true},
	} {
		rule := `[{to: everyone, resource: "` + test.pattern + `"`
		if got := decide(compile(t, "grants: "+rule+", allow: read}]"), member(), model.Read, test.name, nil).Allowed; got != test.grant {
			t.Errorf("a grant on %s covers %s: %t", test.pattern, test.name, got)
		}
		if got := !decide(compile(t, openToAll+"denies: "+rule+"}]"), member(), model.Read, test.name, nil).Allowed; got != test.deny {
			t.Errorf("a deny on %s covers %s: %t", test.pattern, test.name, got)
		}
		if got := pattern(t, test.pattern).Covers(resource(test.name)); got != test.deny {
			t.Errorf("%s covers %s: %t", test.pattern, test.name, got)
		}
	}
	for _, bad := range []string{"", "a..b", "a.", "a.**", "a.`b", "a, b", "a.\x00*"} {
		if _, err := policy.ParsePattern(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestGrantsFoldCaseOnlyAsTheUpstreamDoes(t *testing.T) {
	p := compile(t, "grants: [{to: everyone, resource: sales.Kunden_É, allow: read}]")
	for name, want := range map[string]bool{"sales.kunden_é.t": true, "sales.\u212aunden_é.t": false, "sales.kunden_e\u0301.t": false} {
		request := policy.Request{Caller: member(), Privilege: model.Read, Resource: resource(name), FoldsCase: true}
		if got := p.Decide(request).Allowed; got != want {
			t.Errorf("%+q: %t", name, got)
		}
	}
}

func TestPrivileges(t *testing.T) {
	for allow, want := range map[string]string{
		"list": "list", "read": "list read", "write": "list read write", "create": "list create", "drop": "list drop",
		"manage": "list manage", "all": "list read write create drop manage",
	} {
		p := compile(t, "grants: [{to: everyone, resource: sales, allow: "+allow+"}]")
		var got []string
		for _, privilege := range strings.Fields("list read write create drop manage unknown") {
			if decide(p, member(), model.Privilege(privilege), "sales.a.t", nil).Allowed {
				got = append(got, privilege)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s allows %v, want %s", allow, got, want)
		}
	}
}

func TestAGrantShowsThePathToIt(t *testing.T) {
	p := compile(t, "grants: [{to: everyone, resource: sales.a.b.t, allow: drop}]")
	for name, want := range map[string]bool{
		"sales": true, "sales.a": true, "sales.a.b.": true, "sales.a.b.t": true,
		"sales.a.b": false, "sales.A": false, "sales.c": false, "sales.a.b.u": false, "other": false,
	} {
		if got := decide(p, member(), model.List, name, nil).Allowed; got != want {
			t.Errorf("list %s: %t", name, got)
		}
	}
	if decide(p, member(), model.Drop, "sales.a", nil).Allowed {
		t.Error("sight of a namespace lets it be dropped")
	}
}

func TestSubjects(t *testing.T) {
	unknown := &model.Caller{Subject: "user:ann", GroupsUnknown: true}
	for _, test := range []struct {
		audience    string
		caller      *model.Caller
		grant, deny bool
	}{
		{"to: user:ann", member(), true, true},
		{"to: client:ann", member(), false, false},
		{"to: user:Ann", member(), false, true},
		{"to: group:a", member("b", "a"), true, true},
		{"to: group:a", member("A"), false, true},
		{"to: group:a, except: user:ann", member("a"), false, false},
		{"to: everyone, except: group:a", member("A"), false, true},
		{"to: group:a", unknown, false, true},
		{"to: group:a, except: user:ann", unknown, false, false},
		{"to: everyone, except: group:a", unknown, false, true},
		{"to: everyone", unknown, true, true},
	} {
		grant := compile(t, "grants: [{resource: sales, allow: read, "+test.audience+"}]")
		deny := compile(t, openToAll+"denies: [{"+test.audience+"}]")
		granted, denied := decide(grant, test.caller, model.Read, "sales.a.t", nil).Allowed, !decide(deny, test.caller, model.Read, "sales.a.t", nil).Allowed
		if granted != test.grant || denied != test.deny || deny.Denies(test.caller, today()) != test.deny {
			t.Errorf("%s, for %+v: granted %t, denied %t", test.audience, test.caller, granted, denied)
		}
	}
}

func TestExpiry(t *testing.T) {
	p := compile(t, `
grants:
  - {name: short, to: everyone, resource: sales, allow: read, expires: 2027-02-01}
  - {name: long, to: everyone, resource: sales, allow: read, expires: 2027-03-01T01:00:00+01:00}
masks: [{name: m, classification: pii, action: show-last-4, expires: 2027-01-15}]`)
	table, day := facts(classes{1: "pii"}, flat("1:ssn")), func(month, day int) time.Time { return time.Date(2027, time.Month(month), day, 0, 0, 0, 0, time.UTC) }
	for _, test := range []struct {
		now, changes time.Time
		rules        string
	}{
		{day(1, 15).Add(-1), day(1, 15), "long m short"},
		{day(1, 15), day(2, 1), "long short"},
		{day(2, 1), day(3, 1), "long"},
		{day(3, 1), time.Time{}, ""},
	} {
		d := p.Decide(policy.Request{Caller: member(), Privilege: model.Read, Resource: resource("sales.a.t"), Now: test.now, Facts: table})
		if names(d.Rules) != test.rules || !d.Changes.Equal(test.changes) || d.Allowed != d.Until.Equal(day(3, 1)) || d.Allowed != (test.rules != "") {
			t.Errorf("at %s: %+v", test.now, d)
		}
		if got := p.Restricts(member(), test.now); got != strings.Contains(test.rules, "m") {
			t.Errorf("at %s, Restricts is %t", test.now, got)
		}
	}
	if got := p.Expired(day(2, 1)); len(got) != 2 {
		t.Errorf("expired: %v", got)
	}
}

func TestDenyByClassification(t *testing.T) {
	p := compile(t, openToAll+"denies: [{name: secrets, classification: secret, except_classifications: secret.stale, except: group:spies}]")
	if d := decide(p, member(), model.List, "sales.a.t", nil); !d.Allowed || !d.NeedsFacts {
		t.Errorf("by names: %+v", d)
	}
	if decide(p, member("spies"), model.List, "sales.a.t", nil).NeedsFacts || decide(p, member(), model.List, "sales.a", nil).NeedsFacts {
		t.Error("facts are asked for where they cannot matter")
	}
	view := facts(classes{1: "secret"}, flat("1:a"))
	view.Kind = model.KindView
	for f, want := range map[*policy.Facts]string{
		facts(classes{0: "secret"}, flat("1:a")):                       `refused: because of the deny "secrets"`,
		facts(classes{2: "secret.x"}, flat("1:a", "2:b"), flat("1:a")): "refused: secrets",
		facts(classes{1: "secret.stale secret.x"}, flat("1:a")):        "refused: secrets",
		facts(classes{1: "secret.stale.y secretive"}, flat("1:a")):     "",
		view: "refused: secrets",
	} {
		for _, privilege := range []model.Privilege{model.List, model.Read, model.Manage} {
			expectOutcome(t, decide(p, member(), privilege, "sales.a.t", f), f, want)
		}
	}
}

func TestARestrictedCallerCannotChangeTheTable(t *testing.T) {
	table := facts(classes{1: "pii"}, flat("1:ssn"))
	for _, rule := range []string{"masks: {name: r, classification: pii, action: show-last-4}", "row_filters: {name: r, where: ssn IS NULL}"} {
		p := compile(t, openToAll+rule)
		for _, privilege := range []model.Privilege{model.Write, model.Create, model.Drop} {
			expectOutcome(t, decide(p, member(), privilege, "sales.a.t", table), table, `refused: "r" restricts`)
		}
		view := *table
		view.Kind = model.KindView
		expectOutcome(t, decide(p, member(), model.Write, "sales.a.t", &view), table, "")
		expectOutcome(t, decide(p, member(), model.Manage, "sales.a.t", table), table, "")
	}
}

func TestObserveChangesNothingButTheRecord(t *testing.T) {
	p := compile(t, openToAll+`
denies: [{name: by-name, mode: observe}, {name: by-class, classification: pii, mode: observe}]
masks: [{name: mask, classification: pii, action: show-last-4, mode: observe}, {name: idle, classification: x, action: show-last-4, mode: observe}]
row_filters: {name: unbound, where: "nope = :nope", mode: observe}`)
	d := decide(p, member(), model.Write, "sales.a.t", facts(classes{1: "pii"}, flat("1:ssn")))
	if !d.Allowed || !d.Restrictions.None() || names(d.Rules) != "open" || names(d.Observed) != "by-class by-name mask unbound" || d.Exposed["pii"] != policy.Raw {
		t.Errorf("%+v", d)
	}
	if p.Restricts(member(), today()) || p.Denies(member(), today()) {
		t.Error("an observing rule counts as binding")
	}
}

func TestExposed(t *testing.T) {
	p := compile(t, openToAll+"masks: {classification: pii, action: replace-with-null}")
	table := facts(classes{0: "audited pii", 1: "pii both", 2: "both", 3: "pii.home", 4: "geo"}, flat("1:a", "2:b", "3:home:"+flat("4:zip")))
	want := map[string]string{"audited": "raw", "pii": "masked", "both": "raw", "pii.home": "masked", "geo": "masked"}
	if diff := cmp.Diff(want, decide(p, member(), model.Read, "sales.a.t", table).Exposed); diff != "" {
		t.Error(diff)
	}
}

func TestFilterColumns(t *testing.T) {
	for _, test := range []struct {
		name, where string
		table       *policy.Facts
		want        string
	}{
		{"by classification", "{GEO} IN :regions", facts(classes{2: "geo.region geo"}, flat("1:a", "2:zone")), "where zone IN ('EU')"},
		{"classified twice", "{geo} = 'x'", facts(classes{1: "geo", 2: "geo"}, flat("1:a", "2:b")), `refused: the row filter "f" cannot be applied: more than one`},
		{"only the table is classified", "{geo} = 'x'", facts(classes{0: "geo"}, flat("1:a")), "refused: no column classified geo"},
		{"in any case, nested", "HOME.zip = 'x'", facts(nil, flat("1:home:"+flat("2:Zip"))), "where home.Zip = 'x'"},
		{"renamed", "status = 'x'", facts(nil, flat("1:status"), flat("1:state")), "where state = 'x'"},
		{"name reused", "status = 'x'", facts(nil, flat("1:status"), flat("1:old", "2:status")), "refused: more than one column is or was"},
		{"dropped and added", "status IS NULL", facts(nil, flat("1:status"), flat("2:status")), "refused: (field 1, dropped)"},
		{"dropped", "status IS NULL", facts(nil, flat("1:status", "2:a"), flat("2:a")), "refused: has been dropped"},
		{"missing attribute", "a = :team", facts(nil, flat("1:a")), `refused: the row filter "f" cannot be applied: the caller has no attribute "team"`},
		{"open to this caller", "'EU' IN :regions OR a = 'x'", facts(nil, flat("1:a", "2:b"), flat("1:a")), ""},
		{"hides dropped fields", "a = 'x'", facts(nil, flat("1:a", "2:b", "3:c:int!"), flat("1:a")), "2:replace-with-null 3:mask-to-fixed-value where a = 'x'"},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := compile(t, openToAll+`row_filters: {name: f, where: "`+test.where+`"}`)
			expectOutcome(t, decide(p, member(), model.Read, "sales.a.t", test.table), test.table, test.want)
		})
	}
}

func TestUnknownAttributesKeepNoRows(t *testing.T) {
	table, anyone := facts(nil, flat("1:a")), &model.Caller{Subject: "everyone", AttributesUnknown: true}
	for where, want := range map[string]string{"a NOT IN :x": "where FALSE", "a = :x OR b = 1": "refused: no column"} {
		d := decide(compile(t, openToAll+"row_filters: {where: '"+where+"'}"), anyone, model.Read, "sales.a.t", table)
		if expectOutcome(t, d, table, want); d.NeedsAttributes != d.Allowed {
			t.Errorf("%s: %+v", where, d)
		}
	}
}

func TestIncludedRulesStayInTheirScope(t *testing.T) {
	central := parseRules(t, "p.yaml", openToAll+"masks: {name: central, classification: pii, action: show-last-4, except: group:fraud}")
	table := facts(classes{1: "pii", 2: "card"}, flat("1:ssn", "2:pan"))
	p := compileRules(t, withTeam(t, central, "masks: {classification: card, action: show-last-4}\nrow_filters: {resource: '*', where: pan <> ''}"))
	expectOutcome(t, decide(p, member(), model.Read, "sales.cards.t", table), table, "1:show-last-4 2:show-last-4 where pan <> ''")
	expectOutcome(t, decide(p, member(), model.Read, "sales.cards2.t", table), table, "1:show-last-4")

	probing := compileRules(t, withTeam(t, central, "row_filters: {name: probe, where: ssn LIKE '1%'}"))
	expectOutcome(t, decide(probing, member(), model.Read, "sales.cards.t", table), table, `refused: tests "ssn", which the mask "central" hides`)
	expectOutcome(t, decide(probing, member("fraud"), model.Read, "sales.cards.t", table), table, "where starts_with(ssn, '1')")

	for rule, want := range map[string]string{
		"grants: {to: everyone, resource: sales, allow: read}":           "outside this file's scope",
		"grants: {to: everyone, resource: '*', allow: read}":             "outside this file's scope",
		"grants: {to: everyone, resource: sales.cards*, allow: read}":    "outside this file's scope",
		"grants: {to: everyone, resource: sales.CARDS, allow: read}":     "outside this file's scope",
		"denies: {resource: [sales.cards.t, sales.hr]}":                  "outside this file's scope",
		"grants: {to: everyone, resource: sales.cards, allow: manage}":   "cannot grant manage",
		"grants: {to: everyone, resource: 'sales.cards.t*', allow: all}": "cannot grant manage",
	} {
		if _, _, err := policy.Compile(withTeam(t, policy.Rules{}, rule)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rule, err, want)
		}
	}
}

func TestLoosens(t *testing.T) {
	p := compile(t, `
denies: [{name: vault, resource: sales.vault, to: group:x}, {name: trial, resource: sales.a, mode: observe}, {name: past, resource: sales.a, expires: 2020-01-01}]
masks: {name: m, resource: [sales.a, sales.b], classification: pii, except_classifications: pii.public, action: show-last-4, except: group:x}
row_filters: {name: f, resource: sales.ledger, where: status = 'x'}`)
	one, two := flat("1:status"), flat("1:status", "2:b")
	for _, test := range []struct {
		from, to      string
		before, after *policy.Facts
		want          string
	}{
		{"sales.a.t", "sales.b.u", facts(classes{1: "pii"}, one), facts(classes{1: "pii.ssn", 2: "more"}, two), ""},
		{"sales.a.t", "sales.c.t", facts(nil, one), facts(nil, one), ""},
		{"sales.a.t", "sales.a.t", facts(classes{2: "pii"}, two), facts(classes{2: "pii"}, two, one), ""},
		{"sales.c.t", "sales.c.t", facts(classes{0: "audited"}, one), facts(nil, one), "the table would lose the classification audited"},
		{"sales.c.t", "sales.c.t", facts(classes{2: "pii"}, two), facts(nil, two, one), `the column "b" would lose the classification pii`},
		{"sales.a.t", "sales.a.t", facts(classes{2: "pii"}, two, one), facts(nil, one), `the mask "m" would no longer apply to the column "b"`},
		{"sales.a.t", "sales.a.t", facts(classes{1: "pii"}, one), facts(classes{1: "pii.public"}, one), `the mask "m"`},
		{"sales.a.t", "sales.c.t", facts(classes{1: "pii"}, one), facts(classes{1: "pii"}, one), `the mask "m"`},
		{"sales.vault.t", "sales.c.t", facts(nil, one), facts(nil, one), `the deny "vault" would no longer apply`},
		{"sales.ledger.t", "sales.c.t", facts(nil, one), facts(nil, one), `the row filter "f" would no longer apply`},
		{"sales.ledger.t", "sales.ledger.t", facts(nil, one), facts(nil, one, flat("1:state")), ""},
		{"sales.ledger.t", "sales.ledger.t", facts(nil, one), facts(nil, flat("2:status")), "no longer read the same column"},
		{"sales.ledger.t", "sales.ledger.t", facts(nil, one), facts(nil, one, flat("1:old", "2:status")), "no longer read the same column"},
		{"sales.ledger.t", "sales.ledger.t", facts(nil, one, flat("1:old", "2:status")), facts(nil, flat("1:old", "2:status")), "no longer read the same column"},
	} {
		what, loosens := p.Loosens(policy.Standing{Resource: resource(test.from), Facts: test.before}, policy.Standing{Resource: resource(test.to), Facts: test.after}, today())
		if loosens != (test.want != "") || !strings.Contains(what, test.want) {
			t.Errorf("%s to %s: got %q, want %q", test.from, test.to, what, test.want)
		}
	}
}
