package upstream

import (
	"context"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream/internal/commit"
	"github.com/bergway/bergway/upstream/internal/rest"
)

// reviewed checks the embedded catalog's failed changes against the table, as the REST client does
// its own. An engine that lost the gateway's reply may send a commit again.
type reviewed struct{ Catalog }

func (r reviewed) Do(ctx context.Context, call *model.Call) (*model.Reply, error) {
	reply, err := r.Catalog.Do(ctx, call)
	if err == nil || !rest.Changes(call.Op) {
		return reply, err
	}
	reply, failure := commit.Review(ctx, call, model.AsError(err), r.Catalog.Do)
	if failure != nil {
		return nil, failure
	}
	return reply, nil
}
