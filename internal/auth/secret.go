package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
)

const hashPrefix = "sha256:"

type digest = [sha256.Size]byte

// NewSecret returns 256 random bits, as text that needs no quoting in a shell, a URL or YAML.
func NewSecret() string {
	random := make([]byte, 32)
	_, _ = rand.Read(random) // never fails
	return "bw_" + base64.RawURLEncoding.EncodeToString(random)
}

// HashSecret returns the secret_hash of a secret. The hash is fast, because Basic checks
// it on every request, so it protects only a secret that is random, as NewSecret's are.
func HashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hashPrefix + hex.EncodeToString(sum[:])
}

func digestOf(c config.Client) (digest, error) {
	if c.SecretHash == "" {
		return sha256.Sum256([]byte(c.Secret.Reveal())), nil
	}
	text, prefixed := strings.CutPrefix(c.SecretHash.Reveal(), hashPrefix)
	sum, err := hex.DecodeString(text)
	if !prefixed || err != nil || len(sum) != sha256.Size {
		return digest{}, errors.New("secret_hash must be sha256: and 64 hex digits, as `bergway secret` prints it")
	}
	return digest(sum), nil
}

// stamp names a client's secret in tokens and tickets. It is keyed, so that a token's
// holder cannot test guesses at the secret against it.
func stamp(key []byte, id string, secret digest) string {
	mac := hmac.New(sha256.New, key)
	mac.Write(secret[:])
	mac.Write([]byte(id))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:12])
}

func (a *Authenticator) bySecret(r *http.Request, id, secret string) (*login, error) {
	if id == "" {
		return nil, model.Unauthorized("the client's id is missing: write the credential as ID:SECRET")
	}
	// RFC 6749 form-encodes both parts inside Basic. Go's client does, and Java's does not.
	decodedID, decodedSecret := formDecoded(id), formDecoded(secret)
	c := a.holder(id, secret)
	if c == nil && (decodedID != id || decodedSecret != secret) {
		c = a.holder(decodedID, decodedSecret)
	}
	a.throttle.pace(r, decodedID, c != nil)
	if c == nil {
		return nil, model.Unauthorized("the client id or secret is wrong")
	}
	if certificate := a.engineCertificate(r.TLS); certificate != "" {
		return a.admit(a.through(c.login.identity, certificate))
	}
	return c.login, nil
}

// holder returns the client with this id and secret, or nil.
func (r *roster) holder(id, secret string) *client {
	sum := sha256.Sum256([]byte(secret))
	if c, ok := r.clients[id]; ok && subtle.ConstantTimeCompare(sum[:], c.digest[:]) == 1 && secret != "" {
		return c
	}
	return nil
}

func formDecoded(text string) string {
	if decoded, err := url.QueryUnescape(text); err == nil {
		return decoded
	}
	return text
}
