package sinks

import (
	"context"
	"encoding/hex"
	"strings"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"
)

// exportLogs sends a batch over OTLP/HTTP. OpenTelemetry's own exporter drops what it cannot
// send, so this one encodes the request itself. LogsData has the wire form of that request.
func (s *sink) exportLogs(ctx context.Context, batch []entry) error {
	scope := &logs.ScopeLogs{Scope: &common.InstrumentationScope{Name: "bergway.audit", Version: s.Version}}
	for _, e := range batch {
		record := &logs.LogRecord{
			TimeUnixNano: uint64(e.Time.UnixNano()), ObservedTimeUnixNano: uint64(time.Now().UnixNano()),
			EventName: "bergway.audit." + e.Kind, SeverityNumber: logs.SeverityNumber_SEVERITY_NUMBER_INFO, Body: text(string(e.line)),
			Attributes: []*common.KeyValue{
				{Key: "bergway.request_id", Value: text(e.RequestID)},
				{Key: "bergway.principal", Value: text(e.Principal)},
				{Key: "bergway.operation", Value: text(e.Operation)},
				{Key: "bergway.resource", Value: text(e.Resource)},
				{Key: "bergway.decision", Value: text(e.Decision)},
				{Key: "http.response.status_code", Value: &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: int64(e.Status)}}},
			},
		}
		if e.Decision == "deny" {
			record.SeverityNumber = logs.SeverityNumber_SEVERITY_NUMBER_WARN
		}
		record.TraceId, _ = hex.DecodeString(e.TraceID)
		scope.LogRecords = append(scope.LogRecords, record)
	}
	body, err := proto.Marshal(&logs.LogsData{ResourceLogs: []*logs.ResourceLogs{{
		Resource:  &resource.Resource{Attributes: []*common.KeyValue{{Key: "service.name", Value: text("bergway")}}},
		ScopeLogs: []*logs.ScopeLogs{scope},
	}}})
	if err != nil {
		return err
	}
	const path = "/v1/logs"
	return s.post(ctx, strings.TrimSuffix(s.settings.Endpoint, path)+path, "application/x-protobuf", body)
}

func text(s string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: s}}
}
