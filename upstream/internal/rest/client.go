package rest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/upstream/internal/login"
)

// Client returns a client for the vendor's other APIs, under the upstream's own login. It takes
// every request for a read, whatever its method, and may send it again.
func (s *Server) Client(service string) *http.Client {
	return s.clientAs(s.writer, cmp.Or(service, s.signingName()))
}

// ClientFor is like Client, under a login of its own.
func (s *Server) ClientFor(cfg config.Login) (*http.Client, error) {
	l, err := s.newLogin(cfg)
	if err != nil {
		return nil, err
	}
	return s.clientAs(l, cmp.Or(cfg.Service, s.signingName())), nil
}

func (s *Server) signingName() string {
	if s.cfg.Type == "glue" {
		return cmp.Or(s.cfg.Auth.Service, "glue")
	}
	return cmp.Or(s.cfg.Auth.Service, "execute-api") // as Iceberg's own clients assume
}

func (s *Server) clientAs(l login.Login, service string) *http.Client {
	return &http.Client{
		Transport:     &reading{server: s, login: l, service: service},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// reading gives any request the treatment of a catalog read. It goes round the circuit breaker,
// since another API can be down while the catalog is up.
type reading struct {
	server  *Server
	login   login.Login
	service string
}

func (t *reading) RoundTrip(req *http.Request) (*http.Response, error) {
	r := &request{
		operation: "labels", method: req.Method, url: req.URL, header: http.Header{"User-Agent": {"bergway"}},
		login: t.login, service: t.service,
	}
	if t.login == nil {
		r.operation = "login"
	}
	if req.URL.Hostname() == t.server.base.Hostname() { // configured headers may hold secrets
		maps.Copy(r.header, t.server.headers)
	}
	maps.Copy(r.header, req.Header)
	maps.DeleteFunc(r.header, func(_ string, values []string) bool { return len(values) == 0 }) // would be signed, but not sent
	if req.Body != nil {
		var err error
		r.body, err = io.ReadAll(req.Body)
		_ = req.Body.Close()
		if err != nil {
			return nil, err
		}
	}
	o := t.server.exchange(req.Context(), r)
	if o.err != nil {
		return nil, o.err
	}
	return &http.Response{
		StatusCode: o.status, Status: fmt.Sprintf("%d %s", o.status, http.StatusText(o.status)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: o.header, Request: req,
		Body: io.NopCloser(bytes.NewReader(o.body)), ContentLength: int64(len(o.body)),
	}, nil
}
