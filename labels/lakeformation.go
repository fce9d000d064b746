package labels

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// lakeFormation reads the LF-tags of a Glue or S3 Tables table.
type lakeFormation struct{ client apiClient }

func (lakeFormation) needs() string {
	return "lakeformation:GetResourceLFTags in IAM, and DESCRIBE in Lake Formation on the database, the table and each LF-tag"
}

type lfTag struct {
	TagKey    string
	TagValues []string
}

// read asks for each level by itself, and only for the tags that are assigned there: Lake
// Formation would otherwise show a table's tags on every one of its columns.
func (l lakeFormation) read(ctx context.Context, o Object, inheritedOnly bool) ([]tag, error) {
	database, err := o.schemaName()
	if err != nil {
		return nil, err
	}
	database, name := strings.ToLower(database), strings.ToLower(o.Resource.Name)
	catalog := lfCatalogID(o.Catalog)
	parts := []part{l.resource(catalog, "Database", map[string]any{"Name": database})}
	if !inheritedOnly {
		parts = append(parts, l.resource(catalog, "Table", map[string]any{"DatabaseName": database, "Name": name}))
	}
	if columns := o.topColumns(); !inheritedOnly && len(columns) > 0 {
		for i, column := range columns {
			columns[i] = strings.ToLower(column)
		}
		parts = append(parts, l.resource(catalog, "TableWithColumns", map[string]any{"DatabaseName": database, "Name": name, "ColumnNames": columns}))
	}
	tags, err := readAll(ctx, len(parts), parts)

	// A table's own value for a key replaces its database's.
	own := map[string]bool{}
	for _, t := range tags {
		own[t.Key] = own[t.Key] || !t.Inherited && t.Column == ""
	}
	return slices.DeleteFunc(tags, func(t tag) bool { return t.Inherited && own[t.Key] }), err
}

func (l lakeFormation) resource(catalog, kind string, resource map[string]any) part {
	if catalog != "" {
		resource["CatalogId"] = catalog
	}
	return func(ctx context.Context) ([]tag, error) {
		var reply struct {
			LFTagOnDatabase, LFTagsOnTable []lfTag
			LFTagsOnColumns                []struct {
				Name   string
				LFTags []lfTag
			}
		}
		request := map[string]any{"Resource": map[string]any{kind: resource}, "ShowAssignedLFTags": true}
		if err := l.client.post(ctx, "/GetResourceLFTags", request, &reply, "LFTagOnDatabase", "LFTagsOnTable", "LFTagsOnColumns"); err != nil {
			return nil, err
		}
		var tags []tag
		add := func(place tag, assigned []lfTag) {
			for _, t := range assigned {
				tags = append(tags, place.withEach(t.TagKey, t.TagValues)...)
			}
		}
		add(tag{Inherited: true}, reply.LFTagOnDatabase)
		add(tag{}, reply.LFTagsOnTable)
		for _, column := range reply.LFTagsOnColumns {
			if column.Name == "" {
				return nil, errors.New("it has tags for a column with no name")
			}
			add(tag{Column: column.Name}, column.LFTags)
		}
		return tags, nil
	}
}

// lfCatalogID turns the name of a catalog at the Iceberg endpoint into Lake Formation's
// id for it. The empty id is the caller's default catalog.
func lfCatalogID(catalog string) string {
	if arn := strings.SplitN(catalog, ":", 6); len(arn) == 6 && arn[0] == "arn" && arn[2] == "s3tables" {
		return arn[4] + ":s3tablescatalog/" + strings.TrimPrefix(arn[5], "bucket/")
	}
	if account, nested, ok := strings.Cut(catalog, ":"); ok {
		return strings.Trim(account+":"+strings.ReplaceAll(nested, ":", "/"), ":")
	}
	return catalog
}
