// Package mask turns one Parquet data file into a masked one that holds nothing raw.
//
// A rewrite applies deletes, then the row filter on raw values, then the masks. It
// works on column chunks, not on records: a chunk that nothing changes is copied
// page by page, and any other is decoded with its levels and encoded again. The
// output is built by allow-list. Its schema comes from the table's, and its footer
// is new, so unknown columns, key-values, bloom filters and page indexes stay behind.
//
// No error quotes a value from a file. Those that a caller may see are *model.Error.
package mask

import (
	"io"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// Version is part of a rewrite's identity. It changes whenever the same job would
// give other rows, or an output of an earlier version should no longer be served.
const Version = 1

// A Source is a file to read. ReadAt is called from several goroutines at once.
type Source interface {
	io.ReaderAt
	Size() int64
}

// A Job describes the rewrite of one data file.
type Job struct {
	Source Source
	// Schema is the union of the table's schemas, with each field in its newest type.
	// Names may repeat. Columns of the file that it lacks are dropped.
	Schema *iceberg.Schema
	// NameMapping gives ids to the columns of a file that has none.
	NameMapping iceberg.NameMapping
	// Constants are the file's identity partition values by source field id, with nil
	// for null. They and initial defaults stand in for columns that the file lacks,
	// and are written out, so a reader of the output needs neither.
	Constants    map[int]iceberg.Literal
	Deletes      Deletes
	Restrictions model.Restrictions
	// Salt serves sha-256-query-local, and HashKey serves keyed-hash. Each must have
	// at least 16 bytes if its action is used.
	Salt, HashKey []byte
}

// Deletes are the row-level deletes that apply to one data file. Jobs that run at
// the same time may share their parts.
type Deletes struct {
	Positions []*Positions
	Equality  []*EqualityDeletes
}

// A Result describes the output, and says nothing of the source.
type Result struct {
	// Rows is 0 if no row was left. The output is then of no use.
	Rows int64
	// Size is the number of bytes written.
	Size         int64
	SplitOffsets []int64
	// The metrics of a manifest entry, by field id. Bounds are in Iceberg's binary
	// form of the type in Job.Schema. A field is left out of a map where its figure is not known.
	ColumnSizes, ValueCounts, NullCounts, NaNCounts map[int]int64
	LowerBounds, UpperBounds                        map[int][]byte
}
