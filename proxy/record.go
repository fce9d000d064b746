package proxy

import (
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
)

// The values of a record's decision. A request is denied until a rule has allowed it.
const (
	decisionAllow = "allow"
	decisionDeny  = "deny"
)

func (x *exchange) identify(caller *model.Caller) {
	x.caller = caller
	x.record.Principal, x.record.Groups, x.record.Engine = caller.Subject, caller.Groups, caller.Engine
}

// concerns says which resource the request is about.
func (x *exchange) concerns(r model.Resource) {
	x.resource = r
	x.record.Warehouse, x.record.Resource = r.Warehouse, r.String()
}

// decided notes a decision of package access in the record, and passes it on.
func (x *exchange) decided(grant *access.Grant, err error) (*access.Grant, error) {
	if grant == nil {
		return nil, err
	}
	if grant.Decision.Allowed {
		x.record.Decision = decisionAllow
	} else {
		x.record.Rules = nil // only the refusal's rules decided
	}
	x.record.Rules = addRules(x.record.Rules, grant.Decision.Rules)
	x.record.Observed = addRules(x.record.Observed, grant.Decision.Observed)
	return grant, err
}

// delivers notes that the reply gives the caller a table's data, or the means to read it.
func (x *exchange) delivers(grant *access.Grant) {
	x.record.Exposed, x.record.Delivery = grant.Decision.Exposed, string(grant.Decision.Delivery)
	if id := grant.Table.SnapshotID; id != 0 {
		x.record.SnapshotIDs = []int64{id}
	}
}

func addRules(names []string, rules []policy.RuleRef) []string {
	for _, rule := range rules {
		if !slices.Contains(names, rule.Name) {
			names = append(names, rule.Name)
		}
	}
	return names
}

// failed puts an error in the record and the log, and returns it as the client may see it.
func (x *exchange) failed(err error) *model.Error {
	failure := model.AsError(err)
	if x.route != nil && x.route.changes() && !x.forwarded && failure.Status >= http.StatusInternalServerError {
		// Nothing was applied, and only 503 says so.
		unapplied := *failure
		unapplied.Status, unapplied.Type = http.StatusServiceUnavailable, model.TypeUnavailable
		failure = &unapplied
	}
	x.record.Reason = failure.Type
	if failure.Status == http.StatusUnauthorized || failure.Status == http.StatusForbidden && !x.forwarded {
		x.record.Decision, x.record.Exposed, x.record.Delivery = decisionDeny, nil, ""
	}
	level := slog.LevelDebug
	if failure.Status >= http.StatusInternalServerError && x.request.Context().Err() == nil {
		level = slog.LevelError
	}
	x.server.log.Log(x.ctx, level, "request failed", "request_id", x.record.RequestID, "operation", x.record.Operation,
		"resource", x.record.Resource, "status", failure.Status, "error", failure.Error())
	return x.withoutLocations(failure)
}

// storageLocation takes in the rest of a message, since a location may hold spaces.
var storageLocation = regexp.MustCompile(`(?s)(\b[a-z][a-z0-9]*:/\S|/\S+\.json\b).*`)

// withoutLocations hides the files that a catalog names when it cannot read a table, from a
// caller who might have been given that table masked.
func (x *exchange) withoutLocations(failure *model.Error) *model.Error {
	unreadable := failure.Outage() || access.Broken(failure) || failure.Status == http.StatusBadRequest && !x.forwarded
	if x.caller == nil || !unreadable ||
		!storageLocation.MatchString(failure.Message) || x.access.Unbound(x.ctx, x.caller, x.resource) {
		return failure
	}
	hidden := *failure
	hidden.Message = storageLocation.ReplaceAllString(failure.Message, "[location]")
	return &hidden
}

// failure is the one place where a handler's error becomes a reply.
func (x *exchange) failure(err error) *reply { return errorReply(x.failed(err)) }

// conclude writes the record. If it returns an error, that must be the answer instead.
func (x *exchange) conclude(status int) *model.Error {
	elapsed := time.Since(x.started)
	x.record.Status, x.record.DurationMicros = status, elapsed.Microseconds()
	var refusal *model.Error
	if err := x.server.audit.Write(&x.record); err != nil && x.forwarded {
		x.server.log.ErrorContext(x.ctx, "a change was answered, but only its intent is in the audit log",
			"request_id", x.record.RequestID, "status", status, "error", err)
	} else if err != nil {
		refusal = auditUnavailable(err)
		status = refusal.Status
	}
	x.server.telemetry.ObserveRequest(x.record.Operation, x.record.Warehouse, status, elapsed)
	if span := trace.SpanFromContext(x.ctx); span.IsRecording() {
		describeSpan(span, &x.record, status)
	}
	return refusal
}

func describeSpan(span trace.Span, record *audit.Record, status int) {
	if record.Operation != "" {
		span.SetName(record.Operation)
	}
	span.SetAttributes(
		attribute.Int("http.response.status_code", status),
		attribute.String("bergway.request_id", record.RequestID),
		attribute.String("bergway.principal", record.Principal),
		attribute.String("bergway.resource", record.Resource),
		attribute.String("bergway.decision", record.Decision),
		attribute.String("bergway.delivery", record.Delivery))
	if status >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, record.Reason)
	}
}

func auditUnavailable(cause error) *model.Error {
	return model.Unavailable("the gateway cannot write its audit log, and serves nothing unrecorded").Because(cause)
}
