// Package local is the catalog that is built into the gateway: names and metadata
// pointers in SQLite, and metadata files in storage.
//
// A change first writes and syncs its metadata files, under new names. One SQLite
// transaction then swaps the pointers, if none has moved meanwhile. A crash can
// therefore leave an unused file, but never a pointer to a missing one.
package local

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
	sqlitecodes "modernc.org/sqlite/lib"

	"github.com/bergway/bergway/internal/model"
)

const (
	databaseFile  = "catalog.db"
	schemaVersion = 1
	busyTimeout   = 20 * time.Second
)

// A namespace's levels are joined by model.LevelSeparator. A folder is a location as
// folderKey spells it.
const createSchema = `
CREATE TABLE namespaces (
	catalog    TEXT NOT NULL,
	name       TEXT NOT NULL,
	parent     TEXT NOT NULL,
	properties TEXT NOT NULL,
	home       TEXT NOT NULL UNIQUE, -- the name of its default folder
	folder     TEXT NOT NULL,        -- from its location property, if it has one
	PRIMARY KEY (catalog, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX namespaces_by_parent ON namespaces (catalog, parent, name);
CREATE INDEX namespaces_by_folder ON namespaces (folder);

CREATE TABLE objects (
	catalog           TEXT NOT NULL,
	namespace         TEXT NOT NULL,
	name              TEXT NOT NULL,
	kind              TEXT NOT NULL CHECK (kind IN ('table', 'view')),
	metadata_location TEXT NOT NULL,
	folder            TEXT NOT NULL,
	PRIMARY KEY (catalog, namespace, name),
	FOREIGN KEY (catalog, namespace) REFERENCES namespaces (catalog, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX objects_by_folder ON objects (folder);
CREATE INDEX objects_by_metadata ON objects (metadata_location);

CREATE TABLE outcomes (
	catalog         TEXT NOT NULL,
	idempotency_key TEXT NOT NULL,
	outcome         TEXT NOT NULL,
	expires         INTEGER NOT NULL,
	PRIMARY KEY (catalog, idempotency_key)
) STRICT, WITHOUT ROWID;
CREATE INDEX outcomes_by_expiry ON outcomes (expires);
`

// A DB holds the catalogs of one local upstream. Several processes may share its folder,
// which must be on a local disk.
type DB struct {
	dir     string
	readers *sql.DB
	writer  *sql.DB
}

// Open opens the database in dir, and makes it if there is none.
func Open(dir string) (*DB, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o750)
	}
	if err != nil {
		return nil, fmt.Errorf("make the local catalog's folder: %w", err)
	}
	path := filepath.Join(dir, databaseFile)
	db := &DB{dir: dir}
	if db.writer, err = connect(path, 1); err != nil {
		return nil, err
	}
	if db.readers, err = connect(path, 4); err != nil {
		return nil, errors.Join(err, db.writer.Close())
	}
	// The switch to WAL does not wait for a lock, so processes that start together retry.
	for deadline := time.Now().Add(busyTimeout); ; time.Sleep(10 * time.Millisecond) {
		if err = db.prepare(); !isBusy(err) || time.Now().After(deadline) {
			break
		}
	}
	if err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open the local catalog %s: %w", path, err)
	}
	return db, nil
}

func connect(path string, connections int) (*sql.DB, error) {
	settings := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {fmt.Sprintf("busy_timeout(%d)", busyTimeout.Milliseconds()), "synchronous(full)", "fullfsync(on)", "foreign_keys(on)"},
	}
	pool, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: settings.Encode()}).String())
	if err != nil {
		return nil, fmt.Errorf("open the local catalog %s: %w", path, err)
	}
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	return pool, nil
}

func isBusy(err error) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && e.Code()&0xff == sqlitecodes.SQLITE_BUSY
}

func (db *DB) prepare() error {
	ctx := context.Background()
	if version, err := readVersion(ctx, db.writer); err != nil || version == schemaVersion {
		return err
	}
	if _, err := db.writer.ExecContext(ctx, "PRAGMA journal_mode = WAL"); err != nil {
		return err
	}
	return db.write(ctx, func(tx *sql.Tx) error {
		if version, err := readVersion(ctx, tx); err != nil || version == schemaVersion {
			return err
		}
		_, err := tx.ExecContext(ctx, createSchema+fmt.Sprintf("PRAGMA user_version = %d", schemaVersion))
		return err
	})
}

func readVersion(ctx context.Context, q querier) (version int, err error) {
	err = q.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version)
	if err == nil && version > schemaVersion {
		err = fmt.Errorf("it has schema version %d, but this Bergway reads only up to version %d: run a newer Bergway", version, schemaVersion)
	}
	return version, err
}

// Close closes the database.
func (db *DB) Close() error { return errors.Join(db.readers.Close(), db.writer.Close()) }

// A querier is a pool of connections or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// write runs do in a transaction that holds the write lock from its start. Only an error
// for which isUnknown is true leaves open whether the transaction took effect.
func (db *DB) write(ctx context.Context, do func(*sql.Tx) error) error {
	conn, err := db.writer.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	tx, err := conn.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := do(tx); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return model.OutcomeUnknown("the catalog's database failed while it stored the change").Because(err)
	}
	return nil
}

func isUnknown(err error) bool {
	e, ok := errors.AsType[*model.Error](err)
	return ok && e.Type == model.TypeCommitStateUnknown
}

// column returns the one text column of a query's rows.
func column(ctx context.Context, q querier, query string, args ...any) ([]string, error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var values []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}
