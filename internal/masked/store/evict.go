package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// What is in use was asked for within idle, or within longRead if its view is still
// being read: a query reads a manifest list once, and then only the files in it.
const (
	idle     = 4 * TouchEvery
	longRead = time.Hour
)

// ErrFull reports that the files in use leave no room.
var ErrFull = errors.New("the store is full of files that are in use")

// A shelf is what a listing shows of one view.
type shelf struct {
	View
	current          bool // of this version of the store
	nameTag, uuidTag string
	units            map[string]*unit
}

// A unit is the files of a view that share a key.
type unit struct {
	shelf   *shelf
	key     string
	files   map[string]Entry
	lastUse time.Time
	// needs are the units that this one holds, and holders counts those that hold it.
	needs   []*unit
	holders int
}

func (u *unit) isHold() bool {
	_, ok := u.files[holds+u.key]
	return ok
}

// abandoned reports a draft whose writer died, or the hold of a plan or a build that has ended.
func (u *unit) abandoned() bool {
	for name := range u.files {
		if !strings.HasPrefix(name, drafts) && name != holds+u.key && name != marks+u.key {
			return false
		}
	}
	return time.Since(u.lastUse) > longRead
}

func (u *unit) inUse() bool {
	view := u.shelf.units[viewKey]
	return time.Since(u.lastUse) < idle || view != nil && time.Since(view.lastUse) < idle && time.Since(u.lastUse) < longRead
}

func (s *Store) survey(ctx context.Context) ([]*shelf, error) {
	shelves := map[string]*shelf{}
	for file, err := range s.backend.list(ctx, "") {
		if err != nil {
			return nil, err
		}
		parts := pathPattern.FindStringSubmatch(file.path)
		if parts == nil {
			continue
		}
		sh := shelves[parts[1]]
		if sh == nil {
			warehouse, _ := hex.DecodeString(parts[3])
			sh = &shelf{
				View:    View{store: s, folder: parts[1] + "/", Limits: s.limits(string(warehouse))},
				current: parts[2] == version, nameTag: parts[4], uuidTag: parts[5], units: map[string]*unit{},
			}
			shelves[parts[1]] = sh
		}
		name := parts[6]
		key := keyPattern.FindString(name)
		if sh.units[key] == nil {
			sh.units[key] = &unit{shelf: sh, key: key, files: map[string]Entry{}}
		}
		u := sh.units[key]
		if u.files[name] = file.Entry; file.Modified.After(u.lastUse) {
			u.lastUse = file.Modified
		}
	}
	return slices.Collect(maps.Values(shelves)), nil
}

// link reads the holds of a view.
func (sh *shelf) link(ctx context.Context) error {
	for _, u := range sh.units {
		u.needs, u.holders = nil, 0
	}
	for _, u := range sh.units {
		if !sh.current || !u.isHold() {
			continue
		}
		names, err := sh.Held(ctx, u.key)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, name := range names {
			if needed := sh.units[keyPattern.FindString(name)]; needed != nil && needed != u {
				u.needs = append(u.needs, needed)
				needed.holders++
			}
		}
	}
	return nil
}

// Removed counts the files that were taken out of the store.
type Removed struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

// remove deletes those of a unit's files that match, and counts them.
func (u *unit) remove(ctx context.Context, count *Removed, match func(name string, e Entry) bool) error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.files))) { // a list and a record before a hold and data
		if e := u.files[name]; match(name, e) {
			if err := u.shelf.Remove(ctx, name); err != nil {
				return err
			}
			delete(u.files, name)
			count.Files, count.Bytes = count.Files+1, count.Bytes+e.Size
		}
	}
	return nil
}

func everything(string, Entry) bool { return true }

// removeAll deletes the files that match. A manifest list goes before the files in it.
func (sh *shelf) removeAll(ctx context.Context, count *Removed, match func(name string, e Entry) bool) error {
	doomed := func(u *unit) bool {
		for name, e := range u.files {
			if match(name, e) {
				return true
			}
		}
		return false
	}
	units := slices.Collect(maps.Values(sh.units))
	if !slices.ContainsFunc(units, doomed) {
		return nil
	}
	if err := sh.link(ctx); err != nil {
		return err
	}
	for _, u := range units {
		if slices.ContainsFunc(u.needs, doomed) {
			served := func(name string, _ Entry) bool { return name != holds+u.key && name != marks+u.key }
			if err := u.remove(ctx, count, served); err != nil {
				return err
			}
		}
	}
	for _, u := range units {
		if err := u.remove(ctx, count, match); err != nil {
			return err
		}
	}
	return nil
}

