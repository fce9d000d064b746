package mask

import (
	"bytes"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"
)

const (
	// batchEntries keeps a batch's levels, indices and values in the processor's cache.
	batchEntries  = 4096
	maxBatchBytes = 4 << 20
)

// A chunkDecoder turns the pages of a column chunk into batches. It can be reused.
type chunkDecoder struct {
	chunkState
	decompressor

	// Buffers, which outlast a chunk.
	pageBytes, dictionaryBytes []byte
	rep, def                   []uint8
	indices                    []int32
	dictionary, view           values
	expanded                   values
}

type chunkState struct {
	pages         *pageReader
	column        *node
	codec         format.CompressionCodec
	width         int
	levelsOnly    bool
	hasDictionary bool
	batchLimit    int

	// Of the page in hand.
	left             int
	repRuns, defRuns runDecoder
	encoding         format.Encoding
	valueRuns        runDecoder
	plain            []byte
}

func (d *chunkDecoder) open(pages *pageReader, levelsOnly bool) {
	d.chunkState = chunkState{
		pages: pages, column: pages.column, codec: pages.chunk.Codec, width: widthOf(pages.column.schemaElement),
		levelsOnly: levelsOnly, batchLimit: batchEntries,
	}
}

// next fills b, which lasts until the next call. It has no entries at the chunk's end.
func (d *chunkDecoder) next(b *batch) error {
	*b = batch{}
	for d.left == 0 {
		p, err := d.pages.next()
		if p == nil {
			return err
		}
		if p.Type == format.DictionaryPage {
			err = d.loadDictionary(p)
		} else {
			err = d.loadPage(p)
		}
		if err != nil {
			return err
		}
	}
	b.entries = min(d.left, d.batchLimit)
	d.left -= b.entries
	count := b.entries
	if d.column.rep > 0 {
		d.rep = resize(d.rep, b.entries)
		if err := decodeRuns(&d.repRuns, d.rep, int(d.column.rep)+1); err != nil {
			return err
		}
		b.rep = d.rep
	}
	if d.column.def > 0 {
		d.def = resize(d.def, b.entries)
		if err := decodeRuns(&d.defRuns, d.def, int(d.column.def)+1); err != nil {
			return err
		}
		b.def, count = d.def, bytes.Count(d.def, []byte{d.column.def})
	}
	if d.levelsOnly {
		return nil
	}
	return d.readValues(b, count)
}

func (d *chunkDecoder) readValues(b *batch, count int) (err error) {
	switch {
	case isDictionary(d.encoding):
		d.indices = resize(d.indices, count)
		b.indexed, b.indices, b.values = true, d.indices, &d.dictionary
		return decodeRuns(&d.valueRuns, d.indices, d.dictionary.len())
	case d.column.Type.V == format.Boolean:
		d.expanded.reset(1)
		d.expanded.data = resize(d.expanded.data, count)
		b.values = &d.expanded
		return decodeRuns(&d.valueRuns, d.expanded.data, 2)
	}
	d.view.reset(d.width)
	b.values = &d.view
	d.plain, err = d.view.take(d.plain, count)
	return err
}

// inflate returns the plain form of stored in a buffer of its own.
func (d *chunkDecoder) inflate(buffer *[]byte, stored []byte, size int, compressed bool) ([]byte, error) {
	switch {
	case !compressed || d.codec == format.Uncompressed || len(stored) == 0:
		*buffer = append((*buffer)[:0], stored...)
		return *buffer, nil
	case size < 0:
		return nil, corrupt("a page has a negative size")
	case size > maxPage:
		return nil, errHugePage()
	}
	*buffer = resize((*buffer)[:0], size+slack)[:size]
	return *buffer, d.decompress(*buffer, stored, d.codec)
}

func (d *chunkDecoder) loadDictionary(p *page) error {
	if d.levelsOnly {
		return nil
	}
	count := int(p.Dictionary.V.NumValues)
	if count < 0 || p.encoding != format.Plain && !isDictionary(p.encoding) {
		return corrupt("a dictionary page has a bad header")
	}
	if d.column.Type.V == format.Boolean {
		return cannotMask("a dictionary of booleans is not supported")
	}
	plain, err := d.inflate(&d.dictionaryBytes, p.body, int(p.UncompressedSize), true)
	if err != nil {
		return err
	}
	d.dictionary.reset(d.width)
	if _, err := d.dictionary.take(plain, count); err != nil {
		return err
	}
	d.hasDictionary = true
	// A batch of indices must stay small when it is turned into values.
	longest := max(d.width, 1)
	for i, end := range d.dictionary.ends {
		longest = max(longest, int(end-d.dictionary.offset(i)))
	}
	d.batchLimit = max(1, min(batchEntries, maxBatchBytes/longest))
	return nil
}

func (d *chunkDecoder) loadPage(p *page) (err error) {
	var data []byte
	if p.Type == format.DataPage {
		if data, err = d.inflate(&d.pageBytes, p.body, int(p.UncompressedSize), true); err != nil {
			return err
		}
		if d.repRuns, data, err = splitLevels(data, p.Data.V.RepEncoding, d.column.rep, p.entries); err != nil {
			return err
		}
		if d.defRuns, data, err = splitLevels(data, p.Data.V.DefEncoding, d.column.def, p.entries); err != nil {
			return err
		}
	} else {
		header := &p.DataV2.V
		rep, def := int(header.RepLength), int(header.DefLength)
		if rep < 0 || def < 0 || rep > len(p.body) || def > len(p.body)-rep {
			return errShortPage()
		}
		d.repRuns = runDecoder{data: p.body[:rep], width: uint(bits.Len8(d.column.rep))}
		d.defRuns = runDecoder{data: p.body[rep:][:def], width: uint(bits.Len8(d.column.def))}
		if !d.levelsOnly {
			compressed := header.Compressed.V || !header.Compressed.Valid
			if data, err = d.inflate(&d.pageBytes, p.body[rep+def:], int(p.UncompressedSize)-rep-def, compressed); err != nil {
				return err
			}
		}
	}
	d.left, d.encoding = p.entries, p.encoding
	if d.levelsOnly {
		return nil
	}
	return d.loadValues(data)
}

func (d *chunkDecoder) loadValues(data []byte) error {
	physical := d.column.Type.V
	d.valueRuns = runDecoder{}
	switch {
	case isDictionary(d.encoding):
		if !d.hasDictionary {
			return corrupt("a page refers to a dictionary that is not there")
		}
		if len(data) > 0 {
			if data[0] > 32 {
				return corrupt("a page's dictionary indices are too wide")
			}
			d.valueRuns = runDecoder{data: data[1:], width: uint(data[0])}
		}
	case physical == format.Boolean && d.encoding == format.Plain:
		d.valueRuns = runDecoder{width: 1, left: len(data) * 8, packed: data}
	case physical == format.Boolean && d.encoding == format.RLE:
		runs, _, _ := cutPrefixed(data) // if they are missing, reading a value fails
		d.valueRuns = runDecoder{width: 1, data: runs}
	case d.encoding == format.Plain:
		d.plain = data
	default:
		d.expanded.reset(d.width)
		if err := toPlain(&d.expanded, data, d.encoding, physical, d.left); err != nil {
			return err
		}
		d.plain = d.expanded.data
	}
	return nil
}
