// Package cork sends a reply's head and body in one system call.
//
// net/http writes the first 4 KiB of a reply by themselves, and then the rest. For a cached
// table that second trip through the network stack is a large part of the whole cost.
package cork

import (
	"context"
	"net"
	"sync"
)

// maxHeld is the size of net/http's buffer.
const maxHeld = 4 << 10

// A Conn is a TCP connection whose next write can be made to wait for the one after it.
type Conn struct {
	*net.TCPConn

	mu     sync.Mutex
	corked bool
	held   []byte
}

type connKey struct{}

// NewContext returns a context that carries c, for http.Server.ConnContext.
func NewContext(ctx context.Context, c *Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// During runs write, and joins the first two writes that it causes on the connection of ctx,
// if there is one. Nothing is held back once it returns.
func During(ctx context.Context, write func()) {
	if c, ok := ctx.Value(connKey{}).(*Conn); ok {
		c.mu.Lock()
		c.corked = true
		c.mu.Unlock()
		defer c.uncork()
	}
	write()
}

func (c *Conn) uncork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.corked = false; len(c.held) > 0 {
		if _, err := c.TCPConn.Write(c.held); err != nil {
			_ = c.Close() // so that nothing follows the gap
		}
		c.held = c.held[:0]
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := len(c.held)
	if c.corked && held+len(p) <= maxHeld {
		c.held = append(c.held, p...)
		return len(p), nil
	}
	if held == 0 {
		return c.TCPConn.Write(p)
	}
	both := net.Buffers{c.held, p}
	c.held = c.held[:0]
	n, err := both.WriteTo(c.TCPConn)
	return max(0, int(n)-held), err
}
