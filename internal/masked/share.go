package masked

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"math/big"
	"slices"
	"strings"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/masked/queue"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
)

// offeredAtOnce bounds the files that one batch has in the queue, so that batches take turns.
const offeredAtOnce = 64

var errOtherView = errors.New("this replica has another policy or schema for the table")

// An order asks another replica for a rewrite. It carries no restrictions and no credentials:
// the worker decides for the caller under its own policy, and goes on only if that leads to Key.
type order struct {
	Key     string
	Caller  *model.Caller
	Table   model.Resource
	Data    scan.File
	Deletes []scan.File
	// Partition is Data's.
	Partition map[int]boxedValue
}

// A boxedValue is a scan.Value for gob, which takes no nil in a map and no *big.Int in an interface.
type boxedValue struct {
	Plain   scan.Value
	Decimal *big.Int
}

func newOrder(r *rewrite, caller *model.Caller, table model.Resource) *order {
	bare := func(file scan.File) scan.File {
		file.Stats, file.Partition = scan.Stats{}, nil
		return file
	}
	o := &order{Key: r.key, Caller: caller, Table: table, Data: bare(*r.Data)}
	for _, file := range r.Deletes {
		o.Deletes = append(o.Deletes, bare(*file))
	}
	if r.Data.Partition != nil {
		o.Partition = map[int]boxedValue{}
	}
	for id, value := range r.Data.Partition {
		if decimal, ok := value.(*big.Int); ok {
			o.Partition[id] = boxedValue{Decimal: decimal}
		} else {
			o.Partition[id] = boxedValue{Plain: value}
		}
	}
	return o
}

func inBucket(settings config.MaskedFiles) bool {
	return strings.Contains(settings.Store, "://") && !strings.HasPrefix(settings.Store, "file:")
}

// parallelRewrites is how many files a batch has under way at a time.
func (v *view) parallelRewrites() int {
	if v.shared {
		return max(v.workers, offeredAtOnce)
	}
	return v.workers
}

// offer lets any replica do a rewrite, and returns when one has tried. Whether it
// succeeded, only the store can say.
func (v *view) offer(ctx context.Context, r *rewrite) {
	if !v.shared {
		return
	}
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(newOrder(r, v.caller, v.resource)); err != nil {
		v.Logger.Warn("a rewrite cannot be shared", "table", v.resource.String(), "error", err)
		return
	}
	v.queue.Offer(ctx, r.key, encoded.Bytes())
}

// Work does rewrites for all replicas until ctx ends. Without Redis, or without a store in
// a bucket, it returns at once.
func (s *Service) Work(ctx context.Context, svc *access.Service, ring *keys.Ring) {
	if s.Redis == nil || !slices.ContainsFunc(allSettings(svc.Config()), inBucket) {
		return
	}
	queue.New(s.Redis, ring, s.Logger).Work(ctx, s.workers, func(ctx context.Context, job []byte) error {
		var o order
		if err := gob.NewDecoder(bytes.NewReader(job)).Decode(&o); err != nil {
			return err
		}
		// In once, a panic is an error. The key is not the rewrite's own, which fulfil waits for.
		_, err := once(ctx, s, "order "+o.Key, func(ctx context.Context) (*record, error) { return s.fulfil(ctx, svc, &o) })
		return err
	})
}

func (s *Service) fulfil(ctx context.Context, svc *access.Service, o *order) (*record, error) {
	if s.setup.Load() == nil {
		return nil, errors.New("this replica is still starting")
	}
	g, err := svc.Authorize(ctx, o.Caller, model.Read, model.KindTable, o.Table)
	if err != nil {
		return nil, err
	}
	v, err := s.currentView(svc, g)
	if err != nil {
		return nil, err
	}
	ver, err := v.currentVersion()
	if err != nil {
		return nil, err
	}
	r := v.newRewrite(ver, o.task())
	if r.key != o.Key || !v.shared {
		return nil, errOtherView
	}
	return once(ctx, s, "rewrite "+r.key, func(ctx context.Context) (*record, error) { return v.execute(ctx, ver, r) })
}

func (o *order) task() scan.Task {
	task := scan.Task{Data: &o.Data}
	for i := range o.Deletes {
		task.Deletes = append(task.Deletes, &o.Deletes[i])
	}
	if o.Partition != nil {
		task.Data.Partition = map[int]scan.Value{}
	}
	for id, boxed := range o.Partition {
		if task.Data.Partition[id] = boxed.Plain; boxed.Decimal != nil {
			task.Data.Partition[id] = boxed.Decimal
		}
	}
	return task
}
