package local

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/view"
	"github.com/google/uuid"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// The values of a load's snapshots parameter.
const (
	allSnapshots        = "all"
	referencedSnapshots = "refs"
)

const (
	metadataSuffix   = ".metadata.json"
	maxMetadataBytes = 512 << 20
)

var errNotMetadata = errors.New("the file does not hold JSON of a usable size")

// A metadataFile is one version of a table or view. A staged table's has no location.
type metadataFile struct {
	location string
	content  []byte
}

func entityTag(metadataLocation, mode string) string {
	sum := sha256.Sum256([]byte(mode + " " + metadataLocation))
	return fmt.Sprintf(`"%x"`, sum[:16])
}

func (f *metadataFile) reply(mode string) *model.Reply {
	if f.location == "" {
		return &model.Reply{Body: slices.Concat([]byte(`{"metadata":`), f.content, []byte(`}`))}
	}
	return &model.Reply{
		Body: slices.Concat([]byte(`{"metadata-location":`), encode(f.location), []byte(`,"metadata":`), f.content, []byte(`}`)),
		ETag: entityTag(f.location, mode),
	}
}

// withoutHistory leaves out the snapshots that no branch or tag points at.
func (f *metadataFile) withoutHistory() (*metadataFile, error) {
	var members document
	var heads struct {
		Current   int64                 `json:"current-snapshot-id"`
		Refs      map[string]snapshotID `json:"refs"`
		Snapshots []json.RawMessage     `json:"snapshots"`
	}
	if err := errors.Join(json.Unmarshal(f.content, &members), json.Unmarshal(f.content, &heads)); err != nil {
		return nil, corrupt(f.location, err)
	}
	referenced := map[int64]bool{heads.Current: true}
	for _, ref := range heads.Refs {
		referenced[ref.ID] = true
	}
	kept := []json.RawMessage{}
	for _, snapshot := range heads.Snapshots {
		if referenced[idOfSnapshot(snapshot)] {
			kept = append(kept, snapshot)
		}
	}
	members.set("snapshots", kept)
	return &metadataFile{f.location, members.bytes()}, nil
}

func corrupt(location string, cause error) error {
	return model.Unavailable("the metadata file %s is damaged", location).Because(cause)
}

func storageFailed(doing string, cause error) error {
	hint := "the gateway's log has the cause"
	switch {
	case errors.Is(cause, storage.ErrNoCredentials):
		hint = "the warehouse's storage.properties hold no credentials for it"
	case errors.Is(cause, storage.ErrOutside):
		hint = "it is outside the warehouse's own folder and its storage.roots"
	case errors.Is(cause, errors.ErrUnsupported):
		return model.BadRequest("the local catalog cannot %s: it keeps metadata only on disk and in S3", doing).Because(cause)
	}
	return model.Unavailable("the local catalog cannot %s: %s", doing, hint).Because(cause)
}

func (c *Catalog) readMetadata(ctx context.Context, location string) (*metadataFile, error) {
	file, err := c.files.Open(ctx, location)
	if err != nil {
		return nil, storageFailed("read "+location, err)
	}
	defer func() { _ = file.Close() }()
	if file.Size() > maxMetadataBytes {
		return nil, corrupt(location, errNotMetadata)
	}
	content := make([]byte, file.Size())
	if _, err := io.ReadFull(file, content); err != nil {
		return nil, storageFailed("read "+location, err)
	}
	if bytes.HasPrefix(content, []byte{0x1f, 0x8b}) {
		content, err = gunzip(content)
	}
	if err != nil || !json.Valid(content) {
		return nil, corrupt(location, errors.Join(errNotMetadata, err))
	}
	return &metadataFile{location, content}, nil
}

func gunzip(packed []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxMetadataBytes))
}

// metadataFolder is where the metadata files of a table or view go.
func metadataFolder(location string, properties iceberg.Properties) string {
	return strings.TrimRight(cmp.Or(properties[table.WriteMetadataPathKey], strings.TrimRight(location, "/")+"/metadata"), "/")
}

// writeMetadata stores content as the version after s.from, and makes it the swap's target.
func (c *Catalog) writeMetadata(ctx context.Context, ch *change, s *swap, properties iceberg.Properties, content []byte) error {
	if s.moved { // checked here too, so that nothing is written into another's folder
		if err := c.claimFolder(ctx, c.db.readers, s.location, s.name); err != nil {
			return err
		}
	}
	folder := metadataFolder(s.location, properties)
	if err := c.checkLocation(folder); err != nil {
		return err
	}
	version, suffix, stored := 0, metadataSuffix, content
	number, _, _ := strings.Cut(path.Base(s.from), "-")
	if previous, err := strconv.Atoi(number); err == nil {
		version = previous + 1
	}
	if strings.EqualFold(properties[table.MetadataCompressionKey], "gzip") {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		if _, err := w.Write(content); err != nil {
			return err
		}
		if err := w.Close(); err != nil {
			return err
		}
		suffix, stored = ".gz"+suffix, packed.Bytes()
	}
	s.to = &metadataFile{fmt.Sprintf("%s/%05d-%s%s", folder, version, uuid.New(), suffix), content}
	if err := c.files.Write(ctx, s.to.location, bytes.NewReader(stored)); err != nil {
		return storageFailed("write in "+folder, err)
	}
	ch.written = append(ch.written, s.to.location)
	return nil
}

// validate checks that both the catalog and the gateway can read metadata, and returns
// the location that it states.
func validate(kind model.Kind, content []byte) (location string, err error) {
	err = guarded(func() error {
		if kind == model.KindView {
			_, err = view.ParseMetadataBytes(content)
		} else {
			_, err = table.ParseMetadataBytes(content)
		}
		if err != nil {
			return err
		}
		parsed, err := model.ParseTableResult(kind, (&metadataFile{content: content}).reply(allSnapshots).Body)
		if err == nil {
			location = parsed.Location
		}
		return err
	})
	return location, err
}
