package local

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

const locationProperty = "location"

type namespace struct {
	properties map[string]string
	home       string
}

type namespaceBody struct {
	Namespace  []string          `json:"namespace"`
	Properties map[string]string `json:"properties"`
}

func (c *Catalog) namespace(ctx context.Context, q querier, levels []string) (ns namespace, err error) {
	var properties []byte
	err = q.QueryRowContext(ctx, `SELECT properties, home FROM namespaces WHERE catalog = ? AND name = ?`,
		c.name, joinLevels(levels)).Scan(&properties, &ns.home)
	if errors.Is(err, sql.ErrNoRows) {
		return ns, model.Errorf(http.StatusNotFound, model.TypeNoSuchNamespace, "Namespace does not exist: %s", strings.Join(levels, "."))
	}
	if err == nil {
		err = json.Unmarshal(properties, &ns.properties)
	}
	return ns, err
}

// shownProperties always include a location.
func (c *Catalog) shownProperties(ns namespace) map[string]string {
	shown := map[string]string{locationProperty: strings.TrimSuffix(c.roots[0], "/") + "/" + ns.home}
	maps.Copy(shown, ns.properties)
	return shown
}

// folder is the key of the location that the namespace was given, if any.
func (ns namespace) folder() string {
	if location, ok := ns.properties[locationProperty]; ok {
		return folderKey(location)
	}
	return ""
}

func (c *Catalog) checkNamespaceProperties(properties map[string]string) error {
	if location, ok := properties[locationProperty]; ok {
		return c.checkLocation(location)
	}
	return nil
}

func (c *Catalog) listNamespaces(ctx context.Context, call *model.Call) (*model.Reply, error) {
	if len(call.Namespace) > 0 {
		if _, err := c.namespace(ctx, c.db.readers, call.Namespace); err != nil {
			return nil, err
		}
	}
	names, next, err := c.page(ctx, call, `SELECT name FROM namespaces WHERE catalog = ? AND parent = ?`, c.name, joinLevels(call.Namespace))
	if err != nil {
		return nil, err
	}
	namespaces := make([][]string, len(names))
	for i, joined := range names {
		namespaces[i] = strings.Split(joined, model.LevelSeparator)
	}
	return listing("namespaces", namespaces, next)
}

func (c *Catalog) loadNamespace(ctx context.Context, call *model.Call) (*model.Reply, error) {
	ns, err := c.namespace(ctx, c.db.readers, call.Namespace)
	if err != nil {
		return nil, err
	}
	return replyWith(namespaceBody{call.Namespace, c.shownProperties(ns)})
}

func (c *Catalog) namespaceExists(ctx context.Context, call *model.Call) (*model.Reply, error) {
	_, err := c.namespace(ctx, c.db.readers, call.Namespace)
	return &model.Reply{}, err
}

func (c *Catalog) createNamespace(ctx context.Context, call *model.Call, ch *change) error {
	var request namespaceBody
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	if err := checkLevels(request.Namespace); err != nil {
		return err
	}
	dotted, parent := strings.Join(request.Namespace, "."), request.Namespace[:len(request.Namespace)-1]
	ns := namespace{properties: map[string]string{}, home: randomFolder(dotted)}
	maps.Copy(ns.properties, request.Properties)
	ch.body = namespaceBody{request.Namespace, c.shownProperties(ns)}
	ch.apply = func(tx *sql.Tx) error {
		if len(parent) > 0 {
			if _, err := c.namespace(ctx, tx, parent); err != nil {
				return err
			}
		}
		err := changeOneRow(ctx, tx, `INSERT INTO namespaces VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (catalog, name) DO NOTHING`,
			c.name, joinLevels(request.Namespace), joinLevels(parent), string(encode(ns.properties)), ns.home, ns.folder())
		if errors.Is(err, errStale) {
			return alreadyExists("Namespace already exists: %s", dotted)
		}
		return err
	}
	return c.checkNamespaceProperties(ns.properties)
}

func (c *Catalog) updateProperties(ctx context.Context, call *model.Call, ch *change) error {
	var request struct {
		Removals []string          `json:"removals"`
		Updates  map[string]string `json:"updates"`
	}
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	removals := slices.Compact(slices.Sorted(slices.Values(request.Removals)))
	for _, key := range removals {
		if _, ok := request.Updates[key]; ok {
			return unprocessable("Invalid namespace update, cannot simultaneously set and remove key: %s", key)
		}
	}
	ch.apply = func(tx *sql.Tx) error {
		ns, err := c.namespace(ctx, tx, call.Namespace)
		if err != nil {
			return err
		}
		removed, missing := []string{}, []string{}
		for _, key := range removals {
			if _, ok := ns.properties[key]; ok {
				removed = append(removed, key)
			} else {
				missing = append(missing, key)
			}
			delete(ns.properties, key)
		}
		maps.Copy(ns.properties, request.Updates)
		updated := append([]string{}, slices.Sorted(maps.Keys(request.Updates))...)
		ch.body = map[string][]string{"updated": updated, "removed": removed, "missing": missing}
		return changeOneRow(ctx, tx, `UPDATE namespaces SET properties = ?, folder = ? WHERE catalog = ? AND name = ?`,
			string(encode(ns.properties)), ns.folder(), c.name, joinLevels(call.Namespace))
	}
	return c.checkNamespaceProperties(request.Updates)
}

func (c *Catalog) dropNamespace(ctx context.Context, call *model.Call, ch *change) error {
	ch.apply = func(tx *sql.Tx) error {
		if _, err := c.namespace(ctx, tx, call.Namespace); err != nil {
			return err
		}
		err := changeOneRow(ctx, tx, `DELETE FROM namespaces WHERE catalog = ?1 AND name = ?2
			AND NOT EXISTS (SELECT 1 FROM namespaces WHERE catalog = ?1 AND parent = ?2)
			AND NOT EXISTS (SELECT 1 FROM objects WHERE catalog = ?1 AND namespace = ?2)`, c.name, joinLevels(call.Namespace))
		if errors.Is(err, errStale) {
			return model.Errorf(http.StatusConflict, "NamespaceNotEmptyException", "Namespace %s is not empty", strings.Join(call.Namespace, "."))
		}
		return err
	}
	return nil
}
