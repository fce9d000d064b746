package cache

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A relay stands between one replica and Redis.
type relay struct {
	addr string
	// While dropping, commands vanish: to the replica, Redis hangs.
	dropping atomic.Bool
	// checks counts the reads of generations that went through.
	checks atomic.Int32
	// Replies wait while replies is locked, and waiting counts them.
	replies sync.RWMutex
	waiting atomic.Int32
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

// newRelay serves plain TCP, or whatever wrap makes of its listener.
func newRelay(t *testing.T, target string, wrap ...func(net.Listener) net.Listener) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{addr: listener.Addr().String()}
	accepting := listener
	for _, wrap := range wrap {
		accepting = wrap(accepting)
	}
	go func() {
		for {
			client, err := accepting.Accept()
			if err != nil {
				return
			}
			go r.serve(client, target)
		}
	}()
	return r
}

func (r *relay) serve(client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer func() { _ = server.Close() }()
		_, _ = io.Copy(writerFunc(func(b []byte) (int, error) {
			if r.dropping.Load() {
				return len(b), nil
			}
			r.checks.Add(int32(bytes.Count(b, []byte("hmget"))))
			return server.Write(b)
		}), client)
	}()
	_, _ = io.Copy(writerFunc(func(b []byte) (int, error) {
		if b[0] == '*' { // an array, as generations come in
			r.waiting.Add(1)
			r.replies.RLock()
			defer r.replies.RUnlock()
			r.waiting.Add(-1)
		}
		return client.Write(b)
	}), server)
}
