package admission

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/bergway/bergway/internal/model"
)

func refusedWith(err error, status int) bool {
	return model.StatusOf(err) == status && model.AsError(err).RetryAfter > 0
}

func TestEachCallerHasARateOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(func() {})
		allowed := 0
		for range 1000 { // ten seconds
			if err := g.Allow("client:busy", 5); err == nil {
				allowed++
			} else if !refusedWith(err, 429) {
				t.Fatal(err)
			}
			time.Sleep(10 * time.Millisecond)
		}
		if allowed < 54 || allowed > 55 {
			t.Errorf("%d requests were allowed, not a burst of 5 and then 5 a second", allowed)
		}
		if err := g.Allow("client:quiet", 5); err != nil {
			t.Error(err)
		}
	})
}

func TestRequestsInFlightAreBounded(t *testing.T) {
	g := NewGate(func() {})
	var charges []int64
	for len(charges) < 100 {
		charge, err := g.Enter(16<<20, 0)
		if err != nil {
			break
		}
		charges = append(charges, charge)
	}
	if _, err := g.Enter(16<<20, 0); len(charges) != 7 || !refusedWith(err, 503) {
		t.Fatalf("%d large requests were admitted, and then: %v", len(charges), err)
	}
	read, err := g.Enter(0, 0)
	if err != nil {
		t.Fatalf("uploads shut out a read: %v", err)
	}
	for _, charge := range append(charges, read) {
		g.Leave(charge)
	}
	if _, err := g.Enter(1<<30, 0); err != nil {
		t.Errorf("an idle gateway refused: %v", err)
	}
}

func TestLoadIsShedWhileMemoryIsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(func() {})
		for _, live := range []int64{400, 600, 400} {
			g.heap.read = func() int64 { return live }
			time.Sleep(time.Second)
			if _, err := g.Enter(0, 1000); refusedWith(err, 503) != (live == 600) {
				t.Errorf("with %d of 1000 bytes live: %v", live, err)
			}
		}
	})
}

func TestAFullCacheDoesNotShedLoadForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live := int64(600)
		g := NewGate(func() { live = 100 })
		g.heap.read = func() int64 { return live }
		if _, err := g.Enter(0, 1000); !refusedWith(err, 503) {
			t.Fatalf("got %v", err)
		}
		time.Sleep(time.Second)
		if _, err := g.Enter(0, 1000); err != nil {
			t.Error(err)
		}
	})
}
