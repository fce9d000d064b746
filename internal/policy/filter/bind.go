package filter

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// ErrNoAttribute is the fault of a filter that finds all its columns, and lacks an attribute.
var ErrNoAttribute = errors.New("the caller has no attribute")

// Bind returns the expression that is true of exactly the rows that SQL would keep.
// Every comparison states what it does with null and NaN, so the result does not rest on
// how a reader treats them. field resolves a column. Errors may be shown to the caller:
// they hold no value from the filter or from an attribute.
func (f *Filter) Bind(field func(Column) (*model.Field, error), attributes map[string][]string) (*model.Expr, error) {
	fields := make(map[Column]*model.Field, len(f.columns))
	for _, c := range f.columns {
		var err error
		if fields[c], err = field(c); err != nil {
			return nil, err
		}
		if err := checkFilterable(fields[c]); err != nil {
			return nil, err
		}
	}
	return binder{fields, attributes}.bind(f.root)
}

type binder struct {
	fields     map[Column]*model.Field
	attributes map[string][]string
}

func (b binder) bind(n *node) (*model.Expr, error) {
	if n.children != nil {
		// Every branch is bound, so that what is missing is refused even where it would not matter.
		children := make([]*model.Expr, len(n.children))
		for i, child := range n.children {
			var err error
			if children[i], err = b.bind(child); err != nil {
				return nil, err
			}
		}
		return join(n.op, children), nil
	}
	values, err := b.expand(n.values, n.op == model.In || n.op == model.NotIn)
	if err != nil {
		return nil, err
	}
	if n.subject.kind != column {
		subject, err := b.expand([]operand{n.subject}, false)
		if err != nil {
			return nil, err
		}
		return evaluate(n.op, subject[0], values)
	}
	return tester{b.fields[n.subject.column]}.test(n.op, values)
}

// expand puts each attribute's values in its place.
func (b binder) expand(operands []operand, list bool) ([]operand, error) {
	var values []operand
	for _, o := range operands {
		if o.kind != attribute {
			values = append(values, o)
			continue
		}
		held, ok := b.attributes[o.attribute]
		switch {
		case !ok:
			return nil, fmt.Errorf("%w %q", ErrNoAttribute, o.attribute)
		case !list && len(held) != 1:
			return nil, fmt.Errorf("the attribute %q has %d values where one is needed", o.attribute, len(held))
		}
		for _, value := range held {
			values = append(values, operand{kind: text, text: value, attribute: o.attribute})
		}
	}
	return values, nil
}

func checkFilterable(field *model.Field) error {
	if field.Type == "struct" || field.Type == "list" || field.Type == "map" {
		return fmt.Errorf("the column %q is a %s, which a filter cannot test", field.Path, field.Type)
	}
	for f := field; f != nil; f = f.Parent {
		if f.Role != model.StructField {
			return fmt.Errorf("the column %q is inside a list or a map, where a filter cannot test it", field.Path)
		}
	}
	return nil
}

func (o operand) describe() string {
	if o.attribute != "" {
		return fmt.Sprintf("the attribute %q", o.attribute)
	}
	return fmt.Sprintf("the value at %d:%d of the filter", o.pos.Line, o.pos.Column)
}

// evaluate settles a test that has no column, such as 'admin' IN :roles.
func evaluate(op model.Operator, subject operand, values []operand) (*model.Expr, error) {
	all, some := subject.kind != null, false
	for _, v := range values {
		holds := false
		if subject.kind != null && v.kind != null {
			var ok bool
			if holds, ok = holdsBetween(op, subject, v); !ok {
				return nil, fmt.Errorf("%s cannot be compared with %s", subject.describe(), v.describe())
			}
		}
		all, some = all && holds, some || holds
	}
	return constant(some && op == model.In || all && op != model.In), nil
}

