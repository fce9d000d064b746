// Package rest is the one client for every catalog that speaks the Iceberg REST protocol.
// What sets a vendor apart is a row in dialect.go.
package rest

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/telemetry"
	"github.com/bergway/bergway/upstream/internal/login"
)

// Options are what a Server takes from the rest of the gateway. Each may be left out.
type Options struct {
	MaxBody   int64
	Telemetry *telemetry.Telemetry
	Logger    *slog.Logger
}

// A Server is one upstream: its connections, logins and health, which all its catalogs share.
type Server struct {
	cfg     config.Upstream
	opts    Options
	base    *url.URL
	headers http.Header
	secrets []string

	// pooled carries reads. Each change goes through fresh on a connection of its own: net/http
	// replays a request only on a reused connection or over HTTP/2, and a new connection cannot
	// have been closed by the server while it lay idle, which would leave the outcome unknown.
	pooled, fresh *http.Transport

	writer, reader login.Login // reader is nil without read_auth
	slots          chan struct{}
	breaker        *breaker
	checked        checkedBodies
}

// NewServer makes no call.
func NewServer(upstream *config.Upstream, opts Options) (*Server, error) {
	cfg := *upstream
	if cfg.Type == "glue" {
		cfg.Region = cmp.Or(cfg.Region, cfg.Auth.Region)
		cfg.URI = cmp.Or(cfg.URI, awsURI("glue", cfg.Region))
		cfg.Auth.Type = cmp.Or(cfg.Auth.Type, "sigv4")
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	cfg.CommitTimeout = cmp.Or(cfg.CommitTimeout, 2*time.Minute)
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, 256)
	opts.MaxBody = cmp.Or(opts.MaxBody, 256<<20)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))

	base, err := parseBase(cfg.URI)
	if err != nil {
		return nil, fmt.Errorf("its uri %w", err)
	}
	s := &Server{
		cfg: cfg, opts: opts, base: base, headers: http.Header{"User-Agent": {"bergway"}},
		pooled: newTransport(), fresh: newTransport(),
		slots: make(chan struct{}, cfg.MaxInFlight), breaker: newBreaker(cfg.Name, opts.Logger),
	}
	s.pooled.MaxIdleConnsPerHost = cfg.MaxInFlight
	s.pooled.ForceAttemptHTTP2 = true
	s.pooled.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second}
	s.fresh.DisableKeepAlives = true

	for name, value := range cfg.Headers {
		s.headers[http.CanonicalHeaderKey(name)] = []string{value.Reveal()}
		s.secrets = append(s.secrets, value.Reveal())
	}
	for _, l := range []*config.Login{&cfg.Auth, cfg.ReadAuth} {
		if l != nil {
			s.secrets = append(s.secrets, l.Token.Reveal(), l.Password.Reveal(), l.ClientSecret.Reveal(), l.SecretAccessKey.Reveal())
		}
	}
	if s.writer, err = s.newLogin(cfg.Auth); err != nil {
		return nil, err
	}
	if cfg.ReadAuth != nil {
		if s.reader, err = s.newLogin(*cfg.ReadAuth); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:        &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		TLSHandshakeTimeout:    10 * time.Second,
		IdleConnTimeout:        45 * time.Second, // under the minute that load balancers usually allow
		MaxResponseHeaderBytes: 256 << 10,
	}
}

// newLogin fills in what follows from the upstream's type and address.
func (s *Server) newLogin(cfg config.Login) (login.Login, error) {
	tokenURI, scope, secretIn := s.base.String()+"/v1/oauth/tokens", "catalog", login.InForm
	switch s.cfg.Type {
	case "unity":
		tokenURI, scope, secretIn = s.base.Scheme+"://"+s.base.Host+"/oidc/v1/token", "all-apis", login.InBasic
	case "polaris":
		scope = "PRINCIPAL_ROLE:ALL"
	}
	if cfg.Type == "oauth2" {
		cfg.TokenURI, cfg.Scope = cmp.Or(cfg.TokenURI, tokenURI), cmp.Or(cfg.Scope, scope)
		if cfg.TokenURI != tokenURI {
			secretIn = login.InEither
		}
	}
	cfg.Region = cmp.Or(cfg.Region, s.cfg.Region)
	if cfg.Type == "sigv4" && cfg.Region == "" {
		return nil, fmt.Errorf("its %s login needs a region", cfg.Type)
	}
	return login.New(cfg, login.Options{Client: s.clientAs(nil, ""), Timeout: s.cfg.Timeout, SecretIn: secretIn})
}

// Close drops idle connections. Calls in flight run to their end.
func (s *Server) Close() { s.pooled.CloseIdleConnections() }

// Health returns the outage that the last call met, if it met one. It holds no address.
func (s *Server) Health() error { return s.breaker.health() }

// errorf makes an error whose message starts with the upstream's name.
func (s *Server) errorf(status int, errorType, format string, args ...any) *model.Error {
	return model.Errorf(status, errorType, "upstream %q %s", s.cfg.Name, fmt.Sprintf(format, args...))
}

func (s *Server) badGateway(format string, args ...any) *model.Error {
	return s.errorf(http.StatusBadGateway, model.TypeBadGateway, format, args...)
}

func (s *Server) unavailable(format string, args ...any) *model.Error {
	return s.errorf(http.StatusServiceUnavailable, model.TypeUnavailable, format, args...)
}

func awsURI(service, region string) string {
	domain := "amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		domain += ".cn"
	}
	return "https://" + service + "." + region + "." + domain + "/iceberg"
}
