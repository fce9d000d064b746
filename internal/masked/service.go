// Package masked gives a caller under restrictions an ordinary Iceberg table that holds
// nothing raw. Its metadata is made when it is loaded. Its manifests and data files are
// made when they are first read, and are kept in a store that callers and replicas share.
//
// Everything is built by allow-list, and no message that a caller sees holds a path or a
// value of the real table.
package masked

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/mask"
	"github.com/bergway/bergway/internal/masked/queue"
	"github.com/bergway/bergway/internal/masked/store"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/internal/scan"
	"github.com/bergway/bergway/internal/sized"
	"github.com/bergway/bergway/internal/telemetry"
)

// Bounds on memory, in bytes.
const (
	rewriteMemory  = 192 << 20
	manifestMemory = 64 << 20
	versionMemory  = 32 << 20
	recordMemory   = 32 << 20
	deleteMemory   = 32 << 20
)

// remembered bounds the caches whose entries are small.
const remembered = 1 << 12

// Options are what a Service keeps for as long as it lives.
type Options struct {
	// Telemetry and Logger may be nil.
	Telemetry *telemetry.Telemetry
	Logger    *slog.Logger
	// Redis, if set, shares rewrites between replicas. The process must then call Work.
	Redis redis.UniversalClient
}

// A Service serves masked tables. A process has one, so that rewrites share one budget
// of memory and carry on through a reload.
type Service struct {
	Options
	setup atomic.Pointer[setup]

	rewriter *mask.Rewriter
	// workers is the number of files that are rewritten at a time.
	workers int
	slots   *semaphore.Weighted
	flights singleflight.Group

	manifests *scan.Cache
	versions  *sized.LRU[string, *version]
	records   *sized.LRU[string, *record]
	deletes   *sized.LRU[string, deleteFile]
	// checked has the time at which all the files of a manifest list were last seen.
	checked *sized.LRU[string, time.Time]

	life    context.Context
	stop    context.CancelFunc
	mu      sync.Mutex
	running sync.WaitGroup
	stores  map[string]*store.Store
	// stopSweeping ends the sweeper of the current configuration.
	stopSweeping context.CancelFunc
}

// setup is what a Service takes from one configuration.
type setup struct {
	config *config.Config
	keys   *s3api.Keys
	sealer *keys.Sealer
	queue  *queue.Queue
	issued *sized.LRU[string, *model.StorageAccess]

	nameKey, saltKey, hashKey []byte
}

// New returns a service that needs Configure before its first use.
func New(opts Options) *Service {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	workers := runtime.GOMAXPROCS(0) + 2 // some wait for storage
	s := &Service{
		Options: opts, rewriter: mask.NewRewriter(rewriteMemory), workers: workers, slots: semaphore.NewWeighted(int64(workers)),
		manifests: sized.NewLRU[string, []*scan.File](manifestMemory),
		versions:  sized.NewLRU[string, *version](versionMemory),
		records:   sized.NewLRU[string, *record](recordMemory),
		deletes:   sized.NewLRU[string, deleteFile](deleteMemory),
		checked:   sized.NewLRU[string, time.Time](remembered),
		stores:    map[string]*store.Store{}, stopSweeping: func() {},
	}
	s.life, s.stop = context.WithCancel(context.Background())
	return s
}

// Configure takes a new configuration into use. It touches no storage.
func (s *Service) Configure(cfg *config.Config, ring *keys.Ring) {
	s.setup.Store(&setup{
		config: cfg, keys: s3api.NewKeys(ring), sealer: ring.Sealer("masked/version/1"),
		queue:   queue.New(s.Redis, ring, s.Logger),
		issued:  sized.NewLRU[string, *model.StorageAccess](remembered),
		nameKey: ring.Key("masked/names"), saltKey: ring.Key("masked/salt"), hashKey: ring.Key("masked/keyed-hash"),
	})
}

// Manifests returns the cache of source manifests, for others who read them.
func (s *Service) Manifests() *scan.Cache { return s.manifests }

// Close stops all work, and waits for it to end.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
}

// begin counts a piece of background work, unless the service is closing.
func (s *Service) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.running.Add(1)
	return true
}

// once runs work for everyone who asks for key meanwhile. The work outlives them all: a
// client that gives up and asks again finds it further on.
func once[T any](ctx context.Context, s *Service, key string, work func(context.Context) (T, error)) (T, error) {
	var none T
	done := s.flights.DoChan(key, func() (value any, err error) {
		if !s.begin() {
			return nil, model.Unavailable("the gateway is shutting down")
		}
		defer s.running.Done()
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v", cause)
			}
		}()
		return work(trace.ContextWithSpan(s.life, trace.SpanFromContext(ctx)))
	})
	select {
	case result := <-done:
		if result.Err != nil {
			return none, result.Err
		}
		return result.Val.(T), nil
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
