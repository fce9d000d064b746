package mask

import (
	"encoding/binary"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"
)

// The decoders here differ from a Parquet library's in that a count inside the data
// never decides how much memory they take.

// unpack returns the width bits at a bit offset, lowest first. Bits past the end are 0.
func unpack(data []byte, offset, width uint) uint64 {
	var window [16]byte
	copy(window[:], data[min(offset/8, uint(len(data))):])
	shift := offset % 8
	v := binary.LittleEndian.Uint64(window[:])>>shift | binary.LittleEndian.Uint64(window[8:])<<(64-shift)
	return v & (1<<width - 1)
}

// A runDecoder reads the hybrid of run-length encoding and bit packing, a part at a time.
type runDecoder struct {
	data  []byte
	width uint
	left  int // values left in the run
	// A run is packed, from bit onward, or else repeats value.
	packed []byte
	bit    uint
	value  uint32
}

func (d *runDecoder) nextRun() bool {
	header, data, ok := uvarint(d.data)
	if !ok || header>>1 > maxGroupRows*8 {
		return false
	}
	count := header >> 1
	if header&1 == 0 || d.width == 0 {
		size := int(d.width+7) / 8
		if len(data) < size {
			return false
		}
		if header&1 == 1 {
			count *= 8
		}
		d.left, d.packed, d.value, d.data = int(count), nil, uint32(unpack(data, 0, uint(size)*8)), data[size:]
		return true
	}
	// Some writers leave out the padding of the last run.
	size := min(count*uint64(d.width), uint64(len(data)))
	d.left, d.packed, d.bit, d.data = int(size*8/uint64(d.width)), data, 0, data[size:]
	return true
}

// decodeRuns fills out with values, each of which must be below limit.
func decodeRuns[T uint8 | int32](d *runDecoder, out []T, limit int) error {
	var highest uint32
	if len(out) == 0 {
		return nil
	}
	for len(out) > 0 {
		if d.left == 0 && !d.nextRun() {
			return errShortPage()
		}
		part := out[:min(d.left, len(out))]
		d.left, out = d.left-len(part), out[len(part):]
		if d.packed == nil {
			fill(part, T(d.value))
			if len(part) > 0 {
				highest = max(highest, d.value)
			}
			continue
		}
		packed, bit, width := d.packed, d.bit, d.width
		mask := uint32(uint64(1)<<width - 1)
		for i := range part {
			var v uint32
			if at := bit / 8; at+8 <= uint(len(packed)) {
				v = uint32(binary.LittleEndian.Uint64(packed[at:at+8])>>(bit%8)) & mask
			} else {
				v = uint32(unpack(packed, bit, width))
			}
			part[i], highest, bit = T(v), max(highest, v), bit+width
		}
		d.bit = bit
	}
	if int64(highest) >= int64(limit) {
		return corrupt("a level or a dictionary index is out of range")
	}
	return nil
}

func fill[T any](s []T, v T) {
	for i := range min(len(s), 16) {
		s[i] = v
	}
	for done := 16; done < len(s); done *= 2 {
		copy(s[done:], s[:done])
	}
}

// splitLevels takes the levels off the front of a version 1 page.
func splitLevels(page []byte, encoding format.Encoding, highest uint8, entries int) (runDecoder, []byte, error) {
	width := uint(bits.Len8(highest))
	switch {
	case highest == 0:
		return runDecoder{}, page, nil
	case encoding == format.RLE:
		levels, rest, ok := cutPrefixed(page)
		if !ok {
			return runDecoder{}, nil, errShortPage()
		}
		return runDecoder{data: levels, width: width}, rest, nil
	case encoding != format.BitPacked:
		return runDecoder{}, nil, corrupt("a page's levels have an unknown encoding")
	}
	// The oldest encoding packs from the highest bit down. Turn it into one packed run.
	size := (entries*int(width) + 7) / 8
	if size > len(page) {
		return runDecoder{}, nil, errShortPage()
	}
	packed := make([]byte, size)
	for from := range uint(entries) * width {
		to := from - from%width + (width - 1 - from%width)
		packed[to/8] |= page[from/8] >> (7 - from%8) & 1 << (to % 8)
	}
	return runDecoder{width: width, left: entries, packed: packed}, page[size:], nil
}

