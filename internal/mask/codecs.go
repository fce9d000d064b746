package mask

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/huff0"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// A compressor writes zstd, for one goroutine.
type compressor struct {
	zstd    *zstd.Encoder
	huffman huff0.Scratch
}

// compress appends one frame to out. Data that is random gets no search for matches,
// which would find none and take longer than all the rest of hashing a column.
func (c *compressor) compress(out, in []byte, random bool) (_ []byte, err error) {
	if random && len(in) > 0 {
		return c.appendLiterals(out, in), nil
	}
	if c.zstd == nil {
		c.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
		if err != nil {
			return nil, err
		}
	}
	return c.zstd.EncodeAll(in, out), nil
}

// appendLiterals writes a frame whose blocks have Huffman-coded literals and no
// sequences (RFC 8878, 3.1.1). That halves hexadecimal digits.
func (c *compressor) appendLiterals(out, in []byte) []byte {
	const (
		// The magic number, "a 4-byte content size follows", and a window of 128 KiB.
		frameStart = "\x28\xB5\x2F\xFD\x80\x38"
		blockSize  = 64 << 10

		rawBlock, compressedBlock = 0 << 1, 2 << 1
		// Compressed literals in four streams, with sizes of 18 bits.
		literalsKind, literalsHeader = 2 | 3<<2, 5
	)
	appendBits := func(v uint64, size int) { out = binary.LittleEndian.AppendUint64(out, v)[:len(out)+size] }
	out = binary.LittleEndian.AppendUint32(append(out, frameStart...), uint32(len(in)))
	for len(in) > 0 {
		block := in[:min(len(in), blockSize)]
		in = in[len(block):]
		last := uint64(oneIf(len(in) == 0))
		c.huffman.Reuse = huff0.ReusePolicyNone
		coded, _, err := huff0.Compress4X(block, &c.huffman)
		size := literalsHeader + len(coded) + 1
		if err != nil || size >= len(block) || len(block) < 1024 { // it does not pay
			appendBits(last|rawBlock|uint64(len(block))<<3, 3)
			out = append(out, block...)
			continue
		}
		appendBits(last|compressedBlock|uint64(size)<<3, 3)
		appendBits(literalsKind|uint64(len(block))<<4|uint64(len(coded))<<22, literalsHeader)
		out = append(append(out, coded...), 0)
	}
	return out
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
