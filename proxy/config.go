package proxy

import (
	"maps"
	"slices"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// getConfig tells a client its prefix, and which operations work in its warehouse.
func getConfig(x *exchange) (*reply, error) {
	answer := struct {
		Defaults            map[string]string `json:"defaults"`
		Overrides           map[string]string `json:"overrides"`
		Endpoints           []string          `json:"endpoints"`
		IdempotencyLifetime string            `json:"idempotency-key-lifetime,omitempty"`
	}{
		Defaults:            map[string]string{},
		Overrides:           map[string]string{"prefix": x.resource.Warehouse},
		IdempotencyLifetime: x.traits.IdempotencyLifetime,
	}
	maps.Copy(answer.Defaults, x.traits.Defaults)
	for _, routed := range x.target.Routes {
		traits, err := routed.Traits(x.ctx)
		if err != nil {
			return nil, err
		}
		if traits.IdempotencyLifetime != answer.IdempotencyLifetime {
			answer.IdempotencyLifetime = ""
		}
	}
	for i := range x.server.router.rows {
		row := &x.server.router.rows[i]
		if row.op == model.GetConfig || row.op == model.GetToken || row.changes() && x.target.Warehouse.ReadOnly {
			continue
		}
		if x.warehouseServes(row) {
			answer.Endpoints = append(answer.Endpoints, row.op.Endpoint())
		}
	}
	return jsonReply(rawjson.Of(answer)), nil
}

// warehouseServes reports whether an operation works in any catalog of the exchange's warehouse.
func (x *exchange) warehouseServes(row *route) bool {
	main, err := x.access.Target(model.Resource{Warehouse: x.resource.Warehouse})
	if err != nil {
		return false
	}
	for _, target := range append(slices.Collect(maps.Values(main.Routes)), main) {
		if traits, err := target.Traits(x.ctx); err == nil && row.worksIn(target, traits) {
			return true
		}
	}
	return false
}
