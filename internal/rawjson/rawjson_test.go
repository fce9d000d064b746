package rawjson

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestEditsLeaveOtherMembersByteForByte(t *testing.T) {
	object, err := Parse([]byte(` { "id" : 9223372036854775807, "old": 1, "new\u0041": {"x": 1.50, "y": "<\u00e9>"} } `))
	if err != nil {
		t.Fatal(err)
	}
	got := string(object.Without("old").With(`"`, Of("v")).Bytes())
	if want := `{"id":9223372036854775807,"newA":{"x": 1.50, "y": "<\u00e9>"},"\"":"v"}`; got != want {
		t.Errorf("got %s", got)
	}
}

// What Parse accepts, the standard library reads the same before and after a round trip.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{}`, `{"a":[1,{"b":null}],"c":"d"}`, `{"a":1,"a":2}`, `{"a":1}{}`, `[]`, `{"a"`, `{"a":}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		object, err := Parse(data)
		if err != nil {
			return
		}
		var before, after map[string]json.RawMessage
		if json.Unmarshal(data, &before) != nil || json.Unmarshal(object.Bytes(), &after) != nil || !reflect.DeepEqual(before, after) {
			t.Errorf("%q became %q", data, object.Bytes())
		}
	})
}

func TestGzipIsOneStreamOfHeadAndTail(t *testing.T) {
	tail := NewTail([]byte(strings.Repeat(`{"snapshot-id":1},`, 5000) + "}"))
	for _, size := range []int{0, 10, 65535, 65536, 200_000} {
		head := bytes.Repeat([]byte("h"), size)
		parts := tail.Gzip(head)
		reader, err := gzip.NewReader(bytes.NewReader(slices.Concat(parts[:]...)))
		if err != nil {
			t.Fatal(err)
		}
		reader.Multistream(false)
		got, err := io.ReadAll(reader)
		if err != nil || !bytes.Equal(got, slices.Concat(head, tail.Bytes)) || len(parts[1]) > len(tail.Bytes)/10 {
			t.Errorf("with a head of %d bytes: %d bytes from %d, %v", size, len(got), len(parts[1]), err)
		}
	}
}
