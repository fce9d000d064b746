package access

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/labels"
)

// labelPrefix begins the labels by which a load reports classifications.
const labelPrefix = "bergway."

// An Object is a table or a view with its classifications. It is the same for every
// caller, is shared between requests, and must not be changed.
type Object struct {
	Resource   model.Resource
	Target     *Target
	Table      *model.Table
	Classified *model.Classified
	Facts      *policy.Facts
	Result     *Result
	// Labels returns the `labels` member of a load reply, or nil if there are none.
	Labels func() json.RawMessage
	// Digest returns a value that changes whenever the metadata or the labels do.
	Digest func() string

	tags *labels.Tags
}

// Describe fetches and classifies a table or a view, for no caller in particular.
func (s *Service) Describe(ctx context.Context, kind model.Kind, r model.Resource) (*Object, error) {
	return s.describe(ctx, kind, r, false)
}

// describe goes past the cache if fresh is set.
func (s *Service) describe(ctx context.Context, kind model.Kind, r model.Resource, fresh bool) (*Object, error) {
	target, err := s.Target(r)
	if err != nil {
		return nil, err
	}
	result, err := s.fetch(ctx, target, kind, r, fresh)
	if err != nil {
		return nil, err
	}
	tags, err := s.classifier.Fetch(ctx, target.Labelled(r, result.Table))
	if err != nil {
		return nil, err
	}
	if object := result.object.Load(); object != nil && object.Target == target && object.tags == tags {
		return object, nil
	}
	object, err := s.classify(target, r, result, tags)
	if err != nil {
		return nil, err
	}
	result.object.Store(object)
	return object, nil
}

func (s *Service) classify(target *Target, r model.Resource, result *Result, tags *labels.Tags) (*Object, error) {
	facts, err := s.facts(target, r, result.Table, tags)
	if err != nil {
		return nil, err
	}
	o := &Object{
		Resource: r, Target: target, Table: result.Table, Result: result,
		Classified: facts.Classified, Facts: facts, tags: tags,
	}
	o.Labels = sync.OnceValue(o.encodeLabels)
	o.Digest = sync.OnceValue(func() string {
		sum := result.digest()
		return digest(string(sum[:]), string(o.Labels()))
	})
	return o, nil
}

// facts also serves for a table as a change would leave it.
func (s *Service) facts(target *Target, r model.Resource, table *model.Table, tags *labels.Tags) (*policy.Facts, error) {
	facts := &policy.Facts{
		Kind: table.Kind, Columns: table.Columns, Classified: s.classifier.Classify(target.Labelled(r, table), tags),
	}
	if len(table.ReadRestrictions) > 0 {
		var err error
		if facts.Upstream, err = policy.ParseReadRestrictions(table.ReadRestrictions, table.Columns); err != nil {
			return nil, model.BadGateway("the catalog puts read-restrictions on %s that the gateway cannot apply", r).Because(err)
		}
	}
	return facts, nil
}

// encodeLabels gives the upstream's labels, and one for each classification.
func (o *Object) encodeLabels() json.RawMessage {
	var sent model.SpecLabels
	if o.Table.Labels != nil {
		sent = *o.Table.Labels
	}
	fields := map[int]map[string]string{}
	for id := range o.Classified.Fields {
		fields[id] = nil // a key for each field that has marks
	}
	for _, field := range sent.Fields {
		fields[field.FieldID] = field.Labels
	}
	reply := model.SpecLabels{Object: mergeLabels(sent.Object, o.Classified.Table)}
	for _, id := range slices.Sorted(maps.Keys(fields)) {
		if merged := mergeLabels(fields[id], o.Classified.Fields[id]); len(merged) > 0 {
			reply.Fields = append(reply.Fields, model.SpecFieldLabels{FieldID: id, Labels: merged})
		}
	}
	if len(reply.Object) == 0 && len(reply.Fields) == 0 {
		return nil
	}
	return rawjson.Of(reply)
}

func mergeLabels(sent map[string]string, marks model.Marks) map[string]string {
	merged := map[string]string{}
	for _, label := range marks.Labels {
		merged[label.Key] = label.Value
	}
	maps.Copy(merged, sent)
	// Only the gateway speaks under its own prefix.
	maps.DeleteFunc(merged, func(key, _ string) bool { return strings.HasPrefix(model.Fold(key), labelPrefix) })
	for _, classification := range marks.Classifications {
		merged[labelPrefix+classification] = "true"
	}
	return merged
}

// WithoutMetadata returns a copy that has all but the metadata's bytes, for keeping many at once.
func (o *Object) WithoutMetadata() *Object {
	table := *o.Table
	table.Metadata, table.ReadRestrictions = nil, slices.Clone(table.ReadRestrictions)
	return &Object{Resource: o.Resource, Target: o.Target, Table: &table, Classified: o.Classified, Facts: o.Facts, tags: o.tags}
}

// LabelRules returns the label rules that gave the object or its columns a classification.
func (s *Service) LabelRules(o *Object) []*config.LabelRule {
	var rules []*config.LabelRule
	for _, match := range s.classifier.Explain(o.Target.Labelled(o.Resource, o.Table), o.tags).Matches {
		if !slices.Contains(rules, match.Rule) {
			rules = append(rules, match.Rule)
		}
	}
	return rules
}
