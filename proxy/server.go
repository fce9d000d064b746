// Package proxy is the gateway's endpoint. Each request passes through one pipeline:
// route, authenticate, authorize, handle, audit, reply.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/admission"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/moves"
	"github.com/bergway/bergway/internal/planning"
	"github.com/bergway/bergway/internal/telemetry"
)

// Options are what a Server needs beside its configuration.
type Options struct {
	// URL is where the server can be reached. It serves when the configuration has no
	// public_url. If both are empty, each reply uses the host that its request named.
	URL string
	// Version is reported in metrics and traces.
	Version string
	// Logger may be nil.
	Logger *slog.Logger
}

// A Server is the catalog endpoint, as an http.Handler.
type Server struct {
	options   Options
	log       *slog.Logger
	router    *router
	telemetry *telemetry.Telemetry
	cache     *cache.Cache
	audit     *audit.Log
	auditDir  string
	masked    *masked.Service
	planner   *planning.Planner
	moves     *moves.Book
	throttle  *auth.Throttle
	gate      *admission.Gate

	state     atomic.Pointer[state]
	reloading sync.Mutex
	retiring  sync.WaitGroup
}

// New starts a server. It calls no upstream and does not wait for Redis.
func New(ctx context.Context, cfg *config.Config, options Options) (_ *Server, err error) {
	s := &Server{options: options, log: options.Logger, router: newRouter(), throttle: auth.NewThrottle()}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	ring, err := cfg.Keys()
	if err != nil {
		return nil, err
	}
	if s.telemetry, err = telemetry.Setup(ctx, telemetry.Options{Version: options.Version, Logger: s.log}); err != nil {
		return nil, err
	}
	if s.cache, err = access.OpenCache(cfg.Cache, ring, s.log, s.telemetry.ObserveCache); err != nil {
		return nil, err
	}
	s.gate = admission.NewGate(s.cache.Clear)
	s.auditDir = cfg.Audit.Dir
	auditKeys := ring.Keys(audit.KeyPurpose)
	s.audit, err = audit.Open(audit.Options{
		Dir: cfg.Audit.Dir, Key: auditKeys[0], PreviousKeys: auditKeys[1:], Retain: cfg.Audit.Retain,
		Followers: sinkNames(cfg), Logger: s.log,
	})
	if err != nil {
		return nil, fmt.Errorf("the audit log cannot be opened: %w", err)
	}
	s.masked = masked.New(masked.Options{Telemetry: s.telemetry, Logger: s.log, Redis: s.cache.Redis()})
	s.planner = planning.New(s.masked)
	s.moves = moves.Open(cfg.Server.DataDir, s.cache.Redis(), ring, s.log)
	s.moves.KeepSyncing()
	first, err := s.newState(cfg)
	if err != nil {
		return nil, err
	}
	s.masked.Configure(cfg, first.keys)
	s.masked.KeepSweeping()
	s.state.Store(first)
	return s, s.addGauges()
}

func (s *Server) addGauges() error {
	return errors.Join(
		s.telemetry.Gauge("cache_bytes", "Bytes held by the in-memory cache.", func() float64 { return float64(s.cache.Size()) }),
		s.telemetry.Gauge("audit_healthy", "1 while the audit log can be written.", func() float64 {
			if s.audit.Healthy() != nil {
				return 0
			}
			return 1
		}))
}

// Admin returns the handler for the admin listener: metrics and health.
func (s *Server) Admin() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.telemetry.MetricsHandler())
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if !s.serveHealth(w, r) {
			http.NotFound(w, r)
		}
	})
	return mux
}

// Close waits for the requests in flight and releases everything. Stop the listeners first.
func (s *Server) Close() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	if last := s.state.Swap(nil); last != nil {
		last.retire()
	}
	s.retiring.Wait()
	var errs []error
	if s.masked != nil {
		s.planner.Close()
		s.masked.Close()
	}
	if s.moves != nil {
		s.moves.Close()
	}
	if s.audit != nil {
		errs = append(errs, s.audit.Close())
	}
	if s.cache != nil {
		s.cache.Close()
	}
	if s.telemetry != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		errs = append(errs, s.telemetry.Shutdown(ctx))
	}
	return errors.Join(errs...)
}
