package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/bergway/bergway/config"
)

// rereadEvery is how often, at most, a handshake makes the TLS files be read again.
const rereadEvery = time.Second

// ServerTLS returns the listener's TLS settings, or nil if there are none. Renewed files
// are picked up while it serves; while they do not fit together, the last good ones stay.
// A client certificate is optional, but one that is sent must come from client_ca_file.
func ServerTLS(settings *config.TLS) (*tls.Config, error) {
	if settings == nil {
		return nil, nil
	}
	files := &tlsFiles{settings: *settings, checked: time.Now()}
	if err := files.read(); err != nil {
		return nil, err
	}
	server := baseTLS()
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return files.latest(), nil }
	// net/http wants to see a source of certificates on the outer settings too.
	server.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &files.latest().Certificates[0], nil }
	return server, nil
}

func baseTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
}

type tlsFiles struct {
	settings config.TLS

	mu       sync.Mutex
	checked  time.Time
	contents [][]byte
	current  *tls.Config
}

func (f *tlsFiles) latest() *tls.Config {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.checked) >= rereadEvery {
		f.checked = time.Now()
		_ = f.read() // a renewal writes the certificate and its key one after the other
	}
	return f.current
}

func (f *tlsFiles) read() error {
	contents := make([][]byte, 3)
	for i, path := range []string{f.settings.CertFile, f.settings.KeyFile, f.settings.ClientCAFile} {
		if path == "" {
			continue
		}
		var err error
		if contents[i], err = os.ReadFile(path); err != nil {
			return fmt.Errorf("server.tls: %w", err)
		}
	}
	if slices.EqualFunc(contents, f.contents, bytes.Equal) {
		return nil
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return fmt.Errorf("server.tls: %s and %s: %w", f.settings.CertFile, f.settings.KeyFile, err)
	}
	next := baseTLS()
	next.Certificates = []tls.Certificate{pair}
	if f.settings.ClientCAFile != "" {
		next.ClientAuth, next.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		if !next.ClientCAs.AppendCertsFromPEM(contents[2]) {
			return fmt.Errorf("server.tls.client_ca_file: %s holds no PEM certificate", f.settings.ClientCAFile)
		}
	}
	f.contents, f.current = contents, next
	return nil
}

// engineCertificate returns the subject alternative name by which a connection's verified
// certificate is a configured engine's, or "".
func (r *roster) engineCertificate(state *tls.ConnectionState) string {
	if state == nil || len(state.VerifiedChains) == 0 {
		return ""
	}
	leaf := state.VerifiedChains[0][0]
	if time.Now().After(leaf.NotAfter) { // a connection can outlive its certificate
		return ""
	}
	names := slices.Concat(leaf.DNSNames, leaf.EmailAddresses)
	for _, uri := range leaf.URIs {
		names = append(names, uri.String())
	}
	for _, address := range leaf.IPAddresses {
		names = append(names, address.String())
	}
	for _, name := range names {
		if r.certificates[name] != nil {
			return name
		}
	}
	return ""
}
