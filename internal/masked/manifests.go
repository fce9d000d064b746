package masked

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/scan"
)

// v1BlockSize fills a field that version 1 requires and no reader uses.
const v1BlockSize = 64 << 20

func encodeManifest(v *view, ver *version, m *manifest) ([]byte, error) {
	spec, v1 := ver.masked.Spec(m.specID), ver.masked.FormatVersion == 1
	header := map[string]string{
		"schema": asJSON(ver.masked.Schema(ver.masked.CurrentSchemaID)), "schema-id": strconv.Itoa(ver.masked.CurrentSchemaID),
		"partition-spec": asJSON(spec.Fields), "partition-spec-id": strconv.Itoa(spec.ID),
		"format-version": strconv.Itoa(ver.masked.FormatVersion),
	}
	snapshotID := number(1, "snapshot_id", "long", func(e entry) int64 { return e.snapshotID })
	columns := []column[entry]{number(0, "status", "int", func(e entry) int64 { return int64(e.status) })}
	if v1 {
		columns = append(columns, snapshotID)
	} else {
		header["content"] = "data"
		columns = append(columns, optional(snapshotID),
			optional(number(3, "sequence_number", "long", func(e entry) int64 { return e.sequence })),
			optional(number(4, "file_sequence_number", "long", func(e entry) int64 { return e.fileSequence })))
	}
	columns = append(columns, nested(2, "data_file", dataFileColumns(v, ver, spec)))
	return encodeFile("manifest_entry", header, columns, m.entries)
}

func nested(id int, name string, columns []column[entry]) column[entry] {
	return column[entry]{id, name, recordSchema("r"+strconv.Itoa(id), columns), func(out []byte, e entry) []byte {
		return writeRecord(out, columns, e)
	}}
}

// dataFileColumns takes the visible partition values from the source's entry, and all
// else from the masked file.
func dataFileColumns(v *view, ver *version, spec *scan.Spec) []column[entry] {
	var partition []column[entry]
	for _, field := range spec.Fields {
		t := ver.source.PartitionType(field)
		schema, size := valueSchema(field.ID, t)
		partition = append(partition, column[entry]{field.ID, avroName(field.Name), []any{"null", schema}, func(out []byte, e entry) []byte {
			return appendValue(out, t, size, e.Data.Partition[field.ID])
		}})
	}
	counts := func(id int, name string, keyID int, get func(entry) map[int]int64) column[entry] {
		return byField(id, name, keyID, "long", binary.AppendVarint, get)
	}
	columns := []column[entry]{
		text(100, "file_path", func(e entry) string { return v.url(e.record.Name) }),
		text(101, "file_format", func(entry) string { return string(iceberg.ParquetFile) }),
		nested(102, "partition", partition),
		number(103, "record_count", "long", func(e entry) int64 { return e.record.Rows }),
		number(104, "file_size_in_bytes", "long", func(e entry) int64 { return e.record.Size }),
	}
	if ver.masked.FormatVersion == 1 {
		columns = append(columns, number(105, "block_size_in_bytes", "long", func(entry) int64 { return v1BlockSize }))
	} else {
		columns = slices.Insert(columns, 0, number(134, "content", "int", func(entry) int64 { return int64(iceberg.EntryContentData) }))
	}
	columns = append(columns,
		counts(108, "column_sizes", 117, func(e entry) map[int]int64 { return e.record.ColumnSizes }),
		counts(109, "value_counts", 119, func(e entry) map[int]int64 { return e.record.ValueCounts }),
		counts(110, "null_value_counts", 121, func(e entry) map[int]int64 { return e.record.NullCounts }),
		counts(137, "nan_value_counts", 138, func(e entry) map[int]int64 { return e.record.NaNCounts }),
		byField(125, "lower_bounds", 126, "bytes", appendBytes, func(e entry) map[int][]byte { return e.record.LowerBounds }),
		byField(128, "upper_bounds", 129, "bytes", appendBytes, func(e entry) map[int][]byte { return e.record.UpperBounds }),
		null[entry](131, "key_metadata", "bytes"),
		optional(column[entry]{132, "split_offsets", arraySchema(133, "long"), func(out []byte, e entry) []byte {
			return appendArray(out, e.record.SplitOffsets, binary.AppendVarint)
		}}))
	if ver.masked.FormatVersion >= 2 {
		columns = append(columns, null[entry](135, "equality_ids", arraySchema(136, "int")))
	}
	columns = append(columns, null[entry](140, "sort_order_id", "int"))
	if ver.masked.FormatVersion >= 3 {
		columns = append(columns, null[entry](142, "first_row_id", "long"), null[entry](143, "referenced_data_file", "string"),
			null[entry](144, "content_offset", "long"), null[entry](145, "content_size_in_bytes", "long"))
	}
	return columns
}

// A listing is a manifest list's line about one manifest.
type listing struct {
	*manifest
	url         string
	length      int
	minSequence int64
	files, rows [3]int64 // by status
}

type listWriter struct {
	ver      *version
	snapshot *scan.Snapshot
	listings []*listing
}

