package standin

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
)

func lakeFormationError(kind string) (int, object) {
	return http.StatusBadRequest, object{"__type": kind, "Message": "The request failed."}
}

// resourceLFTags answers for the level that was asked, and no other.
func (t *Tags) resourceLFTags(r *http.Request) (int, object) {
	type resource struct {
		CatalogID          string `json:"CatalogId"`
		DatabaseName, Name string
		ColumnNames        []string
	}
	var request struct {
		Resource           map[string]resource
		ShowAssignedLFTags bool
	}
	if json.NewDecoder(r.Body).Decode(&request) != nil || len(request.Resource) != 1 {
		return lakeFormationError("InvalidInputException")
	}
	found := true
	pairs := func(catalogID string, names ...string) []object {
		on, ok := t.securableAt(append([]string{t.catalogWithID(catalogID)}, names...)...)
		found = found && ok
		assigned := t.effective(on)
		if request.ShowAssignedLFTags {
			assigned = t.direct(on)
		}
		list := []object{}
		for _, a := range assigned {
			if a.on.namespace != "" {
				list = append(list, object{"CatalogId": catalogID, "TagKey": strings.ToLower(a.key), "TagValues": []string{strings.ToLower(a.value)}})
			}
		}
		return list
	}
	reply := object{}
	for kind, asked := range request.Resource {
		switch {
		case kind == "Database":
			reply["LFTagOnDatabase"] = pairs(asked.CatalogID, asked.Name)
		case kind == "Table":
			reply["LFTagsOnTable"] = pairs(asked.CatalogID, asked.DatabaseName, asked.Name)
		case kind == "TableWithColumns" && len(asked.ColumnNames) > 0:
			columns := []object{}
			for _, name := range asked.ColumnNames {
				if list := pairs(asked.CatalogID, asked.DatabaseName, asked.Name, name); len(list) > 0 {
					columns = append(columns, object{"Name": strings.ToLower(name), "LFTags": list})
				}
			}
			reply["LFTagsOnColumns"] = columns
		default:
			return lakeFormationError("InvalidInputException")
		}
	}
	if !found {
		return lakeFormationError("EntityNotFoundException")
	}
	return http.StatusOK, reply
}

// catalogWithID knows a table bucket only as ACCOUNT:s3tablescatalog/BUCKET.
func (t *Tags) catalogWithID(id string) string {
	if t.server.Flavour == Glue {
		return cmp.Or(id, t.server.Name)
	}
	account, bucket, _ := strings.Cut(id, ":s3tablescatalog/")
	for _, c := range t.server.catalogs {
		if strings.HasSuffix(c.Name, ":"+account+":bucket/"+bucket) {
			return c.Name
		}
	}
	return ""
}
