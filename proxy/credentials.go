package proxy

import (
	"net/http"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/internal/vending"
)

func (x *exchange) delegation() string {
	return strings.Join(x.request.Header["X-Iceberg-Access-Delegation"], ",")
}

// asksForStorage reports whether the request names a kind of storage access that the gateway knows.
func (x *exchange) asksForStorage() bool {
	credentials, signing := vending.Asked(x.delegation())
	return credentials || signing
}

// storageAccess returns what the caller asked for and may have of a real table's files, or nil.
// fresh is what the upstream vended with a staged create, whose grant is one to write.
func (x *exchange) storageAccess(grant *access.Grant, staged bool, fresh *model.StorageAccess) (*model.StorageAccess, error) {
	if !x.asksForStorage() || grant.Table.Kind != model.KindTable {
		return nil, nil
	}
	ask := x.ask(grant, staged)
	ask.Fresh = fresh
	return x.vending.Access(x.ctx, ask)
}

// ask asks for the most that the caller may do with a table that it may read, or has staged.
func (x *exchange) ask(grant *access.Grant, staged bool) vending.Ask {
	ask := vending.Ask{
		Service: x.access, Grant: grant, Write: staged, Staged: staged,
		Delegation: x.delegation(), PublicURL: x.publicURL(), TableURL: x.tableURL(),
	}
	if !staged {
		if writer := x.access.Writable(x.ctx, grant); writer != nil {
			x.record.Rules = addRules(x.record.Rules, writer.Decision.Rules)
			ask.Grant, ask.Write = writer, true
		}
	}
	return ask
}

// authorizeFiles makes a load's decision, or finds the table that the caller has staged.
func (x *exchange) authorizeFiles() (_ *access.Grant, staged bool, _ error) {
	grant, err := x.access.Authorize(x.ctx, x.caller, model.Read, model.KindTable, x.resource)
	if access.Missing(err) || model.StatusOf(err) == http.StatusForbidden && grant != nil && grant.Object == nil {
		if pending, stagedErr := x.access.Staged(x.ctx, x.caller, x.resource); stagedErr == nil && !x.target.Warehouse.ReadOnly {
			grant, staged, err = pending, true, nil
		}
	}
	grant, err = x.decided(grant, err)
	return grant, staged, err
}

// loadCredentials gives a running job new credentials, if today's policy still does.
func loadCredentials(x *exchange) (*reply, error) {
	grant, staged, err := x.authorizeFiles()
	if err != nil {
		return nil, err
	}
	vended, err := x.refreshedAccess(grant, staged)
	if err != nil {
		return nil, err
	}
	credentials := []model.StorageCredential{}
	if vended != nil {
		x.delivers(grant)
		credentials, x.record.Credential = vended.Credentials, vended.Scope
	}
	return jsonReply(rawjson.Of(map[string]any{"storage-credentials": credentials})), nil
}

func (x *exchange) refreshedAccess(grant *access.Grant, staged bool) (*model.StorageAccess, error) {
	if grant.Decision.Delivery != model.DeliverMasked {
		return x.vending.Refresh(x.ctx, x.ask(grant, staged))
	}
	table, err := x.server.masked.Load(x.ctx, x.access, grant, masked.Address{PublicURL: x.publicURL(), TableURL: x.tableURL()})
	if err != nil {
		return nil, err
	}
	return table.Access, nil
}

func maySign(target *access.Target, _ *model.Traits) bool { return vending.MaySign(target) }

// signRequest signs one request to S3 for a caller who holds no keys.
func signRequest(x *exchange) (*reply, error) {
	grant, staged, err := x.authorizeFiles()
	if err != nil {
		return nil, err
	}
	var request vending.SignRequest
	if _, err := x.readBody(&request); err != nil {
		return nil, err
	}
	signed, err := x.vending.Sign(x.ctx, x.ask(grant, staged), &request)
	if err != nil {
		return nil, err
	}
	x.delivers(grant)
	x.record.Credential = signed.Scope
	return jsonReply(rawjson.Of(signed)), nil
}
