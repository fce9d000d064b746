package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
)

var (
	// plainName is safe as one segment of a URL and as the name of a folder.
	plainName  = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9_.-]{0,253}[A-Za-z0-9_-])?$`)
	regionName = regexp.MustCompile(`^[a-z0-9-]+$`)
	headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
)

const plainNameRule = "may hold only letters, digits, _, - and inner dots"

func (c *checker) upstreams() {
	folded := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.cfg.Upstreams)) {
		u := c.cfg.Upstreams[name]
		u.Name = name
		if !plainName.MatchString(name) {
			c.failf(u, "an upstream's name %s", plainNameRule)
		} else if other, ok := folded[model.Fold(name)]; ok {
			c.failf(u, "differs from the upstream %q only in case", other)
		}
		folded[model.Fold(name)] = name
		if c.oneOf(&u.Type, "type", "unity", "glue", "polaris", "rest", "local") {
			c.upstream(u)
		}
	}
}

func (c *checker) upstream(u *Upstream) {
	positive(c, &u.Timeout, 30*time.Second)
	positive(c, &u.CommitTimeout, 2*time.Minute)
	positive(c, &u.MaxInFlight, 256)
	if u.Type == "local" {
		c.only(u, "an upstream of type local", &u.Type, &u.LabelSources)
		u.Auth.Type = "none"
		c.labelSources(u)
		return
	}
	if u.Type == "glue" {
		c.glue(u)
	} else {
		c.require(&u.URI)
		orDefault(c, &u.Auth.Type, "none")
		for _, field := range []*string{&u.Region, &u.LakeFormationURI} {
			if c.isSet(field) {
				c.failf(field, "does not apply to an upstream of type %s", u.Type)
			}
		}
	}
	if c.isSet(&u.Dialect) {
		c.oneOf(&u.Dialect, "dialect", "standard", "databricks", "unity-oss", "glue", "s3tables", "polaris", "horizon",
			"gravitino", "lakekeeper", "nessie", "biglake", "onelake", "seaweedfs")
	}
	c.baseURL(&u.URI)
	c.login(&u.Auth, u)
	if u.ReadAuth != nil {
		orDefault(c, &u.ReadAuth.Type, u.Auth.Type)
		c.login(u.ReadAuth, u)
	}
	c.headers(&u.Headers, u.Auth.Type != "none")
	c.labelSources(u)
}

func (c *checker) glue(u *Upstream) {
	orDefault(c, &u.Auth.Type, "sigv4")
	orDefault(c, &u.Region, u.Auth.Region)
	if c.require(&u.Region) && !regionName.MatchString(u.Region) {
		c.failf(&u.Region, "must be a region such as us-east-1")
	}
	domain := u.Region + ".amazonaws.com"
	if strings.HasPrefix(u.Region, "cn-") {
		domain += ".cn"
	}
	if u.Region == "" || !regionName.MatchString(u.Region) {
		return
	}
	if u.Auth.Service == "s3tables" {
		orDefault(c, &u.URI, "https://s3tables."+domain+"/iceberg")
	} else {
		orDefault(c, &u.URI, "https://glue."+domain+"/iceberg")
	}
	orDefault(c, &u.LakeFormationURI, "https://lakeformation."+domain)
	c.baseURL(&u.LakeFormationURI)
}

func (c *checker) headers(headers *map[string]model.Secret, hasLogin bool) {
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(*headers)) {
		switch lower := strings.ToLower(name); {
		case !headerName.MatchString(name):
			c.failf(headers, "a header's name holds a character that HTTP does not allow")
		case seen[lower]:
			c.failf(headers, "%s is given twice", name)
		case strings.ContainsAny((*headers)[name].Reveal(), "\r\n\x00"):
			c.failf(headers, "the value of %s holds a line break", name)
		case lower == "authorization" && hasLogin:
			c.failf(headers, "Authorization is already set by `auth`")
		}
		seen[strings.ToLower(name)] = true
	}
}

func (c *checker) login(l *Login, u *Upstream) {
	if !c.oneOf(&l.Type, "type", "none", "bearer", "basic", "oauth2", "sigv4", "google") {
		return
	}
	what := "a login of type " + l.Type
	switch l.Type {
	case "none":
		if !c.place(&l.Type).Reported {
			c.only(l, what+"; set `type`", &l.Type)
		}
	case "bearer":
		c.only(l, what, &l.Type, &l.Token)
		c.require(&l.Token)
	case "basic":
		c.only(l, what, &l.Type, &l.Username, &l.Password)
		c.require(&l.Username)
	case "oauth2": // Snowflake Horizon takes no client_id
		c.only(l, what, &l.Type, &l.ClientID, &l.ClientSecret, &l.Scope, &l.TokenURI)
		c.require(&l.ClientSecret)
		c.filled(&l.ClientID)
		c.webURL(&l.TokenURI)
	case "sigv4":
		c.only(l, what, &l.Type, &l.Region, &l.Service, &l.RoleARN, &l.ExternalID, &l.STSURI, &l.AccessKeyID, &l.SecretAccessKey)
		c.sigV4(l, u)
	case "google":
		c.only(l, what, &l.Type, &l.CredentialsFile, &l.Scope)
		c.path(&l.CredentialsFile)
	}
}

func (c *checker) sigV4(l *Login, u *Upstream) {
	orDefault(c, &l.Region, u.Region)
	if u.Type != "glue" {
		c.require(&l.Region)
	}
	if c.isSet(&l.AccessKeyID) || c.isSet(&l.SecretAccessKey) {
		c.require(&l.AccessKeyID, &l.SecretAccessKey)
	}
	if c.isSet(&l.RoleARN) || c.isSet(&l.ExternalID) || c.isSet(&l.STSURI) {
		c.require(&l.RoleARN)
	}
	c.baseURL(&l.STSURI)
}
