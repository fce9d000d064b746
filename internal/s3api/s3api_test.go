package s3api

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
)

const public = "http://127.0.0.1:1/lake"

func vended(k *Keys, s Session) aws.Credentials {
	c := k.Issue(s, public, "s3://b/t", "").Config
	return aws.Credentials{AccessKeyID: c["s3.access-key-id"], SecretAccessKey: c["s3.secret-access-key"], SessionToken: c["s3.session-token"]}
}

func signedRequest(t testing.TB, c aws.Credentials, target string, at time.Time) *http.Request {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("Range", "bytes=0-1")
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err := signer.SignHTTP(context.Background(), c, r, emptyHash, "s3", "eu-west-1", at); err != nil {
		t.Fatal(err)
	}
	return r
}

func digits() Object {
	return Object{Content: strings.NewReader("0123456789"), Size: 10, ETag: "tag", Modified: time.Date(2026, 1, 2, 0, 0, 0, 5, time.UTC)}
}

func TestVerify(t *testing.T) {
	k := NewKeys(keys.NewRing("new", "old"))
	session := Session{
		Ticket: "ticket", Masked: true, Expires: time.UnixMilli(time.Now().Add(time.Hour).UnixMilli()),
		Table: model.Resource{Warehouse: "w", Namespace: []string{"a", "b"}, Name: "t"},
	}
	good, other := vended(k, session), vended(k, Session{Ticket: "other"})
	id, secret := k.Standing("ticket", public)
	const target = public + "/b/a%20b?x-id=GetObject"

	for name, c := range map[string]struct {
		keys   aws.Credentials
		skew   time.Duration
		change func(*http.Request)
		want   Session
		code   string
	}{
		"vended":       {keys: good, want: session},
		"previous key": {keys: vended(NewKeys(keys.NewRing("old")), session), want: session},
		"standing":     {keys: aws.Credentials{AccessKeyID: id, SecretAccessKey: secret.Reveal()}, want: Session{Ticket: "ticket", Masked: true}},
		"behind a proxy": {keys: good, want: session, change: func(r *http.Request) {
			r.Host, r.URL.Path = "127.0.0.1:2", "/b/a b"
		}},
		"another gateway":  {keys: vended(NewKeys(keys.NewRing("else")), session), code: "InvalidAccessKeyId"},
		"another's token":  {keys: aws.Credentials{AccessKeyID: good.AccessKeyID, SecretAccessKey: good.SecretAccessKey, SessionToken: other.SessionToken}, code: "InvalidAccessKeyId"},
		"another's secret": {keys: aws.Credentials{AccessKeyID: good.AccessKeyID, SecretAccessKey: other.SecretAccessKey, SessionToken: good.SessionToken}, code: "SignatureDoesNotMatch"},
		"token as key":     {keys: aws.Credentials{AccessKeyID: standingPrefix + good.SessionToken, SecretAccessKey: good.SecretAccessKey}, code: "InvalidAccessKeyId"},
		"changed path":     {keys: good, change: func(r *http.Request) { r.URL.Path += "c" }, code: "SignatureDoesNotMatch"},
		"changed range":    {keys: good, change: func(r *http.Request) { r.Header.Set("Range", "bytes=0-") }, code: "SignatureDoesNotMatch"},
		"changed query":    {keys: good, change: func(r *http.Request) { r.URL.RawQuery = "" }, code: "SignatureDoesNotMatch"},
		"unsigned":         {keys: good, change: func(r *http.Request) { r.Header.Del("Authorization") }, code: "AccessDenied"},
		"old signature":    {keys: good, skew: -time.Hour, code: "RequestTimeTooSkewed"},
		"expired":          {keys: vended(k, Session{Ticket: "ticket", Expires: time.Now().Add(-time.Second)}), code: "ExpiredToken"},
	} {
		t.Run(name, func(t *testing.T) {
			r := signedRequest(t, c.keys, target, time.Now().Add(c.skew))
			if c.change != nil {
				c.change(r)
			}
			got, err := k.Verify(r)
			code := ""
			if err != nil {
				_, code = translate(model.AsError(err))
			}
			if diff := cmp.Diff(c.want, got); diff != "" || code != c.code {
				t.Errorf("code %q, want %q\n%s", code, c.code, diff)
			}
		})
	}
}

func TestAWSClientReads(t *testing.T) {
	const key = "a b/ü+=%~*.parquet"
	k := NewKeys(keys.NewRing("key"))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := k.Verify(r); err != nil || !IsRequest(r) {
			WriteError(w, r, err)
		} else if _, got, _ := Parse(r); got != key {
			WriteError(w, r, NoSuchKey("no <such> key"))
		} else {
			_, _ = serve(w, r, digits())
		}
	}))
	defer server.Close()
	client := s3.New(s3.Options{
		BaseEndpoint: &server.URL, UsePathStyle: true, Region: Region,
		Credentials: credentials.StaticCredentialsProvider{Value: vended(k, Session{Ticket: "t"})},
	})
	out, err := client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new("b"), Key: new(key), Range: new("bytes=-3")})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = out.Body.Close() }()
	if body, _ := io.ReadAll(out.Body); string(body) != "789" || *out.ContentRange != "bytes 7-9/10" {
		t.Errorf("got %q as %s", body, *out.ContentRange)
	}
	head, err := client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: new("b"), Key: new(key)})
	if err != nil || *head.ContentLength != 10 || *head.ETag != `"tag"` {
		t.Errorf("HEAD: %+v, %v", head, err)
	}
	_, err = client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new("b"), Key: new("other")})
	if missing, ok := errors.AsType[*types.NoSuchKey](err); !ok || missing.ErrorMessage() != "no <such> key" {
		t.Errorf("a missing key gave %v", err)
	}
}

