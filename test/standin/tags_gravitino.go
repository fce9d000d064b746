package standin

import (
	"net/http"
	"slices"
	"strings"
)

const metalake = "lake"

// gravitinoTags shows inherited tags on every level, columns included.
func (t *Tags) gravitinoTags(r *http.Request) (int, object) {
	if r.Header.Get("Accept") != "application/vnd.gravitino.v1+json" {
		return http.StatusNotAcceptable, object{"code": 1000, "type": "NotAcceptableException"}
	}
	parts := strings.Split(r.PathValue("name"), ".")
	objectType := strings.ToLower(r.PathValue("type"))
	if slices.Index([]string{"catalog", "schema", "table", "column"}, strings.Replace(objectType, "view", "table", 1)) != len(parts)-1 {
		return http.StatusBadRequest, object{"code": 1001, "type": "IllegalArgumentException"}
	}
	if len(parts) > 1 {
		parts[1] = strings.ReplaceAll(parts[1], ":", ".")
	}
	on, ok := t.securableAt(parts...)
	if !ok || len(parts) == 3 && (on.entry().kind == views) != (objectType == "view") {
		return http.StatusNotFound, object{"code": 1003, "type": "NoSuchMetadataObjectException"}
	}
	names, details := []string{}, []object{}
	for _, a := range t.effective(on) {
		detail := object{"name": a.key, "inherited": a.on != on, "properties": object{}}
		if a.value != "" {
			detail["assignmentValues"] = []string{a.value}
		}
		names, details = append(names, a.key), append(details, detail)
	}
	if r.URL.Query().Get("details") != "true" {
		return http.StatusOK, object{"code": 0, "names": names}
	}
	return http.StatusOK, object{"code": 0, "tags": details}
}
