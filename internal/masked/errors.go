package masked

import (
	"errors"
	"net/http"
	"syscall"
	"time"

	"github.com/bergway/bergway/internal/masked/store"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
)

func cannotMask(format string, args ...any) *model.Error {
	return model.Unsupported("this table is restricted for you, and the gateway cannot mask it: "+format, args...)
}

// sourceFailure says which kind of file the rewriter's message is about.
func sourceFailure(kind string, err error) error {
	if e, ok := errors.AsType[*model.Error](err); ok {
		return model.Errorf(e.Status, e.Type, "a %s file of the table could not be masked: %s", kind, e.Message).Because(e.Cause)
	}
	return scan.Explain(err)
}

// errTooLarge is the cause of refusing a read that no eviction could make room for.
var errTooLarge = errors.New("it is larger than the store")

// storeFailure says what went wrong with the store, without saying where it is.
func storeFailure(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrFull):
		full := model.Unavailable("the store of masked files is full of files that are in use; try again later, or raise masked_files.max_size")
		full.RetryAfter = time.Minute
		return full
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		return model.Errorf(http.StatusInsufficientStorage, model.TypeInternal, "the disk that holds masked files is full").Because(err)
	}
	return model.Unavailable("the store of masked files cannot be used; the gateway's log has the cause").Because(err)
}
