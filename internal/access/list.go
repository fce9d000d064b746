package access

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/model"
)

// parallelLoads bounds the loads that one listing or one search makes at a time.
const parallelLoads = 16

// Names returns, sorted, every name that a list operation finds directly in parent.
// The slice is shared and must not be changed.
func (s *Service) Names(ctx context.Context, op model.Operation, parent model.Resource) ([]string, error) {
	target, err := s.Target(parent)
	if err != nil {
		return nil, err
	}
	names, err := s.NamesIn(ctx, target, op, parent)
	if err != nil || len(parent.Namespace) > 0 || len(target.Routes) == 0 {
		return names, err
	}
	// Each routed namespace comes from its own catalog, and from there alone.
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return target.Routes[model.Fold(name)] != nil })
	for folded, routed := range target.Routes {
		theirs, err := s.NamesIn(ctx, routed, op, parent)
		if err != nil {
			return nil, err
		}
		for _, name := range theirs {
			if model.Fold(name) == folded {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names, nil
}

// NamesIn is Names in one catalog, whatever the routes say.
func (s *Service) NamesIn(ctx context.Context, target *Target, op model.Operation, parent model.Resource) ([]string, error) {
	return readInNamespace(ctx, s, target, op, parent, parseNames)
}

// Document returns the upstream's reply to LoadNamespaceMetadata or LoadFunction.
func (s *Service) Document(ctx context.Context, op model.Operation, r model.Resource) ([]byte, error) {
	target, err := s.Target(r)
	if err != nil {
		return nil, err
	}
	return readInNamespace(ctx, s, target, op, r, func(body []byte) ([]byte, error) { return body, nil })
}

func readInNamespace[T any](ctx context.Context, s *Service, target *Target, op model.Operation, r model.Resource, parse func([]byte) (T, error)) (T, error) {
	return cache.Get(ctx, s.cache, target.request(op, r, target.namespaceGeneration(r.Namespace)),
		func(ctx context.Context, _ *cache.Value) (cache.Value, error) {
			reply, err := target.Catalog.Do(ctx, &model.Call{Op: op, Namespace: r.Namespace, Name: r.Name})
			if err != nil {
				return cache.Value{}, err
			}
			return cache.Value{Body: reply.Body}, nil
		},
		func(value cache.Value) (T, error) {
			parsed, err := parse(value.Body)
			if err != nil {
				err = unreadable(target, err)
			}
			return parsed, err
		})
}

// listedName is the last level of a namespace, a table identifier or a function identifier.
type listedName string

func (n *listedName) UnmarshalJSON(data []byte) error {
	var identifier struct {
		Name string `json:"name"`
	}
	if json.Unmarshal(data, &identifier) == nil {
		*n = listedName(identifier.Name)
		return nil
	}
	var levels []string
	if err := json.Unmarshal(data, &levels); err != nil || len(levels) == 0 {
		return errors.New("a listing holds something that is not a name")
	}
	*n = listedName(levels[len(levels)-1])
	return nil
}

func parseNames(body []byte) ([]string, error) {
	var listing struct {
		Namespaces  []listedName `json:"namespaces"`
		Identifiers []listedName `json:"identifiers"`
	}
	if err := json.Unmarshal(body, &listing); err != nil {
		return nil, err
	}
	var names []string
	for _, name := range slices.Concat(listing.Namespaces, listing.Identifiers) {
		// No request can name what CheckName refuses, so it is of no use to list it.
		if model.CheckName(string(name)) == nil {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Child returns the resource that a name in a listing of parent stands for.
func Child(op model.Operation, parent model.Resource, name string) model.Resource {
	if op == model.ListNamespaces {
		parent.Namespace = append(slices.Clip(parent.Namespace), name)
	} else {
		parent.Name = name
	}
	return parent
}

// Visible returns those of the names in parent that the caller may see. Where a deny by
// classification is aimed at the caller, that takes a load of each table or view.
func (s *Service) Visible(ctx context.Context, caller *model.Caller, op model.Operation, parent model.Resource, names []string) ([]string, error) {
	kind := model.KindTable
	if op == model.ListViews {
		kind = model.KindView
	}
	shown := make([]bool, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLoads)
	for i, name := range names {
		r := Child(op, parent, name)
		decision, err := s.Decide(ctx, caller, model.List, r, nil)
		if err != nil {
			return nil, errors.Join(group.Wait(), err)
		}
		shown[i] = decision.Allowed
		if decision.Allowed && decision.NeedsFacts && (op == model.ListTables || op == model.ListViews) {
			group.Go(func() error {
				_, err := s.Authorize(ctx, caller, model.List, kind, r)
				if shown[i] = err == nil; err != nil && model.AsError(err).Outage() {
					return err
				}
				return nil
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var visible []string
	for i, name := range names {
		if shown[i] {
			visible = append(visible, name)
		}
	}
	return visible, nil
}

// Warehouses returns the names of the configured warehouses, without the wildcards:
// the protocol has no way to list an upstream's catalogs.
func (s *Service) Warehouses() []string {
	names := slices.Sorted(maps.Keys(s.config.Warehouses))
	return slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, "*") })
}

// Walk calls visit for each table and view in a warehouse or a namespace, at any depth,
// in the order of their names. It loads none of them.
func (s *Service) Walk(ctx context.Context, root model.Resource, visit func(model.Kind, model.Resource) error) error {
	target, err := s.Target(root)
	if err != nil {
		return err
	}
	traits, err := target.Traits(ctx)
	if err != nil {
		return err
	}
	for _, op := range []model.Operation{model.ListTables, model.ListViews, model.ListNamespaces} {
		if !traits.Operations[op] || len(root.Namespace) == 0 && op != model.ListNamespaces {
			continue
		}
		names, err := s.Names(ctx, op, root)
		if err != nil && (op == model.ListTables || len(root.Namespace) == 0 || !LacksFeature(err)) {
			return err
		}
		for _, name := range names {
			switch child := Child(op, root, name); op {
			case model.ListTables:
				err = visit(model.KindTable, child)
			case model.ListViews:
				err = visit(model.KindView, child)
			default:
				if err = s.Walk(ctx, child, visit); Missing(err) { // dropped meanwhile
					err = nil
				}
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// LacksFeature reports how a catalog without views or nested namespaces answers a listing of them.
func LacksFeature(err error) bool {
	status := model.StatusOf(err)
	return status == http.StatusBadRequest || status == http.StatusNotAcceptable
}
