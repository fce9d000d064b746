package audit

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func encode(r *Record) string { return string(r.appendOpen(nil, KindRequest)) + "}" }

func TestRecordOnTheWire(t *testing.T) {
	got := encode(&Record{
		Time:      time.Date(2026, 3, 1, 13, 0, 0, 1200, time.FixedZone("", 3600)),
		Principal: "user:a\"\n\x1b[2J\u009b\u202e\xffé", Decision: "deny", Status: 403,
		Exposed: map[string]string{"pii.ssn": "masked", "geo": "raw"},
	})
	want := `{"version":1,"kind":"request","time":"2026-03-01T12:00:00.000001Z","request_id":"",` +
		`"principal":"user:a\"\u000a\u001b[2J\u009b\u202e` + "\ufffd" + `é","groups":[],"engine":"","operation":"","warehouse":"",` +
		`"resource":"","decision":"deny","status":403,"rules":[],"exposed":{"geo":"raw","pii.ssn":"masked"},"policy":"","duration_us":0}`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// Filling fields by reflection also catches one that the encoder has not been taught.
func TestEveryFieldSurvivesEncodingJSON(t *testing.T) {
	text := rapid.StringN(1, 30, -1)
	for seed := range 200 {
		var want Record
		fields := reflect.ValueOf(&want).Elem()
		for i := range fields.NumField() {
			seed := seed*100 + i
			switch field := fields.Field(i).Addr().Interface().(type) {
			case *string:
				*field = text.Example(seed)
			case *[]string:
				*field = rapid.SliceOfN(text, 1, 3).Example(seed)
			case *map[string]string:
				*field = rapid.MapOfN(text, text, 1, 20).Example(seed)
			case *int:
				*field = rapid.Int().Example(seed)
			case *int64:
				*field = rapid.Int64().Example(seed)
			case *[]int64:
				*field = rapid.SliceOfN(rapid.Int64(), 1, 3).Example(seed)
			case *time.Time:
				*field = time.UnixMicro(rapid.Int64Range(1, 4e15).Example(seed))
			}
		}
		want.Version, want.Kind, want.Replica = Version, KindRequest, ""
		var got Record
		if err := json.Unmarshal([]byte(encode(&want)), &got); err != nil {
			t.Fatalf("%v: %s", err, encode(&want))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	}
}

func TestLongTextIsClipped(t *testing.T) {
	var got Record
	must(t, json.Unmarshal([]byte(encode(&Record{Resource: strings.Repeat("x", 1<<20)})), &got))
	if want := strings.Repeat("x", 8192) + "…"; got.Resource != want {
		t.Errorf("the resource has %d bytes, want %d", len(got.Resource), len(want))
	}
}
