package local

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// Storage access is granted by folder, so no table's folder may hold another's. Every
// namespace, nested or not, gets a folder directly under the first root, and every table
// one directly under its namespace's. Both end in random letters, so that nobody can
// claim the folder of something that is yet to be made.

// slug returns the part of a name that is safe in any file system and object store.
func slug(name string) string {
	safe := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, strings.ToLower(name))
	return safe[:min(len(safe), 64)]
}

func randomFolder(name string) string { return slug(name) + "-" + strings.ToLower(rand.Text()[:12]) }

func catalogFolder(name string) string {
	if name != "" && slug(name) == name {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return slug(name) + "." + hex.EncodeToString(sum[:8])
}

// folderKey spells a location for comparison, erring toward equating two, since a disk
// may ignore case. It ends in a slash, so one folder holds another if it is its prefix.
func folderKey(location string) string {
	if clean, err := storage.Clean(location); err == nil {
		location = clean
	}
	return model.Fold(strings.TrimSuffix(location, "/")) + "/"
}

// checkLocation refuses a location that the catalog may not use.
func (c *Catalog) checkLocation(location string) error {
	if _, err := storage.Clean(location); err != nil {
		return model.BadRequest("%v", err)
	}
	if !slices.ContainsFunc(c.roots, func(root string) bool { return storage.Within(location, root) }) {
		return model.BadRequest("the location %s is outside this warehouse's own folder and its storage.roots", location)
	}
	return nil
}

// atOrBelow selects the folders that start with the key ?1. The byte after / is 0.
const atOrBelow = `folder >= ?1 AND folder < substr(?1, 1, length(?1) - 1) || '0'`

// checkFolder refuses a location for a table or view if it holds a root or a namespace.
func (c *Catalog) checkFolder(ctx context.Context, q querier, location string) error {
	if err := c.checkLocation(location); err != nil {
		return err
	}
	key := folderKey(location)
	held, err := column(ctx, q, `SELECT name FROM namespaces WHERE `+atOrBelow+` OR home = ?2 LIMIT 1`, key, path.Base(key))
	if err != nil {
		return err
	}
	if len(held) > 0 || strings.HasPrefix(folderKey(c.db.dir), key) ||
		slices.ContainsFunc(c.roots, func(root string) bool { return strings.HasPrefix(folderKey(root), key) }) {
		return model.BadRequest("the location %s is where other tables go: choose a folder below it", location)
	}
	return nil
}

// overlapping returns the folders that hold, equal or lie in location, of the tables and
// views of every catalog in the database, apart from the named one.
func (c *Catalog) overlapping(ctx context.Context, q querier, location string, except name) ([]string, error) {
	key := folderKey(location)
	var above []string
	for i := range len(key) - 1 {
		if key[i] == '/' {
			above = append(above, key[:i+1])
		}
	}
	return column(ctx, q, `SELECT folder FROM objects
		WHERE (`+atOrBelow+` OR folder IN (SELECT value FROM json_each(?2))) AND (catalog, namespace, name) != (?3, ?4, ?5)`,
		key, string(encode(above)), c.name, except.namespace(), except.Name)
}

// claimFolder refuses a location unless the named object would have it to itself.
func (c *Catalog) claimFolder(ctx context.Context, q querier, location string, n name) error {
	if err := c.checkFolder(ctx, q, location); err != nil {
		return err
	}
	others, err := c.overlapping(ctx, q, location, n)
	if err == nil && len(others) > 0 {
		return model.BadRequest("the location %s overlaps that of another table or view", location)
	}
	return err
}

// locate returns the location that a new table or view asks for, or else a new one.
func (c *Catalog) locate(ctx context.Context, n name, asked string) (string, error) {
	if asked != "" {
		return strings.TrimRight(asked, "/"), nil
	}
	parent, err := c.namespace(ctx, c.db.readers, n.Namespace)
	if err != nil {
		return "", err
	}
	return strings.TrimRight(c.shownProperties(parent)[locationProperty], "/") + "/" + randomFolder(n.Name), nil
}