func holdsBetween(op model.Operator, a, b operand) (holds, ok bool) {
	if op == model.StartsWith || op == model.NotStartsWith {
		return strings.HasPrefix(a.text, b.text) == (op == model.StartsWith), a.kind == text && b.kind == text
	}
	a, b = a.as(b.kind), b.as(a.kind)
	if a.kind != b.kind {
		return false, false
	}
	order := strings.Compare(a.text, b.text)
	if a.amount != nil {
		order = a.amount.Cmp(b.amount)
	}
	switch op {
	case model.Eq, model.In:
		return order == 0, true
	case model.Lt:
		return order < 0, true
	case model.LtEq:
		return order <= 0, true
	case model.Gt:
		return order > 0, true
	case model.GtEq:
		return order >= 0, true
	}
	return order != 0, true
}

// as reads text as another kind of value, if it is one.
func (o operand) as(kind operandKind) operand {
	if o.kind != text {
		return o
	}
	switch lower := strings.ToLower(o.text); kind {
	case boolean:
		if lower == "true" || lower == "false" {
			o.kind, o.text = boolean, lower
		}
	case number, instant, timeOfDay:
		if o.amount = (steps{kind: kind, zoned: true}).read(o.text); o.amount != nil {
			o.kind = kind
		}
	}
	return o
}

// A tester builds the tests of one field.
type tester struct{ *model.Field }

func (t tester) expr(op model.Operator, values ...iceberg.Literal) *model.Expr {
	return &model.Expr{Op: op, FieldID: t.ID, Type: t.Type, Values: values}
}

func (t tester) floats() bool { return t.Type == "float" || t.Type == "double" }

// guard makes e false of null, and gives it the stated result for NaN.
func (t tester) guard(e *model.Expr, ofNaN bool) *model.Expr {
	switch {
	case t.floats() && ofNaN:
		e = Or(t.expr(model.IsNaN), e)
	case t.floats():
		e = And(t.expr(model.NotNaN), e)
	}
	return And(t.expr(model.NotNull), e)
}

func (t tester) test(op model.Operator, values []operand) (*model.Expr, error) {
	switch op {
	case model.IsNull, model.NotNull:
		return t.expr(op), nil
	case model.IsNaN, model.NotNaN:
		if !t.floats() {
			return nil, fmt.Errorf("isnan needs a float or a double, and the column %q is of type %s", t.Path, t.Type)
		}
		return t.guard(constant(op == model.NotNaN), op == model.IsNaN), nil
	case model.StartsWith, model.NotStartsWith:
		if t.Type != "string" {
			return nil, fmt.Errorf("only text has a prefix, and the column %q is of type %s", t.Path, t.Type)
		}
	case model.Lt, model.LtEq, model.Gt, model.GtEq:
		if t.Type == "uuid" {
			return nil, fmt.Errorf("the column %q is a uuid, and engines disagree on how those sort", t.Path)
		}
	}
	places := make([]place, 0, len(values))
	for _, v := range values {
		if v.kind == null {
			continue
		}
		p, ok := locate(t.Type, v)
		if !ok {
			return nil, fmt.Errorf("%s does not fit the column %q, of type %s", v.describe(), t.Path, t.Type)
		}
		places = append(places, p)
	}
	if len(places) < len(values) && op != model.In {
		return constant(false), nil
	}
	switch op {
	case model.Eq, model.NotEq, model.In, model.NotIn:
		return t.membership(op, places), nil
	case model.StartsWith, model.NotStartsWith:
		return t.guard(t.expr(op, places[0].exact), false), nil
	}
	return t.order(op, places[0]), nil
}

func (t tester) membership(op model.Operator, places []place) *model.Expr {
	wanted := op == model.Eq || op == model.In
	var members []iceberg.Literal
	var tests []*model.Expr
	nan := false
	for _, p := range places {
		switch f, isFloat := floatOf(p.exact); {
		case p.exact == nil:
		case isFloat && math.IsNaN(f):
			nan = true
		case isFloat && math.IsInf(f, 1):
			tests = append(tests, t.bound(negateIf(!wanted, model.GtEq), p.exact))
		case isFloat && math.IsInf(f, -1):
			tests = append(tests, t.bound(negateIf(!wanted, model.LtEq), p.exact))
		case isFloat && f == 0:
			members = append(members, t.float(math.Copysign(0, -1)), t.float(0))
		default:
			members = append(members, p.exact)
		}
	}
	// Sorted, so that callers with the same values share masked files.
	switch members = sortedSet(t.Type, members); {
	case len(members) == 1 && (op == model.Eq || op == model.NotEq):
		tests = append(tests, t.expr(op, members...))
	case len(members) > 0:
		tests = append(tests, t.expr(negateIf(!wanted, model.In), members...))
	}
	return t.guard(join(negateIf(!wanted, model.Or), tests), nan == wanted)
}

