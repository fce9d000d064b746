package labels

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// unitySQL reads all of a table's tags with one statement on a Databricks SQL warehouse.
type unitySQL struct {
	client    apiClient
	warehouse string
}

// unityStatement takes every name as a parameter. The information schema hides rows from a
// login without saying so, and the row `seen` tells that apart from a table with no tags.
const unityStatement = `SELECT 'catalog', '', tag_name, tag_value FROM information_schema.catalog_tags WHERE catalog_name = :catalog
UNION ALL SELECT 'schema', '', tag_name, tag_value FROM information_schema.schema_tags WHERE schema_name = :schema
UNION ALL SELECT 'table', '', tag_name, tag_value FROM information_schema.table_tags WHERE schema_name = :schema AND table_name = :table
UNION ALL SELECT 'column', column_name, tag_name, tag_value FROM information_schema.column_tags WHERE schema_name = :schema AND table_name = :table
UNION ALL SELECT 'seen', '', '', '' FROM information_schema.tables WHERE table_schema = :schema AND table_name = :table`

const unityStatements = "/api/2.0/sql/statements"

func (unitySQL) needs() string {
	return "CAN USE on the SQL warehouse, and USE CATALOG, USE SCHEMA and SELECT on the table"
}

func (u unitySQL) read(ctx context.Context, o Object, inheritedOnly bool) ([]tag, error) {
	schema, err := o.schemaName()
	if err != nil {
		return nil, err
	}
	rows, err := u.query(ctx, o.Catalog, schema, o.Resource.Name)
	if err != nil {
		return nil, err
	}
	var tags []tag
	seen := inheritedOnly
	for _, row := range rows {
		if len(row) != 4 {
			return nil, errors.New("a row has the wrong number of columns")
		}
		switch level := row[0]; {
		case level == "seen":
			seen = true
		case level == "catalog" || level == "schema":
			tags = append(tags, tag{Key: row[2], Value: row[3], Inherited: true})
		case level != "table" && (level != "column" || row[1] == ""):
			return nil, errors.New("a row is on neither the table nor a column")
		case !inheritedOnly:
			tags = append(tags, tag{Key: row[2], Value: row[3], Column: row[1]})
		}
	}
	if !seen {
		return nil, errUnseen
	}
	return tags, o.checkColumns(tags)
}

type unityChunk struct {
	Rows [][]string `json:"data_array"`
	Next int        `json:"next_chunk_index"`
}

type unityResult struct {
	ID     string `json:"statement_id"`
	Status struct {
		State string `json:"state"`
		Error struct {
			Message string `json:"message"`
		} `json:"error"`
	} `json:"status"`
	Manifest struct {
		Rows      int  `json:"total_row_count"`
		Truncated bool `json:"truncated"`
	} `json:"manifest"`
	Chunk unityChunk `json:"result"`
}

func (u unitySQL) query(ctx context.Context, catalog, schema, table string) ([][]string, error) {
	parameter := func(name, value string) map[string]string {
		return map[string]string{"name": name, "value": strings.ToLower(value)}
	}
	var result unityResult
	err := u.client.post(ctx, unityStatements, map[string]any{
		"warehouse_id": u.warehouse, "catalog": catalog, "statement": unityStatement, "wait_timeout": "10s",
		"parameters": []any{parameter("catalog", catalog), parameter("schema", schema), parameter("table", table)},
	}, &result, "status")
	path := unityStatements + "/" + url.PathEscape(result.ID)
	for poll := 0; err == nil && (result.Status.State == "PENDING" || result.Status.State == "RUNNING"); poll++ {
		if err = pause(ctx, poll); err == nil {
			result = unityResult{}
			err = u.client.get(ctx, path, &result, "status")
		}
	}
	if err != nil {
		return nil, err
	}
	if result.Status.State != "SUCCEEDED" {
		return nil, fmt.Errorf("the statement ended as %q: %.300q", result.Status.State, result.Status.Error.Message)
	}
	rows := result.Chunk.Rows
	for at, next := 0, result.Chunk.Next; next > at; {
		var chunk unityChunk
		if err := u.client.get(ctx, fmt.Sprintf("%s/result/chunks/%d", path, next), &chunk, "data_array"); err != nil {
			return nil, err
		}
		rows, at, next = append(rows, chunk.Rows...), next, chunk.Next
	}
	if result.Manifest.Truncated || len(rows) != result.Manifest.Rows {
		return nil, fmt.Errorf("its result is incomplete, with %d rows", len(rows))
	}
	return rows, nil
}
