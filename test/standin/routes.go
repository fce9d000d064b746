package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
)

type object = map[string]any

// A problem is an error that the catalog answers with.
type problem struct {
	status        int
	kind, message string
}

func badRequest(format string, args ...any) *problem {
	return &problem{http.StatusBadRequest, "BadRequestException", fmt.Sprintf(format, args...)}
}

func icebergError(p *problem) any {
	return object{"error": object{"message": p.message, "type": p.kind, "code": p.status}}
}

// A route's handler returns the reply's body, or nil for 204.
type route struct {
	operation, method, path string
	handle                  func(*Catalog, *Request) (object, *problem)
}

func routes() []route {
	const (
		get, head, post, remove = http.MethodGet, http.MethodHead, http.MethodPost, http.MethodDelete

		namespace = "namespaces/{namespace}"
		table     = namespace + "/tables/{table}"
		view      = namespace + "/views/{view}"
	)
	return []route{
		{"listNamespaces", get, "namespaces", (*Catalog).listNamespaces},
		{"createNamespace", post, "namespaces", (*Catalog).createNamespace},
		{"loadNamespaceMetadata", get, namespace, (*Catalog).loadNamespace},
		{"namespaceExists", head, namespace, (*Catalog).loadNamespace},
		{"dropNamespace", remove, namespace, (*Catalog).dropNamespace},
		{"updateProperties", post, namespace + "/properties", (*Catalog).updateProperties},
		{"listTables", get, namespace + "/tables", tables.list},
		{"createTable", post, namespace + "/tables", (*Catalog).createTable},
		{"registerTable", post, namespace + "/register", tables.register},
		{"loadTable", get, table, tables.load},
		{"tableExists", head, table, tables.load},
		{"updateTable", post, table, (*Catalog).updateTable},
		{"dropTable", remove, table, tables.drop},
		{"unregisterTable", post, table + "/unregister", tables.drop},
		{"loadCredentials", get, table + "/credentials", (*Catalog).loadCredentials},
		{"reportMetrics", post, table + "/metrics", (*Catalog).reportMetrics},
		{"planTableScan", post, table + "/plan", (*Catalog).plan},
		{"fetchPlanningResult", get, table + "/plan/{plan-id}", (*Catalog).plan},
		{"cancelPlanning", remove, table + "/plan/{plan-id}", (*Catalog).plan},
		{"fetchScanTasks", post, table + "/tasks", (*Catalog).plan},
		{"renameTable", post, "tables/rename", tables.rename},
		{"commitTransaction", post, "transactions/commit", (*Catalog).commitTransaction},
		{"listViews", get, namespace + "/views", views.list},
		{"createView", post, namespace + "/views", (*Catalog).createView},
		{"registerView", post, namespace + "/register-view", views.register},
		{"loadView", get, view, views.load},
		{"viewExists", head, view, views.load},
		{"replaceView", post, view, (*Catalog).replaceView},
		{"dropView", remove, view, views.drop},
		{"renameView", post, "views/rename", views.rename},
		{"listFunctions", get, namespace + "/functions", functions.list},
		{"loadFunction", get, namespace + "/functions/{function}", functions.load},
	}
}

// route works out what a request asks for. A prefix matches only byte for byte.
func (s *Server) route(r *Request) {
	q := &s.quirks
	switch r.Path {
	case q.base + "/v1/config":
		r.Operation = "getConfig"
	case q.tokenPath, googleTokenPath, stsPath:
		r.Operation = "getToken"
	}
	for _, c := range s.catalogs {
		rest, ok := strings.CutPrefix(r.Path, strings.TrimSuffix(cmp.Or(q.routesBase, q.base)+"/v1/"+c.Prefix, "/")+"/")
		if !ok {
			continue
		}
		for _, route := range routes() {
			if route.method == r.Method && s.match(r, strings.Split(route.path, "/"), strings.Split(rest, "/")) {
				r.Operation, r.catalog = route.operation, c
				return
			}
		}
	}
}

func (s *Server) match(r *Request, template, segments []string) bool {
	if !slices.EqualFunc(template, segments, func(want, got string) bool { return want == got || want[0] == '{' && got != "" }) {
		return false
	}
	for i, part := range template {
		decoded, _ := url.PathUnescape(segments[i])
		switch part {
		case "{namespace}":
			r.Namespace = s.split(decoded)
		case "{plan-id}":
			r.planID = decoded
		case "{table}", "{view}", "{function}":
			r.Name = decoded
		}
	}
	return true
}

