package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// Warehouse returns the warehouse that a client names. For a name that a wildcard
// matches it returns a copy, with Name and Catalog set. A wildcard never gives a second
// way to a catalog that another warehouse serves, since that would sidestep its policy.
func (c *Config) Warehouse(name string) (*Warehouse, bool) {
	if w, ok := c.Warehouses[name]; ok {
		return w, !w.IsWildcard()
	}
	// The wildcard is chosen without regard to case, so that another spelling of a name
	// cannot reach its catalog under a broader wildcard's settings.
	i := slices.IndexFunc(c.wildcards, func(w *Warehouse) bool {
		return matches(strings.ToLower(w.Name), strings.ToLower(name))
	})
	if i < 0 || !matches(c.wildcards[i].Name, name) || !plainName.MatchString(name) {
		return nil, false
	}
	found := *c.wildcards[i]
	found.Name, found.Catalog, found.FromWildcard = name, name, true
	for _, other := range c.Warehouses {
		if strings.EqualFold(other.Name, name) || !other.IsWildcard() && (c.sameCatalog(other, &found) || c.routesTo(other, &found)) {
			return nil, false
		}
	}
	return &found, true
}

// IsWildcard reports whether w stands for every catalog whose name matches its own.
func (w *Warehouse) IsWildcard() bool { return strings.Contains(w.Name, "*") }

// matches is for checked names, in which only * is special.
func matches(wildcard, name string) bool {
	ok, _ := path.Match(wildcard, name)
	return ok
}

// sameCatalog reports whether two warehouses lead to one catalog, as far as can be told
// without asking it.
func (c *Config) sameCatalog(a, b *Warehouse) bool {
	sameName := model.Fold(a.Catalog) == model.Fold(b.Catalog)
	samePrefix := model.Fold(a.Prefix) == model.Fold(b.Prefix)
	if same := sameName && (a.Catalog != "" || samePrefix) || samePrefix && a.Prefix != ""; !same {
		return false
	}
	first, second := c.Upstreams[a.Upstream], c.Upstreams[b.Upstream]
	if first == second {
		return true
	}
	// A catalog that is not named is the login's own default.
	if a.Catalog == "" && a.Prefix == "" && first.Auth != second.Auth {
		return false
	}
	return first.URI != "" && serverOf(first) == serverOf(second)
}

// serverOf is equal for upstreams that reach the same catalogs. Polaris and Lakekeeper
// each have a header that selects a tenant.
func serverOf(u *Upstream) string {
	address, err := url.Parse(strings.ToLower(u.URI))
	if err != nil {
		return u.URI
	}
	var realm, project string
	for name, value := range u.Headers {
		switch strings.ToLower(name) {
		case "polaris-realm":
			realm = value.Reveal()
		case "x-project-id":
			project = value.Reveal()
		}
	}
	host := strings.TrimSuffix(strings.TrimSuffix(address.Host, ":443"), ":80")
	return fmt.Sprintf("%s%s %q %q", host, address.Path, realm, project)
}

func (c *checker) warehouses() {
	cfg := c.cfg
	var served []*Warehouse
	for _, name := range slices.Sorted(maps.Keys(cfg.Warehouses)) {
		w := cfg.Warehouses[name]
		w.Name = name
		if !c.warehouse(w) {
			continue
		}
		for _, other := range served {
			if strings.EqualFold(name, other.Name) {
				c.failf(w, "differs from the warehouse %q only in case, which policy cannot tell apart", other.Name)
			} else if !w.IsWildcard() && !other.IsWildcard() && cfg.sameCatalog(w, other) {
				c.failf(w, "names the same catalog as the warehouse %q (line %d), so one would sidestep the other's policy",
					other.Name, c.place(other).At.Line)
			}
		}
		if served = append(served, w); w.IsWildcard() {
			cfg.wildcards = append(cfg.wildcards, w)
		}
	}
	c.routes(served)
	slices.SortStableFunc(cfg.wildcards, func(a, b *Warehouse) int {
		return cmp.Compare(len(strings.ReplaceAll(b.Name, "*", "")), len(strings.ReplaceAll(a.Name, "*", "")))
	})
	if len(cfg.Warehouses) == 0 {
		c.warnf(&cfg.Warehouses, "there are none, so the gateway serves nothing")
	}
	if _, ok := cfg.Warehouse(cfg.DefaultWarehouse); !ok && c.isSet(&cfg.DefaultWarehouse) {
		c.oneOf(&cfg.DefaultWarehouse, "warehouse", cfg.fixedWarehouses()...)
	}
}

