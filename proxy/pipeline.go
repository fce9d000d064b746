package proxy

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"runtime/debug"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/cork"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/internal/telemetry"
)

// An exchange is one request on its way through the pipeline.
type exchange struct {
	*state
	server  *Server
	ctx     context.Context
	request *http.Request
	started time.Time

	route    *route
	vars     map[string]string
	query    url.Values
	resource model.Resource
	caller   *model.Caller
	target   *access.Target
	traits   *model.Traits
	// bodySum identifies the body of a request that has an Idempotency-Key.
	bodySum [sha256.Size]byte

	// record grows with each step, and is written before the reply.
	record audit.Record
	// forwarded is set once a change may have reached the upstream. From then on no
	// failure of the gateway's own may alter the answer.
	forwarded bool
}

// ServeHTTP serves the catalog API, the health routes and the S3 endpoint.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.serveHealth(w, r) {
		return
	}
	current := s.acquire()
	if current == nil {
		errorReply(model.Unavailable("the gateway is shutting down")).send(w)
		return
	}
	defer current.release()

	x := &exchange{state: current, server: s, request: r, started: time.Now(), ctx: s.telemetry.Extract(r.Context(), r.Header)}
	if s.telemetry.Tracing() {
		var span trace.Span
		x.ctx, span = s.telemetry.Tracer().Start(x.ctx, "request", trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
	}
	x.record = audit.Record{
		Time: x.started, RequestID: newRequestID(), TraceID: telemetry.TraceID(x.ctx), RemoteAddr: r.RemoteAddr,
		Decision: decisionDeny, Policy: current.config.PolicyHash,
	}
	w.Header()["X-Request-Id"] = []string{x.record.RequestID}
	if s3api.IsRequest(r) {
		x.serveS3(w)
		return
	}

	answer, err := x.guarded(x.serveCatalog)
	if err != nil {
		answer = x.failure(err)
	}
	if err := x.conclude(answer.status); err != nil {
		answer = errorReply(err)
	}
	answer.gzip = answer.tail != nil && len(answer.tail.Bytes) >= minCompressedBytes && acceptsGzip(r)
	cork.During(r.Context(), func() { answer.send(w) })
}

// guarded turns a panic in step into an error.
func (x *exchange) guarded(step func() (*reply, error)) (answer *reply, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
			if x.forwarded {
				err = model.OutcomeUnknown("the gateway failed after it had forwarded the change").Because(err)
			}
		}
	}()
	return step()
}

func (x *exchange) serveCatalog() (_ *reply, err error) {
	if x.route, x.vars, err = x.server.router.match(x.request); err != nil {
		return nil, err
	}
	x.record.Operation = string(x.route.op)
	if err := x.server.audit.Healthy(); err != nil {
		return nil, auditUnavailable(err)
	}
	if x.route.op == model.GetToken {
		return x.route.handle(x)
	}
	// The names are read first, so that the record of a failed login says what it was after.
	namesErr := x.readNames()
	caller, err := x.auth.Authenticate(x.request)
	if err != nil {
		return nil, err
	}
	x.identify(caller)
	if namesErr != nil {
		return nil, namesErr
	}
	charge, err := x.enter()
	if err != nil {
		return nil, err
	}
	defer x.server.gate.Leave(charge)
	if err := x.admit(); err != nil {
		return nil, err
	}
	return x.route.handle(x)
}

// enter applies the limits on rate and load.
func (x *exchange) enter() (charge int64, err error) {
	limits := &x.config.Limits
	if err := x.server.gate.Allow(x.caller.Subject, limits.RequestsPerSecond); err != nil {
		return 0, err
	}
	size := x.request.ContentLength
	if size < 0 || size > int64(limits.RequestBody) {
		size = int64(limits.RequestBody)
	}
	return x.server.gate.Enter(size, int64(limits.Memory))
}

