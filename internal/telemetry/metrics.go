package telemetry

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Limits on the values of each label.
const (
	maxOperations = 100
	maxWarehouses = 200
	maxUpstreams  = 100
	maxKinds      = 32
)

type metrics struct {
	registry *prometheus.Registry

	operations, upstreamOperations, warehouses, upstreams, events, results *label

	statuses [600]string
	tables   tableCollector

	sinkRecords, sinkFailures *prometheus.CounterVec

	requests, upstreamRequests, cacheEvents, reloads, rewrites *prometheus.CounterVec
	requestSeconds, upstreamSeconds                            *prometheus.HistogramVec
	rewriteSeconds                                             prometheus.Observer
	rewriteBytes                                               prometheus.Counter
	reloadOK                                                   prometheus.Gauge
}

func newMetrics(version string) *metrics {
	m := &metrics{
		registry:   prometheus.NewRegistry(),
		operations: newLabel(maxOperations), upstreamOperations: newLabel(maxOperations),
		warehouses: newLabel(maxWarehouses), upstreams: newLabel(maxUpstreams),
		events: newLabel(maxKinds), results: newLabel(maxKinds),
	}
	for status := 100; status < len(m.statuses); status++ {
		m.statuses[status] = strconv.Itoa(status)
	}
	m.registry.MustRegister(&m.tables, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	latencies := []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120}
	m.requests = m.counter("requests_total", "Requests answered.", "operation", "warehouse", "status")
	m.requestSeconds = m.histogram("request_duration_seconds", "Time to answer a request.", latencies, "operation")
	m.upstreamRequests = m.counter("upstream_requests_total", "Calls to upstreams.", "upstream", "operation", "status")
	m.upstreamSeconds = m.histogram("upstream_duration_seconds", "Time that a call to an upstream took.", latencies, "upstream", "operation")
	m.cacheEvents = m.counter("cache_events_total", "What the cache did.", "event")
	m.reloads = m.counter("config_reloads_total", "Attempts to reload the configuration.", "result")
	m.reloadOK = m.gauge("config_last_reload_successful", "0 while the last reload has failed, otherwise 1.").WithLabelValues()
	m.rewrites = m.counter("rewrites_total", "Rewrites of data files for masked tables.", "result")
	m.sinkRecords = m.counter("audit_sink_records_total", "Audit records that a sink has taken.", "sink")
	m.sinkFailures = m.counter("audit_sink_failures_total", "Failed attempts to feed a sink.", "sink")
	m.rewriteBytes = m.counter("rewrite_bytes_total", "Bytes written by rewrites.").WithLabelValues()
	m.rewriteSeconds = m.histogram("rewrite_duration_seconds", "Time that a rewrite took.",
		[]float64{.01, .05, .25, 1, 2.5, 5, 15, 60, 300}).WithLabelValues()

	m.gauge("build_info", "Always 1; the label gives the version.", "version").WithLabelValues(version).Set(1)
	m.reloadOK.Set(1)
	// An alert on an increase needs the series to exist before the first failure.
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("failed")
	return m
}

func (m *metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: serviceName, Name: name, Help: help}, labels)
	m.registry.MustRegister(vec)
	return vec
}

func (m *metrics) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: serviceName, Name: name, Help: help}, labels)
	m.registry.MustRegister(vec)
	return vec
}

func (m *metrics) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Namespace: serviceName, Name: name, Help: help, Buckets: buckets}, labels)
	m.registry.MustRegister(vec)
	return vec
}

func (m *metrics) status(code int) string {
	if code < 100 || code >= len(m.statuses) {
		return "none"
	}
	return m.statuses[code]
}

// MetricsHandler serves the metrics, and the Go runtime's, as Prometheus text.
func (m *metrics) MetricsHandler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// Gauge adds the metric bergway_<name>, whose value is read at each scrape. It
// fails if the name is taken.
func (m *metrics) Gauge(name, help string, value func() float64) error {
	return m.registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: serviceName, Name: name, Help: help}, value))
}

// ObserveRequest counts an answered request. A 4xx does not add its warehouse
// to the label's values, so names that callers invent cannot crowd out real ones.
func (m *metrics) ObserveRequest(operation, warehouse string, status int, d time.Duration) {
	operation = m.operations.admit(operation)
	if status/100 == 4 {
		warehouse = m.warehouses.known(warehouse)
	} else {
		warehouse = m.warehouses.admit(warehouse)
	}
	m.requests.WithLabelValues(operation, warehouse, m.status(status)).Inc()
	m.requestSeconds.WithLabelValues(operation).Observe(d.Seconds())
}

// ObserveUpstream counts a call to an upstream. A status of 0 means no reply.
func (m *metrics) ObserveUpstream(upstream, operation string, status int, d time.Duration) {
	upstream, operation = m.upstreams.admit(upstream), m.upstreamOperations.admit(operation)
	m.upstreamRequests.WithLabelValues(upstream, operation, m.status(status)).Inc()
	m.upstreamSeconds.WithLabelValues(upstream, operation).Observe(d.Seconds())
}

// ObserveCache counts one of the cache's events.
func (m *metrics) ObserveCache(event string) {
	m.cacheEvents.WithLabelValues(m.events.admit(event)).Inc()
}

// ObserveReload counts an attempt to reload the configuration.
func (m *metrics) ObserveReload(ok bool) {
	if ok {
		m.reloads.WithLabelValues("ok").Inc()
		m.reloadOK.Set(1)
		return
	}
	m.reloads.WithLabelValues("failed").Inc()
	m.reloadOK.Set(0)
}

// ObserveRewrite counts the rewrite of one data file, which wrote so many bytes.
func (m *metrics) ObserveRewrite(result string, bytes int64, d time.Duration) {
	m.rewrites.WithLabelValues(m.results.admit(result)).Inc()
	m.rewriteBytes.Add(float64(max(bytes, 0)))
	m.rewriteSeconds.Observe(d.Seconds())
}

// ObserveSink counts an attempt to give a configured sink so many audit records.
func (m *metrics) ObserveSink(sink string, records int, ok bool) {
	m.sinkRecords.WithLabelValues(sink).Add(float64(records))
	if failures := m.sinkFailures.WithLabelValues(sink); !ok {
		failures.Inc()
	}
}
