// Package login proves the gateway's identity on outbound requests.
package login

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"time"

	"github.com/bergway/bergway/config"
)

// A Login is one identity. It is safe for concurrent use.
type Login interface {
	// Sign adds the proof to a request that is otherwise finished, logging in first if it must.
	// service is the SigV4 signing name, which other kinds of login ignore.
	Sign(ctx context.Context, req *http.Request, body []byte, service string) error
	// Refused tells the login that the proof on req was not accepted, and reports whether the
	// next one may differ.
	Refused(req *http.Request) bool
}

// Options say how a login reaches whoever issues its credentials.
type Options struct {
	// Client makes the calls that obtain a token.
	Client *http.Client
	// Timeout bounds one attempt to obtain credentials.
	Timeout time.Duration
	// SecretIn is where the token endpoint expects an OAuth2 client's secret.
	SecretIn SecretPlace
}

// New returns the login that cfg describes, whose defaults must be filled in. It makes no call.
func New(cfg config.Login, opts Options) (Login, error) {
	switch cfg.Type {
	case "", "none":
		return fixed(""), nil
	case "bearer":
		return fixed("Bearer " + cfg.Token.Reveal()), nil
	case "basic":
		pair := cfg.Username + ":" + cfg.Password.Reveal()
		return fixed("Basic " + base64.StdEncoding.EncodeToString([]byte(pair))), nil
	case "oauth2":
		return newRenewing(clientCredentials(cfg, opts), opts.Timeout), nil
	case "google":
		return newRenewing(googleCredentials(cfg, opts), opts.Timeout), nil
	case "sigv4":
		return newSigV4(cfg, opts), nil
	}
	return nil, fmt.Errorf("%q is not a kind of login", cfg.Type)
}

// fixed is an Authorization header that never changes.
type fixed string

func (f fixed) Sign(_ context.Context, req *http.Request, _ []byte, _ string) error {
	if f != "" {
		req.Header["Authorization"] = []string{string(f)}
	}
	return nil
}

func (fixed) Refused(*http.Request) bool { return false }
