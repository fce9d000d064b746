package mask

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"hash/maphash"
	"math/bits"

	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	pageBytes       = 512 << 10
	pageEntries     = 128 << 10
	dictionaryBytes = 1 << 20
)

// A chunkEncoder writes batches as a column chunk, in the encodings that every reader
// has: version 1 pages, plain or with a dictionary, under zstd. It can be reused.
//
// The dictionary is made anew, in the order in which the output uses it. The source's
// would hold the values of hidden rows, and even masked it would show which rows had
// equal raw values.
type chunkEncoder struct {
	encoderState
	compressor

	// Buffers, which outlast a chunk.
	rep, def          []uint8
	indices           []int32
	plain, dictionary values
	// renumbered has, for each index of the source, 1 more than the output's, or 0.
	renumbered         []int32
	slots              []slot
	body, runs, stored []byte
}

type encoderState struct {
	leaf *leaf
	out  *chunk
	seed maphash.Seed
	// indexing holds until the values go plain. indexed is set once a page used indices.
	indexing, indexed bool
	entries           int
	count             int64 // of values
}

// A slot of the hash table over the dictionary has 1 more than an index, or 0.
type slot struct {
	hash  uint32
	index int32
}

func (e *chunkEncoder) open(l *leaf, out *chunk) {
	// A dictionary goes before its pages, so a chunk that streams can have none. Iceberg's
	// own writer makes none of fixed-length values, and some readers stumble over one.
	indexing := out.stream == nil && l.form.physical != format.Boolean && (l.form.physical != format.FixedLenByteArray || l.source != nil)
	e.encoderState = encoderState{leaf: l, out: out, seed: maphash.MakeSeed(), indexing: indexing}
	e.rep, e.def, e.indices, e.renumbered, e.slots = e.rep[:0], e.def[:0], e.indices[:0], e.renumbered[:0], e.slots[:0]
	e.plain.reset(l.form.width)
	e.dictionary.reset(l.form.width)
	out.Codec, out.bounds = format.Zstd, bounds{nansKnown: true}
}

func (e *chunkEncoder) add(b *batch) error {
	if b.entries == 0 {
		return nil
	}
	// Masked values tend to repeat. Others get a dictionary if the source had one.
	masked := e.leaf.action != ""
	goPlain := e.indexing && (!masked && !b.indexed || masked && len(e.dictionary.data) > dictionaryBytes)
	full := len(e.plain.data) >= pageBytes || e.entries >= pageEntries
	if goPlain || full && (b.rep == nil || b.rep[0] == 0 || len(e.plain.data) >= 16*pageBytes) {
		if err := e.flush(); err != nil {
			return err
		}
		e.indexing = e.indexing && !goPlain
	}
	e.entries += b.entries
	e.rep, e.def = append(e.rep, b.rep...), append(e.def, b.def...)
	switch {
	case e.indexing && b.indexed:
		e.renumber(b, masked)
	case e.indexing:
		for i := range b.values.len() {
			e.indices = append(e.indices, e.intern(b.values.at(i)))
		}
	case b.indexed:
		e.plain.gather(b.values, b.indices)
	default:
		e.plain.addAll(b.values)
	}
	return nil
}

func (e *chunkEncoder) renumber(b *batch, masked bool) {
	if len(e.renumbered) == 0 {
		e.renumbered = resize(e.renumbered, b.values.len())
		clear(e.renumbered)
	}
	start := len(e.indices)
	e.indices = resize(e.indices, start+len(b.indices))
	out, renumbered := e.indices[start:], e.renumbered
	for i, index := range b.indices {
		if renumbered[index] == 0 {
			if value := b.values.at(int(index)); masked {
				renumbered[index] = e.intern(value) + 1
			} else {
				e.dictionary.add(value)
				renumbered[index] = int32(e.dictionary.len())
			}
		}
		out[i] = renumbered[index] - 1
	}
}

// intern returns the index of a value in the dictionary, and adds it if it is new.
func (e *chunkEncoder) intern(value []byte) int32 {
	if len(e.slots) == 0 {
		e.growSlots()
	}
	hash, mask := uint32(maphash.Bytes(e.seed, value)), uint32(len(e.slots)-1)
	at := hash & mask
	for ; e.slots[at].index != 0; at = (at + 1) & mask {
		if s := e.slots[at]; s.hash == hash && bytes.Equal(e.dictionary.at(int(s.index-1)), value) {
			return s.index - 1
		}
	}
	e.dictionary.add(value)
	count := e.dictionary.len()
	if e.slots[at] = (slot{hash, int32(count)}); count*2 > len(e.slots) {
		e.growSlots()
	}
	return int32(count - 1)
}

