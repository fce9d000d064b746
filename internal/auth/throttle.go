package auth

import (
	"hash/maphash"
	"net/http"
	"net/netip"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	freeFailures   = 5
	firstDelay     = 50 * time.Millisecond
	longestDelay   = 2 * time.Second
	forgiveAfter   = 5 * time.Minute
	trackedOrigins = 16384
)

// A Throttle slows down logins by secret after repeated failures. It never refuses one,
// so nobody can lock a client out.
//
// Failures are counted for each address and client id. A right secret waits as long as a
// wrong one, or a guesser could take any pause for a no. The exception is an address
// from which the client has logged in before: there it never waits.
type Throttle struct {
	seed     maphash.Seed
	familiar *lru.Cache[origin, struct{}]

	mu       sync.Mutex // makes counting a failure one step
	failures *lru.Cache[origin, failures]
}

type origin struct {
	network netip.Prefix
	client  uint64 // a hash, since the sender chooses the id's length
}

type failures struct {
	count int
	last  time.Time
}

// NewThrottle returns a throttle, to be kept across reloads.
func NewThrottle() *Throttle {
	return &Throttle{
		seed:     maphash.MakeSeed(),
		familiar: newLRU[origin, struct{}](trackedOrigins),
		failures: newLRU[origin, failures](trackedOrigins),
	}
}

// pace records a login's outcome, and returns when it may be told.
func (t *Throttle) pace(r *http.Request, client string, succeeded bool) {
	from := origin{networkOf(r.RemoteAddr), maphash.String(t.seed, client)}
	if succeeded {
		if _, ok := t.familiar.Get(from); ok {
			return
		}
		t.familiar.Add(from, struct{}{})
	}
	// A sender that closes its half of the connection cancels the request and can still
	// read the reply, so the wait does not end with the request's context.
	time.Sleep(t.delay(from, succeeded))
}

func (t *Throttle) delay(from origin, succeeded bool) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	past, _ := t.failures.Get(from)
	if time.Since(past.last) > forgiveAfter {
		past.count = 0
	}
	if !succeeded {
		t.failures.Add(from, failures{past.count + 1, time.Now()})
	}
	if past.count < freeFailures {
		return 0
	}
	return min(firstDelay<<min(past.count-freeFailures, 16), longestDelay)
}

// networkOf returns an IPv4 address, or the /64 that one IPv6 host may roam in.
func networkOf(remote string) netip.Prefix {
	addressPort, err := netip.ParseAddrPort(remote)
	if err != nil {
		return netip.Prefix{}
	}
	address := addressPort.Addr().Unmap().WithZone("")
	return netip.PrefixFrom(address, min(address.BitLen(), 64)).Masked()
}
