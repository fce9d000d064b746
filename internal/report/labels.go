package report

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/labels"
)

const (
	// maxUnmapped and maxSuspects bound a scan's memory. What is beyond them is only counted.
	maxUnmapped = 10_000
	maxSuspects = 100_000
	// shownLines bounds each list in the text form.
	shownLines = 50
)

// A Scan says how well labels and rules cover the tables.
type Scan struct {
	Warehouses []Coverage `json:"warehouses"`
	// Unmapped has the labels that no rule maps, the most used first.
	Unmapped        []UnmappedLabel `json:"unmapped_labels"`
	UnmappedOmitted int             `json:"unmapped_omitted,omitempty"`
	// IdleLabelRules and IdleRules matched nothing that was scanned.
	IdleLabelRules []LabelRule      `json:"idle_label_rules"`
	IdleRules      []policy.RuleRef `json:"idle_policy_rules"`
	// Suspects look sensitive by name, and have no classification.
	Suspects        []Suspect `json:"sensitive_unclassified"`
	SuspectsOmitted int       `json:"sensitive_omitted,omitempty"`
	Gaps            Gaps      `json:"gaps"`
}

// Coverage counts one warehouse's tables and views, and the fields of their current schemas.
type Coverage struct {
	Warehouse         string `json:"warehouse"`
	Tables            int    `json:"tables"`
	ClassifiedTables  int    `json:"classified_tables"`
	Columns           int    `json:"columns"`
	LabelledColumns   int    `json:"labelled_columns"`
	ClassifiedColumns int    `json:"classified_columns"`
}

// An UnmappedLabel is a label with the number of its uses, and the first of them.
type UnmappedLabel struct {
	model.Label
	Uses    int    `json:"uses"`
	Example string `json:"example"`
}

// A Suspect is a column that probably needs a classification.
type Suspect struct {
	Table     string `json:"table"`
	Column    string `json:"column"`
	LooksLike string `json:"looks_like"`
}

// A LabelRule names one of the rules that classify.
type LabelRule struct {
	Name     string         `json:"name,omitempty"`
	At       model.Position `json:"at"`
	Preset   string         `json:"preset,omitempty"`
	Classify []string       `json:"classify"`

	source *config.LabelRule
}

func labelRuleOf(r *config.LabelRule) LabelRule {
	return LabelRule{Name: r.Name, At: r.At, Preset: r.Preset, Classify: r.Classify, source: r}
}

func (r LabelRule) place() string {
	if r.Preset != "" {
		return "preset " + r.Preset
	}
	return lineOf(r.At)
}

// A scanner adds up a scan one table at a time, and keeps no table.
type scanner struct {
	Scan
	hints          []hint
	unmapped       map[model.Label]*UnmappedLabel
	usedLabelRules map[*config.LabelRule]bool
	usedRules      map[policy.RuleRef]bool
}

type scanned struct {
	object *access.Object
	why    *labels.Explanation
	rules  []policy.RuleRef
}

// ScanLabels reads every table and view in scope.
func ScanLabels(ctx context.Context, service *access.Service, scope Scope) (*Scan, error) {
	cfg := service.Config()
	s := &scanner{
		Scan:  Scan{Warehouses: []Coverage{}, Unmapped: []UnmappedLabel{}, IdleLabelRules: []LabelRule{}, Suspects: []Suspect{}},
		hints: hints(), unmapped: map[model.Label]*UnmappedLabel{},
		usedLabelRules: map[*config.LabelRule]bool{}, usedRules: map[policy.RuleRef]bool{},
	}
	study := func(n name) (t scanned, err error) {
		if t.object, err = service.Describe(ctx, n.kind, n.Resource); err != nil {
			return t, err
		}
		traits, err := t.object.Target.Traits(ctx)
		if err != nil {
			return t, err
		}
		t.rules = cfg.Policy.Matching(policy.Standing{Resource: n.Resource, Facts: t.object.Facts}, traits.FoldsCase)
		t.why, err = explainLabels(ctx, service, t.object)
		return t, err
	}
	var err error
	if s.Gaps, err = survey(ctx, scope, []*access.Service{service}, study, s.add); err != nil {
		return nil, err
	}
	for label := range maps.Values(s.unmapped) {
		s.Unmapped = append(s.Unmapped, *label)
	}
	slices.SortFunc(s.Unmapped, func(a, b UnmappedLabel) int {
		return cmp.Or(b.Uses-a.Uses, cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value), cmp.Compare(a.Source, b.Source))
	})
	for i := range cfg.Labels.Rules {
		if r := &cfg.Labels.Rules[i]; r.Preset == "" && !s.usedLabelRules[r] {
			s.IdleLabelRules = append(s.IdleLabelRules, labelRuleOf(r))
		}
	}
	s.IdleRules = listOf(slices.DeleteFunc(cfg.Policy.Rules(), func(r policy.RuleRef) bool { return s.usedRules[r] }))
	return &s.Scan, nil
}

