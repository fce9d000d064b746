package mask

import (
	"encoding/binary"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// These structs are the allow-list of Parquet's metadata: a member that they lack is
// neither read nor written. Unlike those of package format, they also tell an absent
// null count or field id from zero.

type fileMetadata struct {
	Version      int32                        `thrift:"1,required"`
	Schema       []schemaElement              `thrift:"2,required"`
	NumRows      int64                        `thrift:"3,required"`
	RowGroups    []rowGroup                   `thrift:"4,required"`
	CreatedBy    string                       `thrift:"6,optional"`
	ColumnOrders []columnOrder                `thrift:"7,optional"`
	Encryption   thrift.Null[presentOrAbsent] `thrift:"8,optional"`
}

type presentOrAbsent struct{}

type columnOrder struct {
	TypeDefined thrift.Null[presentOrAbsent] `thrift:"1,optional"`
}

type schemaElement struct {
	Type        thrift.Null[format.Type]                `thrift:"1,optional"`
	TypeLength  thrift.Null[int32]                      `thrift:"2,optional"`
	Repetition  thrift.Null[format.FieldRepetitionType] `thrift:"3,optional"`
	Name        string                                  `thrift:"4,required"`
	NumChildren thrift.Null[int32]                      `thrift:"5,optional"`
	Converted   thrift.Null[convertedType]              `thrift:"6,optional"`
	Scale       thrift.Null[int32]                      `thrift:"7,optional"`
	Precision   thrift.Null[int32]                      `thrift:"8,optional"`
	FieldID     thrift.Null[int32]                      `thrift:"9,optional"`
	Logical     format.LogicalType                      `thrift:"10,optional"`
}

type rowGroup struct {
	Columns        []columnChunk `thrift:"1,required"`
	TotalByteSize  int64         `thrift:"2,required"`
	NumRows        int64         `thrift:"3,required"`
	FileOffset     int64         `thrift:"5,optional"`
	CompressedSize int64         `thrift:"6,optional"`
}

type columnChunk struct {
	FilePath   string        `thrift:"1,optional"`
	FileOffset int64         `thrift:"2,required"`
	Metadata   chunkMetadata `thrift:"3,optional"`
}

type chunkMetadata struct {
	Type             format.Type                `thrift:"1,required"`
	Encodings        []format.Encoding          `thrift:"2,required"`
	Path             []string                   `thrift:"3,required"`
	Codec            format.CompressionCodec    `thrift:"4,required"`
	NumValues        int64                      `thrift:"5,required"`
	UncompressedSize int64                      `thrift:"6,required"`
	CompressedSize   int64                      `thrift:"7,required"`
	DataOffset       int64                      `thrift:"9,required"`
	DictionaryOffset int64                      `thrift:"11,optional"`
	Statistics       thrift.Null[statistics]    `thrift:"12,optional"`
	PageCounts       []format.PageEncodingStats `thrift:"13,optional"`
}

type statistics struct {
	LegacyMax thrift.Null[string] `thrift:"1,optional"`
	LegacyMin thrift.Null[string] `thrift:"2,optional"`
	NullCount thrift.Null[int64]  `thrift:"3,optional"`
	Max       thrift.Null[string] `thrift:"5,optional"`
	Min       thrift.Null[string] `thrift:"6,optional"`
	MaxExact  thrift.Null[bool]   `thrift:"7,optional"`
	MinExact  thrift.Null[bool]   `thrift:"8,optional"`
}

type pageHeader struct {
	Type             format.PageType                   `thrift:"1,required"`
	UncompressedSize int32                             `thrift:"2,required"`
	CompressedSize   int32                             `thrift:"3,required"`
	CRC              thrift.Null[int32]                `thrift:"4,optional"`
	Data             thrift.Null[dataPageHeader]       `thrift:"5,optional"`
	Dictionary       thrift.Null[dictionaryPageHeader] `thrift:"7,optional"`
	DataV2           thrift.Null[dataPageHeaderV2]     `thrift:"8,optional"`
}

type dataPageHeader struct {
	NumValues   int32           `thrift:"1,required"`
	Encoding    format.Encoding `thrift:"2,required"`
	DefEncoding format.Encoding `thrift:"3,required"`
	RepEncoding format.Encoding `thrift:"4,required"`
}

type dictionaryPageHeader struct {
	NumValues int32           `thrift:"1,required"`
	Encoding  format.Encoding `thrift:"2,required"`
}

type dataPageHeaderV2 struct {
	NumValues  int32             `thrift:"1,required"`
	Encoding   format.Encoding   `thrift:"4,required"`
	DefLength  int32             `thrift:"5,required"`
	RepLength  int32             `thrift:"6,required"`
	Compressed thrift.Null[bool] `thrift:"7,optional"`
}

func marshal(v any) ([]byte, error) { return thrift.Marshal(new(thrift.CompactProtocol), v) }

// unmarshal decodes the struct at the start of data and returns its length. Strings
// in v may point into data.
func unmarshal(data []byte, v any) (n int, ok bool) {
	rest, ok := skipThrift(data, thriftStruct, 0)
	if !ok {
		return 0, false
	}
	n = len(data) - len(rest)
	return n, thrift.NewDecoder(new(thrift.CompactProtocol).NewReaderFromBytes(data[:n])).Decode(v) == nil
}

// The type codes of Thrift's compact protocol.
const (
	thriftTrue = 1 + iota
	thriftFalse
	thriftByte
	thriftI16
	thriftI32
	thriftI64
	thriftDouble
	thriftBinary
	thriftList
	thriftSet
	_ // Parquet has no maps
	thriftStruct

	maxThriftDepth = 16
)

// skipThrift passes over one value. It runs before the decoder, which has no limit on
// nesting, and a stack overflow cannot be recovered from.
func skipThrift(data []byte, kind byte, depth int) (rest []byte, ok bool) {
	if len(data) == 0 || depth > maxThriftDepth {
		return nil, false
	}
	switch kind {
	case thriftTrue, thriftFalse, thriftByte:
		return data[1:], true
	case thriftI16, thriftI32, thriftI64:
		_, rest, ok = uvarint(data)
		return rest, ok
	case thriftDouble:
		return data[min(8, len(data)):], len(data) >= 8
	case thriftBinary:
		if n, rest, ok := uvarint(data); ok && n <= uint64(len(rest)) {
			return rest[n:], true
		}
	case thriftList, thriftSet:
		n, element := uint64(data[0]>>4), data[0]&15
		if rest, ok = data[1:], true; n == 15 {
			n, rest, ok = uvarint(rest)
		}
		for ; ok && n > 0; n-- {
			rest, ok = skipThrift(rest, element, depth+1)
		}
		return rest, ok
	case thriftStruct:
		for rest, ok = data, true; ok && len(rest) > 0; {
			header := rest[0]
			if rest = rest[1:]; header == 0 {
				return rest, true
			}
			if header>>4 == 0 { // the field's id follows
				_, rest, ok = uvarint(rest)
			}
			if field := header & 15; ok && field != thriftTrue && field != thriftFalse {
				rest, ok = skipThrift(rest, field, depth+1)
			}
		}
	}
	return nil, false
}

func uvarint(data []byte) (v uint64, rest []byte, ok bool) {
	v, n := binary.Uvarint(data)
	if n <= 0 {
		return 0, nil, false
	}
	return v, data[n:], true
}
