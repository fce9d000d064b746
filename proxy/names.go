package proxy

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// maxNamespaceDepth bounds the levels of a namespace.
const maxNamespaceDepth = 32

// pathResource decodes, once, the names in a request's path or query. Policy, cache,
// audit and the upstream all use its result.
func pathResource(request *http.Request, op model.Operation, vars map[string]string, query url.Values) (r model.Resource, err error) {
	decode := url.PathUnescape
	if strings.HasPrefix(request.Header.Get("X-Client-Version"), "Apache Iceberg") {
		decode = url.QueryUnescape // Java writes a space as + and a plus as %2B
	}
	for variable, escaped := range vars {
		name, err := decode(escaped)
		if err != nil {
			return r, model.BadRequest("the path's %s is not valid percent-encoding", variable)
		}
		switch variable {
		case "prefix":
			r.Warehouse = name
		case "namespace":
			r.Namespace = strings.Split(name, model.LevelSeparator)
		case "table", "view", "function":
			r.Name = name
		}
	}
	switch op {
	case model.GetConfig:
		r.Warehouse = query.Get("warehouse")
	case model.ListNamespaces:
		r.Namespace = parentLevels(request, query.Get("parent"))
	}
	return r, nil
}

func parentLevels(request *http.Request, parent string) []string {
	if parent == "" {
		return nil
	}
	// These two releases escape the parent twice.
	if strings.HasPrefix(request.Header.Get("X-Client-Version"), "Apache Iceberg 1.7.0 ") {
		if again, err := url.QueryUnescape(parent); err == nil {
			parent = again
		}
	} else if strings.HasPrefix(request.UserAgent(), "PyIceberg/0.12.0") {
		if again, err := url.PathUnescape(parent); err == nil {
			parent = again
		}
	}
	return strings.Split(parent, model.LevelSeparator)
}

// checkNames refuses names that the gateway and a catalog could take for different things.
func checkNames(r model.Resource) error {
	if len(r.Namespace) > maxNamespaceDepth {
		return model.BadRequest("a namespace cannot have more than %d levels", maxNamespaceDepth)
	}
	for _, level := range r.Levels() {
		if err := model.CheckName(level); err != nil {
			return model.BadRequest("%v", err)
		}
	}
	return nil
}

// checkRefNames refuses a name that Nessie would read as another name on a branch.
func checkRefNames(target *access.Target, r model.Resource) error {
	if target.Upstream.AllowRefNames {
		return nil
	}
	for _, level := range append(slices.Clip(r.Namespace), r.Name) {
		if strings.ContainsAny(level, "@#") {
			return model.BadRequest("the name %q holds @ or #, which some catalogs read as a branch; "+
				"set allow_ref_names on the upstream if this one does not", level)
		}
	}
	return nil
}

// checkDottedLevels makes sure that a level with a dot is a namespace of that very name. A catalog
// that stores namespaces joined by dots takes `a.b` for a.b, which has other rules.
func (x *exchange) checkDottedLevels(target *access.Target, r model.Resource) error {
	levels := r.Namespace
	if x.route != nil && x.route.op == model.CreateNamespace {
		levels = levels[:len(levels)-1]
	}
	for depth, level := range levels {
		if target.IsLocal() || !strings.Contains(level, ".") {
			continue
		}
		names, err := x.access.NamesIn(x.ctx, target, model.ListNamespaces, model.Resource{Warehouse: r.Warehouse, Namespace: levels[:depth]})
		switch {
		case err != nil && !access.Missing(err) && !access.LacksFeature(err):
			return err
		case slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, level) }):
		case x.route == nil:
			return model.NoSuch(model.KindTable, r)
		case x.route.kind != "" && r.Name != "":
			return model.NoSuch(x.route.kind, r)
		default:
			return model.Errorf(http.StatusNotFound, model.TypeNoSuchNamespace, "Namespace does not exist: %s", strings.Join(levels, "."))
		}
	}
	return nil
}

// An identifier names a table or a view in a body.
type identifier struct {
	Namespace []string `json:"namespace"`
	Name      string   `json:"name"`
}

// named checks a name from a body as the path's are checked, and returns its resource.
// The first such name selects the catalog, if the path did not.
func (x *exchange) named(id identifier) (model.Resource, error) {
	r := model.Resource{Warehouse: x.resource.Warehouse, Namespace: id.Namespace, Name: id.Name}
	if len(id.Namespace) == 0 {
		return r, model.BadRequest("the body must name a namespace")
	}
	if x.route.kind != "" && id.Name == "" {
		return r, model.BadRequest("the body must name a %s", x.route.kind)
	}
	if err := checkNames(r); err != nil {
		return r, err
	}
	if x.traits == nil {
		// The policy comes first, so that a caller with no business there causes no call upstream.
		if _, err := x.decided(x.access.Permit(x.ctx, x.caller, model.List, r)); err != nil {
			x.concerns(r)
			return r, err
		}
		return r, x.aim(r)
	}
	target, err := x.access.Target(r)
	if err != nil {
		return r, err
	}
	if !target.SameCatalog(x.target) {
		return r, model.Unsupported("%s is in another catalog than the request's first name, and one change cannot span two", r)
	}
	if err := checkRefNames(x.target, r); err != nil {
		return r, err
	}
	return r, x.checkDottedLevels(x.target, r)
}

// agrees reports whether a body's identifier names the path's resource. ClickHouse writes
// a nested namespace as one dotted level.
func (id identifier) agrees(r model.Resource) bool {
	return id.Name == r.Name &&
		(slices.Equal(id.Namespace, r.Namespace) || slices.Equal(id.Namespace, []string{strings.Join(r.Namespace, ".")}))
}

// isProbe reports whether r may be Spark asking, as it does first, whether db.t.snapshots
// or db.t.branch_x is a table of its own.
func isProbe(r model.Resource) bool {
	if len(r.Namespace) < 2 {
		return false
	}
	name := strings.ToLower(r.Name)
	for _, prefix := range []string{"branch_", "tag_", "snapshot_id_", "at_timestamp_"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	switch strings.TrimPrefix(name, "all_") {
	case "entries", "files", "data_files", "delete_files", "history", "metadata_log_entries", "snapshots", "refs",
		"manifests", "partitions", "position_deletes", "changes":
		return true
	}
	return false
}

// tablePath returns a table's route, escaped so that every client's rules read it alike.
func tablePath(r model.Resource) string {
	escape := func(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }
	return "/v1/" + escape(r.Warehouse) + "/namespaces/" + escape(strings.Join(r.Namespace, model.LevelSeparator)) +
		"/tables/" + escape(r.Name)
}
