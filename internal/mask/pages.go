package mask

import (
	"hash/crc32"
	"io"

	"github.com/parquet-go/parquet-go/format"
)

const (
	// readWindow is how much of a chunk is asked of the source at a time.
	readWindow    = 4 << 20
	maxPageHeader = 16 << 20
	maxPage       = 256 << 20
)

func errHugePage() error { return cannotMask("a page holds over %d MiB", maxPage>>20) }

// A page is as it is stored. Its bytes last until the next page is read.
type page struct {
	pageHeader
	// stored is the header and the body; body is its end.
	stored, body []byte
	// entries is 0 for a dictionary.
	entries  int
	encoding format.Encoding
}

// A pageReader reads the pages of one column chunk, and checks how they fit together.
type pageReader struct {
	src         io.ReaderAt
	column      *node
	chunk       *chunkMetadata
	pool        *bufferPool
	offset, end int64 // what has not been fetched
	buffer      []byte
	unread      []byte
	entriesLeft int64
	started     bool
}

func newPageReader(src io.ReaderAt, group *rowGroup, column *node, pool *bufferPool) *pageReader {
	chunk := &group.Columns[column.column].Metadata
	start := chunk.start()
	return &pageReader{src: src, column: column, chunk: chunk, pool: pool, offset: start, end: start + chunk.CompressedSize, entriesLeft: chunk.NumValues}
}

func (r *pageReader) close() {
	if r != nil {
		r.pool.put(r.buffer)
		r.buffer, r.unread = nil, nil
	}
}

// fetch makes n bytes unread, or all that are left.
func (r *pageReader) fetch(n int) error {
	kept := len(r.unread)
	if kept >= n || r.offset == r.end {
		return nil
	}
	more := int(min(r.end-r.offset, int64(max(n, readWindow)-kept)))
	if kept+more > cap(r.buffer) {
		bigger := r.pool.get(kept + more)
		copy(bigger, r.unread)
		r.pool.put(r.buffer)
		r.buffer = bigger
	} else {
		copy(r.buffer[:kept], r.unread)
	}
	r.unread = r.buffer[:kept+more]
	r.offset += int64(more)
	return readAt(r.src, r.unread[kept:], r.offset-int64(more))
}

// next returns the next dictionary or data page, and nil after the chunk's last entry.
func (r *pageReader) next() (*page, error) {
	for r.entriesLeft > 0 {
		p, err := r.read()
		if err != nil {
			return nil, err
		}
		switch {
		case p.Type == format.IndexPage:
			continue
		case p.Type == format.DictionaryPage && p.Dictionary.Valid && !r.started:
			p.encoding = p.Dictionary.V.Encoding
		case p.Type == format.DataPage && p.Data.Valid:
			p.entries, p.encoding = int(p.Data.V.NumValues), p.Data.V.Encoding
		case p.Type == format.DataPageV2 && p.DataV2.Valid:
			p.entries, p.encoding = int(p.DataV2.V.NumValues), p.DataV2.V.Encoding
		default:
			return nil, corrupt("a page is of an unknown kind, or out of place")
		}
		if p.entries < 0 || int64(p.entries) > r.entriesLeft {
			return nil, corrupt("the pages of a column chunk do not add up to its length")
		}
		r.started, r.entriesLeft = true, r.entriesLeft-int64(p.entries)
		return p, nil
	}
	return nil, nil
}

func (r *pageReader) read() (*page, error) {
	p, headerLength := new(page), 0
	for want := 1024; ; want *= 8 {
		if err := r.fetch(want); err != nil {
			return nil, err
		}
		var ok bool
		if headerLength, ok = unmarshal(r.unread, &p.pageHeader); ok {
			break
		}
		if r.offset == r.end || want > maxPageHeader {
			return nil, corrupt("a page header cannot be decoded")
		}
	}
	if p.CompressedSize < 0 || p.UncompressedSize < 0 {
		return nil, corrupt("a page has a negative size")
	}
	length := int64(headerLength) + int64(p.CompressedSize)
	if length > int64(len(r.unread))+r.end-r.offset {
		return nil, corrupt("a page runs past its column chunk")
	}
	if p.CompressedSize > maxPage {
		return nil, errHugePage()
	}
	if err := r.fetch(int(length)); err != nil {
		return nil, err
	}
	p.stored, r.unread = r.unread[:length], r.unread[length:]
	p.body = p.stored[headerLength:]
	if p.CRC.Valid && crc32.ChecksumIEEE(p.body) != uint32(p.CRC.V) {
		return nil, corrupt("a page fails its checksum")
	}
	return p, nil
}
