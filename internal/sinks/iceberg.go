package sinks

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// auditSchema has a column for each field of a record. The second, time, gives the partitions.
func auditSchema() *iceberg.Schema {
	text, long := iceberg.PrimitiveTypes.String, iceberg.PrimitiveTypes.Int64
	nested := 100
	id := func() int { nested++; return nested }
	list := func(element iceberg.Type) iceberg.Type { return &iceberg.ListType{ElementID: id(), Element: element} }
	var fields []iceberg.NestedField
	add := func(t iceberg.Type, names ...string) {
		for _, name := range names {
			fields = append(fields, iceberg.NestedField{ID: len(fields) + 1, Name: name, Type: t})
		}
	}
	add(text, "kind")
	add(iceberg.PrimitiveTypes.TimestampTz, "time")
	add(text, "request_id", "trace_id", "principal", "engine", "operation", "warehouse", "resource", "decision",
		"reason", "outcome", "delivery", "credential", "object", "policy", "remote_addr", "replica", "mac")
	add(long, "version", "status", "duration_us", "seq")
	for _, name := range []string{"groups", "related", "rules", "observed"} {
		add(list(text), name)
	}
	add(list(long), "snapshot_ids")
	add(&iceberg.MapType{KeyID: id(), KeyType: text, ValueID: id(), ValueType: text}, "exposed")
	return iceberg.NewSchema(0, fields...)
}

// appendToTable commits a batch to the audit table, which it creates if need be. It goes
// straight to the catalog, so its own work makes no records.
func (s *sink) appendToTable(ctx context.Context, batch []entry) error {
	catalog := &auditCatalog{sink: s, resource: s.settings.Resource}
	var err error
	if catalog.target, err = s.Service.Target(catalog.resource); err != nil {
		return err
	}
	loaded, err := catalog.LoadTable(ctx, nil)
	if access.Missing(err) {
		if err = catalog.create(ctx); err == nil {
			loaded, err = catalog.LoadTable(ctx, nil)
		}
	}
	if err != nil || len(batch) == 0 {
		return err
	}
	schema, err := table.SchemaToArrowSchema(auditSchema(), nil, false, false)
	if err != nil {
		return err
	}
	rows, err := asArrow(schema, batch)
	if err != nil {
		return err
	}
	defer rows.Release()
	reader, err := array.NewRecordReader(schema, []arrow.RecordBatch{rows})
	if err != nil {
		return err
	}
	defer reader.Release()
	_, err = loaded.Append(ctx, reader, nil)
	return err
}

func asArrow(schema *arrow.Schema, batch []entry) (arrow.RecordBatch, error) {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	defer builder.Release()
	for _, e := range batch {
		members, err := rawjson.Parse(e.line)
		if err != nil {
			return nil, err
		}
		for i, field := range schema.Fields() {
			switch column := builder.Field(i).(type) {
			case *array.TimestampBuilder:
				column.Append(arrow.Timestamp(e.Time.UnixMicro()))
			case *array.MapBuilder:
				column.Append(true)
				for _, key := range slices.Sorted(maps.Keys(e.Exposed)) {
					column.KeyBuilder().(*array.StringBuilder).Append(key)
					column.ItemBuilder().(*array.StringBuilder).Append(e.Exposed[key])
				}
			default:
				if err := appendJSON(column, members.Get(field.Name)); err != nil {
					return nil, fmt.Errorf("the field %s of a record: %w", field.Name, err)
				}
			}
		}
	}
	return builder.NewRecordBatch(), nil
}

func appendJSON(column array.Builder, value json.RawMessage) error {
	if value == nil || bytes.Equal(value, []byte("null")) {
		column.AppendNull()
		return nil
	}
	switch column := column.(type) {
	case *array.StringBuilder:
		var text string
		defer func() { column.Append(text) }()
		return json.Unmarshal(value, &text)
	case *array.Int64Builder:
		var number int64
		defer func() { column.Append(number) }()
		return json.Unmarshal(value, &number)
	case *array.ListBuilder:
		var items []json.RawMessage
		err := json.Unmarshal(value, &items)
		column.Append(true)
		for _, item := range items {
			err = errors.Join(err, appendJSON(column.ValueBuilder(), item))
		}
		return err
	}
	return fmt.Errorf("no column of type %s is written", column.Type())
}

