package masked

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/s2"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/internal/scan"
)

const (
	versions = "versions/"
	// searchedVersions bounds the search for the version that a manifest list came from.
	searchedVersions = 32
	// saveEvery is how often a version that is still being loaded is stored again.
	saveEvery = 10 * time.Minute
)

// A version is a view of one metadata file of the real table.
type version struct {
	key    string
	source *scan.Metadata
	// hidden has an entry for every field id.
	hidden map[int]bool
	// schema and mapping are for the rewriter, and shape is their part of a rewrite's identity.
	schema  *iceberg.Schema
	mapping iceberg.NameMapping
	shape   string

	masked *scan.Metadata
	json   []byte
	tail   *rawjson.Tail // json, as a load reply ends
	// lists has the real snapshots by the keys of their masked manifest lists.
	lists map[string]*scan.Snapshot
	// layout stands for all that a manifest list depends on, but for its snapshot.
	layout string

	saved atomic.Int64 // in Unix nanoseconds
}

// currentVersion returns the version of the table as it is now.
func (v *view) currentVersion() (*version, error) {
	identity := v.table.MetadataLocation
	if identity == "" {
		identity = fmt.Sprint(sha256.Sum256(v.table.Metadata))
	}
	key := fmt.Sprint(v.id, len(v.table.Metadata), v.table.SnapshotID, v.table.SchemaID, identity)
	if ver, ok := v.versions.Get(key); ok {
		return ver, nil
	}
	ver, err := v.newVersion(v.table.Metadata, identity)
	if err != nil {
		return nil, err
	}
	v.versions.Add(key, ver, 4*len(v.table.Metadata))
	return ver, nil
}

func (v *view) newVersion(raw []byte, identity string) (*version, error) {
	source, err := scan.ParseMetadata(raw)
	if err != nil {
		return nil, cannotMask("its metadata is not understood; the gateway's log has the cause").Because(err)
	}
	if err := checkMaskable(source); err != nil {
		return nil, err
	}
	ver := &version{source: source, hidden: map[int]bool{}, schema: source.Union.Iceberg(), lists: map[string]*scan.Snapshot{}}
	mapping := source.Properties["schema.name-mapping.default"]
	if err := json.Unmarshal([]byte(cmp.Or(mapping, "null")), &ver.mapping); err != nil {
		return nil, cannotMask("its name mapping is not valid").Because(err)
	}
	masked := map[int]bool{}
	for _, m := range v.restrictions.Masks {
		masked[m.FieldID] = true
	}
	ver.hide(source.Union.Fields, masked, false)

	d, err := ver.maskMetadata(v, raw)
	if err != nil {
		return nil, cannotMask("its metadata is not understood; the gateway's log has the cause").Because(err)
	}
	ver.masked = d.Metadata
	ver.shape = v.name(asJSON(source.Union), mapping)
	ver.layout = v.name(ver.shape, source.FormatVersion, asJSON(d.Metadata.Schema(d.CurrentSchemaID)))
	for _, snapshot := range source.Snapshots {
		key := ver.listKey(v, snapshot)
		ver.lists[key] = snapshot
		d.Snapshots = append(d.Snapshots, &scan.Snapshot{
			ID: snapshot.ID, ParentID: snapshot.ParentID, Sequence: snapshot.Sequence, Timestamp: snapshot.Timestamp,
			SchemaID: snapshot.SchemaID, ManifestList: v.url(listName(snapshot.ID, key)),
			Summary: maskSummary(snapshot, v.restrictions.Filter != nil),
		})
	}
	ver.tail = rawjson.NewTail([]byte(asJSON(d) + "}"))
	ver.json = ver.tail.Bytes[:len(ver.tail.Bytes)-1]
	ver.key = v.name(identity, fmt.Sprint(sha256.Sum256(ver.json)))
	return ver, nil
}

func (ver *version) listKey(v *view, snapshot *scan.Snapshot) string {
	return v.name(ver.layout, snapshot.ID, snapshot.ManifestList, snapshot.Manifests)
}

// asJSON encodes a value that is sure to encode.
func asJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// save stores a version, so that any replica can finish its reads after later commits.
// Its source is sealed, since it is the real table's metadata.
func (v *view) save(ctx context.Context, ver *version) error {
	last := ver.saved.Load()
	if time.Since(time.Unix(0, last)) < min(saveEvery, v.files.Limits.MaxAge/4) || !ver.saved.CompareAndSwap(last, time.Now().UnixNano()) {
		return nil
	}
	err := v.files.Write(ctx, versions+ver.key, []byte(v.sealer.Seal(s2.Encode(nil, append([]byte(v.id), v.table.Metadata...)))))
	if err == nil {
		err = v.files.Write(ctx, metadataName(ver.key), ver.json)
	}
	if err != nil {
		ver.saved.Store(last)
	}
	return err
}

// versionWith finds a version that has a manifest list: the current one, or else one that
// was loaded lately. It is nil if there is none.
func (v *view) versionWith(ctx context.Context, current *view, list string) (*version, error) {
	if current.id == v.id {
		if ver, err := v.currentVersion(); err != nil || ver.lists[list] != nil {
			return ver, err
		}
	}
	files, err := v.files.List(ctx)
	if err != nil {
		return nil, storeFailure(err)
	}
	names := slices.DeleteFunc(slices.Collect(maps.Keys(files)), func(name string) bool { return !strings.HasPrefix(name, versions) })
	slices.SortFunc(names, func(a, b string) int { return files[b].Modified.Compare(files[a].Modified) })
	for _, name := range names[:min(len(names), searchedVersions)] {
		ver, ok := v.versions.Get(name)
		if !ok {
			if ver, err = v.readVersion(ctx, name); err != nil {
				v.Logger.Warn("a stored version of a masked table is of no use", "table", v.resource.String(), "error", err)
				continue
			}
			v.versions.Add(name, ver, 4*len(ver.json))
		}
		if ver.lists[list] != nil {
			return ver, nil
		}
	}
	return nil, nil
}

func (v *view) readVersion(ctx context.Context, name string) (*version, error) {
	content, err := v.files.Read(ctx, name)
	if err != nil {
		return nil, err
	}
	if content, err = v.sealer.Open(string(content)); err != nil {
		return nil, err
	}
	if content, err = s2.Decode(nil, content); err != nil {
		return nil, err
	}
	raw, ok := strings.CutPrefix(string(content), v.id)
	if !ok {
		return nil, model.BadGateway("it was stored for another view")
	}
	return v.newVersion([]byte(raw), name)
}

func (v *view) reader(ver *version) *scan.Reader {
	return &scan.Reader{Metadata: ver.source, Read: v.source.Read, Cache: v.manifests, Scope: scan.Scope(v.resource, v.table)}
}
