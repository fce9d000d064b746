package auth

import (
	"encoding/base64"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bergway/bergway/internal/model"
)

func exchange(authorization, subject string, more ...string) *http.Request {
	return request(authorization, append(more, "grant_type", "urn:ietf:params:oauth:grant-type:token-exchange",
		"subject_token", subject, "subject_token_type", "urn:ietf:params:oauth:token-type:jwt")...)
}

func unsigned(claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode([]byte(claims)) + "."
}

func TestRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := open(t, settings())
		first := g.logIn("etl")
		time.Sleep(55 * time.Minute)
		second := g.grants(exchange(first.bearer(), first.Token))
		time.Sleep(10 * time.Minute)
		g.accepts(second.bearer(), etl())

		g.declines(exchange(first.bearer(), first.Token), 401, "invalid_client")
		g.declines(exchange("", first.Token), 400, "invalid_grant")
		g.declines(exchange(basic("trino", "trino-secret"), first.Token), 400, "invalid_grant")
		g.accepts(g.grants(exchange(basic("etl", "etl-secret"), first.Token)).bearer(), etl())

		g.declines(exchange(basic("trino", "trino-secret"), second.Token), 400, "invalid_grant")
		g.declines(exchange(basic("etl", "etl-secret"), g.logIn("trino").Token), 400, "invalid_grant")
		g.declines(exchange(basic("etl", "etl-secret"), ""), 400, "invalid_request")

		// A job that was given the new secret goes on, and a thief with the old token does not.
		auth := settings()
		auth.Clients[0].Secret = "new"
		g = open(t, auth)
		g.declines(exchange(second.bearer(), second.Token), 401, "invalid_client")
		g.accepts(g.grants(exchange(basic("etl", "new"), second.Token)).bearer(), etl())
	})
}

func TestEngineActsForUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := open(t, settings())
		engine := g.logIn("trino")
		listed := model.Caller{
			Subject: "user:listed", Groups: []string{"analysts"}, Attributes: map[string][]string{"regions": {"UK"}},
			Engine: "trino-prod", Enforces: true,
		}
		user := g.grants(exchange(engine.bearer(), unsigned(`{"sub":"listed","groups":["admins"]}`), "actor_token", engine.Token))
		ticket := g.accepts(user.bearer(), listed).Ticket
		g.accepts(g.grants(exchange(engine.bearer(), unsigned(`{"sub":"other"}`))).bearer(),
			model.Caller{Subject: "user:other", GroupsUnknown: true, Engine: "trino-prod", Enforces: true})

		g.refuses("Bearer "+unsigned(`{"sub":"listed"}`), 401, "accepted algorithm")
		g.declines(exchange("", unsigned(`{"sub":"listed"}`)), 401, "invalid_client")
		for _, requester := range []issued{g.logIn("etl"), g.logIn("spark"), user} {
			g.declines(exchange(requester.bearer(), unsigned(`{"sub":"boss"}`)), 400, "unauthorized_client")
		}
		for _, claims := range []string{`{}`, `{"sub":"a\nb"}`, `{"sub":"listed","exp":1}`} {
			g.declines(exchange(engine.bearer(), unsigned(claims)), 400, "invalid_grant")
		}

		// Both kinds of renewal keep the user, and never give the engine's own identity.
		g.accepts(g.grants(exchange(user.bearer(), user.Token)).bearer(), listed)
		time.Sleep(2 * time.Hour)
		user = g.grants(exchange(basic("trino", "trino-secret"), user.Token))
		g.accepts(user.bearer(), listed)

		auth := settings()
		auth.Engines[0].EnforcesRestrictions, listed.Enforces = false, false
		open(t, auth).accepts(user.bearer(), listed)
		auth.Engines[0].ActsForUsers = false
		g = open(t, auth)
		g.refuses(user.bearer(), 401, "no longer act")
		g.declines(exchange(basic("trino", "trino-secret"), user.Token), 400, "invalid_grant")
		if _, err := g.Resume(ticket); model.StatusOf(err) != 401 {
			t.Errorf("the ticket gave %v", err)
		}
	})
}

func TestExchangedTokenEndsWithTheIssuers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, idp := openWithIssuer(t)
		original := idp.sign(claimSet{"groups": []string{"a"}})
		alone := model.Caller{Subject: "user:u", Groups: []string{"a"}}
		throughEngine := model.Caller{Subject: "user:u", Groups: []string{"a"}, Engine: "trino-prod", Enforces: true}
		own, engines := g.grants(exchange("Bearer "+original, original)), g.grants(exchange(g.logIn("trino").bearer(), original))
		g.accepts(own.bearer(), alone)
		g.accepts(engines.bearer(), throughEngine)
		g.accepts(g.grants(exchange(g.logIn("spark").bearer(), original)).bearer(), alone)

		time.Sleep(4 * time.Minute)
		renewed := []issued{
			g.grants(exchange(own.bearer(), own.Token)),
			g.grants(exchange(engines.bearer(), engines.Token)),
			g.grants(exchange(basic("trino", "trino-secret"), engines.Token)),
			g.grants(exchange(basic("trino", "trino-secret"), own.Token)),
		}
		auth := settings()
		auth.OIDC = nil
		open(t, auth).refuses(own.bearer(), 401, "no longer accepted")

		time.Sleep(6 * time.Minute)
		for _, token := range renewed {
			if token.ExpiresIn != 360 {
				t.Errorf("expires_in is %d, and the issuer's token had 360 s left", token.ExpiresIn)
			}
			g.refuses(token.bearer(), 401, "expired")
			g.declines(exchange(basic("trino", "trino-secret"), token.Token), 400, "invalid_grant")
		}
		g.declines(exchange(basic("trino", "trino-secret"), original), 400, "invalid_grant")
	})
}
