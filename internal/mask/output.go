package mask

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// A chunk is a column chunk of the output. Its metadata is worked out from the pages
// that it is given.
type chunk struct {
	chunkMetadata
	nulls  thrift.Null[int64]
	bounds bounds
	// dictionarySize is the length of the dictionary page, which comes first.
	dictionarySize int64

	// The pages go straight to stream if it is set, and else wait in pieces.
	stream io.Writer
	pieces [][]byte
	pool   *bufferPool
}

// count notes a page that is, or will be, part of the chunk.
func (c *chunk) count(p *page) {
	c.NumValues += int64(p.entries)
	c.CompressedSize += int64(len(p.stored))
	c.UncompressedSize += int64(len(p.stored)-len(p.body)) + int64(p.UncompressedSize)
	if p.Type == format.DictionaryPage {
		c.dictionarySize = int64(len(p.stored))
	}
	if !slices.Contains(c.Encodings, p.encoding) {
		c.Encodings = append(c.Encodings, p.encoding)
	}
	at := slices.IndexFunc(c.PageCounts, func(s format.PageEncodingStats) bool { return s.PageType == p.Type && s.Encoding == p.encoding })
	if at < 0 {
		at, c.PageCounts = len(c.PageCounts), append(c.PageCounts, format.PageEncodingStats{PageType: p.Type, Encoding: p.encoding})
	}
	c.PageCounts[at].Count++
}

func (c *chunk) addPage(p *page) error {
	c.count(p)
	if c.stream != nil {
		_, err := c.stream.Write(p.stored)
		return err
	}
	if p.Type == format.DictionaryPage {
		c.pieces = append(c.appendPieces(nil, p.stored), c.pieces...)
	} else {
		c.pieces = c.appendPieces(c.pieces, p.stored)
	}
	return nil
}

// pieceBytes is the one size of the buffers in which pages wait, so any can be reused.
const pieceBytes = 256 << 10

func (c *chunk) appendPieces(pieces [][]byte, data []byte) [][]byte {
	for len(data) > 0 {
		if len(pieces) == 0 || len(pieces[len(pieces)-1]) == pieceBytes {
			pieces = append(pieces, c.pool.get(pieceBytes)[:0])
		}
		last := &pieces[len(pieces)-1]
		n := min(len(data), pieceBytes-len(*last))
		*last, data = append(*last, data[:n]...), data[n:]
	}
	return pieces
}

// copyFrom takes the pages of a source chunk as they are. Only what parses as the
// chunk's own pages is taken, and not whatever else its stated range may hold.
func (c *chunk) copyFrom(pages *pageReader, l *leaf) error {
	source := pages.chunk
	c.Codec, c.bounds = source.Codec, copiedBounds(source, l.form)
	if nulls := source.Statistics.V.NullCount; l.def == 0 {
		c.nulls = thrift.New[int64](0)
	} else if nulls.Valid && nulls.V >= 0 && nulls.V <= source.NumValues {
		c.nulls = nulls
	}
	// A chunk that is fetched at once is packed where it lies, and its buffer handed on.
	inPlace := c.stream == nil && source.CompressedSize <= readWindow
	for {
		p, err := pages.next()
		switch {
		case err != nil:
			return err
		case p == nil && inPlace:
			c.pieces, pages.buffer = [][]byte{pages.buffer[:c.CompressedSize]}, nil
			return nil
		case p == nil:
			return nil
		case p.Type == format.DictionaryPage && !source.hasDictionary():
			return corrupt("a column chunk has a dictionary that its footer does not mention")
		case inPlace:
			if to := pages.buffer[c.CompressedSize:]; &to[0] != &p.stored[0] {
				copy(to, p.stored)
			}
			c.count(p)
		default:
			if err := c.addPage(p); err != nil {
				return err
			}
		}
	}
}

// An output writes chunks in order, and then the footer.
type output struct {
	w      *bufio.Writer
	size   int64
	footer fileMetadata
	leaves []*leaf
	totals []columnTotal
}

type columnTotal struct {
	size, entries, nulls int64
	nullsKnown           bool
	bounds               bounds
}

