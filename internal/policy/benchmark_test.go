package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// manyRules has `matching` masks and one grant and filter that bind an analyst on
// sales.crm.wide. Each of the others misses by subject, by resource or by classification.
func manyRules(b *testing.B, total, matching int) *policy.Policy {
	b.Helper()
	var grants, denies, masks, filters strings.Builder
	for i := range matching {
		fmt.Fprintf(&masks, "- {classification: pii.c%d, action: show-last-4, except: group:fraud}\n", i)
	}
	for i := range total - matching - 2 {
		miss := []string{"to: group:g%d, resource: sales", "to: group:analysts, resource: sales.crm.t%d", "to: everyone, resource: 'sales.team%d_*'"}[i%3]
		switch miss = fmt.Sprintf(miss, i); i % 5 {
		case 0:
			fmt.Fprintf(&grants, "- {%s, allow: read}\n", miss)
		case 1:
			fmt.Fprintf(&denies, "- {%s}\n", miss)
		case 2:
			fmt.Fprintf(&filters, "- {%s, where: c1 = 'x'}\n", miss)
		case 3:
			fmt.Fprintf(&masks, "- {%s, classification: pii, action: mask-alphanum}\n", miss)
		default:
			fmt.Fprintf(&masks, "- {classification: other.c%d, action: mask-alphanum}\n", i)
		}
	}
	return compile(b, fmt.Sprintf("grants:\n- {to: group:analysts, resource: sales, allow: read}\n%sdenies:\n%smasks:\n%srow_filters:\n- {where: c1 IN :regions}\n%s",
		&grants, &denies, &masks, &filters))
}

// BenchmarkDecideWideTable reads a table whose 1,000 columns are all classified and masked.
func BenchmarkDecideWideTable(b *testing.B) {
	for _, size := range []struct{ rules, matching int }{{100, 20}, {10_000, 20}, {10_000, 200}, {10_000, 1000}} {
		b.Run(fmt.Sprintf("rules=%d/matching=%d", size.rules, size.matching), func(b *testing.B) {
			columns, marks := make([]string, 1000), classes{}
			for i := range columns {
				columns[i], marks[i+1] = fmt.Sprintf("%d:c%[1]d", i+1), fmt.Sprint("pii.c", i%size.matching)
			}
			p := manyRules(b, size.rules, size.matching)
			request := policy.Request{
				Caller: member("analysts", "staff"), Privilege: model.Read, Resource: resource("sales.crm.wide"), Now: today(), Facts: facts(marks, flat(columns...)),
			}
			b.ReportAllocs()
			for b.Loop() {
				if d := p.Decide(request); len(d.Restrictions.Masks) != len(columns) || len(d.Rules) != size.matching+2 {
					b.Fatalf("%d masks by %d rules: %s", len(d.Restrictions.Masks), len(d.Rules), d.Reason)
				}
			}
		})
	}
}

func manyGrants(t testing.TB) (*policy.Policy, policy.Request) {
	t.Helper()
	var rules policy.Rules
	for i := range 10_000 {
		to := []string{"group:analysts", "everyone", fmt.Sprint("group:g", i)}[i%3]
		on := pattern(t, fmt.Sprintf([]string{"sales.crm.t%d", "sales.team%d_*"}[i%2], i))
		rules.Grants = append(rules.Grants, policy.Grant{Rule: policy.Rule{To: []string{to}, Resource: []policy.Pattern{on}}, Allow: []string{"read"}})
	}
	rules.Denies = parseRules(t, "p.yaml", "denies: [{classification: secret}, {to: group:contractors}]").Denies
	return compileRules(t, rules), policy.Request{Caller: member("analysts", "staff"), Privilege: model.Read, Resource: resource("sales.crm.t6000"), Now: today()}
}

func BenchmarkDecideByNames(b *testing.B) {
	p, request := manyGrants(b)
	b.ReportAllocs()
	for b.Loop() {
		if !p.Decide(request).Allowed {
			b.Fatal("refused")
		}
	}
}

func TestDecidingByNamesAllocatesNothing(t *testing.T) {
	p, request := manyGrants(t)
	if allocations := testing.AllocsPerRun(10, func() { p.Decide(request) }); allocations > 0 || !p.Decide(request).Allowed {
		t.Errorf("%v allocations", allocations)
	}
}
