package model

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Error types that clients act on.
const (
	TypeBadRequest         = "BadRequestException"
	TypeNotAuthorized      = "NotAuthorizedException"
	TypeForbidden          = "ForbiddenException"
	TypeNotFound           = "NotFoundException"
	TypeNoSuchWarehouse    = "NoSuchWarehouseException"
	TypeNoSuchNamespace    = "NoSuchNamespaceException"
	TypeNoSuchTable        = "NoSuchTableException"
	TypeNoSuchView         = "NoSuchViewException"
	TypeNoSuchFunction     = "NoSuchFunctionException"
	TypeUnsupported        = "UnsupportedOperationException"
	TypeAlreadyExists      = "AlreadyExistsException"
	TypeCommitFailed       = "CommitFailedException"
	TypeCommitStateUnknown = "CommitStateUnknownException"
	TypeTooManyRequests    = "TooManyRequestsException"
	TypeInternal           = "InternalServerError"
	TypeBadGateway         = "BadGatewayException"
	TypeUnavailable        = "ServiceUnavailableException"
	TypeGatewayTimeout     = "GatewayTimeoutException"
)

// An Error is a failure as a client sees it. Message is safe to show to the caller.
// Cause is for the server's log only.
type Error struct {
	Status     int
	Type       string
	Message    string
	RetryAfter time.Duration
	Cause      error
}

func (e *Error) Error() string {
	if e.Cause != nil {
		return e.Message + ": " + e.Cause.Error()
	}
	return e.Message
}

func (e *Error) Unwrap() error { return e.Cause }

// Outage reports whether the failure says nothing about the resource itself.
func (e *Error) Outage() bool {
	return e.Status >= http.StatusInternalServerError || e.Status == http.StatusTooManyRequests
}

// Because returns a copy of e with its cause.
func (e *Error) Because(cause error) *Error {
	withCause := *e
	withCause.Cause = cause
	return &withCause
}

// Errorf makes an Error whose message the caller will see.
func Errorf(status int, errorType, format string, args ...any) *Error {
	return &Error{Status: status, Type: errorType, Message: fmt.Sprintf(format, args...)}
}

// BadRequest is a 400.
func BadRequest(format string, args ...any) *Error {
	return Errorf(http.StatusBadRequest, TypeBadRequest, format, args...)
}

// Unauthorized is a 401.
func Unauthorized(format string, args ...any) *Error {
	return Errorf(http.StatusUnauthorized, TypeNotAuthorized, format, args...)
}

// Forbidden is a 403.
func Forbidden(format string, args ...any) *Error {
	return Errorf(http.StatusForbidden, TypeForbidden, format, args...)
}

// Unsupported is the protocol's 406.
func Unsupported(format string, args ...any) *Error {
	return Errorf(http.StatusNotAcceptable, TypeUnsupported, format, args...)
}

// BadGateway is a 502.
func BadGateway(format string, args ...any) *Error {
	return Errorf(http.StatusBadGateway, TypeBadGateway, format, args...)
}

// Unavailable is a 503. For a change, it promises that nothing was applied.
func Unavailable(format string, args ...any) *Error {
	return Errorf(http.StatusServiceUnavailable, TypeUnavailable, format, args...)
}

// OutcomeUnknown is the answer to a change that may have been applied. It is the one
// failure on which no client resends the change or deletes its files.
func OutcomeUnknown(format string, args ...any) *Error {
	return Errorf(http.StatusInternalServerError, TypeCommitStateUnknown, format, args...)
}

// NoSuch is the 404 for a missing table, view or function.
func NoSuch(kind Kind, r Resource) *Error {
	errorType, noun := TypeNoSuchTable, "Table"
	switch kind {
	case KindView:
		errorType, noun = TypeNoSuchView, "View"
	case KindFunction:
		errorType, noun = TypeNoSuchFunction, "Function"
	}
	return Errorf(http.StatusNotFound, errorType, "%s does not exist: %s", noun, r.InCatalog())
}

// AsError returns err as a client may see it. An error of any other type becomes a
// 500 that keeps its text to the log.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return Errorf(http.StatusGatewayTimeout, TypeGatewayTimeout, "the request was cancelled or timed out").Because(err)
	}
	return Errorf(http.StatusInternalServerError, TypeInternal, "internal error; the gateway's log has the cause").Because(err)
}

// StatusOf returns the HTTP status of err, and 0 for nil.
func StatusOf(err error) int {
	if err == nil {
		return 0
	}
	return AsError(err).Status
}
