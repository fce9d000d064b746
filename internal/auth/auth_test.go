package auth

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
)

// The SHA-256 of "abc", from FIPS 180.
const hashOfABC = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

func settings() config.Auth {
	return config.Auth{
		TokenTTL: time.Hour,
		Clients: []config.Client{
			{ID: "etl", Secret: "etl-secret", Groups: []string{"engineers"}},
			{ID: "reports", SecretHash: hashOfABC, Attributes: map[string][]string{"regions": {"EU"}}},
			{ID: "trino", Secret: "trino-secret", Groups: []string{"engines"}},
			{ID: "spark", Secret: "spark-secret"},
			{ID: "odd one", Secret: "a+b %/:c"},
		},
		OIDC: []config.Issuer{{
			Name: "corp", Issuer: issuerURL, Audience: []string{"bergway"}, UserClaims: []string{"email", "sub"},
			GroupsClaims: []string{"groups", "realm.roles"}, AttributeClaims: []string{"regions", "level"},
		}},
		Groups: map[string]config.Group{"fraud": {IDs: []string{"0760"}}},
		Directory: &config.Directory{Users: map[string]config.User{
			"listed": {Groups: []string{"analysts"}, Attributes: map[string][]string{"regions": {"UK"}}},
		}},
		Engines: []config.Engine{
			{Name: "trino-prod", Client: "trino", EnforcesRestrictions: true, ActsForUsers: true},
			{Name: "spark-prod", Client: "spark", EnforcesRestrictions: true},
			{Name: "flink", Certificate: "flink.test", EnforcesRestrictions: true, ActsForUsers: true},
		},
	}
}

type gate struct {
	*Authenticator
	t testing.TB
}

// open returns an authenticator. secretKeys are the current key and the previous ones.
func open(t testing.TB, auth config.Auth, secretKeys ...model.Secret) gate {
	t.Helper()
	if secretKeys == nil {
		secretKeys = []model.Secret{"first"}
	}
	a, err := New(&config.Config{Auth: auth}, keys.NewRing(secretKeys[0], secretKeys[1:]...), NewThrottle())
	if err != nil {
		t.Fatal(err)
	}
	return gate{a, t}
}

func basic(id, secret string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(id+":"+secret))
}

