package labels

import (
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// gravitino reads tags from Gravitino's main server, at one call for each column.
type gravitino struct {
	client      apiClient
	metalake    string
	concurrency int
}

func (gravitino) needs() string {
	return "the right to load the table, and to view each tag; uri is the main server, such as http://host:8090"
}

func (g gravitino) read(ctx context.Context, o Object, inheritedOnly bool) ([]tag, error) {
	schema := o.Catalog + "." + strings.Join(o.Resource.Namespace, ":")
	if inheritedOnly {
		return g.object("schema", schema, tag{Inherited: true})(ctx)
	}
	table := schema + "." + o.Resource.Name
	if o.Table.Kind == model.KindView {
		return g.object("view", table, tag{})(ctx)
	}
	// The table goes first and alone, since asking for it makes Gravitino import its columns.
	tags, err := g.object("table", table, tag{})(ctx)
	if err != nil {
		return nil, err
	}
	var parts []part
	for _, column := range o.topColumns() {
		if !strings.Contains(column, ".") { // Gravitino cannot name such a column, so it has no tag
			parts = append(parts, g.object("column", table+"."+column, tag{Column: column}))
		}
	}
	columnTags, err := readAll(ctx, g.concurrency, parts)
	return append(tags, columnTags...), err
}

func (g gravitino) object(kind, name string, place tag) part {
	path := "/api/metalakes/" + url.PathEscape(g.metalake) + "/objects/" + kind + "/" + url.PathEscape(name) + "/tags?details=true"
	return func(ctx context.Context) ([]tag, error) {
		var reply struct {
			Code int `json:"code"`
			Tags []struct {
				Name      string   `json:"name"`
				Inherited bool     `json:"inherited"`
				Values    []string `json:"assignmentValues"`
			} `json:"tags"`
		}
		if err := g.client.get(ctx, path, &reply, "tags"); err != nil {
			return nil, err
		}
		if reply.Code != 0 || reply.Tags == nil {
			return nil, errors.New("its reply has no list of tags")
		}
		var tags []tag
		for _, t := range reply.Tags {
			if t.Inherited && place.Column != "" { // a table's label is not one of its columns'
				continue
			}
			at := tag{Column: place.Column, Inherited: place.Inherited || t.Inherited}
			tags = append(tags, at.withEach(t.Name, t.Values)...)
		}
		return tags, nil
	}
}
