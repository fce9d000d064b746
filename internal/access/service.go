// Package access answers the gateway's central question: what may this caller have of
// this table? It fetches what the upstream says, classifies it, and asks the policy.
// Serving and every report go through it, so they cannot disagree.
package access

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/telemetry"
	"github.com/bergway/bergway/labels"
	"github.com/bergway/bergway/upstream"
)

const (
	// maxTargets bounds the warehouses that a wildcard can bring into being.
	maxTargets = 4096
	// maxVended bounds the tables whose upstream credentials are kept.
	maxVended = 4096
)

// Options are the parts of a gateway that outlive a configuration.
type Options struct {
	// Cache may be nil for a command that runs once. It then gets a small one of its own.
	Cache *cache.Cache
	// Telemetry may be nil.
	Telemetry *telemetry.Telemetry
	Logger    *slog.Logger
	// Uncached makes every load and listing ask the upstream.
	Uncached bool
	// Now replaces the clock by which rules expire.
	Now func() time.Time
}

// A Service gives access to the warehouses of one configuration.
type Service struct {
	config     *config.Config
	upstreams  map[string]*upstream.Upstream
	classifier *labels.Classifier
	cache      *cache.Cache
	ownsCache  bool
	uncached   bool
	now        func() time.Time

	targets *lru.Cache[string, *Target]
	vended  *lru.Cache[string, vendedAccess]
	vending singleflight.Group
}

// New opens the upstreams of cfg. It calls none of them.
func New(cfg *config.Config, opts Options) (_ *Service, err error) {
	s := &Service{config: cfg, upstreams: map[string]*upstream.Upstream{}, cache: opts.Cache, now: opts.Now, uncached: opts.Uncached}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if s.now == nil {
		s.now = time.Now
	}
	if s.cache == nil {
		if s.cache, err = cache.New(cache.Options{MemoryBytes: 16 << 20, Logger: opts.Logger}); err != nil {
			return nil, err
		}
		s.ownsCache = true
	}
	for name, settings := range cfg.Upstreams {
		opened, err := upstream.Open(settings, upstream.Options{
			DataDir: cfg.Server.DataDir, MaxBody: int64(cfg.Limits.UpstreamBody),
			Telemetry: opts.Telemetry, Logger: opts.Logger,
		})
		if err != nil {
			return nil, fmt.Errorf("upstream %s: %w", name, err)
		}
		s.upstreams[name] = opened
	}
	if s.classifier, err = labels.New(cfg, s.upstreams, s.cache); err != nil {
		return nil, err
	}
	var targetsErr, vendedErr error
	s.targets, targetsErr = lru.New[string, *Target](maxTargets)
	s.vended, vendedErr = lru.New[string, vendedAccess](maxVended)
	return s, errors.Join(targetsErr, vendedErr)
}

// Close releases the upstreams.
func (s *Service) Close() {
	for _, u := range s.upstreams {
		_ = u.Close()
	}
	if s.ownsCache {
		s.cache.Close()
	}
}

// Config returns the configuration that the service serves.
func (s *Service) Config() *config.Config { return s.config }

// Classifier returns the service's label sources and rules.
func (s *Service) Classifier() *labels.Classifier { return s.classifier }

// Upstream returns the upstream of that name, or nil.
func (s *Service) Upstream(name string) *upstream.Upstream { return s.upstreams[name] }

// Cache returns the cache in front of the upstreams.
func (s *Service) Cache() *cache.Cache { return s.cache }

// Invalidate ends the life of all that is cached about the given tables, views or
// namespaces, on every replica. Call it after a change was forwarded, whatever came of it.
func (s *Service) Invalidate(ctx context.Context, target *Target, what Effect, resources ...model.Resource) {
	var names []string
	for _, r := range resources {
		if r.Name != "" {
			names = append(names, target.objectGeneration(r))
		}
		switch what {
		case ChangesNames:
			// Some catalogs create a namespace's parents with it, and drop them when empty.
			for depth := range len(r.Namespace) + 1 {
				names = append(names, target.namespaceGeneration(r.Namespace[:depth]))
			}
			if r.Name != "" {
				s.classifier.Forget(ctx, target.Labelled(r, nil))
			}
		case ChangesContent:
			if r.Name == "" {
				names = append(names, target.namespaceGeneration(r.Namespace))
			}
		}
	}
	s.cache.Invalidate(ctx, names...)
}

// An Effect is what an operation changes.
type Effect int

// The effects of operations.
const (
	// ChangesNothing is a read.
	ChangesNothing Effect = iota
	// ChangesContent alters a table, a view or a namespace that keeps its name.
	ChangesContent
	// ChangesNames makes a name appear or disappear, so listings change too.
	ChangesNames
)