// request has a form of names and values.
func request(authorization string, form ...string) *http.Request {
	values := url.Values{}
	for pair := range slices.Chunk(form, 2) {
		values.Add(pair[0], pair[1])
	}
	r := httptest.NewRequest(http.MethodPost, "/v1/oauth/tokens", strings.NewReader(values.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if authorization != "" {
		r.Header.Set("Authorization", authorization)
	}
	return r
}

func (g gate) accepts(authorization string, want model.Caller) *model.Caller {
	g.t.Helper()
	return g.acceptsRequest(request(authorization), want)
}

func (g gate) acceptsRequest(r *http.Request, want model.Caller) *model.Caller {
	g.t.Helper()
	got, err := g.Authenticate(r)
	if err != nil {
		g.t.Fatalf("want %s, got %v", want.Subject, err)
	}
	if diff := cmp.Diff(want, *got, cmpopts.IgnoreFields(want, "Ticket"), cmpopts.EquateEmpty()); diff != "" {
		g.t.Fatal(diff)
	}
	return got
}

func (g gate) refuses(authorization string, status int, reason string) {
	g.t.Helper()
	if caller, err := g.Authenticate(request(authorization)); model.StatusOf(err) != status || !strings.Contains(err.Error(), reason) {
		g.t.Fatalf("want %d %q, got %v, %v", status, reason, caller, err)
	}
}

type issued struct {
	Token     string `json:"access_token"`
	Type      string `json:"token_type"`
	ExpiresIn int    `json:"expires_in"`
	Issued    string `json:"issued_token_type"`
}

func (i issued) bearer() string { return "Bearer " + i.Token }

func (g gate) grants(r *http.Request) (token issued) {
	g.t.Helper()
	reply, _, err := g.Token(r)
	if err != nil {
		g.t.Fatal(err)
	}
	err = json.Unmarshal(reply, &token)
	if err != nil || token.Type != "bearer" || token.Issued != "urn:ietf:params:oauth:token-type:access_token" || token.ExpiresIn < 1 {
		g.t.Fatalf("%v in %s", err, reply)
	}
	return token
}

func (g gate) declines(r *http.Request, status int, code string) {
	g.t.Helper()
	_, _, err := g.Token(r)
	if refusal, ok := errors.AsType[*OAuthError](err); !ok || refusal.Status != status || refusal.Code != code {
		g.t.Fatalf("want %d %s, got %#v", status, code, err)
	}
}

func (g gate) logIn(id string) issued {
	g.t.Helper()
	return g.grants(request("", "grant_type", "client_credentials", "client_id", id, "client_secret", id+"-secret", "scope", "catalog"))
}

func etl() model.Caller { return model.Caller{Subject: "client:etl", Groups: []string{"engineers"}} }

func TestBasic(t *testing.T) {
	g := open(t, settings())
	g.accepts(basic("etl", "etl-secret"), etl())
	g.accepts(basic("reports", "abc"), model.Caller{Subject: "client:reports", Attributes: map[string][]string{"regions": {"EU"}}})
	g.accepts(basic("odd one", "a+b %/:c"), model.Caller{Subject: "client:odd one"})
	g.accepts(basic("odd+one", "a%2Bb+%25%2F%3Ac"), model.Caller{Subject: "client:odd one"})
	g.accepts(basic("spark", "spark-secret"), model.Caller{Subject: "client:spark", Engine: "spark-prod", Enforces: true})
	for authorization, reason := range map[string]string{
		"":                           "no credentials",
		"Bearer None":                "no credentials",
		"Bearer ":                    "not a JWT",
		"Bearer etl-secret":          "not a JWT",
		"Basic !":                    "base64",
		"Digest x":                   "Bearer or Basic",
		basic("etl", "trino-secret"): "wrong",
		basic("etl", ""):             "wrong",
		basic("ETL", "etl-secret"):   "wrong",
		basic("reports", hashOfABC):  "wrong",
		basic("flink", ""):           "wrong",
		basic("", "etl-secret"):      "ID:SECRET",
	} {
		g.refuses(authorization, 401, reason)
	}
}

func TestSecretHash(t *testing.T) {
	if got := HashSecret("abc"); got != hashOfABC {
		t.Errorf("got %s", got)
	}
	if a, b := NewSecret(), NewSecret(); a == b || len(a) < 43 || url.QueryEscape(a) != a {
		t.Errorf("got %s and %s", a, b)
	}
	for _, hash := range []model.Secret{"a-plain-secret", "sha256:abcd", model.Secret(hashOfABC[7:])} {
		auth := config.Auth{Clients: []config.Client{{ID: "etl", SecretHash: hash}}}
		_, err := New(&config.Config{Auth: auth}, keys.NewRing("k"), nil)
		if err == nil || !strings.Contains(err.Error(), `"etl"`) || strings.Contains(err.Error(), hash.Reveal()) {
			t.Errorf("%s: got %v", hash.Reveal(), err)
		}
	}
}

func TestClientCredentials(t *testing.T) {
	g := open(t, settings())
	inQuery := request("")
	inQuery.URL.RawQuery = "grant_type=client_credentials&client_id=etl&client_secret=etl-secret"
	for _, r := range []*http.Request{
		request(basic("etl", "etl-secret"), "grant_type", "client_credentials", "scope", "PRINCIPAL_ROLE:ALL"),
		request("Bearer expired", "grant_type", "client_credentials", "client_id", "etl", "client_secret", "etl-secret"),
		inQuery,
	} {
		g.accepts(g.grants(r).bearer(), etl())
	}
	g.declines(request(basic("etl", "no"), "grant_type", "client_credentials"), 401, "invalid_client")
	g.declines(request(g.logIn("etl").bearer(), "grant_type", "client_credentials"), 401, "invalid_client")
	g.declines(request(basic("etl", "etl-secret")), 400, "invalid_request")
	g.declines(request(basic("etl", "etl-secret"), "grant_type", "password"), 400, "unsupported_grant_type")
	g.declines(request("", "grant_type", "client_credentials", "client_id", "etl", "client_id", "trino"), 400, "invalid_request")
	g.declines(request("", "grant_type", "client_credentials", "scope", strings.Repeat("x", 1<<20)), 400, "invalid_request")
}

func TestTokenExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := open(t, settings())
		token := g.logIn("etl")
		if first := g.accepts(token.bearer(), etl()); token.ExpiresIn != 3600 || g.accepts(token.bearer(), etl()) != first {
			t.Fatalf("want an hour and one shared caller, got %d s", token.ExpiresIn)
		}
		time.Sleep(time.Hour - time.Second)
		g.accepts(token.bearer(), etl())
		time.Sleep(time.Second)
		g.refuses(token.bearer(), 401, "expired")
	})
}

func TestTokenCannotBeEdited(t *testing.T) {
	g := open(t, settings())
	own, other := strings.Split(g.logIn("etl").Token, "."), strings.Split(g.logIn("trino").Token, ".")
	none := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))
	g.refuses("Bearer "+own[0]+"."+other[1]+"."+own[2], 401, "not signed")
	g.refuses("Bearer "+own[0]+"."+own[1]+".", 401, "")
	g.refuses("Bearer "+none+"."+own[1]+".", 401, "accepted algorithm")
}

