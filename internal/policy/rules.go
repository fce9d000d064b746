package policy

import (
	"fmt"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// Rules is the `policy` section of a configuration.
type Rules struct {
	// Include is read by the configuration's loader, which appends each file's rules
	// to the lists below and sets their Scope.
	Include    []Include   `yaml:"include"`
	Grants     []Grant     `yaml:"grants"`
	Denies     []Deny      `yaml:"denies"`
	Masks      []Mask      `yaml:"masks"`
	RowFilters []RowFilter `yaml:"row_filters"`
	// GroupsOf gives the groups of each subject that the configuration knows, such as
	// client:etl. Only warnings use it.
	GroupsOf map[string][]string `yaml:"-"`
}

// An Include names a file of rules that apply only within Scope.
type Include struct {
	At    model.Position `yaml:"-"`
	Path  string         `yaml:"path"`
	Scope []Pattern      `yaml:"scope"`
}

// Rule holds what every kind of rule has.
type Rule struct {
	At model.Position `yaml:"-"`
	// Scope confines a rule from an included file. It is empty for any other.
	Scope       []Pattern `yaml:"-"`
	Name        string    `yaml:"name"`
	Description string    `yaml:"description"`
	To          []string  `yaml:"to"`
	Except      []string  `yaml:"except"`
	Resource    []Pattern `yaml:"resource"`
	Expires     Expiry    `yaml:"expires"`
}

// A Grant allows privileges.
type Grant struct {
	Rule  `yaml:",inline"`
	Allow []string `yaml:"allow"`
}

// A Restriction holds what denies, masks and row filters have in common.
type Restriction struct {
	Rule                  `yaml:",inline"`
	Classification        []string `yaml:"classification"`
	ExceptClassifications []string `yaml:"except_classifications"`
	// Mode is "enforce", the default, or "observe".
	Mode string `yaml:"mode"`
}

// A Deny refuses every privilege, whatever the grants say.
type Deny struct {
	Restriction `yaml:",inline"`
}

// A Mask hides the values of the columns that carry a classification.
type Mask struct {
	Restriction `yaml:",inline"`
	Action      model.Action `yaml:"action"`
}

// A RowFilter hides the rows for which a SQL predicate is not true.
type RowFilter struct {
	Restriction `yaml:",inline"`
	Where       string        `yaml:"where"`
	WhereAt     model.TextMap `yaml:"-" at:"where"`
}

// An Expiry is the instant from which a rule no longer applies. Zero is never.
type Expiry struct{ Time time.Time }

// UnmarshalText reads an RFC 3339 time, or a date, which stands for 00:00 UTC on that day.
func (e *Expiry) UnmarshalText(text []byte) error {
	for _, layout := range []string{time.DateOnly, time.RFC3339, time.DateTime, "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, string(text)); err == nil && !t.IsZero() {
			e.Time = t.UTC()
			return nil
		}
	}
	return fmt.Errorf("%q is not a date such as 2027-03-31 or a time such as 2027-03-31T17:00:00Z", text)
}

// MarshalText reverses UnmarshalText. It is empty for a rule that never expires.
func (e Expiry) MarshalText() ([]byte, error) {
	if e.Time.IsZero() {
		return nil, nil
	}
	return e.Time.MarshalText()
}

// Confine sets the Scope of every rule.
func (r *Rules) Confine(scope []Pattern) {
	for i := range r.Grants {
		r.Grants[i].Scope = scope
	}
	for i := range r.Denies {
		r.Denies[i].Scope = scope
	}
	for i := range r.Masks {
		r.Masks[i].Scope = scope
	}
	for i := range r.RowFilters {
		r.RowFilters[i].Scope = scope
	}
}
