package proxy

import (
	"net/url"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/planning"
	"github.com/bergway/bergway/internal/rawjson"
)

// planPatience is how long a plan may take before the client is told to poll for it.
const planPatience = 20 * time.Second

func planScan(x *exchange) (*reply, error) {
	body, err := x.readBody(&struct{}{})
	if err != nil {
		return nil, err
	}
	patience := planPatience
	if strings.HasPrefix(x.request.UserAgent(), "PyIceberg/") {
		patience = 0 // its releases up to 0.12 cannot poll
	}
	return x.plan(func(call planning.Call) (*planning.Reply, error) {
		return x.server.planner.Submit(x.ctx, call, body, patience)
	})
}

func fetchPlan(x *exchange) (*reply, error) {
	return x.plan(func(call planning.Call) (*planning.Reply, error) {
		return x.server.planner.Poll(x.ctx, call, x.planID())
	})
}

func cancelPlan(x *exchange) (*reply, error) {
	return x.plan(func(call planning.Call) (*planning.Reply, error) {
		return nil, x.server.planner.Cancel(x.ctx, call, x.planID())
	})
}

func fetchScanTasks(x *exchange) (*reply, error) {
	var body struct {
		PlanTask string `json:"plan-task"`
	}
	if _, err := x.readBody(&body); err != nil {
		return nil, err
	}
	if body.PlanTask == "" {
		return nil, model.BadRequest("the body lacks its plan-task")
	}
	return x.plan(func(call planning.Call) (*planning.Reply, error) {
		return x.server.planner.Tasks(x.ctx, call, body.PlanTask)
	})
}

func (x *exchange) planID() string {
	id, _ := url.PathUnescape(x.vars["plan-id"]) // an empty id is no plan's
	return id
}

// plan makes the same decision as a load, and then takes one step of planning.
func (x *exchange) plan(step func(planning.Call) (*planning.Reply, error)) (*reply, error) {
	grant, err := x.authorize()
	if err != nil {
		return nil, err
	}
	answer, err := step(planning.Call{Service: x.access, Grant: grant, Keys: x.keys, Traits: x.traits})
	if err != nil || answer == nil {
		return noContent(), err
	}
	x.delivers(grant)
	if answer.Failure != nil {
		e := x.failed(answer.Failure)
		answer.Members["error"] = map[string]any{"message": e.Message, "type": e.Type, "code": e.Status}
	}
	if x.record.SnapshotIDs = nil; answer.SnapshotID != 0 {
		x.record.SnapshotIDs = []int64{answer.SnapshotID}
	}
	if answer.Vended { // the caller gets what a load would give it instead
		storage, err := x.storageAccess(grant, false, nil)
		if err != nil {
			return nil, err
		}
		if storage != nil && len(storage.Credentials) > 0 {
			answer.Members["storage-credentials"], x.record.Credential = storage.Credentials, storage.Scope
		}
	}
	return jsonReply(rawjson.Of(answer.Members)), nil
}
