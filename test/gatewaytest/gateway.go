// Package gatewaytest runs a real gateway on loopback for black-box tests, and talks to it
// as engines do. Where the OpenAPI file is at hand, every reply is checked against it.
package gatewaytest

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/daemon"
	"github.com/bergway/bergway/internal/telemetry"
)

// SecretKey is the secret_key of every gateway that this package configures.
const SecretKey = "a-test-key-of-thirty-two-characters"

// A Gateway is a running gateway. It stops when the test ends.
type Gateway struct {
	URL, AdminURL string
	// Dir holds bergway.yaml, and the data folder "data".
	Dir string
	// Transport sends every client's requests. Replace it before the first, for TLS.
	Transport http.RoundTripper

	t      testing.TB
	log    *syncBuffer
	daemon *daemon.Daemon
	stop   func()
}

// Start runs a gateway in this process. config is YAML; `version` and `server` are added
// unless it has them. files are further files to put beside it, as name and content.
func Start(t testing.TB, config string, files ...string) *Gateway {
	t.Helper()
	return StartIn(t, t.TempDir(), config, files...)
}

// StartIn is Start in a folder that another gateway may share, or may have used before.
func StartIn(t testing.TB, dir, config string, files ...string) *Gateway {
	t.Helper()
	g := prepare(t, dir, config, files)
	level := slog.LevelDebug
	if _, measuring := t.(*testing.B); measuring {
		level = slog.LevelInfo
	}
	logger := slog.New(telemetry.LogHandler(slog.NewTextHandler(g.log, &slog.HandlerOptions{Level: level})))
	var err error
	g.daemon, err = daemon.Start(t.Context(), daemon.Options{
		Path: g.ConfigPath(), Listen: "127.0.0.1:0", AdminListen: "127.0.0.1:0", Version: "test", Logger: logger,
	})
	if err != nil {
		t.Fatalf("the gateway did not start: %v", err)
	}
	g.URL, g.AdminURL = g.daemon.URL, g.daemon.AdminURL
	g.stop = sync.OnceFunc(func() {
		if err := g.daemon.Stop(); err != nil {
			t.Errorf("stopping the gateway: %v", err)
		}
	})
	return g
}

func prepare(t testing.TB, dir, config string, files []string) *Gateway {
	t.Helper()
	g := &Gateway{Dir: dir, t: t, log: &syncBuffer{}, Transport: &http.Transport{MaxIdleConnsPerHost: 64}, stop: func() {}}
	for i := 0; i < len(files); i += 2 {
		g.WriteFile(files[i], files[i+1])
	}
	g.WriteConfig(config)
	t.Cleanup(func() {
		g.Stop()
		if t.Failed() {
			const shown = 6000
			log := g.Logs()
			t.Logf("the gateway's log ends:\n%s", log[max(0, len(log)-shown):])
		}
	})
	return g
}

// Stop shuts the gateway down and waits for it.
func (g *Gateway) Stop() {
	(&http.Client{Transport: g.Transport}).CloseIdleConnections()
	g.stop()
}

// ConfigPath returns the path of the configuration file.
func (g *Gateway) ConfigPath() string { return filepath.Join(g.Dir, "bergway.yaml") }

// DataDir returns the gateway's data_dir.
func (g *Gateway) DataDir() string { return filepath.Join(g.Dir, "data") }

// WriteFile puts a file beside the configuration.
func (g *Gateway) WriteFile(name, content string) {
	g.t.Helper()
	if err := os.WriteFile(filepath.Join(g.Dir, name), []byte(content), 0o600); err != nil {
		g.t.Fatal(err)
	}
}

// WriteConfig replaces the configuration file, completed as by Start, and does not reload.
func (g *Gateway) WriteConfig(config string) {
	g.t.Helper()
	config = "\n" + config + "\n"
	if !strings.Contains(config, "\nversion:") {
		config += "version: 1\n"
	}
	if !strings.Contains(config, "\nserver:") {
		config += `server: {listen: "127.0.0.1:0", admin_listen: "127.0.0.1:0", data_dir: data, secret_key: ` + SecretKey + "}\n"
	}
	g.WriteFile("bergway.yaml", config[1:])
}

// Reload replaces the configuration of a gateway in this process, and fails the test if it is refused.
func (g *Gateway) Reload(config string) {
	g.t.Helper()
	if err := g.TryReload(config); err != nil {
		g.t.Fatalf("the configuration was refused: %v", err)
	}
}

// TryReload is Reload, returning the refusal.
func (g *Gateway) TryReload(config string) error {
	g.t.Helper()
	g.WriteConfig(config)
	return g.daemon.Reload()
}

// Logs returns all that the gateway has logged.
func (g *Gateway) Logs() string { return g.log.String() }

// Audit returns every record in the audit log.
func (g *Gateway) Audit() []audit.Record {
	g.t.Helper()
	files, err := filepath.Glob(filepath.Join(g.DataDir(), "audit", "*.jsonl"))
	if err != nil {
		g.t.Fatal(err)
	}
	var records []audit.Record
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			g.t.Fatal(err)
		}
		for line := range bytes.Lines(content) {
			var record audit.Record
			if !bytes.HasSuffix(line, []byte("\n")) {
				break // being written
			}
			if err := json.Unmarshal(line, &record); err != nil {
				g.t.Fatalf("%s: %v in %s", file, err, line)
			}
			records = append(records, record)
		}
	}
	return records
}

// Record returns the audit record of a reply.
func (g *Gateway) Record(of *Response) audit.Record {
	g.t.Helper()
	for _, record := range g.Audit() {
		if record.RequestID == of.Header.Get("X-Request-Id") && record.Kind == audit.KindRequest {
			return record
		}
	}
	g.t.Fatalf("the audit log has no record of %s", of)
	return audit.Record{}
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
