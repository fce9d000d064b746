package config

import (
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// Sink is a place to which the audit log is copied.
type Sink struct {
	Name     string                  `yaml:"name"`
	Type     string                  `yaml:"type"`
	Endpoint string                  `yaml:"endpoint"`
	URL      string                  `yaml:"url"`
	Format   string                  `yaml:"format"`
	Headers  map[string]model.Secret `yaml:"headers"`
	Table    string                  `yaml:"table"`
	Interval time.Duration           `yaml:"interval"`
	// Resource is Table, parsed.
	Resource model.Resource `yaml:"-"`
}

// TableHealth says which tables' health is gathered for the metrics, and how often.
type TableHealth struct {
	Resource  []policy.Pattern `yaml:"resource"`
	MaxTables int              `yaml:"max_tables"`
	Interval  time.Duration    `yaml:"interval"`
}

func (c *checker) tableHealth(h *TableHealth) {
	orDefault(c, &h.MaxTables, 200)
	if h.MaxTables < 0 {
		c.failf(&h.MaxTables, "cannot be negative; 0 gathers nothing")
	}
	positive(c, &h.Interval, 15*time.Minute)
}

func (c *checker) sinks(sinks []Sink) {
	names := map[string]*string{}
	for i := range sinks {
		s := &sinks[i]
		if c.require(&s.Name) && !plainName.MatchString(s.Name) {
			c.failf(&s.Name, "names the sink's cursor file, and %s", plainNameRule)
		}
		c.unique(&s.Name, model.Fold(s.Name), names)
		if c.oneOf(&s.Type, "type", "otlp", "webhook", "iceberg", "openlineage") {
			c.sink(s)
		}
	}
}

func (c *checker) sink(s *Sink) {
	keys, interval := []any{&s.Name, &s.Type, &s.Interval}, time.Second
	switch s.Type {
	case "otlp":
		keys = append(keys, &s.Endpoint, &s.Headers)
		if c.require(&s.Endpoint) {
			c.baseURL(&s.Endpoint)
		}
	case "webhook":
		keys = append(keys, &s.Format)
		orDefault(c, &s.Format, "bergway")
		c.oneOf(&s.Format, "format", "bergway", "ocsf")
		fallthrough
	case "openlineage":
		keys = append(keys, &s.URL, &s.Headers)
		if c.require(&s.URL) {
			c.webURL(&s.URL)
		}
	case "iceberg":
		keys, interval = append(keys, &s.Table), 5*time.Minute
		c.sinkTable(s)
	}
	c.only(s, "a sink of type "+s.Type, keys...)
	c.headers(&s.Headers, false)
	positive(c, &s.Interval, interval)
}

func (c *checker) sinkTable(s *Sink) {
	if !c.require(&s.Table) {
		return
	}
	var err error
	if s.Resource, err = model.ParseTable(s.Table); err != nil {
		c.failf(&s.Table, "%v", err)
	} else if w, ok := c.cfg.Warehouse(s.Resource.Warehouse); !ok {
		c.failf(&s.Table, "there is no warehouse %q", s.Resource.Warehouse)
	} else if w.ReadOnly {
		c.failf(&s.Table, "the warehouse %q is read-only", w.Name)
	}
}

// IsAuditTable reports whether a sink writes to r, under any spelling.
func (c *Config) IsAuditTable(r model.Resource) bool {
	for i := range c.Audit.Sinks {
		if s := &c.Audit.Sinks[i]; s.Type == "iceberg" && model.Fold(s.Resource.String()) == model.Fold(r.String()) {
			return true
		}
	}
	return false
}
