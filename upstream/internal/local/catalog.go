package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// A Catalog is one warehouse's namespaces, tables and views.
type Catalog struct {
	db    *DB
	name  string
	files *storage.Files
	// roots are the only folders that hold its files. New namespaces go in the first.
	roots    []string
	handlers map[model.Operation]handler
	traits   *model.Traits
}

type handler func(context.Context, *model.Call) (*model.Reply, error)

// Catalog returns the catalog of that name, which is empty until something is made in it.
// Its files lie under the storage's roots, or in a folder of its own beside the database.
func (db *DB) Catalog(name string, settings config.Storage) (*Catalog, error) {
	c := &Catalog{db: db, name: name}
	own := filepath.Join(db.dir, "files", catalogFolder(name))
	c.traits = &model.Traits{Operations: map[model.Operation]bool{}, IdempotencyLifetime: keyLifetimeISO}
	for _, root := range append(append([]string{}, settings.Roots...), own) {
		root, err := storage.Clean(root)
		if err != nil {
			return nil, fmt.Errorf("local catalog %s: %w", name, err)
		}
		c.roots = append(c.roots, root)
		if _, onDisk := storage.LocalPath(root); onDisk {
			c.traits.LocalRoots = append(c.traits.LocalRoots, root)
		}
	}
	var err error
	c.files, err = storage.Open(context.Background(), storage.Options{Properties: settings.Properties.Reveal(), Roots: c.roots, Local: true})
	if err != nil {
		return nil, fmt.Errorf("local catalog %s: %w", name, err)
	}
	c.handlers = c.routes()
	for op := range c.handlers {
		c.traits.Operations[op] = true
	}
	return c, nil
}

func (c *Catalog) routes() map[model.Operation]handler {
	table, view := objects{c, model.KindTable}, objects{c, model.KindView}
	return map[model.Operation]handler{
		model.ListNamespaces:        c.listNamespaces,
		model.LoadNamespaceMetadata: c.loadNamespace,
		model.NamespaceExists:       c.namespaceExists,
		model.CreateNamespace:       c.changing(c.createNamespace),
		model.UpdateProperties:      c.changing(c.updateProperties),
		model.DropNamespace:         c.changing(c.dropNamespace),

		model.ListTables:        table.list,
		model.LoadTable:         table.load,
		model.TableExists:       table.exists,
		model.ReportMetrics:     table.exists, // a report is accepted and not kept
		model.CreateTable:       c.changing(table.createTable),
		model.UpdateTable:       c.changing(table.updateTable),
		model.CommitTransaction: c.changing(table.commitTransaction),
		model.RegisterTable:     c.changing(table.register),
		model.UnregisterTable:   c.changing(table.unregister),
		model.RenameTable:       c.changing(table.rename),
		model.DropTable:         c.changing(table.drop),

		model.ListViews:    view.list,
		model.LoadView:     view.load,
		model.ViewExists:   view.exists,
		model.CreateView:   c.changing(view.createView),
		model.ReplaceView:  c.changing(view.replaceView),
		model.RegisterView: c.changing(view.register),
		model.RenameView:   c.changing(view.rename),
		model.DropView:     c.changing(view.drop),
	}
}

// Traits describes the catalog.
func (c *Catalog) Traits(context.Context) (*model.Traits, error) { return c.traits, nil }

// Do runs one operation. Every error is a *model.Error, and a change that fails with
// anything but a 500 has not been applied.
func (c *Catalog) Do(ctx context.Context, call *model.Call) (*model.Reply, error) {
	handle, ok := c.handlers[call.Op]
	if !ok {
		return nil, model.Unsupported("the local catalog does not support %s", call.Op)
	}
	reply, err := handle(ctx, call)
	if err == nil {
		return reply, nil
	}
	if e, ok := errors.AsType[*model.Error](err); ok {
		return nil, e
	}
	return nil, model.Unavailable("the local catalog's database is busy or cannot be used; nothing was changed").Because(err)
}

func decode(body []byte, request any) error {
	return guarded(func() error {
		if err := json.Unmarshal(body, request); err != nil {
			return model.BadRequest("the request's body is not valid: %v", err)
		}
		return nil
	})
}

// guarded runs code that hands a request's content to iceberg-go, which panics on some
// malformed schemas. Whatever goes wrong there is the request's fault.
func guarded(do func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = model.BadRequest("the request does not describe valid metadata: %v", cause)
		}
	}()
	if err = do(); err != nil {
		if _, ok := errors.AsType[*model.Error](err); !ok {
			return model.BadRequest("%v", err)
		}
	}
	return err
}

func replyWith(body any) (*model.Reply, error) {
	encoded, err := json.Marshal(body)
	return &model.Reply{Body: encoded}, err
}
