package standin

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

// An Interceptor answers a request in the server's place. Calling serve has the server check the
// login, apply the request and write its own reply to the given writer.
type Interceptor func(w http.ResponseWriter, r *Request, serve func(http.ResponseWriter))

// Intercept puts f in front of every request, logins included. nil removes it.
func (s *Server) Intercept(f Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interceptor = f
}

// On is Intercept for the requests of one operation.
func (s *Server) On(operation string, f Interceptor) { s.Intercept(Only(operation, f)) }

// Only applies f to one operation.
func Only(operation string, f Interceptor) Interceptor {
	return func(w http.ResponseWriter, r *Request, serve func(http.ResponseWriter)) {
		if r.Operation == operation {
			f(w, r, serve)
		} else {
			serve(w)
		}
	}
}

// Times applies f to the first n requests that reach it.
func Times(n int, f Interceptor) Interceptor {
	var seen atomic.Int64
	return func(w http.ResponseWriter, r *Request, serve func(http.ResponseWriter)) {
		if seen.Add(1) <= int64(n) {
			f(w, r, serve)
		} else {
			serve(w)
		}
	}
}

// AfterApplying lets the request take effect, and then has f answer.
func AfterApplying(f Interceptor) Interceptor {
	return func(w http.ResponseWriter, r *Request, serve func(http.ResponseWriter)) {
		serve(httptest.NewRecorder())
		f(w, r, serve)
	}
}

// Answer replies with a status, a body, and headers given as name, value, name, value.
func Answer(status int, body string, header ...string) Interceptor {
	return func(w http.ResponseWriter, _ *Request, _ func(http.ResponseWriter)) {
		for i := 0; i+1 < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Hang is an Interceptor that says nothing until the client gives up or the server closes.
func Hang(_ http.ResponseWriter, r *Request, _ func(http.ResponseWriter)) {
	select {
	case <-r.raw.Context().Done():
	case <-r.stop:
	}
	panic(http.ErrAbortHandler)
}

// Drop is an Interceptor that closes the connection without a reply.
func Drop(http.ResponseWriter, *Request, func(http.ResponseWriter)) { panic(http.ErrAbortHandler) }

// Reset is an Interceptor that resets the connection.
func Reset(w http.ResponseWriter, _ *Request, _ func(http.ResponseWriter)) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// Throttle is an Interceptor that sheds load as the flavour does.
func (s *Server) Throttle(w http.ResponseWriter, r *Request, serve func(http.ResponseWriter)) {
	s.quirks.throttle(w, r, serve)
}
