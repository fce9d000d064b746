package config

import (
	"crypto/rand"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/yamlfile"
)

// formatVersion is the version of the configuration and of each file that it names.
const formatVersion = 1

// unsupportedKeys are reserved for features that this version lacks. They are refused by
// name, because a setting that is accepted and ignored is a leak.
func unsupportedKeys() []string {
	return []string{
		"auth.admins",
	}
}

// Load reads and checks the configuration at path, and every file that it names. It
// writes nothing and calls no server. Its error lists all the problems, one on each
// line, with file, line and key.
func Load(path string) (*Config, error) { return load(path, nil) }

// LoadOffline is Load for checking a policy where the secrets are not at hand. A variable
// that cannot be read is no error where it has no bearing on a decision, and its key stays
// empty. The result cannot serve or reach an upstream.
func LoadOffline(path string) (*Config, error) {
	cfg, err := load(path, decidesNothing)
	if err != nil {
		return nil, err
	}
	for i := range cfg.Auth.Clients {
		if client := &cfg.Auth.Clients[i]; client.Secret == "" && client.SecretHash == "" {
			client.Secret = model.Secret(rand.Text())
		}
	}
	return cfg, nil
}

func decidesNothing(key string) bool {
	return slices.ContainsFunc([]string{
		"server", "cache", "masked_files", "audit", "limits",
		"auth.clients.secret", "auth.clients.secret_hash", "auth.oidc.issuer", "auth.oidc.audience",
		"upstreams.*.uri", "upstreams.*.region", "upstreams.*.lake_formation_uri", "upstreams.*.auth", "upstreams.*.read_auth",
		"upstreams.*.headers", "upstreams.*.label_sources.uri", "upstreams.*.label_sources.auth",
		"upstreams.*.label_sources.sql_warehouse_id",
		"warehouses.*.catalog", "warehouses.*.prefix", "warehouses.*.storage", "warehouses.*.masked_files",
	}, func(section string) bool { return key == section || strings.HasPrefix(key, section+".") })
}

func load(path string, mayLack func(string) bool) (*Config, error) {
	cfg := &Config{}
	l := &loader{cfg: cfg, archive: map[string]any{}}
	opts := yamlfile.Options{Variables: yamlfile.Expand, Unsupported: unsupportedKeys(), MayLack: mayLack}
	if c := l.read(path, cfg, opts); c != nil {
		c.config()
	}
	if len(l.problems) > 0 {
		return nil, yamlfile.Join(l.problems)
	}
	return cfg, nil
}

// A loader gathers what is found across the files of one configuration.
type loader struct {
	cfg      *Config
	problems []model.Problem
	archive  map[string]any // becomes PolicyText
}

// read decodes one file and returns its checker, or nil if nothing could be decoded.
func (l *loader) read(path string, into any, opts yamlfile.Options) *checker {
	l.watch(path)
	file, err := yamlfile.Read(path, into, opts)
	if err != nil {
		l.problems = append(l.problems, yamlfile.Problems(err)...)
		return nil
	}
	// A file that is caught half written must not pass for one with no masks or labels.
	if top, _ := file.Place(into); !top.Set {
		l.problems = append(l.problems, model.Position{File: path}.Problemf("is empty; it needs at least `version: %d`", formatVersion))
		return nil
	}
	l.watch(file.Reads...)
	l.problems = append(l.problems, file.Problems...)
	return &checker{loader: l, file: file, dir: filepath.Dir(path)}
}

func (l *loader) watch(paths ...string) {
	for _, path := range paths {
		if path = absolute(path); !slices.Contains(l.cfg.Files, path) {
			l.cfg.Files = append(l.cfg.Files, path)
		}
	}
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

// config checks the sections in an order in which each needs only those before it.
func (c *checker) config() {
	cfg := c.cfg
	if !c.isSet(&cfg.Version) {
		c.failf(&cfg.Version, "is required; begin the file with `version: %d`", formatVersion)
	}
	if !c.version(&cfg.Version) {
		return
	}
	c.server(&cfg.Server)
	c.cache(&cfg.Cache)
	c.maskedFiles(&cfg.MaskedFiles, &MaskedFiles{
		Store: filepath.Join(cfg.Server.DataDir, "masked"), MaxSize: 50 * gibibyte, MaxAge: 7 * day,
	})
	c.audit(&cfg.Audit)
	c.limits(&cfg.Limits)
	c.labels(&cfg.Labels)
	c.upstreams()
	c.warehouses()
	c.sinks(cfg.Audit.Sinks)
	c.tableHealth(&cfg.TableHealth)
	c.auth(&cfg.Auth)
	c.labelFiles(&cfg.Labels)
	c.policy(&cfg.Rules)
	c.archivePolicy()
}

func (c *checker) version(version *int) bool {
	if c.isSet(version) && *version != formatVersion {
		c.failf(version, "this release reads version %d only", formatVersion)
		return c.place(version).Reported
	}
	return true
}
