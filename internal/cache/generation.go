package cache

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
)

// slotCount bounds generation state, however many names there are. Names that
// share a slot invalidate each other, which costs a miss and nothing else.
const slotCount = 1 << 18

// usualNames is how many names a request can have without allocating.
const usualNames = 8

// A slot holds the generation of every name that hashes to it. The hash has no
// key, so replicas agree on it while secret keys are rotated, and it is too
// short to identify a name. Changing it needs a new generationsKey.
type slot uint32

func appendSlots(slots []slot, names []string) []slot {
	for _, name := range names {
		slots = append(slots, slot(hashString(name)%slotCount))
	}
	return slots
}

// hashString is FNV-1a with mixed bits. It is the same in every process.
func hashString(s string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(s) {
		h = (h ^ uint64(s[i])) * 1099511628211
	}
	return mix(h)
}

// mix is SplitMix64's step: a bijection in which each bit affects all.
func mix(h uint64) uint64 {
	h += 0x9e3779b97f4a7c15
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

// unknownGeneration stands for a generation that could not be read.
const unknownGeneration = 0

type generations interface {
	// read returns each name's generation as it was at some moment during the
	// call. The result is read-only.
	read(ctx context.Context, names []string) []uint64
	renew(ctx context.Context, slots []slot)
	close()
}

// localGenerations serves a single process.
type localGenerations [slotCount]atomic.Uint64

func (g *localGenerations) of(name string) uint64 {
	return g[hashString(name)%slotCount].Load() | 1 // never unknownGeneration
}

func (g *localGenerations) read(_ context.Context, names []string) []uint64 {
	values := make([]uint64, len(names))
	for i, name := range names {
		values[i] = g.of(name)
	}
	return values
}

func (g *localGenerations) renew(_ context.Context, slots []slot) {
	for _, s := range slots {
		g[s].Store(rand.Uint64())
	}
}

func (g *localGenerations) close() {}

// stamp folds the current generations of names into one number.
func (c *Cache) stamp(ctx context.Context, names []string) (stamp uint64, known bool) {
	values := make([]uint64, 0, usualNames)
	if local, ok := c.generations.(*localGenerations); ok {
		for _, name := range names {
			values = append(values, local.of(name))
		}
	} else if pinned, ok := c.pinOf(ctx).appendValues(values, names); ok {
		values = pinned
	} else {
		values = c.generations.read(ctx, names)
	}
	for _, value := range values {
		if value == unknownGeneration {
			return 0, false
		}
		stamp = mix(stamp ^ value)
	}
	return stamp, true
}

// Pin reads the generations of names once, for all the calls of [Get] that one
// request makes with the returned context and with none but those names. This
// saves round trips to Redis. Such a Get sees every change that was answered
// before Pin was called, so the context must not outlive the request.
// [Cache.Invalidate] with that context releases the pin.
func (c *Cache) Pin(ctx context.Context, names ...string) context.Context {
	if c.client == nil {
		return ctx
	}
	return &pin{Context: ctx, cache: c, names: names, values: c.generations.read(ctx, names)}
}

type pinKey struct{}

type pin struct {
	context.Context
	cache    *Cache
	names    []string
	values   []uint64
	released atomic.Bool
}

func (p *pin) Value(key any) any {
	if key == (pinKey{}) {
		return p
	}
	return p.Context.Value(key)
}

func (c *Cache) pinOf(ctx context.Context) *pin {
	if p, ok := ctx.Value(pinKey{}).(*pin); ok && p.cache == c {
		return p
	}
	return nil
}

// appendValues reports false unless p, which may be nil, holds every name.
func (p *pin) appendValues(values []uint64, names []string) ([]uint64, bool) {
	if p == nil || p.released.Load() {
		return nil, false
	}
	for _, name := range names {
		i := slices.Index(p.names, name)
		if i < 0 {
			return nil, false
		}
		values = append(values, p.values[i])
	}
	return values, true
}
