// Package cache keeps what upstreams said in two levels: an LRU bounded by
// bytes, then Redis if there is one.
//
// Every entry is guarded by the generations of some names. A change gives its
// names new random generations, and an entry is served only while those that
// were read before it was filled still stand. So once [Cache.Invalidate] has
// returned, no replica serves the older state. A replica that cannot read
// generations uses no entry at all. Only one that has lost Redis while others
// still have it can leave them stale, and the entry's lifetime bounds that.
package cache

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

const defaultMemoryBytes = 256 << 20

// Events passed to [Options.Observe].
const (
	eventHit         = "hit"
	eventRedisHit    = "redis_hit"
	eventMiss        = "miss"
	eventRevalidated = "revalidated"
	eventShared      = "shared"
	eventStale       = "stale"
	eventBypass      = "bypass"
	eventEviction    = "eviction"
	eventInvalidate  = "invalidation"
	eventRedisError  = "redis_error"
	eventBadEntry    = "bad_entry"
)

// ErrNotModified is returned by a [Fill] to keep the expired value.
var ErrNotModified = errors.New("not modified")

// Options configures a [Cache].
type Options struct {
	// MemoryBytes bounds the LRU. Zero means 256 MiB.
	MemoryBytes int64
	// Redis is nil for a cache that serves one replica.
	Redis *RedisOptions
	// Key encrypts Redis entries and hides their names. With Redis it must
	// have 32 bytes or more.
	Key []byte
	// PreviousKeys still open the entries that were written under them.
	PreviousKeys [][]byte
	Logger       *slog.Logger
	// Observe is told of each event: hit, redis_hit, miss, revalidated, shared,
	// stale, bypass, eviction, invalidation, redis_error and bad_entry.
	Observe func(event string)
}

// Request names an entry and says how long it may be used.
type Request struct {
	// Names are those whose generations guard the entry, already case-folded.
	// One Key must always come with the same names in the same order.
	Names []string
	// Key is the entry's exact identity.
	Key string
	// TTL counts from the moment at which the fill began. Zero stores nothing.
	TTL time.Duration
	// StaleIfError is how long after its TTL an entry may stand in for a fill
	// that fails with an error whose method Outage() bool returns true.
	StaleIfError time.Duration
}

// Value is what is stored. Its Body is shared and must not be changed.
type Value struct {
	Body []byte
	ETag string
}

// Fill fetches a value. If expired is not nil, it is an earlier value with an
// ETag, and the Fill may return [ErrNotModified] to keep it.
//
// A Fill may serve many callers and outlive the first. Its context has that
// caller's values but no deadline, and ends when nobody waits any more.
type Fill func(ctx context.Context, expired *Value) (Value, error)

// Cache is safe for concurrent use.
type Cache struct {
	memory      *memory
	flights     flights
	generations generations
	client      redis.UniversalClient // nil without Redis
	store       *store                // nil without Redis
	seed        maphash.Seed
	notes       *memory
	sharedNotes *store // nil without Redis
	logger      *slog.Logger
	observe     func(event string)
}

// New returns a cache. It does not wait for Redis, and succeeds while Redis is down.
func New(opts Options) (*Cache, error) {
	if opts.MemoryBytes < 0 {
		return nil, fmt.Errorf("the cache's memory cannot be %d bytes", opts.MemoryBytes)
	}
	if opts.MemoryBytes == 0 {
		opts.MemoryBytes = defaultMemoryBytes
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if opts.Observe == nil {
		opts.Observe = func(string) {}
	}
	c := &Cache{
		memory:  newMemory(opts.MemoryBytes, opts.Observe),
		flights: flights{running: map[flightKey]*flight{}},
		notes:   newMemory(noteMemoryBytes, func(string) {}),
		seed:    maphash.MakeSeed(),
		logger:  opts.Logger,
		observe: opts.Observe,
	}
	if opts.Redis == nil {
		c.generations = new(localGenerations)
		return c, nil
	}
	sealers, err := newSealers("entry", opts.Key, opts.PreviousKeys)
	if err != nil {
		return nil, err
	}
	noteSealers, err := newSealers("note", opts.Key, opts.PreviousKeys)
	if err != nil {
		return nil, err
	}
	if c.client, err = opts.Redis.newClient(); err != nil {
		return nil, err
	}
	timeout := opts.Redis.timeout()
	c.store = &store{client: c.client, sealers: sealers, timeout: timeout, observe: c.observe}
	c.sharedNotes = &store{client: c.client, sealers: noteSealers, timeout: timeout, observe: c.observe}
	c.generations = newSharedGenerations(c.client, timeout, c.logger, c.observe)
	return c, nil
}

// Close releases Redis. Later calls of [Get] still give right answers.
func (c *Cache) Close() {
	c.generations.close()
	if c.client != nil {
		_ = c.client.Close() // fails only if it is closed already
	}
}

// Ping reports whether Redis answers. Without Redis it returns nil.
func (c *Cache) Ping(ctx context.Context) error {
	if c.client == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.store.timeout)
	defer cancel()
	if err := c.client.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("redis: %w", err)
	}
	return nil
}

// Redis returns the cache's client, or nil without Redis. The cache closes it.
func (c *Cache) Redis() redis.UniversalClient { return c.client }

// Size returns the bytes that the LRU's entries are charged.
func (c *Cache) Size() int64 { return c.memory.size() }

// Clear empties the LRU of this process. Notes and Redis keep what they have.
func (c *Cache) Clear() {
	c.memory.mu.Lock()
	defer c.memory.mu.Unlock()
	c.memory.lru.Purge()
}

// Invalidate ends the current generation of each name. Call it after a change
// was forwarded and before answering, whatever the outcome. It runs even if ctx
// has ended. If Redis does not confirm it, every generation is discarded as
// soon as Redis answers again.
func (c *Cache) Invalidate(ctx context.Context, names ...string) {
	if len(names) == 0 {
		return
	}
	c.generations.renew(context.WithoutCancel(ctx), appendSlots(nil, names))
	c.observe(eventInvalidate)
}
