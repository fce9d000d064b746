package upstream

import (
	"context"
	"maps"
	"sync/atomic"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream/internal/rest"
)

// readOnly neither advertises nor forwards a change.
type readOnly struct {
	Catalog
	warehouse string
	traits    atomic.Pointer[model.Traits]
}

func (r *readOnly) Traits(ctx context.Context) (*model.Traits, error) {
	if traits := r.traits.Load(); traits != nil {
		return traits, nil
	}
	all, err := r.Catalog.Traits(ctx)
	if err != nil {
		return nil, err
	}
	traits := *all
	traits.Operations = maps.Clone(all.Operations)
	maps.DeleteFunc(traits.Operations, func(op model.Operation, _ bool) bool { return rest.Changes(op) })
	r.traits.Store(&traits)
	return &traits, nil
}

func (r *readOnly) Do(ctx context.Context, call *model.Call) (*model.Reply, error) {
	if rest.Changes(call.Op) {
		return nil, model.Forbidden("warehouse %s is read-only", r.warehouse)
	}
	return r.Catalog.Do(ctx, call)
}
