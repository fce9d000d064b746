package audit

import (
	"cmp"
	"slices"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"
)

// Version is the version of the record format.
const Version = 1

// Values of [Record.Kind].
const (
	KindRequest = "request"
	KindIntent  = "intent"
)

// Values of [Record.Outcome].
const (
	OutcomeApplied = "applied"
	OutcomeRefused = "refused"
	OutcomeUnknown = "unknown"
)

// maxTextBytes bounds each string of a record, much of which callers choose.
const maxTextBytes = 8 << 10

// Record is one line of the log. docs/audit.md defines the fields. The tags are
// for reading records; the log writes them without reflection.
type Record struct {
	// Version and Kind are set in the file by the log, and so is a zero Time.
	Version int       `json:"version"`
	Kind    string    `json:"kind"`
	Time    time.Time `json:"time"`

	RequestID      string            `json:"request_id"`
	TraceID        string            `json:"trace_id,omitempty"`
	Principal      string            `json:"principal"`
	Groups         []string          `json:"groups"`
	Engine         string            `json:"engine"`
	Operation      string            `json:"operation"`
	Warehouse      string            `json:"warehouse"`
	Resource       string            `json:"resource"`
	Related        []string          `json:"related,omitempty"`
	Decision       string            `json:"decision"`
	Status         int               `json:"status"`
	Reason         string            `json:"reason,omitempty"`
	Outcome        string            `json:"outcome,omitempty"`
	Rules          []string          `json:"rules"`
	Observed       []string          `json:"observed,omitempty"`
	Exposed        map[string]string `json:"exposed"`
	Delivery       string            `json:"delivery,omitempty"`
	Credential     string            `json:"credential,omitempty"`
	Object         string            `json:"object,omitempty"`
	SnapshotIDs    []int64           `json:"snapshot_ids,omitempty"`
	Policy         string            `json:"policy"`
	RemoteAddr     string            `json:"remote_addr,omitempty"`
	DurationMicros int64             `json:"duration_us"`

	// Replica and Seq give a record's place when it is read. Writing ignores them.
	Replica string `json:"replica,omitempty"`
	Seq     uint64 `json:"seq,omitempty"`
}

// appendOpen appends the record as a JSON object that lacks its closing brace.
func (r *Record) appendOpen(b []byte, kind string) []byte {
	b = strconv.AppendInt(append(b, `{"version":`...), Version, 10)
	b = appendText(b, `,"kind":`, kind)
	b = appendTime(b, `,"time":`, r.Time)
	b = appendText(b, `,"request_id":`, r.RequestID)
	b = appendOptional(b, `,"trace_id":`, r.TraceID)
	b = appendText(b, `,"principal":`, r.Principal)
	b = appendList(b, `,"groups":`, r.Groups)
	b = appendText(b, `,"engine":`, r.Engine)
	b = appendText(b, `,"operation":`, r.Operation)
	b = appendText(b, `,"warehouse":`, r.Warehouse)
	b = appendText(b, `,"resource":`, r.Resource)
	if len(r.Related) > 0 {
		b = appendList(b, `,"related":`, r.Related)
	}
	b = appendText(b, `,"decision":`, r.Decision)
	b = strconv.AppendInt(append(b, `,"status":`...), int64(r.Status), 10)
	b = appendOptional(b, `,"reason":`, r.Reason)
	b = appendOptional(b, `,"outcome":`, r.Outcome)
	b = appendList(b, `,"rules":`, r.Rules)
	if len(r.Observed) > 0 {
		b = appendList(b, `,"observed":`, r.Observed)
	}
	b = appendMap(b, `,"exposed":`, r.Exposed)
	b = appendOptional(b, `,"delivery":`, r.Delivery)
	b = appendOptional(b, `,"credential":`, r.Credential)
	b = appendOptional(b, `,"object":`, r.Object)
	if len(r.SnapshotIDs) > 0 {
		b = append(b, `,"snapshot_ids":[`...)
		for i, id := range r.SnapshotIDs {
			b = strconv.AppendInt(append(b, separator(i)...), id, 10)
		}
		b = append(b, ']')
	}
	b = appendText(b, `,"policy":`, r.Policy)
	b = appendOptional(b, `,"remote_addr":`, r.RemoteAddr)
	return strconv.AppendInt(append(b, `,"duration_us":`...), r.DurationMicros, 10)
}

func separator(index int) string {
	if index == 0 {
		return ""
	}
	return ","
}

// appendTime writes UTC with six decimals, so that times sort as text.
func appendTime(b []byte, prefix string, t time.Time) []byte {
	if t.IsZero() {
		t = time.Now()
	}
	b = t.UTC().AppendFormat(append(append(b, prefix...), '"'), time.RFC3339)
	point := len(b) - len("Z")
	b = strconv.AppendInt(b[:point], int64(1e6+t.Nanosecond()/1e3), 10)
	b[point] = '.'
	return append(b, `Z"`...)
}

func appendList(b []byte, prefix string, list []string) []byte {
	b = append(append(b, prefix...), '[')
	for i, item := range list {
		b = appendText(b, separator(i), item)
	}
	return append(b, ']')
}

func appendMap(b []byte, prefix string, m map[string]string) []byte {
	type member struct{ key, value string }
	members := make([]member, 0, 16)
	for key, value := range m {
		members = append(members, member{key, value})
	}
	slices.SortFunc(members, func(x, y member) int { return cmp.Compare(x.key, y.key) })
	b = append(append(b, prefix...), '{')
	for i, member := range members {
		b = appendText(appendText(b, separator(i), member.key), ":", member.value)
	}
	return append(b, '}')
}

func appendOptional(b []byte, prefix, text string) []byte {
	if text == "" {
		return b
	}
	return appendText(b, prefix, text)
}

// appendText appends prefix and a JSON string. Beyond what JSON demands, it
// escapes the characters that would act on a terminal or reorder a line.
func appendText(b []byte, prefix, text string) []byte {
	if len(text) > maxTextBytes {
		text = text[:maxTextBytes] + "…"
	}
	b = append(append(b, prefix...), '"')
	copied := 0
	for i := 0; i < len(text); {
		if c := text[i]; c >= ' ' && c < 0x7f && c != '"' && c != '\\' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		b = append(b, text[copied:i]...)
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control):
			const digits = "0123456789abcdef"
			b = append(b, '\\', 'u', digits[r>>12], digits[r>>8&15], digits[r>>4&15], digits[r&15])
		default:
			b = utf8.AppendRune(b, r) // Invalid UTF-8 becomes U+FFFD.
		}
		i += size
		copied = i
	}
	return append(append(b, text[copied:]...), '"')
}
