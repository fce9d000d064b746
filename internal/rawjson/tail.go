package rawjson

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"sync"

	"github.com/klauspost/compress/flate"
)

// A Tail is the large, unchanging end of a JSON object: its last value and its closing brace.
// Many replies share it, each behind a short head of its own, with no copy made.
type Tail struct {
	Bytes    []byte
	deflated func() []byte
}

// NewTail wraps bytes that must not be changed afterwards.
func NewTail(end []byte) *Tail {
	return &Tail{Bytes: end, deflated: sync.OnceValue(func() []byte {
		var compressed bytes.Buffer
		writer, _ := flate.NewWriter(&compressed, flate.DefaultCompression) // the level is valid
		_, _ = writer.Write(end)                                            // a Buffer does not fail
		_ = writer.Close()
		return bytes.Clone(compressed.Bytes())
	})}
}

// Gzip returns the parts of one gzip stream of head and then the tail. The tail is compressed
// once for all heads: the head goes before it in stored blocks, which nothing refers back to.
func (t *Tail) Gzip(head []byte) [3][]byte {
	const unknownSystem = 255
	start := append(make([]byte, 0, len(head)+32), 0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, unknownSystem)
	for rest := head; len(rest) > 0; {
		size := uint16(min(len(rest), math.MaxUint16))
		start = binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(append(start, 0), size), ^size)
		start, rest = append(start, rest[:size]...), rest[size:]
	}
	trailer := binary.LittleEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, t.Bytes))
	return [3][]byte{start, t.deflated(), binary.LittleEndian.AppendUint32(trailer, uint32(len(head)+len(t.Bytes)))}
}
