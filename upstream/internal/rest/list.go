package rest

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// maxPages ends a listing whose server hands out new tokens for ever.
const maxPages = 10_000

type identifier struct {
	Namespace []string `json:"namespace"`
	Name      string   `json:"name"`
}

// A page is any of the four list replies.
type page struct {
	Namespaces  [][]string        `json:"namespaces"`
	Identifiers []json.RawMessage `json:"identifiers"`
	Next        string            `json:"next-page-token"`
	// Unreachable is how BigLake says that a list is partial.
	Unreachable []json.RawMessage `json:"unreachable"`
}

// list answers with one page if the call has a pageToken, and otherwise with all of them.
func (c *Catalog) list(ctx context.Context, l *layout, call *model.Call) (*model.Reply, *model.Error) {
	if call.Op == model.ListNamespaces && len(call.Namespace) > 0 && l.dialect.flat {
		if _, err := c.exists(ctx, l, &model.Call{Op: model.NamespaceExists, Namespace: call.Namespace, AsReader: call.AsReader}); err != nil {
			return nil, err
		}
		return listing(call, nil, "")
	}
	s, ask, paged := c.server, *call, call.Query.Has("pageToken")
	if !paged {
		ask.Query = nil
	}
	var names []string
	seen, tokens, size := map[string]bool{}, map[string]bool{call.Query.Get("pageToken"): true}, int64(0)
	for {
		reply, err := c.read(ctx, l, &ask)
		if err != nil && len(tokens) > 1 && !err.Outage() {
			return nil, s.badGateway("broke off a listing: %s", err.Message)
		} else if err != nil {
			return nil, err
		}
		var p page
		found, valid := []string(nil), json.Unmarshal(reply.Body, &p) == nil
		if valid {
			found, valid = p.names(call, l.traits.FoldsCase)
		}
		size += int64(len(reply.Body))
		switch {
		case !valid:
			return nil, s.badGateway("answered %s with something other than a list of names", call.Op)
		case len(p.Unreachable) > 0:
			return nil, s.unavailable("could list only a part of the catalog")
		case p.Next != "" && tokens[p.Next], len(tokens) > maxPages:
			return nil, s.badGateway("never reaches the end of a listing")
		case size > s.opts.MaxBody:
			return nil, s.outage(&outcome{err: errTooLarge})
		}
		for _, name := range found {
			if !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
		if paged || p.Next == "" {
			return listing(call, names, p.Next)
		}
		tokens[p.Next], ask.Query = true, url.Values{"pageToken": {p.Next}}
	}
}

// names returns the last level of each entry. It leaves out namespaces that are not children of
// the one asked about: some servers ignore the parent, which sends clients that walk the tree
// round in circles.
func (p *page) names(call *model.Call, foldsCase bool) (names []string, valid bool) {
	same := func(a, b string) bool { return a == b || foldsCase && strings.EqualFold(a, b) }
	if call.Op == model.ListNamespaces {
		depth := len(call.Namespace)
		for _, levels := range p.Namespaces {
			if len(levels) == depth+1 && slices.EqualFunc(levels[:depth], call.Namespace, same) {
				names = append(names, levels[depth])
			}
		}
		return names, !slices.Contains(names, "")
	}
	for _, raw := range p.Identifiers {
		var id identifier
		var levels []string // as functions are listed
		if json.Unmarshal(raw, &id) != nil && json.Unmarshal(raw, &levels) == nil && len(levels) > 0 {
			id.Name = levels[len(levels)-1]
		}
		names = append(names, id.Name)
	}
	return names, !slices.Contains(names, "")
}

// listing writes the reply. The last page has no token at all, since Java loops on an empty one.
func listing(call *model.Call, names []string, next string) (*model.Reply, *model.Error) {
	entries := make([]any, len(names))
	for i, name := range names {
		if call.Op == model.ListNamespaces || call.Op == model.ListFunctions {
			entries[i] = append(slices.Clip(call.Namespace), name)
		} else {
			entries[i] = identifier{call.Namespace, name}
		}
	}
	reply := map[string]any{"identifiers": entries}
	if call.Op == model.ListNamespaces {
		reply = map[string]any{"namespaces": entries}
	}
	if next != "" {
		reply["next-page-token"] = next
	}
	body, err := json.Marshal(reply)
	if err != nil {
		return nil, model.Errorf(http.StatusInternalServerError, model.TypeInternal, "the listing could not be written").Because(err)
	}
	return &model.Reply{Body: body}, nil
}
