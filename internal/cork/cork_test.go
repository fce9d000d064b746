package cork

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

func TestEveryByteArrivesInOrderByTheTimeDuringReturns(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = near.Close() }()
	far, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = far.Close() }()

	conn, random := &Conn{TCPConn: near.(*net.TCPConn)}, rand.NewChaCha8([32]byte{})
	for _, sizes := range [][]int{{}, {1}, {maxHeld}, {maxHeld, 9000}, {maxHeld + 1, 1}, {5, 5, maxHeld, 5}} {
		var sent []byte
		During(NewContext(t.Context(), conn), func() {
			for _, size := range sizes {
				part := make([]byte, size)
				_, _ = random.Read(part)
				if n, err := conn.Write(part); n != size || err != nil {
					t.Fatalf("%v: wrote %d of %d: %v", sizes, n, size, err)
				}
				sent = append(sent, part...)
				clear(part) // a writer may reuse its buffer
			}
		})
		received := make([]byte, len(sent))
		if _, err := io.ReadFull(far, received); err != nil || !bytes.Equal(received, sent) {
			t.Fatalf("%v: other bytes arrived: %v", sizes, err)
		}
	}
}
