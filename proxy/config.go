package proxy

import (
	"maps"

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
	for i := range x.server.router.rows {
		row := &x.server.router.rows[i]
		if row.op == model.GetConfig || row.op == model.GetToken || row.changes() && x.target.Warehouse.ReadOnly {
			continue
		}
		if row.worksIn(x.target, x.traits) {
			answer.Endpoints = append(answer.Endpoints, row.op.Endpoint())
		}
	}
	return jsonReply(rawjson.Of(answer)), nil
}