func (s *Server) split(namespace string) []string {
	separator, _ := url.PathUnescape(cmp.Or(s.quirks.separator, "%1F"))
	return strings.Split(namespace, separator)
}

// serveCatalog answers a request whose login has been checked.
func (s *Server) serveCatalog(w http.ResponseWriter, r Request, reader bool) {
	r.reader = reader
	s.mu.Lock()
	key := r.Header.Get("Idempotency-Key")
	reply, seen := s.replays[key]
	if !seen {
		reply = httptest.NewRecorder()
		s.apply(reply, &r)
		if key != "" && s.quirks.idempotency != "" {
			s.replays[key] = reply
		}
	}
	s.mu.Unlock()
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes())
}

func (s *Server) apply(w http.ResponseWriter, r *Request) {
	q := &s.quirks
	if r.Operation != "getConfig" && !slices.Contains(q.serves, r.Operation) {
		q.unknownRoute(w, r, nil)
		return
	}
	reply, p := s.handle(r)
	switch {
	case p != nil:
		writeJSON(w, p.status, q.errorBody(p))
		return
	case reply == nil && s.Flavour == Unity && r.is("reportMetrics"):
		Answer(http.StatusOK, "200 OK")(w, r, nil)
		return
	case reply == nil, r.Method == http.MethodHead:
		w.WriteHeader(http.StatusNoContent)
		return
	}
	if location, ok := reply["metadata-location"].(string); ok && q.etag != nil && r.is("loadTable createTable updateTable") {
		etag := q.etag(location, cmp.Or(r.Query.Get("snapshots"), "all"))
		w.Header().Set("ETag", etag)
		if r.is("loadTable") && r.Header.Get("If-None-Match") == etag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
	}
	q.edit(r, reply)
	writeJSON(w, http.StatusOK, reply)
}

func (s *Server) handle(r *Request) (object, *problem) {
	changes := r.Method != http.MethodGet && r.Method != http.MethodHead && !r.is("reportMetrics planTableScan cancelPlanning fetchScanTasks")
	switch {
	case r.Operation == "getConfig":
		return s.config(r)
	case r.reader && changes:
		return nil, &problem{http.StatusForbidden, "ForbiddenException", "This identity may only read"}
	case len(r.Body) > 0 && !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json"):
		return nil, &problem{http.StatusUnsupportedMediaType, "NotSupportedException", "The body must be JSON"}
	case strings.Contains(r.Path[len(s.quirks.base):]+r.RawQuery, "+"):
		return nil, badRequest("A raw + is a space to some servers and a plus to others")
	}
	if p := s.quirks.refuse(r); p != nil {
		return nil, p
	}
	all := routes()
	reply, p := all[slices.IndexFunc(all, func(route route) bool { return route.operation == r.Operation })].handle(r.catalog, r)
	if delegation := r.Header.Get(delegationHeader); p == nil && s.quirks.mustVend && delegation != "" &&
		r.is("loadTable createTable registerTable loadCredentials") && (r.catalog.vended(r) == nil || delegation == "remote-signing") {
		return nil, &problem{http.StatusBadRequest, "IllegalArgumentException", "Credential vending was requested, but no credentials are available"}
	}
	return reply, p
}

func (s *Server) config(r *Request) (object, *problem) {
	q, c := &s.quirks, s.Catalog
	switch name := r.Query.Get("warehouse"); {
	case name == "" && q.upstreamType != "rest" && s.Flavour != Glue:
		return nil, badRequest("Please specify a warehouse")
	case name != "" && s.Flavour != SeaweedFS:
		if c = s.findCatalog(name); c == nil {
			return nil, &problem{http.StatusNotFound, "NoSuchWarehouseException", "Unable to find warehouse " + name}
		}
	}
	defaults, overrides := map[string]string{}, map[string]string{}
	q.config(c, defaults, overrides)
	reply := object{"defaults": defaults, "overrides": overrides}
	if q.separator != "" {
		overrides["namespace-separator"] = q.separator
	}
	if q.idempotency != "" {
		reply["idempotency-key-lifetime"] = q.idempotency
	}
	var endpoints []string
	for _, route := range routes() {
		if slices.Contains(q.declares, route.operation) {
			endpoints = append(endpoints, route.method+" /v1/{prefix}/"+route.path)
			reply["endpoints"] = endpoints
		}
	}
	return reply, nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (r *Request) decode(into any) *problem {
	if err := json.Unmarshal(r.Body, into); err != nil {
		return badRequest("Malformed request: %v", err)
	}
	return nil
}
