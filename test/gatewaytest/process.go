package gatewaytest

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/daemon"
)

// childVariable tells a copy of the test binary to be a gateway, and names its configuration.
const childVariable = "BERGWAY_TEST_CHILD_CONFIG"

// Main is the TestMain of a package that uses StartProcess. The test binary itself then
// serves as the gateway's, so that nothing has to be built.
func Main(m *testing.M) {
	path := os.Getenv(childVariable)
	if path == "" {
		_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	running, err := daemon.Start(ctx, daemon.Options{Path: path, Version: "test", Logger: logger})
	if err == nil {
		err = running.Run(ctx, hangups)
	}
	stop()
	if err != nil {
		logger.Error("failed", "error", err)
		os.Exit(1)
	}
}

// A Process is a gateway that runs in a process of its own.
type Process struct {
	*Gateway
	command *exec.Cmd
	exited  chan struct{}
}

// StartProcess is StartIn in a child process. The package's TestMain must call Main.
func StartProcess(t testing.TB, dir, config string, files ...string) *Process {
	t.Helper()
	p := &Process{Gateway: prepare(t, dir, config, files), exited: make(chan struct{})}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	p.command = exec.Command(self, "-test.run=^$")
	p.command.Env = append(os.Environ(), childVariable+"="+p.ConfigPath())
	p.command.Stdout, p.command.Stderr = p.log, p.log
	if err := p.command.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.command.Wait()
		close(p.exited)
	}()
	p.stop = sync.OnceFunc(p.Kill)
	found := p.AwaitLog(`msg=serving url=(\S+) admin_url=(\S+) `)
	p.URL, p.AdminURL = found[1], found[2]
	return p
}

// AwaitLog waits until the log matches a regular expression, and returns its groups.
func (p *Process) AwaitLog(pattern string) []string {
	p.t.Helper()
	expression, deadline := regexp.MustCompile(pattern), time.After(time.Minute)
	for ended := false; ; {
		if found := expression.FindStringSubmatch(p.Logs()); found != nil {
			return found
		} else if ended {
			p.t.Fatalf("the gateway never logged %q", pattern)
		}
		select {
		case <-p.exited:
			ended = true
		case <-deadline:
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) { _ = p.command.Process.Signal(signal) }

// Wait waits for the process to end, and returns its exit code.
func (p *Process) Wait() int {
	<-p.exited
	return p.command.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL, and waits for that.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	p.Wait()
}

// PID returns the process's id.
func (p *Process) PID() int { return p.command.Process.Pid }
