// Package checkup tries a configuration's upstreams and label sources, and says what stands in
// the way of each. It only reads.
package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/labels"
	"github.com/bergway/bergway/upstream"
)

// The search for a table to try ends after this many.
const (
	maxNamespaces = 50
	maxTables     = 10
)

// Status is how a step went.
type Status string

// The statuses. Only Failed is a finding.
const (
	OK      Status = "ok"
	Failed  Status = "failed"
	Untried Status = "untried"
)

// The steps. Each label source is one more, named "labels:" and its type.
const (
	stepLogin   = "login"
	stepListing = "listing"
	stepLoad    = "load"
	stepReader  = "read_auth"
)

// A Result is one step on one warehouse. It is for an operator, and may name an address.
type Result struct {
	Upstream  string `json:"upstream"`
	Warehouse string `json:"warehouse,omitempty"`
	Step      string `json:"step"`
	Status    Status `json:"status"`
	Detail    string `json:"detail,omitempty"`
	// Advice is what to grant or change.
	Advice string `json:"advice,omitempty"`
}

// Passed reports whether no step failed.
func Passed(results []Result) bool {
	return !slices.ContainsFunc(results, func(r Result) bool { return r.Status == Failed })
}

// Run tries every warehouse, on those of tables that lie in it or else on the first that it lists.
// The results are sorted by upstream and warehouse.
func Run(ctx context.Context, service *access.Service, tables []model.Resource) []Result {
	cfg := service.Config()
	chosen := map[string][]model.Resource{}
	for name := range cfg.Warehouses {
		chosen[name] = nil
	}
	for _, table := range tables {
		chosen[table.Warehouse] = append(chosen[table.Warehouse], table)
	}
	var visits []*visit
	var running sync.WaitGroup
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		visits = append(visits, &visit{service: service, warehouse: name})
		if w := cfg.Warehouses[name]; w != nil {
			for _, route := range w.Routes {
				visits = append(visits, &visit{service: service, warehouse: name, route: []string{route.Namespace}})
			}
		}
	}
	for _, v := range visits {
		running.Go(func() { v.run(ctx, chosen[v.warehouse]) })
	}
	running.Wait()

	var results []Result
	for _, v := range visits {
		results = append(results, v.results...)
	}
	for name := range cfg.Upstreams {
		if !slices.ContainsFunc(results, func(r Result) bool { return r.Upstream == name }) {
			results = append(results, Result{Upstream: name, Step: stepLogin, Status: Untried, Detail: "no warehouse uses this upstream"})
		}
	}
	slices.SortStableFunc(results, func(a, b Result) int { return cmp.Compare(a.Upstream, b.Upstream) })
	return results
}

// A visit is the steps on one catalog of a warehouse: its own, or that of a routed namespace.
type visit struct {
	service   *access.Service
	warehouse string
	route     []string
	upstream  string
	target    *access.Target
	results   []Result
}

func (v *visit) add(step string, status Status, detail, advice string) {
	v.results = append(v.results, Result{v.upstream, v.warehouse, step, status, detail, advice})
}

// note records a step by its error, and reports whether it worked.
func (v *visit) note(step, detail string, err error) bool {
	if err != nil {
		v.add(step, Failed, err.Error(), advice(v.service.Config().Upstreams[v.upstream], step, err))
	} else {
		v.add(step, OK, detail, "")
	}
	return err == nil
}

func (v *visit) run(ctx context.Context, tables []model.Resource) {
	if w := v.service.Config().Warehouses[v.warehouse]; w != nil {
		v.upstream = w.Upstream
		if w.IsWildcard() {
			v.wildcard(ctx)
			return
		}
	}
	target, err := v.service.Target(model.Resource{Warehouse: v.warehouse, Namespace: v.route})
	if err != nil {
		v.add(stepLogin, Failed, err.Error(), "")
		return
	}
	v.upstream, v.target = target.Upstream.Name, target
	if _, err := target.Catalog.Traits(ctx); !v.note(stepLogin, "as "+target.Upstream.Auth.Type, err) {
		return
	}
	tables = slices.DeleteFunc(slices.Clone(tables), v.servedElsewhere)
	listed, listable := v.list(ctx)
	switch {
	case len(tables) > 0:
		for _, table := range tables {
			v.try(ctx, table)
		}
	case len(listed) > 0:
		v.try(ctx, listed...)
	case listable:
		v.add(stepLoad, Untried, "no table was found, so neither a load nor the label sources were tried",
			"if the catalog has tables, they are hidden from the login, which needs "+needs(target.Upstream, stepListing))
	}
}

