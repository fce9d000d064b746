package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/daemon"
	"github.com/bergway/bergway/internal/model"
)

const shownRows = 3

// Tour fills the catalogs through the gateway, prints what each caller then reads and what
// the audit log holds of it, and says how to go on. path is the configuration file.
func Tour(ctx context.Context, out io.Writer, gateway *daemon.Daemon, path string) error {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	cfg := gateway.Config()
	engineer, err := newClient(cfg, "engineer", gateway.URL, transport)
	if err != nil {
		return err
	}
	analyst, err := newClient(cfg, "analyst", gateway.URL, transport)
	if err != nil {
		return err
	}
	var page bytes.Buffer
	fmt.Fprintf(&page, "Bergway is serving two catalogs of synthetic data at %s\n", gateway.URL)
	for _, s := range samples() {
		if err := engineer.write(ctx, s); err != nil {
			return fmt.Errorf("writing %s: %w", s, err)
		}
		fmt.Fprintf(&page, "\n%s, %s\n\n", s, s.convention)
		if err := compare(ctx, &page, s, engineer, analyst); err != nil {
			return err
		}
	}
	fmt.Fprintf(&page, "\nThe audit log has each read (some fields are left out here):\n\n")
	if err := printLoads(&page, cfg.Audit.Dir); err != nil {
		return err
	}
	fmt.Fprintf(&page, `
Read it yourself, after pip install "pyiceberg[pyarrow]":

  from pyiceberg.catalog import load_catalog
  crm = load_catalog("crm", uri=%q, warehouse="crm", credential=%q)
  print(crm.load_table("sales.customers").scan().to_arrow())

The engineer's credential is %s
Edit %s and the change applies within seconds.
Metrics are at %s/metrics. Press Ctrl-C to stop; `+"`bergway serve --config %s`"+` starts it again.
`, gateway.URL, analyst.credential, engineer.credential, path, gateway.AdminURL, path)
	_, err = page.WriteTo(out)
	return err
}

// compare prints the same rows as each client reads them.
func compare(ctx context.Context, page *bytes.Buffer, s sample, clients ...*client) error {
	var lines strings.Builder
	for i, c := range clients {
		header, rows, err := c.read(ctx, s, shownRows)
		if err != nil {
			return fmt.Errorf("reading %s as the %s: %w", s, c.id, err)
		}
		if i == 0 {
			fmt.Fprintf(&lines, "  read as\t%s\n", strings.Join(header, "\t"))
		}
		for _, row := range rows {
			fmt.Fprintf(&lines, "  %s\t%s\n", c.id, strings.Join(row, "\t"))
		}
	}
	columns := tabwriter.NewWriter(page, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(columns, lines.String()); err != nil {
		return err
	}
	return columns.Flush()
}

// printLoads prints the latest records of table loads.
func printLoads(page *bytes.Buffer, dir string) error {
	files, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	if err != nil {
		return err
	}
	var loads []audit.Record
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		for line := range bytes.Lines(content) {
			var record audit.Record
			if json.Unmarshal(line, &record) == nil && record.Operation == string(model.LoadTable) {
				loads = append(loads, record)
			}
		}
	}
	// Each table was written and then read twice, so its reads are its last two loads.
	const perTable = 2
	for _, s := range samples() {
		var ofTable []audit.Record
		for _, record := range loads {
			if record.Resource == s.String() {
				ofTable = append(ofTable, record)
			}
		}
		for _, r := range ofTable[max(0, len(ofTable)-perTable):] {
			exposed, err := json.Marshal(r.Exposed)
			if err != nil {
				return err
			}
			fmt.Fprintf(page, `  {"principal":%q,"operation":%q,"resource":%q,"decision":%q,"delivery":%q,`+"\n"+`   "exposed":%s}`+"\n",
				r.Principal, r.Operation, r.Resource, r.Decision, r.Delivery, exposed)
		}
	}
	return nil
}
