package mask

import (
	"bytes"
	"context"
	"math/bits"
	"slices"

	"github.com/bergway/bergway/internal/model"
)

// A selector finds the rows that deletes and the filter leave.
type selector struct {
	scan    *scan
	filter  predicate
	deletes Deletes
}

// newSelector returns nil if no row can be left out.
func newSelector(file *sourceFile, job *Job) (*selector, error) {
	filter := job.Restrictions.Filter
	if filter == nil && len(job.Deletes.Positions) == 0 && len(job.Deletes.Equality) == 0 {
		return nil, nil
	}
	ids := fieldsOf(filter, nil)
	for _, deletes := range job.Deletes.Equality {
		ids = append(ids, deletes.fieldIDs...)
	}
	scan, err := newScan(file, job.Schema, job.NameMapping, job.Constants, ids)
	if err != nil {
		return nil, err
	}
	for _, deletes := range job.Deletes.Equality {
		for i, id := range deletes.fieldIDs {
			if deletes.forms[i] != scan.leaf(id).form {
				return nil, cannotMask("its equality deletes were read under another type of the field %d", id)
			}
		}
	}
	s := &selector{scan: scan, deletes: Deletes{Positions: job.Deletes.Positions, Equality: mergeSmall(job.Deletes.Equality)}}
	if filter != nil {
		s.filter, err = compile(filter, scan)
	}
	return s, err
}

// rows returns those that are left of a group that starts at a position, and how many.
func (s *selector) rows(ctx context.Context, group *rowGroup, position int64, ws *workspaces) (rowSet, int64, error) {
	keep := make(rowSet, (group.NumRows+63)/64)
	passes := make([]bool, batchEntries)
	err := s.scan.each(ctx, group, ws, func(first, n int, rows columns) error {
		if passes = passes[:n]; s.filter != nil {
			s.filter(rows, passes)
		} else {
			fill(passes, true)
		}
		removeEqual(s.deletes.Equality, rows, passes)
		for i, pass := range passes {
			row := uint(first + i)
			keep[row/64] |= uint64(oneIf(pass)) << (row % 64)
		}
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	for _, positions := range s.deletes.Positions {
		positions.removeFrom(keep, position, group.NumRows)
	}
	var count int64
	for _, word := range keep {
		count += int64(bits.OnesCount64(word))
	}
	if count == group.NumRows {
		keep = nil
	}
	return keep, count, nil
}

func fieldsOf(e *model.Expr, ids []int) []int {
	if e == nil {
		return ids
	}
	switch e.Op {
	case model.True, model.False, model.And, model.Or, model.Not:
		for _, child := range e.Children {
			ids = fieldsOf(child, ids)
		}
		return ids
	}
	return append(ids, e.FieldID)
}

// A predicate sets out to its result for each row. It is for one goroutine.
type predicate func(rows columns, out []bool)

func compile(e *model.Expr, s *scan) (predicate, error) {
	switch e.Op {
	case model.True, model.False:
		return func(_ columns, out []bool) { fill(out, e.Op == model.True) }, nil
	case model.And, model.Or, model.Not:
		return compileLogic(e, s)
	}
	l := s.leaf(e.FieldID)
	test, negated, err := compileTest(e, l.form)
	if err != nil {
		return nil, inColumn(l.name, err)
	}
	return func(rows columns, out []bool) {
		for i, value := range rows[l.id] {
			out[i] = (value != nil && test(value)) != negated
		}
	}, nil
}

func compileLogic(e *model.Expr, s *scan) (predicate, error) {
	if len(e.Children) == 0 || e.Op == model.Not && len(e.Children) > 1 {
		return nil, errBadFilter(e)
	}
	operands := make([]predicate, len(e.Children))
	for i, child := range e.Children {
		var err error
		if operands[i], err = compile(child, s); err != nil {
			return nil, err
		}
	}
	var other []bool
	and, not := oneIf(e.Op == model.And), e.Op == model.Not
	return func(rows columns, out []bool) {
		operands[0](rows, out)
		if not {
			for i := range out {
				out[i] = !out[i]
			}
		}
		for _, operand := range operands[1:] {
			other = resize(other, len(out))
			operand(rows, other)
			for i := range out {
				out[i] = oneIf(out[i])+oneIf(other[i]) > and
			}
		}
	}, nil
}

func errBadFilter(e *model.Expr) error {
	return cannotMask("the row filter has a %q that does not fit its operands", e.Op)
}

// compileTest returns a test of values that are not null. Null fails every test, and so
// passes those that are negated.
func compileTest(e *model.Expr, f form) (test func([]byte) bool, negated bool, err error) {
	literals := make([][]byte, len(e.Values))
	for i, literal := range e.Values {
		var ok bool
		if literals[i], ok = encodeValue(literal, f); !ok || f.isNaN(literals[i]) {
			return nil, false, errBadFilter(e)
		}
	}
	compare := f.order()
	switch e.Op {
	case model.IsNull, model.NotNull:
		return func([]byte) bool { return true }, e.Op == model.IsNull, nil
	case model.IsNaN, model.NotNaN:
		return f.isNaN, e.Op == model.NotNaN, nil
	case model.In, model.NotIn:
		slices.SortFunc(literals, compare)
		return func(v []byte) bool {
			_, found := slices.BinarySearchFunc(literals, v, compare)
			return found
		}, e.Op == model.NotIn, nil
	}
	if len(literals) != 1 {
		return nil, false, errBadFilter(e)
	}
	literal := literals[0]
	between := func(lowest, highest int) func([]byte) bool {
		if f.kind == kindFloat {
			return func(v []byte) bool { c := compare(v, literal); return c >= lowest && c <= highest && !f.isNaN(v) }
		}
		return func(v []byte) bool { return uint(compare(v, literal)-lowest) <= uint(highest-lowest) }
	}
	switch e.Op {
	case model.Eq, model.NotEq:
		return between(0, 0), e.Op == model.NotEq, nil
	case model.Lt:
		return between(-1, -1), false, nil
	case model.LtEq:
		return between(-1, 0), false, nil
	case model.Gt:
		return between(1, 1), false, nil
	case model.GtEq:
		return between(0, 1), false, nil
	case model.StartsWith, model.NotStartsWith:
		if f.kind >= kindString {
			return func(v []byte) bool { return bytes.HasPrefix(v, literal) }, e.Op == model.NotStartsWith, nil
		}
	}
	return nil, false, errBadFilter(e)
}
