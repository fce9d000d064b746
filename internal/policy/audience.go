package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// Everyone is the subject that stands for every caller.
const Everyone = "everyone"

// An audience is a rule's `to` or `except`. Its lists are sorted.
type audience struct {
	everyone bool
	// subjects holds client:ID and user:NAME, and groups holds bare names.
	subjects, groups []string
}

func parseAudience(subjects []string) (audience, error) {
	var a audience
	for _, subject := range subjects {
		kind, name, _ := strings.Cut(subject, ":")
		switch {
		case subject == Everyone:
			a.everyone = true
		case name == "" || name != strings.TrimSpace(name) || (kind != "client" && kind != "user" && kind != "group"):
			return a, fmt.Errorf("%q is not a subject: write client:ID, user:NAME, group:NAME or everyone", subject)
		case strings.Contains(name, "*"):
			return a, fmt.Errorf("%q has a *, and subjects are not patterns: use a group, or everyone", subject)
		case kind == "group":
			a.groups = append(a.groups, name)
		default:
			a.subjects = append(a.subjects, subject)
		}
	}
	slices.Sort(a.subjects)
	slices.Sort(a.groups)
	return a, nil
}

// folded returns the audience in the spelling that mayInclude compares.
func (a audience) folded() audience {
	fold := func(names []string) []string {
		folded := glob(names).mapped(model.Fold)
		slices.Sort(folded)
		return slices.Compact(folded)
	}
	return audience{everyone: a.everyone, subjects: fold(a.subjects), groups: fold(a.groups)}
}

// includes reports whether c is surely in a. It is the test for what allows.
func (a *audience) includes(c *model.Caller) bool {
	return a.everyone || inSorted(a.subjects, c.Subject) ||
		!c.GroupsUnknown && len(a.groups) > 0 && slices.ContainsFunc(c.Groups, func(g string) bool { return inSorted(a.groups, g) })
}

// mayInclude reports whether c could be in a folded audience. It is the test for what
// restricts, so it ignores case, and takes unknown groups to be all groups.
func (a *audience) mayInclude(c *model.Caller) bool {
	return a.everyone || len(a.subjects) > 0 && inSorted(a.subjects, model.Fold(c.Subject)) ||
		len(a.groups) > 0 && (c.GroupsUnknown || slices.ContainsFunc(c.Groups, func(g string) bool { return inSorted(a.groups, model.Fold(g)) }))
}

func inSorted(list []string, s string) bool {
	_, found := slices.BinarySearch(list, s)
	return found
}
