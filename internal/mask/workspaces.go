package mask

import (
	"math/bits"
	"sync"
)

// workspaceBytes is about what a reader and an encoder grow to on pages of 1 MiB.
const workspaceBytes = 12 << 20

// workspaces keep buffers from one chunk to the next. A sync.Pool would keep a set for
// each processor, and so has no bound that a budget could rely on.
type workspaces struct {
	buffers  bufferPool
	readers  spares[columnReader]
	encoders spares[chunkEncoder]
}

// newWorkspaces keeps enough for that many workers, and spareBytes of buffers.
func newWorkspaces(workers int, spareBytes int64) *workspaces {
	return &workspaces{
		buffers: bufferPool{room: spareBytes},
		// A filter has readers of its own.
		readers: make(spares[columnReader], 2*workers), encoders: make(spares[chunkEncoder], workers),
	}
}

func (w *workspaces) putReader(r *columnReader) {
	r.columnState, r.decoder.chunkState = columnState{}, chunkState{}
	if cap(r.decoder.pageBytes)+cap(r.decoder.dictionaryBytes)+cap(r.decoder.expanded.data) <= workspaceBytes/2 {
		w.readers.put(r)
	}
}

func (w *workspaces) putEncoder(e *chunkEncoder) {
	e.encoderState = encoderState{}
	if cap(e.body)+cap(e.dictionary.data) <= workspaceBytes/2 {
		w.encoders.put(e)
	}
}

// spares holds values for reuse, as many as its capacity.
type spares[T any] chan *T

func (s spares[T]) get() *T {
	select {
	case v := <-s:
		return v
	default:
		return new(T)
	}
}

func (s spares[T]) put(v *T) {
	select {
	case s <- v:
	default:
	}
}

// A bufferPool reuses byte slices, in sizes that are powers of two.
type bufferPool struct {
	mu     sync.Mutex
	bySize [bits.UintSize][][]byte
	room   int64
}

// bufferSize is the capacity of the buffer that is given for n bytes.
func bufferSize(n int64) int64 { return 1 << bits.Len64(uint64(max(n, 1024)-1)) }

func (p *bufferPool) get(n int) []byte {
	size := bufferSize(int64(n))
	p.mu.Lock()
	defer p.mu.Unlock()
	free := &p.bySize[bits.Len64(uint64(size))]
	last := len(*free) - 1
	if last < 0 {
		return make([]byte, n, size)
	}
	b := (*free)[last]
	(*free)[last], *free, p.room = nil, (*free)[:last], p.room+size
	return b[:n]
}

// put takes nil, or a buffer that get gave.
func (p *bufferPool) put(b []byte) {
	size := int64(cap(b))
	p.mu.Lock()
	defer p.mu.Unlock()
	if size > 0 && size <= min(readWindow, p.room) {
		free := &p.bySize[bits.Len64(uint64(size))]
		*free, p.room = append(*free, b), p.room-size
	}
}
