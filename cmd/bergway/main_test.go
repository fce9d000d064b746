package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// invoke runs a command line to its end.
func invoke(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut bytes.Buffer
	code = run(t.Context(), args, strings.NewReader(""), &out, &errOut)
	return code, out.String(), errOut.String()
}

func configFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bergway.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const smallestConfig = "version: 1\nupstreams: {u: {type: local}}\nwarehouses: {wh: {upstream: u}}\n"

func TestExitCodes(t *testing.T) {
	good, bad := configFile(t, smallestConfig), configFile(t, smallestConfig+"cache:\n  memroy: 1GiB\n")
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"version"}, 0, "bergway "},
		{[]string{"version", "--json"}, 0, `"commit"`},
		{[]string{"--help"}, 0, "serve"},
		{[]string{"check", "--config", good}, 0, "is valid"},
		{[]string{"check", "--config", good, "--json"}, 0, `"ok": true`},
		{[]string{"check", "--config", bad}, 1, "bergway.yaml:5:3"},
		{[]string{"check", "--config", bad}, 1, `"memory"`},
		{[]string{"check", "--config", bad, "--json"}, 1, `"line": 5`},
		{[]string{"serve", "--config", bad}, 1, "memroy"},
		{[]string{"serve", "--config", good + ".missing"}, 1, ".missing"},
		{[]string{"serve", "--log-level", "loud"}, 2, "--log-level"},
		{[]string{"serve", "extra"}, 2, "extra"},
		{[]string{"check", "--nonsense"}, 2, "--nonsense"},
		{[]string{"sevre"}, 2, "serve"},
	} {
		code, stdout, stderr := invoke(t, c.args...)
		if code != c.code || !strings.Contains(stdout+stderr, c.says) {
			t.Errorf("%v: want %d and %q, got %d\n%s%s", c.args, c.code, c.says, code, stdout, stderr)
		}
	}
	if _, err := os.Stat(filepath.Join(filepath.Dir(good), "bergway-data")); err == nil {
		t.Error("check wrote to the disk")
	}
}

func TestSecretsAreAcceptedByTheConfiguration(t *testing.T) {
	_, key, _ := invoke(t, "secret")
	_, other, _ := invoke(t, "secret", "--json")
	var made map[string]string
	if err := json.Unmarshal([]byte(other), &made); err != nil || strings.TrimSpace(key) == made["secret"] {
		t.Fatalf("got %q and %q: %v", key, other, err)
	}
	path := configFile(t, smallestConfig+"server:\n  secret_key: "+key+"auth: {clients: [{id: a, secret_hash: '"+made["secret_hash"]+"'}]}")
	if code, _, stderr := invoke(t, "check", "--config", path); code != 0 {
		t.Error(stderr)
	}
}

// untilLine runs a command that serves, and returns what it has printed up to a line that holds last.
func untilLine(t *testing.T, last string, args ...string) (printed string, stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	exited := make(chan int)
	go func() {
		code := run(ctx, args, strings.NewReader(""), writer, writer)
		_ = writer.Close()
		exited <- code
	}()
	lines := bufio.NewScanner(reader)
	for !strings.Contains(printed, last) && lines.Scan() {
		printed += lines.Text() + "\n"
	}
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	return printed, func() {
		cancel()
		if code := <-exited; code != 0 {
			t.Fatalf("exit code %d after\n%s", code, printed)
		}
	}
}

func TestTheDemoShowsBothViewsAndLeavesAConfiguration(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	dir := t.TempDir()
	var credential string
	for range 2 { // a second run finds its tables there
		printed, stop := untilLine(t, "Ctrl-C", "demo", "--dir", dir, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
		stop()
		raw := regexp.MustCompile(`engineer +1 +Amber Example +amber\.example@example\.org +\d{3}-00-(\d{4}) +(\d{4})-`).FindStringSubmatch(printed)
		card := regexp.MustCompile(`engineer +1 +Amber Example +0000-\d{4}-\d{4}-(\d{4})`).FindStringSubmatch(printed)
		if raw == nil || card == nil {
			t.Fatalf("the engineer's rows are missing from\n%s", printed)
		}
		for _, want := range []string{
			`analyst +1 +x{13} +xxxxx\.xxxxxxx@xxxxxxx\.xxx +nnn-nn-` + raw[1] + ` +` + raw[2] + `-01-01`,
			`analyst +1 +x{13} +nnnn-nnnn-nnnn-` + card[1],
			`"client:engineer".*"billing.cards.payments".*\n.*"pii.card":"raw"`,
			`"client:analyst".*"billing.cards.payments".*\n.*"pii.card":"masked"`,
		} {
			if !regexp.MustCompile(want).MatchString(printed) {
				t.Errorf("want %s in\n%s", want, printed)
			}
		}
		credential = regexp.MustCompile(`credential="analyst:(\S+)"`).FindStringSubmatch(printed)[1]
	}

	printed, stop := untilLine(t, "serving", "serve", "--config", filepath.Join(dir, "bergway.yaml"))
	defer stop()
	url := regexp.MustCompile(` url=(\S+)`).FindStringSubmatch(printed)[1]
	request, _ := http.NewRequestWithContext(t.Context(), "GET", url+"/v1/crm/namespaces/sales/tables/customers", nil)
	request.SetBasicAuth("analyst", credential)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if body, _ := io.ReadAll(response.Body); !bytes.Contains(body, []byte("bergway-masked")) {
		t.Errorf("got %d %s", response.StatusCode, body)
	}
}
