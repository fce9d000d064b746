package login

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// numbered returns a lease whose values count its logins. Each takes a second and lasts an hour.
func numbered(down *atomic.Bool) *lease[int32] {
	var logins atomic.Int32
	return &lease[int32]{timeout: time.Minute, obtain: func(context.Context) (int32, time.Time, error) {
		time.Sleep(time.Second)
		if down.Load() {
			return 0, time.Time{}, errors.New("down")
		}
		return logins.Add(1), time.Now().Add(time.Hour), nil
	}}
}

func want(t *testing.T, l *lease[int32], value int32, wait time.Duration) {
	t.Helper()
	start := time.Now()
	if got, err := l.get(t.Context()); got != value || err != nil || time.Since(start) != wait {
		t.Fatalf("got %d, %v after %v; want %d after %v", got, err, time.Since(start), value, wait)
	}
}

func TestLeaseIsRenewedAheadOfExpiryWithoutAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := numbered(new(atomic.Bool))
		want(t, l, 1, time.Second)
		time.Sleep(50 * time.Minute)
		want(t, l, 1, 0)
		time.Sleep(6 * time.Minute)
		want(t, l, 1, 0)
		time.Sleep(2 * time.Second)
		want(t, l, 2, 0)
		time.Sleep(2 * time.Hour)
		want(t, l, 3, time.Second)
	})
}

func TestLeaseOutlastsAFailedRenewalButNotItsExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		l := numbered(&down)
		want(t, l, 1, time.Second)
		down.Store(true)
		time.Sleep(56 * time.Minute)
		for range 3 {
			want(t, l, 1, 0)
			time.Sleep(time.Minute)
		}
		time.Sleep(time.Minute)
		if value, err := l.get(t.Context()); err == nil {
			t.Fatalf("got %d after it expired", value)
		}
		down.Store(false)
		want(t, l, 2, time.Second)
	})
}

func TestLoginOutlivesTheCallerWhoBeganIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := numbered(new(atomic.Bool))
		ctx, cancel := context.WithTimeout(t.Context(), 400*time.Millisecond)
		defer cancel()
		if _, err := l.get(ctx); err == nil {
			t.Fatal("the caller did not give up")
		}
		want(t, l, 1, 600*time.Millisecond)
	})
}
