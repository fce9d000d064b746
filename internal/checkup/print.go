package checkup

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// Print writes the results as text, under a heading for each warehouse.
func Print(w io.Writer, results []Result) error {
	var text strings.Builder
	for i, r := range results {
		if i == 0 || r.Upstream != results[i-1].Upstream || r.Warehouse != results[i-1].Warehouse {
			fmt.Fprintf(&text, "\nupstream %s, warehouse %s\n", cmp.Or(r.Upstream, "(none)"), cmp.Or(oneLine(r.Warehouse), "(none)"))
		}
		fmt.Fprintf(&text, "  %-8s %-18s %s\n", r.Status, r.Step, oneLine(r.Detail))
		if r.Advice != "" {
			fmt.Fprintf(&text, "  %-27s -> %s\n", "", r.Advice)
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// oneLine keeps an upstream's text from moving the terminal's cursor.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), "; ")
}
