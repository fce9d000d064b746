package conformance

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bergway/bergway/test/gatewaytest"
)

// A stream appends to its tables, all in one transaction if there are several.
type stream struct {
	tables       []string
	acknowledged int64
}

// run returns when the gateway is gone. Snapshots are numbered from 1.
func (s *stream) run(t *testing.T, g *gatewaytest.Gateway, committed func()) {
	defer committed()
	for {
		base := state{Head: s.acknowledged, Sequence: s.acknowledged}
		path, body := tables+s.tables[0], base.appendTo(s.tables[0], s.acknowledged+1)
		if len(s.tables) > 1 {
			path, body = "/v1/wh/transactions/commit", fmt.Sprintf(`{"table-changes":[%s,%s]}`, body, base.appendTo(s.tables[1], s.acknowledged+1))
		}
		status, reply, err := send(g, http.MethodPost, path, body)
		if err != nil {
			return
		}
		if status/100 != 2 {
			t.Errorf("committing to %v: %d %s", s.tables, status, reply)
			return
		}
		s.acknowledged++
		committed()
	}
}

// recover checks the tables after a crash, in which at most one commit was under way.
func (s *stream) recover(t *testing.T, g *gatewaytest.Gateway) {
	t.Helper()
	var heads []int64
	for _, table := range s.tables {
		loaded, err := load(g, table)
		if err != nil {
			t.Fatal(err)
		}
		history, err := loaded.history()
		if n := int64(len(history)); err != nil || n != s.acknowledged && n != s.acknowledged+1 {
			t.Fatalf("%s has %d snapshots after %d were acknowledged (%v)", table, n, s.acknowledged, err)
		}
		heads = append(heads, int64(len(history)))
	}
	if slices.Min(heads) != slices.Max(heads) {
		t.Fatalf("a transaction landed in part: %v have %v snapshots", s.tables, heads)
	}
	s.acknowledged = heads[0]
}

func TestLocalSurvivesSIGKILL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	streams := []*stream{{tables: []string{"alone"}}, {tables: []string{"a", "b"}}, {tables: []string{"c", "d"}}}
	gateway := gatewaytest.StartProcess(t, dir, localConfig())
	createTables(gateway.Gateway, "alone", "a", "b", "c", "d")
	random := rand.New(rand.NewPCG(faultSeed, 0))
	for range 6 {
		var running, begun sync.WaitGroup
		begun.Add(len(streams))
		for _, s := range streams {
			running.Go(func() { s.run(t, gateway.Gateway, sync.OnceFunc(begun.Done)) })
		}
		begun.Wait()
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
		gateway.Kill()
		running.Wait()

		gateway = gatewaytest.StartProcess(t, dir, localConfig())
		for _, s := range streams {
			s.recover(t, gateway.Gateway)
		}
	}
}
