package login

import (
	"context"
	"sync"
	"time"
)

const (
	// assumedLifetime applies to credentials that do not say when they end.
	assumedLifetime = time.Hour
	// renewalPause spaces out the attempts to renew credentials that still work.
	renewalPause = 5 * time.Second
)

// A lease holds credentials that expire. It renews them in the background before they do, and
// callers who find none share one attempt to get them.
type lease[T any] struct {
	obtain  func(context.Context) (value T, expires time.Time, err error)
	timeout time.Duration

	mu      sync.Mutex
	value   T
	renewAt time.Time
	endsAt  time.Time
	pending *attempt[T]
}

// An attempt is one call for credentials. Its results may be read once done is closed.
type attempt[T any] struct {
	done  chan struct{}
	value T
	err   error
}

func (l *lease[T]) get(ctx context.Context) (T, error) {
	now := time.Now()
	l.mu.Lock()
	valid := now.Before(l.endsAt)
	if l.pending == nil && (!valid || now.After(l.renewAt)) {
		l.pending = &attempt[T]{done: make(chan struct{})}
		go l.renew(l.pending)
	}
	value, pending := l.value, l.pending
	l.mu.Unlock()
	if valid {
		return value, nil
	}
	select {
	case <-pending.done:
		return pending.value, pending.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// renew belongs to no caller, so one who hangs up does not fail the others.
func (l *lease[T]) renew(a *attempt[T]) {
	defer close(a.done)
	ctx, cancel := context.WithTimeout(context.Background(), l.timeout)
	defer cancel()
	var expires time.Time
	a.value, expires, a.err = l.obtain(ctx)

	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = nil
	if a.err != nil {
		l.renewAt = now.Add(renewalPause)
		return
	}
	if expires.IsZero() {
		expires = now.Add(assumedLifetime)
	}
	lifetime := expires.Sub(now)
	l.value = a.value
	l.renewAt = expires.Add(-min(lifetime/4, 5*time.Minute))
	l.endsAt = expires.Add(-min(lifetime/10, 30*time.Second)) // so that none expires on its way
}

// drop forgets the credentials if they are still the ones that were refused.
func (l *lease[T]) drop(refused func(T) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if refused(l.value) {
		l.endsAt = time.Time{}
	}
}
