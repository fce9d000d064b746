package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/bergway/bergway/internal/model"
)

const issuerURL = "https://issuer.test"

type claimSet = map[string]any

// A provider is an issuer that answers in memory, so that it runs on a test's fake clock.
type provider struct {
	t         *testing.T
	mu        sync.Mutex
	key       jose.JSONWebKey
	discovery claimSet
	down      bool
	calls     int
}

func openWithIssuer(t *testing.T) (gate, *provider) {
	g, p := open(t, settings()), &provider{t: t, discovery: claimSet{"issuer": issuerURL, "jwks_uri": issuerURL + "/keys"}}
	p.rotate()
	g.issuers[issuerURL].keys.client.Transport = p
	return g, p
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func (p *provider) rotate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.key = jose.JSONWebKey{Key: newKey(p.t), KeyID: rand.Text()}
}

func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.calls++; p.down {
		return nil, errors.New("connection refused")
	}
	w, document := httptest.NewRecorder(), p.discovery
	if r.URL.Path != "/.well-known/openid-configuration" {
		document = claimSet{"keys": []any{claimSet{"kty": "future"}, p.key.Public()}}
	}
	err := json.NewEncoder(w).Encode(document)
	return w.Result(), err
}

func (p *provider) sign(claims claimSet) string {
	return signWith(p.t, jose.SigningKey{Algorithm: jose.ES256, Key: p.key}, claims)
}

