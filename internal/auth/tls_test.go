package auth

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
)

// certify makes a certificate for name, or an authority if signer is nil.
func certify(t *testing.T, name string, signer *tls.Certificate) *tls.Certificate {
	t.Helper()
	key := newKey(t)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	if signer == nil {
		template.IsCA, template.BasicConstraintsValid = true, true
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func writePEM(t *testing.T, path, kind string, der []byte) {
	t.Helper()
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
		t.Fatal(err)
	}
}

type tlsServer struct {
	t         *testing.T
	files     config.TLS
	authority *tls.Certificate
	settings  *tls.Config
}

func newTLSServer(t *testing.T) *tlsServer {
	dir := t.TempDir()
	s := &tlsServer{t: t, authority: certify(t, "authority", nil), files: config.TLS{
		CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"), ClientCAFile: filepath.Join(dir, "ca.crt"),
	}}
	writePEM(t, s.files.ClientCAFile, "CERTIFICATE", s.authority.Leaf.Raw)
	s.renew()
	var err error
	if s.settings, err = ServerTLS(&s.files); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *tlsServer) renew() *x509.Certificate {
	pair := certify(s.t, "gateway.test", s.authority)
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		s.t.Fatal(err)
	}
	writePEM(s.t, s.files.CertFile, "CERTIFICATE", pair.Leaf.Raw)
	writePEM(s.t, s.files.KeyFile, "PRIVATE KEY", key)
	return pair.Leaf
}

// connect shakes hands, and returns the server's view and the certificate that it showed.
func (s *tlsServer) connect(certificate *tls.Certificate) (*tls.ConnectionState, *x509.Certificate, error) {
	roots := x509.NewCertPool()
	roots.AddCert(s.authority.Leaf)
	near, far := net.Pipe()
	client := tls.Client(far, &tls.Config{
		RootCAs: roots, ServerName: "gateway.test",
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
	})
	done := make(chan struct{})
	go func() { _, _ = io.Copy(io.Discard, client); close(done) }()
	server := tls.Server(near, s.settings)
	err := server.Handshake()
	_ = near.Close()
	<-done
	if err != nil {
		return nil, nil, err
	}
	return new(server.ConnectionState()), client.ConnectionState().PeerCertificates[0], nil
}

func (s *tlsServer) from(name string, r *http.Request) *http.Request {
	var err error
	if r.TLS, _, err = s.connect(certify(s.t, name, s.authority)); err != nil {
		s.t.Fatal(err)
	}
	return r
}

func TestClientCertificates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, idp := openWithIssuer(t)
		s := newTLSServer(t)
		flink := model.Caller{Subject: "client:flink", Engine: "flink", Enforces: true}
		user := model.Caller{Subject: "user:u", GroupsUnknown: true, Engine: "flink", Enforces: true}
		lasting := s.from("flink.test", request(""))
		g.acceptsRequest(lasting, flink)

		// The engine's trust comes with its connection, not with a token that it once carried.
		token := "Bearer " + idp.sign(nil)
		g.acceptsRequest(s.from("flink.test", request(token)), user)
		g.accepts(token, stranger())
		g.acceptsRequest(s.from("other.test", request(token)), stranger())

		own := g.grants(s.from("flink.test", request("", "grant_type", "client_credentials")))
		g.acceptsRequest(s.from("flink.test", request(own.bearer())), flink)
		g.refuses(own.bearer(), 401, "client certificate")
		named := g.grants(s.from("flink.test", exchange("", unsigned(`{"sub":"u"}`))))
		g.acceptsRequest(s.from("flink.test", request(named.bearer())), user)
		g.refuses(named.bearer(), 401, "client certificate")

		unverified := request("")
		unverified.TLS = &tls.ConnectionState{PeerCertificates: lasting.TLS.PeerCertificates}
		for _, r := range []*http.Request{s.from("other.test", request("")), s.from("flink.test", request(basic("etl", "no"))), unverified} {
			if caller, err := g.Authenticate(r); model.StatusOf(err) != 401 {
				t.Errorf("got %v, %v", caller, err)
			}
		}
		if _, _, err := s.connect(certify(t, "flink.test", certify(t, "authority", nil))); err == nil {
			t.Error("a certificate of another authority was accepted")
		}
		time.Sleep(2 * time.Hour)
		if _, err := g.Authenticate(lasting); err == nil {
			t.Error("a connection outlived its certificate")
		}
	})
}

func TestServerCertificateIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTLSServer(t)
		renewed := s.renew()
		for range 2 {
			time.Sleep(2 * time.Second)
			if _, shown, err := s.connect(&tls.Certificate{}); err != nil || !shown.Equal(renewed) {
				t.Fatalf("the last good certificate was not shown: %v", err)
			}
			writePEM(t, s.files.KeyFile, "PRIVATE KEY", []byte("half written"))
		}
		if _, err := ServerTLS(&s.files); err == nil || !strings.Contains(err.Error(), "tls.key") {
			t.Errorf("a broken key at the start gave %v", err)
		}
	})
}
