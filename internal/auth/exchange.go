package auth

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/bergway/bergway/internal/model"
)

// exchange returns the login that the form's subject_token is traded for. The requester
// may be nil, since a live signed token is proof enough of its own subject.
func (a *Authenticator) exchange(r *http.Request, requester *login) (*login, error) {
	text := r.Form.Get("subject_token")
	if text == "" {
		return nil, badRequest("invalid_request", "subject_token is missing")
	}
	switch strings.TrimPrefix(r.Form.Get("subject_token_type"), tokenTypePrefix) {
	case "access_token", "id_token", "jwt", "":
	default:
		return nil, badRequest("invalid_request", "subject_token_type must be that of an access_token, an id_token or a jwt")
	}
	if claims, ok := parseUnsigned(text); ok {
		return a.onEnginesWord(requester, claims)
	}
	subject, err := a.verify(r.Context(), text)
	if err != nil {
		return nil, err
	}
	// Java's second try at a renewal sends its secret, with a token that may have expired.
	if requester.isSelf() && sameHolder(requester.identity, subject.identity) {
		return a.onBehalf(requester, subject.identity, subject.limit)
	}
	live, err := a.bearer(r.Context(), presented{text, a.engineCertificate(r.TLS)})
	switch {
	case err != nil:
		return nil, err
	case !requester.isSelf():
		return live, nil
	case subject.identity.User == "" || subject.identity.Client != "" || subject.identity.Certificate != "":
		return nil, model.Unauthorized("subject_token was issued to another client")
	case a.actsForUsers(requester.identity):
		return a.onBehalf(requester, subject.identity, subject.limit)
	}
	return live, nil // what the user's token gives anyone, with none of the requester's trust
}

// isSelf reports whether l is a client or an engine that speaks for no user.
func (l *login) isSelf() bool { return l != nil && l.identity.User == "" }

func sameHolder(a, b identity) bool {
	return a.Client == b.Client && (a.Client != "" || a.Certificate == b.Certificate)
}

// onBehalf returns the login of subject, resting on the requester's own credential.
func (a *Authenticator) onBehalf(requester *login, subject identity, limit time.Time) (*login, error) {
	own := requester.identity
	subject.Client, subject.Stamp, subject.Certificate = own.Client, own.Stamp, own.Certificate
	l, err := a.admit(subject)
	if err != nil {
		return nil, err
	}
	l.limit = limit
	return l, nil
}

// onEnginesWord accepts a user whom an engine merely names, as Trino does. Only the name
// is taken: groups and attributes come from the directory.
func (a *Authenticator) onEnginesWord(requester *login, claims *jwt.Claims) (*login, error) {
	switch {
	case requester == nil:
		return nil, invalidClient(model.Unauthorized("an unsigned subject_token needs the engine's own credential"))
	case !requester.isSelf() || !a.actsForUsers(requester.identity):
		return nil, badRequest("unauthorized_client", "only an engine with acts_for_users may exchange an unsigned subject_token")
	case !isUserName(claims.Subject):
		return nil, model.Unauthorized("subject_token names no user in its sub claim")
	case claims.Expiry != nil && !time.Now().Before(claims.Expiry.Time()):
		return nil, expired()
	}
	return a.onBehalf(requester, identity{User: claims.Subject}, time.Time{})
}

// parseUnsigned reads a JWT whose alg is none, which the JOSE library refuses to do.
func parseUnsigned(text string) (*jwt.Claims, bool) {
	parts := strings.SplitN(text, ".", 3)
	if len(parts) != 3 || parts[2] != "" {
		return nil, false
	}
	decode := func(part string, into any) bool {
		plain, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(part, "="))
		return err == nil && json.Unmarshal(plain, into) == nil
	}
	var header struct {
		Algorithm string `json:"alg"`
	}
	var claims jwt.Claims
	return &claims, decode(parts[0], &header) && header.Algorithm == "none" && decode(parts[1], &claims)
}
