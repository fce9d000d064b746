// Package auth finds out who is calling: a client by its secret, a user by an issuer's
// token, an engine by its certificate, or any of them by a token of the gateway's own.
package auth

import (
	"context"
	"net/http"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
)

const (
	rememberedTokens = 16384
	maxTokenLength   = 64 << 10
	// recheckAfter bounds how long a token is accepted without a look at its signature,
	// so that a key which its issuer withdrew stops working.
	recheckAfter = 5 * time.Minute
)

// An Authenticator checks credentials against one configuration. What it remembers goes
// with it, so a reload takes effect on the next request.
type Authenticator struct {
	*roster
	tokenTTL  time.Duration
	tokenKeys [][]byte
	issuers   map[string]*issuer // by the iss of their tokens
	throttle  *Throttle
	seen      *lru.Cache[presented, *login]
}

// presented is a token, with the engine's certificate on the connection that carried it.
type presented struct{ token, certificate string }

// A login is an identity that a credential has proved.
type login struct {
	identity identity
	caller   *model.Caller
	// limit is the end of the issuer's token behind this login, or zero.
	limit time.Time
	// recheck is when a remembered login must be proved again.
	recheck time.Time
}

// New returns the authenticator for cfg. It calls no issuer until a token names one.
// The throttle may be nil where nobody logs in.
func New(cfg *config.Config, ring *keys.Ring, throttle *Throttle) (*Authenticator, error) {
	roster, err := newRoster(&cfg.Auth, ring.Keys("client-stamp"))
	if err != nil {
		return nil, err
	}
	if throttle == nil {
		throttle = NewThrottle()
	}
	a := &Authenticator{
		roster:    roster,
		tokenTTL:  cfg.Auth.TokenTTL,
		tokenKeys: ring.Keys("access-token"),
		issuers:   map[string]*issuer{},
		throttle:  throttle,
		seen:      newLRU[presented, *login](rememberedTokens),
	}
	for _, settings := range cfg.Auth.OIDC {
		a.issuers[settings.Issuer] = newIssuer(settings)
	}
	return a, nil
}

// Authenticate returns the caller of r. It fails with 401, or with 503 when the issuer
// of the token cannot be asked for its keys.
func (a *Authenticator) Authenticate(r *http.Request) (*model.Caller, error) {
	l, err := a.loginOf(r)
	if err != nil {
		return nil, err
	}
	if l == nil {
		return nil, model.Unauthorized("no credentials: set the catalog's `credential` to ID:SECRET, or its `token`")
	}
	return l.caller, nil
}

// loginOf checks r's Authorization header and certificate. It returns nil if r has neither.
func (a *Authenticator) loginOf(r *http.Request) (*login, error) {
	certificate := a.engineCertificate(r.TLS)
	headers := r.Header["Authorization"]
	if len(headers) > 1 {
		return nil, model.Unauthorized("the request has more than one Authorization header")
	}
	// PyIceberg sends "Bearer None" when it has no credentials.
	if len(headers) == 0 || headers[0] == "" || headers[0] == "Bearer None" {
		if certificate == "" {
			return nil, nil
		}
		return a.admit(identity{Certificate: certificate})
	}
	switch scheme, value, _ := strings.Cut(headers[0], " "); {
	case strings.EqualFold(scheme, "Bearer"):
		return a.bearer(r.Context(), presented{strings.TrimSpace(value), certificate})
	case strings.EqualFold(scheme, "Basic"):
		id, secret, ok := r.BasicAuth()
		if !ok {
			return nil, model.Unauthorized("Basic credentials must be ID:SECRET in base64")
		}
		return a.bySecret(r, id, secret)
	}
	return nil, model.Unauthorized("the Authorization header must use Bearer or Basic")
}

func (a *Authenticator) bearer(ctx context.Context, p presented) (*login, error) {
	now := time.Now()
	if l, ok := a.seen.Get(p); ok && now.Before(l.recheck) {
		return l, nil
	}
	token, err := a.verify(ctx, p.token)
	if err != nil {
		return nil, err
	}
	if !now.Before(token.expires) {
		return nil, expired()
	}
	if token.identity.Certificate != "" && token.identity.Certificate != p.certificate {
		return nil, model.Unauthorized("the token works only with the client certificate that it was issued to")
	}
	l, err := a.admit(a.through(token.identity, p.certificate))
	if err != nil {
		return nil, err
	}
	l.limit, l.recheck = token.limit, earlier(token.expires, now.Add(recheckAfter))
	a.seen.Add(p, l)
	return l, nil
}

func expired() error { return model.Unauthorized("the token has expired") }

// earlier returns the earlier of two times. A zero limit is no limit.
func earlier(t, limit time.Time) time.Time {
	if !limit.IsZero() && limit.Before(t) {
		return limit
	}
	return t
}

func newLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, err := lru.New[K, V](size)
	if err != nil {
		panic(err) // every size is a positive constant
	}
	return cache
}
