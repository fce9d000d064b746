package standin

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// Tags is the tag API of a stand-in. It keeps tags by name, for the server's first catalog.
type Tags struct {
	server *Server
	// The server's lock guards these.
	assigned   []assignment
	statements []object // the results of SQL statements, by handle
}

// A securable is a catalog, a namespace, a table or a column: whichever is its last part.
type securable struct {
	catalog                  *Catalog
	namespace, table, column string
}

type assignment struct {
	on         securable
	key, value string
}

// ServeTags adds the vendor's tag API to a server of the flavour Unity, Glue, S3Tables,
// Gravitino, Lakekeeper or Horizon. Call it once.
func ServeTags(s *Server) *Tags {
	t := &Tags{server: s}
	switch s.Flavour {
	case Unity:
		t.serveUnity()
	case Glue, S3Tables:
		t.handle("POST /GetResourceLFTags", "lakeformation", t.resourceLFTags)
	case Gravitino:
		t.handle("GET /api/metalakes/"+metalake+"/objects/{type}/{name}/tags", "", t.gravitinoTags)
	case Lakekeeper:
		t.serveLakekeeper()
	case Horizon:
		t.serveSnowflake()
	default:
		panic("standin: there are no tags in " + s.Flavour)
	}
	return t
}

// Source returns the entry of `label_sources` that reads these tags.
func (t *Tags) Source() Settings {
	switch t.server.Flavour {
	case Gravitino:
		return Settings{"type": "gravitino", "uri": t.server.URL, "metalake": metalake}
	case Lakekeeper:
		return Settings{"type": "lakekeeper"}
	case Horizon:
		return Settings{"type": "snowflake", "warehouse": SQLWarehouse}
	}
	return Settings{"type": "tags"}
}

// SQLWarehouse is the one warehouse on which Databricks and Snowflake run statements.
const SQLWarehouse = "COMPUTE"

// OnCatalog tags the catalog. Lake Formation has no such tags.
func (t *Tags) OnCatalog(key, value string) { t.assign(securable{}, key, value) }

// OnNamespace tags a namespace.
func (t *Tags) OnNamespace(name, key, value string) { t.assign(securable{namespace: name}, key, value) }

// OnTable tags a table or a view, named like "db.t".
func (t *Tags) OnTable(name, key, value string) { t.OnColumn(name, "", key, value) }

// OnColumn tags a column. A Snowflake key is DATABASE.SCHEMA.NAME.
func (t *Tags) OnColumn(table, column, key, value string) {
	levels, last := splitName(table)
	t.assign(securable{namespace: strings.Join(levels, "."), table: last, column: column}, key, value)
}

func (t *Tags) assign(on securable, key, value string) {
	defer t.server.lock()()
	on.catalog = t.server.Catalog
	t.assigned = slices.DeleteFunc(t.assigned, func(a assignment) bool { return a.on == on && a.key == key })
	t.assigned = append(t.assigned, assignment{on, key, value})
}

// Calls returns how many requests the tag API has received.
func (t *Tags) Calls() int {
	return len(slices.DeleteFunc(t.server.Requests(), func(r *Request) bool { return r.Operation != "" }))
}

// handle serves a route under the server's lock.
func (t *Tags) handle(pattern, service string, answer func(*http.Request) (int, object)) {
	t.server.Handle(pattern, service, func(w http.ResponseWriter, r *http.Request) {
		unlock := t.server.lock()
		status, body := answer(r)
		unlock()
		writeJSON(w, status, body)
	})
}

// direct returns the tags that are assigned to the securable itself.
func (t *Tags) direct(on securable) []assignment {
	fold := t.server.quirks.fold
	var found []assignment
	for _, a := range t.assigned {
		if a.on.catalog == on.catalog && fold(a.on.namespace) == fold(on.namespace) && fold(a.on.table) == fold(on.table) &&
			strings.EqualFold(a.on.column, on.column) {
			found = append(found, assignment{on, a.key, a.value})
		}
	}
	return found
}

// effective adds the inherited tags. For each key, the nearest one wins.
func (t *Tags) effective(on securable) []assignment {
	var found []assignment
	for _, level := range []securable{on, {on.catalog, on.namespace, on.table, ""}, {on.catalog, on.namespace, "", ""}, {catalog: on.catalog}} {
		for _, a := range t.direct(level) {
			if !slices.ContainsFunc(found, func(nearer assignment) bool { return nearer.key == a.key }) {
				found = append(found, a)
			}
		}
	}
	return found
}

// securableAt finds catalog, namespace, table and column, or the first few of them.
func (t *Tags) securableAt(parts ...string) (securable, bool) {
	padded := append(slices.Clone(parts), "", "", "")
	on := securable{t.server.findCatalog(padded[0]), padded[1], padded[2], padded[3]}
	switch {
	case on.catalog == nil || len(parts) > 4 || slices.Contains(parts, ""):
		return on, false
	case len(parts) == 1:
		return on, true
	case len(parts) == 2:
		_, p := on.catalog.namespace(strings.Split(on.namespace, "."))
		return on, p == nil
	case len(parts) == 3:
		return on, on.entry() != nil
	}
	return on, slices.ContainsFunc(on.columns(), func(c taggable) bool { return strings.EqualFold(c.Name, on.column) })
}

func (s securable) entry() *entry { return s.catalog.find(strings.Split(s.namespace, "."), s.table) }

func (s securable) withColumn(name string) securable {
	s.column = name
	return s
}

// A taggable is a top-level column of a current schema.
type taggable struct {
	ID   int
	Name string
}

func (s securable) columns() []taggable {
	var metadata struct {
		Current *int `json:"current-schema-id"`
		Schemas []struct {
			ID     int `json:"schema-id"`
			Fields []taggable
		}
	}
	if e := s.entry(); e != nil {
		_ = json.Unmarshal(e.metadata, &metadata) // a test may have seeded anything
	}
	for _, schema := range metadata.Schemas {
		if schema.ID == *cmp.Or(metadata.Current, &schema.ID) {
			return schema.Fields
		}
	}
	return nil
}

// securables returns every table and view of a catalog.
func (c *Catalog) securables() []securable {
	var all []securable
	for _, ns := range c.namespaces {
		for _, e := range ns.entries {
			all = append(all, securable{c, strings.Join(ns.levels, "."), e.name, ""})
		}
	}
	return all
}
