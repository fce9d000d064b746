package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/oauth2/google"

	"github.com/bergway/bergway/config"
)

// SecretPlace is where a request for a token carries the client's id and secret.
type SecretPlace = oauth2.AuthStyle

// The places for a client's secret.
const (
	InEither = oauth2.AuthStyleAutoDetect
	InForm   = oauth2.AuthStyleInParams
	InBasic  = oauth2.AuthStyleInHeader
)

const googleScope = "https://www.googleapis.com/auth/cloud-platform"

type tokenSource func(context.Context) (*oauth2.Token, error)

// renewing is a bearer token that expires.
type renewing struct{ header lease[string] }

func newRenewing(source tokenSource, timeout time.Duration) *renewing {
	return &renewing{header: lease[string]{timeout: timeout, obtain: func(ctx context.Context) (string, time.Time, error) {
		token, err := source(ctx)
		if err != nil {
			return "", time.Time{}, withoutBody(err)
		}
		return "Bearer " + token.AccessToken, token.Expiry, nil
	}}}
}

func (r *renewing) Sign(ctx context.Context, req *http.Request, _ []byte, _ string) error {
	header, err := r.header.get(ctx)
	if err != nil {
		return err
	}
	req.Header["Authorization"] = []string{header}
	return nil
}

func (r *renewing) Refused(req *http.Request) bool {
	r.header.drop(func(header string) bool { return header == req.Header.Get("Authorization") })
	return true
}

// withoutBody keeps a token endpoint's status and standard error code. The rest of its reply may
// repeat the secret that it was sent.
func withoutBody(err error) error {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return err
	}
	switch refusal.ErrorCode {
	case "invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope":
		return fmt.Errorf("the token endpoint answered %d %s", refusal.Response.StatusCode, refusal.ErrorCode)
	}
	return fmt.Errorf("the token endpoint answered %d", refusal.Response.StatusCode)
}

func clientCredentials(cfg config.Login, opts Options) tokenSource {
	grant := &clientcredentials.Config{
		ClientID: cfg.ClientID, ClientSecret: cfg.ClientSecret.Reveal(),
		TokenURL: cfg.TokenURI, Scopes: strings.Fields(cfg.Scope), AuthStyle: opts.SecretIn,
	}
	return func(ctx context.Context) (*oauth2.Token, error) {
		return grant.Token(context.WithValue(ctx, oauth2.HTTPClient, opts.Client))
	}
}

// googleCredentials reads its file at each login, so that a rotated key is picked up.
func googleCredentials(cfg config.Login, opts Options) tokenSource {
	scopes := strings.Fields(cfg.Scope)
	if len(scopes) == 0 {
		scopes = []string{googleScope}
	}
	return func(ctx context.Context) (*oauth2.Token, error) {
		credentials, err := findGoogleCredentials(context.WithValue(ctx, oauth2.HTTPClient, opts.Client), cfg.CredentialsFile, scopes)
		if err != nil {
			return nil, err
		}
		return credentials.TokenSource.Token()
	}
}

func findGoogleCredentials(ctx context.Context, path string, scopes []string) (*google.Credentials, error) {
	if path == "" {
		return google.FindDefaultCredentials(ctx, scopes...)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The file is the operator's own, so it may be of any type.
	var file struct{ Type google.CredentialsType }
	if json.Unmarshal(text, &file) != nil {
		return nil, fmt.Errorf("%s is not a Google credentials file", path)
	}
	return google.CredentialsFromJSONWithType(ctx, text, file.Type, scopes...)
}
