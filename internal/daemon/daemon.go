// Package daemon runs a gateway as a process does: it listens, reloads when the
// configuration changes, and stops without cutting off a commit.
package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/proxy"
)

// Limits on slow and oversized clients. A reply has no deadline: a large masked file takes as long as it takes.
const (
	readHeaderTimeout = 10 * time.Second
	readTimeout       = 2 * time.Minute
	idleTimeout       = 10 * time.Minute
	maxHeaderBytes    = 256 << 10
	// drainMargin is how long, beyond the slowest commit, a shutdown waits.
	drainMargin = 10 * time.Second
)

// Options configure Start.
type Options struct {
	// Path is the configuration file.
	Path string
	// Listen and AdminListen, if set, replace the file's addresses.
	Listen, AdminListen string
	Version             string
	Logger              *slog.Logger
}

// A Daemon is a running gateway.
type Daemon struct {
	// URL and AdminURL are where its listeners can be reached from this machine.
	URL, AdminURL string

	options Options
	gateway *proxy.Server
	servers []*http.Server
	failed  chan error
	// first is the configuration that the listeners, the cache and the audit log were set up from.
	first *config.Config

	mu      sync.Mutex
	current *config.Config
	// tried is the state of the files when they were last loaded, with success or not.
	tried fingerprint
}

// Start loads the configuration and begins to serve.
func Start(ctx context.Context, options Options) (*Daemon, error) {
	began := time.Now()
	cfg, err := config.Load(options.Path)
	if err != nil {
		return nil, err
	}
	d := &Daemon{options: options, first: cfg, current: cfg, failed: make(chan error, 2)}
	if !changedSince(cfg.Files, began) {
		d.tried = fingerprintOf(cfg.Files)
	}
	d.warn(cfg)
	var tlsConfig *tls.Config
	if cfg.Server.TLS != nil {
		if tlsConfig, err = auth.ServerTLS(cfg.Server.TLS); err != nil {
			return nil, err
		}
	}
	api, err := listen(ctx, "server.listen", cmp.Or(options.Listen, cfg.Server.Listen))
	if err != nil {
		return nil, err
	}
	admin, err := listen(ctx, "server.admin_listen", cmp.Or(options.AdminListen, cfg.Server.AdminListen))
	if err != nil {
		return nil, errors.Join(err, api.Close())
	}
	d.URL, d.AdminURL = urlOf(api, tlsConfig), urlOf(admin, tlsConfig)
	gatewayOptions := proxy.Options{Version: options.Version, Logger: options.Logger}
	if !api.Addr().(*net.TCPAddr).IP.IsUnspecified() && tlsConfig == nil {
		// Otherwise only a request's own Host is sure to be reachable and to match the certificate.
		gatewayOptions.URL = d.URL
	}
	if d.gateway, err = proxy.New(ctx, cfg, gatewayOptions); err != nil {
		return nil, errors.Join(err, api.Close(), admin.Close())
	}
	d.serve(api, d.gateway, tlsConfig)
	d.serve(admin, d.gateway.Admin(), tlsConfig)
	options.Logger.Info("serving", "url", d.URL, "admin_url", d.AdminURL, "policy", cfg.PolicyHash)
	return d, nil
}

func listen(ctx context.Context, key, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return listener, nil
}

func urlOf(listener net.Listener, tlsConfig *tls.Config) string {
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	if tlsConfig != nil {
		return "https://" + address.String()
	}
	return "http://" + address.String()
}

func (d *Daemon) serve(listener net.Listener, handler http.Handler, tlsConfig *tls.Config) {
	server := &http.Server{
		Handler: handler, TLSConfig: tlsConfig.Clone(), MaxHeaderBytes: maxHeaderBytes, ConnContext: connContext,
		ReadHeaderTimeout: readHeaderTimeout, ReadTimeout: readTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(d.options.Logger.Handler(), slog.LevelWarn),
	}
	d.servers = append(d.servers, server)
	go func() {
		if tlsConfig != nil {
			d.failed <- server.ServeTLS(listener, "", "")
		} else {
			d.failed <- server.Serve(icebergErrors{listener})
		}
	}()
}

// Config returns the configuration in force.
func (d *Daemon) Config() *config.Config {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.current
}

// Stop closes the listeners, lets the requests in flight end, and releases everything.
func (d *Daemon) Stop() error {
	wait := drainMargin
	for _, upstream := range d.Config().Upstreams {
		wait = max(wait, upstream.CommitTimeout+upstream.Timeout+drainMargin)
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	var errs []error
	for _, server := range d.servers {
		if server.Shutdown(ctx) != nil {
			errs = append(errs, server.Close())
		}
	}
	return errors.Join(append(errs, d.gateway.Close())...)
}
