// Package upstream puts one interface in front of every kind of catalog: Unity, Glue, Polaris, any
// other Iceberg REST catalog, and the embedded one.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/telemetry"
	"github.com/bergway/bergway/upstream/internal/local"
	"github.com/bergway/bergway/upstream/internal/rest"
)

// A Catalog answers the operations of the Iceberg REST protocol for one warehouse. It is safe for
// concurrent use, and every error that it returns is a *model.Error.
type Catalog interface {
	// Traits answers from memory after its first success.
	Traits(ctx context.Context) (*model.Traits, error)

	// Do performs one call. An outage, or a failure of the gateway's own login, is never 401, 403
	// or 404. The reply may hold storage credentials.
	//
	// A change is sent at most once, and runs to its end even if ctx is cancelled. It fails with
	// 4xx or 503 only if nothing was applied, and otherwise with model.OutcomeUnknown. A
	// transaction of one table works wherever a plain commit does, even if Traits does not list it.
	Do(ctx context.Context, call *model.Call) (*model.Reply, error)
}

// Causes of a failed call that an operator can fix. Test for them with errors.Is.
var (
	// ErrLogin means that the gateway could not log in, or that its login was not accepted.
	ErrLogin = rest.ErrLogin
	// ErrForbidden means that the upstream knows the gateway, and does not allow it the call.
	ErrForbidden = rest.ErrForbidden
)

// Options are what an upstream takes from the rest of the gateway.
type Options struct {
	// DataDir holds the embedded catalogs.
	DataDir string
	// MaxBody bounds a reply, in bytes. Zero means 256 MiB.
	MaxBody int64
	// Telemetry and Logger may be nil.
	Telemetry *telemetry.Telemetry
	Logger    *slog.Logger
}

// An Upstream is one catalog server, which may hold several catalogs.
type Upstream struct {
	// One of these is set.
	server *rest.Server
	db     *local.DB
}

// Open prepares an upstream without calling it, so one that is down does not stop the gateway.
func Open(cfg *config.Upstream, opts Options) (*Upstream, error) {
	var u Upstream
	var err error
	switch cfg.Type {
	case "local":
		u.db, err = local.Open(filepath.Join(opts.DataDir, "catalogs", cfg.Name))
	case "rest", "unity", "glue", "polaris":
		u.server, err = rest.NewServer(cfg, rest.Options{MaxBody: opts.MaxBody, Telemetry: opts.Telemetry, Logger: opts.Logger})
	default:
		err = fmt.Errorf("%q is not a type of upstream", cfg.Type)
	}
	if err != nil {
		return nil, fmt.Errorf("upstream %s: %w", cfg.Name, err)
	}
	return &u, nil
}

// Close releases the upstream's connections or its database.
func (u *Upstream) Close() error {
	if u.db != nil {
		return u.db.Close()
	}
	u.server.Close()
	return nil
}

// Catalog returns the catalog behind a warehouse, without calling it. Keep the result: each one
// asks the server for its configuration once.
func (u *Upstream) Catalog(w *config.Warehouse) (Catalog, error) {
	var catalog Catalog
	var err error
	if u.db != nil {
		catalog, err = u.db.Catalog(w.Catalog, w.Storage)
		catalog = reviewed{catalog}
	} else {
		catalog, err = u.server.Catalog(w)
	}
	switch {
	case err != nil:
		return nil, err
	case w.ReadOnly:
		return &readOnly{Catalog: catalog, warehouse: w.Name}, nil
	}
	return catalog, nil
}

// Health returns the outage that the last call met, if any. It makes no call of its own.
func (u *Upstream) Health() error {
	if u.db != nil {
		return nil
	}
	return u.server.Health()
}

// Client returns a client for the vendor's other APIs, such as its tags. It is logged in, has the
// upstream's timeout and body limit, and follows no redirect. It may send any request again, so
// use it only to read. service is a SigV4 signing name, or empty for the catalog's own.
//
// A local upstream has no client, and returns nil.
func (u *Upstream) Client(service string) *http.Client {
	if u.db != nil {
		return nil
	}
	return u.server.Client(service)
}

// ClientFor is like Client, under another login. Keep the result, which holds the token.
func (u *Upstream) ClientFor(login *config.Login) (*http.Client, error) {
	switch {
	case u.db != nil:
		return nil, errors.New("a local upstream has no server to call")
	case login == nil:
		return u.Client(""), nil
	}
	return u.server.ClientFor(*login)
}
