package mask

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

type convertedType = deprecated.ConvertedType

// A kind is a family of types between which values can be converted.
type kind int

const (
	kindOpaque kind = iota // inside a variant, or not known
	kindBoolean
	kindInteger
	kindFloat
	kindDecimal
	kindDate
	kindTime
	kindTimestamp
	kindString
	kindBinary
	kindUUID
	kindGeo
)

const day = 24 * time.Hour

// A form is how the values of a column are stored.
type form struct {
	kind     kind
	physical format.Type
	width    int // as in values
	// unit is the tick of a date, time or timestamp.
	unit             time.Duration
	precision, scale int
	unsigned         bool
}

func widthOf(e *schemaElement) int {
	switch e.Type.V {
	case format.Boolean:
		return 1
	case format.Int32, format.Float:
		return 4
	case format.Int64, format.Double:
		return 8
	case format.Int96:
		return 12
	case format.FixedLenByteArray:
		return int(e.TypeLength.V)
	}
	return 0
}

// standardForm is the form that Iceberg's specification gives a primitive type.
func standardForm(t iceberg.Type) (f form, ok bool) {
	switch t := t.(type) {
	case iceberg.BooleanType:
		f = form{kind: kindBoolean, physical: format.Boolean, width: 1}
	case iceberg.Int32Type:
		f = form{kind: kindInteger, physical: format.Int32, width: 4}
	case iceberg.Int64Type:
		f = form{kind: kindInteger, physical: format.Int64, width: 8}
	case iceberg.Float32Type:
		f = form{kind: kindFloat, physical: format.Float, width: 4}
	case iceberg.Float64Type:
		f = form{kind: kindFloat, physical: format.Double, width: 8}
	case iceberg.DateType:
		f = form{kind: kindDate, physical: format.Int32, width: 4, unit: day}
	case iceberg.TimeType:
		f = form{kind: kindTime, physical: format.Int64, width: 8, unit: time.Microsecond}
	case iceberg.TimestampType, iceberg.TimestampTzType:
		f = form{kind: kindTimestamp, physical: format.Int64, width: 8, unit: time.Microsecond}
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		f = form{kind: kindTimestamp, physical: format.Int64, width: 8, unit: time.Nanosecond}
	case iceberg.StringType:
		f = form{kind: kindString, physical: format.ByteArray}
	case iceberg.BinaryType:
		f = form{kind: kindBinary, physical: format.ByteArray}
	case iceberg.GeometryType, iceberg.GeographyType:
		f = form{kind: kindGeo, physical: format.ByteArray}
	case iceberg.UUIDType:
		f = form{kind: kindUUID, physical: format.FixedLenByteArray, width: 16}
	case iceberg.FixedType:
		f = form{kind: kindBinary, physical: format.FixedLenByteArray, width: t.Len()}
		return f, f.width > 0 && f.width <= maxBatchBytes
	case iceberg.DecimalType:
		f = form{kind: kindDecimal, physical: format.FixedLenByteArray, precision: t.Precision(), scale: t.Scale()}
		switch {
		case f.precision <= 9:
			f.physical, f.width = format.Int32, 4
		case f.precision <= 18:
			f.physical, f.width = format.Int64, 8
		default: // the digits and a sign, in the fewest bytes
			f.width = int(math.Ceil((float64(f.precision)*math.Log2(10) + 1) / 8))
		}
	default:
		return form{}, false
	}
	return f, true
}

// storedForm is the form of a source column. Where the file does not say what the
// column means, the table's form does.
func storedForm(e *schemaElement, table form) form {
	f := form{physical: e.Type.V, width: widthOf(e)}
	f.readAnnotation(e)
	whole := f.physical == format.Int32 || f.physical == format.Int64
	byteLike := f.physical == format.ByteArray || f.physical == format.FixedLenByteArray
	switch {
	case f.physical == format.Boolean:
		f.kind = kindBoolean
	case f.physical == format.Float || f.physical == format.Double:
		f.kind = kindFloat
	case f.physical == format.Int96:
		f.kind, f.unit = kindTimestamp, time.Nanosecond
	case f.kind == kindDecimal:
	case f.unit != 0 && !whole:
		f.kind = kindOpaque
	case f.unit != 0:
	case whole && table.unit != 0 && f.physical == table.physical:
		f.kind, f.unit = table.kind, table.unit
	case whole:
		f.kind = kindInteger
	case byteLike && table.kind >= kindString:
		f.kind = table.kind
	}
	return f
}

