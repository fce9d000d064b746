package config

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/yamlfile"
)

// An includedFile has the same layout as the configuration, and only its rules.
type includedFile struct {
	Version int `yaml:"version"`
	Labels  struct {
		Rules []LabelRule `yaml:"rules"`
	} `yaml:"labels"`
	Policy policy.Rules `yaml:"policy"`
}

// policy gathers the rules of all files and presets, and compiles them. Each list is
// checked before it grows, while its items still have the addresses that the file knows.
func (c *checker) policy(rules *policy.Rules) {
	labels := &c.cfg.Labels
	c.labelRules(labels.Rules)
	c.references(rules)
	labels.Rules = append(labels.Rules, c.presetRules(labels)...)
	var archived []any
	for i := range rules.Include {
		archived = append(archived, c.include(&rules.Include[i], rules))
	}
	if archived != nil {
		c.archive["included"] = archived
	}

	rules.GroupsOf = map[string][]string{}
	for _, client := range c.cfg.Auth.Clients {
		rules.GroupsOf["client:"+client.ID] = client.Groups
	}
	compiled, warnings, err := policy.Compile(*rules)
	c.cfg.Policy, c.cfg.Warnings = compiled, append(c.cfg.Warnings, warnings...)
	earlier := c.problems
	for _, problem := range yamlfile.Problems(err) {
		// A rule with a key that could not be read would fail again for lacking that key.
		if !slices.ContainsFunc(earlier, func(p model.Problem) bool { return p.At.File == problem.At.File && p.At.Line == problem.At.Line }) {
			c.problems = append(c.problems, problem)
		}
	}
}

// include adds one file's rules to the configuration's, and returns them in plain form.
func (c *checker) include(include *policy.Include, rules *policy.Rules) any {
	c.resources(include.Scope)
	if scoped := c.require(&include.Scope); !c.exists(&include.Path) || !scoped {
		return nil
	}
	var content includedFile
	file := c.read(c.relative(include.Path), &content, yamlfile.Options{Variables: yamlfile.Refuse})
	if file == nil || !file.version(&content.Version) {
		return nil
	}
	if len(content.Policy.Include) > 0 {
		file.failf(&content.Policy.Include, "an included file cannot include another")
	}
	file.labelRules(content.Labels.Rules)
	file.references(&content.Policy)
	for _, rule := range content.Labels.Rules {
		for i, resource := range rule.Resource {
			if !resource.Within(include.Scope) {
				file.failf(&rule.Resource[i], "%q is outside this file's scope, %v", resource, include.Scope)
			}
		}
		rule.Scope = include.Scope
		c.cfg.Labels.Rules = append(c.cfg.Labels.Rules, rule)
	}
	content.Policy.Confine(include.Scope)
	rules.Grants = append(rules.Grants, content.Policy.Grants...)
	rules.Denies = append(rules.Denies, content.Policy.Denies...)
	rules.Masks = append(rules.Masks, content.Policy.Masks...)
	rules.RowFilters = append(rules.RowFilters, content.Policy.RowFilters...)
	return file.place(&content).Plain
}

// references warns of rules that name a warehouse or a client that does not exist. These
// are not errors, so that rules can be rolled out before what they govern.
func (c *checker) references(rules *policy.Rules) {
	clients := c.cfg.Auth.clientIDs()
	check := func(r *policy.Rule) {
		c.resources(r.Resource)
		for _, subjects := range [][]string{r.To, r.Except} {
			for i, subject := range subjects {
				if id, ok := strings.CutPrefix(subject, "client:"); ok && !slices.Contains(clients, id) {
					c.warnf(&subjects[i], "%s is not in auth.clients%s", c.quote(&subjects[i]), hint(id, clients))
				}
			}
		}
	}
	for i := range rules.Grants {
		check(&rules.Grants[i].Rule)
	}
	for i := range rules.Denies {
		check(&rules.Denies[i].Rule)
	}
	for i := range rules.Masks {
		check(&rules.Masks[i].Rule)
	}
	for i := range rules.RowFilters {
		check(&rules.RowFilters[i].Rule)
	}
}

func (c *checker) resources(patterns []policy.Pattern) {
	for i, pattern := range patterns {
		levels, err := model.ParseName(pattern.String())
		if err == nil && levels[0] != "*" && !c.cfg.mayServe(levels[0]) {
			c.warnf(&patterns[i], "%s begins with no warehouse, so it matches nothing%s",
				c.quote(&patterns[i]), hint(levels[0], c.cfg.fixedWarehouses()))
		}
	}
}

// mayServe reports whether a name, which may hold *, could be a warehouse's in some case.
func (c *Config) mayServe(name string) bool {
	for known, w := range c.Warehouses {
		a, b := strings.ToLower(name), strings.ToLower(known)
		if matches(a, b) || matches(b, a) || w.IsWildcard() && strings.Contains(name, "*") {
			return true
		}
	}
	return false
}

func hint(word string, choices []string) string {
	if nearest := yamlfile.Nearest(word, choices); nearest != "" {
		return `; did you mean "` + nearest + `"?`
	}
	return ""
}

func (c *checker) archivePolicy() {
	cfg := c.cfg
	sources := map[string][]string{}
	for name, u := range cfg.Upstreams {
		for _, source := range u.LabelSources {
			sources[name] = append(sources[name], strings.TrimSpace(source.Type+" "+source.Prefix))
		}
	}
	c.archive["version"], c.archive["label_sources"] = formatVersion, sources
	for key, field := range map[string]any{"auth": &cfg.Auth, "labels": &cfg.Labels, "policy": &cfg.Rules} {
		if plain := c.place(field).Plain; plain != nil {
			c.archive[key] = plain
		}
	}
	text, err := yaml.Marshal(c.archive)
	if err != nil {
		c.failf(&cfg.Rules, "cannot be archived: %v", err)
	}
	sum := sha256.Sum256(text)
	cfg.PolicyText, cfg.PolicyHash = text, hex.EncodeToString(sum[:])
}
