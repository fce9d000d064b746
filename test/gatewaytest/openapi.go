package gatewaytest

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"
)

// A Spec is the protocol's OpenAPI file, which is not part of the project.
type Spec struct {
	// Operations maps each operationId to its method and path template.
	Operations map[string]string

	document map[string]any
	paths    map[string]*regexp.Regexp
	mu       sync.Mutex
	compiler *jsonschema.Compiler
}

// OpenAPI returns the file under $BERGWAY_SHARED, or nil if that is not set.
var OpenAPI = sync.OnceValues(func() (*Spec, error) {
	shared := os.Getenv("BERGWAY_SHARED")
	if shared == "" {
		return nil, nil
	}
	text, err := os.ReadFile(filepath.Join(shared, "spec", "rest-catalog-open-api.yaml"))
	if err != nil {
		return nil, err
	}
	var parsed any
	if err := yaml.Unmarshal(text, &parsed); err != nil {
		return nil, err
	}
	spec := &Spec{
		Operations: map[string]string{}, paths: map[string]*regexp.Regexp{},
		document: asJSONSchema(parsed).(map[string]any), compiler: jsonschema.NewCompiler(),
	}
	for template, item := range spec.document["paths"].(map[string]any) {
		spec.paths[template] = regexp.MustCompile("^(/iceberg)?" + regexp.MustCompile(`\{[^}]+\}`).ReplaceAllString(template, "[^/]+") + "$")
		for method, operation := range item.(map[string]any) {
			if operation, ok := operation.(map[string]any); ok {
				spec.Operations[operation["operationId"].(string)] = strings.ToUpper(method) + " " + template
			}
		}
	}
	return spec, spec.compiler.AddResource("file:///spec.json", spec.document)
})

// asJSONSchema makes the file mean to a JSON Schema validator what it means to its readers.
// It writes `nullable` as OpenAPI 3.0 does, and `oneOf` where alternatives overlap (1 is an int and a long).
func asJSONSchema(node any) any {
	switch node := node.(type) {
	case []any:
		for i := range node {
			node[i] = asJSONSchema(node[i])
		}
	case map[any]any:
		named := map[string]any{}
		for key, value := range node {
			named[fmt.Sprint(key)] = value
		}
		return asJSONSchema(named)
	case map[string]any:
		delete(node, "example")
		delete(node, "examples")
		for key := range node {
			node[key] = asJSONSchema(node[key])
		}
		if node["nullable"] == true && node["type"] != nil {
			node["type"] = []any{node["type"], "null"}
		}
		if alternatives := node["oneOf"]; alternatives != nil {
			node["anyOf"] = alternatives
			delete(node, "oneOf")
		}
	}
	return node
}

// check validates a reply. A failure is always an Iceberg error, or the token route's OAuth one;
// a success must have a status that the operation lists, and that status's body.
func (s *Spec) check(method, path string, status int, body []byte) error {
	if status >= http.StatusBadRequest {
		switch {
		case method == http.MethodHead:
			return nil
		case strings.HasSuffix(path, "/v1/oauth/tokens") && !bytes.HasPrefix(body, []byte(`{"error":{`)):
			return s.validate("#/components/schemas/OAuthError", body)
		}
		return s.validate("#/components/schemas/IcebergErrorResponse", body)
	}
	for template, pattern := range s.paths {
		pointer := "#/paths/" + strings.ReplaceAll(template, "/", "~1") + "/" + strings.ToLower(method)
		if !pattern.MatchString(path) || s.at(pointer) == nil {
			continue
		}
		pointer += "/responses/" + strconv.Itoa(status)
		response := s.at(pointer)
		if response == nil {
			return fmt.Errorf("the operation has no status %d", status)
		}
		if reference, ok := response["$ref"].(string); ok {
			pointer = reference
		}
		if pointer += "/content/application~1json/schema"; s.at(pointer) != nil {
			return s.validate(pointer, body)
		} else if len(body) > 0 {
			return fmt.Errorf("status %d has no body", status)
		}
		return nil
	}
	return fmt.Errorf("the protocol has no such operation")
}

func (s *Spec) at(pointer string) map[string]any {
	node := s.document
	for _, step := range strings.Split(pointer, "/")[1:] {
		node, _ = node[strings.ReplaceAll(step, "~1", "/")].(map[string]any)
	}
	return node
}

func (s *Spec) validate(pointer string, body []byte) error {
	s.mu.Lock()
	schema, err := s.compiler.Compile("file:///spec.json" + strings.NewReplacer("{", "%7B", "}", "%7D").Replace(pointer))
	s.mu.Unlock()
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

// validating is a transport that fails the test on a catalog reply that breaks the protocol.
type validating struct {
	next http.RoundTripper
	t    testing.TB
}

func (v validating) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := v.next.RoundTrip(request)
	path := request.URL.EscapedPath()
	if _, measuring := v.t.(*testing.B); err != nil || measuring || !strings.HasPrefix(strings.TrimPrefix(path, "/iceberg"), "/v1/") {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	if err := checkReply(request.Method, path, response, body); err != nil {
		v.t.Errorf("%s %s: the %d reply breaks the protocol: %v\n%s", request.Method, path, response.StatusCode, err, body[:min(len(body), 2000)])
	}
	return response, nil
}

func checkReply(method, path string, response *http.Response, body []byte) error {
	if response.Header.Get("X-Request-Id") == "" {
		return fmt.Errorf("it has no X-Request-Id")
	}
	if response.Header.Get("Content-Encoding") == "gzip" {
		reader, err := gzip.NewReader(bytes.NewReader(body))
		if err != nil {
			return err
		}
		if body, err = io.ReadAll(reader); err != nil {
			return err
		}
	}
	var failure struct{ Error struct{ Code int } }
	if response.StatusCode >= http.StatusBadRequest && json.Unmarshal(body, &failure) == nil && failure.Error.Code != response.StatusCode {
		return fmt.Errorf("its body's code is %d", failure.Error.Code)
	}
	spec, err := OpenAPI()
	if spec == nil || err != nil {
		return err
	}
	return spec.check(method, path, response.StatusCode, body)
}
