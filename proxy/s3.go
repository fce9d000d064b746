package proxy

import (
	"io"
	"net/http"
	"slices"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/internal/vending"
)

// The operations that the audit records for the S3 endpoint.
const (
	operationGetObject  = "getObject"
	operationHeadObject = "headObject"
)

// serveS3 answers a request for an object. Its keys only say who is asking: each request
// is decided anew, under the policy of the moment.
func (x *exchange) serveS3(w http.ResponseWriter) {
	if x.record.Operation = operationGetObject; x.request.Method == http.MethodHead {
		x.record.Operation = operationHeadObject
	}
	var answer *s3api.Reply
	var file io.Closer
	_, err := x.guarded(func() (*reply, error) {
		object, closer, err := x.openObject()
		if err == nil {
			file = closer
			answer, err = s3api.Prepare(x.request, object)
		}
		return nil, err
	})
	if file != nil {
		defer func() { _ = file.Close() }()
	}
	if err != nil {
		failure := x.failed(err)
		if refusal := x.conclude(s3api.StatusOf(failure)); refusal != nil {
			failure = refusal
		}
		s3api.WriteError(w, x.request, failure)
		return
	}
	if refusal := x.conclude(answer.Status); refusal != nil {
		s3api.WriteError(w, x.request, refusal)
		return
	}
	if err := answer.Send(w); err != nil {
		x.server.log.DebugContext(x.ctx, "an object was not sent to its end", "request_id", x.record.RequestID, "error", err)
	}
}

func (x *exchange) openObject() (none s3api.Object, _ io.Closer, err error) {
	if err := x.server.audit.Healthy(); err != nil {
		return none, nil, auditUnavailable(err)
	}
	session, err := x.s3Keys.Verify(x.request)
	if err != nil {
		return none, nil, err
	}
	caller, err := x.auth.Resume(session.Ticket)
	if err != nil {
		return none, nil, err
	}
	x.identify(caller)
	bucket, key, err := s3api.Parse(x.request)
	if err != nil {
		return none, nil, err
	}
	x.record.Object = bucket + "/" + key
	switch {
	case session.Masked != (bucket == s3api.MaskedBucket):
		return none, nil, model.Forbidden("these keys are not for that bucket")
	case session.Masked:
		return x.openMasked(session, key)
	}
	grant, err := x.authorizeRead(session.Table)
	if err != nil {
		return none, nil, err
	}
	return vending.ReadThrough(x.ctx, x.access, grant, bucket, key)
}

func (x *exchange) openMasked(session s3api.Session, name string) (none s3api.Object, _ io.Closer, err error) {
	key, err := masked.ParseKey(name)
	if err != nil {
		return none, nil, err
	}
	if standing := session.Table.Name == ""; !standing && !slices.Equal(session.Table.Levels(), key.Table.Levels()) {
		x.concerns(key.Table)
		return none, nil, model.Forbidden("these keys are for another table")
	}
	grant, err := x.authorizeRead(key.Table)
	if err != nil {
		return none, nil, err
	}
	return x.server.masked.Open(x.ctx, x.access, grant, key)
}

// authorizeRead decides whether the caller may read a table that no route has named.
func (x *exchange) authorizeRead(table model.Resource) (*access.Grant, error) {
	x.concerns(table)
	target, err := x.access.Target(table)
	if err != nil {
		return nil, err
	}
	if err := checkRefNames(target, table); err != nil {
		return nil, err
	}
	grant, err := x.decided(x.access.Authorize(x.ctx, x.caller, model.Read, model.KindTable, table))
	if err == nil {
		err = x.checkDottedLevels(target, table)
	}
	if err == nil {
		x.record.Exposed, x.record.Delivery = grant.Decision.Exposed, string(grant.Decision.Delivery)
	}
	return grant, err
}
