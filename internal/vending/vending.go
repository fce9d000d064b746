// Package vending gives a caller a way to one table's files that fits its privilege:
// credentials from STS or from the upstream, the gateway's own read-only endpoint, or
// remote signing. A caller who may only read never gets anything that can write, and the
// gateway's own keys never leave it.
package vending

import (
	"context"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/internal/storage"
)

const (
	maxKept = 8192
	// Java refreshes five to six minutes early, so less than this is of no use to it.
	refreshMargin = 10 * time.Minute
	// undatedReuse is how long what states no expiry is kept.
	undatedReuse = time.Minute
)

// Options are what a Broker takes from the rest of the gateway.
type Options struct{ Keys *keys.Ring }

// A Broker vends under one configuration. It keeps credentials in memory, and nowhere else.
type Broker struct {
	s3Keys   *s3api.Keys
	kept     *lru.Cache[string, kept]
	fetching singleflight.Group
}

type kept struct {
	access *model.StorageAccess
	until  time.Time
}

// New returns a broker with nothing kept.
func New(options Options) *Broker {
	cache, err := lru.New[string, kept](maxKept)
	if err != nil {
		panic(err) // the size is a positive constant
	}
	return &Broker{s3Keys: s3api.NewKeys(options.Keys), kept: cache}
}

// An Ask is one caller's request for a table's files.
type Ask struct {
	Service *access.Service
	// Grant allows reading the real table, or writing it if Write is set.
	Grant *access.Grant
	Write bool
	// Staged marks a table that the upstream does not have yet.
	Staged bool
	// Delegation is the X-Iceberg-Access-Delegation header.
	Delegation string
	// PublicURL is the gateway's address, and TableURL that of the table's route under it.
	PublicURL, TableURL string
	// Fresh is what the upstream vended in its reply to this very create, or nil.
	Fresh *model.StorageAccess
}

// Asked reports which kinds of access an X-Iceberg-Access-Delegation header asks for.
func Asked(delegation string) (credentials, signing bool) {
	for mechanism := range strings.SplitSeq(delegation, ",") {
		switch strings.ToLower(strings.TrimSpace(mechanism)) {
		case "vended-credentials":
			credentials = true
		case "remote-signing":
			signing = true
		}
	}
	return credentials, signing
}

// Access returns the storage access of a load reply: credentials if they are asked for
// and can be had, or else remote signing. It returns nil if there is neither. The result
// is shared, and must not be changed.
func (b *Broker) Access(ctx context.Context, ask Ask) (*model.StorageAccess, error) {
	credentials, signing := Asked(ask.Delegation)
	if !credentials && !signing {
		return nil, nil
	}
	if err := ask.check(); err != nil {
		return nil, err
	}
	if credentials {
		if vended, err := b.credentials(ctx, ask, ask.upstreamAccess); vended != nil || err != nil {
			return vended, err
		}
	}
	if _, onS3 := ask.folder(); !onS3 {
		return nil, nil
	}
	if !signing {
		// A catalog that answers a request for credentials with its signer has no other way in.
		vended, err := ask.upstreamAccess(ctx, false)
		if err != nil || !offersSigning(vended) {
			return nil, err
		}
	}
	return b.signingSettings(ctx, ask)
}

// Refresh returns the credentials for the /credentials route, or nil if there are none.
func (b *Broker) Refresh(ctx context.Context, ask Ask) (*model.StorageAccess, error) {
	if err := ask.check(); err != nil {
		return nil, err
	}
	return b.credentials(ctx, ask, func(ctx context.Context, asReader bool) (*model.StorageAccess, error) {
		return b.refreshUpstream(ctx, ask, asReader)
	})
}

// An upstreamSource gets what the upstream vends to the gateway's identity, or to read_auth.
type upstreamSource func(ctx context.Context, asReader bool) (*model.StorageAccess, error)

func (b *Broker) credentials(ctx context.Context, ask Ask, upstream upstreamSource) (*model.StorageAccess, error) {
	if ask.usesSTS() {
		return b.session(ctx, ask)
	}
	if (ask.Write || ask.Grant.Target.Upstream.ReadAuth != nil) && !readsAsPattern(ask.Grant.Table.Location) {
		vended, err := upstream(ctx, !ask.Write)
		if err != nil {
			return nil, err
		}
		if relayed := relay(ask, vended); relayed != nil {
			return relayed, nil
		}
	}
	if ask.Write {
		return nil, nil
	}
	return b.readThrough(ctx, ask)
}

