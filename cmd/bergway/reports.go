package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/report"
)

// claimFlags adds the flags that stand for a user's token, and returns their reader.
func claimFlags(command *cobra.Command) func() (report.Claims, error) {
	groups := command.Flags().StringArray("group", nil, "a `group` that the subject's token would name (repeatable; \"\" for none)")
	attributes := command.Flags().StringArray("attribute", nil, "an attribute that it would carry, as `NAME=VALUE` (repeatable)")
	engine := command.Flags().String("engine", "", "the configured `engine` that would make the request")
	return func() (report.Claims, error) {
		claims := report.Claims{Attributes: map[string][]string{}, Engine: *engine}
		if len(*groups) > 0 {
			claims.Groups = []string{}
		}
		for _, group := range *groups {
			if group != "" {
				claims.Groups = append(claims.Groups, strings.TrimPrefix(group, "group:"))
			}
		}
		for _, attribute := range *attributes {
			name, value, ok := strings.Cut(attribute, "=")
			if !ok {
				return claims, wrongCallf("--attribute takes NAME=VALUE, not %q", attribute)
			}
			claims.Attributes[name] = append(claims.Attributes[name], value)
		}
		return claims, nil
	}
}

// scopeOf reads the names of warehouses, namespaces and tables.
func scopeOf(names []string, line *progressLine) (report.Scope, error) {
	scope := report.Scope{Progress: line.show}
	for _, name := range names {
		levels, err := model.ParseName(name)
		if err != nil {
			return scope, wrongCall{err}
		}
		scope.In = append(scope.In, levels)
	}
	return scope, nil
}

// printReport writes a report as JSON or as text.
func printReport(command *cobra.Command, asJSON bool, r interface{ WriteText(io.Writer) error }) error {
	if asJSON {
		return printJSON(command, r)
	}
	return r.WriteText(command.OutOrStdout())
}

// endReport names a report's gaps, and fails if it has a finding or is incomplete.
func endReport(command *cobra.Command, gaps report.Gaps, findings bool) error {
	if err := gaps.WriteText(command.ErrOrStderr()); err != nil {
		return err
	}
	if findings || gaps.Failed() {
		return errFindings
	}
	return nil
}

// A progressLine counts tables on a terminal, and writes nothing anywhere else.
type progressLine struct {
	terminal io.Writer
	shownAt  time.Time
	visible  bool
}

func newProgressLine(command *cobra.Command) *progressLine {
	if file, ok := command.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &progressLine{terminal: file}
	}
	return &progressLine{}
}

func (p *progressLine) show(done, found int) { p.printf("%d of %d tables read", done, found) }

func (p *progressLine) printf(format string, args ...any) {
	if p.terminal != nil && time.Since(p.shownAt) >= 100*time.Millisecond {
		_, _ = fmt.Fprintf(p.terminal, "\r"+format+"\x1b[K", args...)
		p.shownAt, p.visible = time.Now(), true
	}
}

func (p *progressLine) clear() {
	if p.visible {
		_, _ = io.WriteString(p.terminal, "\r\x1b[K")
		p.visible = false
	}
}

// before returns a writer that clears the line ahead of each write to w.
func (p *progressLine) before(w io.Writer) io.Writer { return clearingWriter{p, w} }

type clearingWriter struct {
	line *progressLine
	w    io.Writer
}

func (c clearingWriter) Write(data []byte) (int, error) {
	c.line.clear()
	return c.w.Write(data)
}
