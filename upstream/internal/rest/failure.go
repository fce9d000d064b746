package rest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
)

// Causes that an operator can do something about.
var (
	ErrLogin     = errors.New("the login failed")
	ErrForbidden = errors.New("the gateway's identity lacks a permission")
)

const (
	maxMessageBytes = 4096
	// minSecretBytes keeps a header value such as "prod" from being struck out of a table's name.
	minSecretBytes = 8
)

var (
	webAddress = regexp.MustCompile(`(?i)\b(https?://|jdbc:|thrift://)[^\s"'<>]+`)
	typeName   = regexp.MustCompile(`^[A-Z][A-Za-z]{0,80}Exception$`)
)

// failure turns the outcome of a read that did not succeed into what the client is told.
func (s *Server) failure(call *model.Call, o *outcome) *model.Error {
	if verdict := s.verdict(call, o); verdict != nil {
		return verdict
	}
	return s.outage(o)
}

// verdict returns the catalog's own refusal of a call, or nil if the outcome says nothing of what
// was asked. A 404 from a proxy is no verdict: engines would take the table for gone.
func (s *Server) verdict(call *model.Call, o *outcome) *model.Error {
	if o.status < http.StatusBadRequest || o.status >= http.StatusInternalServerError ||
		o.throttled() || o.loginRefused() || o.complaint.is(model.TypeCommitStateUnknown) {
		return nil
	}
	if o.unknownRoute() {
		if essential(call.Op) {
			return nil
		}
		return s.unsupported(call.Op).Because(s.detail(o))
	}
	message := cmp.Or(s.scrub(o, o.complaint.message), fmt.Sprintf("upstream %q answered %d", s.cfg.Name, o.status))
	relay := func(fallbackType string) *model.Error {
		if typeName.MatchString(o.complaint.kind) && !o.complaint.is("BaseException") { // Unity's name for any error
			fallbackType = o.complaint.kind
		}
		return model.Errorf(o.status, fallbackType, "%s", message)
	}
	switch {
	case o.status == http.StatusNotAcceptable:
		return model.Unsupported("%s", message)
	case o.status == http.StatusRequestEntityTooLarge, o.status == http.StatusRequestURITooLong:
		return s.errorf(http.StatusBadRequest, model.TypeBadRequest, "refused the request as too large")
	case o.status == http.StatusBadRequest && (o.complaint.ofCatalog || !Changes(call.Op)):
		return relay(model.TypeBadRequest)
	case !o.complaint.ofCatalog:
		return nil
	case o.status == http.StatusNotFound:
		return missing(call, o.complaint, message)
	case o.status == http.StatusConflict:
		return relay(conflictType(call.Op))
	case o.status == http.StatusUnprocessableEntity:
		return relay("UnprocessableEntityException")
	}
	return nil
}

// essential reports whether every catalog serves op, so that a server without it is not the catalog.
func essential(op model.Operation) bool {
	return op == model.GetConfig || op == model.ListNamespaces || op == model.LoadNamespaceMetadata ||
		op == model.ListTables || op == model.LoadTable
}

func (s *Server) unsupported(op model.Operation) *model.Error {
	return s.errorf(http.StatusNotAcceptable, model.TypeUnsupported, "does not support %s", op)
}

func conflictType(op model.Operation) string {
	switch op {
	case model.UpdateTable, model.CommitTransaction, model.ReplaceView:
		return model.TypeCommitFailed
	case model.DropNamespace:
		return "NamespaceNotEmptyException"
	}
	return model.TypeAlreadyExists
}

// missing gives a 404 the type that clients expect of the operation. Java's checks for existence
// catch only that one.
func missing(call *model.Call, c complaint, message string) *model.Error {
	noNamespace := c.is(model.TypeNoSuchNamespace, "SCHEMA_DOES_NOT_EXIST", "SCHEMA_NOT_FOUND", "no_such_namespace")
	errorType, kind := model.TypeNoSuchTable, model.KindTable
	switch call.Op {
	case model.LoadView, model.ReplaceView, model.DropView, model.RenameView:
		errorType, kind = model.TypeNoSuchView, model.KindView
	case model.LoadFunction:
		errorType, kind = model.TypeNoSuchFunction, model.KindFunction
	}
	switch {
	case call.Op == model.GetConfig:
		errorType = model.TypeNoSuchWarehouse
	case c.is(model.TypeNotFound) && c.says("file", "location"): // the table is there, but its metadata is not
		errorType = model.TypeNotFound
	case c.is("NoSuchPlanIdException", "NoSuchPlanTaskException"):
		errorType = c.kind
	case call.Op == model.RenameTable, call.Op == model.RenameView, call.Op == model.CommitTransaction:
		if noNamespace {
			errorType = model.TypeNoSuchNamespace
		}
	case call.Name == "":
		errorType = model.TypeNoSuchNamespace
	case noNamespace:
		return model.NoSuch(kind, model.Resource{Namespace: call.Namespace, Name: call.Name})
	}
	return model.Errorf(http.StatusNotFound, errorType, "%s", message)
}

