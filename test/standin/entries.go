package standin

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// A kind's methods are the handlers that tables, views and functions have in common.
type kind string

const (
	tables    kind = "Table"
	views     kind = "View"
	functions kind = "Function"
)

type identifier struct {
	Namespace []string `json:"namespace"`
	Name      string   `json:"name"`
}

// find says that the namespace is missing if it is, as many real servers do.
func (k kind) find(c *Catalog, levels []string, name string) (*entry, *problem) {
	if _, p := c.namespace(levels); p != nil {
		return nil, p
	}
	if e := c.find(levels, name); e != nil && e.kind == k {
		return e, nil
	}
	return nil, &problem{http.StatusNotFound, "NoSuch" + string(k) + "Exception", string(k) + " does not exist: " + dotted(levels, name)}
}

// vacancy returns the namespace in which a name is free.
func (c *Catalog) vacancy(levels []string, name string) (*namespace, *problem) {
	if e := c.find(levels, name); e != nil {
		return nil, &problem{http.StatusConflict, "AlreadyExistsException", string(e.kind) + " already exists: " + dotted(levels, name)}
	}
	if name == "" {
		return nil, badRequest("A name is required")
	}
	return c.namespace(levels)
}

func (k kind) list(c *Catalog, r *Request) (object, *problem) {
	ns, p := c.namespace(r.Namespace)
	if p != nil {
		return nil, p
	}
	all := []any{}
	for _, key := range slices.Sorted(maps.Keys(ns.entries)) {
		switch e := ns.entries[key]; {
		case e.kind != k:
		case k == functions:
			all = append(all, append(slices.Clone(ns.levels), e.name))
		default:
			all = append(all, identifier{ns.levels, e.name})
		}
	}
	return c.page(r, "identifiers", all)
}

func (k kind) load(c *Catalog, r *Request) (object, *problem) {
	e, p := k.find(c, r.Namespace, r.Name)
	if p != nil {
		return nil, p
	}
	return c.loadResult(r, e), nil
}

func (c *Catalog) loadResult(r *Request, e *entry) object {
	reply := e.commitResult()
	for name, value := range e.members {
		reply[name] = value
	}
	if e.kind != tables {
		return reply
	}
	if r.Query.Get("snapshots") == "refs" {
		reply["metadata"] = withoutUnreferencedSnapshots(e.metadata)
	}
	config := map[string]string{}
	maps.Copy(config, c.config)
	_ = json.Unmarshal(e.members["config"], &config) // it may have none
	if vended := c.vended(r); vended != nil && c.server.quirks.vends(r.Header.Get(delegationHeader)) {
		maps.Copy(config, vended)
		reply["storage-credentials"] = []object{{"prefix": e.describe().Location, "config": vended}}
	}
	reply["config"] = config
	return reply
}

func (c *Catalog) vended(r *Request) map[string]string {
	if r.reader {
		return c.readerCredentials
	}
	return c.credentials
}

func (e *entry) commitResult() object {
	if e.location == "" { // staged
		return object{"metadata": e.metadata}
	}
	return object{"metadata-location": e.location, "metadata": e.metadata}
}

func withoutUnreferencedSnapshots(metadata json.RawMessage) json.RawMessage {
	type pointer struct {
		ID int64 `json:"snapshot-id"`
	}
	var members map[string]json.RawMessage
	var parts struct {
		Current   int64 `json:"current-snapshot-id"`
		Refs      map[string]pointer
		Snapshots []json.RawMessage
	}
	if json.Unmarshal(metadata, &members) != nil || json.Unmarshal(metadata, &parts) != nil || len(parts.Snapshots) == 0 {
		return metadata
	}
	referenced := append(slices.Collect(maps.Values(parts.Refs)), pointer{parts.Current})
	members["snapshots"] = mustJSON(slices.DeleteFunc(parts.Snapshots, func(snapshot json.RawMessage) bool {
		var p pointer
		return json.Unmarshal(snapshot, &p) == nil && !slices.Contains(referenced, p)
	}))
	return mustJSON(members)
}

func (k kind) drop(c *Catalog, r *Request) (object, *problem) {
	e, p := k.find(c, r.Namespace, r.Name)
	if p != nil {
		return nil, p
	}
	delete(c.namespaces[c.key(r.Namespace...)].entries, c.key(r.Name))
	if r.is("unregisterTable") {
		return e.commitResult(), nil
	}
	if purge := r.Query.Get("purgeRequested"); purge == "true" || purge == "" && c.server.quirks.purgesByDefault {
		c.purged = append(c.purged, dotted(r.Namespace, r.Name))
	}
	return nil, nil
}

func (k kind) rename(c *Catalog, r *Request) (object, *problem) {
	var rename struct{ Source, Destination identifier }
	if p := r.decode(&rename); p != nil {
		return nil, p
	}
	e, p := k.find(c, rename.Source.Namespace, rename.Source.Name)
	if p != nil {
		return nil, p
	}
	ns, p := c.vacancy(rename.Destination.Namespace, rename.Destination.Name)
	if p != nil {
		return nil, p
	}
	delete(c.namespaces[c.key(rename.Source.Namespace...)].entries, c.key(e.name))
	e.name = rename.Destination.Name
	c.put(ns, e)
	return nil, nil
}

func (k kind) register(c *Catalog, r *Request) (object, *problem) {
	var register struct {
		Name      string
		Location  string `json:"metadata-location"`
		Overwrite bool
	}
	if p := r.decode(&register); p != nil {
		return nil, p
	}
	ns, p := c.vacancy(r.Namespace, register.Name)
	if p != nil && p.status == http.StatusConflict && register.Overwrite {
		ns, p = c.namespace(r.Namespace)
	}
	if p != nil {
		return nil, p
	}
	if c.files[register.Location] == nil {
		return nil, &problem{http.StatusNotFound, "NotFoundException", "Location does not exist: " + register.Location}
	}
	e := &entry{kind: k, name: register.Name, location: register.Location, metadata: c.files[register.Location]}
	c.put(ns, e)
	return c.loadResult(r, e), nil
}

// next returns the entry with new metadata, which is not yet stored.
func (e entry) next(metadata interface{ Location() string }) *entry {
	e.version++
	e.metadata = mustJSON(metadata)
	e.location = fmt.Sprintf("%s/metadata/%05d-%s.metadata.json",
		strings.TrimSuffix(metadata.Location(), "/"), e.version, hexHash(string(e.metadata))[:12])
	return &e
}
