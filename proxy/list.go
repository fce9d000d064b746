package proxy

import (
	"encoding/base64"
	"slices"
	"strconv"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// list answers a listing with the names that the caller may see. The gateway pages by
// itself, since an upstream's page token can hold a name that the caller may not see.
func list(x *exchange) (*reply, error) {
	op := x.route.op
	after, size, err := x.page()
	if err != nil {
		return nil, err
	}
	var names []string
	if x.traits.Operations[op] {
		if names, err = x.access.Names(x.ctx, op, x.resource); err != nil {
			return nil, err
		}
	}
	start, found := slices.BinarySearch(names, after)
	if found {
		start++
	}
	names = names[start:]
	if size == 0 {
		size = len(names)
	}
	// One name beyond the page shows whether another page follows.
	var visible []string
	for len(names) > 0 && len(visible) <= size {
		batch := names[:min(size+1, len(names))]
		shown, err := x.access.Visible(x.ctx, x.caller, op, x.resource, batch)
		if err != nil {
			return nil, err
		}
		visible, names = append(visible, shown...), names[len(batch):]
	}
	answer := map[string]any{"next-page-token": nil}
	if len(visible) > size {
		visible = visible[:size]
		answer["next-page-token"] = base64.RawURLEncoding.EncodeToString([]byte(visible[size-1]))
	}
	items := make([]any, len(visible))
	for i, name := range visible {
		if r := access.Child(op, x.resource, name); op == model.ListTables || op == model.ListViews {
			items[i] = identifier{Namespace: r.Namespace, Name: r.Name}
		} else {
			items[i] = r.Levels()[1:]
		}
	}
	if op == model.ListNamespaces {
		answer["namespaces"] = items
	} else {
		answer["identifiers"] = items
	}
	return jsonReply(rawjson.Of(answer)), nil
}

// page returns the name after which the page starts, and its size. Size 0 is everything,
// which is also what a request without a pageToken gets.
func (x *exchange) page() (after string, size int, err error) {
	if text := x.query.Get("pageSize"); text != "" {
		parsed, err := strconv.ParseInt(text, 10, 32)
		if err != nil || parsed < 1 {
			return "", 0, model.BadRequest("pageSize must be a positive number")
		}
		size = int(parsed)
	}
	if !x.query.Has("pageToken") {
		return "", 0, nil
	}
	last, err := base64.RawURLEncoding.DecodeString(x.query.Get("pageToken"))
	if err != nil {
		return "", 0, model.BadRequest("the pageToken is not one that this gateway gave out")
	}
	return string(last), size, nil
}
