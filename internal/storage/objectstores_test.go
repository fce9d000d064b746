package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A bucket is a small object store, which lists one name on each page. The interop suite
// has the real servers.
type bucket struct {
	mu      sync.Mutex
	objects map[string]string
	upload  *bytes.Buffer
}

func (b *bucket) start(t *testing.T, handle func(http.ResponseWriter, *http.Request)) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.mu.Lock()
		defer b.mu.Unlock()
		handle(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (b *bucket) serve(w http.ResponseWriter, r *http.Request, key string) {
	content, ok := b.objects[key]
	if !ok {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%d"`, len(content)))
	http.ServeContent(w, r, "", time.Unix(1e9, 0), strings.NewReader(content))
}

func (b *bucket) next(prefix, after string) string {
	for _, key := range slices.Sorted(maps.Keys(b.objects)) {
		if strings.HasPrefix(key, prefix) && key > after {
			return key
		}
	}
	return ""
}

func (b *bucket) s3(w http.ResponseWriter, r *http.Request) {
	key, query := strings.TrimPrefix(r.URL.Path, "/b/"), r.URL.Query()
	body, _ := io.ReadAll(r.Body)
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "Credential=id/") || r.Header.Get("X-Amz-Security-Token") != "token":
		w.WriteHeader(http.StatusForbidden)
	case query.Has("list-type"):
		page := ""
		if key := b.next(query.Get("prefix"), query.Get("continuation-token")); key != "" {
			page = fmt.Sprintf(`<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken><Contents><Key>%[1]s</Key></Contents>`, key)
		}
		_, _ = fmt.Fprintf(w, `<ListBucketResult>%s</ListBucketResult>`, page)
	case query.Has("uploads"):
		b.upload = &bytes.Buffer{}
		_, _ = io.WriteString(w, `<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>`)
	case query.Has("partNumber"):
		b.upload.Write(body)
	case query.Has("uploadId"):
		if r.Method == http.MethodPost {
			b.objects[key] = b.upload.String()
			_, _ = io.WriteString(w, `<CompleteMultipartUploadResult/>`)
		}
		b.upload = nil
	case r.Method == http.MethodPut:
		b.objects[key] = string(body)
	case r.Method == http.MethodDelete:
		delete(b.objects, key)
	default:
		b.serve(w, r, key)
	}
}

func s3Properties(endpoint string) map[string]string {
	return map[string]string{"s3.endpoint": endpoint, "s3.access-key-id": "id", "s3.secret-access-key": "key", "s3.session-token": "token"}
}

func TestS3(t *testing.T) {
	b := &bucket{objects: map[string]string{}}
	properties := s3Properties(b.start(t, b.s3))
	files := openFiles(t, Options{Properties: properties, Roots: []string{"s3://b"}})
	checkWriting(t, files, "s3://b")
	if b.upload != nil {
		t.Error("a failed upload was not aborted")
	}
	checkReading(t, openFiles(t, Options{Properties: properties, Roots: []string{"s3a://b/t/"}}), "s3://b/t")

	file, err := files.Open(t.Context(), "s3://b/t2/secret")
	check(t, err)
	check(t, files.Write(t.Context(), "s3://b/t2/secret", strings.NewReader("something else")))
	if _, err := file.ReadAt(make([]byte, 2), 1); err == nil || !strings.Contains(err.Error(), "replaced") {
		t.Errorf("reading a file that was replaced: %v", err)
	}
}

func TestGCS(t *testing.T) {
	b := &bucket{objects: samples()}
	describe := func(key string) map[string]string {
		return map[string]string{"name": key, "size": fmt.Sprint(len(b.objects[key])), "generation": "1", "updated": "2020-01-01T00:00:00Z"}
	}
	endpoint := b.start(t, func(w http.ResponseWriter, r *http.Request) {
		key, isObject := strings.CutPrefix(r.URL.Path, "/storage/v1/b/b/o/")
		switch _, exists := b.objects[key]; {
		case r.Header.Get("Authorization") != "Bearer token":
			w.WriteHeader(http.StatusUnauthorized)
		case !isObject:
			page := map[string]any{}
			if key := b.next(r.FormValue("prefix"), r.FormValue("pageToken")); key != "" {
				page["items"], page["nextPageToken"] = []any{describe(key)}, key
			}
			_ = json.NewEncoder(w).Encode(page)
		case exists && r.FormValue("alt") != "media":
			_ = json.NewEncoder(w).Encode(describe(key))
		default:
			b.serve(w, r, key)
		}
	})
	files := openFiles(t, Options{Properties: map[string]string{"gcs.service.host": endpoint, "gcs.oauth2.token": "token"}, Roots: []string{"gs://b/t"}})
	checkReading(t, files, "gs://b/t")
	if err := files.Write(t.Context(), "gs://b/t/new", strings.NewReader("")); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("writing: %v", err)
	}
}

