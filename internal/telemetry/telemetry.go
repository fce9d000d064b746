// Package telemetry gives the gateway its traces and metrics.
//
// Traces go out over OTLP/HTTP when the standard OTEL_* variables ask for it.
// Otherwise no span is recorded, but a caller's trace context still reaches
// logs and upstreams. Metrics are served as Prometheus text. The package sets
// none of OpenTelemetry's or Prometheus's global state.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

const serviceName = "bergway"

// Options configures [Setup].
type Options struct {
	// Version is the program's, for bergway_build_info and service.version.
	Version string
	Logger  *slog.Logger
}

// Telemetry is safe for concurrent use.
type Telemetry struct {
	*metrics
	tracer   trace.Tracer
	provider *sdktrace.TracerProvider // nil unless spans are exported
}

// Setup reads the OTEL_* variables. It does not wait for a collector.
func Setup(ctx context.Context, opts Options) (*Telemetry, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	t := &Telemetry{metrics: newMetrics(opts.Version), tracer: noop.Tracer{}}
	wanted, err := exportWanted()
	if err != nil {
		return nil, err
	}
	if !wanted {
		return t, nil
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", serviceName), attribute.String("service.version", opts.Version)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("starting the OTLP trace exporter: %w", err)
	}
	t.provider = sdktrace.NewTracerProvider(
		sdktrace.WithResource(service), sdktrace.WithBatcher(loggingExporter{exporter, opts.Logger}))
	t.tracer = t.provider.Tracer(serviceName, trace.WithInstrumentationVersion(opts.Version))
	return t, nil
}

// exportWanted departs from OpenTelemetry's default in one way: with no
// variable set, nothing is sent to localhost.
func exportWanted() (bool, error) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false, nil
	}
	switch exporter := os.Getenv("OTEL_TRACES_EXPORTER"); strings.ToLower(exporter) {
	case "none":
		return false, nil
	case "":
		if otlpSetting("ENDPOINT") == "" {
			return false, nil
		}
	case "otlp":
	default:
		return false, fmt.Errorf("OTEL_TRACES_EXPORTER is %q; use otlp or none", exporter)
	}
	if protocol := otlpSetting("PROTOCOL"); protocol != "" && protocol != "http/protobuf" {
		return false, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL or OTEL_EXPORTER_OTLP_TRACES_PROTOCOL is %q; "+
			"use http/protobuf, or set OTEL_TRACES_EXPORTER=none", protocol)
	}
	return true, nil
}

func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// loggingExporter keeps failures from OpenTelemetry's process-wide handler.
type loggingExporter struct {
	sdktrace.SpanExporter
	logger *slog.Logger
}

func (e loggingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.logger.Warn("spans could not be exported", "spans", len(spans), "error", err)
	}
	return nil
}

// Tracer returns the tracer for the gateway's spans.
func (t *Telemetry) Tracer() trace.Tracer { return t.tracer }

// Tracing reports whether spans are exported. If not, a hot path may skip them.
func (t *Telemetry) Tracing() bool { return t.provider != nil }

// Extract continues the trace that a request's traceparent names, if any.
func (t *Telemetry) Extract(ctx context.Context, header http.Header) context.Context {
	if len(header["Traceparent"]) == 0 {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(header))
}

// Inject writes traceparent and tracestate for an outbound request. Baggage is
// a caller's own text, and is not passed on.
func (t *Telemetry) Inject(ctx context.Context, header http.Header) {
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
}

// Shutdown exports the spans that are still queued, until ctx ends.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	if t.provider == nil {
		return nil
	}
	return t.provider.Shutdown(ctx)
}

// TraceID returns the id of the trace in ctx, or "".
func TraceID(ctx context.Context) string {
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
		return span.TraceID().String()
	}
	return ""
}
