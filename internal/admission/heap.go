package admission

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// sampleInterval is how long a reading of the heap serves.
const sampleInterval = 50 * time.Millisecond

// A heapWatch tells whether live data has outgrown its share of the process's memory.
type heapWatch struct {
	read     func() int64
	release  func()
	fallback int64

	sampled, collected atomic.Int64 // Unix nanoseconds
	live               atomic.Int64
}

func (h *heapWatch) exceeds(limit int64) bool {
	if limit == 0 {
		if limit = h.fallback; limit == 0 {
			return false
		}
	}
	if due(&h.sampled, sampleInterval) {
		h.live.Store(h.read())
	}
	// The heap grows to twice its live data between collections.
	if h.live.Load() <= limit/2 {
		return false
	}
	// Only a collection shows that memory is free again, and refusals allocate too little to cause one.
	if due(&h.collected, time.Second) {
		h.release()
		go runtime.GC()
	}
	return true
}

// due reports, to one caller, that an interval has passed since it last did.
func due(last *atomic.Int64, interval time.Duration) bool {
	now, before := time.Now().UnixNano(), last.Load()
	return time.Duration(now-before).Abs() >= interval && last.CompareAndSwap(before, now)
}

func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// processMemoryLimit returns the container's limit, else GOMEMLIMIT, else 0.
func processMemoryLimit() int64 {
	if text, err := os.ReadFile("/sys/fs/cgroup/memory.max"); err == nil {
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			return limit
		}
	}
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit
	}
	return 0
}
