package demo

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	_ "github.com/apache/iceberg-go/io/gocloud/s3" // masked tables are read over S3
	"github.com/apache/iceberg-go/table"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/rawjson"
)

// A client is iceberg-go with nothing but the gateway's address and one caller's credential.
type client struct {
	id, credential, url string
	transport           http.RoundTripper
}

func newClient(cfg *config.Config, id, url string, transport http.RoundTripper) (*client, error) {
	for _, c := range cfg.Auth.Clients {
		if c.ID == id && c.Secret != "" {
			return &client{id: id, credential: id + ":" + c.Secret.Reveal(), url: url, transport: transport}, nil
		}
	}
	return nil, fmt.Errorf("the demo needs a client %q with a secret; use `bergway serve` for this configuration, or --dir for a new one", id)
}

func (c *client) catalog(ctx context.Context, s sample) (*rest.Catalog, error) {
	return rest.NewCatalog(ctx, s.warehouse, c.url,
		rest.WithWarehouseLocation(s.warehouse), rest.WithCredential(c.credential), rest.WithCustomTransport(c.transport))
}

// write creates and fills the sample's table, as far as an earlier run has not.
func (c *client) write(ctx context.Context, s sample) error {
	cat, err := c.catalog(ctx, s)
	if err != nil {
		return err
	}
	if err := cat.CreateNamespace(ctx, []string{s.namespace}, nil); err != nil && !errors.Is(err, catalog.ErrNamespaceAlreadyExists) {
		return err
	}
	created, err := cat.CreateTable(ctx, s.identifier(), s.schema, catalog.WithProperties(s.properties))
	if errors.Is(err, catalog.ErrTableAlreadyExists) {
		created, err = cat.LoadTable(ctx, s.identifier())
	}
	if err != nil || created.CurrentSnapshot() != nil {
		return err
	}
	schema, err := table.SchemaToArrowSchema(created.Schema(), nil, false, false)
	if err != nil {
		return err
	}
	rows, err := array.TableFromJSON(memory.DefaultAllocator, schema, []string{string(rawjson.Of(s.rows()))})
	if err != nil {
		return err
	}
	defer rows.Release()
	_, err = created.AppendTable(ctx, rows, sampleRows, nil)
	return err
}

// read returns the column names and the first rows of the sample's table, as text.
func (c *client) read(ctx context.Context, s sample, limit int) (header []string, rows [][]string, err error) {
	cat, err := c.catalog(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	loaded, err := cat.LoadTable(ctx, s.identifier())
	if err != nil {
		return nil, nil, err
	}
	schema, batches, err := loaded.Scan(table.WithLimit(int64(limit))).ToArrowRecords(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, field := range schema.Fields() {
		header = append(header, field.Name)
	}
	for batch, err := range batches {
		if err != nil {
			return nil, nil, err
		}
		for i := range int(batch.NumRows()) {
			var row []string
			for _, column := range batch.Columns() {
				row = append(row, column.ValueStr(i))
			}
			rows = append(rows, row)
		}
		batch.Release()
	}
	return header, rows, nil
}
