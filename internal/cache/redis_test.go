package cache

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bergway/bergway/internal/cache/redistest"
)

// patient is a timeout that a busy machine does not reach.
const patient = time.Minute

func replica(t testing.TB, addr string) *Cache {
	return newCache(t, Options{Redis: &RedisOptions{URL: "redis://" + addr, Timeout: patient}})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patient); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

func shared(c *Cache) *sharedGenerations { return c.generations.(*sharedGenerations) }

// settle waits until each cache has a working connection.
func settle(t *testing.T, caches ...*Cache) {
	t.Helper()
	for _, c := range caches {
		eventually(t, "Redis is in use", func() bool {
			_, known := c.stamp(t.Context(), []string{"settle"})
			return known
		})
	}
}

// wantSharing checks that a and b share entries and invalidations.
func wantSharing(t *testing.T, a, b *Cache, name string) {
	t.Helper()
	want(t, a, table(name), "1", "1")
	want(t, b, table(name), "2", "1")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	b.Invalidate(ended, name, "another name")
	want(t, a, table(name), "2", "2")
	want(t, b, table(name), "3", "2")
}

// wantNoStaleLoad runs seeded commits and loads on all replicas at once.
func wantNoStaleLoad(t *testing.T, replicas ...*Cache) {
	var upstream, answered [3]atomic.Int64
	var committing [3]sync.Mutex
	var workers sync.WaitGroup
	for seed := range uint64(12) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 200 {
				c, i := replicas[random.IntN(len(replicas))], random.IntN(len(upstream))
				name, delay := fmt.Sprint("busy", i), time.Duration(random.IntN(500))*time.Microsecond
				if random.IntN(10) == 0 {
					committing[i].Lock()
					version := upstream[i].Add(1)
					c.Invalidate(t.Context(), name)
					answered[i].Store(version)
					committing[i].Unlock()
					continue
				}
				least := answered[i].Load()
				got, err := Get(t.Context(), c, table(name), func(context.Context, *Value) (Value, error) {
					defer time.Sleep(delay)
					return Value{Body: fmt.Append(nil, upstream[i].Load())}, nil
				}, func(v Value) (int64, error) { return strconv.ParseInt(string(v.Body), 10, 64) })
				if err != nil || got < least {
					t.Errorf("loaded version %d, %v, after %d was answered", got, err, least)
					return
				}
			}
		})
	}
	workers.Wait()
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := replica(t, server.Addr), replica(t, server.Addr)
	must(t, a.Ping(t.Context()))
	wantSharing(t, a, b, "a")
	want(t, replica(t, server.Addr), table("a"), "3", "2")
	wantNoStaleLoad(t, a, b, replica(t, server.Addr))
	a.Close()
	want(t, a, table("a"), "4", "4")
}

func TestChecksShareOnlyABatchThatIsNotYetSent(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	link := newRelay(t, server.Addr)
	a, b := replica(t, link.addr), replica(t, server.Addr)
	settle(t, a, b)
	want(t, a, table("a"), "old", "old")
	want(t, b, table("a"), "unused", "old")

	link.replies.Lock()
	var loads sync.WaitGroup
	load := func(want string) {
		if got, err := Get(t.Context(), a, table("a"), constant("new"), asText); got != want && want != "" {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	loads.Go(func() { load("") })
	eventually(t, "the old generation is on its way back", func() bool { return link.waiting.Load() == 1 })
	b.Invalidate(t.Context(), "a")
	want(t, b, table("a"), "new", "new")
	link.checks.Store(0)
	for range 50 {
		loads.Go(func() { load("new") })
	}
	eventually(t, "all have joined the next batch", func() bool {
		shared(a).mu.Lock()
		defer shared(a).mu.Unlock()
		return shared(a).pending != nil && len(shared(a).pending.slots) == 100
	})
	link.replies.Unlock()
	loads.Wait()
	if got := link.checks.Load(); got != 1 {
		t.Errorf("50 checks took %d round trips", got)
	}
}

func TestLostGenerationsBringNothingBack(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *redistest.Server){
		"flushed": func(t *testing.T, s *redistest.Server) { must(t, s.Client().FlushAll(t.Context()).Err()) },
		"evicted": func(t *testing.T, s *redistest.Server) { must(t, s.Client().Del(t.Context(), generationsKey).Err()) },
		"clobbered": func(t *testing.T, s *redistest.Server) {
			must(t, s.Client().Set(t.Context(), generationsKey, "x", 0).Err())
		},
		"restarted": func(_ *testing.T, s *redistest.Server) { s.Restart() }, // from the snapshot, if it is real
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			a := replica(t, server.Addr)
			settle(t, a)
			want(t, a, table("a"), "old", "old")
			if redistest.Real(t) {
				must(t, server.Client().Save(t.Context()).Err())
			}
			a.Invalidate(t.Context(), "a")
			a.Close() // so that no replica sees an outage
			lose(t, server)
			b, c := replica(t, server.Addr), replica(t, server.Addr)
			want(t, b, table("a"), "new", "new")
			settle(t, b, c)
			want(t, c, table("a"), "new", "new")
		})
	}
}

func TestInvalidationMissedInAnOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	link := newRelay(t, server.Addr)
	cutOff := newCache(t, Options{Redis: &RedisOptions{Addresses: []string{link.addr}, Timeout: 200 * time.Millisecond}})
	other := replica(t, server.Addr)
	settle(t, cutOff, other)
	want(t, cutOff, table("a"), "old", "old")
	want(t, other, table("a"), "old", "old")

	link.dropping.Store(true)
	cutOff.Invalidate(t.Context(), "a")
	want(t, cutOff, table("a"), "new", "new")
	want(t, cutOff, table("a"), "newer", "newer")
	if cutOff.Ping(t.Context()) == nil {
		t.Error("Ping succeeds in an outage")
	}
	link.dropping.Store(false)
	eventually(t, "the breaker closes without traffic", func() bool { return !shared(cutOff).down() })
	want(t, other, table("a"), "newer", "newer")
	want(t, cutOff, table("a"), "newer", "newer")
}

func TestStartWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Stop()
	a, b := replica(t, server.Addr), replica(t, server.Addr)
	want(t, a, table("a"), "1", "1")
	want(t, a, table("a"), "2", "2")
	eventually(t, "an idle replica notices", shared(b).down)
	a.Put(t.Context(), "note", []byte("kept"), time.Hour)
	wantNote(t, a, "note", "kept")
	server.Restart()
	settle(t, a, b)
	want(t, a, table("a"), "3", "3")
	want(t, a, table("a"), "4", "3")
	wantNote(t, a, "note", "kept")
}

func TestFullRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := replica(t, server.Addr), replica(t, server.Addr)
	settle(t, a, b)
	want(t, a, table("a"), "1", "1")
	want(t, a, table("b"), "1", "1")
	if redistest.Real(t) { // miniredis cannot be full
		must(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	}
	want(t, replica(t, server.Addr), table("b"), "2", "1")
	b.Invalidate(t.Context(), "a")
	want(t, a, table("a"), "2", "2")
	b.Invalidate(t.Context(), "a")
	want(t, a, table("a"), "3", "3")
	want(t, a, table("b"), "2", "1")
}

func TestRedisThatForbidsInfoOrScripts(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{"--rename-command", "eval", ""},
		{"--user", "default", "on", "nopass", "~*", "+@all", "-@scripting"},
	} {
		server := redistest.Start(t, args...)
		wantSharing(t, replica(t, server.Addr), replica(t, server.Addr), "a")
	}
	server := redistest.Start(t)
	if redistest.Real(t) { // miniredis refuses INFO as it is
		must(t, server.Client().Do(t.Context(), "acl", "setuser", "default", "-info").Err())
	}
	wantSharing(t, replica(t, server.Addr), replica(t, server.Addr), "a")
}

func TestRedisLearnsNothingAndChangesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c, client, ctx := replica(t, server.Addr), server.Client(), t.Context()
	settle(t, c)
	secret := Request{Names: []string{"payroll"}, Key: "payroll secret", TTL: time.Hour}
	public := Request{Names: secret.Names, Key: "payroll public", TTL: time.Hour}
	labelled := strings.Repeat("payroll has pii. ", 1000)
	want(t, c, secret, labelled, labelled)
	want(t, c, public, "no labels", "no labels")
	c.Put(ctx, "payroll", []byte("payroll"), time.Hour)
	for _, name := range client.Keys(ctx, "*").Val() {
		content := name + client.Get(ctx, name).Val() + fmt.Sprint(client.HGetAll(ctx, name).Val())
		if strings.Contains(content, "payroll") || len(content) > 1000 {
			t.Errorf("Redis holds, in clear or uncompressed, %q", content)
		}
		if name != serverKey && client.TTL(ctx, name).Val() <= 0 {
			t.Errorf("%s never expires", name)
		}
	}

	sealer := c.store.sealers[0]
	sealed := client.Get(ctx, sealer.redisKey(secret.Key)).Val()
	stamp, _ := c.stamp(ctx, secret.Names)
	for i := range len(sealed) {
		flipped := []byte(sealed)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, []byte(sealed[:i])} {
			if e, _ := sealer.open(secret.Key, stamp, damaged); e != nil {
				t.Fatalf("an entry damaged at byte %d was opened", i)
			}
		}
	}
	restamped := []byte(sealed)
	restamped[headerSize-1] ^= 1
	for name, planted := range map[string]any{
		"another key's entry": client.Get(ctx, sealer.redisKey(public.Key)).Val(),
		"an expired entry":    sealer.seal(secret.Key, &entry{stamp: stamp, filled: time.Now().Add(-time.Minute), ttl: time.Second}),
	} {
		must(t, client.Set(ctx, sealer.redisKey(secret.Key), planted, 0).Err())
		want(t, replica(t, server.Addr), secret, name, name)
	}
	if e, _ := sealer.open(secret.Key, stamp^1, restamped); e != nil {
		t.Error("an entry was moved to another generation")
	}
}

func TestKeyRotation(t *testing.T) {
	t.Parallel()
	opts := &RedisOptions{URL: redistest.Start(t).URL(), Timeout: patient}
	before := newCache(t, Options{Redis: opts, Key: key("a")})
	during := newCache(t, Options{Redis: opts, Key: key("b"), PreviousKeys: [][]byte{key("a")}})
	after := newCache(t, Options{Redis: opts, Key: key("b")})
	settle(t, before, during, after)
	want(t, before, table("a"), "1", "1")
	want(t, during, table("a"), "2", "1")
	want(t, after, table("a"), "2", "2")
	wantNoStaleLoad(t, before, during, after)
}

func TestNotesInRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := replica(t, server.Addr), replica(t, server.Addr)
	a.Put(t.Context(), "note", []byte("1"), time.Hour)
	wantNote(t, b, "note", "1")
	b.Put(t.Context(), "note", []byte("2"), time.Hour)
	wantNote(t, a, "note", "2")
	want(t, a, Request{Key: "note", TTL: time.Hour}, "entry", "entry")
	b.Delete(t.Context(), "note")
	wantNote(t, a, "note", "")
	a.Put(t.Context(), "note", []byte("3"), time.Hour)
	server.Stop()
	wantNote(t, a, "note", "3")
}

func TestTLSAndPassword(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil) // for its certificate
	defer certified.Close()
	server := redistest.Start(t, "--requirepass", "p@ss")
	link := newRelay(t, server.Addr, func(l net.Listener) net.Listener { return tls.NewListener(l, certified.TLS) })
	trusting := certified.Client().Transport.(*http.Transport).TLSClientConfig
	connect := func(password string, config *tls.Config) *Cache {
		return newCache(t, Options{Redis: &RedisOptions{URL: "rediss://" + password + link.addr, TLS: config, Timeout: patient}})
	}
	password := ""
	if redistest.Real(t) {
		password = ":p%40ss@"
		if connect(":wrong@", trusting).Ping(t.Context()) == nil {
			t.Error("a wrong password was accepted")
		}
	}
	if connect(password, nil).Ping(t.Context()) == nil {
		t.Error("an unknown certificate was accepted")
	}
	wantSharing(t, connect(password, trusting), connect(password, trusting), "a")
}

