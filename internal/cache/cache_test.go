package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestMain(m *testing.M) {
	RouteClientLogs(slog.New(slog.DiscardHandler))
	m.Run()
}

func key(letter string) []byte { return []byte(strings.Repeat(letter, 32)) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCache(t testing.TB, opts Options) *Cache {
	t.Helper()
	if opts.Key == nil {
		opts.Key = key("k")
	}
	c, err := New(opts)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func asText(v Value) (string, error) { return string(v.Body), nil }

func constant(text string) Fill {
	return func(context.Context, *Value) (Value, error) { return Value{Body: []byte(text)}, nil }
}

func failing(err error) Fill {
	return func(context.Context, *Value) (Value, error) { return Value{}, err }
}

func table(name string) Request {
	return Request{Names: []string{"warehouse", name}, Key: "load " + name, TTL: time.Hour}
}

// want loads req while the upstream holds upstream.
func want(t *testing.T, c *Cache, req Request, upstream, want string) {
	t.Helper()
	if got, err := Get(t.Context(), c, req, constant(upstream), asText); got != want || err != nil {
		t.Fatalf("Get(%q) = %.40q, %v; want %.40q", req.Key, got, err, want)
	}
}

type outage struct{ is bool }

func (o outage) Error() string { return "the upstream failed" }
func (o outage) Outage() bool  { return o.is }

func TestAnyOfItsNamesInvalidatesAnEntry(t *testing.T) {
	c := newCache(t, Options{})
	want(t, c, table("a"), "1", "1")
	want(t, c, table("b"), "1", "1")
	c.Invalidate(t.Context(), "a")
	want(t, c, table("a"), "2", "2")
	want(t, c, table("b"), "2", "1")
	c.Invalidate(t.Context(), "warehouse")
	want(t, c, table("a"), "3", "3")
	want(t, c, table("b"), "3", "3")
}

func TestLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, req := newCache(t, Options{}), table("a")
		want(t, c, req, "1", "1")
		time.Sleep(time.Hour - 1)
		want(t, c, req, "2", "1")
		time.Sleep(time.Nanosecond)
		want(t, c, req, "2", "2")
		time.Sleep(time.Minute)
		req.TTL = time.Minute // as after a reload
		want(t, c, req, "3", "3")

		uncached := Request{Key: "b"}
		size := c.Size()
		want(t, c, uncached, "1", "1")
		want(t, c, uncached, "2", "2")
		if c.Size() != size {
			t.Error("a TTL of zero stored something")
		}
	})
}

func TestRevalidationKeepsTheParsedValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Options{})
		var offered []string
		parses := 0
		load := func() {
			got, err := Get(t.Context(), c, table("a"), func(_ context.Context, expired *Value) (Value, error) {
				if expired != nil {
					offered = append(offered, expired.ETag)
					return Value{}, fmt.Errorf("304: %w", ErrNotModified)
				}
				offered = append(offered, "none")
				return Value{Body: []byte("body"), ETag: "v1"}, nil
			}, func(v Value) (string, error) { parses++; return asText(v) })
			if got != "body" || err != nil {
				t.Fatalf("got %q, %v", got, err)
			}
		}
		load()
		time.Sleep(time.Hour)
		load()
		load()
		c.Invalidate(t.Context(), "a")
		load()
		if got := strings.Join(offered, " "); got != "none v1 none" || parses != 2 {
			t.Errorf("fills were offered %q, and parse ran %d times", got, parses)
		}
	})
}

func TestFailuresAreNotStored(t *testing.T) {
	c, errBad := newCache(t, Options{}), errors.New("bad")
	for _, attempt := range []struct {
		fill  Fill
		parse func(Value) (string, error)
		want  error
	}{
		{failing(errBad), asText, errBad},
		{constant("junk"), func(Value) (string, error) { return "", errBad }, errBad},
		{failing(ErrNotModified), asText, errNothingToKeep},
		{func(context.Context, *Value) (Value, error) { panic("oops") }, asText, errFillPanicked},
	} {
		if _, err := Get(t.Context(), c, table("a"), attempt.fill, attempt.parse); !errors.Is(err, attempt.want) {
			t.Errorf("got %v, want %v", err, attempt.want)
		}
	}
	want(t, c, table("a"), "good", "good")
}

func TestStaleIfError(t *testing.T) {
	req := table("a")
	req.StaleIfError = time.Minute
	for name, c := range map[string]struct {
		before func(*Cache)
		err    error
		served bool
	}{
		"outage":          {func(*Cache) {}, fmt.Errorf("wrapped: %w", outage{true}), true},
		"refusal":         {func(*Cache) {}, outage{false}, false},
		"other error":     {func(*Cache) {}, errors.New("404"), false},
		"too late":        {func(*Cache) { time.Sleep(time.Minute) }, outage{true}, false},
		"after a change":  {func(c *Cache) { c.Invalidate(context.Background(), "a") }, outage{true}, false},
		"after a refusal": {func(c *Cache) { _, _ = Get(context.Background(), c, req, failing(outage{false}), asText) }, outage{true}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			cache := newCache(t, Options{})
			want(t, cache, req, "old", "old")
			time.Sleep(time.Hour)
			c.before(cache)
			if got, err := Get(t.Context(), cache, req, failing(c.err), asText); (got == "old") != c.served || (err == nil) != c.served {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		})
	}
}