func newOutput(w io.Writer, schema []schemaElement, leaves []*leaf) *output {
	o := &output{w: bufio.NewWriterSize(w, 256<<10), leaves: leaves, totals: make([]columnTotal, len(leaves))}
	o.footer = fileMetadata{
		Version: 1, Schema: schema, RowGroups: []rowGroup{},
		CreatedBy: fmt.Sprintf("bergway version %d.0.0 (build mask)", Version),
	}
	for i := range leaves {
		o.totals[i] = columnTotal{nullsKnown: true, bounds: bounds{nansKnown: true}}
		o.footer.ColumnOrders = append(o.footer.ColumnOrders, columnOrder{TypeDefined: thrift.New(presentOrAbsent{})})
	}
	return o
}

func (o *output) Write(p []byte) (int, error) {
	n, err := o.w.Write(p)
	o.size += int64(n)
	return n, writeError(err)
}

func writeError(err error) error {
	if err != nil {
		return fmt.Errorf("writing the masked file: %w", err)
	}
	return nil
}

// addChunk writes what c has not streamed. It is for the given column of a row group.
func (o *output) addChunk(c *chunk, column int, rows int64) error {
	for _, piece := range c.pieces {
		if _, err := o.Write(piece); err != nil {
			return err
		}
		c.pool.put(piece)
	}
	c.pieces = nil
	l, start := o.leaves[column], o.size-c.CompressedSize
	c.Type, c.Path, c.DataOffset = l.form.physical, l.path, start+c.dictionarySize
	if c.dictionarySize > 0 {
		c.DictionaryOffset = start
	}
	if !slices.Contains(c.Encodings, format.RLE) { // of the levels
		c.Encodings = append(c.Encodings, format.RLE)
	}
	// Some readers take statistics without a count of nulls to mean that there are none.
	if c.nulls.Valid {
		c.Statistics = thrift.New(statistics{NullCount: c.nulls})
		c.bounds.forFooter(&c.Statistics.V, l.form)
	}

	if column == 0 {
		o.footer.RowGroups = append(o.footer.RowGroups, rowGroup{NumRows: rows, FileOffset: start})
		o.footer.NumRows += rows
	}
	group := &o.footer.RowGroups[len(o.footer.RowGroups)-1]
	group.Columns = append(group.Columns, columnChunk{FileOffset: start, Metadata: c.chunkMetadata})
	group.TotalByteSize += c.UncompressedSize
	group.CompressedSize += c.CompressedSize

	total := &o.totals[column]
	total.size += c.CompressedSize
	total.entries += c.NumValues
	total.nulls, total.nullsKnown = total.nulls+c.nulls.V, total.nullsKnown && c.nulls.Valid
	total.bounds.merge(&c.bounds, l.form)
	return nil
}

func (o *output) finish() (Result, error) {
	footer, err := marshal(&o.footer)
	if err != nil {
		return Result{}, err
	}
	if _, err := o.Write(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), magic...)); err != nil {
		return Result{}, err
	}
	if err := o.w.Flush(); err != nil {
		return Result{}, writeError(err)
	}
	return o.result(), nil
}

func (o *output) result() Result {
	r := Result{
		Rows: o.footer.NumRows, Size: o.size,
		ColumnSizes: map[int]int64{}, ValueCounts: map[int]int64{}, NullCounts: map[int]int64{}, NaNCounts: map[int]int64{},
		LowerBounds: map[int][]byte{}, UpperBounds: map[int][]byte{},
	}
	for _, group := range o.footer.RowGroups {
		r.SplitOffsets = append(r.SplitOffsets, group.FileOffset)
	}
	for i, l := range o.leaves {
		total := &o.totals[i]
		r.ColumnSizes[l.id] += total.size
		if l.rep > 0 || l.form.kind == kindOpaque { // no filter can use these
			continue
		}
		r.ValueCounts[l.id] = total.entries
		if total.nullsKnown {
			r.NullCounts[l.id] = total.nulls
		}
		if l.form.kind == kindFloat && total.bounds.nansKnown {
			r.NaNCounts[l.id] = total.bounds.nans
		}
		if lower, upper := total.bounds.forManifest(l.form, l.promote); lower != nil && upper != nil {
			r.LowerBounds[l.id], r.UpperBounds[l.id] = lower, upper
		}
	}
	return r
}
