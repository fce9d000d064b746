package blackbox

import (
	"fmt"
	"testing"
	"time"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

// The routes of the namespace db in the warehouse wh, and of its table t.
const (
	dbPath = "/v1/wh/namespaces/db"
	tPath  = dbPath + "/tables/t"
)

// twoColumns is a schema with the columns id and ssn.
const twoColumns = `{"type":"struct","schema-id":0,"fields":[
	{"id":1,"name":"id","type":"long","required":false},{"id":2,"name":"ssn","type":"string","required":false}]}`

// teamPolicy has an admin who may do anything, an engineer who may do all but manage, an
// analyst who reads with SSNs masked, an engine that is trusted to mask, and a stranger.
var teamPolicy = `
auth:
  clients: ` + gatewaytest.Clients("admin:engineers", "engineer:engineers", "analyst:analysts", "trusted:analysts", "stranger") + `
  engines: [{name: careful, client: trusted, enforces_restrictions: true}]
labels:
  rules: [{label: pii=ssn, classify: pii.ssn}]
policy:
  grants:
    - {name: admin, to: client:admin, resource: "*", allow: all}
    - {name: engineers, to: group:engineers, resource: "*", allow: [write, create, drop]}
    - {name: analysts, to: group:analysts, resource: "*", allow: read}
  masks:
    - {name: ssn, classification: pii.ssn, action: show-last-4, except: group:engineers}
`

// ssnLabel is the table property that labels the column ssn.
func ssnLabel() map[string]string { return map[string]string{"label.column.ssn.pii": "ssn"} }

// over returns the configuration of one warehouse, wh, in front of a stand-in.
func over(s *standin.Server) string {
	return fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}\n",
		s.Upstream().With("label_sources", []string{"catalog", "properties", "docs"}), s.Warehouse("u"))
}

// overLocal is the configuration of one embedded warehouse, wh.
const overLocal = "upstreams: {u: {type: local, label_sources: [properties, docs]}}\nwarehouses: {wh: {upstream: u}}\n"

// teamGateway starts a stand-in that holds db.t, whose ssn is labelled, and a gateway with teamPolicy.
func teamGateway(t *testing.T, options ...standin.Option) (*standin.Server, *gatewaytest.Gateway) {
	t.Helper()
	s := standin.Start(t, standin.Plain, options...)
	s.AddTable("db.t", ssnLabel(), "id:long", "ssn")
	return s, gatewaytest.Start(t, over(s)+teamPolicy)
}

// newTable returns the body that creates a table of twoColumns. more is further members.
func newTable(name, more string) string {
	if more != "" {
		more = "," + more
	}
	return fmt.Sprintf(`{"name":%q,"schema":%s%s}`, name, twoColumns, more)
}

// newView returns the body that creates a view. properties is a JSON object.
func newView(name, properties string) string {
	return fmt.Sprintf(`{"name":%q,"schema":%s,"properties":%s,"view-version":{"version-id":1,"timestamp-ms":1700000000000,
		"schema-id":0,"summary":{},"default-namespace":["db"],"representations":[{"type":"sql","sql":"select * from t","dialect":"spark"}]}}`,
		name, twoColumns, properties)
}

// updating returns a commit with these updates and no requirement.
func updating(updates string) string { return `{"requirements":[],"updates":[` + updates + `]}` }

// setting returns a commit that sets one property.
func setting(key, value string) string {
	return updating(fmt.Sprintf(`{"action":"set-properties","updates":{%q:%q}}`, key, value))
}

// renaming returns the body of a rename between names in one-level namespaces.
func renaming(fromNamespace, from, toNamespace, to string) string {
	return fmt.Sprintf(`{"source":{"namespace":[%q],"name":%q},"destination":{"namespace":[%q],"name":%q}}`,
		fromNamespace, from, toNamespace, to)
}

// changesAt counts the requests that a stand-in received and that could have changed it.
func changesAt(s *standin.Server) int {
	return s.Count("createNamespace", "dropNamespace", "updateProperties", "createTable", "updateTable", "dropTable",
		"renameTable", "registerTable", "unregisterTable", "commitTransaction",
		"createView", "replaceView", "dropView", "renameView", "registerView")
}

func nowMillis() int64 { return time.Now().UnixMilli() }