// outage describes an outcome that is neither a success nor a verdict. It is never 401, 403 or
// 404, which a client would take to be about itself or its table.
func (s *Server) outage(o *outcome) *model.Error {
	var e *model.Error
	timeout, _ := errors.AsType[net.Error](o.err)
	switch {
	case errors.Is(o.err, errOpen):
		e = s.unavailable("has been failing, so the gateway is pausing its calls")
		e.RetryAfter = breakerPause
	case errors.Is(o.err, errBusy):
		e = s.unavailable("has too many calls in flight")
	case errors.Is(o.err, errTooLarge):
		e = s.badGateway("sent a reply larger than limits.upstream_body")
	case errors.Is(o.err, ErrLogin):
		e = s.badGateway("could not be logged in to; the gateway's log has the cause")
	case errors.Is(o.err, context.Canceled), timeout != nil && timeout.Timeout():
		e = s.errorf(http.StatusGatewayTimeout, model.TypeGatewayTimeout, "did not answer in time")
	case o.err != nil:
		e = s.badGateway("could not be reached, or broke off its reply")
	case o.loginRefused():
		return s.badGateway("refused the gateway's login").Because(fmt.Errorf("%w: %w", ErrLogin, s.detail(o)))
	case o.status == http.StatusForbidden:
		return s.badGateway("does not allow this to the gateway's own identity; the gateway's log has the cause").
			Because(fmt.Errorf("%w: %w", ErrForbidden, s.detail(o)))
	case o.throttled():
		e = s.errorf(http.StatusTooManyRequests, model.TypeTooManyRequests, "is limiting the gateway's calls")
		e.RetryAfter = max(o.retryAfter(), time.Second)
	case o.status == http.StatusServiceUnavailable:
		e = s.unavailable("%s", s.detail(o))
		e.RetryAfter = o.retryAfter()
	case o.status == http.StatusGatewayTimeout:
		e = s.errorf(o.status, model.TypeGatewayTimeout, "%s", s.detail(o))
	case o.status >= http.StatusMultipleChoices && o.status < http.StatusBadRequest:
		e = s.badGateway("answered %d, and the gateway follows no redirect", o.status)
	default:
		e = s.badGateway("%s", s.detail(o))
	}
	if o.err != nil {
		e.Cause = o.err
	}
	return e
}

// detail says what the server answered, fit to be shown.
func (s *Server) detail(o *outcome) error {
	said := strings.Trim(o.complaint.kind+": "+o.complaint.message, ": ")
	if said == "" {
		return fmt.Errorf("answered %d with no error of a catalog's", o.status)
	}
	return fmt.Errorf("answered %d: %s", o.status, s.scrub(o, said))
}

// scrub takes out of a server's text whatever could lead a client to it: addresses, and any
// credential that it repeats.
func (s *Server) scrub(o *outcome, text string) string {
	hide := func(secret string) {
		if len(secret) >= minSecretBytes {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	if o.sent != nil {
		_, proof, _ := strings.Cut(o.sent.Header.Get("Authorization"), " ")
		hide(proof)
		hide(o.sent.Header.Get("X-Amz-Security-Token"))
	}
	for _, secret := range s.secrets {
		hide(secret)
	}
	text = webAddress.ReplaceAllString(text, "[address]")
	for _, host := range []string{s.base.Host, s.base.Hostname()} {
		if strings.ContainsAny(host, ".:") { // a bare name such as "catalog" is also a word
			text = strings.ReplaceAll(text, host, "[address]")
		}
	}
	if len(text) > maxMessageBytes {
		text = strings.ToValidUTF8(text[:maxMessageBytes], "") + "..."
	}
	return text
}
