package upstream_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/standin"
	"github.com/bergway/bergway/upstream"
)

func TestNoOutageLooksLikeAVerdict(t *testing.T) {
	faults := map[string]struct {
		fault  standin.Interceptor
		status int
	}{
		"401":               {icebergError(401, "NotAuthorizedException", "no"), 502},
		"403":               {icebergError(403, "ForbiddenException", "no"), 502},
		"419":               {icebergError(419, "AuthenticationTimeoutException", "no"), 502},
		"403 page":          {standin.Answer(403, htmlPage), 502},
		"404 page":          {standin.Answer(404, htmlPage), 502},
		"404 empty":         {standin.Answer(404, ""), 502},
		"404 of a proxy":    {standin.Answer(404, `{"message":"no Route matched with those values"}`), 502},
		"404 of a route":    {standin.Answer(404, `{"error_code":"ENDPOINT_NOT_FOUND","message":"No API found"}`), 502},
		"200 page":          {standin.Answer(200, htmlPage), 502},
		"200 empty":         {standin.Answer(200, ""), 502},
		"200 null":          {standin.Answer(200, "null"), 502},
		"200 array":         {standin.Answer(200, "[]"), 502},
		"200 wrong types":   {standin.Answer(200, `{"defaults":1,"namespace":1,"namespaces":1,"identifiers":[1],"metadata":1}`), 502},
		"200 with an error": {standin.Answer(200, `{"error":{"message":"no","type":"NoSuchTableException","code":404}}`), 502},
		"200 too large":     {standin.Answer(200, "{"+strings.Repeat(" ", testMaxBody)+"}"), 502},
		"204":               {standin.Answer(204, ""), 502},
		"304 unasked":       {standin.Answer(304, ""), 502},
		"429":               {standin.Answer(429, "", "Retry-After", "60"), 429},
		"503":               {standin.Answer(503, htmlPage, "Retry-After", "60"), 503},
	}
	for name, test := range faults {
		t.Run(name, func(t *testing.T) {
			server, s := start(t, standin.Plain)
			server.Intercept(test.fault)
			s.fails(t, loadT(), test.status, "") // at config
			server.Intercept(nil)
			s.must(t, loadT())
			server.Intercept(test.fault)
			for _, call := range []*model.Call{
				loadT(), on(model.TableExists, "db.t", ""), on(model.ListTables, "db", ""),
				on(model.ListNamespaces, "", ""), on(model.LoadNamespaceMetadata, "db", ""),
			} {
				s.fails(t, call, test.status, "")
			}
		})
	}
}

func TestReadsAreRetriedABoundedNumberOfTimes(t *testing.T) {
	for name, test := range map[string]struct {
		flavour standin.Flavour
		fault   standin.Interceptor // nil: the flavour's throttling
		status  int
	}{
		"500":             {standin.Plain, icebergError(500, "RuntimeException", "boom"), 502},
		"504":             {standin.Plain, standin.Answer(504, ""), 504},
		"cut short":       {standin.Plain, standin.Answer(200, "{", "Content-Length", "9"), 502},
		"unity throttles": {standin.Unity, nil, 429},
		"glue throttles":  {standin.Glue, nil, 429},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, s := start(t, test.flavour)
			if test.fault == nil {
				test.fault = server.Throttle
			}
			server.On("loadTable", standin.Times(2, test.fault))
			s.must(t, loadT())
			server.On("loadTable", test.fault)
			if e := s.failure(t, loadT(), test.status, ""); test.status == 429 && e.RetryAfter == 0 {
				t.Error("the client is not told to wait")
			}
			wantSent(t, server, model.LoadTable, 6)
		})
	}
}

