package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// Subjects finds the callers of a configuration without their credentials.
type Subjects struct {
	cfg  *config.Config
	auth *auth.Authenticator
}

// NewSubjects reads no key and writes nothing.
func NewSubjects(cfg *config.Config) (*Subjects, error) {
	a, err := auth.New(cfg, keys.NewRing(model.Secret(auth.NewSecret())), nil)
	return &Subjects{cfg: cfg, auth: a}, err
}

// Claims stand for what a user's token would say, and for the engine that would carry it.
type Claims struct {
	// Groups, unless nil, replace those that the configuration gives.
	Groups     []string            `yaml:"groups"`
	Attributes map[string][]string `yaml:"attributes"`
	Engine     string              `yaml:"engine"`
}

// Lookup returns the caller that a subject would be. A group stands for a member who is
// in no other, and everyone for a caller who is in none.
func (s *Subjects) Lookup(subject string, claims Claims) (*model.Caller, error) {
	known, err := s.auth.Lookup(subject)
	if err != nil {
		return nil, err
	}
	caller := *known
	if claims.Groups != nil {
		caller.Groups, caller.GroupsUnknown = slices.Clone(claims.Groups), false
		if group, ok := strings.CutPrefix(subject, "group:"); ok {
			caller.Groups = append(caller.Groups, group)
		}
	}
	if !strings.HasPrefix(subject, "client:") {
		// As with a token, an issuer's group id brings the names that auth.groups gives it.
		held := caller.Groups
		for name, group := range s.cfg.Auth.Groups {
			if slices.ContainsFunc(group.IDs, func(id string) bool { return slices.Contains(held, id) }) {
				caller.Groups = append(slices.Clip(caller.Groups), name)
			}
		}
	}
	caller.Groups = slices.Compact(slices.Sorted(slices.Values(caller.Groups)))
	caller.Attributes = map[string][]string{}
	maps.Copy(caller.Attributes, known.Attributes)
	maps.Copy(caller.Attributes, claims.Attributes)
	if claims.Engine != "" {
		i := slices.IndexFunc(s.cfg.Auth.Engines, func(e config.Engine) bool { return e.Name == claims.Engine })
		if i < 0 {
			return nil, fmt.Errorf("auth.engines has no engine %q", claims.Engine)
		}
		caller.Engine, caller.Enforces = claims.Engine, s.cfg.Auth.Engines[i].EnforcesRestrictions
	}
	return &caller, nil
}

// Typical is Lookup for a report on everyone whom a subject could be. Only the configuration's
// clients and users have known attributes; to refuse the others for lacking one would
// leave all who log in by token out of the report.
func (s *Subjects) Typical(subject string, claims Claims) (*model.Caller, error) {
	caller, err := s.Lookup(subject, claims)
	if err == nil && !strings.HasPrefix(subject, "client:") {
		listed := false
		if name, isUser := strings.CutPrefix(subject, "user:"); isUser && s.cfg.Auth.Directory != nil {
			_, listed = s.cfg.Auth.Directory.Users[name]
		}
		caller.AttributesUnknown = !listed
	}
	return caller, err
}

// All lists, sorted, the clients, the directory's users, each user and group that a rule
// names, and everyone.
func (s *Subjects) All() []string {
	subjects := []string{policy.Everyone}
	for _, caller := range s.auth.Known() {
		subjects = append(subjects, caller.Subject)
	}
	add := func(r policy.Rule) {
		for _, subject := range slices.Concat(r.To, r.Except) {
			if !strings.HasPrefix(subject, "client:") {
				subjects = append(subjects, subject)
			}
		}
	}
	for _, r := range s.cfg.Rules.Grants {
		add(r.Rule)
	}
	for _, r := range s.cfg.Rules.Denies {
		add(r.Rule)
	}
	for _, r := range s.cfg.Rules.Masks {
		add(r.Rule)
	}
	for _, r := range s.cfg.Rules.RowFilters {
		add(r.Rule)
	}
	slices.Sort(subjects)
	return slices.Compact(subjects)
}
