package rest

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream/internal/commit"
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

	failure := s.verdict(call, o)
	switch {
	case o.succeeded():
		reply, doubt := s.reply(call, o)
		if doubt == nil {
			return reply, nil
		}
		failure = commit.Unknown(doubt)
	case o.unsent, o.throttled(), o.loginRefused(), o.status == http.StatusForbidden:
		return nil, notApplied(s.outage(o))
	case failure == nil:
		failure = commit.Unknown(s.outage(o))
	}
	reply, err := commit.Review(ctx, call, failure, func(ctx context.Context, load *model.Call) (*model.Reply, error) {
		return c.recheck(ctx, l, load)
	})
	if err == nil {
		s.opts.Logger.WarnContext(ctx, "a commit seemed to fail, but its snapshots are in the table", "upstream", s.cfg.Name, "error", failure)
	}
	return reply, err
}

// recheck loads a table past the circuit breaker, which the very failure in question may have opened.
func (c *Catalog) recheck(ctx context.Context, l *layout, load *model.Call) (*model.Reply, error) {
	r, err := c.newRequest(l, load)
	if err != nil {
		return nil, err
	}
	r.header["Cache-Control"] = []string{"no-cache"}
	o := c.server.exchange(ctx, r)
	if !o.succeeded() {
		return nil, c.server.failure(load, o)
	}
	reply, err := c.server.reply(load, o)
	if err != nil {
		return nil, err
	}
	return reply, nil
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
		plain := *call
		plain.Op, plain.Namespace, plain.Name, plain.Body = model.UpdateTable, only.Identifier.Namespace, only.Identifier.Name, transaction.Changes[0]
		if _, err := c.change(ctx, l, &plain); err != nil {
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
