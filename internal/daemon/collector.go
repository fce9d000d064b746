package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Bounds on how far the heap may grow between collections, as a percentage of its live data.
const (
	minGCPercent     = 75
	defaultGCPercent = 100
	maxGCPercent     = 300
)

// gcPercent lets the heap grow by at least spare bytes, within the bounds.
func gcPercent(live, spare int64) int {
	const step = 25 // since each change stops the world
	return int(min(max(100*spare/max(live, 1)/step*step, minGCPercent), maxGCPercent))
}

// paceCollector fits the heap's growth to the cache until ctx ends. While the cache is far
// from full its memory makes collections rarer, each of which walks every cached table. Once
// it is full, the heap stays under twice its size. An operator's GOGC has the last word.
func paceCollector(ctx context.Context, cacheBytes int64) {
	if os.Getenv("GOGC") != "" {
		return
	}
	defer debug.SetGCPercent(defaultGCPercent)
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for current := defaultGCPercent; ; {
		select {
		case <-ticker.C:
			metrics.Read(live)
			if next := gcPercent(int64(live[0].Value.Uint64()), cacheBytes/2); next != current {
				debug.SetGCPercent(next)
				current = next
			}
		case <-ctx.Done():
			return
		}
	}
}
