package masked

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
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
	// Partition is Data's. It is apart because gob takes no nil in a map.
	Partition map[int]struct{ Value scan.Value }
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
	bare := func(file scan.File) scan.File {
		file.Stats, file.Partition = scan.Stats{}, nil
		return file
	}
	o := order{Key: r.key, Caller: v.caller, Table: v.resource, Data: bare(*r.Data)}
	for _, file := range r.Deletes {
		o.Deletes = append(o.Deletes, bare(*file))
	}
	if r.Data.Partition != nil {
		o.Partition = map[int]struct{ Value scan.Value }{}
	}
	for id, value := range r.Data.Partition {
		o.Partition[id] = struct{ Value scan.Value }{value}
	}
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(o); err != nil {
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
		task.Data.Partition[id] = boxed.Value
	}
	return task
}
