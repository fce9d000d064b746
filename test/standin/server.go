// Package standin runs strict imitations of Iceberg REST catalogs on loopback.
//
// One in-memory catalog lies under all of them. Each flavour adds a vendor's address, login and
// known departures from the protocol. The package shares no code with the gateway, so that one
// mistake cannot be made on both sides.
package standin

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
)

// A Server is one running stand-in. Its methods are safe for concurrent use.
type Server struct {
	// Catalog is the server's first catalog.
	*Catalog
	Flavour Flavour
	// URL is the server's origin, and URI the base of its Iceberg API.
	URL, URI string

	quirks quirks
	http   *httptest.Server
	mux    *http.ServeMux
	stop   chan struct{}
	closed sync.Once

	// mu guards all that follows, and every Catalog.
	mu          sync.Mutex
	catalogs    []*Catalog
	requests    []*Request
	interceptor Interceptor
	logins      logins
	replays     map[string]*httptest.ResponseRecorder
}

// A Request is one that the server received.
type Request struct {
	// Operation is the protocol's operationId, such as loadTable, or empty for any other route.
	Operation string
	Method    string
	// Path and RawQuery are as they were on the wire.
	Path, RawQuery string
	Query          url.Values
	Header         http.Header
	Body           []byte
	// Namespace and Name are decoded from the path.
	Namespace []string
	Name      string

	catalog *Catalog
	planID  string
	reader  bool
	raw     *http.Request
	stop    <-chan struct{}
}

// An Option changes a server before it starts.
type Option func(*quirks)

// WithLogin makes the server demand another login: none, bearer, basic, oauth2, sigv4 or google.
func WithLogin(kind string) Option { return func(q *quirks) { q.login = kind } }

// WithPrefix gives the first catalog this prefix, spelled as it must be on the wire.
func WithPrefix(prefix string) Option {
	return func(q *quirks) { q.prefix = func(string) string { return prefix } }
}

// WithPageSize makes the server page every list, asked or not.
func WithPageSize(size int) Option { return func(q *quirks) { q.forcedPage = size } }

// WithSeparator makes the server advertise a namespace-separator, given URL-encoded.
func WithSeparator(separator string) Option { return func(q *quirks) { q.separator = separator } }

// WithIdempotency makes the server advertise and honour Idempotency-Key.
func WithIdempotency() Option { return func(q *quirks) { q.idempotency = "PT30M" } }

// Without removes operations from what the server declares and serves.
func Without(operations ...string) Option {
	return func(q *quirks) {
		listed := func(op string) bool { return slices.Contains(operations, op) }
		q.declares = slices.DeleteFunc(slices.Clone(q.declares), listed)
		q.serves = slices.DeleteFunc(slices.Clone(q.serves), listed)
	}
}

// Start runs a server until the test ends.
func Start(t testing.TB, flavour Flavour, options ...Option) *Server {
	s := New(flavour, options...)
	t.Cleanup(s.Close)
	return s
}

// New runs a server on a free port of 127.0.0.1.
func New(flavour Flavour, options ...Option) *Server {
	s := &Server{
		Flavour: flavour, quirks: quirksOf(flavour), mux: http.NewServeMux(), stop: make(chan struct{}),
		logins: newLogins(), replays: map[string]*httptest.ResponseRecorder{},
	}
	for _, option := range options {
		option(&s.quirks)
	}
	s.Catalog = s.AddCatalog(s.quirks.catalog)
	s.mountLogins()
	s.http = httptest.NewUnstartedServer(http.HandlerFunc(s.receive))
	s.URL = "http://" + s.http.Listener.Addr().String()
	s.URI = s.URL + s.quirks.base
	s.http.Start()
	return s
}

// Close stops the server, and releases the requests that it holds. It may be called twice.
func (s *Server) Close() {
	s.closed.Do(func() {
		close(s.stop)
		s.http.Close()
		s.logins.removeFiles()
	})
}

// CloseConnections drops the open connections, as a restart would.
func (s *Server) CloseConnections() { s.http.CloseClientConnections() }

// Handle adds a route of a vendor's other APIs behind the login check. pattern is as for
// http.ServeMux. service is the SigV4 name that requests must be signed for, if not the catalog's.
func (s *Server) Handle(pattern, service string, handler http.HandlerFunc) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if _, ok := s.admit(w, r, cmp.Or(service, s.quirks.service)); ok {
			handler(w, r)
		}
	})
}

// Requests returns what the server has received, oldest first. With operations, only those.
func (s *Server) Requests(operations ...string) []*Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r *Request) bool {
		return len(operations) > 0 && !slices.Contains(operations, r.Operation)
	})
}

// Count returns how many requests for the operations have been received.
func (s *Server) Count(operations ...string) int { return len(s.Requests(operations...)) }

// ResetRequests empties the log of requests.
func (s *Server) ResetRequests() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = nil
}

func (s *Server) receive(w http.ResponseWriter, raw *http.Request) {
	body, err := io.ReadAll(raw.Body)
	if err != nil {
		return
	}
	r := &Request{
		Method: raw.Method, Path: raw.URL.EscapedPath(), RawQuery: raw.URL.RawQuery, Query: raw.URL.Query(),
		Header: raw.Header, Body: body, raw: raw, stop: s.stop,
	}
	s.mu.Lock()
	s.route(r)
	s.requests = append(s.requests, r)
	intercept := s.interceptor
	s.mu.Unlock()

	serve := func(w http.ResponseWriter) {
		raw.Body = io.NopCloser(bytes.NewReader(body))
		if _, pattern := s.mux.Handler(raw); pattern != "" {
			s.mux.ServeHTTP(w, raw)
		} else if reader, ok := s.admit(w, raw, s.quirks.service); ok {
			s.serveCatalog(w, *r, reader)
		}
	}
	if intercept == nil {
		serve(w)
		return
	}
	intercept(w, r, serve)
}
