package proxy

import (
	"context"
	"crypto/sha256"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/model"
)

// replayWindow is how long the gateway remembers that it forwarded a change under a key.
const replayWindow = 30 * time.Minute

// call returns the route's operation on the exchange's resource.
func (x *exchange) call(body []byte) *model.Call {
	return &model.Call{Op: x.route.op, Namespace: x.resource.Namespace, Name: x.resource.Name, Body: body}
}

// forward sends a change upstream, once. Its intent is on disk before, and all that is cached
// of the affected resources is void afterwards, whatever the outcome.
func (x *exchange) forward(call *model.Call, affected ...model.Resource) (*model.Reply, error) {
	return x.forwardWith(x.route.effect, call, affected...)
}

func (x *exchange) forwardWith(effect access.Effect, call *model.Call, affected ...model.Resource) (*model.Reply, error) {
	call.Op, call.IdempotencyKey = x.route.op, x.idempotencyKey()
	if err := x.server.moves.Admit(x.ctx, x.target, affected); err != nil {
		return nil, err
	}
	if err := x.server.audit.Intent(&x.record); err != nil {
		return nil, auditUnavailable(err)
	}
	// From here on the change runs to its end, even if the client hangs up.
	x.ctx, x.forwarded = context.WithoutCancel(x.ctx), true
	defer x.access.Invalidate(x.ctx, x.target, effect, affected...)

	answer, err := x.target.Catalog.Do(x.ctx, call)
	if err == nil && x.server.moves.Admit(x.ctx, x.target, affected) != nil {
		// The move may have read the catalog just before this landed, and then leaves it behind.
		// Acknowledging only what landed before a move began is what lets it start without waiting.
		err = model.OutcomeUnknown("the namespace began to move to another catalog while this change was under way")
	}
	if x.record.Outcome = audit.OutcomeOf(model.StatusOf(err)); x.record.Outcome == audit.OutcomeUnknown {
		if failure := model.AsError(err); x.route.commits && failure.Type != model.TypeCommitStateUnknown {
			err = model.OutcomeUnknown("the commit may or may not have been applied: %s", failure.Message).Because(failure.Cause)
		}
	}
	if call.IdempotencyKey != "" && x.record.Outcome == audit.OutcomeApplied {
		x.server.cache.Put(x.ctx, "replay/"+call.IdempotencyKey, []byte{1}, replayWindow)
	}
	return answer, err
}

// idempotencyKey returns the key to send upstream, or "". The upstream sees one identity, so
// the key is bound to this caller and this very request: nobody can replay another's answer.
func (x *exchange) idempotencyKey() string {
	if x.traits.IdempotencyLifetime == "" {
		return ""
	}
	key, err := uuid.Parse(x.request.Header.Get("Idempotency-Key"))
	if err != nil {
		return ""
	}
	sum := sha256.Sum256([]byte(strings.Join([]string{
		key.String(), x.caller.Subject, x.record.Operation, x.record.Resource, string(x.bodySum[:]),
	}, "\x00")))
	// The timestamp stays, and the result is a UUIDv7 as the protocol asks.
	copy(key[6:], sum[:])
	key[6], key[8] = key[6]&0x0f|0x70, key[8]&0x3f|0x80
	return key.String()
}

// unlessReplayed drops a refusal that only the request's own first delivery can have caused:
// its table is gone, or exists now. The upstream then repeats its first answer.
func (x *exchange) unlessReplayed(err error) error {
	if !access.Missing(err) && model.StatusOf(err) != http.StatusConflict {
		return err
	}
	if key := x.idempotencyKey(); key != "" {
		if _, applied := x.server.cache.Peek(x.ctx, "replay/"+key); applied {
			return nil
		}
	}
	return err
}

// changed answers with the table that a change returned, without credentials.
func (x *exchange) changed(answer *model.Reply) (*access.Result, *loadResult, error) {
	upstream, err := access.ReadResult(x.route.kind, answer.Body)
	if err == nil {
		var result *loadResult
		if result, err = plainResult(upstream, false); err == nil {
			return upstream, result, nil
		}
	}
	x.record.Outcome = audit.OutcomeUnknown
	return nil, nil, model.OutcomeUnknown("the catalog accepted the change, but its reply cannot be read").Because(err)
}
