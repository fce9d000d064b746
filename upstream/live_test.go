//go:build live

package upstream_test

import (
	"os"
	"testing"

	"github.com/bergway/bergway/test/standin"
)

// TestLive runs the contract on a catalog of your own. docs/upstreams.md lists the variables.
func TestLive(t *testing.T) {
	upstreamYAML := os.Getenv("BERGWAY_LIVE_UPSTREAM")
	if upstreamYAML == "" {
		t.Fatal("set BERGWAY_LIVE_UPSTREAM to the upstream's entry of bergway.yaml, as one line such as {type: rest, uri: ...}")
	}
	warehouse := standin.Settings{"upstream": "u"}
	for key, variable := range map[string]string{"catalog": "BERGWAY_LIVE_CATALOG", "prefix": "BERGWAY_LIVE_PREFIX"} {
		if value := os.Getenv(variable); value != "" {
			warehouse[key] = value
		}
	}
	runContract(t, open(t, upstreamYAML, warehouse), os.Getenv("BERGWAY_LIVE_LOCATION"))
}
