package labels

import (
	"slices"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// unmapped is the classification of a label with no rule, under `unmapped: classify`.
const unmapped = "unmapped"

// A rule is a label rule with its patterns parsed.
type rule struct {
	*config.LabelRule
	labels           []labelPattern
	columns, excepts []columnPattern
}

func (r *rule) governs(o Object) bool {
	covers := func(p policy.Pattern) bool { return p.Covers(o.Resource) }
	return (len(r.Upstream) == 0 || slices.Contains(r.Upstream, o.Upstream)) &&
		(len(r.Scope) == 0 || slices.ContainsFunc(r.Scope, covers)) &&
		(len(r.Resource) == 0 || slices.ContainsFunc(r.Resource, covers))
}

// fits reports whether a field meets the column conditions under any one of its spellings.
// So a rename neither sheds a rule nor gains an exception.
func (r *rule) fits(spellings []spelling) bool {
	for _, s := range spellings {
		if (len(r.columns) == 0 || anyMatches(r.columns, s)) && !anyMatches(r.excepts, s) {
			return true
		}
	}
	return len(r.columns)+len(r.excepts) == 0
}

// A ruleSet files each rule under what it needs most, so that a column is tried against
// only the rules with a wildcard and those that name it.
type ruleSet struct {
	byLabel    map[foldedLabel][]*rule
	byKey      map[string][]*rule
	byColumn   map[string][]*rule
	anyLabel   []*rule
	anyColumn  []*rule
	wholeTable []*rule
}

func newRuleSet(rules []config.LabelRule) *ruleSet {
	set := &ruleSet{byLabel: map[foldedLabel][]*rule{}, byKey: map[string][]*rule{}, byColumn: map[string][]*rule{}}
	for i := range rules {
		r := &rule{LabelRule: &rules[i], columns: newColumnPatterns(rules[i].Column), excepts: newColumnPatterns(rules[i].ExceptColumns)}
		for _, text := range r.Label {
			r.labels = append(r.labels, newLabelPattern(text))
		}
		set.add(r)
	}
	return set
}

func (s *ruleSet) add(r *rule) {
	switch {
	case slices.ContainsFunc(r.labels, func(p labelPattern) bool { return !p.key.isLiteral() }):
		s.anyLabel = append(s.anyLabel, r)
	case len(r.labels) > 0:
		for _, p := range r.labels {
			if label := (foldedLabel{p.key[0], p.value[0]}); p.value.isLiteral() {
				s.byLabel[label] = append(s.byLabel[label], r)
			} else {
				s.byKey[label.key] = append(s.byKey[label.key], r)
			}
		}
	case slices.ContainsFunc(r.columns, func(p columnPattern) bool { return !p.isLiteral() }):
		s.anyColumn = append(s.anyColumn, r)
	case len(r.columns) > 0:
		for _, p := range r.columns {
			s.byColumn[p.glob[0]] = append(s.byColumn[p.glob[0]], r)
		}
	default:
		s.wholeTable = append(s.wholeTable, r)
	}
}

// A pass applies the rules to one object.
type pass struct {
	set              *ruleSet
	object           Object
	classifyUnmapped bool
	why              *Explanation // may be nil

	anyLabel, anyColumn []*rule // those that govern the object
	byLabel             map[foldedLabel][]*rule
}

func (s *ruleSet) on(o Object, classifyUnmapped bool, why *Explanation) *pass {
	p := &pass{set: s, object: o, classifyUnmapped: classifyUnmapped, why: why, byLabel: map[foldedLabel][]*rule{}}
	p.anyLabel, p.anyColumn = p.governing(s.anyLabel), p.governing(s.anyColumn)
	return p
}

func (p *pass) governing(rules []*rule) []*rule {
	var kept []*rule
	for _, r := range rules {
		if r.governs(p.object) {
			kept = append(kept, r)
		}
	}
	return kept
}

// mark classifies a field or, if that is nil, the table.
func (p *pass) mark(field *model.Field, labels []model.Label) model.Marks {
	marks := model.Marks{Labels: sortedLabels(labels)}
	apply := func(rules []*rule, label model.Label) {
		for _, r := range rules {
			marks.Classifications = append(marks.Classifications, r.Classify...)
			if p.why != nil {
				p.why.Matches = append(p.why.Matches, Match{Placed{field, label}, r.LabelRule})
			}
		}
	}
	var spellings []spelling
	if field == nil {
		apply(p.governing(p.set.wholeTable), model.Label{})
	} else {
		spellings = spellingsOf(field)
		apply(p.rulesForColumn(spellings), model.Label{})
	}
	for _, label := range marks.Labels {
		rules := slices.DeleteFunc(slices.Clone(p.rulesForLabel(foldLabel(label))), func(r *rule) bool {
			return field == nil && len(r.columns) > 0 || field != nil && !r.fits(spellings)
		})
		// An included file only adds, so its rules silence neither a fallback nor `unmapped`.
		if slices.ContainsFunc(rules, func(r *rule) bool { return len(r.Scope) == 0 && !r.Fallback }) {
			rules = slices.DeleteFunc(rules, func(r *rule) bool { return r.Fallback })
		}
		apply(rules, label)
		if slices.ContainsFunc(rules, func(r *rule) bool { return len(r.Scope) == 0 }) {
			continue
		}
		if p.classifyUnmapped {
			marks.Classifications = append(marks.Classifications, unmapped)
		}
		if p.why != nil && (p.classifyUnmapped || len(rules) == 0) {
			p.why.Unmapped = append(p.why.Unmapped, Placed{field, label})
		}
	}
	slices.Sort(marks.Classifications)
	marks.Classifications = slices.Compact(marks.Classifications)
	return marks
}

func (p *pass) rulesForLabel(label foldedLabel) []*rule {
	rules, known := p.byLabel[label]
	if known {
		return rules
	}
	for _, candidates := range [][]*rule{p.governing(p.set.byLabel[label]), p.governing(p.set.byKey[label.key]), p.anyLabel} {
		for _, r := range candidates {
			if slices.ContainsFunc(r.labels, func(l labelPattern) bool { return l.matches(label) }) && !slices.Contains(rules, r) {
				rules = append(rules, r)
			}
		}
	}
	p.byLabel[label] = rules
	return rules
}

func (p *pass) rulesForColumn(spellings []spelling) []*rule {
	var rules []*rule
	consider := func(candidates []*rule) {
		for _, r := range candidates {
			if r.fits(spellings) && !slices.Contains(rules, r) {
				rules = append(rules, r)
			}
		}
	}
	consider(p.anyColumn)
	for _, s := range spellings {
		if consider(p.governing(p.set.byColumn[s.name])); s.path != s.name {
			consider(p.governing(p.set.byColumn[s.path]))
		}
	}
	return rules
}