// check is the last line of defence: whatever its caller decided, the broker gives raw
// files to no one who must not see them.
func (a Ask) check() error {
	decision := &a.Grant.Decision
	if !decision.Allowed || decision.Delivery == model.DeliverMasked || a.Write && decision.Delivery == model.DeliverRestrictions {
		return model.Forbidden("%s gets %s only with its masks and row filters applied, and so has no access to its files",
			a.Grant.Caller.Subject, a.Grant.Resource)
	}
	return nil
}

func (a Ask) upstreamAccess(ctx context.Context, asReader bool) (*model.StorageAccess, error) {
	switch {
	case a.Fresh != nil && !asReader:
		return a.Fresh, nil
	case a.Grant.Target.IsLocal():
		return &model.StorageAccess{}, nil
	}
	vended, err := a.Service.UpstreamAccess(ctx, a.Grant.Object, asReader)
	if a.Staged && access.Missing(err) {
		return &model.StorageAccess{}, nil
	}
	return vended, err
}

func (a Ask) mode() string {
	if a.Write {
		return "write"
	}
	return "read"
}

// scope says for the audit where access came from, and what it allows.
func (a Ask) scope(source string) string { return source + ":" + a.mode() + " " + a.prefix() + "/" }

// prefix is that of a storage-credentials entry. Clients match it against their own
// paths, so it is spelled as the table's location is.
func (a Ask) prefix() string { return strings.TrimRight(a.Grant.Folder(), "/") }

func (a Ask) refreshURL() string { return a.TableURL + "/credentials" }

// key names something that is kept for this table.
func (a Ask) key(parts ...string) string {
	return strings.Join(append(parts, a.TableURL, a.Grant.Table.UUID, a.Grant.Table.Location), "\x00")
}

// personalKey names something that is kept for this table, and ends with the caller's grant.
func (a Ask) personalKey(kind, holder string) string {
	return a.key(kind, holder, a.mode(), strconv.FormatInt(a.Grant.Decision.Until.Unix(), 10))
}

// expiry returns when credentials issued now should end.
func (a Ask) expiry(lifetime time.Duration) time.Time {
	expires := time.Now().Add(lifetime)
	if until := a.Grant.Decision.Until; !until.IsZero() && until.Before(expires) {
		return until
	}
	return expires
}

// A folder is where a table's files lie on S3.
type folder struct {
	bucket string
	// prefix begins every key in the folder. It ends with a slash, or is empty for a whole bucket.
	prefix string
}

func (a Ask) folder() (_ folder, onS3 bool) {
	clean, err := storage.Clean(a.Grant.Folder())
	rest, onS3 := strings.CutPrefix(clean, "s3://")
	bucket, prefix, _ := strings.Cut(rest+"/", "/")
	return folder{bucket, prefix}, err == nil && onS3
}

func (f folder) String() string { return "s3://" + f.bucket + "/" + f.prefix }

// holds reports whether key lies in the folder, however a store might read it.
func (f folder) holds(key string) bool {
	return strings.HasPrefix(key, f.prefix) && storage.Within("s3://"+f.bucket+"/"+key, f.String())
}

// readsAsPattern reports whether a location could match others once it is written into an
// IAM policy or a GCS access boundary, by the gateway or by the upstream.
func readsAsPattern(location string) bool {
	return strings.ContainsAny(location, "*?") || strings.Contains(location, "${") ||
		strings.HasPrefix(location, "g") && strings.ContainsAny(location, `'"\`)
}

// reuse returns what is kept under key, or fetches it once for all who are waiting.
func (b *Broker) reuse(ctx context.Context, key string, fetch func(context.Context) (*model.StorageAccess, error)) (*model.StorageAccess, error) {
	if k, ok := b.kept.Get(key); ok && time.Now().Before(k.until) {
		return k.access, nil
	}
	fetched, err, _ := b.fetching.Do(key, func() (any, error) {
		if k, ok := b.kept.Get(key); ok && time.Now().Before(k.until) {
			return k.access, nil
		}
		vended, err := fetch(context.WithoutCancel(ctx))
		if err != nil {
			return nil, err
		}
		until := time.Now().Add(undatedReuse)
		if !vended.Expires.IsZero() {
			until = vended.Expires.Add(-min(refreshMargin, time.Until(vended.Expires)/2))
		}
		b.kept.Add(key, kept{vended, until})
		return vended, nil
	})
	if err != nil {
		return nil, err
	}
	return fetched.(*model.StorageAccess), nil
}
