package planning

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/bergway/bergway/internal/model"
)

// relays reports whether the upstream plans for this caller.
func (c Call) relays() bool {
	return c.Grant.Decision.Delivery != model.DeliverMasked && c.Traits.Operations[model.PlanTableScan]
}

// relay makes a planning call upstream. The upstream sees only the gateway, so the ids in
// its reply are bound to the caller here, and the credentials in it are not passed on.
func (c Call) relay(ctx context.Context, call *model.Call, tk *ticket) (*Reply, error) {
	call.Namespace, call.Name = c.Grant.Resource.Namespace, c.Grant.Resource.Name
	answer, err := c.Grant.Target.Catalog.Do(ctx, call)
	if err != nil || call.Op == model.CancelPlanning {
		return nil, err
	}
	var body struct {
		Status      string            `json:"status"`
		PlanID      string            `json:"plan-id"`
		PlanTasks   []string          `json:"plan-tasks"`
		ScanTasks   []json.RawMessage `json:"file-scan-tasks"`
		DeleteFiles []json.RawMessage `json:"delete-files"`
		Credentials []json.RawMessage `json:"storage-credentials"`
		Error       struct{ Type string }
	}
	if err := json.Unmarshal(answer.Body, &body); err != nil {
		return nil, model.BadGateway("the upstream's plan is not valid").Because(fmt.Errorf("%s: %w", call.Op, err))
	}
	if body.Status == "failed" { // its message may hold the upstream's address
		return failed(model.BadGateway("the upstream failed to plan the scan, with %.100q", body.Error.Type)), nil
	}
	bind := func(upstream string, total int) string {
		bound := *tk
		bound.Upstream, bound.Total = upstream, total
		return c.seal(ctx, &bound)
	}
	reply := &Reply{Members: map[string]any{}, Vended: len(body.Credentials) > 0}
	if body.Status != "" {
		reply.Members["status"] = body.Status
	}
	if body.PlanID != "" {
		reply.Members["plan-id"] = bind(body.PlanID, 0)
	}
	for i, task := range body.PlanTasks {
		body.PlanTasks[i] = bind(task, len(body.PlanTasks))
		reply.Members["plan-tasks"] = body.PlanTasks
	}
	if body.ScanTasks != nil {
		reply.Members["file-scan-tasks"] = body.ScanTasks
	}
	if body.DeleteFiles != nil {
		reply.Members["delete-files"] = body.DeleteFiles
	}
	return reply, nil
}
