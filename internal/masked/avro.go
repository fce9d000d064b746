package masked

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"github.com/bergway/bergway/internal/scan"
)

// Manifests are encoded here and not by iceberg-go, whose writers give every added or
// deleted entry their own snapshot id, and never the same bytes twice.

// object is a piece of an Avro schema.
type object = map[string]any

// A column is one field of an Avro record: its schema, and how to write its value.
type column[T any] struct {
	id     int
	name   string
	schema any
	write  func(out []byte, of T) []byte
}

func recordSchema[T any](name string, columns []column[T]) object {
	fields := make([]object, len(columns))
	for i, c := range columns {
		fields[i] = object{"name": c.name, "type": c.schema, "field-id": c.id}
		if _, optional := c.schema.([]any); optional {
			fields[i]["default"] = nil
		}
	}
	return object{"type": "record", "name": name, "fields": fields}
}

func writeRecord[T any](out []byte, columns []column[T], of T) []byte {
	for _, c := range columns {
		out = c.write(out, of)
	}
	return out
}

// The branches of an optional value, and the end of an array.
const (
	absent, present = 0, 2
	endOfArray      = 0
)

func number[T any](id int, name, kind string, get func(T) int64) column[T] {
	return column[T]{id, name, kind, func(out []byte, of T) []byte { return binary.AppendVarint(out, get(of)) }}
}

func text[T any](id int, name string, get func(T) string) column[T] {
	return column[T]{id, name, "string", func(out []byte, of T) []byte { return appendBytes(out, []byte(get(of))) }}
}

// optional allows null in a column's schema, although it always has a value.
func optional[T any](c column[T]) column[T] {
	return column[T]{c.id, c.name, []any{"null", c.schema}, func(out []byte, of T) []byte { return c.write(append(out, present), of) }}
}

// null is a column that never has a value.
func null[T any](id int, name string, schema any) column[T] {
	return column[T]{id, name, []any{"null", schema}, func(out []byte, _ T) []byte { return append(out, absent) }}
}

func arraySchema(elementID int, items any) object {
	return object{"type": "array", "items": items, "element-id": elementID}
}

// byField is a map from field ids, whose key and value have the ids keyID and keyID+1.
func byField[T, V any](id int, name string, keyID int, kind string, write func([]byte, V) []byte, get func(T) map[int]V) column[T] {
	pair := object{"type": "record", "name": fmt.Sprintf("k%d_v%d", keyID, keyID+1), "fields": []object{
		{"name": "key", "type": "int", "field-id": keyID}, {"name": "value", "type": kind, "field-id": keyID + 1},
	}}
	return optional(column[T]{id, name, object{"type": "array", "logicalType": "map", "items": pair}, func(out []byte, of T) []byte {
		values := get(of)
		return appendArray(out, slices.Sorted(maps.Keys(values)), func(out []byte, key int) []byte {
			return write(binary.AppendVarint(out, int64(key)), values[key])
		})
	}})
}

func appendArray[V any](out []byte, items []V, write func([]byte, V) []byte) []byte {
	if len(items) > 0 {
		out = binary.AppendVarint(out, int64(len(items)))
	}
	for _, item := range items {
		out = write(out, item)
	}
	return append(out, endOfArray)
}

func appendBytes(out, value []byte) []byte {
	return append(binary.AppendVarint(out, int64(len(value))), value...)
}

// valueSchema returns the Avro form of a partition field's type, and its size if that is fixed.
func valueSchema(fieldID int, t iceberg.Type) (schema any, size int) {
	fixed := func(size int, more object) (any, int) {
		maps.Copy(more, object{"type": "fixed", "name": fmt.Sprintf("fixed_%d", fieldID), "size": size})
		return more, size
	}
	timestamp := func(unit string, utc bool) (any, int) {
		return object{"type": "long", "logicalType": "timestamp-" + unit, "adjust-to-utc": utc}, 0
	}
	switch t := t.(type) {
	case iceberg.BinaryType:
		return "bytes", 0
	case iceberg.DateType:
		return object{"type": "int", "logicalType": "date"}, 0
	case iceberg.TimeType:
		return object{"type": "long", "logicalType": "time-micros"}, 0
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return timestamp("micros", t.Equals(iceberg.TimestampTzType{}))
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return timestamp("nanos", t.Equals(iceberg.TimestampTzNsType{}))
	case iceberg.UUIDType:
		return fixed(16, object{"logicalType": "uuid"})
	case iceberg.FixedType:
		return fixed(t.Len(), object{})
	case iceberg.DecimalType:
		largest := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Precision())), nil)
		return fixed(largest.BitLen()/8+1, object{"logicalType": "decimal", "precision": t.Precision(), "scale": t.Scale()})
	}
	return t.String(), 0 // boolean, int, long, float, double and string have the same names
}

// appendValue writes an optional partition value.
func appendValue(out []byte, t iceberg.Type, size int, value scan.Value) []byte {
	switch x := value.(type) {
	case nil:
		return append(out, absent)
	case int64:
		return binary.AppendVarint(append(out, present), x)
	case *big.Int:
		return append(append(out, present), scan.TwosComplement(x, size)...)
	case string:
		if size == 0 {
			return appendBytes(append(out, present), []byte(x))
		}
	}
	return append(append(out, present), scan.Binary(t, value)...)
}

// avroName spells a name with the characters that Avro allows, as Iceberg's writers do.
func avroName(name string) string {
	var out strings.Builder
	for i, c := range name {
		switch digit := '0' <= c && c <= '9'; {
		case digit && i == 0:
			out.WriteString("_" + string(c))
		case digit, c == '_', 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z':
			out.WriteRune(c)
		default:
			fmt.Fprintf(&out, "_x%X", c)
		}
	}
	return out.String()
}

// encodeFile writes an Avro file. The same rows always give the same bytes.
func encodeFile[T any](name string, header map[string]string, columns []column[T], rows []T) ([]byte, error) {
	schemaJSON := asJSON(recordSchema(name, columns))
	schema, err := avro.Parse(schemaJSON)
	if err != nil {
		return nil, err
	}
	options := []ocf.WriterOpt{ocf.WithCodec(ocf.DeflateCodec(flate.BestSpeed)), ocf.WithSyncMarker([16]byte(sum([]byte(schemaJSON))))}
	for _, key := range slices.Sorted(maps.Keys(header)) {
		options = append(options, ocf.WithMetadata(map[string][]byte{key: []byte(header[key])}))
	}
	var out bytes.Buffer
	w, err := ocf.NewWriter(&out, schema, options...)
	if err != nil {
		return nil, err
	}
	var datum []byte
	for _, row := range rows {
		datum = writeRecord(datum[:0], columns, row)
		if _, err := w.Write(datum); err != nil {
			return nil, err
		}
	}
	err = w.Close()
	return out.Bytes(), err
}
