package proxy

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

func TestEachOperationHasOneRow(t *testing.T) {
	var rows []model.Operation
	for _, row := range routes() {
		rows = append(rows, row.op)
		if row.privilege == "" && row.op != model.GetToken {
			t.Errorf("%s needs no privilege", row.op)
		}
	}
	if got, want := slices.Sorted(slices.Values(rows)), slices.Sorted(slices.Values(model.Operations())); !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestTheManualShowsTheRouteTable(t *testing.T) {
	var table strings.Builder
	for _, row := range routes() {
		subject := string(row.kind)
		if subject == "" {
			subject = "namespace"
		}
		invalidates := map[access.Effect]string{access.ChangesContent: "the " + subject, access.ChangesNames: "the " + subject + ", and listings"}
		route := strings.Replace(row.op.Endpoint(), "/v1/{prefix}/namespaces/{namespace}", "…", 1)
		fmt.Fprintf(&table, "| `%s` | `%s` | %s | %s |\n", row.op, route, row.privilege, invalidates[row.effect])
	}
	manual, err := os.ReadFile("../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(manual), table.String()) {
		t.Errorf("docs/protocol.md must have these rows:\n%s", &table)
	}
}
