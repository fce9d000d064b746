package mask

import (
	"context"
	"errors"
	"io"

	"github.com/apache/iceberg-go"
)

// A Rewriter runs jobs within one budget of memory and of cores.
type Rewriter struct{}

// NewRewriter returns a Rewriter whose jobs together hold about memoryBudget bytes.
func NewRewriter(memoryBudget int64) *Rewriter { return &Rewriter{} }

// Rewrite writes the masked file to w. After an error, what was written is of no use.
func (r *Rewriter) Rewrite(ctx context.Context, job Job, w io.Writer) (Result, error) {
	return Result{}, errors.ErrUnsupported
}

// Positions is a set of deleted row positions in one data file.
type Positions struct{}

// EqualityDeletes holds the rows of one equality delete file.
type EqualityDeletes struct{}

// ReadPositionDeletes reads a Parquet position delete file, by data file path.
func ReadPositionDeletes(ctx context.Context, file Source) (map[string]*Positions, error) {
	return nil, errors.ErrUnsupported
}

// ReadDeletionVector reads the blob at offset in a Puffin file.
func ReadDeletionVector(file Source, offset, length int64) (*Positions, error) {
	return nil, errors.ErrUnsupported
}

// ReadEqualityDeletes reads a Parquet equality delete file.
func ReadEqualityDeletes(ctx context.Context, file Source, schema *iceberg.Schema, mapping iceberg.NameMapping, fieldIDs []int) (*EqualityDeletes, error) {
	return nil, errors.ErrUnsupported
}