func TestTokensAndTicketsFollowTheConfiguration(t *testing.T) {
	before := open(t, settings())
	token := before.logIn("etl").bearer()
	ticket := before.accepts(token, etl()).Ticket
	for name, c := range map[string]struct {
		change func(*config.Auth)
		keys   []model.Secret
		groups []string // nil if the client's credentials must end
	}{
		"another replica": {groups: []string{"engineers"}},
		"new groups":      {change: func(a *config.Auth) { a.Clients[0].Groups = []string{"x"} }, groups: []string{"x"}},
		"secret hashed": {change: func(a *config.Auth) {
			a.Clients[0].Secret, a.Clients[0].SecretHash = "", model.Secret(HashSecret("etl-secret"))
		}, groups: []string{"engineers"}},
		"key rotated":    {keys: []model.Secret{"second", "first"}, groups: []string{"engineers"}},
		"key dropped":    {keys: []model.Secret{"second"}},
		"secret changed": {change: func(a *config.Auth) { a.Clients[0].Secret = "new" }},
		"client removed": {change: func(a *config.Auth) { a.Clients = a.Clients[1:] }},
	} {
		t.Run(name, func(t *testing.T) {
			auth := settings()
			if c.change != nil {
				c.change(&auth)
			}
			after := open(t, auth, c.keys...)
			resumed, err := after.Resume(ticket)
			if c.groups == nil {
				after.refuses(token, 401, "")
				if model.StatusOf(err) != 401 {
					t.Fatalf("the ticket gave %v, %v", resumed, err)
				}
				return
			}
			after.accepts(token, model.Caller{Subject: "client:etl", Groups: c.groups})
			if err != nil || !slices.Equal(resumed.Groups, c.groups) {
				t.Fatalf("the ticket gave %v, %v", resumed, err)
			}
		})
	}
	rotated := open(t, settings(), "second", "first").grants(exchange(token, strings.TrimPrefix(token, "Bearer ")))
	open(t, settings(), "second").accepts(rotated.bearer(), etl())
}

func TestLookup(t *testing.T) {
	g := open(t, settings())
	var known []string
	for _, caller := range g.Known() {
		known = append(known, caller.Subject)
	}
	if got := strings.Join(known, ","); got != "client:etl,client:flink,client:odd one,client:reports,client:spark,client:trino,user:listed" {
		t.Errorf("got %s", got)
	}
	for subject, want := range map[string]model.Caller{
		"client:etl":    etl(),
		"client:flink":  {Subject: "client:flink", Engine: "flink", Enforces: true},
		"group:g":       {Subject: "group:g", Groups: []string{"g"}},
		"user:unlisted": {Subject: "user:unlisted", GroupsUnknown: true},
	} {
		got, err := g.Lookup(subject)
		if diff := cmp.Diff(&want, got, cmpopts.IgnoreFields(want, "Ticket"), cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%s: %v %s", subject, err, diff)
		}
	}
	for _, subject := range []string{"etl", "client:nobody", "user:", "role:x"} {
		if _, err := g.Lookup(subject); err == nil {
			t.Errorf("%s was found", subject)
		}
	}
}

func TestFailedLoginsAreSlowedWithoutLockout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := open(t, settings())
		try := func(address, id, secret string, succeeds bool, wait time.Duration) {
			t.Helper()
			r, start := request(basic(id, secret)), time.Now()
			r.RemoteAddr = address
			if _, err := g.Authenticate(r); (err == nil) != succeeds || time.Since(start) != wait {
				t.Fatalf("%s from %s: %v after %v, want %v", id, address, err, time.Since(start), wait)
			}
		}
		guess := func(address string) {
			for _, ms := range []time.Duration{0, 0, 0, 0, 0, 50, 100, 200, 400, 800, 1600, 2000, 2000} {
				try(address, "etl", "guess", false, ms*time.Millisecond)
			}
		}
		const shared, stranger, neighbour = "192.0.2.1:1", "[2001:db8::1]:1", "[2001:db8::2]:2"
		try(shared, "etl", "etl-secret", true, 0)
		guess(shared)
		try(shared, "etl", "etl-secret", true, 0)
		try(shared, "etl", "guess", false, 2*time.Second)
		try(shared, "trino", "trino-secret", true, 0)

		guess(stranger)
		try(neighbour, "etl", "guess", false, 2*time.Second)
		try(neighbour, "etl", "etl-secret", true, 2*time.Second)
		try(neighbour, "etl", "etl-secret", true, 0)

		time.Sleep(6 * time.Minute)
		try(shared, "etl", "guess", false, 0)
	})
}

func BenchmarkAuthenticate(b *testing.B) {
	g := open(b, settings())
	for name, authorization := range map[string]string{"token": g.logIn("etl").bearer(), "basic": basic("etl", "etl-secret")} {
		b.Run(name, func(b *testing.B) {
			r := request(authorization)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := g.Authenticate(r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
