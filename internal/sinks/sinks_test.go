package sinks

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/telemetry"
)

func TestABatchIsOfferedUntilItIsTaken(t *testing.T) {
	dir, logger := t.TempDir(), slog.New(slog.DiscardHandler)
	log, err := audit.Open(audit.Options{Dir: dir, Key: bytes.Repeat([]byte("k"), 32)})
	if err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"a", "b", "c"} {
		if err := log.Write(&audit.Record{RequestID: id}); err != nil {
			t.Fatal(err)
		}
	}
	metrics, err := telemetry.Setup(t.Context(), telemetry.Options{Logger: logger})
	if err = errors.Join(err, log.Close()); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = metrics.Shutdown(context.Background()) }()

	// feed runs the sink as one process would, and ends it during the last of the steps.
	var offered []string
	feed := func(steps ...func() error) {
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		deliver := func(_ context.Context, batch []entry) error {
			step := steps[0]
			if steps = steps[1:]; len(steps) == 0 {
				stop()
			}
			offered = append(offered, batch[0].RequestID)
			return step()
		}
		s := &sink{
			Options: Options{Dir: dir, Telemetry: metrics, Logger: logger}, settings: config.Sink{Name: "siem", Interval: time.Millisecond},
			destination: destination{deliver: deliver, maxLines: 1, maxBytes: 1 << 20},
		}
		s.run(ctx)
	}
	take, fail := func() error { return nil }, func() error { return errors.New("down") }
	feed(fail, func() error { panic("a library's bug") }, take, fail)
	feed(take)
	if want := []string{"a", "a", "a", "b", "b"}; !slices.Equal(offered, want) {
		t.Errorf("the records offered were %v, not %v", offered, want)
	}
}

func TestOnlyA2xxOfTheAddressItselfIsADelivery(t *testing.T) {
	for status, delivered := range map[int]bool{200: true, 204: true, 302: false, 307: false, 400: false, 500: false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/login" {
				w.Header().Set("Location", "/login")
				w.WriteHeader(status)
			}
		}))
		if err := new(sink).post(t.Context(), server.URL, "application/json", []byte("[]")); (err == nil) != delivered {
			t.Errorf("a %d gave %v", status, err)
		}
		server.Close()
	}
}
