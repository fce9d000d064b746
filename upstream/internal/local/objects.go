package local

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/http"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// objects are a catalog's tables, or its views. The two share their names.
// The messages of errors are Iceberg Java's, because clients match on them.
type objects struct {
	*Catalog
	kind model.Kind
}

// A pointer is what the database holds of a table or view. Its kind is empty if there is none.
type pointer struct {
	kind             model.Kind
	metadataLocation string
	folder           string
}

func noun(kind model.Kind) string {
	if kind == model.KindView {
		return "View"
	}
	return "Table"
}

func (c *Catalog) lookUp(ctx context.Context, q querier, n name) (p pointer, err error) {
	err = q.QueryRowContext(ctx, `SELECT kind, metadata_location, folder FROM objects WHERE catalog = ? AND namespace = ? AND name = ?`,
		c.name, n.namespace(), n.Name).Scan(&p.kind, &p.metadataLocation, &p.folder)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return p, err
}

func (o objects) find(ctx context.Context, q querier, n name) (pointer, error) {
	p, err := o.lookUp(ctx, q, n)
	if err == nil && p.kind != o.kind {
		err = model.NoSuch(o.kind, model.Resource{Namespace: n.Namespace, Name: n.Name})
	}
	return p, err
}

// vacant refuses a name that a new object cannot have.
func (o objects) vacant(ctx context.Context, q querier, n name) error {
	if err := n.check(); err != nil {
		return err
	}
	if _, err := o.namespace(ctx, q, n.Namespace); err != nil {
		return err
	}
	switch p, err := o.lookUp(ctx, q, n); {
	case err != nil || p.kind == "":
		return err
	case p.kind == o.kind:
		return alreadyExists("%s already exists: %s", noun(p.kind), n)
	default:
		return alreadyExists("%s with same name already exists: %s", noun(p.kind), n)
	}
}

// current reads the metadata that the name points at.
func (o objects) current(ctx context.Context, n name) (*metadataFile, error) {
	missing := ""
	for {
		p, err := o.find(ctx, o.db.readers, n)
		if err != nil {
			return nil, err
		}
		if p.metadataLocation == missing {
			return nil, model.Errorf(http.StatusNotFound, model.TypeNotFound, "Failed to open input stream for file: %s", missing)
		}
		file, err := o.readMetadata(ctx, p.metadataLocation)
		if !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
		missing = p.metadataLocation // a commit or a purge may have removed it just now
	}
}

// A swap points a name at new metadata.
type swap struct {
	name name
	// from is the metadata location that the swap was planned on, and empty for a new name.
	from string
	to   *metadataFile
	// location is the table's or view's own, and moved says that it must be checked.
	location string
	moved    bool
}

