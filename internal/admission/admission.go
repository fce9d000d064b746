// Package admission turns requests away, before anything is done for them, when one caller
// asks too often or when the process is about to run out of memory.
package admission

import (
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/bergway/bergway/internal/model"
)

const (
	// maxCallers bounds the callers whose rate is tracked. One that falls out starts afresh.
	maxCallers = 100_000
	// requestCost is what a request is charged for its goroutine and buffers, and bodyCopies is
	// how many times over its body is held while it is checked and forwarded.
	requestCost, bodyCopies = 64 << 10, 4
	// budget bounds the charges of all requests in flight, at 12,288 without a body. Those with
	// one stop at bodyBudget, seven of 16 MiB, so that slow uploads cannot shut out reads.
	budget, bodyBudget = 768 << 20, 512 << 20
)

// A Gate admits requests. It outlives reloads, so that a reload refills nobody's allowance.
type Gate struct {
	charged atomic.Int64
	heap    heapWatch

	mu      sync.Mutex
	callers *lru.Cache[string, *rate.Limiter]
}

// NewGate returns an open gate. While memory is short it calls release, which should let go
// of caches: no refused request would ever shrink them, and the shortage would last.
func NewGate(release func()) *Gate {
	callers, _ := lru.New[string, *rate.Limiter](maxCallers) // fails only for a size below one
	return &Gate{callers: callers, heap: heapWatch{read: liveHeap, release: release, fallback: processMemoryLimit()}}
}

// Enter admits a request whose body may have so many bytes, and returns the charge to give to
// Leave. memoryLimit is limits.memory, or 0 for what the environment allows.
func (g *Gate) Enter(bodyBytes, memoryLimit int64) (charge int64, err error) {
	charge = requestCost + bodyCopies*bodyBytes
	// A request is never too large for an idle gateway.
	if total := g.charged.Add(charge); total > charge && (total > budget || bodyBytes > 0 && total > bodyBudget) {
		g.Leave(charge)
		return 0, overloaded("it has too many requests in flight")
	}
	if g.heap.exceeds(memoryLimit) {
		g.Leave(charge)
		return 0, overloaded("it is short of memory")
	}
	return charge, nil
}

// Leave ends a request.
func (g *Gate) Leave(charge int64) { g.charged.Add(-charge) }

func overloaded(why string) error {
	refusal := model.Unavailable("the gateway did nothing for this request, since %s; try again shortly", why)
	refusal.RetryAfter = time.Second
	return refusal
}

// Allow counts a request against its caller's rate. A caller may use a second's worth at once.
// A rate of 0 is no limit.
func (g *Gate) Allow(subject string, perSecond float64) error {
	if perSecond == 0 {
		return nil
	}
	g.mu.Lock()
	limiter, ok := g.callers.Get(subject)
	if !ok || limiter.Limit() != rate.Limit(perSecond) {
		limiter = rate.NewLimiter(rate.Limit(perSecond), int(math.Ceil(perSecond)))
		g.callers.Add(subject, limiter)
	}
	g.mu.Unlock()
	if limiter.Allow() {
		return nil
	}
	refusal := model.Errorf(http.StatusTooManyRequests, model.TypeTooManyRequests,
		"%s is over limits.requests_per_second, %g; nothing was done", subject, perSecond)
	refusal.RetryAfter = max(time.Second, time.Duration(float64(time.Second)/perSecond))
	return refusal
}