// An auditCatalog is the one table's catalog, as iceberg-go needs it.
type auditCatalog struct {
	*sink
	target   *access.Target
	resource model.Resource
}

func (c *auditCatalog) LoadTable(ctx context.Context, _ table.Identifier) (*table.Table, error) {
	result, err := c.Service.LoadFrom(ctx, c.target, model.KindTable, c.resource)
	if err != nil {
		return nil, err
	}
	metadata, err := table.ParseMetadataBytes(result.Table.Metadata)
	if err != nil {
		return nil, err
	}
	files, err := c.Service.WritableFiles(ctx, &access.Object{Resource: c.resource, Target: c.target, Table: result.Table})
	if err != nil {
		return nil, err
	}
	open := func(ctx context.Context) (icebergio.IO, error) { return files.IO(ctx), nil }
	return table.New(c.resource.Levels()[1:], metadata, result.Table.MetadataLocation, open, c), nil
}

func (c *auditCatalog) CommitTable(ctx context.Context, _ table.Identifier, requirements []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	reply, err := c.change(ctx, model.UpdateTable, c.resource.Name, object{"requirements": requirements, "updates": updates})
	if model.StatusOf(err) == http.StatusConflict { // another replica's batch came first
		return nil, "", fmt.Errorf("%w: %w", table.ErrCommitFailed, err)
	} else if err != nil {
		return nil, "", err
	}
	committed, err := model.ParseTableResult(model.KindTable, reply.Body)
	if err != nil {
		return nil, "", err
	}
	metadata, err := table.ParseMetadataBytes(committed.Metadata)
	return metadata, committed.MetadataLocation, err
}

func (c *auditCatalog) create(ctx context.Context) error {
	for depth := range c.resource.Namespace {
		namespace := model.Resource{Warehouse: c.resource.Warehouse, Namespace: c.resource.Namespace[:depth+1]}
		_, err := c.Service.Document(ctx, model.LoadNamespaceMetadata, namespace)
		if access.Missing(err) {
			_, err = c.change(ctx, model.CreateNamespace, "", object{"namespace": namespace.Namespace, "properties": object{}})
		}
		if err != nil {
			return err
		}
	}
	request := object{
		"name": c.resource.Name, "schema": auditSchema(), "stage-create": false,
		"partition-spec": object{"spec-id": 0, "fields": []object{{"source-id": 2, "field-id": 1000, "name": "time_day", "transform": "day"}}},
		"properties":     object{"format-version": "2", "commit.manifest-merge.enabled": "true"},
	}
	location, err := c.Service.NewLocation(ctx, c.target, c.resource)
	if err != nil {
		return err
	} else if location != "" {
		request["location"] = location
	}
	_, err = c.change(ctx, model.CreateTable, "", request)
	return err
}

// change obeys a move as a request does, so that no batch is left behind at a source.
func (c *auditCatalog) change(ctx context.Context, op model.Operation, name string, request object) (*model.Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	affected := []model.Resource{c.resource}
	if err := c.Moves.Admit(ctx, c.target, affected); err != nil {
		return nil, err
	}
	call, effect := &model.Call{Op: op, Namespace: c.resource.Namespace, Name: name, Body: body}, access.ChangesNames
	switch op {
	case model.CreateNamespace:
		call.Namespace = nil
	case model.UpdateTable:
		effect = access.ChangesContent
	}
	defer c.Service.Invalidate(ctx, c.target, effect, c.resource)
	reply, err := c.target.Catalog.Do(ctx, call)
	if err != nil {
		return nil, err
	}
	return reply, c.Moves.Admit(ctx, c.target, affected)
}
