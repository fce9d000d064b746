package cache

import (
	"bytes"
	"context"
	"errors"
	"time"
)

// errNothingToKeep is not ErrNotModified, lest an enclosing Fill pass it on as its own.
var errNothingToKeep = errors.New("cache: a fill answered \"not modified\" without an expired value")

// Get returns the parsed value for req, from memory, from Redis or from fill.
//
// parse runs once for each value in each process, and its result is shared by
// all callers. If T has a method CacheSize() int64, that is what the entry is
// charged, but never less than its Body, which is kept too. A value that does
// not parse is not stored, and neither is an error.
func Get[T any](ctx context.Context, c *Cache, req Request, fill Fill, parse func(Value) (T, error)) (T, error) {
	if req.TTL <= 0 {
		return getDirectly(ctx, fill, parse)
	}
	stamp, known := c.stamp(ctx, req.Names)
	if !known {
		c.observe(eventBypass)
		return getDirectly(ctx, fill, parse)
	}
	e := c.memory.get(req.Key, stamp)
	if e != nil && e.usable(req.TTL, 0) {
		c.observe(eventHit)
	} else {
		m := &miss{cache: c, req: req, stamp: stamp, fill: fill, parse: entryParser(parse)}
		var err error
		if e, err = c.share(ctx, flightKey{req.Key, stamp}, m.resolve); err != nil {
			var zero T
			return zero, err
		}
	}
	if parsed, ok := e.parsed.(*T); ok {
		return *parsed, nil
	}
	return parse(e.value) // The entry was made for a caller of another type.
}

func getDirectly[T any](ctx context.Context, fill Fill, parse func(Value) (T, error)) (T, error) {
	value, err := fill(ctx, nil)
	if errors.Is(err, ErrNotModified) {
		err = errNothingToKeep
	}
	if err != nil {
		var zero T
		return zero, err
	}
	return parse(value)
}

// entryParser returns a function that sets an entry's parsed value and size.
func entryParser[T any](parse func(Value) (T, error)) func(*entry) error {
	return func(e *entry) error {
		parsed, err := parse(e.value)
		if err != nil {
			return err
		}
		e.parsed, e.size = &parsed, int64(len(e.value.Body))
		if sized, ok := any(parsed).(interface{ CacheSize() int64 }); ok {
			e.size = max(e.size, sized.CacheSize())
		}
		return nil
	}
}

// A miss is a request for which memory had nothing fresh.
type miss struct {
	cache *Cache
	req   Request
	stamp uint64
	fill  Fill
	parse func(*entry) error
}

func (m *miss) resolve(ctx context.Context) (*entry, error) {
	c := m.cache
	old := c.memory.get(m.req.Key, m.stamp)
	if old != nil && old.usable(m.req.TTL, 0) { // Another flight has just landed.
		c.observe(eventHit)
		return old, nil
	}
	if e := m.newerInRedis(ctx, old); e != nil {
		c.memory.put(m.req.Key, e)
		if e.usable(m.req.TTL, 0) {
			c.observe(eventRedisHit)
			return e, nil
		}
		old = e
	}
	return m.fromSource(ctx, old)
}

func (m *miss) newerInRedis(ctx context.Context, old *entry) *entry {
	if m.cache.store == nil {
		return nil
	}
	e, _ := m.cache.store.get(ctx, m.req.Key, m.stamp)
	if e == nil || old != nil && !e.filled.After(old.filled) {
		return nil
	}
	if m.parseUnlessSame(e, old) != nil {
		m.cache.observe(eventBadEntry)
		return nil
	}
	return e
}

func (m *miss) fromSource(ctx context.Context, old *entry) (*entry, error) {
	c := m.cache
	var expired *Value
	if old != nil && old.value.ETag != "" {
		expired = new(old.value)
	}
	began := time.Now()
	value, err := m.fill(ctx, expired)
	switch {
	case errors.Is(err, ErrNotModified):
		if expired == nil {
			return nil, errNothingToKeep
		}
		value = old.value
		c.observe(eventRevalidated)
	case err == nil:
		c.observe(eventMiss)
	case isOutage(err) && m.mayServeStale(old):
		c.observe(eventStale)
		return old, nil
	default:
		c.observe(eventMiss)
		if !isOutage(err) && ctx.Err() == nil && old != nil {
			// The source has disowned the value, so a later outage must not revive it.
			m.forget(ctx)
		}
		return nil, err
	}
	e := &entry{value: value, stamp: m.stamp, filled: began, ttl: m.req.TTL}
	if err := m.parseUnlessSame(e, old); err != nil {
		return nil, err
	}
	c.memory.put(m.req.Key, e)
	if c.store != nil {
		c.store.put(ctx, m.req.Key, e, m.req.TTL+m.req.StaleIfError)
	}
	return e, nil
}

func (m *miss) forget(ctx context.Context) {
	m.cache.memory.remove(m.req.Key)
	if m.cache.store != nil {
		m.cache.store.remove(ctx, m.req.Key)
	}
}

func (m *miss) mayServeStale(old *entry) bool {
	return old != nil && m.req.StaleIfError > 0 && old.usable(m.req.TTL, m.req.StaleIfError)
}

func (m *miss) parseUnlessSame(e, old *entry) error {
	if old == nil || old.value.ETag != e.value.ETag || !bytes.Equal(old.value.Body, e.value.Body) {
		return m.parse(e)
	}
	e.value, e.parsed, e.size = old.value, old.parsed, old.size
	return nil
}

func isOutage(err error) bool {
	var outage interface{ Outage() bool }
	return errors.As(err, &outage) && outage.Outage()
}
