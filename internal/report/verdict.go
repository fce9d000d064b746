package report

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/policy/filter"
)

// What a caller sees of a column, when it is not a mask's action.
const (
	Raw     = policy.Raw
	Nothing = "nothing"
)

// A verdict is all that one caller may do with one table. The zero verdict allows nothing.
type verdict struct {
	privileges []model.Privilege
	read       policy.Decision
}

func allPrivileges() []model.Privilege {
	return []model.Privilege{model.List, model.Read, model.Write, model.Create, model.Drop, model.Manage}
}

func judge(ctx context.Context, service *access.Service, caller *model.Caller, o *access.Object) (v verdict, _ error) {
	for _, privilege := range allPrivileges() {
		if privilege != model.List && privilege != model.Read && (o.Target.Warehouse.ReadOnly || len(v.privileges) == 0) {
			break // Every privilege includes list.
		}
		grant, err := service.AuthorizeObject(ctx, caller, privilege, o)
		switch {
		case err == nil:
			v.privileges = append(v.privileges, privilege)
		case grant == nil || model.StatusOf(err) != http.StatusForbidden:
			return v, err
		}
		if privilege == model.Read {
			v.read = grant.Decision
		}
	}
	return v, nil
}

// sees returns Raw, Nothing, or the action of the mask on a field or on what holds it.
func (v verdict) sees(f *model.Field) string {
	if !v.read.Allowed || f == nil {
		return Nothing
	}
	if mask, ok := policy.MaskOf(v.read.Restrictions, f); ok {
		return string(mask.Action)
	}
	return Raw
}

// rowFilter returns the filter as SQL with its values bound, or "" if there is none.
// If the attributes are unknown, it returns the filters as they are written.
func (v verdict) rowFilter(o *access.Object) string {
	switch {
	case v.read.Restrictions.Filter == nil:
		return ""
	case !v.read.NeedsAttributes:
		return filter.Format(v.read.Restrictions.Filter, o.Table.Columns)
	}
	var conditions []string
	if upstream := o.Facts.Upstream.Filter; upstream != nil {
		conditions = append(conditions, filter.Format(upstream, o.Table.Columns))
	}
	for _, rule := range v.read.Rules {
		if rule.Kind == policy.KindRowFilter {
			conditions = append(conditions, strings.TrimSpace(rule.Where))
		}
	}
	slices.Sort(conditions)
	if conditions = slices.Compact(conditions); len(conditions) == 1 {
		return conditions[0]
	}
	return "(" + strings.Join(conditions, ") AND (") + ")"
}

// A Column is one field, at any depth, as one caller gets it.
type Column struct {
	Name    string `json:"name"`
	FieldID int    `json:"field_id"`
	// Dropped marks a field that only older schemas have.
	Dropped         bool     `json:"dropped,omitempty"`
	Classifications []string `json:"classifications"`
	// Sees is "raw", "nothing", or the action of a mask.
	Sees string `json:"sees"`
}

func (v verdict) column(o *access.Object, f *model.Field) Column {
	return Column{
		Name: f.Path, FieldID: f.ID, Dropped: !f.Current, Sees: v.sees(f),
		Classifications: listOf(o.Classified.Fields[f.ID].Classifications),
	}
}

func (c Column) title() string {
	if c.Dropped {
		return c.Name + " (dropped)"
	}
	return c.Name
}

// listOf keeps an empty list from becoming null in JSON.
func listOf[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
