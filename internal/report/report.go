// Package report answers a policy's owners: who sees what and why, what a change of
// policy would change, and what the labels miss. Every answer comes from the decision
// that the gateway makes when it serves.
package report

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/labels"
)

// parallelTables bounds the tables that are loaded, and so held in memory, at one time.
const parallelTables = 16

// A Scope says which tables and views a report covers.
type Scope struct {
	// In lists warehouses, namespaces and tables, each as its levels. Empty is every
	// warehouse that the configuration names without a wildcard.
	In [][]string
	// Progress, if set, is told how many of the tables found so far are done.
	Progress func(done, found int)
}

// A Gap is a part of the scope that a report says nothing about.
type Gap struct {
	Resource string `json:"resource"`
	Reason   string `json:"reason"`
	// Failed is set if it could not be read, and clear if it was only left out.
	Failed bool `json:"failed"`
}

// Gaps lists what a report left out.
type Gaps []Gap

// Failed reports whether something could not be read.
func (g Gaps) Failed() bool { return slices.ContainsFunc(g, func(gap Gap) bool { return gap.Failed }) }

func (g *Gaps) add(gap Gap) {
	if !slices.Contains(*g, gap) {
		*g = append(*g, gap)
	}
}

type name struct {
	kind model.Kind
	model.Resource
}

// names lists, in order, the tables and views in scope that any of the services has.
func (s Scope) names(ctx context.Context, services ...*access.Service) ([]name, Gaps, error) {
	var names []name
	gaps := Gaps{}
	add := func(kind model.Kind, r model.Resource) error {
		names = append(names, name{kind, r})
		s.progress(0, len(names))
		return ctx.Err()
	}
	for _, levels := range s.In {
		var absent error
		found := false
		for _, service := range services {
			switch err := walk(ctx, service, levels, add); {
			case err == nil:
				found = true
			case model.StatusOf(err) == http.StatusNotFound:
				absent = err
			default:
				return nil, nil, err
			}
		}
		if !found {
			return nil, nil, absent
		}
	}
	for _, service := range services {
		if len(s.In) > 0 {
			break
		}
		for _, warehouse := range slices.Sorted(maps.Keys(service.Config().Warehouses)) {
			if strings.Contains(warehouse, "*") {
				gaps.add(Gap{Resource: warehouse, Reason: "a wildcard's catalogs cannot be listed; name each one to include it"})
			} else if err := service.Walk(ctx, model.Resource{Warehouse: warehouse}, add); err != nil {
				gaps.add(Gap{Resource: warehouse, Reason: err.Error(), Failed: true})
			}
		}
	}
	order := func(a, b name) int {
		return cmp.Or(cmp.Compare(a.Warehouse, b.Warehouse), slices.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.kind, b.kind))
	}
	slices.SortFunc(names, order)
	return slices.CompactFunc(names, func(a, b name) bool { return order(a, b) == 0 }), gaps, ctx.Err()
}

// walk visits the table or view that levels name, or else all in that warehouse or namespace.
func walk(ctx context.Context, service *access.Service, levels []string, visit func(model.Kind, model.Resource) error) error {
	last := len(levels) - 1
	if last < 2 {
		return service.Walk(ctx, model.Resource{Warehouse: levels[0], Namespace: levels[1:]}, visit)
	}
	r := model.Resource{Warehouse: levels[0], Namespace: levels[1:last], Name: levels[last]}
	object, absent := find(ctx, service, r)
	if absent == nil {
		return visit(object.Table.Kind, r)
	}
	if !access.Missing(absent) {
		return absent
	}
	err := service.Walk(ctx, model.Resource{Warehouse: levels[0], Namespace: levels[1:]}, visit)
	if err != nil && !model.AsError(err).Outage() {
		return absent
	}
	return err
}

// find describes the table of that name, or else the view.
func find(ctx context.Context, service *access.Service, r model.Resource) (*access.Object, error) {
	object, err := service.Describe(ctx, model.KindTable, r)
	if !access.Missing(err) {
		return object, err
	}
	view, viewErr := service.Describe(ctx, model.KindView, r)
	if viewErr != nil && !model.AsError(viewErr).Outage() {
		return nil, err
	}
	return view, viewErr
}

func (s Scope) progress(done, found int) {
	if s.Progress != nil {
		s.Progress(done, found)
	}
}

// survey calls study for each name in scope, several at a time, and hands the results to
// use in the order of the names. A table that cannot be studied becomes a gap.
func survey[T any](ctx context.Context, scope Scope, services []*access.Service, study func(name) (T, error), use func(T) error) (Gaps, error) {
	names, gaps, err := scope.names(ctx, services...)
	if err != nil {
		return nil, err
	}
	type outcome struct {
		result T
		err    error
	}
	// Each name has a slot, and is started once the one parallelTables before it was used.
	var workers sync.WaitGroup
	defer workers.Wait()
	slots := make([]chan outcome, len(names))
	started := 0
	for i, n := range names {
		for ; started < min(i+parallelTables, len(names)); started++ {
			slot, next := make(chan outcome, 1), names[started]
			slots[started] = slot
			workers.Go(func() {
				result, err := study(next)
				slot <- outcome{result, err}
			})
		}
		switch o := <-slots[i]; {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case o.err == nil:
			if err := use(o.result); err != nil {
				return nil, err
			}
		case !access.Missing(o.err): // else it was dropped meanwhile
			gaps = append(gaps, Gap{Resource: n.String(), Reason: o.err.Error(), Failed: true})
		}
		slots[i] = nil
		scope.progress(i+1, len(names))
	}
	return gaps, nil
}

func labelled(o *access.Object) labels.Object {
	return labels.Object{
		Resource: o.Resource, Warehouse: o.Target.Warehouse, Upstream: o.Target.Upstream.Name,
		Catalog: o.Target.Warehouse.Catalog, Table: o.Table,
	}
}

// explainLabels says how an object came by its classifications.
func explainLabels(ctx context.Context, service *access.Service, o *access.Object) (*labels.Explanation, error) {
	tags, err := service.Classifier().Fetch(ctx, labelled(o))
	if err != nil {
		return nil, fmt.Errorf("the labels of %s: %w", o.Resource, err)
	}
	return service.Classifier().Explain(labelled(o), tags), nil
}
