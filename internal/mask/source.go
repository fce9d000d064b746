package mask

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

const (
	magic          = "PAR1"
	encryptedMagic = "PARE"

	smallFile    = 1 << 20 // read whole, to spare an object store many requests
	tailGuess    = 64 << 10
	maxFooter    = 64 << 20
	maxNesting   = 100
	maxGroupRows = 1 << 28
)

// A sourceFile is a Parquet file whose footer has been read and checked.
type sourceFile struct {
	io.ReaderAt
	groups  []rowGroup
	root    *node
	columns []*node
	hasIDs  bool
}

// A node is a group or a column in the schema of a source file.
type node struct {
	*schemaElement
	children           []*node
	optional, repeated bool
	// def and rep are the levels of an entry in which the node is present.
	def, rep uint8
	// column is the node's index among the columns, or that of the first column in it.
	column int
}

func (n *node) isGroup() bool { return len(n.children) > 0 }

func openSource(src Source) (*sourceFile, error) {
	size := src.Size()
	if size < 12 {
		return nil, corrupt("it is too short to be Parquet")
	}
	f := &sourceFile{ReaderAt: src}
	tail := make([]byte, tailLength(size))
	if err := readAt(src, tail, size-int64(len(tail))); err != nil {
		return nil, err
	}
	if int64(len(tail)) == size {
		f.ReaderAt = bytes.NewReader(tail)
	}
	switch string(tail[len(tail)-4:]) {
	case magic:
	case encryptedMagic:
		return nil, cannotMask("it is encrypted")
	default:
		return nil, corrupt("it does not end as Parquet does; it may be cut short, encrypted or in another format")
	}
	tail, length := tail[:len(tail)-8], int64(binary.LittleEndian.Uint32(tail[len(tail)-8:]))
	start := size - 8 - length
	if start < int64(len(magic)) {
		return nil, corrupt("its footer is longer than the file")
	}
	if length > maxFooter {
		return nil, cannotMask("its footer is over %d MiB", maxFooter>>20)
	}
	if length > int64(len(tail)) {
		tail = make([]byte, length)
		if err := readAt(src, tail, start); err != nil {
			return nil, err
		}
	}
	var footer fileMetadata
	if _, ok := unmarshal(tail[int64(len(tail))-length:], &footer); !ok {
		return nil, corrupt("its footer cannot be decoded")
	}
	if footer.Encryption.Valid {
		return nil, cannotMask("it is encrypted")
	}
	root, rest, err := f.parseNode(footer.Schema, nil, 0)
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 || !root.isGroup() {
		return nil, corrupt("its schema is not one tree of columns")
	}
	f.root = root
	return f, f.checkGroups(&footer, start)
}

func tailLength(size int64) int64 {
	if size <= smallFile {
		return size
	}
	return tailGuess
}

func readAt(src io.ReaderAt, into []byte, offset int64) error {
	n, err := src.ReadAt(into, offset)
	switch {
	case n == len(into):
		return nil
	case err == nil || err == io.EOF: //nolint:errorlint // ReaderAt gives io.EOF itself
		return corrupt("it is shorter than its stated size")
	}
	return fmt.Errorf("reading the source file: %w", err)
}

// parseNode reads one subtree from a schema in depth-first order. Groups with no
// column in them are left out.
func (f *sourceFile) parseNode(elements []schemaElement, parent *node, depth int) (*node, []schemaElement, error) {
	if len(elements) == 0 {
		return nil, nil, corrupt("its schema ends early")
	}
	if depth > maxNesting {
		return nil, nil, cannotMask("its schema is nested more than %d deep", maxNesting)
	}
	n, rest := &node{schemaElement: &elements[0], column: len(f.columns)}, elements[1:]
	if parent != nil {
		f.hasIDs = f.hasIDs || n.FieldID.Valid
		n.def, n.rep = parent.def, parent.rep
		switch n.Repetition.V {
		case format.Required:
		case format.Optional:
			n.optional, n.def = true, n.def+1
		case format.Repeated:
			n.repeated, n.def, n.rep = true, n.def+1, n.rep+1
		default:
			return nil, nil, corrupt("a field is neither required, optional nor repeated")
		}
		if n.Type.Valid && n.NumChildren.V == 0 {
			if !validPhysical(n.schemaElement) {
				return nil, nil, corrupt("a column has no valid physical type")
			}
			f.columns = append(f.columns, n)
		}
	}
	for range n.NumChildren.V {
		before := len(f.columns)
		child, after, err := f.parseNode(rest, n, depth+1)
		if err != nil {
			return nil, nil, err
		}
		if rest = after; len(f.columns) > before {
			n.children = append(n.children, child)
		}
	}
	if parent != nil && !n.isGroup() && n.NumChildren.V != 0 && n.Type.Valid {
		return nil, nil, corrupt("a field is both a column and a group")
	}
	return n, rest, nil
}

func validPhysical(e *schemaElement) bool {
	if e.Type.V == format.FixedLenByteArray {
		return e.TypeLength.V > 0 && e.TypeLength.V <= maxBatchBytes
	}
	return e.Type.V >= format.Boolean && e.Type.V <= format.ByteArray
}

// checkGroups keeps the row groups that have rows. It refuses chunks that overlap,
// since copying one could carry along the bytes of a masked one.
func (f *sourceFile) checkGroups(footer *fileMetadata, dataEnd int64) error {
	var (
		spans [][2]int64
		rows  int64
	)
	for _, group := range footer.RowGroups {
		switch {
		case group.NumRows == 0:
			continue
		case group.NumRows < 0 || len(group.Columns) != len(f.columns):
			return corrupt("a row group does not fit the schema")
		case group.NumRows > maxGroupRows:
			return cannotMask("a row group has over %d rows", maxGroupRows)
		}
		for i, column := range f.columns {
			if group.Columns[i].FilePath != "" {
				return cannotMask("it keeps a column in another file")
			}
			chunk := &group.Columns[i].Metadata
			start := chunk.start()
			switch {
			case start < int64(len(magic)) || chunk.CompressedSize <= 0 || chunk.CompressedSize > dataEnd-start:
				return corrupt("a column chunk lies outside the file")
			case chunk.Type != column.Type.V || len(chunk.Path) == 0 || chunk.Path[len(chunk.Path)-1] != column.Name:
				return corrupt("a column chunk does not fit the schema")
			case chunk.NumValues < group.NumRows || column.rep == 0 && chunk.NumValues != group.NumRows:
				return corrupt("a column chunk and its row group differ in length")
			}
			spans = append(spans, [2]int64{start, start + chunk.CompressedSize})
		}
		rows += group.NumRows
		f.groups = append(f.groups, group)
	}
	if rows != footer.NumRows {
		return corrupt("its row groups do not add up to its rows")
	}
	slices.SortFunc(spans, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
	for i := 1; i < len(spans); i++ {
		if spans[i][0] < spans[i-1][1] {
			return corrupt("two column chunks overlap")
		}
	}
	return nil
}

// start is the offset of the chunk's first page.
func (c *chunkMetadata) start() int64 {
	if c.DictionaryOffset > 0 && c.DictionaryOffset < c.DataOffset {
		return c.DictionaryOffset
	}
	return c.DataOffset
}

func (c *chunkMetadata) hasDictionary() bool {
	return c.DictionaryOffset > 0 || slices.ContainsFunc(c.Encodings, isDictionary)
}

func isDictionary(e format.Encoding) bool {
	return e == format.PlainDictionary || e == format.RLEDictionary //nolint:staticcheck // Java still writes it
}
