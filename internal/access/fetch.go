package access

import (
	"context"
	"net/http"

	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/model"
)

// LoadFrom loads a table or a view from one catalog, past the cache and whatever the routes say.
func (s *Service) LoadFrom(ctx context.Context, target *Target, kind model.Kind, r model.Resource) (*Result, error) {
	return s.fetch(ctx, target, kind, r, true)
}

func (s *Service) fetch(ctx context.Context, target *Target, kind model.Kind, r model.Resource, fresh bool) (*Result, error) {
	op := model.LoadTable
	if kind == model.KindView {
		op = model.LoadView
	}
	request := target.request(op, r, target.objectGeneration(r))
	call := model.Call{Op: op, Namespace: r.Namespace, Name: r.Name}
	var result *Result
	var err error
	if fresh || request.TTL == 0 {
		result, err = s.fetchNow(ctx, target, kind, call, request.Key)
	} else {
		result, err = s.fetchCached(ctx, target, kind, call, request)
	}
	if Missing(err) {
		// Java takes any other type of 404, a missing namespace included, for a failure.
		return nil, model.NoSuch(kind, r)
	}
	return result, err
}

// fetchNow always asks the upstream, but parses a reply only if it differs from the last.
func (s *Service) fetchNow(ctx context.Context, target *Target, kind model.Kind, call model.Call, key string) (*Result, error) {
	reply, err := target.Catalog.Do(ctx, &call)
	if err != nil {
		return nil, err
	}
	result, err := cache.Derive(s.cache, key, reply.Body, func() (*Result, error) { return ReadResult(kind, reply.Body) })
	if err != nil {
		return nil, unreadable(target, err)
	}
	return result, nil
}

func (s *Service) fetchCached(ctx context.Context, target *Target, kind model.Kind, call model.Call, request cache.Request) (*Result, error) {
	return cache.Get(ctx, s.cache, request,
		func(ctx context.Context, expired *cache.Value) (cache.Value, error) {
			call := call
			if expired != nil {
				call.IfNoneMatch = expired.ETag
			}
			reply, err := target.Catalog.Do(ctx, &call)
			if err != nil {
				return cache.Value{}, err
			}
			if reply.NotModified {
				return cache.Value{}, cache.ErrNotModified
			}
			body, err := withoutCredentials(reply.Body)
			if err != nil {
				return cache.Value{}, unreadable(target, err)
			}
			return cache.Value{Body: body, ETag: reply.ETag}, nil
		},
		func(value cache.Value) (*Result, error) {
			result, err := parseResult(kind, value.Body)
			if err != nil {
				return nil, unreadable(target, err)
			}
			return result, nil
		})
}

// Missing reports whether err says that a name does not exist in a warehouse that does.
func Missing(err error) bool {
	return model.StatusOf(err) == http.StatusNotFound && model.AsError(err).Type != model.TypeNoSuchWarehouse && !Broken(err)
}

// Broken reports whether err says that a table is in its catalog, but its metadata file is gone.
func Broken(err error) bool {
	return model.StatusOf(err) == http.StatusNotFound && model.AsError(err).Type == model.TypeNotFound
}

func unreadable(target *Target, cause error) error {
	return model.BadGateway("the catalog behind the warehouse %s sent a reply that cannot be read", target.Warehouse.Name).Because(cause)
}
