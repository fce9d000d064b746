package labels

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// snowflake reads tag references through Snowflake's SQL API. A tag's key is its full
// name, DATABASE.SCHEMA.NAME.
type snowflake struct {
	client          apiClient
	warehouse, role string
}

const (
	snowflakeSelect = "SELECT TAG_DATABASE, TAG_SCHEMA, TAG_NAME, TAG_VALUE, LEVEL, COLUMN_NAME FROM TABLE(INFORMATION_SCHEMA."
	// ALL_COLUMNS repeats the table's tags on each column, which the WHERE leaves out.
	snowflakeTable = snowflakeSelect + "TAG_REFERENCES(?, 'table')) UNION ALL " +
		snowflakeSelect + "TAG_REFERENCES_ALL_COLUMNS(?, 'table')) WHERE LEVEL = 'COLUMN'"
	snowflakeSchema = snowflakeSelect + "TAG_REFERENCES(?, 'schema'))"

	snowflakeStatements = "/api/v2/statements"
	// snowflakeMissing is the code of "does not exist or not authorized".
	snowflakeMissing = "002003"
)

func (snowflake) needs() string {
	return "USAGE on the warehouse, the database and the schema, a privilege on the table, " +
		"and IMPORTED PRIVILEGES on the database SNOWFLAKE to see the tags of its classification"
}

func (s snowflake) read(ctx context.Context, o Object, inheritedOnly bool) ([]tag, error) {
	schema, err := o.schemaName()
	if err != nil {
		return nil, err
	}
	statement, name := snowflakeTable, snowflakeName(o.Catalog, schema, o.Resource.Name)
	if inheritedOnly {
		statement, name = snowflakeSchema, snowflakeName(o.Catalog, schema)
	}
	rows, err := s.query(ctx, o.Catalog, statement, name)
	if r, ok := errors.AsType[*refusal](err); ok && r.code == snowflakeMissing {
		return nil, errUnseen
	} else if err != nil {
		return nil, err
	}
	var tags []tag
	for _, row := range rows {
		if len(row) != 6 {
			return nil, errors.New("a row has the wrong number of columns")
		}
		t, level := tag{Key: strings.Join(row[:3], "."), Value: row[3]}, row[4]
		if level == "COLUMN" {
			if t.Column = row[5]; t.Column == "" {
				return nil, errors.New("it has tags for a column with no name")
			}
		}
		t.Inherited = level == "SCHEMA" || level == "DATABASE" || level == "ACCOUNT"
		tags = append(tags, t)
	}
	return tags, o.checkColumns(tags)
}

func snowflakeName(levels ...string) string {
	for i, level := range levels {
		levels[i] = `"` + strings.ReplaceAll(level, `"`, `""`) + `"`
	}
	return strings.Join(levels, ".")
}

// A snowflakeResult with no Metadata is that of a statement that is still running.
type snowflakeResult struct {
	Handle   string `json:"statementHandle"`
	Metadata *struct {
		Rows       int        `json:"numRows"`
		Partitions []struct{} `json:"partitionInfo"`
	} `json:"resultSetMetaData"`
	Rows [][]string `json:"data"`
}

// query runs a statement with name bound to each of its placeholders.
func (s snowflake) query(ctx context.Context, database, statement, name string) ([][]string, error) {
	bindings := map[int]any{}
	for i := range strings.Count(statement, "?") {
		bindings[i+1] = map[string]string{"type": "TEXT", "value": name}
	}
	request := struct {
		Statement string      `json:"statement"`
		Bindings  map[int]any `json:"bindings"`
		Database  string      `json:"database"`
		Warehouse string      `json:"warehouse,omitempty"`
		Role      string      `json:"role,omitempty"`
	}{statement, bindings, database, s.warehouse, s.role}

	var result snowflakeResult
	err := s.client.post(ctx, snowflakeStatements, request, &result, "statementHandle")
	path := snowflakeStatements + "/" + url.PathEscape(result.Handle)
	for poll := 0; err == nil && result.Metadata == nil; poll++ {
		if result.Handle == "" {
			return nil, errors.New("its reply has neither rows nor a statement to wait for")
		}
		if err = pause(ctx, poll); err == nil {
			result = snowflakeResult{}
			err = s.client.get(ctx, path, &result, "statementHandle")
		}
	}
	if err != nil {
		return nil, err
	}
	rows := result.Rows
	for i := 1; i < len(result.Metadata.Partitions); i++ {
		var partition snowflakeResult
		if err := s.client.get(ctx, fmt.Sprintf("%s?partition=%d", path, i), &partition, "data"); err != nil {
			return nil, err
		}
		rows = append(rows, partition.Rows...)
	}
	if len(rows) != result.Metadata.Rows {
		return nil, fmt.Errorf("its result is incomplete, with %d rows", len(rows))
	}
	return rows, nil
}
