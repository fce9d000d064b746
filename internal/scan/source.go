package scan

import (
	"context"
	"errors"
	"io/fs"
	"net/http"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// A Source gives the gateway's own, confined access to a table's files. It is asked
// again for each file, so that long work outlasts one set of credentials.
type Source func(context.Context) (*storage.Files, error)

// Read returns a whole file.
func (s Source) Read(ctx context.Context, location string) ([]byte, error) {
	files, err := s(ctx)
	if err != nil {
		return nil, Explain(err)
	}
	content, err := files.Read(ctx, location)
	return content, Explain(err)
}

// Open opens a file.
func (s Source) Open(ctx context.Context, location string) (storage.File, error) {
	files, err := s(ctx)
	if err != nil {
		return nil, Explain(err)
	}
	file, err := files.Open(ctx, location)
	return file, Explain(err)
}

// Explain turns a failure to read a table's file into an error whose message holds no path.
func Explain(err error) error {
	if _, explained := errors.AsType[*model.Error](err); explained || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	switch {
	case errors.Is(err, storage.ErrOutside):
		return model.Unsupported("a file of the table lies outside the table's location, where the gateway does not read").Because(err)
	case errors.Is(err, storage.ErrNoCredentials), errors.Is(err, fs.ErrPermission):
		return model.BadGateway("the gateway has no access to the table's storage; see the warehouse's storage.properties").Because(err)
	case errors.Is(err, fs.ErrNotExist):
		return model.Errorf(http.StatusInternalServerError, model.TypeInternal, "a file of the table is missing; the gateway's log names it").Because(err)
	}
	return model.BadGateway("a file of the table could not be read; the gateway's log has the cause").Because(err)
}

// Scope names a table for Reader.Scope.
func Scope(r model.Resource, t *model.Table) string {
	return r.String() + " " + t.UUID + " " + t.Location
}