// fixedWarehouses returns the sorted names of the warehouses that are not wildcards.
func (c *Config) fixedWarehouses() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Warehouses)), func(name string) bool { return strings.Contains(name, "*") })
}

// warehouse reports whether w is sound enough to be compared with others.
func (c *checker) warehouse(w *Warehouse) bool {
	orDefault(c, &w.Cache.TTL, c.cfg.Cache.TTL)
	orDefault(c, &w.Cache.StaleIfError, c.cfg.Cache.StaleIfError)
	c.maskedFiles(&w.MaskedFiles, &c.cfg.MaskedFiles)
	c.storage(&w.Storage)

	named := plainName.MatchString(strings.ReplaceAll(w.Name, "*", "x"))
	if !named {
		c.failf(w, "a warehouse's name is part of every URL, and %s; put the upstream's own name in `catalog`", plainNameRule)
	}
	if !c.oneOf(&w.Upstream, "upstream", slices.Sorted(maps.Keys(c.cfg.Upstreams))...) || !named {
		return false
	}
	kind := c.cfg.Upstreams[w.Upstream].Type
	if w.IsWildcard() {
		c.only(w, "a wildcard, whose catalogs keep their own names", &w.Upstream, &w.ReadOnly, &w.Storage, &w.Cache, &w.MaskedFiles)
		if kind == "local" {
			c.failf(w, "a local upstream has only the catalogs that are named here, so it takes no wildcard")
		}
		return true
	}
	return c.catalog(w.Name, c.cfg.Upstreams[w.Upstream], &w.Catalog, &w.Prefix)
}

// catalog checks how a warehouse or a route names its catalog at u.
func (c *checker) catalog(warehouse string, u *Upstream, catalog, prefix *string) bool {
	c.filled(catalog, prefix)
	*prefix = strings.Trim(*prefix, "/")
	orDefault(c, catalog, u.DefaultCatalog(warehouse))
	if u.Type == "rest" && !c.isSet(catalog) && slices.ContainsFunc(u.LabelSources, LabelSource.IsTagAPI) {
		c.failf(catalog, "is required, because the upstream's tags are looked up by the catalog's name")
	}
	if u.Type == "local" {
		if c.isSet(prefix) {
			c.failf(prefix, "does not apply to a local upstream")
		}
		if !plainName.MatchString(*catalog) {
			c.failf(catalog, "a local catalog's name is that of a folder, and %s", plainNameRule)
		}
	}
	return !c.place(catalog).Reported && !c.place(prefix).Reported
}

var roleARN = regexp.MustCompile(`^arn:\S+$`)

func (c *checker) storage(s *Storage) {
	for i := range s.Roots {
		c.location(&s.Roots[i])
	}
	v := s.Vending
	if v == nil {
		return
	}
	if c.require(&v.RoleARN) && !roleARN.MatchString(v.RoleARN) {
		c.failf(&v.RoleARN, "must be an ARN such as arn:aws:iam::123456789012:role/name")
	}
	c.baseURL(&v.STSURI)
	if orDefault(c, &v.Lifetime, time.Hour); v.Lifetime < time.Second || v.Lifetime > 12*time.Hour {
		c.failf(&v.Lifetime, "must be between 1s and 12h, the longest that STS allows")
	}
	for i, key := range v.KMSKeys {
		if !strings.HasPrefix(key, "arn:") {
			c.failf(&v.KMSKeys[i], "must be an ARN such as arn:aws:kms:us-east-1:123456789012:key/id")
		}
	}
}