// Sweep removes what is too old, and then the least recently used until the rest fits.
func (s *Store) Sweep(ctx context.Context) error {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	s.evicting.Lock()
	clear(s.newlyHeld)
	s.evicting.Unlock()
	shelves, err := s.survey(ctx)
	if err != nil {
		return err
	}
	stored, sharing := map[int64]int64{}, map[int64][]*shelf{}
	for _, sh := range shelves {
		err := sh.removeAll(ctx, &Removed{}, func(name string, e Entry) bool {
			return time.Since(e.Modified) >= sh.Limits.MaxAge || sh.units[keyPattern.FindString(name)].abandoned()
		})
		if err != nil {
			return err
		}
		sharing[sh.Limits.MaxSize] = append(sharing[sh.Limits.MaxSize], sh)
		for _, u := range sh.units {
			for name, e := range u.files {
				if !strings.HasPrefix(name, drafts) || time.Since(e.Modified) > idle { // else it is reserved
					stored[sh.Limits.MaxSize] += e.Size
				}
			}
		}
	}
	for size, group := range sharing {
		s.mu.Lock()
		excess := stored[size] + s.reserved[size] - size
		s.mu.Unlock()
		freed, err := s.evict(ctx, group, excess)
		if err != nil {
			return err
		}
		stored[size] -= freed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored = stored
	return nil
}

// evict frees excess bytes, or as many as it can without touching what is in use.
func (s *Store) evict(ctx context.Context, shelves []*shelf, excess int64) (freed int64, err error) {
	if excess <= 0 {
		return 0, nil
	}
	s.evicting.Lock()
	defer s.evicting.Unlock()
	var candidates []*unit
	for _, sh := range shelves {
		if s.newlyHeld[sh.folder] {
			continue
		}
		if err := sh.link(ctx); err != nil {
			return 0, err
		}
		for _, u := range sh.units {
			if u.holders == 0 && !u.inUse() {
				candidates = append(candidates, u)
			}
		}
	}
	slices.SortFunc(candidates, func(a, b *unit) int { return cmp.Or(a.lastUse.Compare(b.lastUse), cmp.Compare(a.key, b.key)) })
	var count Removed
	for _, u := range candidates {
		if count.Bytes >= excess {
			break
		}
		if err := u.remove(ctx, &count, everything); err != nil {
			return 0, err
		}
		for _, needed := range u.needs {
			if needed.holders--; needed.holders == 0 {
				if err := needed.remove(ctx, &count, everything); err != nil {
					return 0, err
				}
			}
		}
	}
	return count.Bytes, nil
}

// Reserve makes room for bytes that are about to be written. Give each of them back
// with Unreserve, once it is written or will not be.
func (v *View) Reserve(ctx context.Context, bytes int64) error {
	s, size := v.store, v.Limits.MaxSize
	fits := func(more int64) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reserved[size] += more
		return s.stored != nil && s.stored[size]+s.reserved[size] <= size
	}
	if fits(bytes) || bytes == 0 {
		return nil
	}
	err := s.Sweep(ctx)
	if err == nil && !fits(0) {
		err = ErrFull
	}
	if err != nil {
		v.Unreserve(bytes)
	}
	return err
}

// Unreserve gives back room that Reserve made.
func (v *View) Unreserve(bytes int64) {
	v.store.mu.Lock()
	defer v.store.mu.Unlock()
	v.store.reserved[v.Limits.MaxSize] -= bytes
}

// Purge removes every file of a table, in use or not: all that were kept under its name,
// and all that the same tables have under other names. uuid may be empty. A zero table
// stands for all tables.
func (s *Store) Purge(ctx context.Context, table model.Resource, uuid string) (Removed, error) {
	var count Removed
	shelves, err := s.survey(ctx)
	if err != nil {
		return count, err
	}
	name, uuids := nameTag(table), map[string]bool{uuidTag(uuid): true}
	for _, sh := range shelves {
		if sh.nameTag == name {
			uuids[sh.uuidTag] = true
		}
	}
	delete(uuids, uuidTag(""))
	for _, sh := range shelves {
		if table.Name == "" || sh.nameTag == name || uuids[sh.uuidTag] {
			if err := sh.removeAll(ctx, &count, everything); err != nil {
				return count, err
			}
		}
	}
	return count, nil
}
