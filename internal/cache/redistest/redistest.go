// Package redistest starts Redis servers for tests, on loopback.
//
// It runs redis-server from PATH, and miniredis where there is none. With
// BERGWAY_REQUIRE_REDIS set, a missing redis-server fails the test instead.
package redistest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

const startTimeout = 30 * time.Second

// Server is a Redis that is stopped when its test ends.
type Server struct {
	// Addr is host:port, and stays the same across restarts.
	Addr string

	t       testing.TB
	command []string
	stop    func()
}

// Real reports whether [Start] runs redis-server, and not miniredis.
func Real(t testing.TB) bool {
	t.Helper()
	_, err := exec.LookPath("redis-server")
	if err != nil && os.Getenv("BERGWAY_REQUIRE_REDIS") != "" {
		t.Fatalf("BERGWAY_REQUIRE_REDIS is set: %v", err)
	}
	return err == nil
}

// Start starts an empty server. The arguments come first on redis-server's
// command line, and miniredis ignores them.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{t: t}
	dir := t.TempDir()
	t.Cleanup(s.Stop)
	if !Real(t) {
		s.Addr = "127.0.0.1:0"
		s.Restart()
		return s
	}
	for range 5 { // Another process may take the port first.
		port := FreePort(t)
		s.Addr = net.JoinHostPort("127.0.0.1", port)
		s.command = append(args[:len(args):len(args)], "--bind", "127.0.0.1", "--port", port, "--dir", dir)
		if s.startProcess() {
			return s
		}
	}
	t.Fatalf("redis-server %q did not start", s.command)
	return nil
}

// FreePort returns a loopback port that was free a moment ago.
func FreePort(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// URL returns the server's redis:// URL.
func (s *Server) URL() string { return "redis://" + s.Addr + "/0" }

// Client returns a client that is closed when the test ends.
func (s *Server) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2})
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Stop kills the server, if it is running.
func (s *Server) Stop() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}

// Restart kills the server and starts it again. It comes back empty, unless
// redis-server has saved a snapshot.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	if s.command != nil {
		if !s.startProcess() {
			s.t.Fatalf("redis-server %q did not start again", s.command)
		}
		return
	}
	mini := miniredis.NewMiniRedis()
	if err := mini.StartAddr(s.Addr); err != nil {
		s.t.Fatal(err)
	}
	s.Addr, s.stop = mini.Addr(), mini.Close
}

func (s *Server) startProcess() bool {
	cmd := exec.Command("redis-server", s.command...)
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // It ends by being killed.
		close(exited)
	}()
	s.stop = func() {
		_ = cmd.Process.Kill() // It may have exited.
		<-exited
	}
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		select {
		case <-exited:
			return false
		case <-time.After(5 * time.Millisecond):
			if s.answers(cmd.Process.Pid) {
				return true
			}
		}
	}
	s.Stop()
	return false
}

// answers reports whether the process with this id is ready on s.Addr.
func (s *Server) answers(pid int) bool {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return false
	}
	_ = conn.Close()
	client := redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2, MaxRetries: -1})
	defer func() { _ = client.Close() }()
	info := client.InfoMap(context.Background())
	return redis.IsAuthError(info.Err()) ||
		info.Item("Server", "process_id") == strconv.Itoa(pid) && info.Item("Persistence", "loading") != "1"
}
