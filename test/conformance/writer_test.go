package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/bergway/bergway/test/gatewaytest"
)

const tables = "/v1/wh/namespaces/db/tables/"

func createTables(g *gatewaytest.Gateway, names ...string) {
	writer := g.As("writer")
	writer.Post("/v1/wh/namespaces", `{"namespace":["db"]}`).Expect(http.StatusOK)
	for _, name := range names {
		writer.Post(strings.TrimSuffix(tables, "/"), `{"name":"`+name+`","schema":{"type":"struct","fields":[`+
			`{"id":1,"name":"id","type":"long","required":true}]}}`).Expect(http.StatusOK)
	}
}

// send makes one request as "writer". It leaves out the check of the reply against the
// OpenAPI file, which would take most of these tests' time.
func send(g *gatewaytest.Gateway, method, path, body string) (status int, reply []byte, err error) {
	request, err := http.NewRequest(method, g.URL+path, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.SetBasicAuth("writer", "writer-secret")
	request.Header.Set("Content-Type", "application/json")
	response, err := g.Transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err = io.ReadAll(response.Body)
	return response.StatusCode, reply, err
}

type snapshot struct {
	ID     int64 `json:"snapshot-id"`
	Parent int64 `json:"parent-snapshot-id"`
}

// A state is the part of a table's metadata that an append builds on.
type state struct {
	Head      int64      `json:"current-snapshot-id"`
	Sequence  int64      `json:"last-sequence-number"`
	Snapshots []snapshot `json:"snapshots"`
}

// load takes a table's name, with a query if any.
func load(g *gatewaytest.Gateway, table string) (state, error) {
	status, body, err := send(g, http.MethodGet, tables+table, "")
	var reply struct {
		Metadata state `json:"metadata"`
	}
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("loading %s: %d %s", table, status, body)
	}
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	return reply.Metadata, err
}

// appendTo returns the commit that puts the snapshot id on top of the state.
func (s state) appendTo(table string, id int64) string {
	expected, parent := "null", ""
	if s.Head > 0 {
		expected, parent = fmt.Sprint(s.Head), fmt.Sprintf(`"parent-snapshot-id":%d,`, s.Head)
	}
	return fmt.Sprintf(`{"identifier":{"namespace":["db"],"name":%q},
		"requirements":[{"type":"assert-ref-snapshot-id","ref":"main","snapshot-id":%s}],
		"updates":[{"action":"add-snapshot","snapshot":{"snapshot-id":%d,%s"sequence-number":%d,"timestamp-ms":%d,
			"manifest-list":"s3://b/%[3]d.avro","summary":{"operation":"append"}}},
			{"action":"set-snapshot-ref","ref-name":"main","type":"branch","snapshot-id":%[3]d}]}`,
		table, expected, id, parent, s.Sequence+1, time.Now().UnixMilli())
}

// history returns the ids from the first snapshot to the head. It fails unless that one
// line holds every snapshot, once.
func (s state) history() ([]int64, error) {
	var ids []int64
	var previous int64
	for _, snapshot := range s.Snapshots {
		if snapshot.Parent != previous {
			return nil, fmt.Errorf("snapshot %d follows %d, but its parent is %d", snapshot.ID, previous, snapshot.Parent)
		}
		ids, previous = append(ids, snapshot.ID), snapshot.ID
	}
	if previous != max(s.Head, 0) {
		return nil, fmt.Errorf("the last snapshot is %d, but the current one is %d", previous, s.Head)
	}
	return ids, nil
}
