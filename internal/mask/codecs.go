package mask

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// A bufferPool reuses byte slices, in sizes that are powers of two.
type bufferPool struct{ bySize [bits.UintSize]sync.Pool }

func (p *bufferPool) get(n int) []byte {
	size := bits.Len(uint(max(n, 1024) - 1))
	if b, ok := p.bySize[size].Get().(*[]byte); ok {
		return (*b)[:n]
	}
	return make([]byte, n, 1<<size)
}

func (p *bufferPool) put(b []byte) {
	if cap(b) > 0 && cap(b) <= 2*readWindow {
		p.bySize[bits.Len(uint(cap(b)))-1].Put(&b)
	}
}

// A decompressor undoes any of Parquet's codecs, for one goroutine.
type decompressor struct {
	zstd *zstd.Decoder
	gzip gzip.Reader
}

// slack is room after a decompressed page, which lets zstd use its fastest copy.
const slack = 64

// decompress fills out, which has the length that the page's header states.
func (d *decompressor) decompress(out, in []byte, codec format.CompressionCodec) error {
	var ok bool
	switch codec {
	case format.Zstd:
		if d.zstd == nil {
			var err error
			if d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
				return err
			}
		}
		got, err := d.zstd.DecodeAll(in, out[:0])
		ok = err == nil && len(got) == len(out)
		if ok && len(got) > 0 && &got[0] != &out[0] {
			copy(out, got)
		}
	case format.Snappy:
		if n, err := s2.DecodedLen(in); err == nil && n == len(out) {
			_, err = s2.Decode(out, in)
			ok = err == nil
		}
	case format.Gzip:
		ok = d.gzip.Reset(bytes.NewReader(in)) == nil && readExactly(&d.gzip, out)
	case format.Brotli:
		ok = readExactly(brotli.NewReader(bytes.NewReader(in)), out)
	case format.Lz4Raw:
		ok = lz4Block(out, in)
	case format.Lz4: // writers disagree on what this codec means
		ok = lz4Hadoop(out, in) || lz4Block(out, in)
	default:
		return cannotMask("the codec %s is not supported", codec)
	}
	if !ok {
		return corrupt("a page cannot be decompressed")
	}
	return nil
}

// readExactly reads on to the end, where a stream checks its sum.
func readExactly(r io.Reader, out []byte) bool {
	if _, err := io.ReadFull(r, out); err != nil {
		return false
	}
	n, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	return n == 0 && err == nil
}

func lz4Block(out, in []byte) bool {
	n, err := lz4.UncompressBlock(in, out)
	return err == nil && n == len(out)
}

// lz4Hadoop reads blocks that each follow their plain and compressed lengths.
func lz4Hadoop(out, in []byte) bool {
	for len(in) >= 8 {
		plain, packed := int64(binary.BigEndian.Uint32(in)), int64(binary.BigEndian.Uint32(in[4:]))
		if in = in[8:]; plain > int64(len(out)) || packed > int64(len(in)) || !lz4Block(out[:plain], in[:packed]) {
			return false
		}
		out, in = out[plain:], in[packed:]
	}
	return len(in) == 0 && len(out) == 0
}
