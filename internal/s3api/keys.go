// Package s3api is the wire side of the gateway's read-only, path-style S3 endpoint:
// its keys, SigV4 verification, object replies and error XML. It decides nothing about
// who may read what; a Session only says who is asking.
package s3api

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
)

const (
	// MaskedBucket is the bucket in which masked tables appear.
	MaskedBucket = "bergway-masked"
	// Region is the region that clients are told. Signatures may name any.
	Region = "us-east-1"
	// Lifetime is how long vended keys last.
	Lifetime = time.Hour

	// A client's first read of a masked snapshot waits for its files to be rewritten.
	requestTimeout = time.Hour

	temporaryPrefix = "BGWT"
	standingPrefix  = "BGWS"
)

// A Session is what a set of keys stands for.
type Session struct {
	// Ticket finds the caller again.
	Ticket string
	// Table is the one table that the keys are for. It is zero for standing keys.
	Table model.Resource
	// Masked keys open masked files only, and other keys never do.
	Masked bool
	// Expires is zero for standing keys.
	Expires time.Time
}

// claims is a Session as it is sealed. The purposes in NewKeys carry its version.
type claims struct {
	Ticket   string   `json:"c"`
	Table    []string `json:"t,omitempty"`
	Masked   bool     `json:"m,omitempty"`
	Expires  int64    `json:"x,omitempty"`
	Endpoint string   `json:"e,omitempty"`
}

func (c *claims) session() Session {
	s := Session{Ticket: c.Ticket, Masked: c.Masked}
	if last := len(c.Table) - 1; last > 0 {
		s.Table = model.Resource{Warehouse: c.Table[0], Namespace: c.Table[1:last], Name: c.Table[last]}
	}
	if c.Expires != 0 {
		s.Expires = time.UnixMilli(c.Expires)
	}
	return s
}

// Keys issues and verifies the endpoint's keys. It keeps no state, so every replica
// with the same secret key accepts them.
type Keys struct {
	temporary, standing *keys.Sealer
	secrets             [][]byte
}

// NewKeys returns the keys that derive from ring.
func NewKeys(ring *keys.Ring) *Keys {
	return &Keys{
		temporary: ring.Sealer("s3/session/1"),
		standing:  ring.Sealer("s3/standing/1"),
		secrets:   ring.Keys("s3/secret/1"),
	}
}

// Issue returns temporary keys for the files under prefix, as table config and as one
// storage credential. A session with no expiry lasts for Lifetime.
func (k *Keys) Issue(s Session, publicURL, prefix, refreshURL string) *model.StorageAccess {
	if s.Expires.IsZero() {
		s.Expires = time.Now().Add(Lifetime)
	}
	endpoint := strings.TrimRight(publicURL, "/")
	token := seal(k.temporary, claims{
		Ticket: s.Ticket, Table: s.Table.Levels(), Masked: s.Masked, Expires: s.Expires.UnixMilli(), Endpoint: endpoint,
	})
	config := func() map[string]string {
		config := map[string]string{
			"s3.access-key-id":               temporaryID(token),
			"s3.secret-access-key":           secretFor(k.secrets[0], token),
			"s3.session-token":               token,
			"s3.session-token-expires-at-ms": strconv.FormatInt(s.Expires.UnixMilli(), 10),
			"s3.endpoint":                    endpoint,
			"s3.path-style-access":           "true",
			"s3.force-virtual-addressing":    "false",
			"s3.remote-signing-enabled":      "false",
			"s3.region":                      Region,
			"client.region":                  Region,
		}
		if s.Masked {
			config["s3.request-timeout"] = strconv.Itoa(int(requestTimeout.Seconds()))
			config["http-client.apache.socket-timeout-ms"] = strconv.FormatInt(requestTimeout.Milliseconds(), 10)
		}
		if refreshURL != "" {
			config["client.refresh-credentials-endpoint"] = refreshURL
		}
		return config
	}
	scope := "gateway:read "
	if s.Masked {
		scope = "masked:read "
	}
	return &model.StorageAccess{
		Config:      config(),
		Credentials: []model.StorageCredential{{Prefix: prefix, Config: config()}},
		Expires:     s.Expires,
		Scope:       scope + prefix,
	}
}

// Standing returns a pair of keys that needs no session token and does not expire. It
// opens whichever masked files the policy gives the ticket's caller at the time.
func (k *Keys) Standing(ticket, publicURL string) (accessKeyID string, secret model.Secret) {
	sealed := seal(k.standing, claims{Ticket: ticket, Masked: true, Endpoint: strings.TrimRight(publicURL, "/")})
	return standingPrefix + sealed, model.Secret(secretFor(k.secrets[0], sealed))
}

// open returns what a request's keys claim, and the text from which their secret derives.
func (k *Keys) open(accessKeyID, token string) (c claims, sealed string, ok bool) {
	sealer := k.temporary
	sealed, standing := strings.CutPrefix(accessKeyID, standingPrefix)
	switch {
	case standing:
		sealer = k.standing
	case accessKeyID == temporaryID(token):
		sealed = token
	default:
		return c, "", false
	}
	plain, err := sealer.Open(sealed)
	return c, sealed, err == nil && json.Unmarshal(plain, &c) == nil
}

func seal(sealer *keys.Sealer, c claims) string {
	plain, _ := json.Marshal(c) // strings and numbers always encode
	return sealer.Seal(plain)
}

func temporaryID(token string) string {
	sum := sha256.Sum256([]byte(token))
	return temporaryPrefix + base32.StdEncoding.EncodeToString(sum[:10])
}

func secretFor(key []byte, sealed string) string {
	return hex.EncodeToString(mac(key, sealed)[:20])
}

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}