func newListWriter(ver *version, snapshot *scan.Snapshot) *listWriter {
	return &listWriter{ver: ver, snapshot: snapshot}
}

func (w *listWriter) add(m *manifest, url string, length int) {
	l := &listing{manifest: m, url: url, length: length, minSequence: m.sequence}
	for _, e := range m.entries {
		l.files[e.status]++
		l.rows[e.status] += e.record.Rows
		if e.status != iceberg.EntryStatusDELETED {
			l.minSequence = min(l.minSequence, e.sequence)
		}
	}
	w.listings = append(w.listings, l)
}

func (w *listWriter) encode() ([]byte, error) {
	formatVersion := w.ver.masked.FormatVersion
	header := map[string]string{
		"snapshot-id": asJSON(w.snapshot.ID), "parent-snapshot-id": asJSON(w.snapshot.ParentID), "format-version": asJSON(formatVersion),
	}
	columns := []column[*listing]{
		text(500, "manifest_path", func(l *listing) string { return l.url }),
		number(501, "manifest_length", "long", func(l *listing) int64 { return int64(l.length) }),
		number(502, "partition_spec_id", "int", func(l *listing) int64 { return int64(l.specID) }),
	}
	since2 := optional[*listing] // what version 2 requires is optional in version 1
	if formatVersion >= 2 {
		since2 = func(c column[*listing]) column[*listing] { return c }
		if header["sequence-number"] = "0"; w.snapshot.Sequence != nil {
			header["sequence-number"] = asJSON(w.snapshot.Sequence)
		}
		columns = append(columns,
			number(517, "content", "int", func(*listing) int64 { return int64(iceberg.ManifestContentData) }),
			number(515, "sequence_number", "long", func(l *listing) int64 { return l.sequence }),
			number(516, "min_sequence_number", "long", func(l *listing) int64 { return l.minSequence }))
	}
	columns = append(columns, number(503, "added_snapshot_id", "long", func(l *listing) int64 { return l.snapshotID }))
	var rows []column[*listing]
	for i, status := range []iceberg.ManifestEntryStatus{iceberg.EntryStatusADDED, iceberg.EntryStatusEXISTING, iceberg.EntryStatusDELETED} {
		name := []string{"added", "existing", "deleted"}[i]
		columns = append(columns, since2(number(504+i, name+"_files_count", "int", func(l *listing) int64 { return l.files[status] })))
		rows = append(rows, since2(number(512+i, name+"_rows_count", "long", func(l *listing) int64 { return l.rows[status] })))
	}
	columns = append(append(columns, rows...), w.summaries(), null[*listing](519, "key_metadata", "bytes"))
	if formatVersion >= 3 {
		columns = append(columns, null[*listing](520, "first_row_id", "long"))
	}
	return encodeFile("manifest_file", header, columns, w.listings)
}

// A summary describes the values of one partition field in one manifest.
type summary struct {
	t               iceberg.Type
	hasNull, hasNaN bool
	lower, upper    scan.Value
}

func (w *listWriter) summaries() column[*listing] {
	flag := func(id int, name string, get func(summary) bool) column[summary] {
		return column[summary]{id, name, "boolean", func(out []byte, s summary) []byte { return append(out, scan.Binary(s.t, get(s))...) }}
	}
	bound := func(id int, name string, get func(summary) scan.Value) column[summary] {
		return column[summary]{id, name, []any{"null", "bytes"}, func(out []byte, s summary) []byte {
			if get(s) == nil {
				return append(out, absent)
			}
			return appendBytes(append(out, present), scan.Binary(s.t, get(s)))
		}}
	}
	columns := []column[summary]{
		flag(509, "contains_null", func(s summary) bool { return s.hasNull }),
		optional(flag(518, "contains_nan", func(s summary) bool { return s.hasNaN })),
		bound(510, "lower_bound", func(s summary) scan.Value { return s.lower }),
		bound(511, "upper_bound", func(s summary) scan.Value { return s.upper }),
	}
	return optional(column[*listing]{507, "partitions", arraySchema(508, recordSchema("r508", columns)), func(out []byte, l *listing) []byte {
		return appendArray(out, w.ver.masked.Spec(l.specID).Fields, func(out []byte, field scan.PartitionField) []byte {
			return writeRecord(out, columns, summarize(w.ver.source.PartitionType(field), field.ID, l.entries))
		})
	}})
}

func summarize(t iceberg.Type, fieldID int, entries []entry) summary {
	s := summary{t: t}
	for _, e := range entries {
		value := e.Data.Partition[fieldID]
		if _, ordered := scan.Compare(value, value); !ordered {
			s.hasNull, s.hasNaN = s.hasNull || value == nil, s.hasNaN || value != nil
			continue
		}
		if order, ok := scan.Compare(value, s.lower); !ok || order < 0 {
			s.lower = value
		}
		if order, ok := scan.Compare(value, s.upper); !ok || order > 0 {
			s.upper = value
		}
	}
	return s
}
