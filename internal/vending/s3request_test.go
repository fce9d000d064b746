package vending

import (
	"cmp"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bergway/bergway/internal/model"
)

const (
	bucketURL = "http://store.test:9000/lake"
	tableURL  = bucketURL + "/db/orders"
)

func ordersLimits(write bool) limits {
	return limits{table: folder{"lake", "db/orders/"}, write: write, store: map[string]string{"s3.endpoint": "http://store.test:9000"}}
}

func deleting(keys ...string) string {
	return `<?xml version="1.0" encoding="UTF-8"?><Delete xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Object><Key>` +
		strings.Join(keys, "</Key></Object><Object><Key>") + "</Key></Object></Delete>"
}

// verdict returns the status for a request, given as "METHOD URI" and lines of headers.
func verdict(l limits, request, body string) int {
	lines := strings.Split(request, "\n")
	asked := &SignRequest{Region: "eu-west-1", Headers: map[string][]string{}, Body: body}
	asked.Method, asked.URI, _ = strings.Cut(lines[0], " ")
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		asked.Headers[name] = append(asked.Headers[name], value)
	}
	_, err := l.check(asked)
	return cmp.Or(model.StatusOf(err), http.StatusOK)
}

func TestWhatIsSigned(t *testing.T) {
	const copyFrom = "PUT " + tableURL + "/b\nx-amz-copy-source: "
	for who, requests := range map[string][]string{
		"everyone": {
			"GET " + tableURL + "/data/a.parquet\nRange: bytes=0-9\nx-amz-te: append-md5\nHost: store.test:9000",
			"GET " + tableURL + "/data/day%3D2026-01-01/name%3Da%252Fb%20c/a.parquet?x-id=GetObject",
			"HEAD " + tableURL + "/metadata/v1.json",
			"GET " + bucketURL + "?list-type=2&prefix=db%2Forders%2F&delimiter=%2F",
			"GET " + bucketURL + "/?prefix=db/orders/data",
			"GET " + bucketURL + "?location",
			"HEAD " + bucketURL,
		},
		"writers": {
			"PUT " + tableURL + "/a\nx-amz-acl: bucket-owner-full-control\nx-amz-checksum-crc32: AAAAAA==",
			"PUT " + tableURL + "/a?partNumber=1&uploadId=u",
			"POST " + tableURL + "/a?uploads",
			"POST " + tableURL + "/a?uploadId=u",
			"GET " + tableURL + "/a?uploadId=u",
			"DELETE " + tableURL + "/a",
			copyFrom + "/lake/db/orders/a%20b",
		},
		"nobody": {
			"GET " + tableURL, "GET " + tableURL + "_archive/a", "GET " + bucketURL + "/db/Orders/a",
			"GET " + tableURL + "/../customers/a", "GET " + tableURL + "/%2e%2e/customers/a", "GET " + tableURL + "/..%2Fcustomers/a",
			"GET " + tableURL + "/%252e%252e/customers/a", "GET " + tableURL + "/..%5Ccustomers/a", "GET " + bucketURL + "//db/orders/a",
			"GET " + bucketURL + "2/db/orders/a", "GET http://store.test:9000/", "GET http://store.test:9000/other/db/orders/a",
			"GET http://other.test:9000/lake/db/orders/a", "GET http://store.test/lake/db/orders/a", "GET https://store.test:9000/lake/db/orders/a",
			"GET http://lake.store.test:9000/db/orders/a", "GET " + tableURL + "/a\nHost: other.store.test:9000",
			"GET " + tableURL + "/a?acl", "GET " + tableURL + "/a?versionId=1", "GET " + tableURL + "/a?X-Amz-Expires=604800",
			"GET " + bucketURL, "GET " + bucketURL + "?prefix=db/orders", "GET " + bucketURL + "?prefix=db/orders/../",
			"GET " + bucketURL + "?prefix=db/orders/&prefix=", "GET " + bucketURL + "?prefix=db/orders/&policy", "GET " + bucketURL + "?location&list-type=2",
			"PUT " + bucketURL, "DELETE " + bucketURL, "POST " + bucketURL, "PUT " + bucketURL + "?policy", "PUT " + tableURL + "/a?acl",
			"POST " + tableURL + "/a", "POST " + tableURL + "/a?delete", "POST " + tableURL + "/a?uploads&select", "PATCH " + tableURL + "/a", "get " + tableURL + "/a",
			"PUT " + tableURL + "/a\nx-amz-acl: public-read", "PUT " + tableURL + "/a\nx-amz-grant-read: id=1",
			"PUT " + tableURL + "/a\nx-amz-object-lock-mode: COMPLIANCE", "PUT " + tableURL + "/a\nx-amz-rename-source: /lake/db/customers/a",
			"PUT " + tableURL + "/a\nX-Amz-Meta-Snowball-Auto-Extract: true", "DELETE " + tableURL + "/a\nx-minio-force-delete: true",
			copyFrom + "lake/db/orders_archive/a", copyFrom + "other/db/orders/a", copyFrom + "lake/db/orders/%2e%2e/customers/a",
			copyFrom + "lake/db/orders/a?versionId=1", copyFrom + "arn:aws:s3:eu-west-1:1:accesspoint/x/object/lake/db/orders/a",
		},
	} {
		for _, request := range requests {
			for write, signed := range map[bool]bool{false: who == "everyone", true: who != "nobody"} {
				if status := verdict(ordersLimits(write), request, ""); signed && status != 200 || !signed && status != 403 {
					t.Errorf("%q is for %s, and got %d with write=%v", request, who, status, write)
				}
			}
		}
	}
}

