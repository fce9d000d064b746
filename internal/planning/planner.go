// Package planning plans scans on the server: on masked tables, where it rewrites only the
// files that a scan selects, and on real tables whose catalog cannot plan. Where the
// catalog can, it relays.
//
// A plan's id is a sealed description of the plan, so any replica can answer for it.
package planning

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
	"github.com/bergway/bergway/internal/sized"
)

const (
	planMemory     = 64 << 20
	metadataMemory = 16 << 20
	maxRunning     = 256
	// A masked plan is only as good as the store's files, so it is not trusted for long.
	maskedPlanLife = time.Minute
	// pollWait is how long a poll is held back in the hope of a result.
	pollWait = 20 * time.Second
)

// A Planner runs plans and remembers their results. A process has one.
type Planner struct {
	masked   *masked.Service
	plans    *sized.LRU[string, *job]
	metadata *sized.LRU[string, *scan.Metadata]

	life    context.Context
	stop    context.CancelFunc
	working sync.WaitGroup
	mu      sync.Mutex
	running map[string]*job
}

// A job is the work of one plan. Its results are set before done is closed.
type job struct {
	cancel   context.CancelFunc
	done     chan struct{}
	finished time.Time
	tasks    []scan.Task
	err      error
}

// New returns a planner.
func New(m *masked.Service) *Planner {
	p := &Planner{
		masked: m, running: map[string]*job{},
		plans: sized.NewLRU[string, *job](planMemory), metadata: sized.NewLRU[string, *scan.Metadata](metadataMemory),
	}
	p.life, p.stop = context.WithCancel(context.Background())
	return p
}

// Close stops the plans that are running. Call it once no request is in flight.
func (p *Planner) Close() {
	p.stop()
	p.working.Wait()
}

// A Call is an authorized request to one of the planning routes.
type Call struct {
	Service *access.Service
	Grant   *access.Grant
	Keys    *keys.Ring
	Traits  *model.Traits
}

// A Reply is the body of an answer, with what the audit needs to know of it.
type Reply struct {
	Members map[string]any
	// SnapshotID is the snapshot that was planned, or 0 if that is not known.
	SnapshotID int64
	// Vended is set if the upstream's reply had credentials. They have been removed.
	Vended bool
	// Failure is why a plan failed, for the member "error".
	Failure error
}

// Submit starts a plan, and waits for it until patience runs out. Zero is no limit.
func (p *Planner) Submit(ctx context.Context, c Call, body []byte, patience time.Duration) (*Reply, error) {
	if c.relays() {
		return c.relay(ctx, &model.Call{Op: model.PlanTableScan, Body: body}, c.newTicket(byUpstream))
	}
	t, err := p.table(c)
	if err != nil {
		return nil, err
	}
	tk := c.newTicket(t.id)
	if tk.Request, err = t.pin(body); err != nil {
		return nil, err
	}
	j, err := p.await(ctx, t, tk, patience)
	if err != nil {
		return nil, err
	}
	if j != nil && j.err != nil {
		return nil, j.err
	}
	reply := t.result(ctx, c, tk, j)
	reply.Members["plan-id"] = c.seal(ctx, tk)
	return reply, nil
}

// Poll answers for a plan that was submitted.
func (p *Planner) Poll(ctx context.Context, c Call, planID string) (*Reply, error) {
	t, tk, err := p.resume(ctx, c, planID, typeNoSuchPlan)
	switch {
	case err != nil:
		return nil, err
	case t == nil:
		return c.relay(ctx, &model.Call{Op: model.FetchPlanningResult, PlanID: tk.Upstream}, tk)
	case c.cancelled(ctx, tk):
		return &Reply{Members: map[string]any{"status": "cancelled"}}, nil
	}
	j, err := p.await(ctx, t, tk, pollWait)
	if err != nil {
		return nil, err
	}
	return t.result(ctx, c, tk, j), nil
}

// Cancel ends a plan. Files that are being rewritten for it are finished, and no more are started.
func (p *Planner) Cancel(ctx context.Context, c Call, planID string) error {
	t, tk, err := p.resume(ctx, c, planID, typeNoSuchPlan)
	if err != nil {
		return err
	}
	if t == nil {
		_, err := c.relay(ctx, &model.Call{Op: model.CancelPlanning, PlanID: tk.Upstream}, tk)
		return err
	}
	c.markCancelled(ctx, tk)
	p.mu.Lock()
	defer p.mu.Unlock()
	if j := p.running[tk.Nonce]; j != nil {
		j.cancel()
	}
	return nil
}

