package local

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
)

const (
	// keyLifetimeISO is what clients are promised. Keys are kept for longer than that.
	keyLifetimeISO = "PT30M"
	keyRetention   = 40 * time.Minute

	maxAttempts = 20
)

// errStale says that a change was planned on a state that has since moved.
var errStale = errors.New("the catalog changed meanwhile")

// A change is planned outside the database's write lock, and then applied inside it.
type change struct {
	// apply checks that the plan still holds, and edits the database. It is nil for a
	// request that changes nothing.
	apply func(tx *sql.Tx) error
	// written are the files made for this change. They are removed if it fails.
	written []string
	// finish runs once the change is durable.
	finish func() error

	// The reply is the metadata if there is any, and otherwise body if that is not nil.
	metadata *metadataFile
	body     any
}

// A planner fills in a change from a call.
type planner func(context.Context, *model.Call, *change) error

// changing makes a handler that plans a change again whenever another one gets ahead of it.
func (c *Catalog) changing(plan planner) handler {
	return func(ctx context.Context, call *model.Call) (*model.Reply, error) {
		for attempt := range maxAttempts {
			reply, err := c.attempt(ctx, call, plan)
			if !errors.Is(err, errStale) {
				return reply, err
			}
			time.Sleep(rand.N(time.Duration(1+attempt*attempt) * time.Millisecond))
		}
		return nil, commitFailed("Cannot commit: other changes got ahead of this one %d times", maxAttempts)
	}
}

func (c *Catalog) attempt(ctx context.Context, call *model.Call, plan planner) (*model.Reply, error) {
	earlier, err := c.outcomeOf(ctx, c.db.readers, call)
	if err != nil {
		return nil, err
	}
	if earlier != nil {
		return c.replay(ctx, call, earlier)
	}
	var ch change
	if err = plan(ctx, call, &ch); err == nil && ch.apply != nil {
		err = c.db.write(ctx, func(tx *sql.Tx) error {
			if err := ch.apply(tx); err != nil {
				return err
			}
			return c.remember(ctx, tx, call, ch.outcome())
		})
	}
	if err != nil {
		return nil, c.abandon(ctx, call, &ch, err)
	}
	if ch.finish != nil {
		if err := ch.finish(); err != nil {
			return nil, err
		}
	}
	switch {
	case ch.metadata != nil:
		return ch.metadata.reply(allSnapshots), nil
	case ch.body != nil:
		return replyWith(ch.body)
	}
	return &model.Reply{}, nil
}

// abandon clears up after a change that failed. A refusal is remembered under the call's
// key: the client may delete its files on seeing it, so a late copy must never land.
func (c *Catalog) abandon(ctx context.Context, call *model.Call, ch *change, failure error) error {
	if isUnknown(failure) {
		return failure
	}
	for _, location := range ch.written {
		_ = c.files.Delete(ctx, location) // one that stays behind is harmless
	}
	refusal, ok := errors.AsType[*model.Error](failure)
	if !ok || refusal.Outage() || call.IdempotencyKey == "" {
		return failure
	}
	err := c.db.write(ctx, func(tx *sql.Tx) error {
		return c.remember(ctx, tx, call, outcome{Status: refusal.Status, Type: refusal.Type, Message: refusal.Message})
	})
	if err != nil {
		return err
	}
	return failure
}

// An outcome is what is kept of the answer to a call with an Idempotency-Key.
type outcome struct {
	Request          string `json:"request"`
	Body             any    `json:"body,omitempty"`
	MetadataLocation string `json:"metadata-location,omitempty"`
	Status           int    `json:"status,omitempty"`
	Type             string `json:"type,omitempty"`
	Message          string `json:"message,omitempty"`
}

func (ch *change) outcome() outcome {
	if ch.metadata != nil {
		return outcome{MetadataLocation: ch.metadata.location}
	}
	return outcome{Body: ch.body}
}

