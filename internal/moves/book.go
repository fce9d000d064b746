package moves

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bergway/bergway/internal/durable"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

const (
	// Both hashes are keyed by a move's id. The braces keep them on one Cluster node.
	revisionsKey = "bergway:1:{moves}:revisions"
	recordsKey   = "bergway:1:{moves}:records"

	syncInterval = time.Second
	redisTimeout = time.Second
)

// A Book holds the moves that this process knows of. Each is a file in the data folder and,
// sealed, an entry in Redis. Whoever sees a newer revision in one place writes it to the
// other, so a move outlives a flushed Redis as well as a replica's lost disk.
type Book struct {
	dir    string
	redis  redis.UniversalClient
	sealer *keys.Sealer
	log    *slog.Logger

	mu    sync.Mutex
	moves map[string]*Move
	// redisDown spares changes the timeout until the background sync gets through again.
	redisDown bool
	stop      context.CancelFunc
	syncing   sync.WaitGroup
}

// Open returns the book of a data folder. client and ring are nil for one that uses no Redis.
func Open(dataDir string, client redis.UniversalClient, ring *keys.Ring, log *slog.Logger) *Book {
	b := &Book{dir: filepath.Join(dataDir, "moves"), redis: client, log: log, moves: map[string]*Move{}, stop: func() {}}
	if client != nil {
		b.sealer = ring.Sealer("moves")
	}
	return b
}

// KeepSyncing lets an idle replica learn of moves, and put them back into a flushed Redis.
func (b *Book) KeepSyncing() {
	if b.redis == nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	b.stop = stop
	b.syncing.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(syncInterval):
				_ = b.syncRedis(ctx) // logged
			}
		}
	})
}

// Close ends KeepSyncing.
func (b *Book) Close() {
	b.stop()
	b.syncing.Wait()
}

func idOf(warehouse, namespace string) string {
	sum := sha256.Sum256([]byte(model.Fold(warehouse + model.LevelSeparator + namespace)))
	return hex.EncodeToString(sum[:12])
}

// Find returns the move of a top-level namespace as of the last Sync, or nil. It must not be changed.
func (b *Book) Find(warehouse, namespace string) *Move {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.moves[idOf(warehouse, namespace)]
}

func (b *Book) all() []*Move {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.moves), func(x, y *Move) int {
		return strings.Compare(x.Resource().String(), y.Resource().String())
	})
}

// Sync brings the book up to date. With Redis down it goes by the disk alone, since
// writes must not depend on Redis.
func (b *Book) Sync(ctx context.Context) error {
	if err := b.readDisk(); err != nil {
		return err
	}
	b.mu.Lock()
	skip := b.redis == nil || b.redisDown
	b.mu.Unlock()
	if !skip {
		_ = b.syncRedis(ctx) // logged
	}
	return nil
}

// Refresh is Sync for a command that must not go on without Redis.
func (b *Book) Refresh(ctx context.Context) error {
	if err := b.readDisk(); err != nil || b.redis == nil {
		return err
	}
	if err := b.syncRedis(ctx); err != nil {
		return fmt.Errorf("the replicas learn of a move through Redis, which cannot be reached: %w", err)
	}
	return nil
}

// Save records a move. When it returns nil, every replica that can reach Redis obeys it.
func (b *Book) Save(ctx context.Context, move Move) error {
	move.Version, move.Revision = formatVersion, time.Now().UnixNano()
	if earlier := b.Find(move.Warehouse, move.Namespace); earlier != nil {
		move.Revision = max(move.Revision, earlier.Revision+1)
	}
	move.Registered = maps.Clone(move.Registered)
	if err := b.store(&move); err != nil {
		return err
	}
	return b.Refresh(ctx)
}

// adopt keeps a move unless a newer one is known.
func (b *Book) adopt(move *Move) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if id := idOf(move.Warehouse, move.Namespace); b.moves[id] == nil || b.moves[id].Revision < move.Revision {
		b.moves[id] = move
	}
}

func (b *Book) revision(id string) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if move := b.moves[id]; move != nil {
		return move.Revision
	}
	return 0
}

// Files are named ID.REVISION.json, so that a listing shows whether there is anything new to
// read, and two processes never write different content to one name.
func parseFileName(name string) (id string, revision int64, ok bool) {
	stem, isJSON := strings.CutSuffix(name, ".json")
	id, number, _ := strings.Cut(stem, ".")
	revision, err := strconv.ParseInt(number, 10, 64)
	return id, revision, isJSON && err == nil
}

func (b *Book) store(move *Move) error {
	b.adopt(move)
	id := idOf(move.Warehouse, move.Namespace)
	if err := durable.WriteFile(filepath.Join(b.dir, fmt.Sprintf("%s.%d.json", id, move.Revision)), rawjson.Of(move), 0o600); err != nil {
		return err
	}
	entries, err := os.ReadDir(b.dir)
	for _, entry := range entries {
		if other, revision, ok := parseFileName(entry.Name()); ok && other == id && revision < move.Revision {
			_ = os.Remove(filepath.Join(b.dir, entry.Name())) // an old revision that stays does no harm
		}
	}
	return err
}

func (b *Book) readDisk() error {
	entries, err := os.ReadDir(b.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if id, revision, ok := parseFileName(entry.Name()); !ok || revision <= b.revision(id) {
			continue
		}
		path := filepath.Join(b.dir, entry.Name())
		content, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			return b.readDisk() // a newer revision has just replaced it
		}
		var move *Move
		if err == nil {
			move, err = decode(content)
		}
		if err != nil {
			return fmt.Errorf("the record of a move, %s: %w", path, err)
		}
		b.adopt(move)
	}
	return err
}

func decode(content []byte) (*Move, error) {
	var move Move
	if err := json.Unmarshal(content, &move); err != nil {
		return nil, err
	}
	if move.Version != formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this release reads version %d", move.Version, formatVersion)
	}
	return &move, nil
}

func (b *Book) syncRedis(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), redisTimeout)
	defer cancel()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if err != nil && !b.redisDown {
			b.log.Warn("moves cannot be read from Redis; going by those already known", "error", err)
		}
		b.redisDown = err != nil
	}()
	shared, err := b.redis.HGetAll(ctx, revisionsKey).Result()
	if err != nil {
		return err
	}
	revisions := map[string]int64{}
	for id, text := range shared {
		if revisions[id], _ = strconv.ParseInt(text, 10, 64); revisions[id] > b.revision(id) {
			if err := b.fetch(ctx, id); err != nil {
				return err
			}
		}
	}
	for _, move := range b.all() {
		if id := idOf(move.Warehouse, move.Namespace); move.Revision > revisions[id] {
			// A replica that puts back an old revision must not overwrite a newer one.
			const publish = `if (redis.call('HGET', KEYS[1], ARGV[1]) or '') < ARGV[2] then
				redis.call('HSET', KEYS[2], ARGV[1], ARGV[3]) redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end return 0`
			revision := fmt.Sprintf("%020d", move.Revision)
			if err := b.redis.Eval(ctx, publish, []string{revisionsKey, recordsKey}, id, revision, b.sealer.Seal(rawjson.Of(move))).Err(); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetch adopts a move from Redis. An entry that this gateway's keys did not seal is another's, and is passed over.
func (b *Book) fetch(ctx context.Context, id string) error {
	sealed, err := b.redis.HGet(ctx, recordsKey, id).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	content, err := b.sealer.Open(sealed)
	if errors.Is(err, keys.ErrNotSealed) {
		return nil
	}
	move, err := decode(content)
	if err != nil {
		return err
	}
	return b.store(move)
}
