package standin

import (
	"net/http"
	"strings"
)

func (t *Tags) serveLakekeeper() {
	const warehouse = "GET /management/v1/warehouse/{warehouse}"
	t.handle(warehouse+"/{type}/{id}/tags", "", t.lakekeeperTags)
	t.handle(warehouse+"/{type}/{id}/column-tags", "", t.lakekeeperColumnTags)

	defer t.server.lock()()
	edit := t.server.quirks.edit
	t.server.quirks.edit = func(r *Request, reply object) {
		if edit(r, reply); r.is("loadNamespaceMetadata") {
			properties := object{}
			for key, value := range r.catalog.namespaces[r.catalog.key(r.Namespace...)].properties {
				properties[key] = value
			}
			properties["namespace_id"], reply["properties"] = namespaceID(r.Namespace), properties
		}
	}
}

func namespaceID(levels []string) string {
	return hexHash(strings.ToLower(strings.Join(levels, ".")))[:32]
}

func (t *Tags) securableWithID(r *http.Request) (securable, bool) {
	objectType, id := r.PathValue("type"), r.PathValue("id")
	for _, c := range t.server.catalogs {
		if c.Prefix != r.PathValue("warehouse") {
			continue
		}
		for _, ns := range c.namespaces {
			if objectType == "namespace" && namespaceID(ns.levels) == id {
				return securable{catalog: c, namespace: strings.Join(ns.levels, ".")}, true
			}
		}
		for _, on := range c.securables() {
			if e := on.entry(); strings.ToLower(string(e.kind)) == objectType && e.describe().UUID == id {
				return on, true
			}
		}
	}
	return securable{}, false
}

func lakekeeperNotFound() (int, object) {
	return http.StatusNotFound, object{"error": object{"message": "Not found", "type": "NoSuchTableException", "code": http.StatusNotFound}}
}

func targetTags(on securable, assigned []assignment) []object {
	list := []object{}
	for _, a := range assigned {
		item := object{"tag-definition-id": hexHash(a.key)[:32], "name": a.key, "source": "manual", "created-at": "2026-01-01T00:00:00Z"}
		if list = append(list, item); a.value != "" {
			item["value"] = a.value
		}
		if a.on != on {
			item["inherited-from"] = object{"type": "namespace"}
		}
	}
	return list
}

func (t *Tags) lakekeeperTags(r *http.Request) (int, object) {
	on, ok := t.securableWithID(r)
	switch {
	case !ok:
		return lakekeeperNotFound()
	case r.URL.Query().Get("effective") == "true":
		return http.StatusOK, object{"tags": targetTags(on, t.effective(on))}
	}
	return http.StatusOK, object{"tags": targetTags(on, t.direct(on))}
}

func (t *Tags) lakekeeperColumnTags(r *http.Request) (int, object) {
	on, ok := t.securableWithID(r)
	if !ok || r.PathValue("type") != "table" {
		return lakekeeperNotFound()
	}
	columns := []object{}
	for _, column := range on.columns() {
		at := on.withColumn(column.Name)
		if list := targetTags(at, t.direct(at)); len(list) > 0 {
			columns = append(columns, object{"field-id": column.ID, "tags": list})
		}
	}
	return http.StatusOK, object{"columns": columns}
}
