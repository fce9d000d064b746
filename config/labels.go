package config

import (
	"embed"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/yamlfile"
)

// Labels says how labels become classifications.
type Labels struct {
	TTL          time.Duration `yaml:"ttl"`
	StaleIfError time.Duration `yaml:"stale_if_error"`
	Files        []string      `yaml:"files"`
	Presets      []string      `yaml:"presets"`
	// Unmapped is "report" or "classify".
	Unmapped string `yaml:"unmapped"`
	// Rules holds the configuration's own, then those of presets and of included files.
	Rules []LabelRule `yaml:"rules"`
	// Tables is the content of Files.
	Tables []*TableLabels `yaml:"-"`
}

// A LabelRule classifies the tables or columns that meet all of its conditions.
type LabelRule struct {
	At model.Position `yaml:"-"`
	// Preset names the preset that the rule is from, if any.
	Preset string `yaml:"-"`
	// Scope confines a rule from an included file.
	Scope []policy.Pattern `yaml:"-"`

	Name          string           `yaml:"name"`
	Description   string           `yaml:"description"`
	Label         []string         `yaml:"label"`
	Column        []string         `yaml:"column"`
	ExceptColumns []string         `yaml:"except_columns"`
	Resource      []policy.Pattern `yaml:"resource"`
	Upstream      []string         `yaml:"upstream"`
	// Fallback keeps the rule to labels that no other rule maps.
	Fallback bool     `yaml:"fallback"`
	Classify []string `yaml:"classify"`
}

// TableLabels is what a labels file says of one table. Labels go from key to values, and
// a key with no value has the empty one.
type TableLabels struct {
	Table  model.Resource      `yaml:"-"`
	Labels map[string][]string `yaml:"labels"`
	// Columns is keyed by dotted path.
	Columns map[string]map[string][]string `yaml:"columns"`
}

//go:embed presets/*.yaml
var presets embed.FS

var classificationName = regexp.MustCompile(`^[\pL\pN_-]+(\.[\pL\pN_-]+)*$`)

func (c *checker) labels(l *Labels) {
	orDefault(c, &l.TTL, time.Minute)
	orDefault(c, &l.Unmapped, "report")
	c.oneOf(&l.Unmapped, "choice", "report", "classify")
}

func (c *checker) labelRules(rules []LabelRule) {
	for i := range rules {
		r := &rules[i]
		c.require(&r.Classify)
		c.filled(&r.Label, &r.Column, &r.Resource, &r.Upstream)
		c.names(r.Column, r.ExceptColumns)
		c.resources(r.Resource)
		switch {
		case len(r.Label)+len(r.Column)+len(r.Resource)+len(r.Upstream) == 0:
			c.failf(r, "needs a label, a column, a resource or an upstream to match")
		case len(r.Label)+len(r.Column) == 0 && len(r.ExceptColumns) > 0:
			c.failf(&r.ExceptColumns, "needs label or column; without them the rule classifies the table itself")
		case len(r.Label) == 0 && r.Fallback:
			c.failf(&r.Fallback, "applies only to a rule with a label")
		}
		for j, label := range r.Label {
			if key, _, _ := strings.Cut(label, "="); strings.TrimSpace(key) == "" {
				c.failf(&r.Label[j], "must be KEY=VALUE, or a key alone")
			}
		}
		for j := range r.Upstream {
			c.oneOf(&r.Upstream[j], "upstream", slices.Sorted(maps.Keys(c.cfg.Upstreams))...)
		}
		for j, name := range r.Classify {
			if r.Classify[j] = strings.ToLower(name); !classificationName.MatchString(name) {
				c.failf(&r.Classify[j], "%s is not a dotted name such as pii.ssn", c.quote(&r.Classify[j]))
			}
		}
	}
}

// presetRules returns the rules of the presets that l names.
func (c *checker) presetRules(l *Labels) []LabelRule {
	names, _ := fs.Glob(presets, "presets/*.yaml")
	for i, path := range names {
		names[i] = strings.TrimSuffix(strings.TrimPrefix(path, "presets/"), ".yaml")
	}
	var rules []LabelRule
	seen := map[string]*string{}
	for i, name := range l.Presets {
		if c.unique(&l.Presets[i], name, seen); !c.oneOf(&l.Presets[i], "preset", names...) {
			continue
		}
		var preset struct {
			Rules []LabelRule `yaml:"rules"`
		}
		content, err := presets.ReadFile("presets/" + name + ".yaml")
		if err == nil {
			_, err = yamlfile.Parse(name, content, &preset, yamlfile.Options{})
		}
		c.problems = append(c.problems, yamlfile.Problems(err)...)
		for _, rule := range preset.Rules {
			rule.Preset = name
			rules = append(rules, rule)
		}
	}
	return rules
}

func (c *checker) labelFiles(l *Labels) {
	var archived []any
	for i := range l.Files {
		if !c.exists(&l.Files[i]) {
			continue
		}
		var content struct {
			Version int                     `yaml:"version"`
			Tables  map[string]*TableLabels `yaml:"tables"`
		}
		file := c.read(c.relative(l.Files[i]), &content, yamlfile.Options{})
		c.path(&l.Files[i])
		if file == nil || !file.version(&content.Version) {
			continue
		}
		if !file.isSet(&content.Version) {
			file.failf(&content.Version, "is required; begin the file with `version: %d`", formatVersion)
		}
		l.Tables = append(l.Tables, file.tableLabels(content.Tables)...)
		archived = append(archived, file.place(&content.Tables).Plain)
	}
	if archived != nil {
		c.archive["label_files"] = archived
	}
}

func (c *checker) tableLabels(byName map[string]*TableLabels) []*TableLabels {
	var tables []*TableLabels
	warned := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		table := byName[name]
		var err error
		if table.Table, err = model.ParseTable(name); err != nil {
			c.failf(table, "%v", err)
			continue
		}
		if strings.Contains(name, "*") && !strings.Contains(name, "`") {
			c.failf(table, "this is a table's name, not a pattern; use a label rule, or put backticks around a name that holds *")
		}
		if warehouse := table.Table.Warehouse; !warned[warehouse] && !c.cfg.mayServe(warehouse) {
			warned[warehouse] = true
			c.warnf(table, "there is no warehouse %q", warehouse)
		}
		tables = append(tables, table)
	}
	return tables
}
