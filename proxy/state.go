package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/moves"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/internal/sinks"
	"github.com/bergway/bergway/internal/tablehealth"
	"github.com/bergway/bergway/internal/vending"
)

// A state is all that follows from one configuration. A request sees one from start to end.
type state struct {
	config  *config.Config
	keys    *keys.Ring
	s3Keys  *s3api.Keys
	auth    *auth.Authenticator
	access  *access.Service
	vending *vending.Broker

	// users is read-locked by each request in flight.
	users sync.RWMutex

	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

func (s *Server) newState(cfg *config.Config) (*state, error) {
	ring, err := cfg.Keys()
	if err != nil {
		return nil, err
	}
	next := &state{config: cfg, keys: ring, s3Keys: s3api.NewKeys(ring), vending: vending.New(vending.Options{Keys: ring})}
	if next.auth, err = auth.New(cfg, ring, s.throttle); err != nil {
		return nil, err
	}
	if err := s.moves.CheckRoutes(context.Background(), cfg); err != nil {
		return nil, err
	}
	if err := s.audit.ArchivePolicy(cfg.PolicyHash, cfg.PolicyText); err != nil {
		return nil, fmt.Errorf("the policy cannot be archived beside the audit log: %w", err)
	}
	next.access, err = access.New(cfg, access.Options{Cache: s.cache, Telemetry: s.telemetry, Logger: s.log})
	if err != nil {
		return nil, err
	}
	s.startBackground(next)
	return next, nil
}

// startBackground begins the work that no request waits for.
func (s *Server) startBackground(st *state) {
	ctx, stop := context.WithCancel(context.Background())
	st.stopBackground = stop
	s.audit.AwaitFollowers(sinkNames(st.config))
	st.background.Go(func() { s.masked.Work(ctx, st.access, st.keys) })
	st.background.Go(func() { tablehealth.Run(ctx, st.access, s.telemetry, s.log) })
	st.background.Go(func() {
		sinks.Run(ctx, sinks.Options{
			Dir: s.auditDir, Service: st.access, Moves: s.moves, Version: s.options.Version, Telemetry: s.telemetry, Logger: s.log,
		})
	})
}

func sinkNames(cfg *config.Config) (names []string) {
	for _, sink := range cfg.Audit.Sinks {
		names = append(names, sink.Name)
	}
	return names
}

// Reload reads a configuration file and swaps it in, whole. If that fails, the running
// one stays. Requests in flight end under the configuration that they began with.
// Listeners, the cache and the audit log keep the settings that they started with.
func (s *Server) Reload(path string) (_ *config.Config, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	defer func() { s.telemetry.ObserveReload(err == nil) }()
	if s.state.Load() == nil {
		return nil, errors.New("the server is closed")
	}
	cfg, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	if running := s.state.Load().config.Server.DataDir; cfg.Server.DataDir != running {
		return nil, fmt.Errorf("server.data_dir cannot change from %s without a restart", running)
	}
	next, err := s.newState(cfg)
	if err != nil {
		return nil, err
	}
	s.masked.Configure(cfg, next.keys)
	s.masked.KeepSweeping()
	if !maps.Equal(routesOf(s.state.Load().config), routesOf(cfg)) {
		// Without Redis, what `migrate` changed at a catalog has invalidated nothing here.
		s.cache.Clear()
	}
	s.retiring.Go(s.state.Swap(next).retire)
	return cfg, nil
}

// routesOf returns the catalog of each routed namespace.
func routesOf(cfg *config.Config) map[[2]string]moves.Destination {
	routes := map[[2]string]moves.Destination{}
	for name, warehouse := range cfg.Warehouses {
		for _, route := range warehouse.Routes {
			routes[[2]string{name, route.Namespace}] = moves.DestinationOf(warehouse.Via(route))
		}
	}
	return routes
}

// acquire returns the current state, to be released, or nil if the server is closed.
func (s *Server) acquire() *state {
	for {
		// Only a state that has been swapped out refuses the lock.
		if current := s.state.Load(); current == nil || current.users.TryRLock() {
			return current
		}
	}
}

func (st *state) release() { st.users.RUnlock() }

// retire closes the state once its last request has ended. The lock is never released.
func (st *state) retire() {
	st.stopBackground()
	st.background.Wait()
	st.users.Lock()
	st.access.Close()
}
