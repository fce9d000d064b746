package conformance

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/catalogtest"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

// configFor lets the client "writer" use the warehouse "wh", without the manage privilege.
func configFor(upstream, warehouse any) string {
	return fmt.Sprintf(`
upstreams: {u: %s}
warehouses: {wh: %s}
auth: {clients: %s}
policy: {grants: [{to: ["client:writer"], resource: wh, allow: [write, create, drop]}]}
`, upstream, warehouse, gatewaytest.Clients("writer"))
}

func localConfig() string { return configFor("{type: local}", "{upstream: u}") }

func TestIcebergGoCatalogSuite(t *testing.T) {
	server := standin.Start(t, standin.Plain)
	for name, config := range map[string]string{"local": localConfig(), "rest": configFor(server.Upstream(), server.Warehouse("u"))} {
		t.Run(name, func(t *testing.T) {
			writer := gatewaytest.Start(t, config).As("writer")
			catalogtest.RunCatalogTests(t, catalogtest.Config{
				NewCatalog:                  func(t *testing.T) catalog.Catalog { return writer.For(t).Catalog("wh") },
				SupportsNamespaceProperties: true,
			})
		})
	}
}
