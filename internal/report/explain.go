package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/labels"
)

// An Explanation says what one caller gets of one table or view, and why.
type Explanation struct {
	Subject       string              `json:"subject"`
	Groups        []string            `json:"groups"`
	GroupsUnknown bool                `json:"groups_unknown,omitempty"`
	Attributes    map[string][]string `json:"attributes,omitempty"`
	Engine        string              `json:"engine,omitempty"`

	Table string     `json:"table"`
	Kind  model.Kind `json:"kind"`
	// Allowed and Reason are about reading.
	Allowed    bool              `json:"allowed"`
	Reason     string            `json:"reason,omitempty"`
	Privileges []model.Privilege `json:"privileges"`
	Until      time.Time         `json:"until,omitzero"`
	Delivery   model.Delivery    `json:"delivery,omitempty"`
	// Filter is SQL, with the caller's attributes bound if they are known.
	Filter string `json:"filter,omitempty"`
	// ReadRestrictions is what a trusted engine is sent.
	ReadRestrictions json.RawMessage `json:"read_restrictions,omitempty"`
	// UpstreamRestricts is set if the upstream sent read-restrictions of its own.
	UpstreamRestricts bool `json:"upstream_restricts,omitempty"`

	Labels          []model.Label     `json:"labels"`
	Classifications []string          `json:"classifications"`
	Columns         []ExplainedColumn `json:"columns"`
	Rules           []ExplainedRule   `json:"rules"`
	LabelRules      []LabelRuleUse    `json:"label_rules"`
}

// An ExplainedColumn adds to a column where its mask comes from.
type ExplainedColumn struct {
	Column
	Type   string        `json:"type"`
	Labels []model.Label `json:"labels"`
	// MaskedBy names the masks aimed at this very field, and Note says why the outcome
	// is not simply theirs.
	MaskedBy   []string `json:"masked_by,omitempty"`
	ObservedBy []string `json:"observed_by,omitempty"`
	Note       string   `json:"note,omitempty"`
}

// An ExplainedRule is a rule that decided, or that would have if it did not only observe.
type ExplainedRule struct {
	policy.RuleRef
	Where    string `json:"where,omitempty"`
	Observed bool   `json:"observed,omitempty"`
}

// A LabelRuleUse is one label rule with what it classified. "" stands for the table.
type LabelRuleUse struct {
	LabelRule
	Columns []string `json:"columns"`
}

// Explain reports what a caller gets when they load a table or a view.
func Explain(ctx context.Context, service *access.Service, caller *model.Caller, r model.Resource) (*Explanation, error) {
	o, err := find(ctx, service, r)
	if err != nil {
		return nil, err
	}
	v, err := judge(ctx, service, caller, o)
	if err != nil {
		return nil, err
	}
	why, err := explainLabels(ctx, service, o)
	if err != nil {
		return nil, err
	}
	e := &Explanation{
		Subject: caller.Subject, Groups: listOf(caller.Groups), GroupsUnknown: caller.GroupsUnknown,
		Attributes: caller.Attributes, Engine: caller.Engine,
		Table: r.String(), Kind: o.Table.Kind, Allowed: v.read.Allowed, Reason: v.read.Reason,
		Privileges: listOf(v.privileges), Until: v.read.Until, Delivery: v.read.Delivery, Filter: v.rowFilter(o),
		UpstreamRestricts: !o.Facts.Upstream.None(),
		Labels:            listOf(o.Classified.Table.Labels), Classifications: listOf(o.Classified.Table.Classifications),
		Columns: []ExplainedColumn{}, Rules: []ExplainedRule{}, LabelRules: labelRuleUses(why),
	}
	if e.Delivery == model.DeliverRestrictions && !v.read.NeedsAttributes {
		if e.ReadRestrictions, err = policy.MarshalReadRestrictions(v.read.Restrictions); err != nil {
			return nil, err
		}
	}
	for i, rule := range slices.Concat(v.read.Rules, v.read.Observed) {
		e.Rules = append(e.Rules, ExplainedRule{RuleRef: rule, Where: rule.Where, Observed: i >= len(v.read.Rules)})
	}
	for _, f := range o.Table.Columns.All {
		e.Columns = append(e.Columns, explainColumn(service.Config().Policy, v, o, f))
	}
	return e, nil
}

func explainColumn(p *policy.Policy, v verdict, o *access.Object, f *model.Field) ExplainedColumn {
	c := ExplainedColumn{Column: v.column(o, f), Type: f.Type, Labels: listOf(o.Classified.Fields[f.ID].Labels)}
	var asked []model.Action
	for _, rule := range p.MasksOn(o.Resource, o.Classified.Fields[f.ID].Classifications) {
		switch {
		case slices.Contains(v.read.Rules, rule.RuleRef):
			c.MaskedBy, asked = append(c.MaskedBy, rule.Name), append(asked, rule.Action)
		case slices.Contains(v.read.Observed, rule.RuleRef):
			c.ObservedBy = append(c.ObservedBy, rule.Name)
		}
	}
	mask, masked := policy.MaskOf(v.read.Restrictions, f)
	_, upstream := policy.MaskOf(o.Facts.Upstream, f)
	switch {
	case !masked:
	case mask.FieldID != f.ID:
		c.Note = "as part of " + o.Table.Columns.ByID[mask.FieldID].Path
	case upstream:
		c.Note = "the upstream masks it"
	case slices.Contains(asked, mask.Action):
	case !f.Current:
		c.Note = "only older schemas have it"
	case len(asked) == 0:
		c.Note = "it holds a masked key, or a field that cannot be masked alone"
	case len(asked) == 1:
		c.Note = string(asked[0]) + " does not fit it"
	default:
		c.Note = "in place of " + joined(asked)
	}
	return c
}

