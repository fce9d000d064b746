package labels

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// lakekeeper reads tags from Lakekeeper's management API, which knows objects by UUID and
// columns by field id.
type lakekeeper struct{ management, catalog apiClient }

func (lakekeeper) needs() string {
	return "the describe grant on the table, and a Lakekeeper release that has governance tags"
}

type lakekeeperTag struct {
	Name          string `json:"name"`
	Value         string `json:"value"`
	InheritedFrom any    `json:"inherited-from"`
}

func (l lakekeeper) read(ctx context.Context, o Object, inheritedOnly bool) ([]tag, error) {
	id, err := l.warehouseID(ctx, o.Catalog)
	if err != nil {
		return nil, err
	}
	warehouse := "/management/v1/warehouse/" + id
	if inheritedOnly {
		namespace, err := l.namespaceID(ctx, id, o.Resource.Namespace)
		if err != nil {
			return nil, err
		}
		return l.effective(warehouse+"/namespace/"+namespace, true)(ctx)
	}
	if o.Table.Kind == model.KindView {
		return l.effective(warehouse+"/view/"+url.PathEscape(o.Table.UUID), false)(ctx)
	}
	table := warehouse + "/table/" + url.PathEscape(o.Table.UUID)
	return readAll(ctx, 2, []part{l.effective(table, false), l.columns(table)})
}

// warehouseID returns the warehouse's UUID, which is its prefix in the Iceberg API.
func (l lakekeeper) warehouseID(ctx context.Context, name string) (string, error) {
	var reply struct{ Defaults, Overrides struct{ Prefix string } }
	if err := l.catalog.get(ctx, "/v1/config?warehouse="+url.QueryEscape(name), &reply, "defaults", "overrides"); err != nil {
		return "", err
	}
	return pathID(cmp.Or(reply.Overrides.Prefix, reply.Defaults.Prefix))
}

func (l lakekeeper) namespaceID(ctx context.Context, warehouse string, namespace []string) (string, error) {
	var reply struct{ Properties map[string]string }
	path := "/v1/" + warehouse + "/namespaces/" + url.PathEscape(strings.Join(namespace, model.LevelSeparator))
	if err := l.catalog.get(ctx, path, &reply, "namespace"); err != nil {
		return "", err
	}
	return pathID(reply.Properties["namespace_id"])
}

func pathID(id string) (string, error) {
	if id == "" {
		return "", errors.New("the catalog gives no id, so it is probably not Lakekeeper")
	}
	return url.PathEscape(id), nil
}

func (l lakekeeper) effective(object string, allInherited bool) part {
	return func(ctx context.Context) ([]tag, error) {
		var reply struct{ Tags []lakekeeperTag }
		if err := l.management.get(ctx, object+"/tags?effective=true", &reply, "tags"); err != nil {
			return nil, err
		}
		if reply.Tags == nil {
			return nil, errors.New("its reply has no list of tags")
		}
		var tags []tag
		for _, t := range reply.Tags {
			tags = append(tags, tag{Key: t.Name, Value: t.Value, Inherited: allInherited || t.InheritedFrom != nil})
		}
		return tags, nil
	}
}

func (l lakekeeper) columns(table string) part {
	return func(ctx context.Context) ([]tag, error) {
		var reply struct {
			Columns []struct {
				FieldID *int `json:"field-id"`
				Tags    []lakekeeperTag
			}
		}
		if err := l.management.get(ctx, table+"/column-tags", &reply, "columns"); err != nil {
			return nil, err
		}
		if reply.Columns == nil {
			return nil, errors.New("its reply has no list of columns")
		}
		var tags []tag
		for _, column := range reply.Columns {
			if column.FieldID == nil {
				return nil, errors.New("it has tags for a column with no field id")
			}
			for _, t := range column.Tags {
				tags = append(tags, tag{Key: t.Name, Value: t.Value, FieldID: column.FieldID})
			}
		}
		return tags, nil
	}
}
