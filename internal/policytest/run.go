package policytest

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/policy/filter"
	"github.com/bergway/bergway/internal/report"
	"github.com/bergway/bergway/internal/yamlfile"
	"github.com/bergway/bergway/labels"
)

// A Result is one test, run as one subject. It passed if it has no failures.
type Result struct {
	Name     string         `json:"name"`
	Subject  string         `json:"subject"`
	At       model.Position `json:"at"`
	Failures []string       `json:"failures"`
}

// A Summary holds the results of any number of files.
type Summary struct {
	Passed  int      `json:"passed"`
	Failed  int      `json:"failed"`
	Results []Result `json:"results"`
}

// Run runs the tests in each file against cfg. It fails if a file is not valid.
func Run(cfg *config.Config, now time.Time, paths ...string) (*Summary, error) {
	subjects, err := report.NewSubjects(cfg)
	if err != nil {
		return nil, err
	}
	summary := &Summary{Results: []Result{}}
	var problems []model.Problem
	for _, path := range paths {
		s := &suite{cfg: cfg, subjects: subjects, summary: summary, tables: map[string]classified{}}
		s.run(path, now)
		problems = append(problems, s.problems...)
	}
	return summary, yamlfile.Join(problems)
}

// WriteText lists the failures, and counts the rest.
func (s *Summary) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, r := range s.Results {
		if len(r.Failures) > 0 {
			text.WriteString(report.Printable(fmt.Sprintf("FAIL %s:%d: %s (as %s)", r.At.File, r.At.Line, r.Name, r.Subject)) + "\n")
		}
		for _, failure := range r.Failures {
			text.WriteString("    " + report.Printable(failure) + "\n")
		}
	}
	_, err := fmt.Fprintf(w, "%s%d passed, %d failed\n", &text, s.Passed, s.Failed)
	return err
}

type classified struct {
	labels.Object
	Facts *policy.Facts
}

// A suite runs one file.
type suite struct {
	file
	source   *yamlfile.File
	cfg      *config.Config
	subjects *report.Subjects
	tables   map[string]classified
	summary  *Summary
	problems []model.Problem
}

func (s *suite) fault(at model.Position, format string, args ...any) {
	s.problems = append(s.problems, at.Problemf(format, args...))
}

func (s *suite) isSet(field any) bool {
	place, _ := s.source.Place(field)
	return place.Set
}

func (s *suite) run(path string, now time.Time) {
	var err error
	if s.source, err = yamlfile.Read(path, &s.file, yamlfile.Options{}); err != nil {
		s.problems = yamlfile.Problems(err)
		return
	}
	top := model.Position{File: path, Line: 1}
	switch s.problems = s.source.Problems; {
	case len(s.problems) > 0:
	case s.Version != formatVersion:
		s.fault(top, "begin the file with `version: %d`", formatVersion)
	case len(s.Tests) == 0:
		s.fault(top, "the file has no `tests`")
	default:
		s.classify(top)
	}
	if len(s.problems) > 0 {
		return
	}
	for i := range s.Tests {
		t := &s.Tests[i]
		s.test(t, cmp.Or(t.Now.Time, s.Now.Time, now))
	}
}

// classify gives the file's tables their classifications. Their labels count as those of
// a labels file, so that they apply whichever sources the upstream has.
func (s *suite) classify(top model.Position) {
	cfg := *s.cfg
	objects := map[string]labels.Object{}
	for name, t := range s.Tables {
		t = cmp.Or(t, &table{At: top})
		r, err := model.ParseTable(name)
		if err != nil {
			s.fault(t.At, "%v", err)
			continue
		}
		warehouse, ok := cfg.Warehouse(r.Warehouse)
		if !ok {
			s.fault(t.At, "the configuration has no warehouse %q", r.Warehouse)
			continue
		}
		built, pinned, err := t.build(r)
		if err != nil {
			s.problems = append(s.problems, yamlfile.Problems(err)...)
			continue
		}
		cfg.Labels.Tables = append(slices.Clip(cfg.Labels.Tables), pinned)
		objects[name] = labels.Object{Resource: r, Warehouse: warehouse, Upstream: warehouse.Upstream, Catalog: warehouse.Catalog, Table: built}
	}
	classifier, err := labels.New(&cfg, nil, nil)
	if err != nil {
		s.fault(top, "%v", err)
		return
	}
	for name, o := range objects {
		facts := &policy.Facts{Kind: o.Table.Kind, Columns: o.Table.Columns, Classified: classifier.Classify(o, nil)}
		s.tables[name] = classified{o, facts}
	}
}

