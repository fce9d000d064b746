package daemon

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"github.com/bergway/bergway/internal/cork"
)

// net/http answers a request that it cannot parse, such as one with %zz in its path, by
// itself and in plain text. It offers no hook, so the connection swaps that one reply, which
// no handler can produce, for an Iceberg error body.
const cannedHeaders = "\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n\r\n"

type icebergErrors struct{ net.Listener }

func (l icebergErrors) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return icebergErrorsConn{&cork.Conn{TCPConn: tcp}}, err
	}
	return conn, err
}

type icebergErrorsConn struct{ *cork.Conn }

// connContext lets a handler cork its connection.
func connContext(ctx context.Context, conn net.Conn) context.Context {
	if c, ok := conn.(icebergErrorsConn); ok {
		return cork.NewContext(ctx, c.Conn)
	}
	return ctx
}

func (c icebergErrorsConn) Write(p []byte) (int, error) {
	const prefix, longestCanned = "HTTP/1.1 ", 256
	endOfLine := bytes.IndexByte(p[:min(len(p), longestCanned)], '\r')
	if len(p) > longestCanned || endOfLine < len(prefix)+3 || !bytes.HasPrefix(p, []byte(prefix)) ||
		!bytes.HasPrefix(p[endOfLine:], []byte(cannedHeaders)) {
		return c.Conn.Write(p)
	}
	status, _ := strconv.Atoi(string(p[len(prefix) : len(prefix)+3]))
	message := "the request is not valid HTTP; check its path for a % that begins no escape"
	if status == http.StatusRequestHeaderFieldsTooLarge {
		message = fmt.Sprintf("the request's path and headers are over %d bytes", maxHeaderBytes)
	}
	body := fmt.Sprintf(`{"error":{"message":%q,"type":"BadRequestException","code":%d}}`, message, status)
	_, err := fmt.Fprintf(c.Conn, "%s%d %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		prefix, status, http.StatusText(status), len(body), body)
	return len(p), err
}
