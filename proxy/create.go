package proxy

import (
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// create makes a table or a view, or stages a table.
func create(x *exchange) (*reply, error) {
	var creation access.Creation
	body, err := x.readBody(&creation)
	if err != nil {
		return nil, err
	}
	if err := x.concernsNew(creation.Name); err != nil {
		return nil, err
	}
	asked := creation.Location
	_, err = x.decided(x.access.AuthorizeCreate(x.ctx, x.caller, x.route.kind, x.resource, &creation))
	if !creation.Staged { // replaying a staged create would give out access to a table that is live by now
		err = x.unlessReplayed(err)
	}
	if err != nil {
		return nil, err
	}
	if creation.Location != asked {
		members, err := rawjson.Parse(body)
		if err != nil {
			return nil, err
		}
		body = members.With("location", rawjson.Of(creation.Location)).Bytes()
	}
	call := &model.Call{Namespace: x.resource.Namespace, Body: body}
	if creation.Staged && x.route.kind == model.KindTable {
		return x.stage(call)
	}
	answer, err := x.forward(call, x.resource)
	if err != nil {
		return nil, err
	}
	return x.created(answer)
}

// concernsNew makes the exchange about a name that is to be added to the path's namespace.
func (x *exchange) concernsNew(name string) error {
	r, err := x.named(identifier{Namespace: x.resource.Namespace, Name: name})
	if err != nil {
		return err
	}
	x.concerns(r)
	return access.CheckNewName(name)
}

// created answers with the new table as a load would. If the caller may not read it, or the
// load fails, the change has still been made, and the answer is the table without its keys.
func (x *exchange) created(answer *model.Reply) (*reply, error) {
	upstream, plain, err := x.changed(answer)
	if err != nil {
		return nil, err
	}
	x.access.Occupy(x.ctx, x.target, upstream.Table.Location)
	grant, err := x.access.Authorize(x.ctx, x.caller, model.Read, x.route.kind, x.resource)
	if err == nil && grant.Table.UUID == upstream.Table.UUID {
		var delivered *reply
		if delivered, err = x.deliver(grant, false); err == nil {
			return delivered, nil
		}
	}
	if err != nil && model.AsError(err).Outage() {
		x.server.log.WarnContext(x.ctx, "a new table was answered without storage access", "resource", x.record.Resource, "error", err)
	}
	return plain.encode(), nil
}

// stage begins a create whose commit comes later. Until then the catalog holds nothing,
// so a failure here may be told as it is.
func (x *exchange) stage(call *model.Call) (*reply, error) {
	call.Vend = x.target.Warehouse.Storage.Vending == nil && x.asksForStorage()
	answer, err := x.forward(call, x.resource)
	if err != nil {
		return nil, err
	}
	upstream, result, err := x.changed(answer)
	if err != nil {
		return nil, err
	}
	object, err := x.access.Staging(x.ctx, x.resource, upstream)
	if err != nil {
		return nil, err
	}
	grant, err := x.decided(x.access.AuthorizeObject(x.ctx, x.caller, model.Create, object))
	if err != nil {
		return nil, err
	}
	var vended *model.StorageAccess
	if call.Vend {
		if vended, err = access.ReadStorageAccess(answer.Body, upstream.Table); err != nil {
			return nil, model.BadGateway("the catalog's storage credentials cannot be read").Because(err)
		}
	}
	x.access.Stage(x.ctx, x.caller, object, vended)
	if result.storage, err = x.storageAccess(grant, true, vended); err != nil {
		return nil, err
	}
	if result.storage != nil {
		x.record.Credential = result.storage.Scope
	}
	return result.encode(), nil
}

// register adds a table or a view whose metadata file exists already.
func register(x *exchange) (*reply, error) {
	var request struct {
		Name             string `json:"name"`
		MetadataLocation string `json:"metadata-location"`
	}
	body, err := x.readBody(&request)
	if err != nil {
		return nil, err
	}
	if err := x.concernsNew(request.Name); err != nil {
		return nil, err
	}
	if _, err := x.decided(x.access.Permit(x.ctx, x.caller, x.route.privilege, x.resource)); err != nil {
		return nil, err
	}
	if request.MetadataLocation == "" {
		return nil, model.BadRequest("the body must have a metadata-location")
	}
	answer, err := x.forward(&model.Call{Namespace: x.resource.Namespace, Body: body}, x.resource)
	if err != nil {
		return nil, err
	}
	return x.created(answer)
}
