package mask

import (
	"context"
	"io"
	"runtime"
	"sync"
	"weak"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/bergway/bergway/internal/model"
)

// lookahead is how many chunks of one file may be under way, for each core. Most of
// them only wait, for the source or for their turn to be written.
const lookahead = 8

// storedDigest is about what a digest takes in a compressed page.
const storedDigest = 38

// A Rewriter runs jobs within one budget of memory and of cores.
type Rewriter struct {
	// budget is the memory for chunks under way, and memory is what is left of it.
	budget int64
	memory *semaphore.Weighted
	// cores is held while encoding, and jobs from a file's footer to its end.
	workers     int
	cores, jobs *semaphore.Weighted

	mu sync.Mutex
	// shared is held only by the jobs that use it, so an idle Rewriter keeps no buffers.
	shared weak.Pointer[workspaces]
}

// NewRewriter returns a Rewriter whose jobs together hold about memoryBudget bytes,
// apart from their footers and deletes. It encodes on every core that the budget has
// room for, at 24 MiB each. A page that needs more than the budget is worked on alone.
func NewRewriter(memoryBudget int64) *Rewriter {
	half := max(memoryBudget/2, 1)
	workers := min(int64(runtime.GOMAXPROCS(0)), max(half/workspaceBytes, 1))
	return &Rewriter{
		budget: half, memory: semaphore.NewWeighted(half),
		workers: int(workers), cores: semaphore.NewWeighted(workers), jobs: semaphore.NewWeighted(2 * workers),
	}
}

func (r *Rewriter) sharedWorkspaces() *workspaces {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared := r.shared.Value()
	if shared == nil {
		shared = newWorkspaces(r.workers, r.budget/2)
		r.shared = weak.Make(shared)
	}
	return shared
}

