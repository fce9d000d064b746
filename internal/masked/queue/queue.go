// Package queue spreads jobs over replicas through a Redis Streams consumer group.
//
// It carries no results, and nothing rests on it. Whoever offers a job waits until some
// replica has tried it, then looks for the result, and does the job itself if there is
// none. So a failing job ends in that replica's own error, and a Redis that is flushed,
// full or dead costs only the others' help. A job must be safe to run twice.
package queue

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bergway/bergway/internal/keys"
)

const (
	// stream and the marks share a hash tag, so that a Cluster keeps them on one node.
	stream = "bergway:1:{rewrites}"
	group  = "replicas"
	// consumer is every replica's name. Entries change hands by their idle time alone, so
	// Redis has no list of members to keep up.
	consumer = "replica"

	maxEntries = 10_000
	// maxDeliveries stops a job that kills its workers from going round them all.
	maxDeliveries = 2

	callTimeout = time.Second
	// readBlock bounds how long a stopping worker waits for Redis.
	readBlock = 250 * time.Millisecond
	maxPoll   = 200 * time.Millisecond
)

// A Queue is one replica's end of the stream.
type Queue struct {
	client redis.UniversalClient
	sealer *keys.Sealer
	logger *slog.Logger
	// lease is how long a worker may be silent before its entry goes to another.
	lease time.Duration
	// patience is how long a job that nobody works on is waited for.
	patience time.Duration
}

// New returns a queue whose entries only holders of the ring can read or make.
func New(client redis.UniversalClient, ring *keys.Ring, logger *slog.Logger) *Queue {
	return &Queue{client: client, sealer: ring.Sealer("masked/queue/1"), logger: logger, lease: 5 * time.Second, patience: time.Minute}
}

// mark names the key that exists while a job is waited for.
func mark(name string) string { return stream + ":" + name }

// Offer returns once a replica has tried the job, or there is no point in waiting. Offers
// of one name share one entry. Redis sees the name, but not the job.
func (q *Queue) Offer(ctx context.Context, name string, job []byte) {
	waiting := q.add(ctx, name, job) == nil
	for pause := 10 * time.Millisecond; waiting && sleep(ctx, pause); pause = min(2*pause, maxPoll) {
		waiting = q.wanted(ctx, name)
	}
}

func (q *Queue) add(ctx context.Context, name string, job []byte) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if first, err := q.client.SetNX(ctx, mark(name), "", q.patience).Result(); err != nil || !first {
		return err
	}
	err := q.client.XAdd(ctx, &redis.XAddArgs{
		Stream: stream, MaxLen: maxEntries, Approx: true, Values: []string{"name", name, "job", q.sealer.Seal(job)},
	}).Err()
	if err != nil {
		q.client.Del(ctx, mark(name))
	}
	return err
}

func (q *Queue) wanted(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return q.client.Exists(ctx, mark(name)).Val() > 0
}

// Work runs up to workers jobs at a time, until ctx ends. Those that it leaves unfinished
// go to another replica.
func (q *Queue) Work(ctx context.Context, workers int, do func(ctx context.Context, job []byte) error) {
	var running sync.WaitGroup
	defer running.Wait()
	busy := make(chan struct{}, workers)
	for ctx.Err() == nil {
		busy <- struct{}{}
		entry, err := q.next(ctx)
		if entry == nil {
			<-busy
			if err != nil {
				sleep(ctx, callTimeout) // the cache reports the outage
			}
			continue
		}
		running.Go(func() {
			defer func() { <-busy }()
			q.handle(ctx, entry, do)
		})
	}
}

// next returns an entry that a dead worker left, or else a new one, or nil.
func (q *Queue) next(ctx context.Context) (*redis.XMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, readBlock+callTimeout)
	defer cancel()
	left, err := q.client.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: stream, Group: group, Idle: q.lease, Start: "-", End: "+", Count: 1}).Result()
	if redis.HasErrorPrefix(err, "NOGROUP") {
		if err = q.client.XGroupCreateMkStream(ctx, stream, group, "0").Err(); redis.HasErrorPrefix(err, "BUSYGROUP") {
			err = nil
		}
	}
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	if len(left) > 0 {
		return q.claim(ctx, left[0])
	}
	read, err := q.client.XReadGroup(ctx, &redis.XReadGroupArgs{
		Streams: []string{stream, ">"}, Group: group, Consumer: consumer, Count: 1, Block: readBlock,
	}).Result()
	if len(read) > 0 && len(read[0].Messages) > 0 {
		return &read[0].Messages[0], nil
	} else if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return nil, err
}

func (q *Queue) claim(ctx context.Context, left redis.XPendingExt) (*redis.XMessage, error) {
	claimed, err := q.client.XClaim(ctx, &redis.XClaimArgs{
		Stream: stream, Group: group, Consumer: consumer, MinIdle: q.lease, Messages: []string{left.ID},
	}).Result()
	if errors.Is(err, redis.Nil) { // Redis 6 keeps a trimmed entry pending
		return nil, q.client.XAck(ctx, stream, group, left.ID).Err()
	}
	if len(claimed) == 0 {
		return nil, err
	}
	if left.RetryCount >= maxDeliveries {
		q.logger.Warn("a shared rewrite was left unfinished twice, and goes back to the replica that needs it")
		q.finish(ctx, &claimed[0])
		return nil, nil
	}
	q.logger.Info("taking over a rewrite that another replica left unfinished")
	return &claimed[0], nil
}

func (q *Queue) handle(ctx context.Context, entry *redis.XMessage, do func(context.Context, []byte) error) {
	job, err := q.sealer.Open(field(entry, "job"))
	if err == nil && q.wanted(ctx, field(entry, "name")) {
		stop := q.keep(ctx, entry)
		err = do(ctx, job)
		stop()
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		q.logger.Info("a shared rewrite goes back to the replica that needs it", "error", err)
	}
	q.finish(ctx, entry)
}

// keep renews an entry's lease and its mark until stop is called.
func (q *Queue) keep(ctx context.Context, entry *redis.XMessage) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for sleep(ctx, q.lease/5) {
			q.send(ctx, func(pipe redis.Pipeliner) {
				pipe.XClaimJustID(ctx, &redis.XClaimArgs{Stream: stream, Group: group, Consumer: consumer, Messages: []string{entry.ID}})
				pipe.PExpire(ctx, mark(field(entry, "name")), q.patience)
			})
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

func (q *Queue) finish(ctx context.Context, entry *redis.XMessage) {
	q.send(ctx, func(pipe redis.Pipeliner) {
		pipe.Del(ctx, mark(field(entry, "name")))
		pipe.XAck(ctx, stream, group, entry.ID)
		pipe.XDel(ctx, stream, entry.ID)
	})
}

// send ignores a failure, which the end of a lease or of a mark makes good.
func (q *Queue) send(ctx context.Context, commands func(redis.Pipeliner)) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pipe := q.client.Pipeline()
	commands(pipe)
	_, _ = pipe.Exec(ctx)
}

func field(entry *redis.XMessage, name string) string {
	value, _ := entry.Values[name].(string)
	return value
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
