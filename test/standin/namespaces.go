package standin

import (
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

func (c *Catalog) namespace(levels []string) (*namespace, *problem) {
	if ns := c.namespaces[c.key(levels...)]; ns != nil {
		return ns, nil
	}
	return nil, &problem{http.StatusNotFound, "NoSuchNamespaceException", "Namespace does not exist: " + strings.Join(levels, ".")}
}

func (c *Catalog) children(parent []string) []any {
	children := []any{}
	for _, key := range slices.Sorted(maps.Keys(c.namespaces)) {
		if levels := c.namespaces[key].levels; len(levels) == len(parent)+1 && c.key(levels[:len(parent)]...) == c.key(parent...) {
			children = append(children, levels)
		}
	}
	return children
}

func (c *Catalog) listNamespaces(r *Request) (object, *problem) {
	var parent []string
	if text := r.Query.Get("parent"); text != "" && !c.server.quirks.ignoresParent {
		parent = c.server.split(text)
		if _, p := c.namespace(parent); p != nil {
			return nil, p
		}
	}
	return c.page(r, "namespaces", c.children(parent))
}

// page cuts a list as the request and the flavour ask. Its tokens need escaping in a URL.
func (c *Catalog) page(r *Request, member string, all []any) (object, *problem) {
	const padding = "\xfb\xff\xfe"
	q, start := &c.server.quirks, 0
	if token := r.Query.Get("pageToken"); token != "" {
		text, _ := base64.StdEncoding.DecodeString(token)
		var err error
		if start, err = strconv.Atoi(strings.TrimPrefix(string(text), padding)); err != nil || start < 0 {
			return nil, badRequest("Invalid page token")
		}
	}
	start = min(start, len(all))
	end := len(all)
	if asked, _ := strconv.Atoi(r.Query.Get("pageSize")); asked > 0 && r.Query.Has("pageToken") && !q.ignoresPaging {
		end = min(end, start+asked)
	}
	if q.forcedPage > 0 {
		end = min(end, start+q.forcedPage)
	}
	reply := object{member: all[start:end]}
	if end < len(all) {
		reply["next-page-token"] = base64.StdEncoding.EncodeToString([]byte(padding + strconv.Itoa(end)))
	} else if q.nullToken {
		reply["next-page-token"] = nil
	}
	return reply, nil
}

func (c *Catalog) createNamespace(r *Request) (object, *problem) {
	var create struct {
		Namespace  []string
		Properties map[string]string
	}
	if p := r.decode(&create); p != nil {
		return nil, p
	}
	if len(create.Namespace) == 0 {
		return nil, badRequest("A namespace needs a name")
	}
	if _, p := c.namespace(create.Namespace); p == nil {
		return nil, &problem{http.StatusConflict, "AlreadyExistsException", "Namespace already exists: " + strings.Join(create.Namespace, ".")}
	}
	ns := c.ensure(create.Namespace)
	maps.Copy(ns.properties, create.Properties)
	return object{"namespace": ns.levels, "properties": ns.properties}, nil
}

func (c *Catalog) loadNamespace(r *Request) (object, *problem) {
	ns, p := c.namespace(r.Namespace)
	if p != nil {
		return nil, p
	}
	return object{"namespace": ns.levels, "properties": ns.properties}, nil
}

func (c *Catalog) dropNamespace(r *Request) (object, *problem) {
	ns, p := c.namespace(r.Namespace)
	if p != nil {
		return nil, p
	}
	if len(ns.entries) > 0 || len(c.children(ns.levels)) > 0 {
		return nil, &problem{http.StatusConflict, "NamespaceNotEmptyException", "Namespace " + strings.Join(ns.levels, ".") + " is not empty"}
	}
	delete(c.namespaces, c.key(ns.levels...))
	return nil, nil
}

func (c *Catalog) updateProperties(r *Request) (object, *problem) {
	var update struct {
		Removals []string
		Updates  map[string]string
	}
	if p := r.decode(&update); p != nil {
		return nil, p
	}
	ns, p := c.namespace(r.Namespace)
	if p != nil {
		return nil, p
	}
	updated := slices.AppendSeq([]string{}, maps.Keys(update.Updates))
	if slices.ContainsFunc(update.Removals, func(key string) bool { return slices.Contains(updated, key) }) {
		return nil, &problem{http.StatusUnprocessableEntity, "UnprocessableEntityException", "A key is both set and removed"}
	}
	removed, missing := []string{}, []string{}
	for _, key := range update.Removals {
		if _, ok := ns.properties[key]; ok {
			removed = append(removed, key)
		} else {
			missing = append(missing, key)
		}
		delete(ns.properties, key)
	}
	maps.Copy(ns.properties, update.Updates)
	slices.Sort(updated)
	return object{"updated": updated, "removed": removed, "missing": missing}, nil
}
