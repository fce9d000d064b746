package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// generationsKey is one hash from slot to generation. Being one key, it is
	// read by one command on a Cluster too, and can be discarded at a stroke.
	generationsKey = "bergway:1:{generations}"
	// generationsLifetime clears the hash from a Redis that is no longer used.
	generationsLifetime = 7 * 24 * time.Hour
	// watchInterval is how often Redis is tried while down, and pinged while idle.
	watchInterval = 100 * time.Millisecond
)

var errShortReply = errors.New("a reply has too few generations")

// sharedGenerations keeps generations in Redis.
//
// A generation is renewed by deleting it, which a full Redis still allows, and
// the next reader draws a random one. So a generation that is lost in any
// other way is just as safe.
//
// Any failure opens a breaker, under which generations are unknown. Some
// replica may have missed an invalidation meanwhile, so the breaker closes only
// once all generations have been discarded.
type sharedGenerations struct {
	client  redis.UniversalClient
	timeout time.Duration
	logger  *slog.Logger
	observe func(string)

	// The breaker is open while these differ.
	failures, repaired atomic.Uint64

	mu      sync.Mutex
	pending *batch // not yet sent, so it may be joined
	closed  bool

	wake    chan struct{}
	stop    chan struct{}
	stopped chan struct{}
}

// A batch is the checks that share one round trip.
type batch struct {
	slots  []slot
	values []uint64 // one for each of slots, once done
	done   sync.WaitGroup
}

func newSharedGenerations(client redis.UniversalClient, timeout time.Duration, logger *slog.Logger, observe func(string)) *sharedGenerations {
	g := &sharedGenerations{
		client: client, timeout: timeout, logger: logger, observe: observe,
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	go g.run()
	return g
}

func (g *sharedGenerations) down() bool { return g.failures.Load() != g.repaired.Load() }

func (g *sharedGenerations) fail(err error) {
	g.observe(eventRedisError)
	if g.failures.Add(1) == g.repaired.Load()+1 {
		g.logger.Warn("Redis failed; requests go to the upstreams until it answers", "error", err)
	}
}

// read does not watch ctx: the wait is short, since Redis calls time out.
func (g *sharedGenerations) read(ctx context.Context, names []string) []uint64 {
	if len(names) == 0 || g.down() {
		return make([]uint64, len(names))
	}
	defer startSpan(ctx, "redis check generations").End()
	slots := appendSlots(make([]slot, 0, usualNames), names)

	g.mu.Lock()
	if g.closed {
		g.mu.Unlock()
		return make([]uint64, len(names))
	}
	b := g.pending
	if b == nil {
		b = &batch{slots: make([]slot, 0, 64)}
		b.done.Add(1)
		g.pending = b
		select {
		case g.wake <- struct{}{}:
		default:
		}
	}
	first := len(b.slots)
	b.slots = append(b.slots, slots...)
	g.mu.Unlock()

	b.done.Wait()
	return b.values[first : first+len(slots)]
}

// renew tries Redis even while the breaker is open, since other replicas may
// be using it again already.
func (g *sharedGenerations) renew(ctx context.Context, slots []slot) {
	defer startSpan(ctx, "redis invalidate").End()
	ctx, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	args := []any{"hdel", generationsKey}
	for _, s := range slots {
		args = append(args, uint32(s))
	}
	if err := g.client.Do(ctx, args...).Err(); err != nil {
		g.fail(err)
	}
}

func (g *sharedGenerations) close() {
	g.mu.Lock()
	closed := g.closed
	g.closed = true
	g.mu.Unlock()
	if !closed {
		close(g.stop)
	}
	<-g.stopped
}

func (g *sharedGenerations) run() {
	defer close(g.stopped)
	var repairs sync.WaitGroup
	repairs.Go(g.watch)
	defer repairs.Wait()
	position := map[slot]int{}
	for {
		select {
		case <-g.wake:
			runtime.Gosched() // Requests that are ready to run join the batch.
			g.send(position)
		case <-g.stop:
			g.send(position)
			return
		}
	}
}

// send answers the pending batch. position is scratch space.
func (g *sharedGenerations) send(position map[slot]int) {
	g.mu.Lock()
	b := g.pending
	g.pending = nil
	g.mu.Unlock()
	if b == nil {
		return
	}
	defer b.done.Done()
	b.values = make([]uint64, len(b.slots))
	if g.down() {
		return
	}

	clear(position)
	fields := make([]any, 0, len(b.slots))
	for _, s := range b.slots {
		if _, ok := position[s]; !ok {
			position[s] = len(fields)
			fields = append(fields, uint32(s))
		}
	}
	values, err := g.fetch(fields)
	if err != nil {
		g.fail(err)
		return
	}
	for i, s := range b.slots {
		if value := values[position[s]]; value != "" {
			b.values[i] = hashString(value)
		}
	}
}

// fetch reads generations and draws those that are missing. One that Redis has
// no room for is returned empty.
func (g *sharedGenerations) fetch(fields []any) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	defer cancel()
	args := append(append(make([]any, 0, 2+len(fields)), "hmget", generationsKey), fields...)
	read := redis.NewStringSliceCmd(ctx, args...)
	if err := g.client.Process(ctx, read); err != nil {
		return nil, err
	}
	var draw redis.Pipeliner
	for i, value := range read.Val()[:min(len(read.Val()), len(fields))] {
		if value == "" {
			if draw == nil {
				draw = g.client.Pipeline()
			}
			draw.Do(ctx, "hsetnx", generationsKey, fields[i], freshGeneration{})
		}
	}
	if draw != nil {
		draw.Expire(ctx, generationsKey, generationsLifetime)
		read = redis.NewStringSliceCmd(ctx, args...)
		_ = draw.Process(ctx, read) // only queues
		if _, err := draw.Exec(ctx); redis.IsOOMError(err) && read.Err() == nil {
			g.observe(eventRedisError)
		} else if err != nil {
			return nil, err
		}
	}
	if len(read.Val()) < len(fields) {
		return nil, errShortReply
	}
	return read.Val(), nil
}

// freshGeneration is drawn each time that it is written to the wire, so a
// command that the client sends again cannot restore an ended generation.
type freshGeneration struct{}

func (freshGeneration) MarshalBinary() ([]byte, error) { return []byte(rand.Text()), nil }

// watch closes the breaker when it can. It also pings Redis, so that an idle
// replica learns of an outage in which another may have missed an invalidation.
func (g *sharedGenerations) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if g.down() {
				g.repair()
			} else {
				g.probe()
			}
		case <-g.stop:
			if g.down() {
				g.repair()
			}
			return
		}
	}
}

func (g *sharedGenerations) probe() {
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	defer cancel()
	// Unlike PING, this reaches the node of a Cluster that has the generations.
	if err := g.client.HLen(ctx, generationsKey).Err(); err != nil {
		g.fail(err)
	}
}

func (g *sharedGenerations) repair() {
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	defer cancel()
	failures := g.failures.Load()
	if g.client.Unlink(ctx, generationsKey).Err() != nil {
		return
	}
	g.repaired.Store(failures)
	if !g.down() {
		g.logger.Info("Redis answers again; the cache starts afresh")
	}
}
