// Package labels gathers the labels of a table and its columns from their sources, and
// translates them into classifications.
//
// Fetch does the part that needs a network, and Classify is pure, so the same rules can be
// applied to a table as it is, as a commit would leave it, or as a test describes it.
package labels

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream"
)

// An Object is a table or a view, with the place where it lives.
type Object struct {
	Resource  model.Resource
	Warehouse *config.Warehouse
	// Upstream is the upstream's name in the configuration, and Catalog is that
	// upstream's own name for the warehouse.
	Upstream, Catalog string
	Table             *model.Table
}

// A Classifier applies one configuration. It is safe for concurrent use.
type Classifier struct {
	cfg     *config.Config
	rules   *ruleSet
	pinned  map[string][]*config.TableLabels // by folded name
	sources map[string]*tagSource            // by upstream
	cache   *cache.Cache
}

// New returns a classifier without calling any server. The upstreams and the cache may be
// nil if Fetch and Probe are not used.
func New(cfg *config.Config, upstreams map[string]*upstream.Upstream, c *cache.Cache) (*Classifier, error) {
	classifier := &Classifier{
		cfg: cfg, rules: newRuleSet(cfg.Labels.Rules), cache: c,
		pinned: map[string][]*config.TableLabels{}, sources: map[string]*tagSource{},
	}
	for _, table := range cfg.Labels.Tables {
		name := foldedName(table.Table)
		classifier.pinned[name] = append(classifier.pinned[name], table)
	}
	for name, u := range cfg.Upstreams {
		source, err := newTagSource(u, upstreams[name])
		if err != nil {
			return nil, fmt.Errorf("upstreams.%s.label_sources: %w", name, err)
		}
		classifier.sources[name] = source
	}
	return classifier, nil
}

func foldedName(r model.Resource) string {
	return model.Fold(strings.Join(r.Levels(), model.LevelSeparator))
}

// An Explanation says how a table came by its classifications.
type Explanation struct {
	*model.Classified
	// Matches has an entry for each time that a rule applied.
	Matches []Match
	// Unmapped lists the labels that no rule maps. Under `unmapped: classify` the rules of
	// included files do not count, since they may not take a classification away.
	Unmapped []Placed
}

// Placed is a label on a field or, if Field is nil, on the table.
type Placed struct {
	Field *model.Field
	Label model.Label
}

// A Match is one use of a rule. Label is zero if the rule has no label condition.
type Match struct {
	Placed
	// Rule points into the configuration's Labels.Rules.
	Rule *config.LabelRule
}

// Classify returns the labels and classifications of an object and of every field that it
// has ever had. The tags may be nil, and the table may be a prediction with no Metadata.
func (c *Classifier) Classify(o Object, tags *Tags) *model.Classified {
	return c.classify(o, tags, nil)
}

// Explain is Classify with its reasons.
func (c *Classifier) Explain(o Object, tags *Tags) *Explanation {
	explanation := &Explanation{}
	explanation.Classified = c.classify(o, tags, explanation)
	return explanation
}

func (c *Classifier) classify(o Object, tags *Tags, why *Explanation) *model.Classified {
	found := c.gather(o, tags)
	pass := c.rules.on(o, c.cfg.Labels.Unmapped == "classify", why)
	classified := &model.Classified{Table: pass.mark(nil, found.table), Fields: map[int]model.Marks{}}
	for _, field := range found.columns.All {
		if marks := pass.mark(field, found.fields[field.ID]); len(marks.Labels)+len(marks.Classifications) > 0 {
			classified.Fields[field.ID] = marks
		}
	}
	return classified
}

func sortedLabels(labels []model.Label) []model.Label {
	slices.SortFunc(labels, func(a, b model.Label) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value), cmp.Compare(a.Source, b.Source))
	})
	return slices.Compact(labels)
}
