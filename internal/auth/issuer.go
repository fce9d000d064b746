package auth

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
)

const (
	// clockSkew is how far an issuer's clock may run ahead. Expiry gets no such grace.
	clockSkew     = time.Minute
	maxNameLength = 512
)

// issuerAlgorithms are asymmetric, so that a published key can never sign.
func issuerAlgorithms() []jose.SignatureAlgorithm {
	return []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
		jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	}
}

// An issuer checks the tokens of one OpenID Connect provider.
type issuer struct {
	config.Issuer
	keys *keySet
}

func newIssuer(settings config.Issuer) *issuer {
	return &issuer{settings, newKeySet(settings.Issuer)}
}

func (i *issuer) verify(ctx context.Context, token *jwt.JSONWebToken) (*signedToken, error) {
	header := token.Headers[0]
	if !slices.Contains(issuerAlgorithms(), jose.SignatureAlgorithm(header.Algorithm)) {
		return nil, model.Unauthorized("a token of the issuer %s must be signed with RSA, ECDSA or EdDSA", i.Name)
	}
	var payload json.RawMessage
	signed, err := i.keys.signed(ctx, header, func(key jose.JSONWebKey) bool { return token.Claims(key, &payload) == nil })
	if err != nil {
		return nil, model.Unavailable("cannot get the signing keys of the issuer %s", i.Name).Because(err)
	}
	if !signed {
		return nil, model.Unauthorized("the token was not signed with a key of the issuer %s", i.Name)
	}
	var standard jwt.Claims
	var all claims
	switch {
	case token.UnsafeClaimsWithoutVerification(&standard) != nil || json.Unmarshal(payload, &all) != nil:
		return nil, model.Unauthorized("the token's claims are malformed")
	case !slices.ContainsFunc(i.Audience, standard.Audience.Contains):
		return nil, model.Unauthorized("the token's audience is not %s", strings.Join(i.Audience, " or "))
	case standard.Expiry == nil:
		return nil, model.Unauthorized("the token has no expiry")
	case standard.NotBefore.Time().After(time.Now().Add(clockSkew)):
		return nil, model.Unauthorized("the token is not valid yet")
	}
	id, err := i.identify(all)
	if err != nil {
		return nil, err
	}
	return &signedToken{id, standard.Expiry.Time(), standard.Expiry.Time()}, nil
}

func (i *issuer) identify(c claims) (identity, error) {
	id := identity{Issuer: i.Issuer.Issuer, User: c.user(i.UserClaims), Groups: c.groups(i.GroupsClaims)}
	if id.User == "" {
		return id, model.Unauthorized("the token names no user in %s", strings.Join(i.UserClaims, " or "))
	}
	for _, name := range i.AttributeClaims {
		if values := texts(c.find(name)); values != nil {
			if id.Attributes == nil {
				id.Attributes = map[string][]string{}
			}
			id.Attributes[name] = values
		}
	}
	return id, nil
}

type claims map[string]json.RawMessage

// find returns a claim by its whole name, or else by a path such as realm_access.roles.
func (c claims) find(name string) json.RawMessage {
	if value, ok := c[name]; ok {
		return value
	}
	for at, r := range name {
		var inner claims
		if r == '.' && json.Unmarshal(c[name[:at]], &inner) == nil {
			return inner.find(name[at+1:])
		}
	}
	return nil
}

func (c claims) user(names []string) string {
	for _, name := range names {
		// At some issuers anyone can enter any address.
		if name == "email" && slices.Contains(texts(c["email_verified"]), "false") {
			continue
		}
		var user string
		if json.Unmarshal(c.find(name), &user) == nil && isUserName(user) {
			return user
		}
	}
	return ""
}

// groups returns nil unless the token states all of the user's groups. A part of them
// would lift the rules that are aimed at the rest.
func (c claims) groups(names []string) []string {
	var groups []string
	for _, name := range names {
		// Entra leaves out a long list, and says so in one of these two ways.
		if c.find("_claim_names."+name) != nil || name == "groups" && c["hasgroups"] != nil {
			return nil
		}
		if value := c.find(name); value != nil && string(value) != "null" {
			stated := texts(value)
			if stated == nil {
				return nil
			}
			groups = append(stated, groups...)
		}
	}
	return groups
}

// texts reads a string, number or boolean, or a list of them. Anything else gives nil.
func texts(value json.RawMessage) []string {
	items := []json.RawMessage{slices.Clone(value)}
	if len(value) == 0 || value[0] == '[' && json.Unmarshal(value, &items) != nil {
		return nil
	}
	values := make([]string, len(items))
	for i, item := range items {
		switch item[0] {
		case '{', '[', 'n':
			return nil
		case '"':
			if json.Unmarshal(item, &values[i]) != nil {
				return nil
			}
		default:
			values[i] = string(item)
		}
	}
	return values
}

func isUserName(name string) bool {
	return strings.TrimSpace(name) != "" && len(name) <= maxNameLength && !strings.ContainsFunc(name, unicode.IsControl)
}
