// Package config turns bergway.yaml, and the files that it names, into a validated Config.
package config

import (
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// Config is a checked configuration, with defaults applied and paths made absolute.
// It must not be changed.
type Config struct {
	Version          int                   `yaml:"version"`
	Server           Server                `yaml:"server"`
	Upstreams        map[string]*Upstream  `yaml:"upstreams"`
	DefaultWarehouse string                `yaml:"default_warehouse"`
	Warehouses       map[string]*Warehouse `yaml:"warehouses"`
	Auth             Auth                  `yaml:"auth"`
	Labels           Labels                `yaml:"labels"`
	Cache            Cache                 `yaml:"cache"`
	MaskedFiles      MaskedFiles           `yaml:"masked_files"`
	Audit            Audit                 `yaml:"audit"`
	TableHealth      TableHealth           `yaml:"table_health"`
	Limits           Limits                `yaml:"limits"`
	// Rules is the policy section, followed by the rules of its included files.
	Rules policy.Rules `yaml:"policy"`

	// Policy is Rules, compiled.
	Policy *policy.Policy `yaml:"-"`
	// PolicyText is one YAML document with all that decides who sees what, and no secret.
	// Comments, layout and the order of keys do not change it.
	PolicyText []byte `yaml:"-"`
	// PolicyHash is the SHA-256 of PolicyText, in hex.
	PolicyHash string `yaml:"-"`
	// Files lists every file that Load read, the configuration itself first.
	Files []string `yaml:"-"`
	// Warnings are about settings that are valid but probably not meant.
	Warnings []model.Problem `yaml:"-"`

	wildcards []*Warehouse // the most specific first
}

// Server says where the gateway listens and keeps its files.
type Server struct {
	Listen             string         `yaml:"listen"`
	AdminListen        string         `yaml:"admin_listen"`
	PublicURL          string         `yaml:"public_url"` // empty: built from the address listened on
	DataDir            string         `yaml:"data_dir"`
	SecretKey          model.Secret   `yaml:"secret_key"` // empty: kept in DataDir
	PreviousSecretKeys []model.Secret `yaml:"previous_secret_keys"`
	TLS                *TLS           `yaml:"tls"`
}

// TLS holds the server's certificate, and the authority for clients' certificates.
type TLS struct {
	CertFile     string `yaml:"cert_file"`
	KeyFile      string `yaml:"key_file"`
	ClientCAFile string `yaml:"client_ca_file"`
}

// Upstream is a catalog server.
type Upstream struct {
	Name             string                  `yaml:"-"`
	Type             string                  `yaml:"type"`
	URI              string                  `yaml:"uri"`
	Region           string                  `yaml:"region"`
	LakeFormationURI string                  `yaml:"lake_formation_uri"`
	Auth             Login                   `yaml:"auth"`
	ReadAuth         *Login                  `yaml:"read_auth"`
	Headers          map[string]model.Secret `yaml:"headers"`
	LabelSources     []LabelSource           `yaml:"label_sources"`
	Timeout          time.Duration           `yaml:"timeout"`
	CommitTimeout    time.Duration           `yaml:"commit_timeout"`
	MaxInFlight      int                     `yaml:"max_in_flight"`
	Dialect          string                  `yaml:"dialect"`    // empty: recognised from the type and the config reply
	FoldsCase        *bool                   `yaml:"folds_case"` // nil: as the type does
	AllowRefNames    bool                    `yaml:"allow_ref_names"`
	ChoosesLocations *bool                   `yaml:"chooses_locations"` // nil: as the type does
}

// Login is how the gateway proves itself to an upstream.
type Login struct {
	Type         string       `yaml:"type"`
	Token        model.Secret `yaml:"token"`
	Username     string       `yaml:"username"`
	Password     model.Secret `yaml:"password"`
	ClientID     string       `yaml:"client_id"`
	ClientSecret model.Secret `yaml:"client_secret"`
	Scope        string       `yaml:"scope"`
	TokenURI     string       `yaml:"token_uri"`

	Region          string       `yaml:"region"`
	Service         string       `yaml:"service"`
	RoleARN         string       `yaml:"role_arn"`
	ExternalID      string       `yaml:"external_id"`
	STSURI          string       `yaml:"sts_uri"`
	AccessKeyID     string       `yaml:"access_key_id"`
	SecretAccessKey model.Secret `yaml:"secret_access_key"`

	CredentialsFile string `yaml:"credentials_file"`
}

// Warehouse is a name that engines ask for, and the catalog behind it.
type Warehouse struct {
	Name        string         `yaml:"-"`
	Upstream    string         `yaml:"upstream"`
	Catalog     string         `yaml:"catalog"`
	Prefix      string         `yaml:"prefix"`
	ReadOnly    bool           `yaml:"read_only"`
	Routes      []Route        `yaml:"routes"`
	Storage     Storage        `yaml:"storage"`
	Cache       WarehouseCache `yaml:"cache"`        // filled in from the top-level cache
	MaskedFiles MaskedFiles    `yaml:"masked_files"` // filled in from the top-level masked_files
	// FromWildcard is set if a wildcard gave the warehouse, and so a client chose its name.
	FromWildcard bool `yaml:"-"`
}

// Storage is where a warehouse's files lie, and the gateway's own way to them.
type Storage struct {
	Roots      []string   `yaml:"roots"`
	Vending    *Vending   `yaml:"vending"`
	Properties Properties `yaml:"properties"`
}

// Properties are Iceberg FileIO properties. They may hold keys.
type Properties map[string]model.Secret

// Reveal returns the properties as plain strings, in a new map.
func (p Properties) Reveal() map[string]string {
	plain := make(map[string]string, len(p))
	for key, value := range p {
		plain[key] = value.Reveal()
	}
	return plain
}

// Vending lets the gateway issue storage credentials through STS.
type Vending struct {
	RoleARN    string        `yaml:"role_arn"`
	ExternalID string        `yaml:"external_id"`
	STSURI     string        `yaml:"sts_uri"`
	Lifetime   time.Duration `yaml:"lifetime"`
	KMSKeys    []string      `yaml:"kms_keys"`
}

// WarehouseCache says how long one warehouse's answers are reused.
type WarehouseCache struct {
	TTL          time.Duration `yaml:"ttl"`
	StaleIfError time.Duration `yaml:"stale_if_error"`
}

// Auth says who may call, and how they prove it.
type Auth struct {
	TokenTTL  time.Duration    `yaml:"token_ttl"`
	Clients   []Client         `yaml:"clients"`
	OIDC      []Issuer         `yaml:"oidc"`
	Groups    map[string]Group `yaml:"groups"`
	Directory *Directory       `yaml:"directory"`
	Engines   []Engine         `yaml:"engines"`
}

// Client is a caller with a secret of its own.
type Client struct {
	ID         string              `yaml:"id"`
	Secret     model.Secret        `yaml:"secret"`
	SecretHash model.Secret        `yaml:"secret_hash"`
	Groups     []string            `yaml:"groups"`
	Attributes map[string][]string `yaml:"attributes"`
}

// Issuer is an OpenID Connect provider whose tokens are accepted.
type Issuer struct {
	Name            string   `yaml:"name"`
	Issuer          string   `yaml:"issuer"`
	Audience        []string `yaml:"audience"`
	UserClaims      []string `yaml:"user_claims"`
	GroupsClaims    []string `yaml:"groups_claims"`
	AttributeClaims []string `yaml:"attribute_claims"`
}

// Group gives a name to an issuer's group ids.
type Group struct {
	IDs []string `yaml:"ids"`
}

// Directory holds the groups and attributes of users whose token carries none.
type Directory struct {
	Type  string          `yaml:"type"`
	Path  string          `yaml:"path"`
	Users map[string]User `yaml:"-"` // read from Path
}

// User is one entry of the directory.
type User struct {
	Groups     []string            `yaml:"groups"`
	Attributes map[string][]string `yaml:"attributes"`
}

// Engine says how far the holder of one credential is trusted.
type Engine struct {
	Name                 string `yaml:"name"`
	Client               string `yaml:"client"`
	Certificate          string `yaml:"certificate"`
	EnforcesRestrictions bool   `yaml:"enforces_restrictions"`
	ActsForUsers         bool   `yaml:"acts_for_users"`
}

// Cache sizes the metadata cache.
type Cache struct {
	TTL          time.Duration `yaml:"ttl"`
	Memory       Size          `yaml:"memory"`
	StaleIfError time.Duration `yaml:"stale_if_error"`
	Redis        *Redis        `yaml:"redis"`
}

// Redis is the cache that replicas share.
type Redis struct {
	URL        model.Secret `yaml:"url"`
	Mode       string       `yaml:"mode"`
	Addresses  []string     `yaml:"addresses"`
	MasterName string       `yaml:"master_name"`
	Username   string       `yaml:"username"`
	Password   model.Secret `yaml:"password"`
	TLS        bool         `yaml:"tls"`
	CAFile     string       `yaml:"ca_file"`
}

// MaskedFiles is the store of masked tables' files.
type MaskedFiles struct {
	Store      string        `yaml:"store"`
	Properties Properties    `yaml:"properties"`
	MaxSize    Size          `yaml:"max_size"`
	MaxAge     time.Duration `yaml:"max_age"`
}

// Audit says where the audit log is kept, and for how long.
type Audit struct {
	Dir    string        `yaml:"dir"`
	Retain time.Duration `yaml:"retain"`
	Sinks  []Sink        `yaml:"sinks"`
}

// Limits bound what a client or an upstream may send.
type Limits struct {
	RequestBody       Size    `yaml:"request_body"`
	UpstreamBody      Size    `yaml:"upstream_body"`
	RequestsPerSecond float64 `yaml:"requests_per_second"` // for each caller; 0: no limit
	Memory            Size    `yaml:"memory"`              // 0: what the environment allows
}
