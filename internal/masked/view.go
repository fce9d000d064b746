package masked

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/mask"
	"github.com/bergway/bergway/internal/masked/store"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/internal/scan"
	"github.com/bergway/bergway/internal/storage"
)

// format is part of every view's id. It changes with the form of anything in the store.
const format = 1

// A view is one table under one set of restrictions. Callers whose restrictions are equal
// share it. Its id is in the path of each of its files, so a request is allowed exactly
// when today's policy leads to the same id.
type view struct {
	*Service
	*setup
	id string
	// table is the real table as it is now.
	table        *model.Table
	resource     model.Resource
	source       scan.Source
	files        *store.View
	restrictions model.Restrictions
	salt         []byte
	// caller is one of those who have this view. shared is set if other replicas can help with it.
	caller *model.Caller
	shared bool
}

// view returns what a grant shows of the fields up to lastField. A view holds no later
// field, so a commit that adds a masked column does not end the reads that are under way.
func (s *Service) view(svc *access.Service, g *access.Grant, lastField int) (*view, error) {
	if !g.Decision.Allowed || g.Decision.Delivery != model.DeliverMasked {
		return nil, model.Forbidden("the policy does not give you %s as a masked table", g.Resource)
	}
	v := &view{
		Service: s, setup: s.setup.Load(), table: g.Table, resource: g.Resource, restrictions: g.Decision.Restrictions,
		caller: g.Caller, shared: s.Redis != nil && inBucket(g.Target.Warehouse.MaskedFiles),
		source: func(ctx context.Context) (*storage.Files, error) { return svc.Files(ctx, g.Object) },
	}
	masks := append([]model.Mask{}, v.restrictions.Masks...) // never nil, which would give another id than empty
	v.restrictions.Masks = slices.DeleteFunc(masks, func(m model.Mask) bool { return m.FieldID > lastField })
	if slices.ContainsFunc(v.restrictions.Masks, func(m model.Mask) bool { return m.Action == model.SHA256QueryLocal }) {
		salt := hmac.New(sha256.New, v.saltKey)
		salt.Write([]byte(g.Caller.Subject))
		v.salt = salt.Sum(nil)
	}
	var filter strings.Builder
	writeFilter(&filter, v.restrictions.Filter)
	v.id = strconv.Itoa(lastField) + "-" + v.name(
		format, mask.Version, g.Resource.Levels(), g.Table.UUID, lastField, v.restrictions.Masks, filter.String(), v.salt)

	st, err := s.store(g.Target.Warehouse.MaskedFiles)
	if err != nil {
		return nil, err
	}
	v.files = st.View(g.Resource, g.Table.UUID, v.id)
	return v, nil
}

// currentView returns the view of all the fields that the table has now.
func (s *Service) currentView(svc *access.Service, g *access.Grant) (*view, error) {
	last := 0
	for _, field := range g.Table.Columns.All {
		last = max(last, field.ID)
	}
	return s.view(svc, g, last)
}

func writeFilter(w io.Writer, e *model.Expr) {
	if e == nil {
		return
	}
	_, _ = fmt.Fprintf(w, "(%s %d", e.Op, e.FieldID)
	for _, literal := range e.Values {
		if narrow, ok := literal.(iceberg.Int32Literal); ok {
			literal = iceberg.Int64Literal(narrow) // promoting the column leaves the filter as it was
		}
		raw, _ := literal.MarshalBinary() // a bound literal always has a binary form
		_, _ = fmt.Fprintf(w, " %s:%x", literal.Type(), raw)
	}
	for _, child := range e.Children {
		writeFilter(w, child)
	}
	_, _ = io.WriteString(w, ")")
}

// name derives a key for the store from the view and from parts, which hold no pointer.
// It tells nothing of them.
func (v *view) name(parts ...any) string {
	mac := hmac.New(sha256.New, v.nameKey)
	mac.Write([]byte(v.id))
	for _, part := range parts {
		_, _ = fmt.Fprintf(mac, "\n%#v", part)
	}
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// location is the masked table's. It holds the table's name, since standing keys do not.
func (v *view) location() string {
	name := strings.Join(v.resource.Levels(), model.LevelSeparator)
	return "s3://" + s3api.MaskedBucket + "/" + base64.RawURLEncoding.EncodeToString([]byte(name))
}

// url returns where clients find one of the view's files.
func (v *view) url(name string) string { return v.location() + "/" + v.id + "/" + name }

// The names of the files that are served. Manifests and data files are named by their
// content: a hash and a size. Metadata files and manifest lists must be named before they
// exist, and so are named by what they are made from.
func metadataName(key string) string { return "metadata/00000-" + key + ".metadata.json" }

func listName(snapshotID int64, key string) string {
	return fmt.Sprintf("metadata/snap-%d-%s.avro", snapshotID, key)
}

func manifestName(sum []byte, size int) string {
	return fmt.Sprintf("metadata/%x-%d.avro", sum[:16], size)
}

// dataName starts with the rewrite's key, because two files can mask to the same bytes.
func dataName(rewrite string, sum []byte, size int64) string {
	return fmt.Sprintf("data/%s-%x-%d.parquet", rewrite, sum[:16], size)
}

var keyPattern = regexp.MustCompile(`^([\w-]+)/(([0-9]{1,10})-[0-9a-f]{32})/(` +
	`metadata/00000-([0-9a-f]{32})\.metadata\.json|` +
	`metadata/snap--?[0-9]{1,19}-([0-9a-f]{32})\.avro|` +
	`metadata/[0-9a-f]{32}-([0-9]{1,18})\.avro|` +
	`data/[0-9a-f]{32}-[0-9a-f]{32}-([0-9]{1,18})\.parquet)$`)

// A Key is the name of an object in the masked bucket.
type Key struct {
	// Table is the table that the object claims to belong to.
	Table model.Resource

	view      string
	lastField int
	name      string
	// One of these is set: a metadata file's key, a manifest list's, or the size of any other.
	version, list string
	size          int64
}

// ParseKey reads the key of an object in the masked bucket.
func ParseKey(key string) (Key, error) {
	missing := s3api.NoSuchKey("no masked table has a file of that name")
	parts := keyPattern.FindStringSubmatch(key)
	if parts == nil {
		return Key{}, missing
	}
	name, err := base64.RawURLEncoding.Strict().DecodeString(parts[1])
	levels := strings.Split(string(name), model.LevelSeparator)
	if err != nil || len(levels) < 3 || slices.ContainsFunc(levels, func(l string) bool { return model.CheckName(l) != nil }) {
		return Key{}, missing
	}
	last := len(levels) - 1
	k := Key{
		Table: model.Resource{Warehouse: levels[0], Namespace: levels[1:last], Name: levels[last]},
		view:  parts[2], name: parts[4], version: parts[5], list: parts[6],
	}
	k.lastField, _ = strconv.Atoi(parts[3])
	k.size, _ = strconv.ParseInt(parts[7]+parts[8], 10, 64)
	return k, nil
}
