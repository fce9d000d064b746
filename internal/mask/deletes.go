package mask

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/iceberg-go"
)

// Positions is a set of deleted row positions in one data file.
type Positions struct{ set roaring64.Bitmap }

// removeFrom takes the positions out of the n rows that begin at first.
func (p *Positions) removeFrom(keep rowSet, first, n int64) {
	if p == nil {
		return
	}
	deleted := p.set.Iterator()
	for deleted.AdvanceIfNeeded(uint64(first)); deleted.HasNext(); {
		row := deleted.Next() - uint64(first)
		if row >= uint64(n) {
			return
		}
		keep[row/64] &^= 1 << (row % 64)
	}
}

// ReadPositionDeletes reads a Parquet position delete file, by data file path.
func ReadPositionDeletes(ctx context.Context, file Source) (byPath map[string]*Positions, err error) {
	defer survive(&err)
	pathID, positionID := 2147483546, 2147483545
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: pathID, Name: "file_path", Type: iceberg.StringType{}, Required: true},
		iceberg.NestedField{ID: positionID, Name: "pos", Type: iceberg.Int64Type{}, Required: true})
	mapping := iceberg.NameMapping{{Names: []string{"file_path"}, FieldID: &pathID}, {Names: []string{"pos"}, FieldID: &positionID}}

	byPath = map[string]*Positions{}
	_, err = readDeleteFile(ctx, file, schema, mapping, []int{pathID, positionID}, func(_, _ int, rows columns) error {
		positions := rows[positionID]
		for i, path := range rows[pathID] {
			if path == nil || positions[i] == nil || readInteger(positions[i]) < 0 {
				return corrupt("a position delete lacks its path or its position")
			}
			deleted := byPath[string(path)]
			if deleted == nil {
				deleted = new(Positions)
				byPath[string(path)] = deleted
			}
			deleted.set.Add(uint64(readInteger(positions[i])))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return byPath, nil
}

func readDeleteFile(ctx context.Context, src Source, schema *iceberg.Schema, mapping iceberg.NameMapping, ids []int,
	visit func(first, n int, rows columns) error,
) (*scan, error) {
	file, err := openSource(src)
	if err != nil {
		return nil, err
	}
	s, err := newScan(file, schema, mapping, nil, ids)
	if err != nil {
		return nil, err
	}
	for _, l := range s.leaves {
		if l.source == nil {
			return nil, inColumn(l.name, corrupt("a delete file lacks a column that it deletes by"))
		}
	}
	ws := newWorkspaces(len(ids), readWindow)
	for i := range file.groups {
		if err := s.each(ctx, &file.groups[i], ws, visit); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// ReadDeletionVector reads the blob at offset in a Puffin file.
func ReadDeletionVector(file Source, offset, length int64) (positions *Positions, err error) {
	defer survive(&err)
	// A length, this magic, a 64-bit Roaring bitmap, and a checksum of those two.
	const vectorMagic, framing = "\xD1\xD3\x39\x64", 12
	if offset < 0 || length < framing+8 || length > file.Size()-offset {
		return nil, corrupt("a deletion vector lies outside its file")
	}
	if length > maxPage {
		return nil, cannotMask("a deletion vector is over %d MiB", maxPage>>20)
	}
	blob := make([]byte, length)
	if err := readAt(file, blob, offset); err != nil {
		return nil, err
	}
	body := blob[4 : length-4]
	bitmap, ok := bytes.CutPrefix(body, []byte(vectorMagic))
	if !ok || int64(binary.BigEndian.Uint32(blob)) != int64(len(body)) || binary.BigEndian.Uint32(blob[length-4:]) != crc32.ChecksumIEEE(body) {
		return nil, corrupt("a deletion vector fails its checksum")
	}
	positions = new(Positions)
	// The decoder allocates for as many parts as the bitmap claims.
	if binary.LittleEndian.Uint64(bitmap) > uint64(len(bitmap))/8 || positions.set.UnmarshalBinary(bitmap) != nil {
		return nil, corrupt("a deletion vector cannot be decoded")
	}
	return positions, nil
}

// EqualityDeletes holds the rows of one equality delete file.
type EqualityDeletes struct {
	fieldIDs []int
	forms    []form
	keys     map[string]struct{}
}

// ReadEqualityDeletes reads a Parquet equality delete file that deletes by fieldIDs.
// The result serves jobs whose schema gives those fields the same types.
func ReadEqualityDeletes(ctx context.Context, file Source, schema *iceberg.Schema, mapping iceberg.NameMapping, fieldIDs []int) (deletes *EqualityDeletes, err error) {
	defer survive(&err)
	if len(fieldIDs) == 0 {
		return nil, corrupt("an equality delete file names no fields")
	}
	deletes = &EqualityDeletes{fieldIDs: slices.Sorted(slices.Values(fieldIDs)), keys: map[string]struct{}{}}
	var key []byte
	s, err := readDeleteFile(ctx, file, schema, mapping, fieldIDs, func(_, n int, rows columns) error {
		fields := rows.of(deletes.fieldIDs)
		for i := range n {
			key = appendKey(key[:0], fields, i)
			deletes.keys[string(key)] = struct{}{}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, id := range deletes.fieldIDs {
		deletes.forms = append(deletes.forms, s.leaf(id).form)
	}
	return deletes, nil
}

// mergeSmall joins the small sets that delete by the same fields. A streaming writer
// leaves hundreds of them, and each costs a look-up for every row.
func mergeSmall(all []*EqualityDeletes) []*EqualityDeletes {
	const small = 16 << 10
	var large, merged []*EqualityDeletes
	for _, deletes := range all {
		if len(deletes.keys) > small {
			large = append(large, deletes)
			continue
		}
		i := slices.IndexFunc(merged, func(m *EqualityDeletes) bool { return slices.Equal(m.fieldIDs, deletes.fieldIDs) })
		if i < 0 {
			i, merged = len(merged), append(merged, &EqualityDeletes{fieldIDs: deletes.fieldIDs, keys: map[string]struct{}{}})
		}
		maps.Copy(merged[i].keys, deletes.keys)
	}
	return append(large, merged...)
}

func (c columns) of(ids []int) [][][]byte {
	fields := make([][][]byte, len(ids))
	for i, id := range ids {
		fields[i] = c[id]
	}
	return fields
}

// appendKey encodes a row so that equal keys mean equal rows. Null equals null.
func appendKey(key []byte, fields [][][]byte, row int) []byte {
	for _, field := range fields {
		value := field[row]
		key = append(binary.AppendUvarint(key, uint64(len(value)+oneIf(value != nil))), value...)
	}
	return key
}

// removeEqual clears passes for the rows that are deleted.
func removeEqual(all []*EqualityDeletes, rows columns, passes []bool) {
	var key []byte
	for _, deletes := range all {
		fields := rows.of(deletes.fieldIDs)
		for i, pass := range passes {
			if pass {
				key = appendKey(key[:0], fields, i)
				_, deleted := deletes.keys[string(key)]
				passes[i] = !deleted
			}
		}
	}
}
