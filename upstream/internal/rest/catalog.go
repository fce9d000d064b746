package rest

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
)

// A Catalog is one of a Server's catalogs.
type Catalog struct {
	server *Server
	// name is what the server calls it, and prefix is the operator's choice of URL prefix, if any.
	name, prefix string
	fromWildcard bool
	base         *url.URL
	service      string

	discovery singleflight.Group
	layout    atomic.Pointer[layout]
}

// Catalog returns the catalog behind a warehouse. It makes no call.
func (s *Server) Catalog(w *config.Warehouse) (*Catalog, error) {
	c := &Catalog{server: s, name: w.Catalog, prefix: w.Prefix, fromWildcard: w.FromWildcard, base: s.base, service: s.signingName()}
	if isTableBucket(c.name) && (c.service == "glue" || s.cfg.Auth.Service == "") {
		c.service = "s3tables"
		if s.base.String() == awsURI("glue", s.cfg.Region) {
			var err error
			if c.base, err = parseBase(awsURI("s3tables", s.cfg.Region)); err != nil {
				return nil, err
			}
		}
	}
	return c, nil
}

// Traits asks the server once, and then answers from memory.
func (c *Catalog) Traits(ctx context.Context) (*model.Traits, error) {
	l, err := c.discover(ctx)
	if err != nil {
		return nil, err
	}
	return l.traits, nil
}

// Do returns a reply of the operation's type, or a *model.Error.
func (c *Catalog) Do(ctx context.Context, call *model.Call) (*model.Reply, error) {
	reply, err := c.do(ctx, call)
	if err != nil {
		return nil, err
	}
	return reply, nil
}

func (c *Catalog) do(ctx context.Context, call *model.Call) (*model.Reply, *model.Error) {
	l, err := c.discover(ctx)
	switch {
	case err != nil && Changes(call.Op):
		return nil, notApplied(err)
	case err != nil:
		return nil, err
	case call.Op == model.CommitTransaction:
		return c.transact(ctx, l, call)
	case !l.traits.Operations[call.Op]:
		return nil, c.server.unsupported(call.Op)
	case call.Op == model.CreateTable, call.Op == model.RegisterTable:
		return c.addTable(ctx, l, call)
	case Changes(call.Op):
		return c.change(ctx, l, call)
	}
	switch call.Op {
	case model.ListNamespaces, model.ListTables, model.ListViews, model.ListFunctions:
		return c.list(ctx, l, call)
	case model.NamespaceExists, model.TableExists, model.ViewExists:
		return c.exists(ctx, l, call)
	}
	reply, err := c.read(ctx, l, call)
	if call.Op == model.LoadTable && l.refusedVending(call, err) {
		return c.read(ctx, l, withoutVending(call))
	}
	return reply, err
}

// refusedVending reports whether a call may have failed only because it asked for credentials.
// The engine may have storage access of its own, so the table is worth having without them.
func (l *layout) refusedVending(call *model.Call, err *model.Error) bool {
	return err != nil && err.Status == http.StatusBadRequest && call.Vend && !call.Sign && l.dialect.mayRefuseVending
}

func withoutVending(call *model.Call) *model.Call {
	plain := *call
	plain.Vend, plain.Sign = false, false
	return &plain
}

// Changes reports whether an operation can change a catalog.
func Changes(op model.Operation) bool {
	switch op {
	case model.PlanTableScan, model.CancelPlanning, model.FetchScanTasks, model.ReportMetrics, model.SignRequest, model.GetToken:
		return false
	}
	method, _ := op.Route()
	return method == http.MethodPost || method == http.MethodDelete
}

func (c *Catalog) read(ctx context.Context, l *layout, call *model.Call) (*model.Reply, *model.Error) {
	r, err := c.newRequest(l, call)
	if err != nil {
		return nil, err
	}
	s := c.server
	o := s.guarded(ctx, r)
	switch {
	case o.status == http.StatusNotModified && r.header["If-None-Match"] != nil:
		return &model.Reply{NotModified: true, ETag: cmp.Or(o.header.Get("Etag"), call.IfNoneMatch)}, nil
	case o.status == http.StatusNotImplemented && !essential(call.Op):
		return nil, s.unsupported(call.Op)
	case !o.succeeded():
		return nil, s.failure(call, o)
	}
	return s.reply(call, o)
}

// exists loads the object. A reply to HEAD has no body, so its 404 could be any proxy's, and
// several catalogs do not serve it.
func (c *Catalog) exists(ctx context.Context, l *layout, call *model.Call) (*model.Reply, *model.Error) {
	load := &model.Call{Op: loadFor(call.Op), Namespace: call.Namespace, Name: call.Name, AsReader: call.AsReader}
	if load.Op == model.LoadTable {
		load.Query = url.Values{"snapshots": {"refs"}}
	}
	if _, err := c.read(ctx, l, load); err != nil && err.Type != model.TypeNotFound {
		return nil, err
	}
	return &model.Reply{}, nil
}

