package mask

import (
	"encoding/binary"
	"slices"
)

// values holds non-null values of one type in Parquet's plain encoding, so that most
// pages need no copying on the way in or out. A boolean takes a byte.
type values struct {
	// width is the size of each value, or 0 if each follows its own length.
	width int
	data  []byte
	// ends has, where width is 0, the offset in data after each value.
	ends []uint32
}

const lengthPrefix = 4

func (v *values) reset(width int) { v.width, v.data, v.ends = width, v.data[:0], v.ends[:0] }

func (v *values) len() int {
	if v.width > 0 {
		return len(v.data) / v.width
	}
	return len(v.ends)
}

// at returns a value, which is never nil.
func (v *values) at(i int) []byte {
	if v.width > 0 {
		return v.data[i*v.width:][:v.width]
	}
	return v.data[v.offset(i)+lengthPrefix : v.ends[i]]
}

func (v *values) offset(i int) uint32 {
	if i == 0 {
		return 0
	}
	return v.ends[i-1]
}

func (v *values) add(value []byte) {
	if v.width > 0 {
		v.data = append(v.data, value...)
		return
	}
	v.data = append(binary.LittleEndian.AppendUint32(v.data, uint32(len(value))), value...)
	v.ends = append(v.ends, uint32(len(v.data)))
}

func (v *values) addAll(from *values) {
	base := uint32(len(v.data))
	v.data = append(v.data, from.data...)
	for _, end := range from.ends {
		v.ends = append(v.ends, base+end)
	}
}

// gather adds the values of from at the given indices.
func (v *values) gather(from *values, indices []int32) {
	if v.width == 0 {
		for _, i := range indices {
			v.data = append(v.data, from.data[from.offset(int(i)):from.ends[i]]...)
			v.ends = append(v.ends, uint32(len(v.data)))
		}
		return
	}
	start := len(v.data)
	v.data = resize(v.data, start+len(indices)*v.width)
	out, in := v.data[start:], from.data
	switch v.width {
	case 4:
		for j, i := range indices {
			binary.LittleEndian.PutUint32(out[j*4:], binary.LittleEndian.Uint32(in[int(i)*4:]))
		}
	case 8:
		for j, i := range indices {
			binary.LittleEndian.PutUint64(out[j*8:], binary.LittleEndian.Uint64(in[int(i)*8:]))
		}
	default:
		for j, i := range indices {
			copy(out[j*v.width:], from.at(int(i)))
		}
	}
}

// take makes v a view of the first n values of plain, and returns what follows them.
func (v *values) take(plain []byte, n int) (rest []byte, err error) {
	end := 0
	if v.width > 0 {
		if n > len(plain)/v.width {
			return nil, errShortPage()
		}
		end = n * v.width
	} else {
		if n > len(plain)/lengthPrefix {
			return nil, errShortPage()
		}
		v.ends = resize(v.ends, n)
		for i := range v.ends {
			if len(plain)-end < lengthPrefix {
				return nil, errShortPage()
			}
			length := binary.LittleEndian.Uint32(plain[end:])
			if end += lengthPrefix; int64(length) > int64(len(plain)-end) {
				return nil, errShortPage()
			}
			end += int(length)
			v.ends[i] = uint32(end)
		}
	}
	v.data = plain[:end:end]
	return plain[end:], nil
}

func errShortPage() error { return corrupt("a page ends before its values do") }

// resize sets the length of s, and keeps what it holds.
func resize[T any](s []T, n int) []T {
	if n > cap(s) {
		s = slices.Grow(s, n-len(s))
	}
	return s[:n]
}

// A batch is a run of a column's entries. An entry is a value, or a null or an empty
// list at some depth.
type batch struct {
	entries int
	// rep and def have a level for each entry, or none if the column's highest is 0.
	rep, def []uint8
	// If indexed, values is the chunk's dictionary, and indices has one for each value.
	indexed bool
	indices []int32
	values  *values
}
