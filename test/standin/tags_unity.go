package standin

import (
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	_ "modernc.org/sqlite" // runs the statements that are sent to the SQL warehouse
)

// tagPage is the size of a page of tags, and of a chunk or partition of rows.
const tagPage = 2

func (t *Tags) serveUnity() {
	t.handle("GET /api/2.1/unity-catalog/entity-tag-assignments/{type}/{name}/tags", "", t.entityTags)
	t.handle("POST /api/2.0/sql/statements", "", t.executeStatement)
	t.handle("GET /api/2.0/sql/statements/{id}", "", t.statementResult)
	t.handle("GET /api/2.0/sql/statements/{id}/result/chunks/{chunk}", "", t.statementResult)
}

func databricksError(status int, code string) (int, object) {
	return status, object{"error_code": code, "message": "The request failed."}
}

// entityTags puts an empty page between each two full ones, as the API is allowed to.
func (t *Tags) entityTags(r *http.Request) (int, object) {
	parts := strings.Split(r.PathValue("name"), ".")
	if slices.Index([]string{"catalogs", "schemas", "tables", "columns"}, r.PathValue("type")) != len(parts)-1 {
		return databricksError(http.StatusBadRequest, "INVALID_PARAMETER_VALUE")
	}
	on, ok := t.securableAt(parts...)
	if !ok {
		return databricksError(http.StatusNotFound, "NOT_FOUND")
	}
	step, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Query().Get("page_token"), "a+b/"))
	pages := slices.Collect(slices.Chunk(t.direct(on), tagPage))
	reply := object{}
	if step%2 == 0 && step/2 < len(pages) {
		var page []object
		for _, a := range pages[step/2] {
			item := object{"entity_name": r.PathValue("name"), "entity_type": r.PathValue("type"), "tag_key": a.key}
			if page = append(page, item); a.value != "" {
				item["tag_value"] = a.value
			}
		}
		reply["tag_assignments"] = page
	}
	if step < 2*(len(pages)-1) {
		reply["next_page_token"] = "a+b/" + strconv.Itoa(step+1)
	}
	return http.StatusOK, reply
}

// executeStatement always has the client poll, as a warehouse that is starting does.
func (t *Tags) executeStatement(r *http.Request) (int, object) {
	var request struct {
		Warehouse          string `json:"warehouse_id"`
		Catalog, Statement string
		Parameters         []struct{ Name, Value string }
	}
	if json.NewDecoder(r.Body).Decode(&request) != nil || request.Warehouse != SQLWarehouse {
		return databricksError(http.StatusBadRequest, "INVALID_PARAMETER_VALUE")
	}
	var arguments []any
	for _, p := range request.Parameters {
		arguments = append(arguments, sql.Named(p.Name, p.Value))
	}
	rows, err := t.queryInformationSchema(request.Catalog, request.Statement, arguments)
	t.statements = append(t.statements, object{"rows": rows, "error": err})
	return http.StatusOK, object{"statement_id": strconv.Itoa(len(t.statements) - 1), "status": object{"state": "PENDING"}}
}

func (t *Tags) statementResult(r *http.Request) (int, object) {
	id, err := strconv.Atoi(r.PathValue("id"))
	if err != nil || id < 0 || id >= len(t.statements) {
		return databricksError(http.StatusNotFound, "NOT_FOUND")
	}
	if err, failed := t.statements[id]["error"].(error); failed {
		return http.StatusOK, object{"statement_id": r.PathValue("id"), "status": object{"state": "FAILED", "error": object{"message": err.Error()}}}
	}
	rows := t.statements[id]["rows"].([][]*string)
	chunks := slices.Collect(slices.Chunk(rows, tagPage))
	index, _ := strconv.Atoi(r.PathValue("chunk"))
	chunk := object{}
	if index < len(chunks) {
		chunk["data_array"], chunk["chunk_index"] = chunks[index], index
	}
	if index+1 < len(chunks) {
		chunk["next_chunk_index"] = index + 1
	}
	if r.PathValue("chunk") != "" {
		return http.StatusOK, chunk
	}
	return http.StatusOK, object{
		"statement_id": r.PathValue("id"), "status": object{"state": "SUCCEEDED"}, "result": chunk,
		"manifest": object{"format": "JSON_ARRAY", "total_row_count": len(rows), "total_chunk_count": len(chunks), "truncated": false},
	}
}

// queryInformationSchema really runs the statement, on a copy of one catalog's tags.
func (t *Tags) queryInformationSchema(catalog, statement string, arguments []any) ([][]*string, error) {
	c := t.server.findCatalog(catalog)
	if c == nil {
		return nil, errors.New("[NO_SUCH_CATALOG_EXCEPTION]")
	}
	db := must(sql.Open("sqlite", ":memory:"))
	defer func() { _ = db.Close() }()
	db.SetMaxOpenConns(1)
	must(db.Exec(`ATTACH ':memory:' AS information_schema;
		CREATE TABLE information_schema.tables (table_catalog, table_schema, table_name);
		CREATE TABLE information_schema.catalog_tags (catalog_name, tag_name, tag_value);
		CREATE TABLE information_schema.schema_tags (catalog_name, schema_name, tag_name, tag_value);
		CREATE TABLE information_schema.table_tags (catalog_name, schema_name, table_name, tag_name, tag_value);
		CREATE TABLE information_schema.column_tags (catalog_name, schema_name, table_name, column_name, tag_name, tag_value)`))
	insert := func(table string, values ...any) {
		must(db.Exec("INSERT INTO information_schema."+table+" VALUES (?"+strings.Repeat(", ?", len(values)-1)+")", values...))
	}
	for _, table := range c.securables() {
		insert("tables", c.Name, table.namespace, table.table)
	}
	for _, a := range t.assigned {
		names := slices.DeleteFunc([]any{c.Name, strings.ToLower(a.on.namespace), strings.ToLower(a.on.table), a.on.column}, func(name any) bool { return name == "" })
		if a.on.catalog == c {
			insert([]string{"catalog_tags", "schema_tags", "table_tags", "column_tags"}[len(names)-1], append(names, a.key, a.value)...)
		}
	}

	result, err := db.Query(statement, arguments...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = result.Close() }()
	var rows [][]*string
	for result.Next() {
		row := make([]*string, len(must(result.Columns())))
		cells := make([]any, len(row))
		for i := range row {
			cells[i] = &row[i]
		}
		rows = append(rows, must(row, result.Scan(cells...)))
	}
	return rows, result.Err()
}
