package proxy

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/mux"

	"github.com/bergway/bergway/internal/model"
)

// basePath is the second place at which the API is served, for clients that assume it.
const basePath = "/iceberg"

// A router finds a request's row of the route table. It matches the escaped path, so that
// an escaped slash stays inside its name.
type router struct {
	rows []route
	// byMethod spares a request the patterns of every other method.
	byMethod map[string]*mux.Router
	rowOf    map[*mux.Route]*route
}

func newRouter() *router {
	r := &router{rows: routes(), byMethod: map[string]*mux.Router{}, rowOf: map[*mux.Route]*route{}}
	for i := range r.rows {
		method, path := r.rows[i].op.Route()
		if r.byMethod[method] == nil {
			r.byMethod[method] = mux.NewRouter()
		}
		r.rowOf[r.byMethod[method].Path(path)] = &r.rows[i]
	}
	return r
}

// match returns the row and the path's variables, still escaped.
func (r *router) match(request *http.Request) (*route, map[string]string, error) {
	path := request.URL.EscapedPath()
	if strings.HasPrefix(path, basePath+"/") {
		path = path[len(basePath):]
	}
	probe := &http.Request{URL: &url.URL{Path: path}}
	var found mux.RouteMatch
	if patterns := r.byMethod[request.Method]; patterns != nil && patterns.Match(probe, &found) {
		return r.rowOf[found.Route], found.Vars, nil
	}
	for _, patterns := range r.byMethod {
		if patterns.Match(probe, &mux.RouteMatch{}) {
			return nil, nil, model.Errorf(http.StatusMethodNotAllowed, model.TypeUnsupported, "this path does not take that method")
		}
	}
	if strings.HasPrefix(path, "/v1/namespaces") {
		// A 404 would tell a client that leaves out the prefix that its table is gone.
		return nil, nil, model.BadRequest("the path lacks its prefix: write /v1/WAREHOUSE/namespaces, as /v1/config says")
	}
	return nil, nil, model.Errorf(http.StatusNotFound, model.TypeNotFound, "no such route; an Iceberg REST client begins at /v1/config")
}
