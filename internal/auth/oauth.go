package auth

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/bergway/bergway/internal/model"
)

const (
	grantClientCredentials = "client_credentials"
	grantTokenExchange     = "urn:ietf:params:oauth:grant-type:token-exchange"
	tokenTypePrefix        = "urn:ietf:params:oauth:token-type:"
	accessTokenType        = tokenTypePrefix + "access_token"
	maxFormSize            = 4 * maxTokenLength
)

// An OAuthError is a refusal at the token endpoint. Encoded as JSON, it is the flat body
// of RFC 6749, which clients expect there instead of Iceberg's.
type OAuthError struct {
	Status      int    `json:"-"`
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func (e *OAuthError) Error() string { return e.Description }

// Unwrap gives the same failure as the rest of the gateway sees it.
func (e *OAuthError) Unwrap() error {
	if e.Status == http.StatusUnauthorized {
		return model.Unauthorized("%s", e.Description)
	}
	return model.BadRequest("%s", e.Description)
}

func badRequest(code, description string) error {
	return &OAuthError{http.StatusBadRequest, code, description}
}

// refusal turns a 401 into an OAuthError. An outage stays what it is.
func refusal(err error, status int, code string) error {
	if _, settled := errors.AsType[*OAuthError](err); settled || model.StatusOf(err) != http.StatusUnauthorized {
		return err
	}
	return &OAuthError{status, code, model.AsError(err).Message}
}

func invalidClient(err error) error { return refusal(err, http.StatusUnauthorized, "invalid_client") }
func invalidGrant(err error) error  { return refusal(err, http.StatusBadRequest, "invalid_grant") }

// Token answers a request to the token endpoint. The caller is whom the token is for or,
// with an error, who asked, if that is known. Scopes are accepted and mean nothing.
func (a *Authenticator) Token(r *http.Request) (reply []byte, caller *model.Caller, err error) {
	if err := readForm(r); err != nil {
		return nil, nil, err
	}
	grant := r.Form.Get("grant_type")
	if grant == "" {
		return nil, nil, badRequest("invalid_request", "grant_type is missing; send a form as application/x-www-form-urlencoded")
	}
	if grant != grantClientCredentials && grant != grantTokenExchange {
		return nil, nil, badRequest("unsupported_grant_type", "grant_type must be "+grantClientCredentials+" or "+grantTokenExchange)
	}
	requester, err := a.requester(r, grant)
	if err != nil {
		return nil, nil, invalidClient(err)
	}
	granted := requester
	if requester != nil {
		caller = requester.caller
	}
	if grant == grantTokenExchange {
		if granted, err = a.exchange(r, requester); err != nil {
			return nil, caller, invalidGrant(err)
		}
	}
	reply, err = a.issue(granted)
	return reply, granted.caller, err
}

// readForm takes parameters from the query too, where ClickHouse can put them.
func readForm(r *http.Request) error {
	if r.Body != nil {
		r.Body = http.MaxBytesReader(nil, r.Body, maxFormSize)
	}
	if err := r.ParseForm(); err != nil {
		return badRequest("invalid_request", "the form is malformed or too large")
	}
	for _, name := range []string{"grant_type", "client_id", "client_secret", "subject_token", "actor_token"} {
		for _, value := range r.Form[name] {
			if value != r.Form.Get(name) {
				return badRequest("invalid_request", name+" is given twice")
			}
		}
	}
	return nil
}

// requester returns who asks for a token. Only in an exchange may that be nobody.
func (a *Authenticator) requester(r *http.Request, grant string) (*login, error) {
	// A secret comes first: PyIceberg sends its expired token along with it.
	if secret := r.Form.Get("client_secret"); secret != "" {
		return a.bySecret(r, r.Form.Get("client_id"), secret)
	}
	if id, secret, ok := r.BasicAuth(); ok {
		return a.bySecret(r, id, secret)
	}
	certificate := a.engineCertificate(r.TLS)
	switch actor := r.Form.Get("actor_token"); {
	case grant == grantTokenExchange && actor != "":
		return a.bearer(r.Context(), presented{actor, certificate})
	case grant == grantTokenExchange:
		return a.loginOf(r)
	case certificate != "":
		return a.admit(identity{Certificate: certificate})
	}
	return nil, model.Unauthorized("send client_id and client_secret in the form, or as Basic credentials")
}

func (a *Authenticator) issue(l *login) ([]byte, error) {
	now := time.Now()
	// A JWT counts in whole seconds. Rounding up keeps expires_in true.
	lifetime := max(a.tokenTTL, time.Second)
	expires := earlier(now.Add(lifetime+time.Second-1).Truncate(time.Second), l.limit)
	seconds := int64(expires.Sub(now) / time.Second)
	if seconds < 1 {
		return nil, badRequest("invalid_grant", "the issuer's token behind this one has expired; get a new one from the issuer")
	}
	token, err := a.sign(l, now, expires)
	if err != nil {
		return nil, err
	}
	return json.Marshal(struct {
		AccessToken     string `json:"access_token"`
		TokenType       string `json:"token_type"`
		ExpiresIn       int64  `json:"expires_in"`
		IssuedTokenType string `json:"issued_token_type"`
	}{token, "bearer", seconds, accessTokenType})
}