func (e *chunkEncoder) growSlots() {
	old := e.slots
	if len(old) == 0 {
		e.slots = resize(old, 4096)
		clear(e.slots)
		return
	}
	e.slots = make([]slot, 4*len(old))
	mask := uint32(len(e.slots) - 1)
	for _, s := range old {
		if s.index == 0 {
			continue
		}
		at := s.hash & mask
		for e.slots[at].index != 0 {
			at = (at + 1) & mask
		}
		e.slots[at] = s
	}
}

// flush writes the entries in hand as a page.
func (e *chunkEncoder) flush() (err error) {
	if e.entries == 0 {
		return nil
	}
	e.body = e.body[:0]
	if err := e.appendLevels(e.rep, e.leaf.rep); err != nil {
		return err
	}
	if err := e.appendLevels(e.def, e.leaf.def); err != nil {
		return err
	}
	header := dataPageHeader{NumValues: int32(e.entries), Encoding: format.Plain, DefEncoding: format.RLE, RepEncoding: format.RLE}
	switch {
	case e.indexing:
		width := max(1, bits.Len(uint(max(1, e.dictionary.len())-1)))
		if e.runs, err = (&rle.Encoding{BitWidth: width}).EncodeInt32(e.runs, e.indices); err != nil {
			return err
		}
		e.body = append(append(e.body, byte(width)), e.runs...)
		header.Encoding, e.indexed = format.RLEDictionary, true
	case e.leaf.form.physical == format.Boolean:
		for i, v := range e.plain.data {
			if i%8 == 0 {
				e.body = append(e.body, 0)
			}
			e.body[len(e.body)-1] |= v << (i % 8)
		}
	default:
		e.body = append(e.body, e.plain.data...)
	}
	e.out.bounds.observe(&e.plain, e.leaf.form)
	e.count += int64(len(e.indices) + e.plain.len())
	p := &page{pageHeader: pageHeader{Type: format.DataPage, Data: thrift.New(header)}, entries: e.entries, encoding: header.Encoding}
	random := isHash(e.leaf.action) && !e.indexing && seldomRepeats(&e.plain)
	e.entries, e.rep, e.def, e.indices = 0, e.rep[:0], e.def[:0], e.indices[:0]
	e.plain.reset(e.plain.width)
	return e.write(p, e.body, random)
}

// seldomRepeats reports whether few values equal the one before, as many would in a
// column that is sorted or clustered.
func seldomRepeats(v *values) bool {
	n, repeats := v.len(), 0
	for i := 1; i < n; i++ {
		repeats += oneIf(bytes.Equal(v.at(i-1), v.at(i)))
	}
	return repeats <= n/16
}

func (e *chunkEncoder) appendLevels(levels []uint8, highest uint8) (err error) {
	if highest == 0 {
		return nil
	}
	if bytes.Count(levels, levels[:1]) == len(levels) {
		e.runs = append(binary.AppendUvarint(e.runs[:0], uint64(len(levels))<<1), levels[0])
	} else if e.runs, err = (&rle.Encoding{BitWidth: bits.Len8(highest)}).EncodeLevels(e.runs, levels); err != nil {
		return err
	}
	e.body = append(binary.LittleEndian.AppendUint32(e.body, uint32(len(e.runs))), e.runs...)
	return nil
}

// write compresses a page's body and puts its header before it.
func (e *chunkEncoder) write(p *page, body []byte, random bool) (err error) {
	const headerRoom = 64
	if len(body) > 4*maxPage {
		return errHugePage()
	}
	if e.stored, err = e.compress(resize(e.stored, headerRoom), body, random); err != nil {
		return err
	}
	p.body = e.stored[headerRoom:]
	p.UncompressedSize, p.CompressedSize = int32(len(body)), int32(len(p.body))
	p.CRC = thrift.New(int32(crc32.ChecksumIEEE(p.body)))
	header, err := marshal(&p.pageHeader)
	if err != nil {
		return err
	}
	p.stored = e.stored[headerRoom-len(header):]
	copy(p.stored, header)
	return e.out.addPage(p)
}

func (e *chunkEncoder) finish() error {
	if !e.indexed && e.dictionary.len() == 0 { // only nulls
		e.indexing = false
	}
	if err := e.flush(); err != nil {
		return err
	}
	if e.indexed {
		e.out.bounds.observe(&e.dictionary, e.leaf.form)
		// The dictionary has each NaN once, however many rows have it.
		e.out.bounds.nansKnown = e.out.bounds.nans == 0
		header := dictionaryPageHeader{NumValues: int32(e.dictionary.len()), Encoding: format.Plain}
		p := &page{pageHeader: pageHeader{Type: format.DictionaryPage, Dictionary: thrift.New(header)}, encoding: format.Plain}
		if err := e.write(p, e.dictionary.data, isHash(e.leaf.action)); err != nil {
			return err
		}
	}
	e.out.nulls = thrift.New(e.out.NumValues - e.count)
	return nil
}
