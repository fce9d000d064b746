package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

const (
	// Keys are fetched again in the background after keysFresh, and not used after keysUsable.
	keysFresh  = 5 * time.Minute
	keysUsable = time.Hour
	// Anyone can send a token with an unknown key, so fetches are rationed.
	fetchEvery     = 2 * time.Second
	fetchBurst     = 5
	fetchTimeout   = 5 * time.Second
	maxKeyDocument = 1 << 20
)

// A keySet holds an issuer's public keys, found by discovery. Unlike the key sets of OIDC
// libraries, it tells an outage from a bad token, and forgets keys that were withdrawn.
type keySet struct {
	issuer  string
	client  *http.Client
	fetches singleflight.Group
	ration  *rate.Limiter
	current atomic.Pointer[fetchedKeys]
}

type fetchedKeys struct {
	keys []jose.JSONWebKey
	at   time.Time
	err  error // of the last attempt; keys and at are those of the last success
}

func newKeySet(issuer string) *keySet {
	s := &keySet{issuer: issuer, ration: rate.NewLimiter(rate.Every(fetchEvery), fetchBurst)}
	s.client = &http.Client{CheckRedirect: func(r *http.Request, via []*http.Request) error {
		if len(via) > 3 {
			return errors.New("too many redirects")
		}
		return s.checkScheme(r.URL.String())
	}}
	s.current.Store(&fetchedKeys{})
	return s
}

// signed reports whether verifies accepts one of the issuer's keys. An error means that
// the keys cannot be had, so nothing is known about the token.
func (s *keySet) signed(ctx context.Context, header jose.Header, verifies func(jose.JSONWebKey) bool) (bool, error) {
	known := s.current.Load()
	if age := time.Since(known.at); age < keysUsable && known.signed(header, verifies) {
		if age > keysFresh {
			s.refresh()
		}
		return true, nil
	}
	select {
	case <-s.refresh():
	case <-ctx.Done():
		return false, ctx.Err()
	}
	known = s.current.Load()
	return known.err == nil && known.signed(header, verifies), known.err
}

func (f *fetchedKeys) signed(header jose.Header, verifies func(jose.JSONWebKey) bool) bool {
	for _, key := range f.keys {
		named := header.KeyID == "" || header.KeyID == key.KeyID
		if named && (key.Algorithm == "" || key.Algorithm == header.Algorithm) && verifies(key) {
			return true
		}
	}
	return false
}

// refresh starts a fetch, or joins the one under way.
func (s *keySet) refresh() <-chan singleflight.Result {
	return s.fetches.DoChan("", func() (any, error) {
		if !s.ration.Allow() {
			return nil, nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
		defer cancel()
		if keys, err := s.fetch(ctx); err != nil {
			last := s.current.Load()
			s.current.Store(&fetchedKeys{last.keys, last.at, err})
		} else {
			s.current.Store(&fetchedKeys{keys, time.Now(), nil})
		}
		return nil, nil
	})
}

func (s *keySet) fetch(ctx context.Context) ([]jose.JSONWebKey, error) {
	var discovery struct {
		Issuer  string `json:"issuer"`
		KeysURL string `json:"jwks_uri"`
	}
	if err := s.get(ctx, strings.TrimRight(s.issuer, "/")+"/.well-known/openid-configuration", &discovery); err != nil {
		return nil, err
	}
	if discovery.Issuer != s.issuer {
		return nil, fmt.Errorf("the issuer calls itself %q, and auth.oidc says %q", discovery.Issuer, s.issuer)
	}
	var document struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := s.get(ctx, discovery.KeysURL, &document); err != nil {
		return nil, err
	}
	if document.Keys == nil {
		return nil, fmt.Errorf("GET %s: not a key set", discovery.KeysURL)
	}
	var keys []jose.JSONWebKey
	for _, raw := range document.Keys {
		// A key of a kind that is not understood must not spoil the others.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s *keySet) checkScheme(address string) error {
	if strings.HasPrefix(s.issuer, "https:") && !strings.HasPrefix(address, "https:") {
		return fmt.Errorf("the issuer uses https, and points to %q", address)
	}
	return nil
}

func (s *keySet) get(ctx context.Context, address string, into any) error {
	if err := s.checkScheme(address); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Close = true // fetches are minutes apart
	reply, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: status %d", address, reply.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxKeyDocument)).Decode(into); err != nil {
		return fmt.Errorf("GET %s: %w", address, err)
	}
	return nil
}