// Tasks returns one page of a plan's tasks.
func (p *Planner) Tasks(ctx context.Context, c Call, planTask string) (*Reply, error) {
	t, tk, err := p.resume(ctx, c, planTask, typeNoSuchTask)
	if err != nil {
		return nil, err
	}
	if t == nil {
		body, _ := json.Marshal(map[string]string{"plan-task": tk.Upstream}) // strings always encode
		return c.relay(ctx, &model.Call{Op: model.FetchScanTasks, Body: body}, tk)
	}
	if c.cancelled(ctx, tk) {
		return nil, model.Errorf(http.StatusNotFound, typeNoSuchTask, "the plan was cancelled")
	}
	j, err := p.await(ctx, t, tk, 0)
	if err != nil {
		return nil, err
	}
	if j.err != nil {
		return nil, j.err
	}
	if len(j.tasks) != tk.Total {
		return nil, model.Errorf(http.StatusNotFound, typeNoSuchTask, "the plan can no longer be made as it was; plan again")
	}
	return t.page(tk, j.tasks), nil
}

// resume opens a plan's id or one of its tasks. The table is nil for a relayed plan.
func (p *Planner) resume(ctx context.Context, c Call, text, missingType string) (t *table, tk *ticket, err error) {
	planner := byUpstream
	if !c.relays() {
		if t, err = p.table(c); err != nil {
			return nil, nil, err
		}
		planner = t.id
	}
	if tk = c.open(ctx, text); tk == nil || tk.Planner != planner || (tk.Total > 0) != (missingType == typeNoSuchTask) {
		return nil, nil, model.Errorf(http.StatusNotFound, missingType,
			"you have no such plan on this table, or it has expired, or the table's columns or policy have changed since")
	}
	return t, tk, nil
}

// await returns a plan's finished job, or nil if patience runs out first.
func (p *Planner) await(ctx context.Context, t *table, tk *ticket, patience time.Duration) (*job, error) {
	query, err := t.query(tk.Request)
	if err != nil {
		return nil, err
	}
	key := tk.Nonce
	if !t.masked { // a real table's plan serves every caller, and never goes stale
		key = t.cacheKey(tk.Request)
	}
	if j, ok := p.plans.Get(key); ok && (!t.masked || time.Since(j.finished) < maskedPlanLife) {
		return j, nil
	}
	j, err := p.start(tk.Nonce, key, func(ctx context.Context) ([]scan.Task, error) { return t.plan(ctx, query) })
	if err != nil {
		return nil, err
	}
	var timeout <-chan time.Time
	if patience > 0 {
		timeout = time.After(patience)
	}
	select {
	case <-j.done:
		return j, nil
	case <-timeout:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// start runs a plan unless it is running. The job outlives the request that starts it.
func (p *Planner) start(nonce, key string, plan func(context.Context) ([]scan.Task, error)) (*job, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if j := p.running[nonce]; j != nil {
		return j, nil
	}
	if len(p.running) >= maxRunning {
		busy := model.Errorf(http.StatusTooManyRequests, model.TypeTooManyRequests, "too many plans are running")
		busy.RetryAfter = 5 * time.Second
		return nil, busy
	}
	ctx, cancel := context.WithCancel(p.life)
	j := &job{cancel: cancel, done: make(chan struct{})}
	p.running[nonce] = j
	p.working.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				j.err = fmt.Errorf("panic: %v", cause)
			}
			p.finish(nonce, key, j)
		}()
		j.tasks, j.err = plan(ctx)
	})
	return j, nil
}

func (p *Planner) finish(nonce, key string, j *job) {
	j.cancel()
	j.finished = time.Now()
	size := 256 + len(key)
	for _, task := range j.tasks {
		size += task.Data.Footprint() + 8*len(task.Deletes)
	}
	if j.err == nil || key == nonce { // a failure is not for other plans to find
		p.plans.Add(key, j, size)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.running, nonce)
	close(j.done)
}