func (o objects) swap(ctx context.Context, tx *sql.Tx, s swap) error {
	var err error
	if s.from == "" {
		if _, err := o.namespace(ctx, tx, s.name.Namespace); err != nil {
			return err
		}
		err = changeOneRow(ctx, tx, `INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
			o.name, s.name.namespace(), s.name.Name, string(o.kind), s.to.location, folderKey(s.location))
	} else {
		err = changeOneRow(ctx, tx, `UPDATE objects SET metadata_location = ?, folder = ?
			WHERE catalog = ? AND namespace = ? AND name = ? AND metadata_location = ?`,
			s.to.location, folderKey(s.location), o.name, s.name.namespace(), s.name.Name, s.from)
	}
	if err == nil && s.moved {
		err = o.claimFolder(ctx, tx, s.location, s.name)
	}
	return err
}

// planSwap makes one swap the whole of a change.
func (o objects) planSwap(ctx context.Context, ch *change, s swap) {
	ch.metadata = s.to
	ch.apply = func(tx *sql.Tx) error { return o.swap(ctx, tx, s) }
}

func (o objects) list(ctx context.Context, call *model.Call) (*model.Reply, error) {
	if _, err := o.namespace(ctx, o.db.readers, call.Namespace); err != nil {
		return nil, err
	}
	names, next, err := o.page(ctx, call, `SELECT name FROM objects WHERE catalog = ? AND namespace = ? AND kind = ?`,
		o.name, joinLevels(call.Namespace), string(o.kind))
	if err != nil {
		return nil, err
	}
	identifiers := make([]name, len(names))
	for i := range names {
		identifiers[i] = name{call.Namespace, names[i]}
	}
	return listing("identifiers", identifiers, next)
}

func (o objects) exists(ctx context.Context, call *model.Call) (*model.Reply, error) {
	_, err := o.find(ctx, o.db.readers, pathName(call))
	return &model.Reply{}, err
}

func (o objects) load(ctx context.Context, call *model.Call) (*model.Reply, error) {
	mode := strings.ToLower(call.Query.Get("snapshots"))
	if mode == "" || o.kind == model.KindView {
		mode = allSnapshots
	}
	if mode != allSnapshots && mode != referencedSnapshots {
		return nil, model.BadRequest("snapshots must be all or refs")
	}
	if call.IfNoneMatch != "" {
		p, err := o.find(ctx, o.db.readers, pathName(call))
		if err != nil {
			return nil, err
		}
		if tag := entityTag(p.metadataLocation, mode); tag == call.IfNoneMatch {
			if _, err := o.files.Stat(ctx, p.metadataLocation); err == nil {
				return &model.Reply{ETag: tag, NotModified: true}, nil
			}
		}
	}
	file, err := o.current(ctx, pathName(call))
	if err == nil && mode == referencedSnapshots {
		file, err = file.withoutHistory()
	}
	if err != nil {
		return nil, err
	}
	return file.reply(mode), nil
}

func (o objects) rename(ctx context.Context, call *model.Call, ch *change) error {
	var request struct {
		Source      name `json:"source"`
		Destination name `json:"destination"`
	}
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	from, to := request.Source, request.Destination
	ch.apply = func(tx *sql.Tx) error {
		if _, err := o.find(ctx, tx, from); err != nil || from.agrees(&to) == nil {
			return err
		}
		if _, err := o.namespace(ctx, tx, to.Namespace); err != nil {
			return err
		}
		taken, err := o.lookUp(ctx, tx, to)
		if err != nil {
			return err
		}
		if taken.kind != "" {
			return alreadyExists("Cannot rename %s to %s. %s already exists", from, to, noun(taken.kind))
		}
		return changeOneRow(ctx, tx, `UPDATE objects SET namespace = ?, name = ? WHERE catalog = ? AND namespace = ? AND name = ?`,
			to.namespace(), to.Name, o.name, from.namespace(), from.Name)
	}
	if err := from.check(); err != nil {
		return err
	}
	return to.check()
}

func (o objects) register(ctx context.Context, call *model.Call, ch *change) error {
	var request struct {
		Name             string `json:"name"`
		MetadataLocation string `json:"metadata-location"`
		Overwrite        bool   `json:"overwrite"`
	}
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	s := swap{name: name{call.Namespace, request.Name}}
	if p, err := o.find(ctx, o.db.readers, s.name); err == nil && request.Overwrite {
		s.from = p.metadataLocation
	} else if err := o.vacant(ctx, o.db.readers, s.name); err != nil {
		return err
	}
	err := o.checkLocation(request.MetadataLocation)
	if err == nil {
		s.to, err = o.readMetadata(ctx, request.MetadataLocation)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return model.BadRequest("there is no metadata file at %s", request.MetadataLocation)
	case errors.Is(err, errNotMetadata):
		return model.BadRequest("%s is not a metadata file", request.MetadataLocation)
	case err != nil:
		return err
	}
	if s.location, err = validate(o.kind, s.to.content); err != nil {
		return model.BadRequest("%s does not hold a %s's metadata: %v", request.MetadataLocation, o.kind, err)
	}
	// The folder may be shared, since a table can be registered under a second name.
	o.planSwap(ctx, ch, s)
	return o.checkFolder(ctx, o.db.readers, s.location)
}

// planRemoval forgets a name, provided that it still points at metadataLocation.
func (o objects) planRemoval(ctx context.Context, ch *change, n name, metadataLocation string) {
	ch.apply = func(tx *sql.Tx) error {
		return changeOneRow(ctx, tx, `DELETE FROM objects WHERE catalog = ? AND namespace = ? AND name = ? AND metadata_location = ?`,
			o.name, n.namespace(), n.Name, metadataLocation)
	}
}

func (o objects) unregister(ctx context.Context, call *model.Call, ch *change) (err error) {
	if ch.metadata, err = o.current(ctx, pathName(call)); err == nil {
		o.planRemoval(ctx, ch, pathName(call), ch.metadata.location)
	}
	return err
}

func purgeRequested(call *model.Call) bool {
	return strings.EqualFold(call.Query.Get("purgeRequested"), "true")
}

// drop needs no metadata file, so that a table whose files are gone can be dropped.
func (o objects) drop(ctx context.Context, call *model.Call, ch *change) error {
	p, err := o.find(ctx, o.db.readers, pathName(call))
	if err != nil {
		return err
	}
	o.planRemoval(ctx, ch, pathName(call), p.metadataLocation)
	if o.kind == model.KindTable && purgeRequested(call) {
		ch.finish = func() error {
			if err := o.purge(ctx, p.metadataLocation); err != nil {
				return model.Errorf(http.StatusInternalServerError, model.TypeInternal,
					"the table was dropped, but not all of its files could be deleted; the gateway's log has the cause").Because(err)
			}
			return nil
		}
	}
	return nil
}