func labelRuleUses(why *labels.Explanation) []LabelRuleUse {
	uses := []LabelRuleUse{}
	for _, m := range why.Matches {
		i := slices.IndexFunc(uses, func(use LabelRuleUse) bool { return use.source == m.Rule })
		if i < 0 {
			i, uses = len(uses), append(uses, LabelRuleUse{LabelRule: labelRuleOf(m.Rule)})
		}
		column := ""
		if m.Field != nil {
			column = m.Field.Path
		}
		if !slices.Contains(uses[i].Columns, column) {
			uses[i].Columns = append(uses[i].Columns, column)
		}
	}
	return uses
}

// WriteText writes the explanation for a terminal.
func (e *Explanation) WriteText(w io.Writer) error {
	p := newPage(w)
	if e.Allowed {
		p.linef("%s may read %s", e.Subject, e.Table)
	} else {
		p.linef("Refused: %s", e.Reason)
	}
	p.linef("")
	e.writeSummary(p)

	p.linef("")
	p.row("COLUMN", "TYPE", "LABELS", "CLASSIFICATIONS", "SEES")
	for _, c := range e.Columns {
		var reasons []string
		if len(c.MaskedBy) > 0 {
			reasons = append(reasons, "rule "+joined(c.MaskedBy))
		}
		if c.Note != "" {
			reasons = append(reasons, c.Note)
		}
		if len(c.ObservedBy) > 0 {
			reasons = append(reasons, "observed by "+joined(c.ObservedBy))
		}
		sees := c.Sees
		if len(reasons) > 0 {
			sees += " (" + strings.Join(reasons, "; ") + ")"
		}
		p.row(c.title(), c.Type, labelsText(c.Labels), joined(c.Classifications), sees)
	}

	if len(e.Rules)+len(e.LabelRules) > 0 {
		p.linef("")
		p.row("RULE", "NAME", "AT")
	}
	for _, r := range e.Rules {
		kind, at := string(r.Kind), lineOf(r.At)
		if r.Observed {
			kind += " (observe)"
		}
		if r.Where != "" {
			at += "  " + strings.Join(strings.Fields(r.Where), " ")
		}
		p.row(kind, r.Name, at)
	}
	for _, use := range e.LabelRules {
		on := make([]string, len(use.Columns))
		for i, column := range use.Columns {
			on[i] = cmp.Or(column, "the table")
		}
		p.row("label rule", cmp.Or(use.Name, "-"), fmt.Sprintf("%s  %s: %s", use.place(), joined(use.Classify), joined(on)))
	}
	return p.flush()
}

func (e *Explanation) writeSummary(p *page) {
	groups := joined(e.Groups)
	if e.GroupsUnknown {
		groups = "unknown: no group's grants or exemptions apply, and every rule aimed at a group does"
	}
	p.row("Groups:", groups)
	for _, name := range slices.Sorted(maps.Keys(e.Attributes)) {
		p.row("Attribute:", name+" = "+joined(e.Attributes[name]))
	}
	if e.Engine != "" {
		p.row("Engine:", e.Engine)
	}
	p.row("Privileges:", joined(e.Privileges))
	if !e.Until.IsZero() {
		p.row("Until:", e.Until.Format(time.RFC3339))
	}
	if len(e.Labels)+len(e.Classifications) > 0 {
		p.row("Labels:", labelsText(e.Labels))
		p.row("Classified:", joined(e.Classifications))
	}
	if e.UpstreamRestricts {
		p.row("Upstream:", "sends read-restrictions of its own, which bind every caller")
	}
	switch {
	case !e.Allowed:
	case e.Kind == model.KindView:
		p.row("Delivery:", "the view's SQL; each table that it reads is decided when it is loaded")
	default:
		p.row("Delivery:", map[model.Delivery]string{
			model.DeliverReal:         "the real table",
			model.DeliverRestrictions: "the real table with read-restrictions, which the engine enforces",
			model.DeliverMasked:       "a masked table",
		}[e.Delivery])
		p.row("Rows:", cmp.Or(e.Filter, "all"))
	}
}

func labelsText(list []model.Label) string {
	texts := make([]string, len(list))
	for i, l := range list {
		texts[i] = labelText(l) + " (" + l.Source + ")"
	}
	return joined(texts)
}

func labelText(l model.Label) string {
	if l.Value == "" {
		return l.Key
	}
	return l.Key + "=" + l.Value
}

func lineOf(at model.Position) string { return model.Position{File: at.File, Line: at.Line}.String() }
