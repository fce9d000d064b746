package main

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/test/gatewaytest"
)

func writeAuditLog(t testing.TB, dir string, records func(write func(audit.Record))) {
	t.Helper()
	log, err := audit.Open(audit.Options{Dir: dir, Key: keys.NewRing(gatewaytest.SecretKey).Key(audit.KeyPurpose)})
	if err != nil {
		t.Fatal(err)
	}
	records(func(r audit.Record) {
		if err := log.Write(&r); err != nil {
			t.Fatal(err)
		}
	})
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
}

func loadRecord(id string, day int, principal, resource, cardExposure string) audit.Record {
	return audit.Record{
		RequestID: id, Time: time.Date(2026, 11, day, 12, 0, 0, 0, time.UTC), Principal: principal, Groups: []string{"g" + id},
		Operation: "loadTable", Resource: resource, Decision: "allow", Status: 200, Rules: []string{"engineers"},
		Exposed: map[string]string{"pii.card": cardExposure, "geo": "raw"}, Policy: "0123456789abcdef", RemoteAddr: "127.0.0.1:1",
	}
}

func TestAuditSearchMergesReplicasAndKeepsTextAsText(t *testing.T) {
	const hostile = "=cmd|\x1b[2J\u202e"
	one, two := t.TempDir(), t.TempDir()
	writeAuditLog(t, one, func(write func(audit.Record)) {
		write(loadRecord("1", 1, "client:etl", "sales.db.cards", "raw"))
		write(loadRecord("3", 3, "user:é", "sales.db.cards", "masked"))
		write(audit.Record{RequestID: "5", Operation: "renameTable", Resource: "hr.db.a", Related: []string{"sales.db.b"}, Decision: "deny", Principal: hostile})
	})
	writeAuditLog(t, two, func(write func(audit.Record)) {
		write(loadRecord("2", 2, "client:etl2", "events.db.`a.b`", "raw"))
		write(loadRecord("4", 30, "client:etl", "sales.other.t", "raw"))
	})
	search := func(flags string) string {
		code, stdout, stderr := invoke(t, append([]string{"audit", "search", "--dir", one, "--dir", two}, strings.Fields(flags)...)...)
		if code != 0 {
			t.Fatalf("%s: %s", flags, stderr)
		}
		return stdout
	}
	for flags, want := range map[string]string{
		"": "12345", "--classification pii.card --exposure raw": "124", "--classification PII --exposure masked": "3",
		"--classification pii.car": "", "--exposure masked": "3", "--caller client:etl": "14", "--caller user:é": "3", "--caller group:g2": "2",
		"--resource SALES.db": "135", "--resource *.db.`a.b`": "2", "--operation renameTable": "5", "--decision allow": "1234",
		"--since 2026-11-02 --until 2026-11-30T12:00:00Z": "23", "--since 1h": "5",
	} {
		var records []audit.Record
		if err := json.Unmarshal([]byte(search("--json "+flags)), &records); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, record := range records {
			got += record.RequestID
		}
		if got != want {
			t.Errorf("%q found %q, not %q", flags, got, want)
		}
	}
	for _, format := range []string{"", "--csv", "--json"} {
		if printed := search(format); strings.ContainsAny(printed, "\x1b\u202e") || !strings.Contains(printed, "=cmd|") {
			t.Errorf("%q prints %q", format, printed)
		}
	}
	rows, err := csv.NewReader(strings.NewReader(search("--csv"))).ReadAll()
	if err != nil || len(rows) != 6 || !strings.HasPrefix(rows[5][slices.Index(rows[0], "principal")], "'=") {
		t.Errorf("got %q, %v", rows, err)
	}
	for _, wrong := range []string{"--since=yesterday", "--exposure=plain", "--caller=etl", "--resource=`"} {
		if code, _, _ := invoke(t, "audit", "search", "--dir", one, wrong); code != 2 {
			t.Errorf("%s gave %d", wrong, code)
		}
	}
}

func TestAuditVerifyNamesAnEditedRecord(t *testing.T) {
	path := configFile(t, smallestConfig+"server: {secret_key: "+gatewaytest.SecretKey+"}\naudit: {dir: log}")
	dir := filepath.Join(filepath.Dir(path), "log")
	writeAuditLog(t, dir, func(write func(audit.Record)) {
		for _, exposure := range []string{"masked", "raw", "masked"} {
			write(loadRecord("1", 1, "client:etl", "sales.db.cards", exposure))
		}
	})
	if code, stdout, stderr := invoke(t, "audit", "verify", "--config", path); code != 0 || !strings.Contains(stdout, "verifies: 3 records") {
		t.Fatalf("%d: %s%s", code, stdout, stderr)
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	content, _ := os.ReadFile(files[0])
	if err := os.WriteFile(files[0], bytes.Replace(content, []byte(`"pii.card":"raw"`), []byte(`"pii.card":"masked"`), 1), 0o600); err != nil {
		t.Fatal(err)
	}
	if code, stdout, _ := invoke(t, "audit", "verify", "--config", path, "--json"); code != 1 || !strings.Contains(stdout, `"edited"`) || !strings.Contains(stdout, `"line": 2`) {
		t.Errorf("%d: %s", code, stdout)
	}
}

// BenchmarkAuditSearch asks who saw raw card numbers, of a log of b.N records in which one in a hundred did.
func BenchmarkAuditSearch(b *testing.B) {
	dir := b.TempDir()
	writeAuditLog(b, dir, func(write func(audit.Record)) {
		for i := range b.N {
			write(loadRecord("0123456789abcdef0123456789abcdef", 1, "client:etl", "sales.db.cards", []string{"raw", "masked"}[min(i%100, 1)]))
		}
	})
	b.ResetTimer()
	args := []string{"audit", "search", "--dir", dir, "--classification", "pii.card", "--exposure", "raw"}
	if code := run(b.Context(), args, nil, io.Discard, io.Discard); code != 0 {
		b.Fatal(code)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
}
