package access

import (
	"context"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// A Grant is the policy's answer to one caller. Object is nil if names sufficed.
//
// The functions that return a Grant also return one with a refusal, so that the audit
// can name the rules. Only a nil error means that the caller may go on.
type Grant struct {
	*Object
	Caller   *model.Caller
	Decision policy.Decision
}

// Decide asks the policy. facts may be nil. It asks the upstream how it treats case only
// when the answer turns on that, so a plain refusal needs no upstream.
func (s *Service) Decide(ctx context.Context, caller *model.Caller, privilege model.Privilege, r model.Resource, facts *policy.Facts) (policy.Decision, error) {
	request := policy.Request{Caller: caller, Privilege: privilege, Resource: r, Now: s.now(), Facts: facts}
	exact := s.config.Policy.Decide(request)
	if exact.Allowed {
		return exact, nil
	}
	request.FoldsCase = true
	folded := s.config.Policy.Decide(request)
	if !folded.Allowed {
		return exact, nil
	}
	target, err := s.Target(r)
	if err != nil {
		return exact, err
	}
	traits, err := target.Traits(ctx)
	if err != nil || !traits.FoldsCase {
		return exact, err
	}
	return folded, nil
}

// Permit decides by names alone. That is the whole decision for a warehouse, a namespace
// or a function, and the first half of it for a table or a view.
func (s *Service) Permit(ctx context.Context, caller *model.Caller, privilege model.Privilege, r model.Resource) (*Grant, error) {
	return s.grant(ctx, caller, privilege, r, nil, nil)
}

// Authorize decides on a table or a view that exists. A caller whom names alone refuse
// causes no call to the upstream.
func (s *Service) Authorize(ctx context.Context, caller *model.Caller, privilege model.Privilege, kind model.Kind, r model.Resource) (*Grant, error) {
	grant, err := s.Permit(ctx, caller, privilege, r)
	if err != nil {
		return grant, err
	}
	object, err := s.Describe(ctx, kind, r)
	if err != nil {
		return grant, err
	}
	return s.AuthorizeObject(ctx, caller, privilege, object)
}

// AuthorizeObject decides on a table or a view that has been described.
func (s *Service) AuthorizeObject(ctx context.Context, caller *model.Caller, privilege model.Privilege, object *Object) (*Grant, error) {
	grant, err := s.grant(ctx, caller, privilege, object.Resource, object, object.Facts)
	if err == nil && privilege == model.Read && Sidesteps(s.config.Policy, caller, object.Table, s.now()) {
		grant.refuse("the view " + object.Resource.String() + " runs as another user, and " + caller.Subject +
			" is subject to masks, row filters or denies; define the view with SECURITY INVOKER")
		return grant, model.Forbidden("%s", grant.Decision.Reason)
	}
	return grant, err
}

// Sidesteps reports whether reading a view could get the caller around the policy: an engine
// reads the tables of one that runs as its owner without this caller's masks.
func Sidesteps(p *policy.Policy, caller *model.Caller, view *model.Table, now time.Time) bool {
	return runsAsAnother(view) && (p.Restricts(caller, now) || p.Denies(caller, now))
}

// Unbound reports whether the caller would pass on r whatever its columns and labels are:
// no mask, filter or deny by classification is aimed at them, or they may manage it.
func (s *Service) Unbound(ctx context.Context, caller *model.Caller, r model.Resource) bool {
	if decision, err := s.Decide(ctx, caller, model.Manage, r, nil); err == nil && decision.Allowed {
		return true
	}
	decision, err := s.Decide(ctx, caller, model.List, r, nil)
	return err == nil && decision.Allowed && !decision.NeedsFacts && !s.config.Policy.Restricts(caller, s.now())
}

// Writable returns the grant by which the caller may also write the table, or nil.
func (s *Service) Writable(ctx context.Context, g *Grant) *Grant {
	if g.Target.Warehouse.ReadOnly {
		return nil
	}
	grant, err := s.AuthorizeObject(ctx, g.Caller, model.Write, g.Object)
	if err != nil {
		return nil
	}
	return grant
}

func (s *Service) grant(ctx context.Context, caller *model.Caller, privilege model.Privilege, r model.Resource, object *Object, facts *policy.Facts) (*Grant, error) {
	decision, err := s.Decide(ctx, caller, privilege, r, facts)
	if err != nil {
		return nil, err
	}
	grant := &Grant{Object: object, Caller: caller, Decision: decision}
	if !decision.Allowed {
		return grant, model.Forbidden("%s", decision.Reason)
	}
	if privilege != model.List && privilege != model.Read && s.config.IsAuditTable(r) {
		return grant, s.requireManage(ctx, grant, r, "it is the audit table")
	}
	return grant, nil
}

func (g *Grant) refuse(reason string) {
	g.Decision = policy.Decision{Reason: reason, Rules: g.Decision.Rules, Observed: g.Decision.Observed}
}

// requireManage lets a change that could sidestep policy go on only with `manage` on r.
// why says what the change does.
func (s *Service) requireManage(ctx context.Context, g *Grant, r model.Resource, why string) error {
	decision, err := s.Decide(ctx, g.Caller, model.Manage, r, nil)
	if err != nil {
		return err
	}
	if !decision.Allowed {
		g.refuse(g.Caller.Subject + " needs the manage privilege on " + r.String() + ": " + why)
		return model.Forbidden("%s", g.Decision.Reason)
	}
	g.Decision.Rules = append(g.Decision.Rules[:len(g.Decision.Rules):len(g.Decision.Rules)], decision.Rules...)
	return nil
}

func runsAsAnother(table *model.Table) bool {
	if table.Kind != model.KindView {
		return false
	}
	for key, value := range table.Properties {
		if namesRunner(key, value) {
			return true
		}
	}
	return false
}

// namesRunner reports whether a property makes a view run as someone other than its reader.
func namesRunner(key, value string) bool {
	key = strings.ReplaceAll(model.Fold(key), "_", "-")
	return strings.Contains(key, "run-as") && !strings.HasSuffix(key, "run-as-invoker") ||
		strings.HasSuffix(key, "security") && model.Fold(value) == "definer"
}
