package proxy

import (
	"net/url"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// drop removes a table or a view.
func drop(x *exchange) (*reply, error) {
	call := x.call(nil)
	if x.route.kind == model.KindTable {
		// It is always stated, since one catalog purges unless told not to.
		switch purge := strings.ToLower(x.query.Get("purgeRequested")); purge {
		case "", "false":
			call.Query = url.Values{"purgeRequested": {"false"}}
		case "true":
			call.Query = url.Values{"purgeRequested": {purge}}
		default:
			return nil, model.BadRequest("purgeRequested must be true or false")
		}
	}
	if _, err := x.authorize(); x.unlessReplayed(err) != nil {
		return nil, err
	}
	_, err := x.forward(call, x.resource)
	return noContent(), err
}

// unregister takes a table out of the catalog and leaves its files.
func unregister(x *exchange) (*reply, error) {
	grant, err := x.authorize()
	if x.unlessReplayed(err) != nil {
		return nil, err
	}
	if err == nil {
		// The reply is the raw table, which a restricted caller must not have.
		reading, err := x.access.AuthorizeObject(x.ctx, x.caller, model.Read, grant.Object)
		if err == nil && !reading.Decision.Restrictions.None() {
			_, _ = x.decided(reading, nil)
			return nil, model.Forbidden("%s may read %s only under restrictions, and so cannot unregister it", x.caller.Subject, x.resource)
		}
	}
	answer, err := x.forward(x.call(nil), x.resource)
	if err != nil {
		return nil, err
	}
	_, result, err := x.changed(answer)
	if err != nil {
		return nil, err
	}
	return result.encode(), nil
}

// rename moves a table or a view to another name in its warehouse.
func rename(x *exchange) (*reply, error) {
	var request struct {
		Source      identifier `json:"source"`
		Destination identifier `json:"destination"`
	}
	body, err := x.readBody(&request)
	if err != nil {
		return nil, err
	}
	from, err := x.named(request.Source)
	if err != nil {
		return nil, err
	}
	x.concerns(from)
	to, err := x.named(request.Destination)
	if err != nil {
		return nil, err
	}
	x.record.Related = []string{to.String()}
	if err := access.CheckNewName(to.Name); err != nil {
		return nil, err
	}
	if _, err := x.decided(x.access.AuthorizeRename(x.ctx, x.caller, x.route.kind, from, to)); x.unlessReplayed(err) != nil {
		return nil, err
	}
	_, err = x.forward(&model.Call{Body: body}, from, to)
	return noContent(), err
}
