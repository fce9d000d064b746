package auth

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/bergway/bergway/internal/model"
)

// ownIssuer is the iss of the gateway's tokens. No configured issuer has it: theirs are URLs.
const ownIssuer = "bergway"

// ownClaims is the content of a gateway token. It is a JWT because Java renews a token
// that it was handed only if it can read an expiry from it.
type ownClaims struct {
	jwt.Claims
	Identity identity         `json:"bergway"`
	Limit    *jwt.NumericDate `json:"limit,omitempty"`
}

// A signedToken has a good signature. It may have expired.
type signedToken struct {
	identity identity
	expires  time.Time
	limit    time.Time // no token made from this one may outlive it; zero for never
}

func (a *Authenticator) sign(l *login, now, expires time.Time) (string, error) {
	options := (&jose.SignerOptions{}).WithType("JWT")
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: a.tokenKeys[0]}, options)
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(ownClaims{
		Claims: jwt.Claims{
			Issuer:   ownIssuer,
			Subject:  l.caller.Subject,
			ID:       rand.Text(),
			IssuedAt: jwt.NewNumericDate(now),
			Expiry:   jwt.NewNumericDate(expires),
		},
		Identity: l.identity,
		Limit:    jwt.NewNumericDate(l.limit),
	}).Serialize()
}

// verify checks all of a token but its expiry.
func (a *Authenticator) verify(ctx context.Context, text string) (*signedToken, error) {
	if len(text) > maxTokenLength {
		return nil, model.Unauthorized("the token is longer than %d bytes", maxTokenLength)
	}
	var unverified struct {
		Issuer string `json:"iss"`
	}
	token, err := jwt.ParseSigned(text, append(issuerAlgorithms(), jose.HS256))
	if err != nil || token.UnsafeClaimsWithoutVerification(&unverified) != nil {
		// The library's error would quote parts of the token.
		return nil, model.Unauthorized("the token is not a JWT signed with an accepted algorithm")
	}
	if unverified.Issuer == ownIssuer {
		return a.verifyOwn(token)
	}
	if issuer, ok := a.issuers[unverified.Issuer]; ok {
		return issuer.verify(ctx, token)
	}
	return nil, model.Unauthorized("the token's issuer is not one of auth.oidc")
}

func (a *Authenticator) verifyOwn(token *jwt.JSONWebToken) (*signedToken, error) {
	for _, key := range a.tokenKeys {
		var claims ownClaims
		if token.Claims(key, &claims) == nil && claims.Identity.Version == identityVersion {
			return &signedToken{claims.Identity, claims.Expiry.Time(), claims.Limit.Time()}, nil
		}
	}
	return nil, model.Unauthorized("the token was not signed with this gateway's secret_key")
}
