// Package filter turns SQL predicates into the protocol's expressions, and reads and
// writes those as JSON. [Parse] checks what can be checked without a table, and
// [Filter.Bind] gives an expression that keeps the rows SQL would keep.
package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"

	"github.com/bergway/bergway/internal/model"
)

// The limits on a filter's text.
const (
	MaxDepth = 32
	MaxBytes = 64 << 10
)

// A Filter is a parsed predicate. It is safe for concurrent use.
type Filter struct {
	root    *node
	columns []Column
	// Warnings point at what is valid SQL and surely a mistake.
	Warnings []*Error
}

// A Column is named by its dotted path or by its classification.
type Column struct{ Path, Classification string }

func (c Column) String() string {
	if c.Classification != "" {
		return "{" + c.Classification + "}"
	}
	return c.Path
}

// Columns returns the columns that the filter reads.
func (f *Filter) Columns() []Column { return f.columns }

// An Error is a fault at a place in a filter's text. Offset counts bytes from 0; Line
// and Column count from 1.
type Error struct {
	Offset, Line, Column int
	Message              string
}

func (e *Error) Error() string { return fmt.Sprintf("%d:%d: %s", e.Line, e.Column, e.Message) }

func errorAt(pos lexer.Position, format string, args ...any) *Error {
	return &Error{Offset: pos.Offset, Line: max(pos.Line, 1), Column: max(pos.Column, 1), Message: fmt.Sprintf(format, args...)}
}

// A node is And or Or over children, or a test of subject against values. NOT has been
// pushed into the tests, so a test that SQL calls unknown can simply count as false.
type node struct {
	op       model.Operator
	children []*node
	subject  operand
	values   []operand
}

// Parse reads a SQL predicate. Its error is an [*Error].
func Parse(text string) (*Filter, error) {
	switch {
	case len(text) > MaxBytes:
		return nil, errorAt(lexer.Position{}, "a filter cannot be longer than %d bytes", MaxBytes)
	case !utf8.ValidString(text):
		return nil, errorAt(lexer.Position{}, "a filter must be valid UTF-8")
	}
	tokens, err := scan(text)
	if err != nil {
		return nil, syntaxError(text, err)
	}
	tree, err := grammar.ParseFromLexer(tokens)
	if err != nil {
		return nil, syntaxError(text, err)
	}
	f := &Filter{}
	if f.root, err = f.disjunction(tree, false); err != nil {
		return nil, err
	}
	return f, nil
}

// scanner tells keywords from names, and stops at parentheses that nest too deeply.
type scanner struct {
	lexer.Lexer
	symbols map[string]lexer.TokenType
	depth   int
}

func scan(text string) (*lexer.PeekingLexer, error) {
	raw, err := grammar.Lexer().Lex("", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return lexer.Upgrade(&scanner{Lexer: raw, symbols: grammar.Lexer().Symbols()})
}

func (s *scanner) Next() (lexer.Token, error) {
	token, err := s.Lexer.Next()
	switch {
	case err != nil:
		return token, err
	case token.Type == s.symbols["Name"] && isKeyword(token.Value):
		token.Type = s.symbols["Keyword"]
	case token.Value == "(" || token.Type == s.symbols["Function"]:
		if s.depth++; s.depth > MaxDepth {
			return token, errorAt(token.Pos, "parentheses cannot nest more than %d deep", MaxDepth)
		}
	case token.Value == ")":
		s.depth--
	}
	return token, nil
}

func isKeyword(name string) bool {
	switch strings.ToUpper(name) {
	case "AND", "OR", "NOT", "IN", "IS", "NULL", "LIKE", "ESCAPE", "BETWEEN", "TRUE", "FALSE":
		return true
	}
	return false
}

// syntaxError words a failure of the lexer or the parser for the filter's author.
func syntaxError(text string, err error) error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	located, ok := errors.AsType[participle.Error](err)
	if !ok {
		return errorAt(lexer.Position{}, "%v", err)
	}
	pos := located.Position()
	rest := strings.TrimSpace(text[min(pos.Offset, len(text)):])
	switch {
	case strings.TrimSpace(text) == "":
		return errorAt(pos, "the filter is empty")
	case rest == "":
		return errorAt(pos, "the filter ends too soon")
	case strings.HasPrefix(rest, "--"):
		return errorAt(pos, "a filter cannot have a comment: where YAML joins lines, it would swallow the conditions after it; use `description`")
	}
	if _, lexical := errors.AsType[*lexer.Error](err); lexical && strings.ContainsAny(rest[:1], "'\"`") {
		return errorAt(pos, "the quote %s is never closed", rest[:1])
	}
	return errorAt(pos, "unexpected %.20q: a filter is comparisons, IN, BETWEEN, IS NULL, LIKE 'x%%', "+
		"isnan() and starts_with(), joined by AND, OR and NOT", strings.Fields(rest)[0])
}