func TestADLS(t *testing.T) {
	const root = "abfss://c@acct.dfs.core.windows.net/t"
	b := &bucket{objects: samples()}
	endpoint := b.start(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.FormValue("sig") == "secret-cut":
			panic(http.ErrAbortHandler)
		case r.FormValue("sig") != "a+b":
			w.WriteHeader(http.StatusForbidden)
		case r.FormValue("comp") == "list":
			page := `<Blobs><Blob><Name>t/data</Name><Properties><ResourceType>directory</ResourceType></Properties></Blob></Blobs>`
			if key := b.next(r.FormValue("prefix"), r.FormValue("marker")); key != "" {
				page = fmt.Sprintf(`<Blobs><Blob><Name>%s</Name></Blob></Blobs><NextMarker>%[1]s</NextMarker>`, key)
			}
			_, _ = fmt.Fprintf(w, `<EnumerationResults>%s</EnumerationResults>`, page)
		default:
			b.serve(w, r, strings.TrimPrefix(r.URL.Path, "/acct/c/"))
		}
	})
	withSAS := func(sas string) *Files {
		return openFiles(t, Options{Roots: []string{root}, Properties: map[string]string{
			"adls.connection-string.acct": endpoint + "/acct", "adls.sas-token.acct.dfs.core.windows.net": sas,
		}})
	}
	checkReading(t, withSAS("sv=1&sig=a%2Bb"), root)
	_, refused := withSAS("sig=secret").Read(t.Context(), root+"/empty")
	_, cut := withSAS("sig=secret-cut").Read(t.Context(), root+"/empty")
	if !errors.Is(refused, fs.ErrPermission) || cut == nil || strings.Contains(errors.Join(refused, cut).Error(), "secret") {
		t.Errorf("got %v and %v, want failures without the token", refused, cut)
	}

	foreign, _ := parse("abfss://c@acct.example.invalid/t")
	if _, err := newADLSStore(map[string]string{"adls.token": "token"}, foreign); err == nil {
		t.Error("a token would be sent to a host that a location names")
	}
}

func TestAmbientCredentialsAreUsedOnlyOnRequest(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "key")
	t.Setenv("AWS_SESSION_TOKEN", "token")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_PROFILE", "")
	t.Setenv("AWS_CONFIG_FILE", t.TempDir()+"/none")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", t.TempDir()+"/none")
	b := &bucket{objects: samples()}
	endpoint := b.start(t, b.s3)
	properties := map[string]string{"s3.endpoint": endpoint, "gcs.service.host": endpoint, "adls.connection-string": endpoint, "adls.sas-token.other": "sig=1"}
	for _, location := range []string{"s3://b/t/empty", "gs://b/t/empty", "abfss://c@acct.dfs.core.windows.net/t/empty"} {
		_, err := openFiles(t, Options{Properties: properties, Roots: []string{location}}).Read(t.Context(), location)
		if !errors.Is(err, ErrNoCredentials) || Reaches(properties, location) {
			t.Errorf("%s without credentials: %v", location, err)
		}
	}
	properties["s3.credentials"] = "default-chain"
	_, err := openFiles(t, Options{Properties: properties, Roots: []string{"s3://b"}}).Read(t.Context(), "s3://b/t/empty")
	if err != nil || !Reaches(properties, "s3://b") {
		t.Errorf("with default-chain: %v", err)
	}
}

func TestObjectsNeverPassOffWrongBytes(t *testing.T) {
	const content = "0123456789"
	serving := func(limit int, honoursRange bool) *object {
		return &object{size: int64(len(content)), fetch: func(byteRange string) (io.ReadCloser, string, error) {
			var from, to int
			if _, err := fmt.Sscanf(byteRange, "bytes=%d-%d", &from, &to); err != nil || !honoursRange {
				return io.NopCloser(strings.NewReader(content)), "", err
			}
			return io.NopCloser(strings.NewReader(content[from:min(to+1, from+limit)])), fmt.Sprintf("bytes %d-%d/10", from, to), nil
		}}
	}
	part := make([]byte, 8)
	if _, err := serving(3, true).ReadAt(part, 1); err != nil || string(part) != "12345678" {
		t.Errorf("ReadAt over replies that break off: %q, %v", part, err)
	}
	if got, err := io.ReadAll(serving(3, true)); err != nil || string(got) != content {
		t.Errorf("Read over replies that break off: %q, %v", got, err)
	}
	if _, err := io.ReadAll(serving(0, true)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("empty replies: %v", err)
	}
	if _, err := serving(10, false).ReadAt(part, 1); err == nil {
		t.Errorf("a server that ignores ranges gave %q", part)
	}
}