// slow returns a fill that takes a second.
func slow(text string, calls *atomic.Int32) Fill {
	return func(ctx context.Context, _ *Value) (Value, error) {
		calls.Add(1)
		select {
		case <-time.After(time.Second):
			return Value{Body: []byte(text)}, nil
		case <-ctx.Done():
			return Value{}, ctx.Err()
		}
	}
}

func TestMissesShareAFillThatOutlivesItsFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Options{})
		var calls atomic.Int32
		var callers sync.WaitGroup
		for i := range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond+time.Duration(i)*time.Minute)
			defer cancel()
			callers.Go(func() {
				got, err := Get(ctx, c, table("a"), slow("1", &calls), asText)
				if i == 0 && !errors.Is(err, context.DeadlineExceeded) || i > 0 && got != "1" {
					t.Errorf("caller %d got %q, %v", i, got, err)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
		if calls.Load() != 1 {
			t.Errorf("got %d fills, want 1", calls.Load())
		}
	})
}

func TestAbandonedFillIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Options{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, _ = Get(ctx, c, table("a"), slow("1", new(atomic.Int32)), asText)
		time.Sleep(time.Minute)
		want(t, c, table("a"), "2", "2")
	})
}

func TestFillBegunBeforeAChangeIsNeitherJoinedNorServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Options{})
		go func() { _, _ = Get(t.Context(), c, table("a"), slow("old", new(atomic.Int32)), asText) }()
		synctest.Wait()
		c.Invalidate(t.Context(), "a")
		want(t, c, table("a"), "new", "new")
		time.Sleep(time.Minute)
		want(t, c, table("a"), "new", "new")
	})
}

type heavy struct{}

func (heavy) CacheSize() int64 { return 60_000 }

func TestMemoryIsBoundedByBytes(t *testing.T) {
	c, body := newCache(t, Options{MemoryBytes: 100_000}), strings.Repeat("x", 10_000)
	want(t, c, table("hot"), "1", "1")
	for i := range 100 {
		want(t, c, table(fmt.Sprint(i)), body, body)
		want(t, c, table("hot"), "2", "1")
	}
	if size := c.Size(); size < 90_000 || size > 100_000 {
		t.Errorf("the cache holds %d bytes", size)
	}
	want(t, c, table("0"), "evicted", "evicted")

	huge := strings.Repeat("x", 200_000)
	want(t, c, table("huge"), huge, huge)
	want(t, c, table("99"), "evicted", body)
	_, err := Get(t.Context(), c, table("heavy"), constant(""), func(Value) (heavy, error) { return heavy{}, nil })
	must(t, err)
	want(t, c, table("95"), "evicted", "evicted")
	want(t, c, table("heavy"), "unused", "") // Another type parses the same value.
}

func TestNotesInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Options{})
		c.Put(t.Context(), "a", []byte("1"), time.Minute)
		c.Put(t.Context(), "b", []byte("2"), time.Minute)
		c.Delete(t.Context(), "b")
		wantNote(t, c, "a", "1")
		wantNote(t, c, "b", "")
		time.Sleep(time.Minute)
		wantNote(t, c, "a", "")
	})
}

func wantNote(t *testing.T, c *Cache, key, want string) {
	t.Helper()
	if got, ok := c.Peek(t.Context(), key); string(got) != want || ok != (want != "") {
		t.Fatalf("Peek(%q) = %q, %v; want %q", key, got, ok, want)
	}
}

func TestBadOptions(t *testing.T) {
	two := []string{"127.0.0.1:1", "127.0.0.1:2"}
	for want, opts := range map[string]Options{
		"needs 32":           {Redis: &RedisOptions{Addresses: two[:1]}},
		"url or addresses":   {Key: key("k"), Redis: &RedisOptions{}},
		"must have the form": {Key: key("k"), Redis: &RedisOptions{URL: "redis://:hunter2@127.0.0.1:port"}},
		"several addresses":  {Key: key("k"), Redis: &RedisOptions{Addresses: two}},
		"master name":        {Key: key("k"), Redis: &RedisOptions{Addresses: two, Mode: "sentinel"}},
		"only database 0":    {Key: key("k"), Redis: &RedisOptions{URL: "redis://127.0.0.1:1/3", Mode: "cluster"}},
		`"ring" is not`:      {Key: key("k"), Redis: &RedisOptions{Addresses: two, Mode: "ring"}},
		"cannot be -1 bytes": {MemoryBytes: -1},
	} {
		if _, err := New(opts); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
