package config

import (
	"strings"
	"time"
	"unicode"

	"github.com/bergway/bergway/internal/yamlfile"
)

func (c *checker) auth(a *Auth) {
	positive(c, &a.TokenTTL, time.Hour)
	ids := map[string]*string{}
	for i := range a.Clients {
		c.client(&a.Clients[i])
		c.unique(&a.Clients[i].ID, a.Clients[i].ID, ids)
	}
	c.issuers(a.OIDC)
	for _, group := range a.Groups {
		c.names(group.IDs)
	}
	if a.Directory != nil {
		c.directory(a.Directory)
	}
	c.engines(a)
}

func (a *Auth) clientIDs() []string {
	ids := make([]string, len(a.Clients))
	for i, client := range a.Clients {
		ids[i] = client.ID
	}
	return ids
}

func (c *checker) client(client *Client) {
	if c.require(&client.ID) && (strings.Contains(client.ID, ":") || strings.ContainsFunc(client.ID, unicode.IsControl)) {
		c.failf(&client.ID, "cannot hold a colon or a control character, since engines send ID:SECRET")
	}
	switch {
	case c.isSet(&client.Secret) && c.isSet(&client.SecretHash):
		c.failf(&client.SecretHash, "give either secret or secret_hash, not both")
	case c.isSet(&client.SecretHash) || c.place(&client.SecretHash).Reported:
		c.require(&client.SecretHash)
	default:
		c.require(&client.Secret)
	}
	c.groupNames(client.Groups)
}

func (c *checker) groupNames(groups []string) {
	c.names(groups)
	for i, group := range groups {
		if strings.HasPrefix(group, "group:") {
			c.failf(&groups[i], "write the group's name without group:")
		}
	}
}

func (c *checker) issuers(issuers []Issuer) {
	names, addresses := map[string]*string{}, map[string]*string{}
	for i := range issuers {
		issuer := &issuers[i]
		// The address keeps its trailing slash: it must equal the `iss` of the tokens.
		if c.require(&issuer.Issuer) {
			c.webURL(&issuer.Issuer)
		}
		orDefault(c, &issuer.Name, issuer.Issuer)
		orDefault(c, &issuer.UserClaims, []string{"sub"})
		orDefault(c, &issuer.GroupsClaims, []string{"groups"})
		c.require(&issuer.Audience, &issuer.UserClaims)
		c.names(issuer.Audience, issuer.UserClaims, issuer.GroupsClaims, issuer.AttributeClaims)
		c.unique(&issuer.Issuer, strings.TrimRight(issuer.Issuer, "/"), addresses)
		if c.isSet(&issuer.Name) && c.require(&issuer.Name) {
			c.unique(&issuer.Name, issuer.Name, names)
		}
	}
}

func (c *checker) directory(d *Directory) {
	orDefault(c, &d.Type, "file")
	if !c.oneOf(&d.Type, "type", "file") || !c.exists(&d.Path) {
		return
	}
	var content struct {
		Version int             `yaml:"version"`
		Users   map[string]User `yaml:"users"`
	}
	file := c.read(c.relative(d.Path), &content, yamlfile.Options{Variables: yamlfile.Expand})
	c.path(&d.Path)
	if file == nil || !file.version(&content.Version) {
		return
	}
	for name, user := range content.Users {
		if name == "" || strings.HasPrefix(name, "user:") {
			file.failf(&content.Users, "%q: write the user's name, without user:", name)
		}
		file.groupNames(user.Groups)
	}
	d.Users = content.Users
	c.archive["directory"] = file.place(&content.Users).Plain
}

func (c *checker) engines(a *Auth) {
	names, clients, certificates := map[string]*string{}, map[string]*string{}, map[string]*string{}
	for i := range a.Engines {
		e := &a.Engines[i]
		c.require(&e.Name)
		c.unique(&e.Name, e.Name, names)
		c.unique(&e.Client, e.Client, clients)
		c.unique(&e.Certificate, e.Certificate, certificates)
		switch tls := c.cfg.Server.TLS; {
		case c.isSet(&e.Client) == c.isSet(&e.Certificate):
			c.failf(e, "needs either client or certificate, and not both")
		case c.isSet(&e.Client):
			c.oneOf(&e.Client, "client", a.clientIDs()...)
		case c.require(&e.Certificate) && (tls == nil || tls.ClientCAFile == ""):
			c.failf(&e.Certificate, "needs server.tls.client_ca_file")
		}
	}
}
