//go:build ignore

// Command otlp-receiver serves OTLP/HTTP at the address given. It decodes each request with the
// OpenTelemetry Collector's pdata library, and prints it as one line of JSON.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

func receive[T any](path string, decode func([]byte) (T, error), encode func(T) ([]byte, error)) {
	http.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		signal, err := decode(body)
		if err == nil {
			body, err = encode(signal)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		fmt.Printf("%s\n", body)
	})
}

func main() {
	receive("/v1/logs", new(plog.ProtoUnmarshaler).UnmarshalLogs, new(plog.JSONMarshaler).MarshalLogs)
	receive("/v1/metrics", new(pmetric.ProtoUnmarshaler).UnmarshalMetrics, new(pmetric.JSONMarshaler).MarshalMetrics)
	receive("/v1/traces", new(ptrace.ProtoUnmarshaler).UnmarshalTraces, new(ptrace.JSONMarshaler).MarshalTraces)
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