func TestHungUpstreamTimesOut(t *testing.T) {
	for operation, status := range map[string]int{"getToken": 502, "getConfig": 504, "loadTable": 504} {
		t.Run(operation, func(t *testing.T) {
			t.Parallel()
			server, _ := start(t, standin.Polaris)
			s := open(t, server.Upstream().With("timeout", "500ms"), server.Warehouse("u"))
			server.On(operation, standin.Hang)
			s.fails(t, loadT(), status, "")
		})
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := standin.Start(t, standin.Plain)
	for _, operation := range []string{"getToken", "getConfig", "loadTable"} {
		server, s := start(t, standin.Unity)
		server.On(operation, standin.Answer(307, "", "Location", elsewhere.URL+"/v1/config"))
		s.fails(t, loadT(), http.StatusBadGateway, "")
	}
	if n := elsewhere.Count(); n > 0 {
		t.Errorf("the other server got %d requests", n)
	}
}

func TestBreakerSparesAServerThatIsDown(t *testing.T) {
	t.Parallel()
	server, s := start(t, standin.Plain)
	s.must(t, loadT())
	server.Intercept(standin.Answer(503, "", "Retry-After", "60"))
	for range 30 {
		s.fails(t, loadT(), http.StatusServiceUnavailable, "")
	}
	if sent := server.Count("loadTable"); sent > 20 {
		t.Errorf("%d of 30 calls reached the server", sent-1)
	}
	s.fails(t, appendToT(), http.StatusServiceUnavailable, "")
	if s.upstream.Health() == nil {
		t.Error("Health reports nothing")
	}
	server.Intercept(nil)
	eventually(t, func() bool {
		_, err := s.Do(t.Context(), loadT())
		return err == nil
	})
	if err := s.upstream.Health(); err != nil {
		t.Errorf("Health = %v after a success", err)
	}
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting")
		}
	}
}

func TestOneBrokenTableOrImpatientCallerDoesNotOpenTheBreaker(t *testing.T) {
	server, s := start(t, standin.Plain)
	server.On("loadTable", standin.Answer(500, "", "Retry-After", "60"))
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for range 30 {
		s.fails(t, loadT(), http.StatusBadGateway, "")
	}
	for range 30 {
		_, _ = s.Do(gone, loadT())
	}
	s.must(t, on(model.ListTables, "db", ""))
}

func TestCallsInFlightAreCapped(t *testing.T) {
	server, _ := start(t, standin.Polaris)
	s := open(t, server.Upstream().With("max_in_flight", 2), server.Warehouse("u"))
	var inFlight atomic.Int32
	server.On("loadTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		if n := inFlight.Add(1); n > 2 {
			t.Errorf("%d calls are in flight", n)
		}
		time.Sleep(5 * time.Millisecond)
		inFlight.Add(-1)
		serve(w)
	})
	concurrently(t, 20, s, loadT())
}

func concurrently(t *testing.T, n int, s subject, call *model.Call) {
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() {
			if _, err := s.Do(t.Context(), call); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
}

func TestErrorsHoldNoAddressOrSecret(t *testing.T) {
	for _, status := range []int{400, 401, 403, 404, 409, 500, 503} {
		server, _ := start(t, standin.Polaris)
		s := open(t, server.Upstream().With("headers", map[string]string{"Polaris-Realm": "POLARIS", "X-Key": "header-secret"}), server.Warehouse("u"))
		host := strings.TrimPrefix(server.URL, "http://")
		var token atomic.Value
		server.On("loadTable", func(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
			token.Store(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
			w.Header().Set("Retry-After", "60")
			said := fmt.Sprintf("at %s on %s via https://internal.example/x with %v and %s", server.URI, host, r.Header, standin.GatewaySecret)
			icebergError(status, "SomeException", said)(w, r, serve)
		})
		_, err := s.Do(t.Context(), loadT())
		for _, private := range []string{"127.0.0.1", "internal.example", token.Load().(string), "header-secret", standin.GatewaySecret} {
			if err == nil || strings.Contains(err.Error(), private) {
				t.Errorf("%d: %q is in: %v", status, private, err)
			}
		}
	}
	server, s := start(t, standin.Plain)
	server.Close()
	e := s.failure(t, loadT(), http.StatusBadGateway, "")
	if text := fmt.Sprint(e.Message, s.upstream.Health()); strings.Contains(text, "127.0.0.1") {
		t.Errorf("the address is in: %s", text)
	}
}

func TestCausesTellALoginFromAPermission(t *testing.T) {
	server, s := start(t, standin.Plain)
	for status, cause := range map[int]error{401: upstream.ErrLogin, 403: upstream.ErrForbidden} {
		server.On("loadTable", icebergError(status, "SomeException", "no"))
		if e := s.failure(t, loadT(), http.StatusBadGateway, ""); !errors.Is(e, cause) {
			t.Errorf("%d: the cause is %v", status, e.Cause)
		}
	}
}