func (s *scanner) add(t scanned) error {
	r := t.object.Resource
	if last := len(s.Warehouses) - 1; last < 0 || s.Warehouses[last].Warehouse != r.Warehouse {
		s.Warehouses = append(s.Warehouses, Coverage{Warehouse: r.Warehouse})
	}
	s.cover(&s.Warehouses[len(s.Warehouses)-1], t.object)
	for _, rule := range t.rules {
		s.usedRules[rule] = true
	}
	for _, match := range t.why.Matches {
		s.usedLabelRules[match.Rule] = true
	}
	for _, placed := range t.why.Unmapped {
		switch known := s.unmapped[placed.Label]; {
		case known != nil:
			known.Uses++
		case len(s.unmapped) >= maxUnmapped:
			s.UnmappedOmitted++
		case placed.Field != nil:
			s.unmapped[placed.Label] = &UnmappedLabel{placed.Label, 1, r.String() + ", column " + placed.Field.Path}
		default:
			s.unmapped[placed.Label] = &UnmappedLabel{placed.Label, 1, r.String()}
		}
	}
	return nil
}

func (s *scanner) cover(c *Coverage, o *access.Object) {
	table, classified := o.Resource.String(), len(o.Classified.Table.Classifications) > 0
	for _, f := range o.Table.Columns.All {
		marks := o.Classified.Fields[f.ID]
		classified = classified || len(marks.Classifications) > 0
		if f.Current {
			c.Columns++
			c.LabelledColumns += min(len(marks.Labels), 1)
			c.ClassifiedColumns += min(len(marks.Classifications), 1)
		}
		// A view holds no data, and a dropped column still does.
		if o.Table.Kind == model.KindView || underClassification(o.Classified, f) {
			continue
		}
		switch what := looksLike(f, s.hints); {
		case what == "":
		case len(s.Suspects) >= maxSuspects:
			s.SuspectsOmitted++
		default:
			s.Suspects = append(s.Suspects, Suspect{table, Column{Name: f.Path, Dropped: !f.Current}.title(), what})
		}
	}
	c.Tables++
	if classified {
		c.ClassifiedTables++
	}
}

// underClassification reports whether a field, one that holds it, or the items of a list or map, are classified.
func underClassification(c *model.Classified, field *model.Field) bool {
	has := func(f *model.Field) bool { return len(c.Fields[f.ID].Classifications) > 0 }
	for f := field; f != nil; f = f.Parent {
		if has(f) {
			return true
		}
	}
	return field.Type != "struct" && slices.ContainsFunc(field.Children, has)
}

// WriteText writes the scan for a terminal.
func (s *Scan) WriteText(w io.Writer) error {
	p := newPage(w)
	p.row("WAREHOUSE", "TABLES", "CLASSIFIED", "COLUMNS", "LABELLED", "CLASSIFIED")
	for _, c := range s.Warehouses {
		p.row(c.Warehouse, strconv.Itoa(c.Tables), strconv.Itoa(c.ClassifiedTables),
			strconv.Itoa(c.Columns), strconv.Itoa(c.LabelledColumns), strconv.Itoa(c.ClassifiedColumns))
	}
	section := func(title string, listed, omitted int, row func(int)) {
		if listed == 0 {
			return
		}
		p.linef("")
		p.linef("%s", title)
		for i := range min(listed, shownLines) {
			row(i)
		}
		if more := max(listed-shownLines, 0) + omitted; more > 0 {
			p.linef("  and %d more; see --json", more)
		}
	}
	section("Columns that look sensitive and have no classification", len(s.Suspects), s.SuspectsOmitted, func(i int) {
		p.row("  "+s.Suspects[i].Table, s.Suspects[i].Column, s.Suspects[i].LooksLike)
	})
	section("Labels that no rule maps", len(s.Unmapped), s.UnmappedOmitted, func(i int) {
		u := s.Unmapped[i]
		p.row("  "+labelsText([]model.Label{u.Label}), count(u.Uses, "use"), "such as "+u.Example)
	})
	section("Rules that match nothing", len(s.IdleLabelRules)+len(s.IdleRules), 0, func(i int) {
		if i < len(s.IdleLabelRules) {
			r := s.IdleLabelRules[i]
			p.row("  label rule", cmp.Or(r.Name, "for "+joined(r.Classify)), r.place())
			return
		}
		r := s.IdleRules[i-len(s.IdleLabelRules)]
		p.row("  "+string(r.Kind), r.Name, lineOf(r.At))
	})
	return p.flush()
}

// ExportLabels writes the labels of every table and view in scope as a file for labels.files.
func ExportLabels(ctx context.Context, service *access.Service, scope Scope, w io.Writer) (Gaps, error) {
	file, err := labels.NewFileWriter(w)
	if err != nil {
		return nil, err
	}
	return survey(ctx, scope, []*access.Service{service},
		func(n name) (*access.Object, error) { return service.Describe(ctx, n.kind, n.Resource) },
		func(o *access.Object) error { return file.Add(labelled(o), o.Classified) })
}
