package rest

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/bergway/bergway/internal/model"
)

// addTable creates or registers a table. It makes up for what some catalogs want of such a call,
// or get wrong about it.
func (c *Catalog) addTable(ctx context.Context, l *layout, call *model.Call) (*model.Reply, *model.Error) {
	var table struct {
		Name     string `json:"name"`
		Location string `json:"location"`
		Staged   *bool  `json:"stage-create"`
	}
	if json.Unmarshal(call.Body, &table) != nil {
		return nil, model.BadRequest("the body is not a request to add a table")
	}
	creates := call.Op == model.CreateTable
	if creates && l.dialect.recreates {
		if err := c.checkVacant(ctx, l, model.Resource{Namespace: call.Namespace, Name: table.Name}); err != nil {
			return nil, err
		}
	}
	if creates && l.dialect.needsStageCreate && table.Staged == nil {
		body, err := withMember(call.Body, "stage-create", "false")
		if err != nil {
			return nil, model.BadRequest("the body is not a request to add a table")
		}
		spelledOut := *call
		spelledOut.Body, call = body, &spelledOut
	}
	if staged := creates && table.Staged != nil && *table.Staged; call.Vend && l.dialect.mayRefuseVending && !staged {
		return c.addThenVend(ctx, l, call, table.Name)
	}
	reply, err := c.change(ctx, l, call)
	switch {
	case l.refusedVending(call, err): // a staged create changes nothing, so it can be sent again
		again := withoutVending(call)
		again.IdempotencyKey = "" // or the refusal would be replayed
		return c.change(ctx, l, again)
	case err != nil && err.Status == http.StatusBadRequest && creates && l.dialect.needsLocation && table.Location == "":
		return nil, model.BadRequest("%s (this catalog needs a location for each new table: give the namespace one, or set the warehouse's storage.roots)", err.Message)
	}
	return reply, err
}

func (c *Catalog) checkVacant(ctx context.Context, l *layout, table model.Resource) *model.Error {
	_, err := c.exists(ctx, l, &model.Call{Op: model.TableExists, Namespace: table.Namespace, Name: table.Name})
	switch {
	case err == nil:
		return model.Errorf(http.StatusConflict, model.TypeAlreadyExists, "Table already exists: %s", table.InCatalog())
	case err.Status == http.StatusNotFound:
		return nil
	}
	return notApplied(err)
}

// addThenVend asks for credentials in a call of their own. A catalog that cannot vend would
// otherwise add the table, and then answer 400.
func (c *Catalog) addThenVend(ctx context.Context, l *layout, call *model.Call, name string) (*model.Reply, *model.Error) {
	added, err := c.change(ctx, l, withoutVending(call))
	if err != nil {
		return nil, err
	}
	if loaded, err := c.read(ctx, l, &model.Call{Op: model.LoadTable, Namespace: call.Namespace, Name: name, Vend: true, Sign: call.Sign}); err == nil {
		return loaded, nil
	}
	return added, nil
}