// loadFor returns the load that stands in for a check of existence.
func loadFor(exists model.Operation) model.Operation {
	switch exists {
	case model.NamespaceExists:
		return model.LoadNamespaceMetadata
	case model.ViewExists:
		return model.LoadView
	}
	return model.LoadTable
}

const vendedCredentials = "vended-credentials"

// header returns the headers of every request to the catalog, in a new map.
func (c *Catalog) header() http.Header {
	header := make(http.Header, len(c.server.headers)+2)
	header["Accept"] = []string{"application/json"}
	maps.Copy(header, c.server.headers)
	return header
}

// newRequest builds the request for a call from its parts. Nothing of the client's is copied.
func (c *Catalog) newRequest(l *layout, call *model.Call) (*request, *model.Error) {
	method, template := call.Op.Route()
	path, err := l.path(template, call)
	if err != nil {
		return nil, err
	}
	query, err := l.query(call)
	if err != nil {
		return nil, err
	}
	r := &request{operation: string(call.Op), method: method, url: at(c.base, path, query), header: c.header(), service: c.service}
	if r.login, err = c.server.readerOrWriter(call); err != nil {
		return nil, err
	}
	switch {
	case Changes(call.Op):
		r.effect = change
	case call.Op == model.FetchScanTasks, call.Op == model.ReportMetrics:
		r.effect = single
	}
	if method == http.MethodPost {
		r.body, r.header["Content-Type"] = call.Body, []string{"application/json"}
	}
	if call.IdempotencyKey != "" && l.traits.IdempotencyLifetime != "" && method != http.MethodGet {
		r.header["Idempotency-Key"] = []string{call.IdempotencyKey}
	}
	// A 304 would bring no credentials.
	if call.IfNoneMatch != "" && call.Op == model.LoadTable && !call.Vend {
		r.header["If-None-Match"] = []string{call.IfNoneMatch}
	}
	switch call.Op {
	case model.LoadTable, model.CreateTable, model.RegisterTable, model.UpdateTable, model.LoadCredentials, model.PlanTableScan, model.FetchPlanningResult:
		if delegation := l.delegation(call); delegation != "" {
			r.header["X-Iceberg-Access-Delegation"] = []string{delegation}
		}
	}
	return r, nil
}

// delegation names at most one way to storage, since Gravitino refuses a list.
func (l *layout) delegation(call *model.Call) string {
	switch {
	case call.Sign:
		return "remote-signing"
	case call.Vend, call.Op == model.LoadCredentials:
		return vendedCredentials
	}
	return l.dialect.plainDelegation
}

// path fills in a route's template, encoding each name once.
func (l *layout) path(template string, call *model.Call) (string, *model.Error) {
	var path strings.Builder
	path.Grow(len(l.root) + len(template) + len(call.Name) + 32)
	path.WriteString(l.root)
	for part := range strings.SplitSeq(strings.TrimPrefix(template, "/v1/{prefix}/"), "/") {
		switch part {
		case "{namespace}":
			var err *model.Error
			if part, err = l.separator.join(call.Namespace); err != nil {
				return "", err
			}
		case "{table}", "{view}", "{function}":
			part = escape(call.Name)
		case "{plan-id}":
			part = escape(call.PlanID)
		}
		if part == "" || part == "." || part == ".." { // each would name another route
			return "", model.BadRequest("%q cannot be a name", part)
		}
		path.WriteByte('/')
		path.WriteString(part)
	}
	return path.String(), nil
}

// query returns the parameters that the operation takes, sorted as SigV4 signs them.
func (l *layout) query(call *model.Call) (string, *model.Error) {
	var pairs []string
	pass := func(key string) {
		if call.Query.Has(key) {
			pairs = append(pairs, key+"="+escape(call.Query.Get(key)))
		}
	}
	switch call.Op {
	case model.LoadTable:
		pass("snapshots")
	case model.LoadCredentials:
		pass("planId")
	case model.DropTable: // always spelled out, since Lakekeeper purges by default
		if strings.EqualFold(call.Query.Get("purgeRequested"), "true") {
			return "purgeRequested=true", nil
		}
		return "purgeRequested=false", nil
	case model.ListNamespaces, model.ListTables, model.ListViews, model.ListFunctions:
		pass("pageSize")
		pass("pageToken")
		if call.Op == model.ListNamespaces && len(call.Namespace) > 0 {
			parent, err := l.separator.join(call.Namespace)
			if err != nil {
				return "", err
			}
			pairs = append(pairs, "parent="+parent)
		}
	}
	return strings.Join(pairs, "&"), nil
}
