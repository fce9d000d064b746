package rest

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/bergway/bergway/internal/model"
)

// change sends a change once, and runs to its end even if the caller hangs up.
//
// Engines delete a commit's files on most failures, and send it again on 429 and 503. So a failure
// other than "unknown" is given only when the change certainly was not applied.
func (c *Catalog) change(ctx context.Context, l *layout, call *model.Call) (*model.Reply, *model.Error) {
	r, err := c.newRequest(l, call)
	if err != nil {
		return nil, err
	}
	ctx, s := context.WithoutCancel(ctx), c.server
	o := s.guarded(ctx, r)

	var doubt *model.Error
	switch verdict := s.verdict(call, o); {
	case o.succeeded():
		var reply *model.Reply
		if reply, doubt = s.reply(call, o); doubt == nil {
			return reply, nil
		}
	case o.unsent, o.throttled(), o.loginRefused(), o.status == http.StatusForbidden:
		return nil, notApplied(s.outage(o))
	case verdict != nil:
		return c.doubleCheck(ctx, l, call, verdict)
	default:
		doubt = s.outage(o)
	}
	if reply := c.confirm(ctx, l, call); reply != nil {
		s.opts.Logger.WarnContext(ctx, "a commit's reply was lost, but its snapshots are in the table", "upstream", s.cfg.Name, "error", doubt)
		return reply, nil
	}
	return nil, unknown(doubt)
}

// doubleCheck looks at the table before a refusal is relayed. If something in front of the catalog
// sent the commit twice, it conflicted with itself, and the engine would delete live files.
func (c *Catalog) doubleCheck(ctx context.Context, l *layout, call *model.Call, refusal *model.Error) (*model.Reply, *model.Error) {
	if refusal.Status != http.StatusConflict && refusal.Status != http.StatusBadRequest {
		return nil, refusal
	}
	switch found := c.lookFor(ctx, l, additions(call)); {
	case found.reply != nil:
		return found.reply, nil
	case found.err != nil:
		return nil, unknown(model.BadGateway("the commit was refused (%s), but the table could not be checked: %s", refusal.Message, found.err.Message))
	case found.some:
		return nil, unknown(model.BadGateway("the commit was refused (%s), but some of its snapshots are in the table", refusal.Message))
	}
	return nil, refusal
}

// notApplied turns an outage into the promise that nothing was applied.
func notApplied(err *model.Error) *model.Error {
	if !err.Outage() || err.Status == http.StatusTooManyRequests {
		return err
	}
	e := model.Unavailable("nothing was changed: %s", err.Message).Because(err.Cause)
	e.RetryAfter = err.RetryAfter
	return e
}

func unknown(doubt *model.Error) *model.Error {
	return model.OutcomeUnknown("the change may or may not have been applied: %s", doubt.Message).Because(doubt.Cause)
}

// transact forwards a transaction whole or not at all. One that holds a single table becomes a
// plain commit, unless the catalog has said that it takes transactions.
func (c *Catalog) transact(ctx context.Context, l *layout, call *model.Call) (*model.Reply, *model.Error) {
	var transaction struct {
		Changes []json.RawMessage `json:"table-changes"`
	}
	if json.Unmarshal(call.Body, &transaction) != nil {
		return nil, model.BadRequest("the body is not a transaction")
	}
	switch {
	case len(transaction.Changes) == 1 && !l.declaresTransactions && l.traits.Operations[model.UpdateTable]:
		var only struct{ Identifier identifier }
		if json.Unmarshal(transaction.Changes[0], &only) != nil || only.Identifier.Name == "" {
			return nil, model.BadRequest("each change of a transaction needs an identifier")
		}
		commit := *call
		commit.Op, commit.Namespace, commit.Name, commit.Body = model.UpdateTable, only.Identifier.Namespace, only.Identifier.Name, transaction.Changes[0]
		if _, err := c.change(ctx, l, &commit); err != nil {
			return nil, err
		}
	case !l.traits.Operations[model.CommitTransaction]:
		return nil, c.server.errorf(http.StatusNotAcceptable, model.TypeUnsupported, "cannot commit to several tables at once")
	default:
		if _, err := c.change(ctx, l, call); err != nil {
			return nil, err
		}
	}
	return &model.Reply{}, nil
}

// createTable makes up for what some catalogs want of a create, or get wrong about it.
func (c *Catalog) createTable(ctx context.Context, l *layout, call *model.Call) (*model.Reply, *model.Error) {
	var create struct {
		Name     string `json:"name"`
		Location string `json:"location"`
		Staged   *bool  `json:"stage-create"`
	}
	if json.Unmarshal(call.Body, &create) != nil {
		return nil, model.BadRequest("the body is not a request to create a table")
	}
	if l.dialect.recreates {
		_, err := c.exists(ctx, l, &model.Call{Op: model.TableExists, Namespace: call.Namespace, Name: create.Name})
		if err == nil {
			table := model.Resource{Namespace: call.Namespace, Name: create.Name}
			return nil, model.Errorf(http.StatusConflict, model.TypeAlreadyExists, "Table already exists: %s", table.InCatalog())
		} else if err.Status != http.StatusNotFound {
			return nil, notApplied(err)
		}
	}
	send := *call
	if l.dialect.needsStageCreate && create.Staged == nil {
		var err error
		if send.Body, err = withMember(call.Body, "stage-create", "false"); err != nil {
			return nil, model.BadRequest("the body is not a request to create a table")
		}
	}
	// Such a catalog would create the table and then refuse the call, so credentials are asked for apart.
	vendApart := call.Vend && l.dialect.mayRefuseVending && (create.Staged == nil || !*create.Staged)
	send.Vend = call.Vend && !vendApart

	reply, err := c.change(ctx, l, &send)
	switch {
	case err != nil && err.Status == http.StatusBadRequest && l.dialect.needsLocation && create.Location == "":
		return nil, model.BadRequest("%s (this catalog needs a location for each new table: give the namespace one, or set the warehouse's storage.roots)", err.Message)
	case err == nil && vendApart:
		if loaded, err := c.read(ctx, l, &model.Call{Op: model.LoadTable, Namespace: call.Namespace, Name: create.Name, Vend: true}); err == nil {
			return loaded, nil
		}
	}
	return reply, err
}
