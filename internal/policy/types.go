package policy

import (
	"time"

	"github.com/bergway/bergway/internal/model"
)

// A Request asks whether a caller has a privilege on a resource.
type Request struct {
	Caller    *model.Caller
	Privilege model.Privilege
	Resource  model.Resource
	// FoldsCase is set when the upstream ignores the case of names. Grants then do too.
	FoldsCase bool
	Now       time.Time
	// Facts is nil for a decision by names alone.
	Facts *Facts
}

// Facts are what the upstream and the label sources say of a table or a view.
type Facts struct {
	Kind       model.Kind
	Columns    *model.Columns
	Classified *model.Classified
	// Upstream holds the upstream's own read-restrictions, which bind every caller.
	Upstream model.Restrictions
}

// A RuleRef names a rule and says where it is written. A rule without a name gets one
// from its content, which stays the same when the rule moves.
type RuleRef struct {
	Name string         `json:"name"`
	At   model.Position `json:"at"`
	Kind Kind           `json:"kind"`
	// Where is a row filter's text. It is for the policy's owners, not for callers or the audit.
	Where string `json:"-"`
}

// A Kind is the list that a rule is in.
type Kind string

// The kinds of rule.
const (
	KindGrant     Kind = "grant"
	KindDeny      Kind = "deny"
	KindMask      Kind = "mask"
	KindRowFilter Kind = "row filter"
)

// A Decision answers a Request.
type Decision struct {
	Allowed bool
	// Reason is the text of the 403. It names the rule, if one refused.
	Reason string
	// NeedsFacts is set when the request had no facts, and a deny by classification
	// could still refuse it.
	NeedsFacts bool
	// NeedsAttributes is set when the rows turn on attributes that are unknown. The filter
	// then keeps none.
	NeedsAttributes bool
	// Rules decided. Observed would have refused or restricted, but only observe.
	// Both are sorted by name, and must not be changed.
	Rules, Observed []RuleRef

	// Restrictions, Delivery and Exposed are set for a request with facts. Exposed maps
	// each classification to Raw or Masked; it is Raw if any column that has it is.
	Restrictions model.Restrictions
	Delivery     model.Delivery
	Exposed      map[string]string

	// Until is when the last grant that allows this expires. Zero is never.
	Until time.Time
	// Changes is the next expiry of any rule that matched: the decision holds until
	// then. Zero is for ever.
	Changes time.Time
}

// The values of [Decision.Exposed].
const (
	Raw    = "raw"
	Masked = "masked"
)

// A Standing is a table's name and facts, before or after a change.
type Standing struct {
	Resource model.Resource
	Facts    *Facts
}
