package masked

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/masked/store"
	"github.com/bergway/bergway/internal/model"
)

// store returns the store that some settings name.
func (s *Service) store(settings config.MaskedFiles) (*store.Store, error) {
	properties := settings.Properties.Reveal()
	key := fmt.Sprintf("%q %q", settings.Store, properties)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stores[key] == nil {
		opened, err := store.Open(s.life, settings.Store, properties, s.limits)
		if err != nil {
			return nil, storeFailure(err)
		}
		s.stores[key] = opened
	}
	return s.stores[key], nil
}

func (s *Service) limits(warehouse string) store.Limits {
	cfg := s.setup.Load().config
	settings := cfg.MaskedFiles
	if w, ok := cfg.Warehouse(warehouse); ok {
		settings = w.MaskedFiles
	}
	return store.Limits{MaxSize: int64(settings.MaxSize), MaxAge: settings.MaxAge}
}

// allSettings returns the top-level settings and those of each warehouse.
func allSettings(cfg *config.Config) []config.MaskedFiles {
	all := []config.MaskedFiles{cfg.MaskedFiles}
	for _, w := range cfg.Warehouses {
		all = append(all, w.MaskedFiles)
	}
	return all
}

// eachStore visits every configured store once, and goes on after a failure.
func (s *Service) eachStore(visit func(*store.Store) error) error {
	var failures []error
	seen := map[*store.Store]bool{}
	for _, settings := range allSettings(s.setup.Load().config) {
		st, err := s.store(settings)
		if err == nil && !seen[st] {
			seen[st] = true
			err = visit(st)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// Sweep brings every store within its max_age and max_size.
func (s *Service) Sweep(ctx context.Context) error {
	return s.eachStore(func(st *store.Store) error { return st.Sweep(ctx) })
}

// KeepSweeping sweeps in the background until Close. A server calls it after each Configure.
func (s *Service) KeepSweeping() {
	interval := 5 * time.Minute
	for _, settings := range allSettings(s.setup.Load().config) {
		interval = min(interval, max(settings.MaxAge/20, 100*time.Millisecond))
	}
	if !s.begin() {
		return
	}
	ctx, stop := context.WithCancel(s.life)
	s.mu.Lock()
	s.stopSweeping()
	s.stopSweeping = stop
	s.mu.Unlock()
	go func() {
		defer s.running.Done()
		for ctx.Err() == nil {
			if err := s.Sweep(ctx); err != nil && ctx.Err() == nil {
				s.Logger.Warn("the store of masked files could not be swept", "error", err)
			}
			select {
			case <-time.After(interval):
			case <-ctx.Done():
			}
		}
	}()
}

// Purge removes a table's files from every store, or all tables' if table is zero. With
// the table's real UUID it also finds those that were kept under an earlier name.
func (s *Service) Purge(ctx context.Context, table model.Resource, uuid string) (total store.Removed, err error) {
	err = s.eachStore(func(st *store.Store) error {
		removed, err := st.Purge(ctx, table, uuid)
		total.Files, total.Bytes = total.Files+removed.Files, total.Bytes+removed.Bytes
		return err
	})
	return total, err
}
