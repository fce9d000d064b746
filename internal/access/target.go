package access

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/labels"
	"github.com/bergway/bergway/upstream"
)

// traitsTTL is how long replicas share what a catalog said of itself.
const traitsTTL = 5 * time.Minute

// A Target is the catalog that serves a resource.
type Target struct {
	Warehouse *config.Warehouse
	Upstream  *config.Upstream
	Catalog   upstream.Catalog
	// Routes holds, by folded name, the top-level namespaces that another catalog serves.
	Routes map[string]*Target

	// scope names the catalog in the cache. It does not depend on the warehouse's name, so
	// replicas that are partway through a change of configuration still invalidate each other.
	scope string
	// foldedScope is the same for every spelling of the catalog's name that a wildcard lets through.
	foldedScope string
	cache       *cache.Cache
	traits      atomic.Pointer[knownTraits]
	uncached    bool
}

type knownTraits struct {
	*model.Traits
	until time.Time
}

// Target finds the catalog for a resource, by its warehouse and its top-level namespace.
// It calls no upstream.
func (s *Service) Target(r model.Resource) (*Target, error) {
	target, ok := s.targets.Get(r.Warehouse)
	if !ok {
		warehouse, ok := s.config.Warehouse(r.Warehouse)
		if !ok {
			return nil, model.Errorf(http.StatusNotFound, model.TypeNoSuchWarehouse, "Warehouse does not exist: %s", r.Warehouse)
		}
		var err error
		if target, err = s.NewTarget(warehouse); err != nil {
			return nil, err
		}
		if earlier, raced, _ := s.targets.PeekOrAdd(r.Warehouse, target); raced {
			target = earlier
		}
	}
	// In any case, or another spelling would reach the copy that a move left behind.
	if len(target.Routes) > 0 && len(r.Namespace) > 0 {
		if routed := target.Routes[model.Fold(r.Namespace[0])]; routed != nil {
			return routed, nil
		}
	}
	return target, nil
}

// NewTarget opens the catalog of a warehouse, which need not be a configured one.
func (s *Service) NewTarget(warehouse *config.Warehouse) (*Target, error) {
	catalog, err := s.upstreams[warehouse.Upstream].Catalog(warehouse)
	if err != nil {
		return nil, err
	}
	target := &Target{
		Warehouse: warehouse, Upstream: s.config.Upstreams[warehouse.Upstream], Catalog: catalog,
		Routes: map[string]*Target{}, cache: s.cache, uncached: s.uncached,
	}
	address := target.Upstream.URI + target.Upstream.Region
	if target.IsLocal() {
		address = s.config.Server.DataDir
	}
	target.scope = digest(warehouse.Upstream, address, warehouse.Catalog, warehouse.Prefix)
	target.foldedScope = digest(warehouse.Upstream, address, model.Fold(warehouse.Catalog), warehouse.Prefix)
	for _, route := range warehouse.Routes {
		if target.Routes[model.Fold(route.Namespace)], err = s.NewTarget(warehouse.Via(route)); err != nil {
			return nil, err
		}
	}
	return target, nil
}

// SameCatalog reports whether two targets are one catalog.
func (t *Target) SameCatalog(other *Target) bool { return t.scope == other.scope }

// IsLocal reports whether the catalog is the embedded one.
func (t *Target) IsLocal() bool { return t.Upstream.Type == "local" }

// Traits returns what the catalog can do. Replicas share the answer, so that one that
// has just started can serve cached tables without the upstream.
func (t *Target) Traits(ctx context.Context) (*model.Traits, error) {
	if t.IsLocal() {
		return t.Catalog.Traits(ctx)
	}
	known := t.traits.Load()
	if known != nil && time.Now().Before(known.until) {
		return known.Traits, nil
	}
	request := cache.Request{Key: t.scope + "/traits/" + digest(string(rawjson.Of(t.Upstream)), strconv.FormatBool(t.Warehouse.ReadOnly)), TTL: traitsTTL}
	traits, err := cache.Get(ctx, t.cache, request,
		func(ctx context.Context, _ *cache.Value) (cache.Value, error) {
			traits, err := t.Catalog.Traits(ctx)
			return cache.Value{Body: rawjson.Of(traits)}, err
		},
		func(value cache.Value) (traits *model.Traits, err error) {
			return traits, json.Unmarshal(value.Body, &traits)
		})
	if err != nil {
		if known != nil {
			return known.Traits, nil
		}
		return nil, err
	}
	t.traits.Store(&knownTraits{Traits: traits, until: time.Now().Add(traitsTTL)})
	return traits, nil
}

// Generations are named in folded case, since a catalog that folds has one table for many spellings.
func (t *Target) objectGeneration(r model.Resource) string {
	return t.foldedScope + "/object/" + model.Fold(pathOf(r))
}

func (t *Target) namespaceGeneration(namespace []string) string {
	return t.foldedScope + "/namespace/" + model.Fold(strings.Join(namespace, model.LevelSeparator))
}

// request names the cached answer to op on r, guarded by one generation.
func (t *Target) request(op model.Operation, r model.Resource, generation string) cache.Request {
	request := cache.Request{Names: []string{generation}, Key: t.scope + "/" + string(op) + "/" + pathOf(r)}
	if !t.uncached {
		request.TTL, request.StaleIfError = t.Warehouse.Cache.TTL, t.Warehouse.Cache.StaleIfError
	}
	return request
}

// Labelled names a table of this catalog to the label sources.
func (t *Target) Labelled(r model.Resource, table *model.Table) labels.Object {
	return labels.Object{
		Resource: r, Warehouse: t.Warehouse, Upstream: t.Upstream.Name, Catalog: t.Warehouse.Catalog, Table: table,
	}
}

// pathOf joins the names below the warehouse with a character that no name holds.
func pathOf(r model.Resource) string {
	return strings.Join(r.Namespace, model.LevelSeparator) + model.LevelSeparator + r.Name
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}
