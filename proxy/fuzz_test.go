package proxy

import (
	"encoding/json"
	"net/http"
	"net/url"
	"reflect"
	"testing"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// Whatever table a path names, the path that the gateway writes for it names the same one to every client.
func FuzzPaths(f *testing.F) {
	for _, seed := range []string{"db/tables/t", "a%1Fb/tables/a+b", "a%20b/tables/%2F%25", "%ff/tables/..", "a%1F/tables/é"} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	router := newRouter()
	read := func(path string, java bool) (model.Resource, bool) {
		address, err := url.ParseRequestURI(path)
		if err != nil {
			return model.Resource{}, false
		}
		request := &http.Request{Method: http.MethodGet, URL: address, Header: http.Header{}}
		if java {
			request.Header.Set("X-Client-Version", "Apache Iceberg 1.10.0")
		}
		row, vars, err := router.match(request)
		if err != nil || row.op != model.LoadTable {
			return model.Resource{}, false
		}
		r, err := pathResource(request, row.op, vars, nil)
		return r, err == nil && checkNames(r) == nil
	}
	f.Fuzz(func(t *testing.T, rest string, java bool) {
		r, ok := read("/v1/wh/namespaces/"+rest, java)
		if !ok {
			return
		}
		for _, reader := range []bool{true, false} {
			if again, ok := read(tablePath(r), reader); !ok || !reflect.DeepEqual(again, r) {
				t.Errorf("%#v is written %s, and read as %#v", r, tablePath(r), again)
			}
		}
	})
}

// A body that is let through means the same to a strict parser and to a lenient one, and
// survives being split and joined.
func FuzzBodies(f *testing.F) {
	for _, seed := range []string{
		`{"name":"t","location":"s3://b/t","stage-create":true,"properties":{"Name":"x"}}`,
		`{"name":"t","NAME":"u"}`, `{"ſchema":{}}`, `{"a":[{"b":1e400}],"a":1}`, `{"updates":{"x":{`, `{} {}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if checkOneReading(body) != nil {
			return
		}
		members, err := rawjson.Parse(body)
		if err != nil || !json.Valid(members.Bytes()) {
			t.Fatalf("%s cannot be split and joined: %v", body, err)
		}
		var lenient, strict access.Creation
		if json.Unmarshal(body, &lenient) == nil && jsonv2.Unmarshal(members.Bytes(), &strict) == nil && !reflect.DeepEqual(lenient, strict) {
			t.Errorf("%s is read as %+v and as %+v", body, lenient, strict)
		}
	})
}