// startCluster starts three nodes, or one miniredis, which poses as a Cluster.
func startCluster(t *testing.T) (addrs []string) {
	if !redistest.Real(t) {
		return []string{redistest.Start(t).Addr}
	}
	var nodes []*redis.Client
	for i := range 3 {
		bus := redistest.FreePort(t)
		server := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		node := server.Client()
		must(t, node.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		must(t, node.ClusterAddSlotsRange(t.Context(), i*16384/3, (i+1)*16384/3-1).Err())
		host, port, _ := net.SplitHostPort(server.Addr)
		for _, earlier := range nodes {
			must(t, earlier.Do(t.Context(), "cluster", "meet", host, port, bus).Err())
		}
		nodes, addrs = append(nodes, node), append(addrs, server.Addr)
	}
	for _, node := range nodes {
		eventually(t, "the Cluster forms", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	return addrs
}

// startSentinel returns a function that kills the master.
// miniredis has no sentinels, so there one server is restarted.
func startSentinel(t *testing.T) (opts *RedisOptions, failOver func()) {
	master := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	if !redistest.Real(t) {
		return &RedisOptions{URL: master.URL(), Timeout: patient}, master.Restart
	}
	host, port, _ := net.SplitHostPort(master.Addr)
	standby := redistest.Start(t, "--replicaof", host, port).Client()
	eventually(t, "the standby follows", func() bool {
		return strings.Contains(standby.Info(t.Context(), "replication").Val(), "master_link_status:up")
	})
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "sentinel monitor main %s %s 1\nsentinel down-after-milliseconds main 2000\n"+
		"sentinel failover-timeout main 4000\n", host, port), 0o600))
	sentinel := redistest.Start(t, config, "--sentinel")
	eventually(t, "the sentinel knows the standby", func() bool {
		return strings.Contains(sentinel.Client().Info(t.Context(), "sentinel").Val(), "slaves=1")
	})
	return &RedisOptions{Mode: "sentinel", Addresses: []string{sentinel.Addr}, MasterName: "main", Timeout: patient}, master.Stop
}

func TestCluster(t *testing.T) {
	t.Parallel()
	opts := Options{Redis: &RedisOptions{Mode: "cluster", Addresses: startCluster(t), Timeout: patient}, PreviousKeys: [][]byte{key("a")}}
	a, b := newCache(t, opts), newCache(t, opts)
	settle(t, a, b)
	for i := range 20 {
		wantSharing(t, a, b, fmt.Sprint(i))
	}
	wantNoStaleLoad(t, a, b, newCache(t, opts))
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	opts, failOver := startSentinel(t)
	a, b := newCache(t, Options{Redis: opts}), newCache(t, Options{Redis: opts})
	settle(t, a, b)
	wantSharing(t, a, b, "before")
	failOver()
	a.Invalidate(t.Context(), "before")
	want(t, b, table("before"), "new", "new")
	settle(t, a, b)
	want(t, a, table("before"), "new", "new")
	wantNoStaleLoad(t, a, b)
}

// BenchmarkHit has 64 callers cycle over 1,000 cached entries.
func BenchmarkHit(b *testing.B) {
	for name, c := range map[string]*Cache{"memory": newCache(b, Options{}), "redis": replica(b, redistest.Start(b).Addr)} {
		requests, fill := make([]Request, 1000), constant("metadata")
		for i := range requests {
			requests[i] = table(fmt.Sprint("sales.retail.orders_", i))
			_, err := Get(b.Context(), c, requests[i], fill, asText)
			must(b, err)
		}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var callers sync.WaitGroup
			for caller := range 64 {
				callers.Go(func() {
					for i := caller; i < b.N; i += 64 {
						if _, err := Get(b.Context(), c, requests[i%len(requests)], fill, asText); err != nil {
							b.Error(err)
						}
					}
				})
			}
			callers.Wait()
		})
	}
}
