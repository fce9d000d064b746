package config

import (
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/bergway/bergway/internal/model"
)

const minSecretKeyLength = 32

func (c *checker) server(s *Server) {
	orDefault(c, &s.Listen, "127.0.0.1:8181")
	orDefault(c, &s.AdminListen, "127.0.0.1:8182")
	c.hostPort(&s.Listen)
	c.hostPort(&s.AdminListen)
	if s.Listen == s.AdminListen && !strings.HasSuffix(s.Listen, ":0") {
		c.failf(&s.AdminListen, "must differ from server.listen")
	}
	c.baseURL(&s.PublicURL)
	orDefault(c, &s.DataDir, "bergway-data")
	c.path(&s.DataDir)

	if c.isSet(&s.SecretKey) {
		c.secretKey(&s.SecretKey)
	}
	for i := range s.PreviousSecretKeys {
		c.secretKey(&s.PreviousSecretKeys[i])
	}
	if tls := s.TLS; tls != nil {
		c.require(&tls.CertFile, &tls.KeyFile)
		c.path(&tls.CertFile)
		c.path(&tls.KeyFile)
		c.path(&tls.ClientCAFile)
	}
}

func (c *checker) hostPort(field *string) {
	_, port, err := net.SplitHostPort(*field)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		c.failf(field, "must be a host and a port, such as 127.0.0.1:8181")
	}
}

func (c *checker) secretKey(key *model.Secret) {
	if utf8.RuneCountInString(key.Reveal()) < minSecretKeyLength {
		c.failf(key, "must have %d characters or more; `bergway secret` makes one", minSecretKeyLength)
	}
}

func (c *checker) cache(cache *Cache) {
	orDefault(c, &cache.TTL, 5*time.Second)
	positive(c, &cache.Memory, 256*mebibyte)
	if cache.Redis == nil {
		return
	}
	if server := &c.cfg.Server; !c.isSet(&server.SecretKey) && !c.place(&server.SecretKey).Reported {
		c.failf(&cache.Redis, "needs server.secret_key, so that every replica has the same key; `bergway secret` makes one")
	}
	c.redis(cache.Redis)
}

func (c *checker) redis(r *Redis) {
	orDefault(c, &r.Mode, "single")
	if !c.oneOf(&r.Mode, "mode", "single", "cluster", "sentinel") {
		return
	}
	if r.Mode == "sentinel" {
		c.require(&r.MasterName)
	} else if c.isSet(&r.MasterName) {
		c.failf(&r.MasterName, "applies only to `mode: sentinel`")
	}
	if r.Mode == "single" {
		c.require(&r.URL)
		if c.isSet(&r.Addresses) {
			c.failf(&r.Addresses, "applies only to `mode: cluster` or `sentinel`; a single server has a `url`")
		}
	} else if r.URL == "" {
		c.require(&r.Addresses)
	}
	for i := range r.Addresses {
		c.hostPort(&r.Addresses[i])
	}
	if r.URL != "" {
		if u, err := url.Parse(r.URL.Reveal()); err != nil || !slices.Contains([]string{"redis", "rediss", "unix"}, u.Scheme) {
			c.failf(&r.URL, "must be an address such as redis://127.0.0.1:6379/0, with any password percent-encoded")
		}
	}
	c.path(&r.CAFile)
}

// maskedFiles fills in m from the level above it.
func (c *checker) maskedFiles(m, above *MaskedFiles) {
	if c.isSet(&m.Store) {
		c.location(&m.Store)
	}
	orDefault(c, &m.Store, above.Store)
	orDefault(c, &m.Properties, above.Properties)
	if c.isSet(&m.MaxSize) {
		positive(c, &m.MaxSize, 0)
	}
	if c.isSet(&m.MaxAge) {
		positive(c, &m.MaxAge, 0)
	}
	orDefault(c, &m.MaxSize, above.MaxSize)
	orDefault(c, &m.MaxAge, above.MaxAge)
}

// location checks a folder in object storage or on disk, and drops its trailing slash.
func (c *checker) location(field *string) {
	scheme, rest, isURL := strings.Cut(*field, ":/")
	if !isURL || len(scheme) == 1 { // one letter is a drive
		c.path(field)
		return
	}
	*field = strings.TrimRight(*field, "/")
	if strings.Trim(rest, "/") == "" || slices.Contains(strings.Split(rest, "/"), "..") {
		c.failf(field, "must name a bucket or a folder, such as s3://bucket/folder")
	}
}

func (c *checker) audit(a *Audit) {
	orDefault(c, &a.Dir, filepath.Join(c.cfg.Server.DataDir, "audit"))
	c.path(&a.Dir)
}

func (c *checker) limits(l *Limits) {
	positive(c, &l.RequestBody, 16*mebibyte)
	positive(c, &l.UpstreamBody, 256*mebibyte)
	if !(l.RequestsPerSecond >= 0 && l.RequestsPerSecond <= 1e9) {
		c.failf(&l.RequestsPerSecond, "must be from 0, which is no limit, to 1000000000")
	}
	if l.Memory != 0 && l.Memory < 4*c.cfg.Cache.Memory {
		c.failf(&l.Memory, "must be at least four times cache.memory, or a full cache alone would make the gateway shed load")
	}
}