func cutPrefixed(data []byte) (part, rest []byte, ok bool) {
	if len(data) < lengthPrefix {
		return nil, nil, false
	}
	n, data := binary.LittleEndian.Uint32(data), data[lengthPrefix:]
	if int64(n) > int64(len(data)) {
		return nil, nil, false
	}
	return data[:n], data[n:], true
}

// toPlain decodes into out a page's values, of which there are at most limit, from one
// of the encodings that version 2 of Parquet brought.
func toPlain(out *values, page []byte, encoding format.Encoding, physical format.Type, limit int) error {
	integers := physical == format.Int32 || physical == format.Int64
	switch {
	case len(page) == 0: // all null
		return nil
	case encoding == format.ByteStreamSplit && out.width > 0:
		n := len(page) / out.width
		out.data = resize(out.data, n*out.width)
		for part := range out.width {
			for i, b := range page[part*n:][:n] {
				out.data[i*out.width+part] = b
			}
		}
		return nil
	case encoding == format.DeltaBinaryPacked && integers:
		numbers, _, err := decodeDeltas(page, limit)
		var value [8]byte
		for _, v := range numbers {
			binary.LittleEndian.PutUint64(value[:], uint64(v))
			out.add(value[:out.width])
		}
		return err
	case encoding == format.DeltaLengthByteArray && physical == format.ByteArray:
		return decodeDeltaBytes(out, page, nil, limit)
	case encoding == format.DeltaByteArray && (physical == format.ByteArray || physical == format.FixedLenByteArray):
		prefixes, page, err := decodeDeltas(page, limit)
		if err != nil {
			return err
		}
		return decodeDeltaBytes(out, page, prefixes, limit)
	}
	return cannotMask("the encoding %s is not supported for %s", encoding, physical)
}

// decodeDeltas reads DELTA_BINARY_PACKED. For 32-bit data, only the low halves count.
func decodeDeltas(data []byte, limit int) (numbers []int64, rest []byte, err error) {
	var header [4]uint64
	for i := range header {
		var ok bool
		if header[i], data, ok = uvarint(data); !ok {
			return nil, nil, errShortPage()
		}
	}
	blockSize, parts, count, last := header[0], header[1], header[2], zigzag(header[3])
	if parts == 0 || blockSize == 0 || blockSize > 1<<24 || parts > blockSize || blockSize%(parts*8) != 0 || count > uint64(limit) {
		return nil, nil, corrupt("a page has a bad delta header")
	}
	if count > maxPage/8 {
		return nil, nil, errHugePage()
	}
	numbers = make([]int64, 0, count)
	if count > 0 {
		numbers = append(numbers, last)
	}
	partSize := uint(blockSize / parts)
	for len(numbers) < int(count) {
		least, block, ok := uvarint(data)
		if !ok || uint64(len(block)) < parts {
			return nil, nil, errShortPage()
		}
		data = block[parts:]
		for _, width := range block[:parts] {
			n, width := min(partSize, uint(count)-uint(len(numbers))), uint(width)
			if n == 0 {
				break
			}
			if width > 64 || (n*width+7)/8 > uint(len(data)) {
				return nil, nil, errShortPage()
			}
			for i := range n {
				last += zigzag(least) + int64(unpack(data, i*width, width))
				numbers = append(numbers, last)
			}
			data = data[min(partSize*width/8, uint(len(data))):]
		}
	}
	return numbers, data, nil
}

func zigzag(v uint64) int64 { return int64(v>>1) ^ -int64(v&1) }

// decodeDeltaBytes reads lengths and then bytes. With prefixes, each value begins with
// that many bytes of the one before.
func decodeDeltaBytes(out *values, page []byte, prefixes []int64, limit int) error {
	lengths, page, err := decodeDeltas(page, limit)
	if err != nil {
		return err
	}
	if prefixes != nil && len(prefixes) != len(lengths) {
		return errShortPage()
	}
	var value []byte
	for i := range lengths {
		prefix, length := 0, int(int32(lengths[i]))
		if prefixes != nil {
			prefix = int(int32(prefixes[i]))
		}
		if prefix < 0 || prefix > len(value) || length < 0 || length > len(page) || out.width > 0 && prefix+length != out.width {
			return corrupt("a page has a value of impossible length")
		}
		value, page = append(value[:prefix], page[:length]...), page[length:]
		if out.add(value); len(out.data) > maxPage {
			return errHugePage()
		}
	}
	return nil
}
