package cache

import (
	"context"
	"math/rand/v2"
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
