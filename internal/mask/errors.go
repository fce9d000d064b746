package mask

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/bergway/bergway/internal/model"
)

// corrupt reports a file that breaks its format. The errors of decoding libraries
// are never passed on, since they may quote what they read.
func corrupt(format string, args ...any) error {
	return model.Errorf(http.StatusInternalServerError, model.TypeInternal, "the file is corrupt: "+format, args...)
}

// cannotMask reports a sound file or job that no rewrite can serve.
func cannotMask(format string, args ...any) error {
	return model.Unsupported("the file cannot be masked: "+format, args...)
}

// inColumn names the column in an error that a caller may see.
func inColumn(name string, err error) error {
	if e, ok := errors.AsType[*model.Error](err); ok {
		named := *e
		named.Message = fmt.Sprintf("%s (column %q)", e.Message, name)
		return &named
	}
	return err
}

var errPanic = errors.New("the decoder panicked")

// survive is deferred by each goroutine that decodes, so that a check that is missing
// fails one file and not the process. A panic's text may hold data, and is dropped.
func survive(err *error) {
	if recover() != nil {
		*err = model.Errorf(http.StatusInternalServerError, model.TypeInternal, "the file could not be decoded").Because(errPanic)
	}
}
