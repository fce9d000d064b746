package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// Route serves one top-level namespace of a warehouse from another catalog, under the same name.
type Route struct {
	At        model.Position `yaml:"-"`
	Namespace string         `yaml:"namespace"`
	Upstream  string         `yaml:"upstream"`
	Catalog   string         `yaml:"catalog"`
	Prefix    string         `yaml:"prefix"`
	Storage   *Storage       `yaml:"storage"` // nil: the warehouse's
}

// Via returns the warehouse as it is for the namespace of r.
func (w *Warehouse) Via(r Route) *Warehouse {
	via := *w
	via.Upstream, via.Catalog, via.Prefix, via.Routes = r.Upstream, r.Catalog, r.Prefix, nil
	if r.Storage != nil {
		via.Storage = *r.Storage
	}
	return &via
}

// CheckRoute says why r could not be a route of w: it would give a second way to tables that
// another name already reaches, and so sidestep that name's policy.
func (c *Config) CheckRoute(w *Warehouse, r Route) error {
	via := w.Via(r)
	for _, name := range slices.Sorted(maps.Keys(c.Warehouses)) {
		other := c.Warehouses[name]
		if other.IsWildcard() || c.Upstreams[other.Upstream] == nil {
			continue
		}
		if name != w.Name && c.sameCatalog(via, other) {
			return fmt.Errorf("the warehouse %q serves that catalog, so one would sidestep the other's policy", name)
		}
		for _, taken := range other.Routes {
			if name != w.Name && model.Fold(taken.Namespace) == model.Fold(r.Namespace) &&
				c.Upstreams[taken.Upstream] != nil && c.sameCatalog(via, other.Via(taken)) {
				return fmt.Errorf("the warehouse %q routes the same namespace to that catalog", name)
			}
		}
	}
	return nil
}

// routesTo reports whether a route of w leads to the catalog of other.
func (c *Config) routesTo(w, other *Warehouse) bool {
	return slices.ContainsFunc(w.Routes, func(r Route) bool { return c.sameCatalog(w.Via(r), other) })
}

// routes checks the routes of sound warehouses.
func (c *checker) routes(warehouses []*Warehouse) {
	type located struct {
		w *Warehouse
		r *Route
	}
	var sound []located
	for _, w := range warehouses {
		seen := map[string]*string{}
		for i := range w.Routes {
			if r := &w.Routes[i]; c.route(w, r, seen) {
				sound = append(sound, located{w, r})
			}
		}
	}
	for _, l := range sound {
		if c.cfg.sameCatalog(l.w.Via(*l.r), l.w) {
			c.failf(&l.r.Upstream, "is the warehouse's own catalog; remove the route")
		} else if err := c.cfg.CheckRoute(l.w, *l.r); err != nil {
			c.failf(&l.r.Upstream, "%v", err)
		}
	}
}

func (c *checker) route(w *Warehouse, r *Route, seen map[string]*string) bool {
	if c.require(&r.Namespace) {
		if err := model.CheckName(r.Namespace); err != nil {
			c.failf(&r.Namespace, "%v", err)
		} else if strings.ContainsAny(r.Namespace, "*") {
			c.failf(&r.Namespace, "is the name of one top-level namespace, not a pattern")
		}
		c.unique(&r.Namespace, model.Fold(r.Namespace), seen)
	}
	if r.Storage != nil {
		c.storage(r.Storage)
	}
	return c.oneOf(&r.Upstream, "upstream", slices.Sorted(maps.Keys(c.cfg.Upstreams))...) &&
		c.catalog(w.Name, c.cfg.Upstreams[r.Upstream], &r.Catalog, &r.Prefix)
}

// DefaultCatalog returns the catalog that a warehouse or a route means when it names none.
// Glue and plain REST servers may have one that needs no name.
func (u *Upstream) DefaultCatalog(warehouse string) string {
	if u.Type == "glue" || u.Type == "rest" {
		return ""
	}
	return warehouse
}