// Rewrite writes the masked file to w. After an error, what was written is of no use.
// It may be called by any number of goroutines, and leaves none running.
func (r *Rewriter) Rewrite(ctx context.Context, job Job, w io.Writer) (result Result, err error) {
	defer survive(&err)
	if err := r.jobs.Acquire(ctx, 1); err != nil {
		return Result{}, err
	}
	defer r.jobs.Release(1)
	run, err := r.prepare(&job, w)
	if err != nil {
		return Result{}, err
	}
	if _, err := run.out.Write([]byte(magic)); err != nil {
		return Result{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan *task, lookahead*r.workers)
	group.Go(func() error { return run.dispatch(ctx, group, queue) })
	group.Go(func() error { return run.collect(ctx, queue) })
	err = group.Wait()
	for t := range queue { // left by an error
		r.memory.Release(t.memory)
	}
	if err != nil {
		return Result{}, err
	}
	return run.out.finish()
}

// A rewrite is a job under way.
type rewrite struct {
	*Rewriter
	workspaces *workspaces
	file       *sourceFile
	secrets    secrets
	selector   *selector
	out        *output
}

func (r *Rewriter) prepare(job *Job, w io.Writer) (*rewrite, error) {
	masks, err := masksOf(job)
	if err != nil {
		return nil, err
	}
	run := &rewrite{Rewriter: r, workspaces: r.sharedWorkspaces(), secrets: secrets{salt: job.Salt, hashKey: job.HashKey}}
	if run.file, err = openSource(job.Source); err != nil {
		return nil, err
	}
	p := &planner{file: run.file, constants: job.Constants, secrets: run.secrets, masks: masks, hidesRows: job.Restrictions.Filter != nil}
	schema, err := p.plan(job.Schema, job.NameMapping)
	if err != nil {
		return nil, err
	}
	if len(p.leaves) == 0 {
		return nil, cannotMask("the table has no column that Parquet can store")
	}
	run.out = newOutput(w, schema, p.leaves)
	run.selector, err = newSelector(run.file, job)
	return run, err
}

// masksOf refuses masks that a rewrite would otherwise pass over.
func masksOf(job *Job) (map[int]model.Action, error) {
	maskable := map[int]bool{}
	var note func(fields []iceberg.NestedField, depth int) error
	note = func(fields []iceberg.NestedField, depth int) error {
		if depth > maxNesting/2 {
			return cannotMask("the table's schema is nested more than %d deep", maxNesting/2)
		}
		for _, field := range fields {
			maskable[field.ID] = true
			if nested, ok := field.Type.(iceberg.NestedType); ok {
				if err := note(nested.Fields(), depth+1); err != nil {
					return err
				}
			}
			if m, ok := field.Type.(*iceberg.MapType); ok {
				anyField(m.KeyField(), func(f iceberg.NestedField) bool { delete(maskable, f.ID); return false })
			}
		}
		return nil
	}
	if err := note(job.Schema.Fields(), 0); err != nil {
		return nil, err
	}
	masks := map[int]model.Action{}
	for _, m := range job.Restrictions.Masks {
		if !maskable[m.FieldID] || m.Action == "" || masks[m.FieldID] != "" {
			return nil, cannotMask("the mask on the field %d is empty or repeated, or the field is unknown or in a map's key", m.FieldID)
		}
		masks[m.FieldID] = m.Action
	}
	return masks, nil
}

// A task makes one chunk of the output.
type task struct {
	group  *rowGroup
	column int
	keep   rowSet
	rows   int64
	// copied is set if the source's chunk goes to the output as it is.
	copied bool
	// memory is reserved until the chunk is written.
	memory int64
	// done is closed when chunk is ready. It is nil for a chunk too large to hold, which
	// is made when its turn comes, and streamed.
	done  chan struct{}
	chunk chunk
}

// dispatch starts the tasks in the order of the output. Memory is reserved in that
// order too, so the task that is next to be written never waits for any.
func (r *rewrite) dispatch(ctx context.Context, workers *errgroup.Group, queue chan<- *task) (err error) {
	defer close(queue)
	defer survive(&err)
	var position int64
	for i := range r.file.groups {
		group := &r.file.groups[i]
		keep, rows, err := r.selectRows(ctx, group, position)
		if err != nil {
			return err
		}
		if position += group.NumRows; rows == 0 {
			continue
		}
		for column := range r.out.leaves {
			t := r.newTask(group, column, keep, rows)
			if err := r.memory.Acquire(ctx, t.memory); err != nil {
				return err
			}
			select {
			case queue <- t:
			case <-ctx.Done():
				r.memory.Release(t.memory)
				return ctx.Err()
			}
			if t.done != nil {
				workers.Go(func() error {
					err := r.run(ctx, t)
					if err == nil {
						close(t.done)
					}
					return err
				})
			}
		}
	}
	return nil
}

func (r *rewrite) selectRows(ctx context.Context, group *rowGroup, position int64) (rowSet, int64, error) {
	if r.selector == nil {
		return nil, group.NumRows, nil
	}
	var memory int64
	for _, l := range r.selector.scan.leaves {
		if column := l.input(r.file); column != nil {
			memory += memoryToDecode(&group.Columns[column.column].Metadata)
		}
	}
	memory = min(memory, r.budget)
	if err := r.memory.Acquire(ctx, memory); err != nil {
		return nil, 0, err
	}
	defer r.memory.Release(memory)
	return r.selector.rows(ctx, group, position, r.workspaces)
}

func (r *rewrite) newTask(group *rowGroup, column int, keep rowSet, rows int64) *task {
	t := &task{group: group, column: column, keep: keep, rows: rows, chunk: chunk{pool: &r.workspaces.buffers}}
	l := r.out.leaves[column]
	// working is for making the chunk, and held is for keeping it until its turn.
	working, held := int64(pieceBytes), int64(0)
	if input := l.input(r.file); input != nil {
		source := &group.Columns[input.column].Metadata
		if keep == nil && r.canCopy(l, source) {
			t.copied, working = true, bufferSize(min(source.CompressedSize, readWindow))
		} else {
			working += memoryToDecode(source)
		}
		if l.source != nil && (!t.copied || source.CompressedSize > readWindow) {
			held = source.CompressedSize
		}
		if isHash(l.action) {
			held = max(held, min(source.NumValues, maxGroupRows)*storedDigest)
		}
	}
	if held <= r.budget/2 {
		t.done, working = make(chan struct{}), working+held
	}
	t.memory = min(working, r.budget)
	return t
}

// canCopy reports whether a chunk that loses no row may go to the output as it is.
func (r *rewrite) canCopy(l *leaf, source *chunkMetadata) bool {
	switch {
	case l.source == nil || l.convert != nil || l.action != "":
		return false
	case l.form.physical == format.Boolean:
		// Some writers give booleans an encoding that Spark's vectorized reader lacks.
		return false
	}
	// A dictionary may hold values that its own rows never use. Arrow's writers give
	// each row group all the values of a categorical column, hidden rows' included.
	return r.selector == nil || !source.hasDictionary()
}

// memoryToDecode is an estimate. Where the footer does not count the pages, the whole
// chunk may be one.
func memoryToDecode(c *chunkMetadata) int64 {
	var pages int64
	for _, count := range c.PageCounts {
		pages += int64(count.Count)
	}
	return bufferSize(min(c.CompressedSize, readWindow)) + 2*min(max(c.UncompressedSize, 0)/max(pages, 1), maxPage)
}

// collect writes the chunks in order.
func (r *rewrite) collect(ctx context.Context, queue <-chan *task) (err error) {
	defer survive(&err)
	for t := range queue {
		if err := r.write(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

func (r *rewrite) write(ctx context.Context, t *task) error {
	defer r.memory.Release(t.memory)
	if t.done == nil {
		t.chunk.stream = r.out
		if err := r.run(ctx, t); err != nil {
			return err
		}
	} else {
		select {
		case <-t.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return r.out.addChunk(&t.chunk, t.column, t.rows)
}

func (r *rewrite) run(ctx context.Context, t *task) (err error) {
	l := r.out.leaves[t.column]
	defer func() { err = inColumn(l.name, err) }()
	defer survive(&err)
	if err := ctx.Err(); err != nil {
		return err
	}
	if !t.copied {
		return r.reencode(ctx, t, l)
	}
	pages := newPageReader(r.file, t.group, l.source, &r.workspaces.buffers)
	defer pages.close()
	return t.chunk.copyFrom(pages, l)
}

func (r *rewrite) reencode(ctx context.Context, t *task, l *leaf) error {
	// The first bytes are fetched without a core, so that a slow store leaves none idle.
	pages, err := l.fetch(r.file, t.group, &r.workspaces.buffers)
	if err != nil {
		return err
	}
	defer pages.close()
	if err := r.cores.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.cores.Release(1)

	reader, encoder := r.workspaces.readers.get(), r.workspaces.encoders.get()
	defer r.workspaces.putReader(reader)
	defer r.workspaces.putEncoder(encoder)
	if err := reader.open(l, pages, t.group.NumRows, t.keep, r.secrets); err != nil {
		return err
	}
	encoder.open(l, &t.chunk)
	for ctx.Err() == nil {
		b, err := reader.next()
		if err != nil {
			return err
		}
		if b == nil {
			return encoder.finish()
		}
		if err := encoder.add(b); err != nil {
			return err
		}
	}
	return ctx.Err()
}
