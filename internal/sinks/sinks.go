// Package sinks copies the audit log elsewhere. A sink follows the log's files behind a saved
// cursor, so it delivers every record at least once, and no request ever waits for it.
package sinks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/moves"
	"github.com/bergway/bergway/internal/telemetry"
)

const (
	maxBackoff = 30 * time.Second
	// retryFollow is how soon a process takes over a sink from one that has ended.
	retryFollow = 250 * time.Millisecond
)

// An entry is a record, and its line as the log has it, with its link in the chain.
type entry struct {
	*audit.Record
	line []byte
}

// A destination takes a batch whole, or fails and is given it again.
type destination struct {
	deliver            func(context.Context, []entry) error
	maxLines, maxBytes int
}

// Options are what the sinks need of the gateway.
type Options struct {
	// Dir is the folder of the running audit log.
	Dir       string
	Service   *access.Service
	Moves     *moves.Book
	Version   string
	Telemetry *telemetry.Telemetry
	Logger    *slog.Logger
}

// Run feeds the sinks of the service's configuration until ctx ends.
func Run(ctx context.Context, options Options) {
	var running sync.WaitGroup
	for _, settings := range options.Service.Config().Audit.Sinks {
		s := &sink{Options: options, settings: settings}
		if settings.Type == "iceberg" {
			s.destination = destination{deliver: s.appendToTable, maxLines: 50_000, maxBytes: 16 << 20}
		} else {
			s.destination = s.overHTTP()
		}
		running.Go(func() { s.run(ctx) })
	}
	running.Wait()
}

type sink struct {
	Options
	settings config.Sink
	destination
}

func (s *sink) run(ctx context.Context) {
	follower := s.follow(ctx)
	if follower == nil {
		return
	}
	defer func() { _ = follower.Close() }()
	for ctx.Err() == nil {
		lines, err := follower.Next(s.maxLines, s.maxBytes)
		if err != nil {
			s.failed(err)
		}
		size := 0
		for _, line := range lines {
			size += len(line) + 1
		}
		if len(lines) > 0 {
			batch := s.parse(lines)
			if !s.persist(ctx, func() error { return s.deliver(ctx, batch) }) {
				return
			}
			s.Telemetry.ObserveSink(s.settings.Name, len(batch), true)
			if err := follower.Save(); err != nil {
				s.failed(err) // which costs only a repeat after the next start
			}
		}
		if len(lines) < s.maxLines && size < s.maxBytes {
			pause(ctx, s.settings.Interval)
		}
	}
}

// follow waits for the sink's cursor: of the processes that share a folder, one feeds each
// sink and the others stand by. It returns nil if ctx ends first.
func (s *sink) follow(ctx context.Context) *audit.Follower {
	for ctx.Err() == nil {
		switch follower, err := audit.Follow(s.Dir, s.settings.Name); {
		case err == nil:
			return follower
		case errors.Is(err, audit.ErrFollowed):
			pause(ctx, retryFollow)
		default:
			s.failed(err)
			pause(ctx, maxBackoff)
		}
	}
	return nil
}

func (s *sink) parse(lines [][]byte) []entry {
	batch := make([]entry, 0, len(lines))
	for _, line := range lines {
		record, err := audit.Parse(line)
		if err != nil {
			s.Logger.Error("a damaged line of the audit log was not sent; run `bergway audit verify`", "sink", s.settings.Name, "error", err)
			continue
		}
		batch = append(batch, entry{record, line})
	}
	return batch
}

// persist tries step until it works, and reports false if ctx ended first.
func (s *sink) persist(ctx context.Context, step func() error) bool {
	for wait := min(s.settings.Interval, time.Second); ctx.Err() == nil; wait = min(2*wait, maxBackoff) {
		err := guarded(step)
		if err == nil {
			return true
		} else if ctx.Err() == nil {
			s.failed(err)
			pause(ctx, wait)
		}
	}
	return false
}

// guarded turns a panic into an error, so that what a library cannot digest stops one sink and not the gateway.
func guarded(step func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return step()
}

func (s *sink) failed(err error) {
	s.Logger.Warn("an audit sink has failed, and will be tried again", "sink", s.settings.Name, "error", err)
	s.Telemetry.ObserveSink(s.settings.Name, 0, false)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
