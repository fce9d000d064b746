package standin

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// What the gateway logs in with. An id is also a user name and an AWS access key id, and a secret
// is also a password, a static token and an AWS secret key. The reader may change nothing.
const (
	GatewayID     = "gateway"
	GatewaySecret = "gateway-s3cret/+value"
	ReaderID      = "reader"
	ReaderSecret  = "reader-s3cret/+value"

	Region     = "eu-west-1"
	RoleARN    = "arn:aws:iam::123456789012:role/gateway"
	ExternalID = "acme-external"
)

const (
	googleTokenPath = "/google/token"
	stsPath         = "/sts"
)

// A session is a token, or a set of temporary AWS keys, that the server has issued.
type session struct {
	reader  bool
	expires time.Time
}

type logins struct {
	lifetime time.Duration
	sessions map[string]session
	// googleKey signs for the service accounts, whose files are in googleDir.
	googleKey *rsa.PrivateKey
	googleDir string
}

func newLogins() logins { return logins{lifetime: time.Hour, sessions: map[string]session{}} }

func (l *logins) removeFiles() {
	if l.googleDir != "" {
		_ = os.RemoveAll(l.googleDir)
	}
}

// SetLoginLifetime sets how long the tokens and temporary keys issued from now on last.
func (s *Server) SetLoginLifetime(lifetime time.Duration) {
	defer s.lock()()
	s.logins.lifetime = lifetime
}

// ExpireLogins ends every token and temporary key early.
func (s *Server) ExpireLogins() {
	defer s.lock()()
	for token := range s.logins.sessions {
		s.logins.sessions[token] = session{}
	}
}

// Logins returns how many tokens and temporary keys the server has issued.
func (s *Server) Logins() int {
	defer s.lock()()
	return len(s.logins.sessions)
}

func (s *Server) issue(reader bool) (token string, lifetime time.Duration) {
	defer s.lock()()
	token = rand.Text()
	s.logins.sessions[token] = session{reader, time.Now().Add(s.logins.lifetime)}
	return token, s.logins.lifetime
}

func (s *Server) session(token string) (found session, known bool) {
	defer s.lock()()
	found, known = s.logins.sessions[token]
	return found, known
}

func identify(id, secret string) (reader, ok bool) {
	return id == ReaderID, id == GatewayID && secret == GatewaySecret || id == ReaderID && secret == ReaderSecret
}

func idOf(secret string) string {
	if secret == ReaderSecret {
		return ReaderID
	}
	return GatewayID
}

// admit checks a request's login, and answers it if that fails.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, service string) (reader, ok bool) {
	q := &s.quirks
	if !s.hasHeaders(w, r) {
		return false, false
	}
	token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch q.login {
	case "none":
		reader, ok = token == ReaderSecret, true
	case "basic":
		id, secret, _ := r.BasicAuth()
		reader, ok = identify(id, secret)
	case "sigv4":
		return s.admitSigned(w, r, service)
	default:
		found, known := s.session(token)
		if known && time.Now().After(found.expires) {
			q.expired(w, nil, nil)
			return false, false
		}
		reader, ok = identify(idOf(token), token)
		reader, ok = reader || found.reader, bearer && (ok || known)
	}
	if !ok {
		writeJSON(w, http.StatusUnauthorized, icebergError(&problem{http.StatusUnauthorized, "NotAuthorizedException", "Bad credentials: " + token}))
	}
	return reader, ok
}

func (s *Server) hasHeaders(w http.ResponseWriter, r *http.Request) bool {
	for name, value := range s.quirks.headers {
		if r.Header.Get(name) != value {
			writeJSON(w, http.StatusBadRequest, icebergError(badRequest("The header %s is missing", name)))
			return false
		}
	}
	return true
}

func (s *Server) mountLogins() {
	s.mux.HandleFunc("POST "+s.quirks.tokenPath, s.grantClientCredentials)
	s.mux.HandleFunc("POST "+googleTokenPath, s.grantAssertion)
	s.mux.HandleFunc("POST "+stsPath, s.assumeRole)
}

