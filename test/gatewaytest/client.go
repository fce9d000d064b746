package gatewaytest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/iceberg-go/catalog/rest"
)

// A Client sends requests as one caller.
type Client struct {
	gateway       *Gateway
	t             testing.TB
	id            string
	authorization string
}

// As returns a client that logs in by HTTP Basic as id, with the secret id+"-secret".
func (g *Gateway) As(id string) *Client {
	request := http.Request{Header: http.Header{}}
	request.SetBasicAuth(id, id+"-secret")
	return &Client{gateway: g, t: g.t, id: id, authorization: request.Header.Get("Authorization")}
}

// WithAuthorization returns a client that sends this Authorization header, or none for "".
func (g *Gateway) WithAuthorization(header string) *Client {
	return &Client{gateway: g, t: g.t, authorization: header}
}

// For returns the client, reporting to a subtest.
func (c *Client) For(t testing.TB) *Client {
	other := *c
	other.t = t
	return &other
}

// Clients returns the YAML of auth.clients for As. Each entry is an id, or "id:group,group".
func Clients(entries ...string) string {
	var items []string
	for _, entry := range entries {
		id, groups, _ := strings.Cut(entry, ":")
		items = append(items, fmt.Sprintf("{id: %s, secret: %s-secret, groups: [%s]}", id, id, groups))
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// HTTP returns an http.Client that checks each catalog reply, and adds no credentials.
func (c *Client) HTTP() *http.Client {
	return &http.Client{Transport: validating{next: c.gateway.Transport, t: c.t}}
}

// Catalog returns iceberg-go's client for a warehouse, logged in by client credentials.
func (c *Client) Catalog(warehouse string, options ...rest.Option) *rest.Catalog {
	c.t.Helper()
	options = append(options, rest.WithWarehouseLocation(warehouse), rest.WithCredential(c.id+":"+c.id+"-secret"),
		rest.WithCustomTransport(c.HTTP().Transport))
	catalog, err := rest.NewCatalog(c.t.Context(), warehouse, c.gateway.URL, options...)
	if err != nil {
		c.t.Fatalf("opening %s as %s: %v", warehouse, c.id, err)
	}
	return catalog
}

// Get sends a GET. headers are names and values.
func (c *Client) Get(path string, headers ...string) *Response {
	c.t.Helper()
	return c.Do(http.MethodGet, path, nil, headers...)
}

// Post sends a POST.
func (c *Client) Post(path string, body any, headers ...string) *Response {
	c.t.Helper()
	return c.Do(http.MethodPost, path, body, headers...)
}

// Do sends a request. A string or []byte body goes as it is, and any other as JSON.
func (c *Client) Do(method, path string, body any, headers ...string) *Response {
	c.t.Helper()
	response, err := c.Try(method, path, body, headers...)
	if err != nil {
		c.t.Fatalf("%s %s: %v", method, path, err)
	}
	return response
}

// Try is Do for a request that may get no reply, or that is sent from another goroutine.
func (c *Client) Try(method, path string, body any, headers ...string) (_ *Response, err error) {
	var content []byte
	switch body := body.(type) {
	case nil:
	case string:
		content = []byte(body)
	case []byte:
		content = body
	default:
		if content, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.gateway.URL+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	request.GetBody = nil // or net/http may send it twice
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.authorization != "" {
		request.Header.Set("Authorization", c.authorization)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.HTTP().Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	received, err := io.ReadAll(response.Body)
	return &Response{Status: response.StatusCode, Header: response.Header, Body: received, t: c.t, request: method + " " + path}, err
}

// A Response is a reply, read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   []byte

	t       testing.TB
	request string
}

func (r *Response) String() string {
	return fmt.Sprintf("%s: %d %s", r.request, r.Status, r.Body[:min(len(r.Body), 1500)])
}

// Expect ends the test unless the reply has this status, and its body holds each of parts.
func (r *Response) Expect(status int, parts ...string) *Response {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("want status %d, got %s", status, r)
	}
	for _, part := range parts {
		if !bytes.Contains(r.Body, []byte(part)) {
			r.t.Fatalf("want %q in %s", part, r)
		}
	}
	return r
}

// Lacks fails the test if the body holds any of parts.
func (r *Response) Lacks(parts ...string) *Response {
	r.t.Helper()
	for _, part := range parts {
		if bytes.Contains(r.Body, []byte(part)) {
			r.t.Errorf("%q must not be in %s", part, r)
		}
	}
	return r
}

// Decode reads the body as JSON, keeping numbers exact.
func (r *Response) Decode(into any) {
	r.t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(r.Body))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		r.t.Fatalf("%v in %s", err, r)
	}
}

// At returns the value at a path of member names, or nil.
func (r *Response) At(path ...string) (value any) {
	r.t.Helper()
	r.Decode(&value)
	for _, name := range path {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return value
}

// Text returns the string or number at a path of member names, or "".
func (r *Response) Text(path ...string) string {
	r.t.Helper()
	if value := r.At(path...); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}
