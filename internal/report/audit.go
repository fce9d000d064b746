package report

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	json "github.com/go-json-experiment/json"

	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// An AuditFilter selects records of the audit log. An empty field selects all.
type AuditFilter struct {
	Since, Until time.Time
	// Caller is a subject. A group matches its members' records.
	Caller   string
	Resource *policy.Pattern
	// Classification covers those below it. Exposure, raw or masked, applies to it if both are set.
	Operation, Decision, Classification, Exposure string
}

// Query returns the search for the filter.
func (f AuditFilter) Query() audit.Query {
	f.Classification = strings.ToLower(f.Classification)
	q := audit.Query{Since: f.Since, Until: f.Until, Match: f.matches}
	for _, text := range []string{strings.TrimPrefix(f.Caller, "group:"), f.Operation, f.Decision, f.Classification, f.Exposure} {
		// Only such text stands in the log as it is.
		if text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }) {
			q.Holding = append(q.Holding, text)
		}
	}
	return q
}

func (f AuditFilter) matches(r *audit.Record) bool {
	group, byGroup := strings.CutPrefix(f.Caller, "group:")
	switch {
	case byGroup && !slices.Contains(r.Groups, group), !byGroup && f.Caller != "" && f.Caller != r.Principal,
		f.Operation != "" && f.Operation != r.Operation, f.Decision != "" && f.Decision != r.Decision:
		return false
	case f.Resource != nil && !f.covers(r.Resource) && !slices.ContainsFunc(r.Related, f.covers):
		return false
	case f.Classification == "" && f.Exposure == "":
		return true
	}
	for classification, exposure := range r.Exposed {
		if (f.Classification == "" || model.Covers(f.Classification, classification)) && (f.Exposure == "" || f.Exposure == exposure) {
			return true
		}
	}
	return false
}

func (f AuditFilter) covers(name string) bool {
	levels, err := model.ParseName(name)
	return err == nil && f.Resource.Covers(model.Resource{Warehouse: levels[0], Namespace: levels[1:]})
}

// Exposed returns a record's classifications as "pii.card=raw pii.ssn=masked".
func Exposed(r *audit.Record) string {
	var pairs []string
	for _, classification := range slices.Sorted(maps.Keys(r.Exposed)) {
		pairs = append(pairs, classification+"="+r.Exposed[classification])
	}
	return strings.Join(pairs, " ")
}

// Records are search results, which are written as they are found.
type Records iter.Seq2[*audit.Record, error]

// write calls each for every record between the opening and the closing text.
func (records Records) write(w io.Writer, opening, closing string, each func(*bufio.Writer, *audit.Record) error) error {
	out := bufio.NewWriterSize(w, 64<<10)
	_, _ = out.WriteString(opening) // Flush reports a failure
	for record, err := range records {
		if err == nil {
			err = each(out, record)
		}
		if err != nil {
			_ = out.Flush()
			return err
		}
	}
	_, _ = out.WriteString(closing)
	return out.Flush()
}

// WriteText writes a table for a terminal.
func (records Records) WriteText(w io.Writer) error {
	const layout = "%-20s  %-22s  %-21s  %-8s  %-6s  %-32s  %s\n"
	header := fmt.Sprintf(layout, "TIME", "CALLER", "OPERATION", "DECISION", "STATUS", "RESOURCE", "EXPOSED")
	return records.write(w, header, "", func(out *bufio.Writer, r *audit.Record) error {
		status := strconv.Itoa(r.Status)
		if r.Kind == audit.KindIntent {
			status = r.Kind
		}
		_, err := fmt.Fprintf(out, layout, r.Time.Format(time.RFC3339), Printable(r.Principal), Printable(r.Operation),
			Printable(r.Decision), status, Printable(r.Resource), Printable(Exposed(r)))
		return err
	})
}

// WriteJSON writes an array, with one record on each line.
func (records Records) WriteJSON(w io.Writer) error {
	separator := "\n"
	return records.write(w, "[", "\n]\n", func(out *bufio.Writer, r *audit.Record) error {
		line, err := json.Marshal(r, json.Deterministic(true))
		if err != nil {
			return err
		}
		_, err = out.WriteString(separator + escapeInvisible(string(line)))
		separator = ",\n"
		return err
	})
}

// escapeInvisible writes as JSON escapes the characters that could steer a terminal, and that JSON lets stand.
func escapeInvisible(line string) string {
	steers := func(r rune) bool {
		return r >= 0x7f && r <= 0x9f || r == 0x61c || r >= 0x200e && r <= 0x200f || r >= 0x2028 && r <= 0x202e || r >= 0x2066 && r <= 0x2069
	}
	if !strings.ContainsFunc(line, steers) {
		return line
	}
	var out strings.Builder
	for _, r := range line {
		if steers(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// WriteCSV writes a row for each record, in which no cell is read as a formula.
func (records Records) WriteCSV(w io.Writer) error {
	const header = "time,kind,request_id,principal,groups,engine,operation,resource,decision,status,outcome,rules,exposed,delivery,policy\n"
	var rows *csv.Writer
	return records.write(w, header, "", func(out *bufio.Writer, r *audit.Record) error {
		if rows == nil {
			rows = csv.NewWriter(out) // shares out's buffer
		}
		cells := []string{
			r.Time.Format(time.RFC3339Nano), r.Kind, r.RequestID, r.Principal, strings.Join(r.Groups, " "), r.Engine, r.Operation,
			r.Resource, r.Decision, strconv.Itoa(r.Status), r.Outcome, strings.Join(r.Rules, " "), Exposed(r), r.Delivery, r.Policy,
		}
		for i := range cells {
			cells[i] = cell(cells[i])
		}
		return rows.Write(cells)
	})
}
