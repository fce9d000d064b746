package blackbox

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func askForToken(client *gatewaytest.Client, form url.Values) *gatewaytest.Response {
	return client.Post("/v1/oauth/tokens", form.Encode(), "Content-Type", "application/x-www-form-urlencoded")
}

func tokenFor(g *gatewaytest.Gateway, id string) string {
	return askForToken(g.As(id), url.Values{"grant_type": {"client_credentials"}}).Expect(200).Text("access_token")
}

func exchanging(subject string) url.Values {
	return url.Values{
		"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "scope": {"catalog"},
		"subject_token": {subject}, "subject_token_type": {"urn:ietf:params:oauth:token-type:access_token"},
	}
}

// tokenOfUser logs in as Trino does for a session's user.
func tokenOfUser(g *gatewaytest.Gateway, engine, user string) string {
	encode := base64.RawURLEncoding.EncodeToString
	unsigned := encode([]byte(`{"alg":"none"}`)) + "." + encode([]byte(`{"sub":"`+user+`"}`)) + "."
	return askForToken(g.As(engine), exchanging(unsigned)).Expect(200).Text("access_token")
}

func TestAJobRenewsItsTokenAsJavaDoes(t *testing.T) {
	s, g := teamGateway(t)
	renewed := func(client *gatewaytest.Client, subject string) {
		t.Helper()
		reply := askForToken(client, exchanging(subject)).Expect(200, `"expires_in":`, `"issued_token_type":`)
		g.WithAuthorization("Bearer " + reply.Text("access_token")).Get(tPath).Expect(200)
	}
	live := tokenFor(g, "engineer")
	renewed(g.WithAuthorization("Bearer "+live), live)

	g.Reload(over(s) + strings.Replace(teamPolicy, "auth:", "auth:\n  token_ttl: 1s", 1))
	short := tokenFor(g, "engineer")
	g.Reload(over(s) + teamPolicy)
	expired := g.WithAuthorization("Bearer " + short)
	for deadline := time.Now().Add(time.Minute); expired.Get(tPath).Status == 200 && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
	}
	expired.Get(tPath).Expect(401, "expired")
	renewed(g.As("engineer"), short)
	askForToken(expired, exchanging(short)).Expect(401, `"error":"invalid_client"`)

	g.Reload(over(s) + strings.Replace(teamPolicy, "{id: engineer,", "{id: successor,", 1))
	askForToken(g.WithAuthorization("Bearer "+live), exchanging(live)).Expect(401)
	askForToken(g.As("engineer"), exchanging(live)).Expect(401)
}

func TestTheAuditNamesAUserAndItsEngine(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", ssnLabel(), "id:long", "ssn")
	policy := strings.Replace(teamPolicy, "enforces_restrictions: true}]", "acts_for_users: true}]\n  directory: {path: users.yaml}", 1)
	g := gatewaytest.Start(t, over(s)+policy, "users.yaml", "version: 1\nusers: {listed: {groups: engineers}}")

	record := g.Record(g.WithAuthorization("Bearer " + tokenOfUser(g, "trusted", "listed")).Get(tPath).Expect(200))
	if record.Principal != "user:listed" || record.Engine != "careful" || record.Exposed["pii.ssn"] != "raw" {
		t.Errorf("got %+v", record)
	}
	// The engine's own grants are not the user's.
	g.WithAuthorization("Bearer " + tokenOfUser(g, "trusted", "unlisted")).Get(tPath).Expect(403)
}

// selfSigned returns a certificate for name that is its own authority, and its key, in PEM.
func selfSigned(t *testing.T, name string) (certificate, key string) {
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = name
	signed, signErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	encoded, encodeErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, signErr, encodeErr); err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}

func TestAnEngineLogsInByItsCertificate(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", ssnLabel(), "id:long", "ssn")
	serverPEM, serverKey := selfSigned(t, "gateway.test")
	enginePEM, engineKey := selfSigned(t, "flink.test")
	config := over(s) + `
server: {listen: "127.0.0.1:0", admin_listen: "127.0.0.1:0", data_dir: data, tls: {cert_file: tls.crt, key_file: tls.key, client_ca_file: ca.crt}}
auth: {engines: [{name: flink, certificate: flink.test, enforces_restrictions: true}]}
labels: {rules: [{label: pii=ssn, classify: pii.ssn}]}
policy: {grants: [{to: client:flink, resource: wh, allow: read}], masks: [{classification: pii, action: show-last-4}]}`
	g := gatewaytest.Start(t, config, "tls.crt", serverPEM, "tls.key", serverKey, "ca.crt", enginePEM)
	connect := func(certificates ...tls.Certificate) *gatewaytest.Client {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(serverPEM))
		g.Transport = &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "gateway.test", Certificates: certificates}}
		return g.WithAuthorization("")
	}
	connect().Get(tPath).Expect(401)
	pair, err := tls.X509KeyPair([]byte(enginePEM), []byte(engineKey))
	if err != nil {
		t.Fatal(err)
	}
	if record := g.Record(connect(pair).Get(tPath).Expect(200, "read-restrictions")); record.Principal != "client:flink" || record.Engine != "flink" {
		t.Errorf("got %+v", record)
	}
	g.Reload(strings.Replace(config, "flink.test", "other.test", 1))
	connect(pair).Get(tPath).Expect(401)
}