func TestMalformedRequests(t *testing.T) {
	for _, request := range []string{
		"GET /lake/db/orders/a", "GET " + tableURL + "/%zz", "GET " + tableURL + "/a#b", "GET " + tableURL + "/a?a;b", " " + tableURL + "/a",
		"GET http://me@store.test:9000/lake/db/orders/a", "GET " + tableURL + "/a\nbad name: x", "GET " + tableURL + "/a\nx-amz-meta-a: x\ry",
		"PUT " + tableURL + "/b\nx-amz-copy-source: lake/db/orders/a\nX-AMZ-COPY-SOURCE: lake/db/customers/a",
	} {
		if status := verdict(ordersLimits(true), request, ""); status != 400 {
			t.Errorf("%q got %d", request, status)
		}
	}
}

func TestAWSHosts(t *testing.T) {
	for uri, want := range map[string]int{
		"https://lake.s3.amazonaws.com/db/orders/a":                         200,
		"https://lake.s3.eu-west-1.amazonaws.com:443/db/orders/a":           200,
		"https://lake.s3.dualstack.us-gov-west-1.amazonaws.com/db/orders/a": 200,
		"https://s3.cn-north-1.amazonaws.com.cn/lake/db/orders/a":           200,
		"http://lake.s3.amazonaws.com/db/orders/a":                          403,
		"https://other.s3.amazonaws.com/lake/db/orders/a":                   403,
		"https://lake.other.s3.amazonaws.com/db/orders/a":                   403,
		"https://lake.s3.s3.amazonaws.com/db/orders/a":                      403,
		"https://lake.s3.amazonaws.com.other.test/db/orders/a":              403,
		"https://s3.amazonaws.com/db/orders/a":                              403,
	} {
		if got := verdict(limits{table: folder{"lake", "db/orders/"}}, "GET "+uri, ""); got != want {
			t.Errorf("%s got %d", uri, got)
		}
	}
}

func TestBulkDelete(t *testing.T) {
	const request = "POST " + bucketURL + "?delete"
	for body, want := range map[string]int{
		deleting("db/orders/a", "db/orders/b&amp;c"):   200,
		deleting("db/orders/a", "db/orders_archive/b"): 403,
		deleting("db/orders/&#46;&#46;/customers/a"):   403,
		deleting(""): 403,
		"":           403,
		"<Delete/>":  400,
		deleting("db/orders/a</Key><Key>db/customers/a"):                      403,
		deleting("db/orders/<![CDATA[a]]>"):                                   400,
		deleting("db/orders/<!-- -->db/customers/a"):                          400,
		deleting("db/orders/a</Key><VersionId>1</VersionId><Key>db/orders/a"): 400,
		"<!DOCTYPE Delete>" + deleting("db/orders/a"):                         400,
		strings.TrimSuffix(deleting("db/orders/a"), "</Delete>"):              400,
	} {
		if got := verdict(ordersLimits(true), request, body); got != want {
			t.Errorf("%q got %d, want %d", body, got, want)
		}
	}
	if got := verdict(ordersLimits(false), request, deleting("db/orders/a")); got != 403 {
		t.Errorf("a reader got %d", got)
	}
	confined := ordersLimits(true)
	confined.confined = true
	if got := verdict(confined, request, ""); got != 200 {
		t.Errorf("with keys that the store confines, no body got %d", got)
	}
}

// The request, keys and signature are the "Get Bucket (List Objects)" example of AWS's
// SigV4 documentation for S3.
func TestSignature(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2013, 5, 24, 0, 0, 0, 0, time.UTC)))
		checked, err := limits{table: folder{bucket: "examplebucket"}}.check(&SignRequest{
			Method: "GET", Region: "us-east-1", URI: "https://examplebucket.s3.amazonaws.com/?prefix=J&max-keys=2",
			Headers: map[string][]string{"x-amz-content-sha256": {"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}},
		})
		if err != nil {
			t.Fatal(err)
		}
		proof, err := signWith(t.Context(), map[string]string{
			"s3.access-key-id": "AKIAIOSFODNN7EXAMPLE", "s3.secret-access-key": "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
		}, checked)
		if got := proof.Get("Authorization"); err != nil || !strings.HasSuffix(got, "=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7") {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

// Whatever is asked, the address that is signed lies in the table.
func FuzzSignedAddress(f *testing.F) {
	for _, seed := range []string{"/db/orders/a+b", "/db/orders/%2e./x", "?prefix=db/orders/a+b", "/db%2Forders/a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		checked, err := ordersLimits(false).check(&SignRequest{Method: "GET", Region: "r", URI: bucketURL + rest})
		if err != nil {
			return
		}
		got := checked.url.String()
		inside := strings.HasPrefix(got, tableURL+"/") && !strings.Contains(checked.url.Path+"/", "/../")
		listing := strings.Trim(checked.url.Path, "/") == "lake" &&
			(strings.Contains(got, "prefix=db%2Forders%2F") || strings.Contains(got, "location="))
		if !inside && !listing || strings.Contains(got, "+") {
			t.Errorf("%q was signed as %s", rest, got)
		}
	})
}