// order compares with SQL's order, in which NaN equals itself and is above all else.
func (t tester) order(op model.Operator, p place) *model.Expr {
	above := op == model.Gt || op == model.GtEq
	f, isFloat := floatOf(p.exact)
	switch {
	case isFloat && math.IsNaN(f):
		return t.guard(constant(!above), op == model.LtEq || op == model.GtEq)
	case p.exact != nil:
		return t.guard(t.bound(op, p.exact), above)
	case p.floor == nil:
		return t.guard(constant(above), above)
	}
	return t.guard(t.bound(negateIf(above, model.LtEq), p.floor), above)
}

// bound compares a value that is not null or NaN. It avoids infinity, which JSON lacks,
// and picks the zero that gives SQL's result whether or not a reader sorts -0 below 0.
func (t tester) bound(op model.Operator, v iceberg.Literal) *model.Expr {
	f, isFloat := floatOf(v)
	greatest := math.MaxFloat64
	if t.Type == "float" {
		greatest = math.MaxFloat32
	}
	splitsBelow := op == model.Lt || op == model.GtEq
	above := op == model.Gt || op == model.GtEq
	switch {
	case !isFloat:
	case math.IsInf(f, 1) && splitsBelow:
		return t.expr(negateIf(above, model.LtEq), t.float(greatest))
	case math.IsInf(f, -1) && !splitsBelow:
		return t.expr(negateIf(above, model.Lt), t.float(-greatest))
	case math.IsInf(f, 0):
		return constant(above == (f < 0))
	case f == 0 && splitsBelow:
		v = t.float(math.Copysign(0, -1))
	case f == 0:
		v = t.float(0)
	}
	return t.expr(op, v)
}

func (t tester) float(f float64) iceberg.Literal {
	if t.Type == "float" {
		return iceberg.Float32Literal(f)
	}
	return iceberg.Float64Literal(f)
}

func floatOf(l iceberg.Literal) (float64, bool) {
	switch l := l.(type) {
	case iceberg.Float32Literal:
		return float64(l), true
	case iceberg.Float64Literal:
		return float64(l), true
	}
	return 0, false
}

// sortedSet orders literals by their text, which keeps the two zeros apart.
func sortedSet(typ string, literals []iceberg.Literal) []iceberg.Literal {
	byText := make(map[string]iceberg.Literal, len(literals))
	texts := make([]string, 0, len(literals))
	for _, l := range literals {
		s, _ := literalText(typ, l)
		if byText[s] == nil {
			byText[s], texts = l, append(texts, s)
		}
	}
	slices.Sort(texts)
	for i, s := range texts {
		literals[i] = byText[s]
	}
	return literals[:len(texts)]
}

func constant(value bool) *model.Expr {
	if value {
		return &model.Expr{Op: model.True}
	}
	return &model.Expr{Op: model.False}
}

// And joins expressions, flattened and with constants folded. It ignores nil ones.
func And(operands ...*model.Expr) *model.Expr { return join(model.And, operands) }

// Or is like [And].
func Or(operands ...*model.Expr) *model.Expr { return join(model.Or, operands) }

func join(op model.Operator, operands []*model.Expr) *model.Expr {
	var children []*model.Expr
	for _, e := range operands {
		switch {
		case e == nil:
		case e.Op == model.True || e.Op == model.False:
			if (e.Op == model.True) == (op == model.Or) {
				return e
			}
		case e.Op == op:
			children = append(children, e.Children...)
		default:
			children = append(children, e)
		}
	}
	switch len(children) {
	case 0:
		return constant(op == model.And)
	case 1:
		return children[0]
	}
	return &model.Expr{Op: op, Children: children}
}