func (f *Filter) disjunction(d *disjunction, negated bool) (*node, error) {
	either := &node{op: negateIf(negated, model.Or)}
	for _, c := range d.Terms {
		both := &node{op: negateIf(negated, model.And)}
		for _, x := range c.Factors {
			child, err := f.factor(x, negated != (len(x.Nots)%2 == 1))
			if err != nil {
				return nil, err
			}
			both.children = append(both.children, child)
		}
		either.children = append(either.children, both)
	}
	return either, nil
}

func (f *Filter) factor(x *factor, negated bool) (*node, error) {
	switch {
	case x.Group != nil:
		return f.disjunction(x.Group, negated)
	case x.Call != nil:
		op, name, want := model.IsNaN, "isnan", 1
		if !strings.HasPrefix(strings.ToLower(x.Call.Name), name) {
			op, name, want = model.StartsWith, "starts_with", 2
		}
		if len(x.Call.Arguments) != want {
			return nil, errorAt(x.Call.Pos, "%s takes %d arguments, not %d", name, want, len(x.Call.Arguments))
		}
		return f.test(negateIf(negated, op), x.Call.Arguments[0], x.Call.Arguments[1:]...)
	}
	switch c := x.Condition; {
	case c.Comparison != nil:
		return f.test(negateIf(negated, comparisonOperator(c.Comparison.Operator)), c.Subject, c.Comparison.Value)
	case c.Is != nil:
		return f.test(negateIf(negated != c.Is.Not, model.IsNull), c.Subject)
	case c.Match != nil:
		return f.match(c.Subject, c.Match, negated != c.Match.Not)
	case c.Subject.Number != "" || c.Subject.String != "" || c.Subject.Typed != "":
		return nil, errorAt(c.Subject.Pos, "a value is not a condition: compare it with a column")
	default:
		return f.test(negateIf(negated, model.Eq), c.Subject, &term{Pos: c.Subject.Pos, Constant: "TRUE"})
	}
}

func (f *Filter) match(subject *term, m *match, negated bool) (*node, error) {
	switch {
	case m.In != nil:
		return f.test(negateIf(negated, model.In), subject, m.In...)
	case m.Like != nil:
		op, text, err := likePattern(m.Like)
		if err != nil {
			return nil, err
		}
		quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
		return f.test(negateIf(negated, op), subject, &term{Pos: m.Like[0].Pos, String: quoted})
	}
	low, err := f.test(negateIf(negated, model.GtEq), subject, m.Between[0])
	if err != nil {
		return nil, err
	}
	high, err := f.test(negateIf(negated, model.LtEq), subject, m.Between[1])
	return &node{op: negateIf(negated, model.And), children: []*node{low, high}}, err
}

