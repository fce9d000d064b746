package rest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream/internal/login"
)

const (
	maxAttempts  = 3
	firstBackoff = 100 * time.Millisecond
	// maxRetryAfter is the longest wait that a server can ask of a call. A longer one goes to the client.
	maxRetryAfter = 2 * time.Second
)

// Causes of an exchange that brought no reply.
var (
	errBusy     = errors.New("too many calls are in flight")
	errTooLarge = errors.New("the reply is too large")
	errOpen     = errors.New("the circuit breaker is open")
)

// An effect is what a request does to the server, and so how often it may be sent.
type effect int

const (
	repeatable effect = iota
	// single is for a read that the server may answer only once.
	single
	change
)

// A request is all that is needed to send one HTTP request, again if need be.
type request struct {
	operation string
	effect    effect
	method    string
	url       *url.URL
	header    http.Header
	body      []byte
	login     login.Login // nil for a request that logs in
	service   string
}

// An outcome is what came of sending a request: a whole reply, or err.
type outcome struct {
	status int
	header http.Header
	body   []byte
	// complaint is what the body says is wrong, if the status is not a success.
	complaint complaint

	err error
	// unsent is set if it is certain that no byte of the request left the gateway.
	unsent bool
	// sent is the request as it was signed.
	sent *http.Request
}

// guarded sends a request unless the server has been down lately, and learns from the outcome.
func (s *Server) guarded(ctx context.Context, r *request) *outcome {
	done, err := s.breaker.circuit.Allow()
	if err != nil {
		return &outcome{err: errOpen, unsent: true}
	}
	o := s.exchange(ctx, r)
	switch {
	case o.err != nil && (ctx.Err() != nil || errors.Is(o.err, errBusy) || errors.Is(o.err, errTooLarge)):
		done(errNoVerdict)
	case o.loginRefused():
		s.breaker.note(s.outage(o))
		done(errNoVerdict) // another identity may be fine
	case o.err != nil || o.status >= http.StatusBadGateway:
		// A 500 does not count: one broken table must not take the others with it.
		outage := s.outage(o)
		s.breaker.note(outage)
		done(outage)
	default:
		s.breaker.note(nil)
		done(nil)
	}
	return o
}

// exchange sends a request within the timeout for its effect. A change is sent once.
func (s *Server) exchange(ctx context.Context, r *request) *outcome {
	timeout := s.cfg.Timeout
	if r.effect == change {
		timeout = s.cfg.CommitTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	renewed := false
	for attempt := 1; ; attempt++ {
		o := s.attempt(ctx, r)
		stale := o.err == nil && o.loginRefused() && r.login != nil && r.login.Refused(o.sent)
		switch {
		case r.effect == change || attempt == maxAttempts:
			return o
		case stale && !renewed:
			renewed = true
		case o.throttled() || r.effect == repeatable && o.transient():
			if !backOff(ctx, attempt, o.retryAfter()) {
				return o
			}
		default:
			return o
		}
	}
}

// backOff waits before another attempt, and reports whether there is time for one.
func backOff(ctx context.Context, attempt int, asked time.Duration) bool {
	step := firstBackoff << (attempt - 1)
	wait := max(asked, step/2) + rand.N(step/2)
	if deadline, _ := ctx.Deadline(); asked > maxRetryAfter || time.Until(deadline) <= wait {
		return false
	}
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}

// attempt signs a request and sends it once.
func (s *Server) attempt(ctx context.Context, r *request) *outcome {
	req := &http.Request{Method: r.method, URL: new(*r.url), Header: make(http.Header, len(r.header)+2)}
	for name, values := range r.header {
		req.Header[name] = values
	}
	if len(r.body) > 0 {
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(r.body)), int64(len(r.body))
	}
	// A login takes no slot, or the calls that wait for it could hold them all.
	if r.login != nil {
		if !s.takeSlot(ctx) {
			return &outcome{err: errBusy, unsent: true}
		}
		defer func() { <-s.slots }()
		if err := r.login.Sign(ctx, req, r.body, r.service); err != nil {
			return &outcome{err: errors.Join(ErrLogin, err), unsent: true}
		}
	}
	t := s.opts.Telemetry
	if t == nil {
		return s.roundTrip(ctx, req, r.effect)
	}
	var span trace.Span
	if t.Tracing() {
		ctx, span = t.Tracer().Start(ctx, "upstream "+r.operation, trace.WithSpanKind(trace.SpanKindClient))
		defer span.End()
	}
	t.Inject(ctx, req.Header)
	start := time.Now()
	o := s.roundTrip(ctx, req, r.effect)
	t.ObserveUpstream(s.cfg.Name, r.operation, o.status, time.Since(start))
	if span != nil {
		span.SetAttributes(attribute.String("bergway.upstream", s.cfg.Name), attribute.Int("http.response.status_code", o.status))
		if o.err != nil || o.status >= http.StatusInternalServerError {
			span.SetStatus(codes.Error, "")
		}
	}
	return o
}

// takeSlot waits for room under the cap on calls in flight.
func (s *Server) takeSlot(ctx context.Context) bool {
	select {
	case s.slots <- struct{}{}:
		return true
	default:
	}
	select {
	case s.slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// roundTrip goes straight to a transport, so no redirect is ever followed.
func (s *Server) roundTrip(ctx context.Context, req *http.Request, e effect) *outcome {
	transport := s.pooled
	var connected *atomic.Bool
	if e == change {
		transport, connected = s.fresh, new(atomic.Bool)
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	}
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return &outcome{err: err, unsent: connected != nil && !connected.Load(), sent: req}
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := readBody(resp, s.opts.MaxBody)
	if err != nil {
		return &outcome{err: err, sent: req}
	}
	o := &outcome{status: resp.StatusCode, header: resp.Header, body: body, sent: req}
	if o.status >= http.StatusBadRequest {
		o.complaint = readComplaint(resp.Header, body)
	}
	return o
}

func readBody(resp *http.Response, limit int64) ([]byte, error) {
	switch {
	case resp.Body == http.NoBody:
		return nil, nil
	case resp.ContentLength > limit:
		return nil, errTooLarge
	case resp.ContentLength > 0:
		body := make([]byte, resp.ContentLength)
		_, err := io.ReadFull(resp.Body, body)
		return body, err
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if int64(len(body)) > limit {
		return nil, errTooLarge
	}
	return body, err
}

// readerOrWriter returns the identity for a call.
func (s *Server) readerOrWriter(call *model.Call) (login.Login, *model.Error) {
	switch {
	case !call.AsReader:
		return s.writer, nil
	case s.reader == nil: // the other identity's credentials could write
		return nil, s.errorf(http.StatusInternalServerError, model.TypeInternal, "has no read_auth")
	}
	return s.reader, nil
}
