package proxy

import (
	"context"
	"net/http"
	"time"

	"github.com/bergway/bergway/internal/rawjson"
)

// health is the body of the health routes. It names no address and no cause, since anyone may ask.
type health struct {
	Status    string            `json:"status"`
	Audit     string            `json:"audit,omitempty"`
	Redis     string            `json:"redis,omitempty"`
	Upstreams map[string]string `json:"upstreams,omitempty"`
}

// serveHealth answers a health check, and reports whether r was one. A dead upstream or
// Redis leaves the gateway ready: the other warehouses still work.
func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) bool {
	path := r.URL.Path
	if path != "/health" && path != "/health/live" && path != "/health/ready" ||
		r.Method != http.MethodGet && r.Method != http.MethodHead {
		return false
	}
	report, status := health{Status: "ok"}, http.StatusOK
	current := s.state.Load()
	if path == "/health" && current != nil {
		report = s.details(r.Context(), current)
	}
	if path != "/health/live" && (current == nil || s.audit.Healthy() != nil) {
		report.Status, status = "unavailable", http.StatusServiceUnavailable
	}
	(&reply{status: status, body: rawjson.Of(report)}).send(w)
	return true
}

func (s *Server) details(ctx context.Context, current *state) health {
	report := health{Status: "ok", Upstreams: map[string]string{}}
	describe := func(err error) string {
		if err != nil {
			report.Status = "degraded"
			return "down"
		}
		return "ok"
	}
	report.Audit = describe(s.audit.Healthy())
	if s.cache.Redis() != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		report.Redis = describe(s.cache.Ping(ctx))
	}
	for name := range current.config.Upstreams {
		report.Upstreams[name] = describe(current.access.Upstream(name).Health())
	}
	return report
}
