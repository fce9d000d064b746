package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bergway/bergway/internal/cache/redistest"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
)

// replica returns a queue that waits for ever, so that no test passes by giving up.
func replica(server *redistest.Server, key model.Secret) *Queue {
	q := New(server.Client(), keys.NewRing(key), slog.New(slog.DiscardHandler))
	q.lease, q.patience = time.Hour, time.Hour
	return q
}

// work starts a worker, and returns what kills it.
func work(t *testing.T, q *Queue, do func(context.Context, []byte) error) (kill func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { q.Work(ctx, 1, do) })
	t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

// offer returns a channel that closes when the offer has returned.
func offer(t *testing.T, q *Queue, name, job string) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		q.Offer(t.Context(), name, []byte(job))
	}()
	return done
}

func queued(t *testing.T, q *Queue) (entries []redis.XMessage) {
	for len(entries) == 0 && sleep(t.Context(), time.Millisecond) {
		entries = q.client.XRange(t.Context(), stream, "-", "+").Val()
	}
	return entries
}

// hang reports a job and never finishes it.
func hang(taken chan<- string) func(context.Context, []byte) error {
	return func(ctx context.Context, job []byte) error {
		taken <- string(job)
		<-ctx.Done()
		return ctx.Err()
	}
}

func record(taken chan<- string, result error) func(context.Context, []byte) error {
	return func(_ context.Context, job []byte) error {
		taken <- string(job)
		return result
	}
}

func wantTaken(t *testing.T, taken chan string, want ...string) {
	t.Helper()
	var got []string
	for len(taken) > 0 {
		got = append(got, <-taken)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("the workers took %q, want %q", got, want)
	}
}

func TestAJobIsSealedAndTriedOnceEvenIfItFails(t *testing.T) {
	t.Parallel()
	server, taken := redistest.Start(t), make(chan string, 9)
	q := replica(server, "k")
	done := offer(t, q, "a", "s3://lake/file")
	queued(t, q)
	if err := q.add(t.Context(), "a", []byte("s3://lake/file")); err != nil {
		t.Fatal(err)
	}
	if entries := queued(t, q); len(entries) != 1 || strings.Contains(fmt.Sprint(entries), "s3://") {
		t.Fatalf("want one sealed entry, got %v", entries)
	}
	work(t, replica(server, "k"), record(taken, errors.New("corrupt")))
	<-done
	wantTaken(t, taken, "s3://lake/file")
}

func TestAnEntryUnderAnotherKeyIsNotRun(t *testing.T) {
	t.Parallel()
	server, taken := redistest.Start(t), make(chan string, 9)
	work(t, replica(server, "k"), record(taken, nil))
	<-offer(t, replica(server, "other"), "a", "job")
	wantTaken(t, taken)
}

func TestADeadWorkersJobGoesToAnotherButNotForEver(t *testing.T) {
	t.Parallel()
	server, taken := redistest.Start(t), make(chan string, 9)
	q := replica(server, "k")
	q.lease = 100 * time.Millisecond
	done := offer(t, q, "a", "job")
	for range maxDeliveries {
		kill := work(t, q, hang(taken))
		<-taken
		kill()
	}
	work(t, q, record(taken, nil))
	<-done
	wantTaken(t, taken)
}

func TestALostRedisEndsTheWait(t *testing.T) {
	t.Parallel()
	server, taken := redistest.Start(t), make(chan string, 9)
	q := replica(server, "k")
	kill := work(t, q, hang(taken))
	done := offer(t, q, "a", "lost")
	<-taken
	q.client.FlushAll(t.Context())
	<-done
	kill()

	work(t, q, record(taken, nil))
	<-offer(t, q, "b", "after the flush")
	server.Stop()
	<-offer(t, q, "c", "while Redis is down")
	wantTaken(t, taken, "after the flush")
}
