package blackbox

import (
	"net/http"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

// A limit on the size of the process's files makes its writes fail as on a full disk, with no mount needed.
func TestAFullDiskStopsServiceAndLosesNoAnswer(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.t", nil, "id:long")
	p := gatewaytest.StartProcess(t, t.TempDir(), over(s)+teamPolicy)
	setRoom := func(bytes uint64) {
		if err := unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil); err != nil {
			t.Error(err)
		}
	}
	s.On("updateTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		setRoom(0)
		serve(w)
	})
	c := p.As("engineer")
	forwarded := c.Post(tPath, setting("k", "v")).Expect(200)

	c.Get(tPath).Expect(503, "audit log")
	c.Post(tPath, setting("k", "w")).Expect(503, "audit log")
	c.Get("/health/ready").Expect(503)
	if n := changesAt(s); n != 1 {
		t.Errorf("%d changes were forwarded", n)
	}
	setRoom(unix.RLIM_INFINITY)
	soon(t, "service to resume", func() bool { return c.Get(tPath).Status == 200 })
	if first := p.Audit()[0]; first.Kind != "intent" || first.RequestID != forwarded.Header.Get("X-Request-Id") {
		t.Errorf("the log begins with %+v", first)
	}
}