func (s *Server) grantClientCredentials(w http.ResponseWriter, r *http.Request) {
	if !s.hasHeaders(w, r) {
		return
	}
	id, secret, basic := r.BasicAuth()
	id, _ = url.QueryUnescape(id)
	secret, _ = url.QueryUnescape(secret)
	if !basic && s.Flavour != Unity {
		id, secret = r.PostFormValue("client_id"), r.PostFormValue("client_secret")
	}
	if s.Flavour == Horizon { // which takes a secret alone
		id += idOf(secret)
	}
	reader, ok := identify(id, secret)
	switch {
	case r.PostFormValue("grant_type") != "client_credentials":
		writeJSON(w, http.StatusBadRequest, object{"error": "unsupported_grant_type"})
	case !ok:
		writeJSON(w, http.StatusUnauthorized, object{"error": "invalid_client", "error_description": "No client has the secret " + secret})
	case r.PostFormValue("scope") != s.quirks.scope:
		writeJSON(w, http.StatusBadRequest, object{"error": "invalid_scope"})
	default:
		s.writeToken(w, reader)
	}
}

func (s *Server) writeToken(w http.ResponseWriter, reader bool) {
	token, lifetime := s.issue(reader)
	writeJSON(w, http.StatusOK, object{"access_token": token, "token_type": "bearer", "expires_in": int(lifetime.Seconds())})
}

// grantAssertion is Google's token endpoint, for a service account's signed JWT.
func (s *Server) grantAssertion(w http.ResponseWriter, r *http.Request) {
	unlock := s.lock()
	key := s.logins.googleKey
	unlock()
	var claims struct{ Iss, Scope, Aud string }
	parts := strings.Split(r.PostFormValue("assertion"), ".")
	if len(parts) == 3 && key != nil && r.PostFormValue("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer" {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
		digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
		if rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, digest[:], signature) == nil && json.Unmarshal(payload, &claims) == nil &&
			claims.Scope == "https://www.googleapis.com/auth/cloud-platform" && claims.Aud == s.URL+googleTokenPath {
			s.writeToken(w, strings.HasPrefix(claims.Iss, ReaderID+"@"))
			return
		}
	}
	writeJSON(w, http.StatusBadRequest, object{"error": "invalid_grant"})
}

// assumeRole is STS. The temporary secret key and session token follow from the key's id.
func (s *Server) assumeRole(w http.ResponseWriter, r *http.Request) {
	reader, ok := s.admitSigned(w, r, "sts")
	if !ok {
		return
	}
	w.Header().Set("Content-Type", "text/xml")
	if r.PostFormValue("Action") != "AssumeRole" || r.PostFormValue("RoleArn") != RoleARN || r.PostFormValue("ExternalId") != ExternalID {
		w.WriteHeader(http.StatusForbidden)
		_, _ = fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>Not authorized</Message></Error></ErrorResponse>")
		return
	}
	id, lifetime := s.issue(reader)
	_, _ = fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%[1]s</AccessKeyId>
<SecretAccessKey>secret-%[1]s</SecretAccessKey><SessionToken>token-%[1]s</SessionToken><Expiration>%[2]s</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>`, id, time.Now().Add(lifetime).UTC().Format(time.RFC3339))
}

// admitSigned checks a SigV4 signature, made with static or temporary keys.
func (s *Server) admitSigned(w http.ResponseWriter, r *http.Request, service string) (reader, ok bool) {
	signed := parseSignature(r.Header.Get("Authorization"))
	found, temporary := s.session(signed.keyID)
	secret := cmp.Or(map[string]string{GatewayID: GatewaySecret, ReaderID: ReaderSecret}[signed.keyID], "secret-"+signed.keyID)
	err := signed.verify(r, secret, service)
	switch {
	case temporary && time.Now().After(found.expires):
		s.quirks.expired(w, nil, nil)
	case temporary && r.Header.Get("X-Amz-Security-Token") != "token-"+signed.keyID,
		!temporary && signed.keyID != GatewayID && signed.keyID != ReaderID:
		writeJSON(w, http.StatusForbidden, object{"message": "The security token included in the request is invalid."})
	case err != nil:
		w.Header().Set("X-Amzn-ErrorType", "InvalidSignatureException")
		writeJSON(w, http.StatusForbidden, object{"message": err.Error()})
	default:
		return found.reader || signed.keyID == ReaderID, true
	}
	return false, false
}
