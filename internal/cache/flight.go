package cache

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
)

var errFillPanicked = errors.New("cache: a fill panicked")

// A flightKey includes the stamp, so that a caller who arrives after a change
// never joins a fill that began before it.
type flightKey struct {
	key   string
	stamp uint64
}

type flights struct {
	mu      sync.Mutex
	running map[flightKey]*flight
}

// A flight is one fill and those who wait for it. Unlike singleflight's, it
// counts its waiters, so that work that nobody wants any more is cancelled.
type flight struct {
	waiters int // guarded by flights.mu
	cancel  context.CancelFunc
	done    chan struct{}
	entry   *entry
	err     error
}

// share runs resolve once for all concurrent callers with the same key.
func (c *Cache) share(ctx context.Context, key flightKey, resolve func(context.Context) (*entry, error)) (*entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.flights.mu.Lock()
	f, joined := c.flights.running[key]
	if !joined {
		detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
		f = &flight{cancel: cancel, done: make(chan struct{})}
		c.flights.running[key] = f
		go c.fly(detached, key, f, resolve)
	}
	f.waiters++
	c.flights.mu.Unlock()
	if joined {
		c.observe(eventShared)
	}

	select {
	case <-f.done:
		return f.entry, f.err
	case <-ctx.Done():
		c.flights.mu.Lock()
		defer c.flights.mu.Unlock()
		if f.waiters--; f.waiters == 0 {
			c.flights.end(key, f)
		}
		return nil, ctx.Err()
	}
}

func (c *Cache) fly(ctx context.Context, key flightKey, f *flight, resolve func(context.Context) (*entry, error)) {
	defer func() {
		// No HTTP server's recovery covers this goroutine.
		if cause := recover(); cause != nil {
			c.logger.ErrorContext(ctx, "a cache fill panicked", "cause", cause, "stack", string(debug.Stack()))
		}
		c.flights.mu.Lock()
		c.flights.end(key, f)
		c.flights.mu.Unlock()
		close(f.done)
	}()
	f.err = errFillPanicked
	f.entry, f.err = resolve(ctx)
}

// end closes f to newcomers and cancels it. The caller holds mu.
func (fs *flights) end(key flightKey, f *flight) {
	if fs.running[key] == f {
		delete(fs.running, key)
	}
	f.cancel()
}
