package proxy

import (
	"slices"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// maxTransactionTables bounds the loads that one request can cause.
const maxTransactionTables = 1000

// A change is the commit to one table or view.
type change struct {
	Identifier *identifier `json:"identifier"`
	access.Commit

	resource model.Resource
}

// commit changes one table or view.
func commit(x *exchange) (*reply, error) {
	c := change{resource: x.resource}
	body, err := x.readBody(&c)
	if err != nil {
		return nil, err
	}
	if c.Updates == nil {
		return nil, model.BadRequest("a commit needs a list of updates")
	}
	if c.Identifier != nil && !c.Identifier.agrees(x.resource) {
		return nil, model.BadRequest("the body's identifier is not the path's, %s", x.resource.InCatalog())
	}
	if c.Requirements == nil || c.Identifier != nil && !slices.Equal(c.Identifier.Namespace, x.resource.Namespace) {
		// ClickHouse's commits, put as the protocol has them.
		members, err := rawjson.Parse(body)
		if err != nil {
			return nil, err
		}
		if c.Requirements == nil {
			members = members.With("requirements", []byte("[]"))
		}
		body = members.With("identifier", rawjson.Of(identifier{x.resource.Namespace, x.resource.Name})).Bytes()
	}
	answer, err := x.apply(x.call(body), []change{c})
	if err != nil {
		return nil, err
	}
	_, result, err := x.changed(answer)
	if err != nil {
		return nil, err
	}
	return result.encode(), nil
}

// commitTransaction changes several tables at once, or none.
func commitTransaction(x *exchange) (*reply, error) {
	var request struct {
		Changes []change `json:"table-changes"`
	}
	body, err := x.readBody(&request)
	if err != nil {
		return nil, err
	}
	if n := len(request.Changes); n == 0 || n > maxTransactionTables {
		return nil, model.BadRequest("table-changes must hold from 1 to %d commits", maxTransactionTables)
	}
	seen := map[string]bool{}
	for i := range request.Changes {
		c := &request.Changes[i]
		if c.Identifier == nil || c.Updates == nil {
			return nil, model.BadRequest("each of table-changes needs an identifier and a list of updates")
		}
		if c.resource, err = x.named(*c.Identifier); err != nil {
			return nil, err
		}
		name := c.resource.String()
		x.record.Related = append(x.record.Related, name)
		if x.traits.FoldsCase {
			name = model.Fold(name)
		}
		// Each commit is judged against the table as it stands, which a second one would not meet.
		if seen[name] {
			return nil, model.BadRequest("table-changes names %s twice", c.resource.InCatalog())
		}
		seen[name] = true
	}
	if len(request.Changes) == 1 { // DuckDB sends every commit this way
		x.concerns(request.Changes[0].resource)
		x.record.Related = nil
	}
	_, err = x.apply(&model.Call{Body: body}, request.Changes)
	return noContent(), err
}

// apply decides on every change, and forwards them only if all are allowed.
func (x *exchange) apply(call *model.Call, changes []change) (*model.Reply, error) {
	effect := x.route.effect
	affected := make([]model.Resource, len(changes))
	for i, c := range changes {
		if _, err := x.decided(x.access.AuthorizeCommit(x.ctx, x.caller, x.route.kind, c.resource, &c.Commit)); err != nil {
			return nil, err
		}
		affected[i] = c.resource
		x.record.SnapshotIDs = append(x.record.SnapshotIDs, c.SnapshotIDs()...)
		if c.Creates() {
			effect = access.ChangesNames
		}
	}
	answer, err := x.forwardWith(effect, call, affected...)
	for _, c := range changes {
		if x.forwarded && x.record.Outcome != audit.OutcomeRefused {
			x.access.Unstage(x.ctx, x.caller, x.target, c.resource, &c.Commit)
		}
	}
	return answer, err
}