func TestRangesAndConditions(t *testing.T) {
	const before, same = "Thu, 01 Jan 2026 00:00:00 GMT", "Fri, 02 Jan 2026 00:00:00 GMT"
	for _, c := range []struct {
		headers []string
		status  int
		body    string
	}{
		{nil, 200, "0123456789"},
		{[]string{"Range", "bytes=2-4"}, 206, "234"},
		{[]string{"Range", "bytes=8-"}, 206, "89"},
		{[]string{"Range", "bytes=8-9223372036854775807"}, 206, "89"},
		{[]string{"Range", "bytes=-99"}, 206, "0123456789"},
		{[]string{"Range", "bytes=10-"}, 416, "InvalidRange"},
		{[]string{"Range", "bytes=-0"}, 416, "InvalidRange"},
		{[]string{"Range", "bytes=4-2"}, 200, "0123456789"},
		{[]string{"Range", "bytes=0-1,3-4"}, 200, "0123456789"},
		{[]string{"If-Match", `"x", "tag"`, "If-Unmodified-Since", before}, 200, "0123456789"},
		{[]string{"If-Match", `"x"`}, 412, "PreconditionFailed"},
		{[]string{"If-Unmodified-Since", before}, 412, "PreconditionFailed"},
		{[]string{"If-None-Match", `"tag"`, "If-Modified-Since", before}, 304, ""},
		{[]string{"If-None-Match", `"x"`, "If-Modified-Since", same}, 200, "0123456789"},
		{[]string{"If-Modified-Since", same}, 304, ""},
		{[]string{"Range", "bytes=0-0", "If-Range", `"tag"`}, 206, "0"},
		{[]string{"Range", "bytes=0-0", "If-Range", before}, 200, "0123456789"},
	} {
		r, w := httptest.NewRequest(http.MethodGet, "/b/k", nil), httptest.NewRecorder()
		for i := 0; i < len(c.headers); i += 2 {
			r.Header.Set(c.headers[i], c.headers[i+1])
		}
		status, err := serve(w, r, digits())
		got := struct{ Code string }{w.Body.String()}
		_ = xml.Unmarshal(w.Body.Bytes(), &got)
		if err != nil || status != c.status || w.Code != c.status || got.Code != c.body {
			t.Errorf("%v: got %d %q (%v), want %d %q", c.headers, w.Code, got.Code, err, c.status, c.body)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for request, want := range map[string]int{
		"PUT /b/k": 403, "DELETE /b/k": 403, "GET /b?list-type=2": 403, "GET /b/k?versionId=1": 501,
		"GET /b/t/../u": 400, "GET /b/t/%2e%2e/u": 400, "GET /b/t//u": 400, "GET /b/t%5Cu": 400, "GET /b/t%00": 400, "GET //k": 400,
	} {
		method, target, _ := strings.Cut(request, " ")
		if _, _, err := Parse(httptest.NewRequest(method, target, nil)); model.StatusOf(err) != want {
			t.Errorf("%s: got %v, want %d", request, err, want)
		}
	}
}

func TestErrorKeepsItsCauseToItself(t *testing.T) {
	w := httptest.NewRecorder()
	status := WriteError(w, httptest.NewRequest(http.MethodGet, "/b/k", nil), errors.New("open /raw/path"))
	if status != 500 || strings.Contains(w.Body.String()+w.Header().Get("X-Amz-Error-Message"), "/raw") {
		t.Errorf("got %d %s", status, w.Body)
	}
}

func FuzzVerify(f *testing.F) {
	k := NewKeys(keys.NewRing("key"))
	seed := signedRequest(f, vended(k, Session{Ticket: "t"}), public+"/b/k", time.Now())
	f.Add(seed.Header.Get("Authorization"), seed.Header.Get("X-Amz-Date"), seed.Header.Get("X-Amz-Security-Token"))
	f.Add(algorithm+" Credential=,SignedHeaders=,Signature=", "", "")
	f.Fuzz(func(t *testing.T, authorization, date, token string) {
		r := httptest.NewRequest(http.MethodGet, public+"/b/never-signed", nil)
		r.Header = http.Header{"Authorization": {authorization}, "X-Amz-Date": {date}, "X-Amz-Security-Token": {token}}
		if _, err := k.Verify(r); err == nil || StatusOf(err) >= 500 {
			t.Errorf("got %v", err)
		}
	})
}

func FuzzRequest(f *testing.F) {
	f.Add("/b/k", "bytes=1-2")
	f.Add("/b/../k", "bytes=-9223372036854775807")
	f.Fuzz(func(t *testing.T, target, byteRange string) {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.URL.Path = target
		r.Header.Set("Range", byteRange)
		if bucket, key, err := Parse(r); err == nil && path.Join("/", bucket, key) != "/"+bucket+"/"+key {
			t.Errorf("accepted %q", target)
		}
		if reply, err := Prepare(r, digits()); err == nil && (reply.Offset < 0 || reply.Length < 1 || reply.Offset+reply.Length > 10) {
			t.Errorf("%q gave %+v", byteRange, reply)
		}
	})
}

// serve answers a request for an object, and returns the status sent.
func serve(w http.ResponseWriter, r *http.Request, o Object) (status int, err error) {
	reply, err := Prepare(r, o)
	if err != nil {
		return WriteError(w, r, err), nil
	}
	return reply.Status, reply.Send(w)
}
