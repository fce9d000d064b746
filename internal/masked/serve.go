package masked

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"time"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/internal/s3api"
)

// Address is where a client reaches the gateway.
type Address struct {
	PublicURL string
	// TableURL is the absolute URL of the table's route.
	TableURL string
}

// Loaded is a masked table as a load reply gives it. Its parts must not be changed.
type Loaded struct {
	MetadataLocation string
	// Tail is the metadata, and the brace that closes a load reply.
	Tail *rawjson.Tail
	// Access is the same pointer for as long as its keys are reused.
	Access *model.StorageAccess
}

// Load returns the masked table that a grant gives. It touches no data.
func (s *Service) Load(ctx context.Context, svc *access.Service, g *access.Grant, at Address) (*Loaded, error) {
	v, err := s.currentView(svc, g)
	if err != nil {
		return nil, err
	}
	ver, err := v.currentVersion()
	if err != nil {
		return nil, err
	}
	// A store that fails does not stop a caller from seeing the schema. A read says what is wrong.
	if err := v.save(ctx, ver); err != nil {
		s.Logger.WarnContext(ctx, "a masked table's metadata could not be stored", "table", g.Resource.String(), "error", err)
	}
	return &Loaded{MetadataLocation: v.url(metadataName(ver.key)), Tail: ver.tail, Access: v.issue(g.Caller, at)}, nil
}

// issue returns keys that have most of their life ahead of them.
func (v *view) issue(caller *model.Caller, at Address) *model.StorageAccess {
	key := at.PublicURL + "\n" + at.TableURL + "\n" + v.location() + "\n" + caller.Ticket
	issued, ok := v.issued.Get(key)
	if !ok || time.Until(issued.Expires) < s3api.Lifetime*3/4 {
		session := s3api.Session{Ticket: caller.Ticket, Table: v.resource, Masked: true}
		issued = v.keys.Issue(session, at.PublicURL, v.location(), at.TableURL+"/credentials")
		v.issued.Add(key, issued, 1)
	}
	return issued
}

// Open returns a file of a masked table, if it is among those that the grant gives. For
// a manifest list that may mean waiting until the snapshot's files are rewritten.
func (s *Service) Open(ctx context.Context, svc *access.Service, g *access.Grant, key Key) (s3api.Object, io.Closer, error) {
	v, err := s.view(svc, g, key.lastField)
	if err != nil {
		return s3api.Object{}, nil, err
	}
	if v.id != key.view {
		return s3api.Object{}, nil, model.Forbidden("today's policy does not give you this file of %s; load the table again", g.Resource)
	}
	if key.size > 0 {
		return v.open(ctx, key)
	}
	current, err := s.currentView(svc, g)
	if err != nil {
		return s3api.Object{}, nil, err
	}
	if key.list != "" {
		return v.openList(ctx, current, key)
	}
	if ver, err := current.currentVersion(); err == nil && ver.key == key.version && current.id == v.id {
		object := s3api.Object{Content: bytes.NewReader(ver.json), Size: int64(len(ver.json)), ETag: ver.key, Modified: time.Unix(0, 0)}
		return object, io.NopCloser(nil), nil
	}
	return v.open(ctx, key)
}

func (v *view) open(ctx context.Context, key Key) (s3api.Object, io.Closer, error) {
	file, entry, err := v.files.Open(ctx, key.name)
	if err == nil && (key.size > 0 && entry.Size != key.size || time.Since(entry.Modified) >= v.files.Limits.MaxAge) {
		_ = file.Close()
		err = errors.Join(fs.ErrNotExist, v.files.Remove(ctx, key.name))
	}
	if errors.Is(err, fs.ErrNotExist) {
		v.checked.Add(v.id, time.Now(), 1) // the view's lists must be checked again
		return s3api.Object{}, nil, s3api.NoSuchKey("the masked file is no longer in the store; load the table and run the query again")
	}
	if err != nil {
		return s3api.Object{}, nil, storeFailure(err)
	}
	v.files.Touch(ctx)
	return s3api.Object{Content: file, Size: entry.Size, ETag: path.Base(key.name), Modified: entry.Modified}, file, nil
}

func (v *view) openList(ctx context.Context, current *view, key Key) (s3api.Object, io.Closer, error) {
	ready, err := v.ready(ctx, key.list, key.name)
	if err != nil {
		return s3api.Object{}, nil, err
	}
	if !ready {
		ver, err := v.versionWith(ctx, current, key.list)
		if err != nil {
			return s3api.Object{}, nil, err
		}
		if ver == nil || listName(ver.lists[key.list].ID, key.list) != key.name {
			return s3api.Object{}, nil, s3api.NoSuchKey("the table no longer has that snapshot; load it again")
		}
		if err := v.ensureList(ctx, ver, key.list, nil); err != nil {
			return s3api.Object{}, nil, err
		}
	}
	object, closer, err := v.open(ctx, key)
	if err != nil {
		return object, nil, err
	}
	v.files.Touch(ctx, key.list)
	// A list can be built again under its name, so its tag comes from its bytes.
	defer func() { _ = closer.Close() }()
	content, err := io.ReadAll(object.Content)
	object.Content, object.Size, object.ETag = bytes.NewReader(content), int64(len(content)), fmt.Sprintf("%x", sum(content)[:16])
	return object, io.NopCloser(nil), storeFailure(err)
}

// ready reports whether a manifest list and all its files are in the store, and will stay
// there for long enough to be read.
func (v *view) ready(ctx context.Context, key, name string) (bool, error) {
	entry, err := v.files.Stat(ctx, name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !v.files.Fresh(entry) {
		return false, nil
	}
	if err != nil {
		return false, storeFailure(err)
	}
	// Eviction takes a list before its files, so while it is there a recent check holds.
	checked, _ := v.checked.Get(key)
	lastMiss, _ := v.checked.Get(v.id)
	if checked.After(lastMiss) && time.Since(checked) < min(time.Minute, v.files.Limits.MaxAge/20) {
		return true, nil
	}
	started := time.Now()
	held, err := v.files.Held(ctx, key)
	if err != nil || len(held) == 0 || held[0] != name {
		return false, nil
	}
	files, err := v.files.List(ctx)
	if err != nil {
		return false, storeFailure(err)
	}
	for _, name := range held {
		if entry, ok := files[name]; !ok || !v.files.Fresh(entry) {
			return false, nil
		}
	}
	v.checked.Add(key, started, 1)
	return true, nil
}
