package auth

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
)

// identityVersion is the format of tickets and of the gateway's tokens.
const identityVersion = 1

// An identity is what credentials proved, and is what tokens and tickets carry. It holds
// nothing that the configuration says, so groups and trust are always today's.
type identity struct {
	Version int `json:"v"`
	// Client gave its secret, and Stamp tells whether that secret is still the same.
	Client string `json:"client,omitempty"`
	Stamp  string `json:"stamp,omitempty"`
	// Certificate is the name in an engine's client certificate.
	Certificate string `json:"cert,omitempty"`
	// User was named by Issuer, or else by the engine above.
	User   string `json:"user,omitempty"`
	Issuer string `json:"issuer,omitempty"`
	// Groups and Attributes are the issuer's claims. Nil Groups means that it made none.
	Groups     []string            `json:"groups,omitzero"`
	Attributes map[string][]string `json:"attributes,omitempty"`
}

// A roster is everyone whom one configuration knows.
type roster struct {
	settings     *config.Auth
	clients      map[string]*client
	certificates map[string]*config.Engine
	groupNames   map[string][]string // by an issuer's group id
	users        map[string]config.User
}

type client struct {
	config.Client
	digest digest
	stamps []string // one for each accepted secret_key, the current one first
	engine *config.Engine
	login  *login
}

func newRoster(settings *config.Auth, stampKeys [][]byte) (*roster, error) {
	r := &roster{
		settings:     settings,
		clients:      map[string]*client{},
		certificates: map[string]*config.Engine{},
		groupNames:   map[string][]string{},
	}
	var problems []error
	for _, configured := range settings.Clients {
		c := &client{Client: configured}
		var err error
		if c.digest, err = digestOf(configured); err != nil {
			problems = append(problems, fmt.Errorf("auth.clients: %q: %w", c.ID, err))
		}
		for _, key := range stampKeys {
			c.stamps = append(c.stamps, stamp(key, c.ID, c.digest))
		}
		r.clients[c.ID] = c
	}
	for i := range settings.Engines {
		if engine := &settings.Engines[i]; engine.Certificate != "" {
			r.certificates[engine.Certificate] = engine
		} else if c, ok := r.clients[engine.Client]; ok {
			c.engine = engine
		}
	}
	for name, group := range settings.Groups {
		for _, id := range group.IDs {
			r.groupNames[id] = append(r.groupNames[id], name)
		}
	}
	if settings.Directory != nil {
		r.users = settings.Directory.Users
	}
	for _, c := range r.clients {
		var err error
		c.login, err = r.admit(identity{Client: c.ID, Stamp: c.stamps[0]})
		problems = append(problems, err)
	}
	return r, errors.Join(problems...)
}

// engineOf returns the engine whose own credential is part of id, or nil.
func (r *roster) engineOf(id identity) *config.Engine {
	if c, ok := r.clients[id.Client]; ok && c.engine != nil {
		return c.engine
	}
	return r.certificates[id.Certificate]
}

// through adds the engine whose certificate carried id's credential, unless id has an engine.
func (r *roster) through(id identity, certificate string) identity {
	if certificate != "" && r.engineOf(id) == nil && (id.User == "" || id.Client == "" && id.Issuer != "") {
		id.Certificate = certificate
	}
	return id
}

// admit returns the caller that id is today, or a 401 if anything it rests on is gone.
func (r *roster) admit(id identity) (*login, error) {
	if err := r.stillValid(id); err != nil {
		return nil, err
	}
	engine := r.engineOf(id)
	var caller *model.Caller
	switch {
	case id.User != "":
		caller = r.user(id)
	case id.Client != "":
		caller = r.client(id.Client)
	case engine != nil:
		caller = r.client(engine.Name)
	default:
		return nil, model.Unauthorized("the credential names nobody")
	}
	if engine != nil {
		caller.Engine, caller.Enforces = engine.Name, engine.EnforcesRestrictions
	}
	id.Version = identityVersion
	if c, ok := r.clients[id.Client]; ok {
		id.Stamp = c.stamps[0] // so that what is issued from here on needs no previous key
	}
	ticket, err := json.Marshal(id)
	if err != nil {
		return nil, err
	}
	caller.Ticket = string(ticket)
	return &login{identity: id, caller: caller}, nil
}