func (x *exchange) readNames() (err error) {
	if x.request.URL.RawQuery != "" {
		if x.query, err = url.ParseQuery(x.request.URL.RawQuery); err != nil {
			return model.BadRequest("the query string is not valid")
		}
	}
	r, err := pathResource(x.request, x.route.op, x.vars, x.query)
	if err != nil {
		return err
	}
	if r.Warehouse == "" {
		if r.Warehouse = x.config.DefaultWarehouse; r.Warehouse == "" {
			return model.BadRequest("name a warehouse: this gateway has no default_warehouse")
		}
	}
	if err := checkNames(r); err != nil {
		return err
	}
	x.concerns(r)
	return nil
}

// admit refuses what names alone can refuse, and then what the warehouse cannot do.
func (x *exchange) admit() (err error) {
	if x.target, err = x.access.Target(x.resource); err != nil {
		return err
	}
	privilege := x.route.privilege
	if x.route.handlerDecides {
		privilege = model.List
	}
	if _, err := x.decided(x.access.Permit(x.ctx, x.caller, privilege, x.resource)); err != nil {
		return err
	}
	if x.route.changes() && x.target.Warehouse.ReadOnly {
		return model.Forbidden("the warehouse %s is read-only", x.resource.Warehouse)
	}
	if x.route.changes() && len(x.resource.Namespace) == 0 {
		return nil // the names in the body select the catalog
	}
	return x.aim(x.resource)
}

// aim selects the catalog that serves r, and refuses an operation that it does not have.
func (x *exchange) aim(r model.Resource) (err error) {
	if x.target, err = x.access.Target(r); err != nil {
		return err
	}
	if err := checkRefNames(x.target, r); err != nil {
		return err
	}
	if x.traits, err = x.target.Traits(x.ctx); err != nil {
		return err
	}
	if err := x.checkDottedLevels(x.target, r); err != nil {
		return err
	}
	switch {
	case x.route.worksIn(x.target, x.traits):
		return nil
	case x.route.op == model.CommitTransaction && x.traits.Operations[model.UpdateTable]:
		return nil // one that holds a single table becomes a plain commit
	case x.route.op == model.ListViews && x.warehouseServes(x.route):
		return nil // another catalog of the warehouse has views, and this one lists none
	case x.route.op == model.LoadView || x.route.op == model.ViewExists:
		// Engines ask for a view before they replace a table, whatever `endpoints` says.
		return model.NoSuch(model.KindView, x.resource)
	}
	return model.Unsupported("the warehouse %s does not support %s", x.resource.Warehouse, x.route.op)
}

// authorize loads the path's table or view, and decides on the route's privilege.
// For a drop or an existence check the grant may be nil.
func (x *exchange) authorize() (*access.Grant, error) {
	object, err := x.access.Describe(x.ctx, x.route.kind, x.resource)
	if access.Broken(err) {
		return nil, x.broken(err)
	}
	if err != nil {
		return nil, err
	}
	return x.decided(x.access.AuthorizeObject(x.ctx, x.caller, x.route.privilege, object))
}

// broken handles a table whose metadata file is gone, so that nothing can be decided by its
// columns. A caller whom no rule could bind may hear where the file was, and may drop the table.
func (x *exchange) broken(err error) error {
	switch {
	case !x.access.Unbound(x.ctx, x.caller, x.resource):
		return model.Errorf(http.StatusNotFound, model.TypeNotFound, "the metadata file of %s is missing", x.resource).Because(err)
	case x.route.privilege == model.Drop || x.route.privilege == model.List:
		return nil
	}
	return err
}

// publicURL is the gateway's address as this caller should use it.
func (x *exchange) publicURL() string {
	switch {
	case x.config.Server.PublicURL != "":
		return x.config.Server.PublicURL
	case x.server.options.URL != "":
		return x.server.options.URL
	case x.request.TLS != nil:
		return "https://" + x.request.Host
	}
	return "http://" + x.request.Host
}

// tableURL is the gateway's route for the exchange's table.
func (x *exchange) tableURL() string {
	return x.publicURL() + tablePath(x.resource)
}

func newRequestID() string {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return hex.EncodeToString(id[:])
}
