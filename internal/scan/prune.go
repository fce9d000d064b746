package scan

import (
	"math"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// A span is what is known of the values of a column, or of a transform of it. The zero
// span knows nothing.
type span struct {
	lower, upper              Value
	noNulls, allNulls, noNaNs bool
	// transform is nil if the span is of the column itself.
	transform iceberg.Transform
}

func isFloat(t iceberg.Type) bool {
	return t != nil && (t.Equals(iceberg.Float32Type{}) || t.Equals(iceberg.Float64Type{}))
}

func (f *File) span(id int, t iceberg.Type) span {
	nulls, nullsKnown := f.NullCounts[id]
	nans, nansKnown := f.NaNCounts[id]
	return span{
		lower: decodeBound(t, f.LowerBounds[id]), upper: decodeBound(t, f.UpperBounds[id]),
		noNulls: nullsKnown && nulls == 0, allNulls: nulls > 0 && nulls == f.ValueCounts[id],
		noNaNs: !isFloat(t) || nansKnown && nans == 0,
	}
}

// MayMatch reports whether a file could hold a row for which filter is true. A nil
// expression, at any depth, is one about which nothing is known.
func (m *Metadata) MayMatch(filter *model.Expr, f *File) bool {
	return m.mayMatch(filter, false, func(id int, t iceberg.Type) []span {
		spans := []span{f.span(id, t)}
		for _, field := range m.Spec(f.SpecID).Fields {
			if value, known := f.Partition[field.ID]; known && field.SourceID == id {
				number, float := value.(float64)
				spans = field.addSpan(spans, span{
					lower: value, upper: value, noNulls: value != nil, allNulls: value == nil, noNaNs: !float || !math.IsNaN(number),
				})
			}
		}
		return spans
	})
}

func (m *Metadata) manifestMayMatch(filter *model.Expr, manifest iceberg.ManifestFile) bool {
	spec, summaries := m.Spec(int(manifest.PartitionSpecID())), manifest.Partitions()
	if spec == nil || len(summaries) != len(spec.Fields) {
		return true
	}
	return m.mayMatch(filter, false, func(id int, _ iceberg.Type) (spans []span) {
		for i, field := range spec.Fields {
			if summary := summaries[i]; field.SourceID == id && summary.LowerBound != nil && summary.UpperBound != nil {
				t := m.PartitionType(field)
				spans = field.addSpan(spans, span{
					lower: decodeBound(t, *summary.LowerBound), upper: decodeBound(t, *summary.UpperBound),
					noNulls: !summary.ContainsNull, noNaNs: !isFloat(t) || summary.ContainsNaN != nil && !*summary.ContainsNaN,
				})
			}
		}
		return spans
	})
}

func (f PartitionField) addSpan(spans []span, s span) []span {
	if f.Transform != "identity" {
		if s.transform = f.transform(); s.transform == nil || f.Transform == "void" {
			return spans
		}
	}
	return append(spans, s)
}

func (m *Metadata) mayMatch(e *model.Expr, negated bool, spansOf func(int, iceberg.Type) []span) bool {
	if e == nil {
		return true
	}
	switch e.Op {
	case model.True, model.False:
		return (e.Op == model.True) != negated
	case model.Not:
		return m.mayMatch(e.Children[0], !negated, spansOf)
	case model.And, model.Or:
		either := (e.Op == model.Or) != negated
		for _, child := range e.Children {
			if m.mayMatch(child, negated, spansOf) == either {
				return either
			}
		}
		return !either
	}
	for _, s := range spansOf(e.FieldID, m.Union.Primitive(e.FieldID)) {
		if !s.admits(e.Op, negated, e.Values) {
			return false
		}
	}
	return true
}

// opposite returns the operator that is true where op is false, nulls and NaNs aside.
func opposite(op model.Operator) model.Operator {
	for _, pair := range [][2]model.Operator{
		{model.IsNull, model.NotNull}, {model.IsNaN, model.NotNaN}, {model.Eq, model.NotEq}, {model.In, model.NotIn},
		{model.Lt, model.GtEq}, {model.Gt, model.LtEq}, {model.StartsWith, model.NotStartsWith},
	} {
		if i := slices.Index(pair[:], op); i >= 0 {
			return pair[1-i]
		}
	}
	return ""
}

// admits reports whether some value in the span could satisfy a predicate.
func (s span) admits(op model.Operator, negated bool, literals []iceberg.Literal) bool {
	if negated {
		op = opposite(op)
	}
	switch op {
	case model.IsNull:
		return !s.noNulls
	case model.NotNull:
		return !s.allNulls
	case model.IsNaN:
		return !s.noNaNs
	case model.NotEq, model.NotIn:
		order, ok := Compare(s.lower, s.upper)
		single := ok && order == 0 && s.transform == nil && s.noNulls && s.noNaNs
		return !single || !slices.ContainsFunc(literals, func(literal iceberg.Literal) bool {
			order, ok := Compare(s.lower, s.project(literal))
			return ok && order == 0
		})
	case model.Lt, model.LtEq, model.Gt, model.GtEq:
		// A negated comparison is true of null, and engines differ on where NaN sorts.
		if !s.noNaNs || negated && !s.noNulls {
			return true
		}
	case model.Eq, model.In, model.StartsWith:
	default:
		return true
	}
	return !s.allNulls && slices.ContainsFunc(literals, func(literal iceberg.Literal) bool { return s.reaches(op, s.project(literal)) })
}

// project returns what the span's transform makes of a literal, or nil if it is unsure.
func (s span) project(literal iceberg.Literal) Value {
	if s.transform != nil {
		result := s.transform.Apply(iceberg.Optional[iceberg.Literal]{Valid: true, Val: literal})
		if !result.Valid {
			return nil
		}
		literal = result.Val
	}
	value, _ := valueOf(literal)
	if _, byTime := s.transform.(iceberg.TimeTransform); byTime && less(value, int64(0)) {
		return nil // early writers put times before 1970 in the next partition
	}
	return value
}

func (s span) reaches(op model.Operator, v Value) bool {
	if op != model.Eq && op != model.In && s.transform != nil && !s.transform.PreservesOrder() {
		return true
	}
	switch op {
	case model.Lt, model.LtEq:
		order, ok := Compare(s.lower, v)
		return !ok || order < 0 || order == 0 && (op == model.LtEq || s.transform != nil)
	case model.Gt, model.GtEq:
		order, ok := Compare(s.upper, v)
		return !ok || order > 0 || order == 0 && (op == model.GtEq || s.transform != nil)
	case model.StartsWith:
		prefix, _ := v.(string)
		if lower, ok := s.lower.(string); ok {
			s.lower = lower[:min(len(lower), len(prefix))]
		}
	}
	return !less(v, s.lower) && !less(s.upper, v)
}
