package masked

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/masked/store"
	"github.com/bergway/bergway/internal/model"
)

// parallelLookups bounds the records that one batch reads from the store at a time.
const parallelLookups = 16

// Progress says how far the files of a snapshot are.
type Progress struct {
	// Files counts the source files, of which Reused were in the store already.
	Files     int `json:"files"`
	Reused    int `json:"reused"`
	Rewritten int `json:"rewritten"`
	// Bytes is the size of the source files that were not, and Done of those rewritten so far.
	Bytes int64 `json:"bytes"`
	Done  int64 `json:"bytes_done"`
}

// rewriteAll gives each rewrite its record, and holds the files under key. It returns what
// the store held before. If ctx ends, files that have been started are still finished.
func (v *view) rewriteAll(ctx context.Context, ver *version, key string, rewrites []*rewrite, report func(Progress)) (map[string]store.Entry, error) {
	names := make([]string, len(rewrites))
	for i, r := range rewrites {
		if err := r.check(); err != nil {
			return nil, err
		}
		names[i] = r.storedName()
	}
	// The hold comes first, so that making room does not evict what is about to be reused.
	if err := v.files.Hold(ctx, key, names); err != nil {
		return nil, storeFailure(err)
	}
	stored, err := v.files.List(ctx)
	if err != nil {
		return nil, storeFailure(err)
	}
	v.findRecords(ctx, stored, rewrites)

	progress := Progress{Files: len(rewrites)}
	var kept int64
	for _, r := range rewrites {
		if r.record != nil {
			progress.Reused, kept = progress.Reused+1, kept+r.record.Size
		} else {
			progress.Bytes += r.Data.Size
		}
	}
	if progress.Bytes > 0 && kept+progress.Bytes > v.files.Limits.MaxSize {
		err = model.Unsupported("the masked files of this read would not fit in the store; raise masked_files.max_size, " +
			"or plan on the server with a narrower filter").Because(errTooLarge)
	} else {
		err = storeFailure(v.files.Reserve(ctx, progress.Bytes))
	}
	if err != nil {
		_ = v.files.Release(ctx, key) // else it is evicted in its turn
		return nil, err
	}
	defer v.keepTouching(ctx, key)()
	return stored, v.rewriteMissing(ctx, ver, rewrites, progress, report)
}

// findRecords looks up the rewrites that a listing of the store shows to be done.
func (v *view) findRecords(ctx context.Context, stored map[string]store.Entry, rewrites []*rewrite) {
	var group errgroup.Group
	group.SetLimit(parallelLookups)
	for _, r := range rewrites {
		if _, ok := stored[records+r.key]; ok {
			group.Go(func() error {
				r.record = v.findRecord(ctx, r.key, func(name string) store.Entry { return stored[name] })
				return nil
			})
		}
	}
	_ = group.Wait() // a record that cannot be read is made again
}

func (v *view) rewriteMissing(ctx context.Context, ver *version, rewrites []*rewrite, progress Progress, report func(Progress)) error {
	var mu sync.Mutex
	if report == nil {
		report = func(Progress) {}
	}
	report(progress)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(v.parallelRewrites()) // so that batches take turns
	for _, r := range rewrites {
		if r.record != nil {
			continue
		}
		group.Go(func() (err error) {
			defer v.files.Unreserve(r.Data.Size)
			if ctx.Err() == nil {
				v.offer(ctx, r)
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			r.record, err = once(ctx, v.Service, "rewrite "+r.key, func(ctx context.Context) (*record, error) {
				return v.execute(ctx, ver, r)
			})
			gone := errors.Is(err, fs.ErrNotExist) || model.StatusOf(err) == http.StatusNotAcceptable
			if err != nil && (!r.removed || !gone) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			progress.Rewritten, progress.Done = progress.Rewritten+1, progress.Done+r.Data.Size
			report(progress)
			return nil
		})
	}
	return group.Wait()
}

// keepTouching marks a hold as in use until stop is called.
func (v *view) keepTouching(ctx context.Context, key string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var touching sync.WaitGroup
	touching.Go(func() {
		for {
			select {
			case <-time.After(store.TouchEvery):
				v.files.Touch(ctx, key)
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		touching.Wait()
	}
}