// likePattern reads a pattern and its escape, if any, as StartsWith or Eq.
func likePattern(like []*term) (model.Operator, string, error) {
	for _, t := range like {
		if t.String == "" {
			return "", "", errorAt(t.Pos, "LIKE takes quoted text; for an attribute, write starts_with(column, :attribute)")
		}
	}
	escape := rune(-1)
	if len(like) == 2 {
		runes := []rune(unquote(like[1].String))
		if len(runes) != 1 {
			return "", "", errorAt(like[1].Pos, "ESCAPE takes one character")
		}
		escape = runes[0]
	}
	var text strings.Builder
	op, escaped := model.Eq, false
	for _, r := range unquote(like[0].String) {
		switch {
		case !escaped && r == escape:
			escaped = true
		case !escaped && r == '%':
			op = model.StartsWith
		case !escaped && r == '_':
			return "", "", errorAt(like[0].Pos, "in LIKE, _ stands for any character, which the protocol cannot express: "+
				"write starts_with(column, 'text'), or use ESCAPE")
		case op == model.StartsWith:
			return "", "", errorAt(like[0].Pos, "the protocol can only match the start of a text, so %% must come last, as in LIKE 'x%%'")
		default:
			text.WriteRune(r)
			escaped = false
		}
	}
	if escaped {
		return "", "", errorAt(like[0].Pos, "the pattern ends with its escape character")
	}
	return op, text.String(), nil
}

// test makes a leaf, with the column, if there is one, as its subject.
func (f *Filter) test(op model.Operator, subject *term, values ...*term) (*node, error) {
	operands := make([]operand, 0, 1+len(values))
	for _, t := range append([]*term{subject}, values...) {
		o, err := readOperand(t)
		if err != nil {
			return nil, err
		}
		if o.kind == null {
			f.Warnings = append(f.Warnings, errorAt(t.Pos, "a comparison with NULL is never true: use IS NULL or IS NOT NULL"))
		}
		operands = append(operands, o)
	}
	if mirror, ok := mirrored(op); ok && operands[0].kind != column && operands[1].kind == column {
		op, operands[0], operands[1] = mirror, operands[1], operands[0]
	}
	n := &node{op: op, subject: operands[0], values: operands[1:]}
	for _, v := range n.values {
		if v.kind == column {
			return nil, errorAt(v.pos, "%s is read as a column, and a value is needed here: text takes single quotes", v.column)
		}
	}
	switch {
	case n.subject.kind != column && len(n.values) == 0:
		return nil, errorAt(subject.Pos, "only a column can be tested for null or NaN")
	case n.subject.kind == column && !slices.Contains(f.columns, n.subject.column):
		f.columns = append(f.columns, n.subject.column)
	}
	return n, nil
}

func comparisonOperator(text string) model.Operator {
	switch text {
	case "<":
		return model.Lt
	case "<=":
		return model.LtEq
	case ">":
		return model.Gt
	case ">=":
		return model.GtEq
	case "<>", "!=":
		return model.NotEq
	}
	return model.Eq
}

// negateIf gives the opposite of op. NOT (x < y) is x >= y even for NaN, since SQL
// sorts NaN above every number.
func negateIf(negated bool, op model.Operator) model.Operator {
	if !negated {
		return op
	}
	opposites := [...]model.Operator{
		model.And, model.Or, model.Eq, model.NotEq, model.Lt, model.GtEq, model.Gt, model.LtEq, model.In, model.NotIn,
		model.IsNull, model.NotNull, model.IsNaN, model.NotNaN, model.StartsWith, model.NotStartsWith,
	}
	return opposites[slices.Index(opposites[:], op)^1]
}

// mirrored gives the comparison that holds with its sides swapped.
func mirrored(op model.Operator) (model.Operator, bool) {
	pairs := [...]model.Operator{model.Lt, model.Gt, model.LtEq, model.GtEq, model.Eq, model.Eq, model.NotEq, model.NotEq}
	i := slices.Index(pairs[:], op)
	if i < 0 {
		return "", false
	}
	return pairs[i^1], true
}
