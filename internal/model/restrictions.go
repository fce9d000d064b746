package model

import "github.com/apache/iceberg-go"

// An Action is a way to mask a column.
type Action string

// The protocol's nine actions, and KeyedHash, which only a masked table can apply.
const (
	MaskAlphanum     Action = "mask-alphanum"
	MaskToFixedValue Action = "mask-to-fixed-value"
	ReplaceWithNull  Action = "replace-with-null"
	ShowFirst4       Action = "show-first-4"
	ShowLast4        Action = "show-last-4"
	TruncateToYear   Action = "truncate-to-year"
	TruncateToMonth  Action = "truncate-to-month"
	SHA256Global     Action = "sha-256-global"
	SHA256QueryLocal Action = "sha-256-query-local"
	KeyedHash        Action = "keyed-hash"
)

// A Mask is the one action that applies to a field.
type Mask struct {
	FieldID int
	Action  Action
}

// Restrictions are what a reader of a table must apply: first the filter, on raw
// values, and then the masks.
type Restrictions struct {
	// Masks is sorted by field id. Each action fits its field's type, no mask lies
	// inside a masked field, and none is on a map key or inside one.
	Masks []Mask
	// Filter keeps the rows for which it is true. Nil keeps all.
	Filter *Expr
}

// None reports whether the reader may see the table as it is.
func (r Restrictions) None() bool { return len(r.Masks) == 0 && r.Filter == nil }

// An Operator is the type of an expression, as the protocol spells it.
type Operator string

// The operators.
const (
	True          Operator = "true"
	False         Operator = "false"
	And           Operator = "and"
	Or            Operator = "or"
	Not           Operator = "not"
	IsNull        Operator = "is-null"
	NotNull       Operator = "not-null"
	IsNaN         Operator = "is-nan"
	NotNaN        Operator = "not-nan"
	Eq            Operator = "eq"
	NotEq         Operator = "not-eq"
	Lt            Operator = "lt"
	LtEq          Operator = "lt-eq"
	Gt            Operator = "gt"
	GtEq          Operator = "gt-eq"
	StartsWith    Operator = "starts-with"
	NotStartsWith Operator = "not-starts-with"
	In            Operator = "in"
	NotIn         Operator = "not-in"
)

// An Expr is a predicate bound to field ids, in the protocol's two-valued logic. A
// null or NaN value is not equal to, less than, greater than or in anything, and
// starts with nothing; so NotEq, NotIn, NotStartsWith and NotNaN are true of null.
// Minus zero equals zero, and strings and bytes compare by their bytes.
type Expr struct {
	Op Operator
	// Children are the operands of And and Or (two or more) and of Not (one).
	Children []*Expr
	// FieldID is a primitive field that is not inside a list or a map.
	FieldID int
	// Type is that field's type, which a literal alone does not always tell.
	Type string
	// Values has one literal for a comparison, and any number for In and NotIn. Each
	// has the field's type, and none is NaN.
	Values []iceberg.Literal
}

// A Delivery is the form in which a caller receives a table.
type Delivery string

// The deliveries.
const (
	// DeliverReal is the table as it is.
	DeliverReal Delivery = "real"
	// DeliverRestrictions is the real table with read-restrictions, for a trusted engine.
	DeliverRestrictions Delivery = "read-restrictions"
	// DeliverMasked is a copy that holds nothing raw.
	DeliverMasked Delivery = "masked"
)
