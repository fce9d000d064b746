package cache

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// revalidationWindow is how long Redis keeps an expired entry for its ETag.
	revalidationWindow = time.Minute
	// storePause is how long entries stay out of Redis after it failed to answer.
	storePause = time.Second
	// maxStoredBytes keeps out of Redis an entry that would hold up its other clients.
	maxStoredBytes = 32 << 20
)

// store keeps entries in Redis. Its failures are only misses. It has its own
// breaker, because on a Cluster entries and generations are on different nodes.
type store struct {
	client      redis.UniversalClient
	sealers     []*sealer // the current key first
	timeout     time.Duration
	observe     func(string)
	pausedUntil atomic.Pointer[time.Time]
}

// call runs one Redis operation, unless the store is paused, and reports success.
func (s *store) call(ctx context.Context, name string, operation func(context.Context) error) bool {
	if until := s.pausedUntil.Load(); until != nil && time.Now().Before(*until) {
		return false
	}
	defer startSpan(ctx, name).End()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
	defer cancel()
	err := operation(ctx)
	if err == nil || errors.Is(err, redis.Nil) {
		return true
	}
	s.observe(eventRedisError)
	if !isRefusal(err) {
		s.pausedUntil.Store(new(time.Now().Add(storePause)))
	}
	return false
}

// get returns the newest entry for key that has the given stamp, unparsed, or nil.
func (s *store) get(ctx context.Context, key string, stamp uint64) (newest *entry, answered bool) {
	var replies []*redis.StringCmd
	answered = s.call(ctx, "redis get", func(ctx context.Context) error {
		pipe := s.client.Pipeline()
		for _, sealer := range s.sealers {
			replies = append(replies, pipe.Get(ctx, sealer.redisKey(key)))
		}
		_, err := pipe.Exec(ctx)
		return err
	})
	for i, reply := range replies {
		sealed, err := reply.Bytes()
		if err != nil || len(sealed) == 0 {
			continue
		}
		e, err := s.sealers[i].open(key, stamp, sealed)
		if err != nil {
			s.observe(eventBadEntry)
		} else if e != nil && (newest == nil || e.filled.After(newest.filled)) {
			newest = e
		}
	}
	return newest, answered
}

// put stores e, which will be of use for the given time, and reports success.
func (s *store) put(ctx context.Context, key string, e *entry, lifetime time.Duration) bool {
	if e.value.ETag != "" {
		lifetime += revalidationWindow
	}
	sealed := s.sealers[0].seal(key, e)
	if sealed == nil || len(sealed) > maxStoredBytes {
		return false
	}
	return s.call(ctx, "redis set", func(ctx context.Context) error {
		return s.client.Set(ctx, s.sealers[0].redisKey(key), sealed, max(lifetime, time.Second)).Err()
	})
}

func (s *store) remove(ctx context.Context, key string) {
	s.call(ctx, "redis delete", func(ctx context.Context) error {
		pipe := s.client.Pipeline()
		for _, sealer := range s.sealers {
			pipe.Unlink(ctx, sealer.redisKey(key))
		}
		_, err := pipe.Exec(ctx)
		return err
	})
}
