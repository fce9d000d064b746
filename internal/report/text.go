package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// Printable escapes whatever in s could steer a terminal or hide text: names, labels and
// attributes are written by others.
func Printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) && r != utf8.RuneError {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// cell keeps a spreadsheet from reading s as a formula.
func cell(s string) string {
	s = Printable(s)
	if first, _ := utf8.DecodeRuneInString(strings.TrimSpace(s)); strings.ContainsRune("=+-@＝＋－＠", first) {
		return "'" + s
	}
	return s
}

// A page is text for a terminal, in which rows that follow each other line up.
type page struct {
	table *tabwriter.Writer
	err   error
}

func newPage(w io.Writer) *page { return &page{table: tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (p *page) linef(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

func (p *page) row(cells ...string) {
	printable := make([]string, len(cells))
	for i, c := range cells {
		printable[i] = Printable(c)
	}
	if p.err == nil {
		_, p.err = io.WriteString(p.table, strings.Join(printable, "\t")+"\n")
	}
}

func (p *page) flush() error {
	if p.err == nil {
		p.err = p.table.Flush()
	}
	return p.err
}

// WriteText lists the gaps, one on each line.
func (g Gaps) WriteText(w io.Writer) error {
	p := newPage(w)
	for _, gap := range g {
		what := "left out"
		if gap.Failed {
			what = "could not read"
		}
		p.linef("%s %s: %s", what, gap.Resource, gap.Reason)
	}
	return p.flush()
}

// joined lists items, and gives a dash for none.
func joined[S ~string](items []S) string {
	if len(items) == 0 {
		return "-"
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	return strings.Join(texts, ", ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
