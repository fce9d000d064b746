package cache

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

const defaultRedisTimeout = time.Second

// serverKey holds the run id of the Redis process that the generations belong
// to. Its hash tag puts it on their node.
const serverKey = generationsKey + ":server"

// adoptScript discards the generations unless they belong to the given run id.
const adoptScript = `
if redis.call('GET', KEYS[2]) ~= ARGV[1] then
  redis.call('UNLINK', KEYS[1])
  redis.pcall('SET', KEYS[2], ARGV[1])
end
return 0`

// RedisOptions says how to reach Redis.
type RedisOptions struct {
	// URL is redis://[user:password@]host:port[/db], or rediss:// for TLS. The
	// fields below take precedence over its parts.
	URL string
	// Mode is "single" (or empty), "sentinel" or "cluster".
	Mode string
	// Addresses are host:port of the server, the sentinels or some Cluster nodes.
	Addresses []string
	// MasterName is the master's name at the sentinels.
	MasterName string

	Username, Password string
	// SentinelUsername and SentinelPassword log in to the sentinels themselves.
	SentinelUsername, SentinelPassword string

	TLS *tls.Config
	// Timeout bounds each call. Zero means one second.
	Timeout time.Duration
}

func (o *RedisOptions) timeout() time.Duration { return cmp.Or(o.Timeout, defaultRedisTimeout) }

func (o *RedisOptions) newClient() (redis.UniversalClient, error) {
	opts := &redis.UniversalOptions{
		Addrs: o.Addresses, MasterName: o.MasterName, TLSConfig: o.TLS,
		Username: o.Username, Password: o.Password,
		SentinelUsername: o.SentinelUsername, SentinelPassword: o.SentinelPassword,

		DialTimeout: o.timeout(), ReadTimeout: o.timeout(), WriteTimeout: o.timeout(), PoolTimeout: o.timeout(),
		ContextTimeoutEnabled: true, DialerRetries: 1, MaxRetries: 1,
		OnConnect: discardInheritedGenerations,

		// RESP2 spares each command a look for push messages, of which none are used.
		Protocol: 2, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if err := o.applyURL(opts); err != nil {
		return nil, err
	}
	if len(opts.Addrs) == 0 {
		return nil, errors.New("redis needs a url or addresses")
	}
	if (o.Mode == "sentinel") != (o.MasterName != "") {
		return nil, errors.New("redis needs a master name in sentinel mode, and only there")
	}
	switch o.Mode {
	case "", "single":
		if len(opts.Addrs) > 1 {
			return nil, errors.New("redis has several addresses, so its mode must be sentinel or cluster")
		}
		return redis.NewClient(opts.Simple()), nil
	case "sentinel":
		return redis.NewFailoverClient(opts.Failover()), nil
	case "cluster":
		if opts.DB != 0 {
			return nil, errors.New("redis has only database 0 in cluster mode")
		}
		return redis.NewClusterClient(opts.Cluster()), nil
	default:
		return nil, fmt.Errorf("redis mode %q is not single, sentinel or cluster", o.Mode)
	}
}

func (o *RedisOptions) applyURL(opts *redis.UniversalOptions) error {
	if o.URL == "" {
		return nil
	}
	parsed, err := redis.ParseURL(o.URL)
	if err != nil || parsed.Network != "tcp" || strings.Contains(o.URL, "?") {
		// The parser's error quotes the URL, which may hold a password.
		return errors.New("the redis url must have the form redis://[user:password@]host:port[/db], or rediss:// for TLS")
	}
	if len(opts.Addrs) == 0 {
		opts.Addrs = []string{parsed.Addr}
	}
	opts.DB = parsed.DB
	opts.Username = cmp.Or(opts.Username, parsed.Username)
	opts.Password = cmp.Or(opts.Password, parsed.Password)
	if opts.TLSConfig == nil && parsed.TLSConfig != nil {
		// Without a server name, each node is checked against its own.
		opts.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	return nil
}

// discardInheritedGenerations runs on each new connection. A Redis that was
// restarted from a snapshot, or promoted from a replica, may hold generations
// that had ended. They are discarded before the connection is used.
func discardInheritedGenerations(ctx context.Context, conn *redis.Conn) error {
	info := conn.InfoMap(ctx, "server")
	if err := info.Err(); isRefusal(err) {
		return nil // INFO is forbidden here, so only entries' lifetimes bound this case.
	} else if err != nil {
		return err
	}
	runID := info.Item("Server", "run_id")
	if runID == "" || info.Item("Server", "redis_mode") == "sentinel" || info.Item("Server", "server_mode") == "sentinel" {
		return nil
	}
	err := conn.Eval(ctx, adoptScript, []string{generationsKey, serverKey}, runID).Err()
	// Another node has the generations, or scripts are forbidden like INFO.
	for _, harmless := range []string{"MOVED", "ASK", "NOPERM", "unknown command"} {
		if redis.HasErrorPrefix(err, harmless) {
			return nil
		}
	}
	return err
}

// isRefusal reports whether err is an answer from Redis, not a failure to get one.
func isRefusal(err error) bool {
	var refusal redis.Error
	return errors.As(err, &refusal)
}

// startSpan starts a span for a Redis call, if ctx is being traced.
func startSpan(ctx context.Context, name string) interface{ End(...trace.SpanEndOption) } {
	parent := trace.SpanFromContext(ctx)
	if !parent.IsRecording() {
		return untraced{}
	}
	_, span := parent.TracerProvider().Tracer("bergway/cache").Start(ctx, name,
		trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attribute.String("db.system.name", "redis")))
	return span
}

type untraced struct{}

func (untraced) End(...trace.SpanEndOption) {}

// RouteClientLogs sends the Redis library's own messages to logger, at debug
// level, instead of to standard error. The library keeps one logger for the
// whole process, so call this once, from main.
func RouteClientLogs(logger *slog.Logger) { redis.SetLogger(clientLogger{logger}) }

type clientLogger struct{ logger *slog.Logger }

func (l clientLogger) Printf(ctx context.Context, format string, args ...any) {
	l.logger.DebugContext(ctx, "Redis client", "message", fmt.Sprintf(format, args...))
}