func (v *visit) servedElsewhere(r model.Resource) bool {
	target, err := v.service.Target(r)
	return err != nil || !target.SameCatalog(v.target)
}

// wildcard asks for a catalog that should not exist. Being told so shows that the login works.
func (v *visit) wildcard(ctx context.Context) {
	cfg := v.service.Config()
	probe := *cfg.Warehouses[v.warehouse]
	probe.Catalog, probe.FromWildcard = strings.ReplaceAll(v.warehouse, "*", "bergway_check"), true
	catalog, err := v.service.Upstream(v.upstream).Catalog(&probe)
	if err == nil {
		_, err = catalog.Traits(ctx)
	}
	if model.StatusOf(err) == http.StatusNotFound || errors.Is(err, upstream.ErrForbidden) {
		err = nil
	}
	if v.note(stepLogin, "as "+cfg.Upstreams[v.upstream].Auth.Type, err) {
		v.add(stepListing, Untried, "the protocol cannot list the catalogs that match a wildcard", "name a table in one of them with --table")
	}
}

// list walks the namespaces until it finds tables, and reports whether listing works.
func (v *visit) list(ctx context.Context) (tables []model.Resource, works bool) {
	root := model.Resource{Warehouse: v.warehouse}
	queue, err := v.names(ctx, model.ListNamespaces, root)
	if err != nil {
		return nil, v.note(stepListing, "", err)
	}
	queue = slices.DeleteFunc(queue, v.servedElsewhere)
	count, listedOne := len(queue), len(queue) == 0
	var refusal error // the login need not have every namespace
	for i := 0; i < min(len(queue), maxNamespaces) && len(tables) == 0; i++ {
		if strings.EqualFold(queue[i].Namespace[0], "information_schema") { // Unity lists it, and cannot load it
			continue
		}
		tables, err = v.names(ctx, model.ListTables, queue[i])
		listedOne, refusal = listedOne || err == nil, cmp.Or(refusal, err)
		if err != nil && model.AsError(err).Outage() && !errors.Is(err, upstream.ErrForbidden) {
			return nil, v.note(stepListing, "", err)
		}
		children, _ := v.names(ctx, model.ListNamespaces, queue[i]) // not every catalog nests them
		queue = append(queue, children...)
	}
	if listedOne {
		refusal = nil
	}
	return tables[:min(len(tables), maxTables)], v.note(stepListing, fmt.Sprint("top-level namespaces: ", count), refusal)
}

func (v *visit) names(ctx context.Context, op model.Operation, parent model.Resource) ([]model.Resource, error) {
	names, err := v.service.NamesIn(ctx, v.target, op, parent)
	children := make([]model.Resource, len(names))
	for i, name := range names {
		children[i] = access.Child(op, parent, name)
	}
	return children, err
}

// try loads the first of the candidates that is an Iceberg table, since Unity and Glue list others
// too, and then tries the reader's login and the label sources on it.
func (v *visit) try(ctx context.Context, candidates ...model.Resource) {
	target := v.target
	var name model.Resource
	var table *model.Table
	var err error
	for _, name = range candidates {
		table, err = v.load(ctx, name, false)
		if status := model.StatusOf(err); status != http.StatusNotFound && status != http.StatusBadRequest {
			break
		}
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", name.InCatalog(), err)
	}
	if !v.note(stepLoad, name.InCatalog(), err) {
		return
	}
	if target.Upstream.ReadAuth != nil {
		_, err := v.load(ctx, name, true)
		v.note(stepReader, name.InCatalog(), err)
	}
	object := labels.Object{Resource: name, Warehouse: target.Warehouse, Upstream: v.upstream, Catalog: target.Warehouse.Catalog, Table: table}
	for _, found := range v.service.Classifier().Probe(ctx, object) {
		if step := "labels:" + found.Source; found.Err != nil {
			v.add(step, Failed, found.Err.Error(), found.Advice)
		} else {
			v.add(step, OK, fmt.Sprintf("labels on %s: %d", name.InCatalog(), found.Labels), found.Advice)
		}
	}
}

func (v *visit) load(ctx context.Context, name model.Resource, asReader bool) (*model.Table, error) {
	reply, err := v.target.Catalog.Do(ctx, &model.Call{Op: model.LoadTable, Namespace: name.Namespace, Name: name.Name, AsReader: asReader, Vend: asReader})
	if err != nil {
		return nil, err
	}
	return model.ParseTableResult(model.KindTable, reply.Body)
}
