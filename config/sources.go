package config

import (
	"net/url"
	"strings"
	"time"
)

// LabelSource is one place where an upstream's labels are found.
type LabelSource struct {
	// Type is catalog, properties or docs, which come with a table, or one of the tag
	// APIs: tags (that of a unity or glue upstream), gravitino, lakekeeper or snowflake.
	Type string `yaml:"type"`
	// Prefix begins the name of each table property that is a label.
	Prefix string `yaml:"prefix"`

	TTL time.Duration `yaml:"ttl"`
	// URI is where the tag API is.
	URI string `yaml:"uri"`
	// Auth is nil if the tag API takes the upstream's own login.
	Auth *Login `yaml:"auth"`
	// Concurrency bounds the calls that are made at once for one table.
	Concurrency    int    `yaml:"concurrency"`
	SQLWarehouseID string `yaml:"sql_warehouse_id"`
	Metalake       string `yaml:"metalake"`
	// Warehouse and Role are Snowflake's.
	Warehouse string `yaml:"warehouse"`
	Role      string `yaml:"role"`
}

// UnmarshalText reads a source that is written as its type alone.
func (s *LabelSource) UnmarshalText(text []byte) error {
	s.Type = string(text)
	return nil
}

// IsTagAPI reports whether the source has calls of its own. An upstream has at most one such.
func (s LabelSource) IsTagAPI() bool {
	return s.Type != "catalog" && s.Type != "properties" && s.Type != "docs"
}

func (c *checker) labelSources(u *Upstream) {
	if !c.isSet(&u.LabelSources) {
		u.LabelSources = []LabelSource{{Type: "catalog"}}
		if isOpenSourceUnity(u) {
			c.warnf(&u.LabelSources, "this is open source Unity Catalog, which has no tags, so none are read; "+
				"set label_sources to say where labels are")
		} else if u.Type == "unity" || u.Type == "glue" {
			u.LabelSources = append(u.LabelSources, LabelSource{Type: "tags"})
		}
	}
	seen, hasTagAPI := map[string]bool{}, false
	for i := range u.LabelSources {
		s := &u.LabelSources[i]
		var typeField any = &s.Type
		if !c.isSet(typeField) && s.Type != "" {
			typeField = s
		}
		if !c.choice(typeField, s.Type, "label source", "catalog", "tags", "properties", "docs", "gravitino", "lakekeeper", "snowflake") {
			continue
		}
		if seen[s.Type+s.Prefix] {
			c.failf(s, "the source %s is listed twice", s.Type)
		} else if s.IsTagAPI() && hasTagAPI {
			c.failf(s, "an upstream can have only one tag API")
		}
		seen[s.Type+s.Prefix], hasTagAPI = true, hasTagAPI || s.IsTagAPI()
		c.labelSource(s, u)
	}
}

// isOpenSourceUnity goes by the path, which Databricks also uses for its older endpoint.
func isOpenSourceUnity(u *Upstream) bool {
	if u.Dialect != "" {
		return u.Dialect == "unity-oss"
	}
	address, err := url.Parse(strings.ToLower(u.URI))
	return err == nil && u.Type == "unity" &&
		strings.HasSuffix(address.Path, "/unity-catalog/iceberg") && !strings.Contains(address.Hostname(), "databricks")
}

func (c *checker) labelSource(s *LabelSource, u *Upstream) {
	what := "the label source " + s.Type
	switch {
	case s.Type == "catalog" || s.Type == "docs":
		c.only(s, what, &s.Type)
		return
	case s.Type == "properties":
		c.only(s, what, &s.Type, &s.Prefix)
		orDefault(c, &s.Prefix, "label.")
		return
	case s.Type == "tags" && u.Type == "unity":
		c.only(s, what+" of a unity upstream", &s.Type, &s.TTL, &s.Auth, &s.URI, &s.Concurrency, &s.SQLWarehouseID)
		c.filled(&s.SQLWarehouseID)
		orDefault(c, &s.URI, siteOf(u.URI, "/api/"))
	case s.Type == "tags" && u.Type == "glue":
		c.only(s, what+" of a glue upstream", &s.Type, &s.TTL)
		s.URI = u.LakeFormationURI
	case s.Type == "tags":
		c.failf(s, "an upstream of type %s has no tags of its own; the other sources are properties, docs, gravitino, lakekeeper and snowflake", u.Type)
	case u.Type != "rest" && (u.Type != "polaris" || s.Type != "snowflake"):
		c.failf(s, "%s does not apply to an upstream of type %s", what, u.Type)
	case s.Type == "gravitino":
		c.only(s, what, &s.Type, &s.TTL, &s.Auth, &s.URI, &s.Concurrency, &s.Metalake)
		c.require(&s.URI, &s.Metalake)
	case s.Type == "lakekeeper":
		c.only(s, what, &s.Type, &s.TTL, &s.Auth, &s.URI)
		orDefault(c, &s.URI, strings.TrimSuffix(u.URI, "/catalog"))
	case s.Type == "snowflake":
		c.only(s, what, &s.Type, &s.TTL, &s.Auth, &s.URI, &s.Warehouse, &s.Role)
		orDefault(c, &s.URI, siteOf(u.URI, "/polaris/"))
	}
	if c.isSet(&s.URI) {
		c.baseURL(&s.URI)
	}
	if s.Type == "gravitino" { // its clients take the address with and without this
		s.URI = strings.TrimSuffix(s.URI, "/api")
	}
	orDefault(c, &s.TTL, c.cfg.Labels.TTL)
	positive(c, &s.Concurrency, 16)
	if s.Auth != nil {
		c.login(s.Auth, u)
	}
}

// siteOf returns an address up to a marker in its path, or else without its path.
func siteOf(address, marker string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	before, _, found := strings.Cut(u.EscapedPath(), marker)
	if !found {
		before = ""
	}
	return u.Scheme + "://" + u.Host + before
}
