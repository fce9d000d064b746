package blackbox

import (
	"bytes"
	"compress/gzip"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func TestACallerOverItsRateGets429AndChangesNothing(t *testing.T) {
	s, g := teamGateway(t)
	g.Reload(over(s) + teamPolicy + "limits: {requests_per_second: 0.001}")
	g.As("engineer").Get(tPath).Expect(200)
	refusal := g.As("engineer").Post(tPath, setting("k", "v")).Expect(429, "requests_per_second")
	if refusal.Header.Get("Retry-After") != "1000" || changesAt(s) != 0 || g.Record(refusal).Status != 429 {
		t.Errorf("got %v, and %d changes", refusal.Header, changesAt(s))
	}
	g.As("analyst").Get(tPath).Expect(200)
}

func TestLoadIsShedBeforeMemoryRunsOut(t *testing.T) {
	s, g := teamGateway(t)
	held := make([]byte, 32<<20)
	runtime.GC()
	g.Reload(over(s) + teamPolicy + "cache: {memory: 1MiB}\nlimits: {memory: 16MiB}")
	if refusal := g.As("engineer").Post(tPath, setting("k", "v")).Expect(503, "memory"); refusal.Header.Get("Retry-After") == "" || changesAt(s) != 0 {
		t.Errorf("got %v, and %d changes", refusal.Header, changesAt(s))
	}
	g.WithAuthorization("").Get("/health/live").Expect(200)
	runtime.KeepAlive(held)
}

func TestLargeRepliesAreCompressedForClientsThatAsk(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	columns := []string{"ssn"}
	for i := range 300 {
		columns = append(columns, strings.Repeat("c", i+1))
	}
	s.AddTable("db.t", ssnLabel(), columns...)
	g := gatewaytest.Start(t, over(s)+teamPolicy)
	for _, caller := range []string{"engineer", "analyst"} {
		plain := g.As(caller).Get(tPath, "Accept-Encoding", "gzip;q=0, identity").Expect(200)
		packed := g.As(caller).Get(tPath, "Accept-Encoding", "gzip, x-gzip, deflate").Expect(200)
		if plain.Header.Get("Content-Encoding") != "" || packed.Header.Get("Content-Encoding") != "gzip" || len(packed.Body) > len(plain.Body)/4 {
			t.Fatalf("%d bytes with %v, and %d with %v", len(plain.Body), plain.Header, len(packed.Body), packed.Header)
		}
		reader, err := gzip.NewReader(bytes.NewReader(packed.Body))
		if err != nil {
			t.Fatal(err)
		}
		if unpacked, err := io.ReadAll(reader); err != nil || !bytes.Equal(unpacked, plain.Body) {
			t.Errorf("%s gets another reply when it is compressed: %v", caller, err)
		}
	}
}
