// Package migrate moves a namespace to another catalog by registering its tables and views
// there. It copies no data, changes nothing at the source, and saves the labels that the
// other catalog will lack.
package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// parallelCalls bounds the calls in flight to one catalog.
const parallelCalls = 16

// An entry is a table or a view.
type entry struct {
	kind     model.Kind
	resource model.Resource
}

// A survey is a namespace and all below it, as one catalog holds it at one time.
type survey struct {
	// namespaces has each parent before its children.
	namespaces []model.Resource
	entries    []entry
	functions  []model.Resource
}

// list finds what a catalog holds under root. A root that it lacks is empty.
func (m *Migration) list(ctx context.Context, target *access.Target, root model.Resource) (*survey, error) {
	traits, err := target.Traits(ctx)
	if err != nil {
		return nil, err
	}
	found := &survey{}
	for queue := []model.Resource{root}; len(queue) > 0; queue = queue[1:] {
		namespace := queue[0]
		if _, err := properties(ctx, target, namespace); access.Missing(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		found.namespaces = append(found.namespaces, namespace)
		for _, op := range []model.Operation{model.ListTables, model.ListViews, model.ListFunctions, model.ListNamespaces} {
			if !traits.Operations[op] {
				continue
			}
			names, err := m.service.NamesIn(ctx, target, op, namespace)
			if err != nil && (op == model.ListTables || !access.LacksFeature(err)) {
				return nil, fmt.Errorf("listing %s at %s: %w", namespace, target.Upstream.Name, err)
			}
			for _, name := range names {
				switch child := access.Child(op, namespace, name); op {
				case model.ListTables:
					found.entries = append(found.entries, entry{model.KindTable, child})
				case model.ListViews:
					found.entries = append(found.entries, entry{model.KindView, child})
				case model.ListFunctions:
					found.functions = append(found.functions, child)
				default:
					queue = append(queue, child)
				}
			}
		}
	}
	return found, nil
}

// properties returns a namespace's, without those that hold one catalog's way to storage.
func properties(ctx context.Context, target *access.Target, namespace model.Resource) (map[string]string, error) {
	reply, err := target.Catalog.Do(ctx, &model.Call{Op: model.LoadNamespaceMetadata, Namespace: namespace.Namespace})
	if err != nil {
		return nil, err
	}
	var loaded struct {
		Properties map[string]string `json:"properties"`
	}
	err = json.Unmarshal(reply.Body, &loaded)
	maps.DeleteFunc(loaded.Properties, func(key, _ string) bool { return model.ConfiguresFileIO(key) })
	return loaded.Properties, err
}

// each calls work for every entry, several at a time, and reports progress under the name of a step.
func (m *Migration) each(ctx context.Context, step string, entries []entry, work func(context.Context, int, entry) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	var mu sync.Mutex
	done := 0
	for i, e := range entries {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := work(groupCtx, i, e); err != nil {
				return fmt.Errorf("%s %s: %w", step, e.resource, err)
			}
			mu.Lock()
			defer mu.Unlock()
			done++
			m.Progress(step, done, len(entries))
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// A state is the source, loaded and classified.
type state struct {
	*survey
	// objects goes with entries. It is nil for one that is listed but is no Iceberg table or view.
	objects []*access.Object
}

func (m *Migration) readSource(ctx context.Context, step string) (*state, error) {
	found, err := m.list(ctx, m.source, m.namespace)
	if err != nil {
		return nil, err
	}
	s := &state{survey: found, objects: make([]*access.Object, len(found.entries))}
	return s, m.each(ctx, step, found.entries, func(ctx context.Context, i int, e entry) error {
		object, err := m.service.Describe(ctx, e.kind, e.resource)
		if access.Missing(err) {
			return nil
		}
		if err == nil {
			s.objects[i] = object.WithoutMetadata()
		}
		return err
	})
}

// locations returns the metadata file of each table and view, by name.
func (s *state) locations() map[string]string {
	locations := map[string]string{}
	for _, o := range s.objects {
		if o != nil {
			locations[o.Resource.String()] = o.Table.MetadataLocation
		}
	}
	return locations
}

func (s *state) equal(other *state) bool {
	return maps.Equal(s.locations(), other.locations()) &&
		slices.EqualFunc(s.namespaces, other.namespaces, func(a, b model.Resource) bool { return a.String() == b.String() })
}