// signWith makes a token for the user u that lasts ten minutes. A nil claim is left out.
func signWith(t *testing.T, key jose.SigningKey, claims claimSet) string {
	all := claimSet{"iss": issuerURL, "aud": "bergway", "sub": "u", "exp": time.Now().Unix() + 600}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signer, err := jose.NewSigner(key, nil)
	if err != nil {
		t.Fatal(err)
	}
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func stranger() model.Caller { return model.Caller{Subject: "user:u", GroupsUnknown: true} }

func TestIssuerChecks(t *testing.T) {
	g, idp := openWithIssuer(t)
	g.accepts("Bearer "+idp.sign(claimSet{"aud": []string{"x", "bergway"}, "nbf": time.Now().Unix() + 20}), stranger())
	for reason, claims := range map[string]claimSet{
		"not one of auth.oidc": {"iss": issuerURL + "/"},
		"secret_key":           {"iss": "bergway", "bergway": claimSet{"v": 1, "cert": "flink.test"}},
		"audience is not":      {"aud": "other"},
		"audience":             {"aud": nil},
		"expired":              {"exp": time.Now().Unix() - 1},
		"no expiry":            {"exp": nil},
		"malformed":            {"exp": "never"},
		"not valid yet":        {"nbf": time.Now().Unix() + 3600},
		"names no user":        {"sub": " "},
	} {
		g.refuses("Bearer "+idp.sign(claims), 401, reason)
	}
	forged := jose.JSONWebKey{Key: newKey(t), KeyID: idp.key.KeyID}
	g.refuses("Bearer "+signWith(t, jose.SigningKey{Algorithm: jose.ES256, Key: forged}, nil), 401, "not signed with a key")
	published, _ := idp.key.Public().MarshalJSON()
	g.refuses("Bearer "+signWith(t, jose.SigningKey{Algorithm: jose.HS256, Key: published}, nil), 401, "RSA, ECDSA or EdDSA")
}

func TestClaims(t *testing.T) {
	type attributes = map[string][]string
	u := func(groups ...string) model.Caller { return model.Caller{Subject: "user:u", Groups: groups} }
	for name, c := range map[string]struct {
		claims claimSet
		want   model.Caller
	}{
		"no groups claim":    {nil, stranger()},
		"no groups":          {claimSet{"groups": []string{}}, u()},
		"one group":          {claimSet{"groups": "a"}, u("a")},
		"two claims":         {claimSet{"groups": []string{"b", "a"}, "realm": claimSet{"roles": []string{"c", "a"}}}, u("a", "b", "c")},
		"a dotted name":      {claimSet{"realm.roles": []string{"c"}}, u("c")},
		"a group's id":       {claimSet{"groups": []string{"0760"}}, u("0760", "fraud")},
		"groups left out":    {claimSet{"_claim_names": claimSet{"groups": "src1"}, "realm.roles": "c"}, stranger()},
		"groups unreadable":  {claimSet{"groups": []any{"a", claimSet{"id": "b"}}, "realm.roles": "c"}, stranger()},
		"email":              {claimSet{"email": "e@x"}, model.Caller{Subject: "user:e@x", GroupsUnknown: true}},
		"unverified email":   {claimSet{"email": "e@x", "email_verified": false}, stranger()},
		"an engine's name":   {claimSet{"azp": "trino", "client_id": "trino", "bergway": claimSet{"client": "trino"}}, stranger()},
		"from the directory": {claimSet{"sub": "listed"}, model.Caller{Subject: "user:listed", Groups: []string{"analysts"}, Attributes: attributes{"regions": {"UK"}}}},
		"claims before the directory": {
			claimSet{"sub": "listed", "groups": []string{}, "regions": "EU", "level": int64(9007199254740993), "other": "x"},
			model.Caller{Subject: "user:listed", Attributes: attributes{"regions": {"EU"}, "level": {"9007199254740993"}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, idp := openWithIssuer(t)
			token := idp.sign(c.claims)
			caller := g.accepts("Bearer "+token, c.want)
			g.accepts(g.grants(exchange("", token)).bearer(), c.want)
			if resumed, err := g.Resume(caller.Ticket); err != nil || resumed.GroupsUnknown != c.want.GroupsUnknown {
				t.Errorf("the ticket gave %v, %v", resumed, err)
			}
		})
	}
}

func TestKeyRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, idp := openWithIssuer(t)
		if idp.calls != 0 {
			t.Fatal("the issuer was called before a token named it")
		}
		long := claimSet{"exp": time.Now().Unix() + 86400}
		g.accepts("Bearer "+idp.sign(long), stranger())
		idp.rotate()
		token := "Bearer " + idp.sign(long)
		g.accepts(token, stranger())

		// Nobody shows the third key, and still the second must stop working.
		idp.rotate()
		time.Sleep(6 * time.Minute)
		g.accepts(token, stranger())
		time.Sleep(5 * time.Minute)
		g.refuses(token, 401, "not signed with a key")

		before := idp.calls
		for range 100 {
			g.refuses(token, 401, "not signed with a key")
		}
		if calls := idp.calls - before; calls > 10 {
			t.Errorf("bad tokens caused %d calls to the issuer", calls)
		}
	})
}

func TestIssuerOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, idp := openWithIssuer(t)
		idp.down = true
		for range 20 {
			g.refuses("Bearer "+idp.sign(nil), 503, "issuer corp")
		}
		if _, _, err := g.Token(exchange("", idp.sign(nil))); model.StatusOf(err) != 503 {
			t.Errorf("an exchange gave %v", err)
		}
		g.accepts(basic("etl", "etl-secret"), etl())

		idp.down = false
		time.Sleep(5 * time.Second)
		g.accepts("Bearer "+idp.sign(nil), stranger())
		idp.down = true
		time.Sleep(30 * time.Minute)
		g.accepts("Bearer "+idp.sign(nil), stranger())
		time.Sleep(31 * time.Minute)
		g.refuses("Bearer "+idp.sign(nil), 503, "issuer corp")
	})
}

func TestDiscoveryMustBeTheIssuersOwn(t *testing.T) {
	for member, value := range map[string]string{"issuer": "https://other.test", "jwks_uri": "http://issuer.test/keys"} {
		g, idp := openWithIssuer(t)
		idp.discovery[member] = value
		g.refuses("Bearer "+idp.sign(nil), 503, value)
	}
}
