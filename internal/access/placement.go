package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// Storage access follows a table's location. Whoever may choose locations freely can have
// any files vended to them, and the upstream, seeing only the gateway, cannot judge that.

// CheckNewName refuses a name that could widen a storage policy that it is pasted into,
// or lead out of the folder that is named after it.
func CheckNewName(name string) error {
	if i := strings.IndexAny(name, `*?'"$\`); i >= 0 {
		return model.BadRequest("the new name %q cannot hold %q", name, name[i])
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return model.BadRequest("the new name %q cannot have an empty or dotted part between slashes", name)
		}
	}
	return nil
}

// steersStorage reports whether a property of a table, view or namespace decides where
// files go, or how they are reached.
func steersStorage(key string) bool {
	key = strings.ToLower(strings.TrimSpace(key))
	for _, inherited := range []string{"table-default.", "table-override.", "view-default.", "view-override."} {
		key = strings.TrimPrefix(key, inherited)
	}
	switch strings.ReplaceAll(key, "_", "-") {
	case "location", "location-uri", "locationuri", "metadata-location", "previous-metadata-location", "default-base-location",
		"write.data.path", "write.metadata.path", "write.object-storage.path", "write.folder-storage.path",
		"write.location-provider.impl", "write.py-location-provider.impl":
		return true
	}
	return model.ConfiguresFileIO(key)
}

// checkProperties requires `manage` for setting a property that could sidestep policy.
func (s *Service) checkProperties(ctx context.Context, g *Grant, r model.Resource, before, after map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if old, ok := before[key]; ok && old == after[key] {
			continue
		}
		switch {
		case steersStorage(key):
			return s.requireManage(ctx, g, r, fmt.Sprintf("the property %q steers storage", key))
		case namesRunner(key, after[key]):
			return s.requireManage(ctx, g, r, fmt.Sprintf("the property %q makes a view run as another user "+
				"(in Trino, create it with SECURITY INVOKER)", key))
		}
	}
	return nil
}

// AuthorizeNamespace decides on creating a namespace or changing its properties.
func (s *Service) AuthorizeNamespace(ctx context.Context, caller *model.Caller, privilege model.Privilege, r model.Resource, set map[string]string, removed []string) (*Grant, error) {
	grant, err := s.Permit(ctx, caller, privilege, r)
	if err != nil {
		return grant, err
	}
	changed := map[string]string{}
	maps.Copy(changed, set)
	for _, key := range removed {
		changed[key] = ""
	}
	return grant, s.checkProperties(ctx, grant, r, nil, changed)
}

// homes returns the folders in which the tables of r's namespace belong, the preferred one first.
func (s *Service) homes(ctx context.Context, target *Target, r model.Resource) ([]string, error) {
	body, err := s.Document(ctx, model.LoadNamespaceMetadata, r.Parent())
	if err != nil && !Missing(err) { // the catalog may make namespaces as it needs them
		return nil, err
	}
	var namespace struct {
		Properties map[string]string `json:"properties"`
	}
	if err == nil {
		if err := json.Unmarshal(body, &namespace); err != nil {
			return nil, unreadable(target, err)
		}
	}
	var homes []string
	for _, home := range append([]string{namespace.Properties["location"]}, target.Warehouse.Storage.Roots...) {
		if _, err := storage.Clean(home); err == nil {
			homes = append(homes, strings.TrimRight(home, "/"))
		}
	}
	return homes, nil
}

// NewLocation returns a folder that no other table has had, or "" to let the catalog choose.
func (s *Service) NewLocation(ctx context.Context, target *Target, r model.Resource) (string, error) {
	traits, err := target.Traits(ctx)
	if err != nil || traits.ChoosesLocations {
		return "", err
	}
	homes, err := s.homes(ctx, target, r)
	if err != nil || len(homes) == 0 {
		return "", err
	}
	const maxStem = 64
	stem := strings.Map(func(c rune) rune {
		if c == '-' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			return c
		}
		return '_'
	}, r.Name)
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	return homes[0] + "/" + stem[:min(len(stem), maxStem)] + "-" + hex.EncodeToString(random[:]), nil
}

// checkLocation requires `manage` unless location is an unused folder directly inside the
// namespace's location or a root.
func (s *Service) checkLocation(ctx context.Context, g *Grant, target *Target, r model.Resource, location string) error {
	if decision, err := s.Decide(ctx, g.Caller, model.Manage, r, nil); err != nil {
		return err
	} else if decision.Allowed {
		return s.requireManage(ctx, g, r, "")
	}
	homes, err := s.homes(ctx, target, r)
	if err != nil {
		return err
	}
	clean, err := storage.Clean(location)
	if err != nil {
		return s.requireManage(ctx, g, r, fmt.Sprintf("the location %q could be read in more than one way", location))
	}
	slash := strings.LastIndexByte(clean, '/')
	parent, leaf := clean[:slash], clean[slash+1:]
	if CheckNewName(leaf) != nil || !slices.ContainsFunc(homes, func(home string) bool { return sameLocation(home, parent) }) {
		return s.requireManage(ctx, g, r, fmt.Sprintf(
			"the location %q is not a plain folder directly inside the namespace's location or one of storage.roots", location))
	}
	used, err := s.namesNamespace(ctx, r, leaf)
	if err == nil && !used {
		used = s.stagedByAnother(ctx, target, g.Caller, r, clean)
	}
	if err == nil && !used {
		used, err = s.inUse(ctx, target, clean)
	}
	if err != nil || !used {
		return err
	}
	return s.requireManage(ctx, g, r, fmt.Sprintf("the location %q is in use", location))
}

// namesNamespace reports whether a folder of this name is where a catalog would put a
// namespace's tables, though it may be empty yet.
func (s *Service) namesNamespace(ctx context.Context, r model.Resource, folder string) (bool, error) {
	folder = model.Fold(strings.TrimSuffix(folder, ".db"))
	for _, parent := range []model.Resource{{Warehouse: r.Warehouse}, r.Parent()} {
		names, err := s.Names(ctx, model.ListNamespaces, parent)
		if err != nil && !LacksFeature(err) && !Missing(err) {
			return false, err
		}
		if slices.ContainsFunc(names, func(name string) bool { return model.Fold(name) == folder }) {
			return true, nil
		}
	}
	return false, nil
}

var errInUse = errors.New("the location is in use")

// inUse looks for files in the folder if the gateway can, which finds a dropped table's
// too. Otherwise it looks through the warehouse for a table that overlaps it.
func (s *Service) inUse(ctx context.Context, target *Target, folder string) (bool, error) {
	files, err := s.ownFiles(ctx, target, folder)
	if err != nil {
		return false, err
	}
	if files != nil {
		for _, err := range files.List(ctx, folder) {
			if err != nil {
				return false, unsure(folder, err)
			}
			return true, nil
		}
		return false, nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLoads)
	walkErr := s.Walk(ctx, model.Resource{Warehouse: target.Warehouse.Name}, func(kind model.Kind, other model.Resource) error {
		group.Go(func() error {
			target, err := s.Target(other)
			if err != nil {
				return err
			}
			result, err := s.fetch(ctx, target, kind, other, false)
			switch {
			case Missing(err):
				return nil
			case err == nil && (storage.Within(folder, result.Table.Location) || storage.Within(result.Table.Location, folder)):
				return errInUse
			}
			return err
		})
		return ctx.Err()
	})
	if err := cmp.Or(group.Wait(), walkErr); errors.Is(err, errInUse) {
		return true, nil
	} else if err != nil {
		return false, unsure(folder, err)
	}
	return false, nil
}

// unsure keeps its cause to the log, since that is about tables which the caller may not see.
func unsure(folder string, cause error) error {
	return model.Unavailable("the gateway cannot tell whether the location %q is in use", folder).Because(cause)
}

func sameLocation(a, b string) bool { return canonical(a) == canonical(b) }

func canonical(location string) string {
	if clean, err := storage.Clean(location); err == nil {
		return clean
	}
	return location
}
