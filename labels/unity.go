package labels

import (
	"context"
	"errors"
	"net/url"
	"strings"
)

// unityTags reads Databricks' tag assignments, at one call for each column.
type unityTags struct {
	client      apiClient
	concurrency int
}

func (unityTags) needs() string {
	return "USE CATALOG, USE SCHEMA and SELECT on the table, and a token with the scope all-apis; " +
		"open source Unity Catalog has no tags, so leave this source out for it"
}

func (u unityTags) read(ctx context.Context, o Object, inheritedOnly bool) ([]tag, error) {
	schema, err := o.schemaName()
	if err != nil {
		return nil, err
	}
	schema = strings.ToLower(o.Catalog + "." + schema)
	parts := []part{
		u.entity("catalogs", strings.ToLower(o.Catalog), tag{Inherited: true}),
		u.entity("schemas", schema, tag{Inherited: true}),
	}
	if !inheritedOnly {
		table := schema + "." + strings.ToLower(o.Resource.Name)
		parts = append(parts, u.entity("tables", table, tag{}))
		for _, column := range o.topColumns() {
			parts = append(parts, u.entity("columns", table+"."+column, tag{Column: column}))
		}
	}
	return readAll(ctx, u.concurrency, parts)
}

// entity reads all pages of one entity's tags, and puts each where place is.
func (u unityTags) entity(kind, name string, place tag) part {
	path := "/api/2.1/unity-catalog/entity-tag-assignments/" + kind + "/" + url.PathEscape(name) + "/tags"
	return func(ctx context.Context) ([]tag, error) {
		var tags []tag
		seen := map[string]bool{}
		for query := ""; !seen[query]; {
			seen[query] = true
			var page struct {
				Assignments []struct {
					Key   string `json:"tag_key"`
					Value string `json:"tag_value"`
				} `json:"tag_assignments"`
				Next string `json:"next_page_token"`
			}
			if err := u.client.get(ctx, path+query, &page, "tag_assignments", "next_page_token"); err != nil {
				return nil, err
			}
			for _, assignment := range page.Assignments {
				tags = append(tags, place.with(assignment.Key, assignment.Value))
			}
			if page.Next == "" { // an empty page may still have a successor
				return tags, nil
			}
			query = "?page_token=" + url.QueryEscape(page.Next)
		}
		return nil, errors.New("its pages run in a circle")
	}
}
