// Package telemetry gives the gateway its traces and metrics.
//
// Both go out over OTLP/HTTP when the standard OTEL_* variables ask for it.
// Otherwise no span is recorded, but a caller's trace context still reaches
// logs and upstreams. Metrics are also served as Prometheus text. The package sets
// none of OpenTelemetry's or Prometheus's global state.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"

	bridge "go.opentelemetry.io/contrib/bridges/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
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
	pusher   *sdkmetric.MeterProvider // nil unless metrics are
}

// Setup reads the OTEL_* variables. It does not wait for a collector.
func Setup(ctx context.Context, opts Options) (*Telemetry, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	t := &Telemetry{metrics: newMetrics(opts.Version), tracer: noop.Tracer{}}
	traces, tracesErr := exportWanted("TRACES")
	metrics, metricsErr := exportWanted("METRICS")
	if err := cmp.Or(tracesErr, metricsErr); err != nil {
		return nil, err
	}
	if !traces && !metrics {
		return t, nil
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", serviceName), attribute.String("service.version", opts.Version)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	if traces {
		exporter, err := otlptracehttp.New(ctx)
		if err != nil {
			return nil, fmt.Errorf("starting the OTLP trace exporter: %w", err)
		}
		t.provider = sdktrace.NewTracerProvider(
			sdktrace.WithResource(service), sdktrace.WithBatcher(loggingExporter{exporter, opts.Logger}))
		t.tracer = t.provider.Tracer(serviceName, trace.WithInstrumentationVersion(opts.Version))
	}
	if metrics {
		exporter, err := otlpmetrichttp.New(ctx)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("starting the OTLP metric exporter: %w", err), t.Shutdown(ctx))
		}
		// What is pushed is what /metrics serves.
		producer := sdkmetric.WithProducer(bridge.NewMetricProducer(bridge.WithGatherer(t.registry)))
		t.pusher = sdkmetric.NewMeterProvider(sdkmetric.WithResource(service),
			sdkmetric.WithReader(sdkmetric.NewPeriodicReader(loggingPusher{exporter, opts.Logger}, producer)))
	}
	return t, nil
}

// exportWanted reports whether a signal, TRACES or METRICS, goes out over OTLP. It departs from
// OpenTelemetry's default in one way: with no variable set, nothing is sent to localhost.
func exportWanted(signal string) (bool, error) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false, nil
	}
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	switch exporter := os.Getenv("OTEL_" + signal + "_EXPORTER"); strings.ToLower(exporter) {
	case "none", "prometheus":
		return false, nil
	case "":
		if setting("ENDPOINT") == "" {
			return false, nil
		}
	case "otlp":
	default:
		return false, fmt.Errorf("OTEL_%s_EXPORTER is %q; use otlp or none", signal, exporter)
	}
	if protocol := setting("PROTOCOL"); protocol != "" && protocol != "http/protobuf" {
		return false, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL or OTEL_EXPORTER_OTLP_%s_PROTOCOL is %q; "+
			"use http/protobuf, or set OTEL_%[1]s_EXPORTER=none", signal, protocol)
	}
	return true, nil
}

// loggingPusher does for metrics what loggingExporter does for spans.
type loggingPusher struct {
	sdkmetric.Exporter
	logger *slog.Logger
}

func (p loggingPusher) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	if err := p.Exporter.Export(ctx, metrics); err != nil {
		p.logger.Warn("metrics could not be exported", "error", err)
	}
	return nil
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

// Shutdown exports the spans that are still queued, and the metrics, until ctx ends.
func (t *Telemetry) Shutdown(ctx context.Context) (err error) {
	if t.provider != nil {
		err = t.provider.Shutdown(ctx)
	}
	if t.pusher != nil {
		err = errors.Join(err, t.pusher.Shutdown(ctx))
	}
	return err
}

// TraceID returns the id of the trace in ctx, or "".
func TraceID(ctx context.Context) string {
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
		return span.TraceID().String()
	}
	return ""
}