func (f *form) readAnnotation(e *schemaElement) {
	timed := func(k kind, unit format.TimeUnit) {
		if unit.Value != nil {
			f.kind, f.unit = k, unit.Value.Duration()
		}
	}
	switch t := e.Logical.Value.(type) {
	case *format.DecimalType:
		f.kind, f.precision, f.scale = kindDecimal, int(t.Precision), int(t.Scale)
	case *format.DateType:
		f.kind, f.unit = kindDate, day
	case *format.TimeType:
		timed(kindTime, t.Unit)
	case *format.TimestampType:
		timed(kindTimestamp, t.Unit)
	case *format.IntType:
		f.unsigned = !t.IsSigned && t.BitWidth >= 32
	}
	if e.Logical.Value != nil || !e.Converted.Valid {
		return
	}
	switch e.Converted.V {
	case deprecated.Decimal:
		f.kind, f.precision, f.scale = kindDecimal, int(e.Precision.V), int(e.Scale.V)
	case deprecated.Date:
		f.kind, f.unit = kindDate, day
	case deprecated.TimeMillis:
		f.kind, f.unit = kindTime, time.Millisecond
	case deprecated.TimeMicros:
		f.kind, f.unit = kindTime, time.Microsecond
	case deprecated.TimestampMillis:
		f.kind, f.unit = kindTimestamp, time.Millisecond
	case deprecated.TimestampMicros:
		f.kind, f.unit = kindTimestamp, time.Microsecond
	case deprecated.Uint32, deprecated.Uint64:
		f.unsigned = true
	}
}

// servesAs reports whether Iceberg's readers take f for the table's form, as it is or
// by type promotion. Such a column keeps its form, so old schemas still read it too.
func (f form) servesAs(table form) bool {
	switch {
	case f.unsigned:
		return false
	case f.kind == kindDate:
		return f.physical == format.Int32
	case f.kind == kindInteger || f.kind == kindFloat:
		return f.width <= table.width
	case f.kind == kindDecimal:
		return f.width > 0 && f.width <= 16 && f.precision > 0 && f.precision <= table.precision
	}
	return f == table
}

// element describes a column of this form that holds the table's type t.
func (f form) element(t iceberg.Type) schemaElement {
	e := schemaElement{Type: thrift.New(f.physical)}
	if f.physical == format.FixedLenByteArray {
		e.TypeLength = thrift.New(int32(f.width))
	}
	micros := format.TimeUnit{Value: &format.MicroSeconds{}}
	switch f.kind {
	case kindString:
		e.Logical.Value, e.Converted = &format.StringType{}, thrift.New(deprecated.UTF8)
	case kindUUID:
		e.Logical.Value = &format.UUIDType{}
	case kindDecimal:
		e.Precision, e.Scale = thrift.New(int32(f.precision)), thrift.New(int32(f.scale))
		e.Logical.Value, e.Converted = &format.DecimalType{Precision: e.Precision.V, Scale: e.Scale.V}, thrift.New(deprecated.Decimal)
	case kindDate:
		e.Logical.Value, e.Converted = &format.DateType{}, thrift.New(deprecated.Date)
	case kindTime:
		e.Logical.Value, e.Converted = &format.TimeType{Unit: micros}, thrift.New(deprecated.TimeMicros)
	case kindTimestamp:
		zoned := t.Equals(iceberg.TimestampTzType{}) || t.Equals(iceberg.TimestampTzNsType{})
		if f.unit == time.Nanosecond {
			e.Logical.Value = &format.TimestampType{IsAdjustedToUTC: zoned, Unit: format.TimeUnit{Value: &format.NanoSeconds{}}}
		} else {
			e.Logical.Value, e.Converted = &format.TimestampType{IsAdjustedToUTC: zoned, Unit: micros}, thrift.New(deprecated.TimestampMicros)
		}
	}
	switch t := t.(type) {
	case iceberg.GeometryType:
		e.Logical.Value = &format.GeometryType{CRS: t.CRS()}
	case iceberg.GeographyType:
		geography := &format.GeographyType{CRS: t.CRS()}
		_ = geography.Algorithm.FromString(t.Algorithm()) // both formats have the same five
		e.Logical.Value = geography
	}
	return e
}

// order returns the comparison of two values of this form. A NaN comes first.
func (f form) order() func(a, b []byte) int {
	switch {
	case f.physical == format.Int32 || f.physical == format.Int64:
		return func(a, b []byte) int { return cmp.Compare(readInteger(a), readInteger(b)) }
	case f.kind == kindFloat:
		return func(a, b []byte) int { return cmp.Compare(readFloat(a), readFloat(b)) }
	case f.kind == kindDecimal:
		return func(a, b []byte) int { return cmp.Or(cmp.Compare(int8(a[0]), int8(b[0])), bytes.Compare(a, b)) }
	}
	return bytes.Compare
}

func (f form) isNaN(value []byte) bool { return f.kind == kindFloat && math.IsNaN(readFloat(value)) }

func readInteger(b []byte) int64 {
	if len(b) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(b)))
	}
	return int64(binary.LittleEndian.Uint64(b))
}

func appendInteger(b []byte, v int64, width int) []byte {
	if width == 4 {
		return binary.LittleEndian.AppendUint32(b, uint32(v))
	}
	return binary.LittleEndian.AppendUint64(b, uint64(v))
}

func readFloat(b []byte) float64 {
	if len(b) == 4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(b))
}

func appendFloat(b []byte, v float64, width int) []byte {
	if width == 4 {
		return binary.LittleEndian.AppendUint32(b, math.Float32bits(float32(v)))
	}
	return binary.LittleEndian.AppendUint64(b, math.Float64bits(v))
}
