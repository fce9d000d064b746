package standin

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// Settings are a part of bergway.yaml. They print as one line of YAML.
type Settings map[string]any

func (s Settings) String() string { return string(mustJSON(s)) }

// With returns a copy with one key set.
func (s Settings) With(key string, value any) Settings {
	changed := maps.Clone(s)
	changed[key] = value
	return changed
}

// Upstream returns the entry of `upstreams` that reaches this server. It holds only what a user of
// that vendor would have to write.
func (s *Server) Upstream() Settings {
	q := &s.quirks
	settings := Settings{"type": q.upstreamType, "uri": s.URI, "auth": s.login(GatewayID, GatewaySecret)}
	if q.headers != nil {
		settings["headers"] = q.headers
	}
	if q.upstreamType == "glue" {
		settings["region"], settings["lake_formation_uri"] = Region, s.URL
	}
	if s.Flavour == SeaweedFS {
		settings["dialect"] = "seaweedfs"
	}
	return settings
}

// ReadAuth returns the `read_auth` of the identity that may only read.
func (s *Server) ReadAuth() Settings {
	if s.quirks.login == "none" {
		return Settings{"type": "bearer", "token": ReaderSecret}
	}
	return s.login(ReaderID, ReaderSecret)
}

// Warehouse returns the entry of `warehouses` for this catalog, given the upstream's name.
func (c *Catalog) Warehouse(upstream string) Settings {
	if c.server.Flavour == SeaweedFS {
		return Settings{"upstream": upstream, "prefix": c.Prefix}
	}
	return Settings{"upstream": upstream, "catalog": c.Name}
}

func (s *Server) login(id, secret string) Settings {
	q := &s.quirks
	login := Settings{"type": q.login}
	switch q.login {
	case "bearer":
		login["token"] = secret
	case "basic":
		login["username"], login["password"] = id, secret
	case "oauth2":
		login["client_id"], login["client_secret"] = id, secret
		if strings.HasPrefix(q.tokenPath, "/idp/") {
			login["token_uri"], login["scope"] = s.URL+q.tokenPath, q.scope
		}
		if s.Flavour == Horizon {
			login["scope"] = q.scope
			delete(login, "client_id")
		}
	case "sigv4":
		login["access_key_id"], login["secret_access_key"] = id, secret
		if q.upstreamType != "glue" {
			login["region"] = Region
		}
	case "google":
		login["credentials_file"] = s.serviceAccountFile(id)
	}
	return login
}

// RoleAuth returns an `auth` that signs with temporary keys from this server's STS.
func (s *Server) RoleAuth() Settings {
	return s.login(GatewayID, GatewaySecret).With("role_arn", RoleARN).With("external_id", ExternalID).With("sts_uri", s.URL+stsPath)
}

func (s *Server) serviceAccountFile(id string) string {
	defer s.lock()()
	l := &s.logins
	if l.googleKey == nil {
		l.googleKey = must(rsa.GenerateKey(rand.Reader, 2048))
		l.googleDir = must(os.MkdirTemp("", "standin"))
	}
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(l.googleKey))})
	path := filepath.Join(l.googleDir, id+".json")
	return must(path, os.WriteFile(path, mustJSON(object{
		"type": "service_account", "client_email": id + "@acme.iam.example", "private_key": string(key), "token_uri": s.URL + googleTokenPath,
	}), 0o600))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic("standin: " + err.Error())
	}
	return value
}
