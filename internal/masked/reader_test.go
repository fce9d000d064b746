package masked_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/test/gatewaytest"
)

func route(name string) string { return "/v1/wh/namespaces/db/tables/" + name }

// A reader is an engine that has loaded a masked table.
type reader struct {
	t        *testing.T
	gateway  *gatewaytest.Gateway
	keys     aws.Credentials
	reply    *gatewaytest.Response
	location string
	metadata table.Metadata
}

func load(t *testing.T, g *gatewaytest.Gateway, client, name string) *reader {
	t.Helper()
	reply := g.As(client).For(t).Get(route(name)).Expect(200)
	r := &reader{t: t, gateway: g, reply: reply, location: reply.Text("metadata-location"), keys: aws.Credentials{
		AccessKeyID: reply.Text("config", "s3.access-key-id"), SecretAccessKey: reply.Text("config", "s3.secret-access-key"),
		SessionToken: reply.Text("config", "s3.session-token"),
	}}
	r.metadata = must(table.ParseMetadataBytes(r.get(r.location)))
	return r
}

func (r *reader) try(ctx context.Context, location string) (status int, body []byte, err error) {
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, r.gateway.URL+strings.TrimPrefix(location, "s3:/"), nil))
	request.Header.Set("X-Amz-Content-Sha256", "UNSIGNED-PAYLOAD")
	check(v4.NewSigner().SignHTTP(ctx, r.keys, request, "UNSIGNED-PAYLOAD", "s3", "us-east-1", time.Now()))
	response, err := r.gateway.Transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}

// expect fetches a file, and fails unless the reply has the status and holds the text.
func (r *reader) expect(location string, status int, text string) []byte {
	r.t.Helper()
	got, body, err := r.try(r.t.Context(), location)
	if err != nil || got != status || !bytes.Contains(body, []byte(text)) || status != 200 && bytes.Contains(body, []byte("raw-")) {
		r.t.Fatalf("%s: got %d %.400q (%v), want %d %q and no raw path", location, got, body, err, status, text)
	}
	return body
}

func (r *reader) get(location string) []byte {
	r.t.Helper()
	return r.expect(location, 200, "")
}

// list returns the manifest list of the nth snapshot, or for 0 of the current one.
func (r *reader) list(n int) string {
	if n == 0 {
		return r.metadata.CurrentSnapshot().ManifestList
	}
	return r.metadata.SnapshotByID(snapshotID(n)).ManifestList
}

func (r *reader) manifests(n int) []iceberg.ManifestFile {
	r.t.Helper()
	return must(iceberg.ReadManifestList(bytes.NewReader(r.get(r.list(n)))))
}

func (r *reader) entries(manifest iceberg.ManifestFile) []iceberg.ManifestEntry {
	r.t.Helper()
	content := r.get(manifest.FilePath())
	if int64(len(content)) != manifest.Length() {
		r.t.Errorf("a manifest has %d bytes, and its list says %d", len(content), manifest.Length())
	}
	return must(iceberg.ReadManifest(manifest, bytes.NewReader(content), false))
}

func (r *reader) dataFiles(n int) (live []iceberg.DataFile) {
	r.t.Helper()
	for _, manifest := range r.manifests(n) {
		for _, entry := range r.entries(manifest) {
			if entry.Status() != iceberg.EntryStatusDELETED {
				live = append(live, entry.DataFile())
			}
		}
	}
	return live
}

// parquetRows returns a file's rows as JSON.
func parquetRows(content []byte) []string {
	rows := must(pqarrow.ReadTable(context.Background(), bytes.NewReader(content), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator))
	var out bytes.Buffer
	for batches := array.NewTableReader(rows, 0); batches.Next(); {
		check(array.RecordToJSON(batches.RecordBatch(), &out))
	}
	return strings.Split(strings.TrimSpace(out.String()), "\n")
}

func (r *reader) rowsOf(dataFiles ...iceberg.DataFile) (rows []string) {
	r.t.Helper()
	for _, file := range dataFiles {
		content := r.get(file.FilePath())
		found := parquetRows(content)
		if int64(len(content)) != file.FileSizeBytes() || int64(len(found)) != file.Count() {
			r.t.Errorf("a file has %d bytes and %d rows, and its entry says %d and %d", len(content), len(found), file.FileSizeBytes(), file.Count())
		}
		rows = append(rows, found...)
	}
	slices.Sort(rows)
	return rows
}

func (r *reader) expectRows(n int, want []string) {
	r.t.Helper()
	equal(r.t, fmt.Sprint("the rows of snapshot ", n), r.rowsOf(r.dataFiles(n)...), want)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// stored returns the paths of the files in a store whose names end in suffix.
func stored(store, suffix string) (paths []string) {
	_ = filepath.WalkDir(store, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func storeOf(g *gatewaytest.Gateway) string { return filepath.Join(g.DataDir(), "masked") }

// age makes every file in a store older.
func age(store string, by time.Duration) {
	for _, path := range stored(store, "") {
		at := must(os.Stat(path)).ModTime().Add(-by)
		check(os.Chtimes(path, at, at))
	}
}

// beside opens a gateway's configuration a second time, as a command does.
func beside(t *testing.T, g *gatewaytest.Gateway) (*access.Service, *masked.Service) {
	cfg := must(config.Load(g.ConfigPath()))
	svc, tables := must(access.New(cfg, access.Options{})), masked.New(masked.Options{})
	tables.Configure(cfg, must(cfg.Keys()))
	t.Cleanup(svc.Close)
	t.Cleanup(tables.Close)
	return svc, tables
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// rewrites returns a gateway's count of the files that it has rewritten.
func rewrites(g *gatewaytest.Gateway) string {
	response, err := http.Get(g.AdminURL + "/metrics")
	check(err)
	defer func() { _ = response.Body.Close() }()
	found := regexp.MustCompile(`(?m)^bergway_\w*rewrites_total\{.*result="ok".*\} (\d+)$`).FindSubmatch(must(io.ReadAll(response.Body)))
	if found == nil {
		return "0"
	}
	return string(found[1])
}

// unchecked sends a request as ann, and expects text in a reply that the protocol's OpenAPI
// file cannot describe: it allows no null partition value, and no failed plan at all.
func unchecked(t *testing.T, g *gatewaytest.Gateway, method, path, text string) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), method, g.URL+path, strings.NewReader("{}")))
	request.SetBasicAuth("ann", "ann-secret")
	response, err := g.Transport.RoundTrip(request)
	check(err)
	defer func() { _ = response.Body.Close() }()
	if body := string(must(io.ReadAll(response.Body))); response.StatusCode != 200 || !strings.Contains(body, text) || strings.Contains(body, "raw-") {
		t.Errorf("got %d %s, want %s and no raw path", response.StatusCode, body, text)
	}
}
