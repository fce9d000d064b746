package cache

import (
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// entryOverhead estimates an entry's struct, list element and map slot.
const entryOverhead = 320

// An entry is immutable once it is in memory.
type entry struct {
	value  Value
	parsed any // a *T
	size   int64
	stamp  uint64    // of the generations read before the fill began
	filled time.Time // when the fill began
	ttl    time.Duration
}

// usable reports whether the entry is fresh, or expired by less than grace.
// Both the lifetime that it was given and the one asked for now apply.
func (e *entry) usable(ttl, grace time.Duration) bool {
	return time.Since(e.filled)-min(ttl, e.ttl) < grace
}

func (e *entry) charge(key string) int64 {
	return e.size + int64(len(key)+len(e.value.ETag)) + entryOverhead
}

// memory is an LRU bounded by bytes.
type memory struct {
	limit   int64
	observe func(string)

	mu   sync.Mutex
	lru  *simplelru.LRU[string, *entry]
	used int64
}

func newMemory(limit int64, observe func(string)) *memory {
	m := &memory{limit: limit, observe: observe}
	// NewLRU fails only for a size below one.
	m.lru, _ = simplelru.NewLRU(math.MaxInt, func(key string, e *entry) { m.used -= e.charge(key) })
	return m
}

// get returns the entry for key, expired or not, if it has the given stamp.
func (m *memory) get(key string, stamp uint64) *entry {
	m.mu.Lock()
	e, ok := m.lru.Get(key)
	m.mu.Unlock()
	if !ok || e.stamp != stamp {
		return nil
	}
	return e
}

func (m *memory) put(key string, e *entry) {
	evicted := 0
	m.mu.Lock()
	m.lru.Remove(key)
	if charge := e.charge(key); charge <= m.limit {
		for ; m.used+charge > m.limit; evicted++ {
			m.lru.RemoveOldest()
		}
		m.lru.Add(key, e)
		m.used += charge
	}
	m.mu.Unlock()
	for range evicted {
		m.observe(eventEviction)
	}
}

func (m *memory) remove(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lru.Remove(key)
}

func (m *memory) size() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}
