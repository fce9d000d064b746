package store

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"io"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// TouchEvery is how often the use of a file is recorded, and how often work that is
// still going on must call Touch.
const TouchEvery = 30 * time.Second

// A View holds the files of one table under one set of restrictions. Their names have
// the form KIND/FILE.
type View struct {
	store  *Store
	folder string
	Limits Limits
}

// View returns the view with an id, which is made of hex digits and dashes.
func (s *Store) View(table model.Resource, uuid, id string) *View {
	return &View{
		store: s, Limits: s.limits(table.Warehouse),
		folder: strings.Join([]string{version, warehouseTag(table.Warehouse), nameTag(table) + "-" + uuidTag(uuid), id, ""}, "/"),
	}
}

// Fresh reports whether a file will outlast a read that starts now. One that is close to
// MaxAge is still served, but nothing new is built on it.
func (v *View) Fresh(e Entry) bool {
	return time.Since(e.Modified) < v.Limits.MaxAge-min(longRead, v.Limits.MaxAge/4)
}

// Open opens a file. The error matches fs.ErrNotExist if there is none.
func (v *View) Open(ctx context.Context, name string) (io.ReadSeekCloser, Entry, error) {
	return v.store.backend.open(ctx, v.folder+name)
}

// Stat describes a file.
func (v *View) Stat(ctx context.Context, name string) (Entry, error) {
	return v.store.backend.stat(ctx, v.folder+name)
}

// Read returns a whole file.
func (v *View) Read(ctx context.Context, name string) ([]byte, error) {
	file, _, err := v.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}

// List describes every file, by name.
func (v *View) List(ctx context.Context) (map[string]Entry, error) {
	files := map[string]Entry{}
	for file, err := range v.store.backend.list(ctx, v.folder) {
		if err != nil {
			return nil, err
		}
		files[strings.TrimPrefix(file.path, v.folder)] = file.Entry
	}
	return files, nil
}

// Remove deletes a file, if it is there.
func (v *View) Remove(ctx context.Context, name string) error {
	return v.store.backend.remove(ctx, v.folder+name)
}

// Draft starts a file whose name is not yet known.
func (v *View) Draft() (Draft, error) {
	key := make([]byte, 16)
	_, _ = rand.Read(key) // never fails
	return v.store.backend.draft(v.folder + drafts + hex.EncodeToString(key))
}

// Publish gives a finished draft of some size its name.
func (v *View) Publish(ctx context.Context, d Draft, name string, size int64) error {
	// What is served must be whole after a power cut. Anything else is checked when it is read.
	served := strings.HasPrefix(name, "data/") || strings.HasPrefix(name, "metadata/")
	if err := d.publish(ctx, v.folder+name, served); err != nil {
		return err
	}
	v.store.mu.Lock()
	defer v.store.mu.Unlock()
	if v.store.stored != nil {
		v.store.stored[v.Limits.MaxSize] += size
	}
	return nil
}

// Write makes or replaces a file, all at once.
func (v *View) Write(ctx context.Context, name string, content []byte) error {
	d, err := v.Draft()
	if err != nil {
		return err
	}
	defer d.Discard()
	if _, err := d.Write(content); err != nil {
		return err
	}
	return v.Publish(ctx, d, name, int64(len(content)))
}

// Hold keeps the named files, and all that share their keys, for as long as the files
// with the given key stay. The named files need not exist yet.
func (v *View) Hold(ctx context.Context, key string, names []string) error {
	content, _ := json.Marshal(names) // strings always encode
	err := v.Write(ctx, holds+key, content)
	v.store.evicting.Lock()
	defer v.store.evicting.Unlock()
	v.store.newlyHeld[v.folder] = true
	return err
}

// Held returns the names that Hold was given.
func (v *View) Held(ctx context.Context, key string) (names []string, err error) {
	content, err := v.Read(ctx, holds+key)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(content, &names) != nil {
		return nil, nil // a damaged hold keeps nothing, so what it held is built again
	}
	return names, nil
}

// Release ends a hold.
func (v *View) Release(ctx context.Context, key string) error { return v.Remove(ctx, holds+key) }

// Touch records that the view is in use, and so are the files with any of the keys. A
// failure only makes eviction more likely.
func (v *View) Touch(ctx context.Context, keys ...string) {
	for _, key := range append(keys, viewKey) {
		if last, ok := v.store.touched.Get(v.folder + key); ok && time.Since(last) < TouchEvery {
			continue
		}
		v.store.touched.Add(v.folder+key, time.Now(), 1)
		_ = v.Write(ctx, marks+key, nil)
	}
}
