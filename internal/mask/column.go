package mask

import (
	"bytes"
	"math/bits"
)

// A rowSet has a bit for each row of a row group. Nil holds every row.
type rowSet []uint64

// A columnReader gives the entries of one leaf in one row group, as the output has
// them: without the rows that are left out, converted and masked. It can be reused.
type columnReader struct {
	columnState
	decoder chunkDecoder

	// Buffers, which outlast a chunk.
	rep, def          []uint8
	picks, zeros      []int32
	picked            values
	stages            [2]values
	dictionaryStages  [2]values
	constant          values
	entries, selected batch
}

type columnState struct {
	leaf  *leaf
	pages *pageReader // nil if nothing is read
	steps []conversion
	keep  rowSet
	// rows have begun, of total.
	rows, total      int
	maskedDictionary *values
}

// input is the column of the source that a leaf is made from, or nil.
func (l *leaf) input(file *sourceFile) *node {
	if l.source != nil {
		return file.columns[l.source.column]
	}
	if l.filler.parent.def == 0 { // present in every row
		return nil
	}
	return file.columns[l.filler.parent.column]
}

// fetch starts to read the leaf's input in a row group. It returns nil if there is none.
func (l *leaf) fetch(file *sourceFile, group *rowGroup, pool *bufferPool) (*pageReader, error) {
	column := l.input(file)
	if column == nil {
		return nil, nil
	}
	pages := newPageReader(file, group, column, pool)
	return pages, pages.fetch(1)
}

func (r *columnReader) open(l *leaf, pages *pageReader, rows int64, keep rowSet, s secrets) error {
	r.columnState = columnState{leaf: l, pages: pages, keep: keep, total: int(rows)}
	if l.convert != nil {
		r.steps = append(r.steps, l.convert)
	}
	if l.action != "" {
		mask, err := s.masker(l.action, l.form)
		if err != nil {
			return err
		}
		r.steps = append(r.steps, mask)
	}
	if r.constant.reset(l.form.width); l.filler != nil && l.filler.value != nil {
		r.constant.add(l.filler.value)
	}
	if pages != nil {
		r.decoder.open(pages, l.filler != nil)
	}
	return nil
}

// next returns nil after the last entry. A batch lasts until the next call, and may be empty.
func (r *columnReader) next() (*batch, error) {
	b := &r.entries
	if r.pages == nil {
		*b = batch{entries: min(batchEntries, r.total-r.rows)}
	} else if err := r.decoder.next(b); err != nil {
		return nil, err
	}
	begun := b.entries
	if b.rep != nil {
		begun = bytes.Count(b.rep, []byte{0})
	}
	if r.rows+begun > r.total || b.entries == 0 && r.rows < r.total || r.rows == 0 && b.rep != nil && b.rep[0] != 0 {
		return nil, corrupt("a column chunk and its row group differ in length")
	}
	if b.entries == 0 {
		return nil, nil
	}
	if r.leaf.filler != nil {
		r.fill(b)
	}
	if r.keep != nil {
		b = r.pick(b)
	}
	r.rows += begun
	return b, r.transform(b)
}

// fill turns the levels of a column in the filler's parent into the filler's entries.
func (r *columnReader) fill(b *batch) {
	f, parent := r.leaf.filler, r.leaf.filler.parent
	present := f.def
	if f.value != nil {
		present = r.leaf.def
	}
	rep, def := resize(r.rep, b.entries), resize(r.def, b.entries)
	r.rep, r.def = rep, def
	n := b.entries
	if parent.def == 0 {
		clear(rep)
		fill(def, present)
	} else {
		n = 0
		for i, level := range b.def {
			if rep[n] = 0; b.rep != nil {
				rep[n] = b.rep[i]
			}
			if def[n] = level; level >= parent.def {
				def[n] = present
			}
			if rep[n] <= parent.rep { // not a further entry of a list inside the parent
				n++
			}
		}
	}
	*b = batch{entries: n, indexed: true, values: &r.constant}
	if r.leaf.rep > 0 {
		b.rep = rep[:n]
	}
	if r.leaf.def > 0 {
		b.def = def[:n]
	}
	if f.value != nil {
		r.zeros = resize(r.zeros, bytes.Count(def[:n], []byte{present}))
		b.indices = r.zeros
	}
}

// pick returns the entries of the rows that are kept. It overwrites the levels of b.
func (r *columnReader) pick(b *batch) *batch {
	out := &r.selected
	*out = *b
	picks, highest := resize(r.picks, b.entries+1), r.leaf.def
	r.picks = picks
	entries, count := 0, 0
	if b.rep == nil && (b.def == nil || bytes.Count(b.def, []byte{highest}) == b.entries) {
		// A value for each row: walk the set bits.
		for at := 0; at < b.entries; {
			row := r.rows + at
			span := min(64-row%64, b.entries-at)
			for word := r.keep[row/64] >> (row % 64) & (1<<span - 1); word != 0; word &= word - 1 {
				picks[count] = int32(at + bits.TrailingZeros64(word))
				count++
			}
			at += span
		}
		entries = count
	} else {
		// No branch depends on whether a row is kept, which cannot be predicted.
		row, value := uint(r.rows-1), 0
		for i, level := range b.def {
			if b.rep == nil {
				row++
			} else {
				row += uint(oneIf(b.rep[i] == 0))
				b.rep[entries] = b.rep[i]
			}
			kept, isValue := int(r.keep[row/64]>>(row%64)&1), oneIf(level == highest)
			b.def[entries], picks[count] = level, int32(value)
			entries, count, value = entries+kept, count+kept&isValue, value+isValue
		}
	}
	out.entries, picks = entries, picks[:count]
	if b.rep != nil {
		out.rep = b.rep[:entries]
	}
	if b.def != nil {
		out.def = b.def[:entries]
	}
	if b.indexed {
		for i, from := range picks {
			picks[i] = b.indices[from]
		}
		out.indices = picks
	} else {
		r.picked.reset(b.values.width)
		r.picked.gather(b.values, picks)
		out.values = &r.picked
	}
	return out
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// transform converts and masks the values of b. A dictionary is done once.
func (r *columnReader) transform(b *batch) error {
	if b.indexed && r.maskedDictionary != nil {
		b.values = r.maskedDictionary
		return nil
	}
	stages := &r.stages
	if b.indexed {
		stages = &r.dictionaryStages
	}
	for i, step := range r.steps {
		if err := convertAll(&stages[i], b.values, r.leaf.form.width, step); err != nil {
			return err
		}
		b.values = &stages[i]
	}
	if b.indexed {
		r.maskedDictionary = b.values
	}
	return nil
}