// fingerprint tells a retry from another request under the same key. It leaves out
// locations, because the gateway may choose a new table's anew for each try.
func fingerprint(call *model.Call) string {
	var body any
	decoder := json.NewDecoder(bytes.NewReader(call.Body))
	decoder.UseNumber()
	_ = decoder.Decode(&body) // a malformed body is refused, whatever its fingerprint
	dropLocations(body)
	sum := sha256.Sum256(encode([]any{call.Op, call.Namespace, call.Name, purgeRequested(call), body}))
	return hex.EncodeToString(sum[:16])
}

func dropLocations(value any) {
	switch value := value.(type) {
	case node:
		delete(value, "location")
		for _, member := range value {
			dropLocations(member)
		}
	case []any:
		for _, item := range value {
			dropLocations(item)
		}
	}
}

func (c *Catalog) outcomeOf(ctx context.Context, q querier, call *model.Call) (*outcome, error) {
	if call.IdempotencyKey == "" {
		return nil, nil
	}
	stored, err := column(ctx, q, `SELECT outcome FROM outcomes WHERE catalog = ? AND idempotency_key = ?`,
		c.name, strings.ToLower(call.IdempotencyKey))
	if err != nil {
		return nil, model.OutcomeUnknown("the catalog cannot tell whether it has seen this Idempotency-Key").Because(err)
	}
	if len(stored) == 0 {
		return nil, nil
	}
	var o outcome
	return &o, json.Unmarshal([]byte(stored[0]), &o)
}

// remember stores the outcome in the change's own transaction. If a copy of the call got
// there first, it fails with errStale, and the next attempt replays that copy's outcome.
func (c *Catalog) remember(ctx context.Context, tx *sql.Tx, call *model.Call, o outcome) error {
	if call.IdempotencyKey == "" {
		return nil
	}
	o.Request = fingerprint(call)
	stored, err := json.Marshal(o)
	if err != nil {
		return err
	}
	now := time.Now()
	if _, err := tx.ExecContext(ctx, `DELETE FROM outcomes WHERE expires < ?`, now.Unix()); err != nil {
		return err
	}
	return changeOneRow(ctx, tx, `INSERT INTO outcomes VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		c.name, strings.ToLower(call.IdempotencyKey), string(stored), now.Add(keyRetention).Unix())
}

func (c *Catalog) replay(ctx context.Context, call *model.Call, o *outcome) (*model.Reply, error) {
	switch {
	case o.Request != fingerprint(call):
		// Not 400, on which a client would delete its files.
		return nil, unprocessable("this Idempotency-Key has been used for another request")
	case o.Status != 0:
		return nil, &model.Error{Status: o.Status, Type: o.Type, Message: o.Message}
	case o.Body != nil:
		return replyWith(o.Body)
	case o.MetadataLocation == "":
		return &model.Reply{}, nil
	}
	file, err := c.readMetadata(ctx, o.MetadataLocation)
	if err != nil && call.Op == model.UpdateTable { // later commits may have removed the file
		file, err = objects{c, model.KindTable}.current(ctx, pathName(call))
	}
	if err != nil {
		return nil, model.OutcomeUnknown("the change was applied earlier, but its metadata can no longer be read").Because(err)
	}
	return file.reply(allSnapshots), nil
}

// changeOneRow runs a statement that affects no row if its plan is stale.
func changeOneRow(ctx context.Context, tx *sql.Tx, statement string, args ...any) error {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	if rows, err := result.RowsAffected(); err != nil || rows == 1 {
		return err
	}
	return errStale
}

func commitFailed(format string, args ...any) error {
	return model.Errorf(http.StatusConflict, model.TypeCommitFailed, format, args...)
}

func alreadyExists(format string, args ...any) error {
	return model.Errorf(http.StatusConflict, model.TypeAlreadyExists, format, args...)
}

func unprocessable(format string, args ...any) error {
	return model.Errorf(http.StatusUnprocessableEntity, "UnprocessableEntityException", format, args...)
}
