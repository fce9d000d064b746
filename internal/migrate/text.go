package migrate

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/bergway/bergway/internal/moves"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/internal/report"
)

// configuration returns the lines to merge into bergway.yaml. A JSON string is also a YAML one.
func (m *Migration) configuration() string {
	cfg := m.service.Config()
	quote := func(s string) string { return strings.ReplaceAll(string(rawjson.Of(s)), "$", "$$") }
	route := fmt.Sprintf("routes:\n      - {namespace: %s, upstream: %s", quote(m.route.Namespace), quote(m.route.Upstream))
	if m.route.Catalog != "" {
		route += ", catalog: " + quote(m.route.Catalog)
	}
	if m.route.Prefix != "" {
		route += ", prefix: " + quote(m.route.Prefix)
	}
	route += "}"
	if moves.DestinationOf(cfg.Warehouses[m.namespace.Warehouse]) == moves.DestinationOf(m.destination.Warehouse) {
		route = "# Remove the route for " + quote(m.route.Namespace) + "."
	}
	file := m.labelFile
	if home, err := filepath.Abs(filepath.Dir(cfg.Files[0])); err == nil {
		if relative, err := filepath.Rel(home, file); err == nil && filepath.IsLocal(relative) {
			file = relative
		}
	}
	return fmt.Sprintf("warehouses:\n  %s:\n    %s\nlabels:\n  files:\n    - %s\n", m.namespace.Warehouse, route, quote(file))
}

// WriteText prints the plan for a person.
func (p *Plan) WriteText(w io.Writer) error {
	var page strings.Builder
	line := func(format string, args ...any) {
		page.WriteString(report.Printable(fmt.Sprintf(format, args...)) + "\n")
	}
	verb := "Plan to register"
	if p.Applied {
		verb = "Registered"
	}
	line("%s %s, now at %s, at %s", verb, p.Namespace, p.From, p.To)
	line("  namespaces: %d, tables: %d, views: %d", len(p.Namespaces), len(p.Tables), len(p.Views))
	if !p.Applied {
		for _, name := range p.Tables {
			line("  table %s", name)
		}
		for _, name := range p.Views {
			line("  view  %s", name)
		}
	}
	line("  with labels: %d, for %s", p.Labelled, p.LabelFile)
	if len(p.Obstacles) > 0 {
		line("")
		line("In the way:")
	}
	for _, o := range p.Obstacles {
		if o.Forcible {
			o.Message += " (--force accepts this)"
		}
		line("  %s: %s", o.Resource, o.Message)
	}
	line("")
	if p.Applied {
		line("Writes to %s are stopped until each replica has this in its configuration:", p.Namespace)
	} else {
		line("Nothing was changed. After a run with --apply, this goes into the configuration:")
	}
	page.WriteString("\n" + p.Configuration)
	for _, at := range p.LabelRules {
		line("")
		line("Also add %s to `upstream` in the label rule at %s.", p.To.Upstream, at)
	}
	_, err := io.WriteString(w, page.String())
	return err
}