func (s *suite) test(t *test, now time.Time) {
	table, ok := s.tables[t.Table]
	privilege := cmp.Or(t.Privilege, model.Read)
	known := []model.Privilege{model.List, model.Read, model.Write, model.Create, model.Drop, model.Manage}
	switch {
	case !ok:
		s.fault(t.At, "`table` must be one of this file's `tables`, and %q is not", t.Table)
		return
	case len(t.As) == 0 || !s.isSet(&t.Expect):
		s.fault(t.At, "a test needs `as` and `expect`")
		return
	case !slices.Contains(known, privilege):
		s.fault(t.At, "%q is not a privilege: use one of %v", privilege, known)
		return
	}
	for _, subject := range t.As {
		caller, err := s.subjects.Lookup(subject, s.Callers[subject])
		if err != nil {
			s.fault(t.At, "%v", err)
			continue
		}
		d := s.cfg.Policy.Decide(policy.Request{Caller: caller, Privilege: privilege, Resource: table.Resource, Now: now, Facts: table.Facts})
		switch {
		case !d.Allowed || privilege == model.List:
		case privilege != model.Read && table.Warehouse.ReadOnly:
			d = policy.Decision{Reason: "the warehouse is read-only"}
		case privilege == model.Read && access.Sidesteps(s.cfg.Policy, caller, table.Table, now):
			d = policy.Decision{Reason: "the view runs as another user, and a deny, mask or row filter binds the caller"}
		}
		failures := s.compare(&t.Expect, d, table.Facts, caller)
		if len(failures) == 0 {
			s.summary.Passed++
		} else {
			s.summary.Failed++
		}
		name := cmp.Or(t.Name, string(privilege)+" "+t.Table)
		s.summary.Results = append(s.summary.Results, Result{Name: name, Subject: subject, At: t.At, Failures: failures})
	}
}

func (s *suite) compare(want *expectation, d policy.Decision, facts *policy.Facts, caller *model.Caller) []string {
	failures := []string{}
	check := func(what, got, want string) {
		if got != want {
			failures = append(failures, fmt.Sprintf("%s: got %s, want %s", what, cmp.Or(got, "none"), cmp.Or(want, "none")))
		}
	}
	switch allowed := want.Allowed || !s.isSet(&want.Allowed); {
	case allowed && !d.Allowed:
		return []string{"refused: " + d.Reason}
	case !allowed && d.Allowed:
		return []string{"allowed by " + ruleNames(d.Rules) + ", and should be refused"}
	}
	if s.isSet(&want.Masks) {
		got := map[string]string{}
		for _, m := range d.Restrictions.Masks {
			got[facts.Columns.ByID[m.FieldID].Path] = string(m.Action)
		}
		named := maps.Clone(got)
		maps.Copy(named, want.Masks)
		for _, name := range slices.Sorted(maps.Keys(named)) {
			if f := fieldAt(facts, name); f == nil {
				failures = append(failures, "masks: the table has no column "+name)
			} else if m, ok := policy.MaskOf(d.Restrictions, f); ok {
				check("mask of "+name, string(m.Action), cmp.Or(want.Masks[name], report.Raw))
			} else {
				check("mask of "+name, report.Raw, cmp.Or(want.Masks[name], report.Raw))
			}
		}
	}
	if want.Rows != "" {
		check("rows", rowsText(d.Restrictions.Filter, facts), wantedRows(want.Rows, facts, caller))
	}
	if want.Delivery != "" {
		check("delivery", string(d.Delivery), want.Delivery)
	}
	if s.isSet(&want.Rules) {
		check("rules", ruleNames(d.Rules), sortedText(want.Rules))
	}
	if s.isSet(&want.Observed) {
		check("observed", ruleNames(d.Observed), sortedText(want.Observed))
	}
	for _, name := range slices.Sorted(maps.Keys(want.Classifications)) {
		if f := fieldAt(facts, name); f == nil {
			failures = append(failures, "classifications: the table has no column "+name)
		} else {
			check("classifications of "+name, sortedText(facts.Classified.Fields[f.ID].Classifications), sortedText(want.Classifications[name]))
		}
	}
	return failures
}

func fieldAt(facts *policy.Facts, path string) *model.Field {
	if i := slices.IndexFunc(facts.Columns.All, func(f *model.Field) bool { return f.Path == path }); i >= 0 {
		return facts.Columns.All[i]
	}
	return nil
}

// wantedRows binds the expected SQL as a rule's would be, so that its spelling does not matter.
func wantedRows(where string, facts *policy.Facts, caller *model.Caller) string {
	if where == "all" {
		return where
	}
	e, err := policy.BindFilter(where, facts, caller.Attributes)
	if err != nil {
		return fmt.Sprintf("a filter that is not valid (%v)", err)
	}
	return rowsText(e, facts)
}

func rowsText(e *model.Expr, facts *policy.Facts) string {
	if e == nil {
		return "all"
	}
	return filter.Format(e, facts.Columns)
}

func ruleNames(rules []policy.RuleRef) string {
	names := make([]string, len(rules))
	for i, r := range rules {
		names[i] = r.Name
	}
	return sortedText(names)
}

func sortedText(list []string) string { return strings.Join(slices.Sorted(slices.Values(list)), ", ") }
