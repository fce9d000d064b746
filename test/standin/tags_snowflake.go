package standin

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	tagReferencesQuery = regexp.MustCompile(`^SELECT ([A-Z_, ]+) FROM TABLE\(INFORMATION_SCHEMA\.TAG_REFERENCES(_ALL_COLUMNS)?\(\?, '(table|schema)'\)\)(?: WHERE LEVEL = '(\w+)')?$`)
	sqlIdentifier      = regexp.MustCompile(`"(?:[^"]|"")*"|[^".]+`)
)

func (t *Tags) serveSnowflake() {
	t.handle("POST /api/v2/statements", "", t.submitStatement)
	t.handle("GET /api/v2/statements/{handle}", "", t.statementStatus)
}

func snowflakeError(code string) (int, object) {
	return http.StatusUnprocessableEntity, object{"code": code, "message": "SQL compilation error", "statementHandle": "failed"}
}

// submitStatement understands unions of selects from the two tag functions, and always has
// the client poll.
func (t *Tags) submitStatement(r *http.Request) (int, object) {
	var request struct {
		Statement, Database, Warehouse string
		Bindings                       map[int]struct{ Type, Value string }
	}
	if json.NewDecoder(r.Body).Decode(&request) != nil || request.Warehouse != SQLWarehouse || request.Database == "" {
		return snowflakeError("000606")
	}
	rows := [][]any{}
	for i, query := range strings.Split(request.Statement, " UNION ALL ") {
		match := tagReferencesQuery.FindStringSubmatch(query)
		if match == nil || request.Bindings[i+1].Type != "TEXT" {
			return snowflakeError("001003")
		}
		names := sqlNames(request.Bindings[i+1].Value)
		on, ok := t.securableAt(names...)
		if !ok || len(names) != map[string]int{"schema": 2, "table": 3}[match[3]] {
			return snowflakeError("002003")
		}
		for _, reference := range t.tagReferences(on, match[2] != "") {
			if match[4] != "" && reference["LEVEL"] != match[4] {
				continue
			}
			var row []any
			for name := range strings.SplitSeq(match[1], ", ") {
				row = append(row, reference[name])
			}
			rows = append(rows, row)
		}
	}
	t.statements = append(t.statements, object{"rows": rows})
	return http.StatusAccepted, object{"code": "333334", "statementHandle": strconv.Itoa(len(t.statements) - 1)}
}

// sqlNames splits a dotted name. What is not in quotes is read in upper case.
func sqlNames(text string) []string {
	names := sqlIdentifier.FindAllString(text, -1)
	for i, name := range names {
		if names[i] = strings.ToUpper(name); name[0] == '"' {
			names[i] = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		}
	}
	return names
}

func (t *Tags) tagReferences(on securable, allColumns bool) []object {
	targets := []securable{on}
	if allColumns {
		targets = nil
		for _, column := range on.columns() {
			targets = append(targets, on.withColumn(column.Name))
		}
	}
	var references []object
	for _, target := range targets {
		for _, a := range t.effective(target) {
			name := append([]string{on.catalog.Name, "PUBLIC"}, strings.Split(a.key, ".")...)
			name = name[len(name)-3:]
			depth := slices.Index([]string{a.on.namespace, a.on.table, a.on.column, ""}, "")
			reference := object{
				"TAG_DATABASE": name[0], "TAG_SCHEMA": name[1], "TAG_NAME": name[2], "TAG_VALUE": a.value,
				"LEVEL": []string{"DATABASE", "SCHEMA", "TABLE", "COLUMN"}[depth],
			}
			if references = append(references, reference); allColumns {
				reference["COLUMN_NAME"] = strings.ToUpper(target.column)
			}
		}
	}
	return references
}

func (t *Tags) statementStatus(r *http.Request) (int, object) {
	handle, err := strconv.Atoi(r.PathValue("handle"))
	if err != nil || handle < 0 || handle >= len(t.statements) {
		return snowflakeError("000709")
	}
	rows := t.statements[handle]["rows"].([][]any)
	partitions := slices.Collect(slices.Chunk(rows, tagPage))
	if index, _ := strconv.Atoi(r.URL.Query().Get("partition")); index > 0 && index < len(partitions) {
		return http.StatusOK, object{"data": partitions[index]}
	}
	info := []object{}
	for _, partition := range partitions {
		info = append(info, object{"rowCount": len(partition)})
	}
	return http.StatusOK, object{
		"code": "090001", "statementHandle": r.PathValue("handle"), "data": rows[:min(tagPage, len(rows))],
		"resultSetMetaData": object{"numRows": len(rows), "format": "jsonv2", "partitionInfo": info},
	}
}