func (r *roster) stillValid(id identity) error {
	if c, ok := r.clients[id.Client]; id.Client != "" && (!ok || !slices.Contains(c.stamps, id.Stamp)) {
		return model.Unauthorized("the client %q was removed, or its secret has changed", id.Client)
	}
	if id.Certificate != "" && r.certificates[id.Certificate] == nil {
		return model.Unauthorized("no engine has the certificate %q any more", id.Certificate)
	}
	if id.Issuer != "" && !slices.ContainsFunc(r.settings.OIDC, func(i config.Issuer) bool { return i.Issuer == id.Issuer }) {
		return model.Unauthorized("the issuer behind this credential is no longer accepted")
	}
	// A certificate may also just have carried a token that the user's issuer signed.
	if acting := id.User != "" && (id.Client != "" || id.Issuer == ""); acting && !r.actsForUsers(id) {
		return model.Unauthorized("the engine behind this credential may no longer act for users")
	}
	return nil
}

func (r *roster) actsForUsers(id identity) bool {
	engine := r.engineOf(id)
	return engine != nil && engine.ActsForUsers
}

// client returns client:name. An engine that has only a certificate is such a client too.
func (r *roster) client(name string) *model.Caller {
	caller := &model.Caller{Subject: "client:" + name}
	if c, ok := r.clients[name]; ok {
		caller.Groups, caller.Attributes = c.Groups, c.Attributes
	}
	return caller
}

// user takes groups and each attribute from the claims, and else from the directory.
func (r *roster) user(id identity) *model.Caller {
	entry, listed := r.users[id.User]
	caller := &model.Caller{Subject: "user:" + id.User, Attributes: map[string][]string{}}
	maps.Copy(caller.Attributes, entry.Attributes)
	maps.Copy(caller.Attributes, id.Attributes)
	groups := id.Groups
	if groups == nil {
		groups, caller.GroupsUnknown = entry.Groups, !listed
	}
	// The id stays beside its name, so that naming a group lifts no rule aimed at its id.
	for _, group := range groups {
		caller.Groups = append(append(caller.Groups, group), r.groupNames[group]...)
	}
	slices.Sort(caller.Groups)
	caller.Groups = slices.Compact(caller.Groups)
	return caller
}

// Resume returns the caller that a Caller.Ticket stands for under this configuration.
// The ticket must have been sealed while it was outside the process.
func (r *roster) Resume(ticket string) (*model.Caller, error) {
	var id identity
	if err := json.Unmarshal([]byte(ticket), &id); err != nil || id.Version != identityVersion {
		return nil, model.Unauthorized("the credential is of a kind that this gateway does not know")
	}
	l, err := r.admit(id)
	if err != nil {
		return nil, err
	}
	return l.caller, nil
}

// Lookup returns the caller that a subject would be, without any proof. A user has what
// the directory says, and a group stands for a member who is in no other. Only a client
// has a ticket.
func (r *roster) Lookup(subject string) (*model.Caller, error) {
	switch kind, name, _ := strings.Cut(subject, ":"); {
	case subject == "everyone":
		return &model.Caller{Subject: subject}, nil
	case name == "":
	case kind == "user":
		return r.user(identity{User: name}), nil
	case kind == "group":
		return &model.Caller{Subject: subject, Groups: []string{name}}, nil
	case kind == "client":
		return r.lookupClient(name)
	}
	return nil, model.BadRequest("%q is not a subject: write client:ID, user:NAME or group:NAME", subject)
}

func (r *roster) lookupClient(name string) (*model.Caller, error) {
	if c, ok := r.clients[name]; ok {
		return c.login.caller, nil
	}
	for certificate, engine := range r.certificates {
		if engine.Name == name {
			l, err := r.admit(identity{Certificate: certificate})
			if err != nil {
				return nil, err
			}
			return l.caller, nil
		}
	}
	return nil, model.BadRequest("auth.clients has no client %q", name)
}

// Known returns the clients, the engines and the directory's users, sorted by subject.
func (r *roster) Known() []*model.Caller {
	var subjects []string
	for id := range r.clients {
		subjects = append(subjects, "client:"+id)
	}
	for _, engine := range r.certificates {
		subjects = append(subjects, "client:"+engine.Name)
	}
	for name := range r.users {
		subjects = append(subjects, "user:"+name)
	}
	slices.Sort(subjects)
	var callers []*model.Caller
	for _, subject := range slices.Compact(subjects) {
		if caller, err := r.Lookup(subject); err == nil {
			callers = append(callers, caller)
		}
	}
	return callers
}
