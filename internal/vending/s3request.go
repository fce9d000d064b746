package vending

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"
	"golang.org/x/net/http/httpguts"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

const (
	payloadHeader   = "X-Amz-Content-Sha256"
	unsignedPayload = "UNSIGNED-PAYLOAD"
)

var (
	regionName = regexp.MustCompile(`^[\w-]{1,64}$`)
	awsHost    = regexp.MustCompile(`^s3(-fips)?(\.dualstack)?([.-][a-z]{2,4}(-[a-z]+)+-\d+)?\.amazonaws\.com(\.cn)?$`)
)

// limits are what one caller may have signed for one table.
type limits struct {
	table    folder
	write    bool
	store    map[string]string
	confined bool
}

// An s3Request has passed its limits. Its URL is rebuilt from the very names that were
// checked, so the store cannot read it another way.
type s3Request struct {
	method, region string
	url            *url.URL
	header         http.Header
	// body is that of a bulk delete.
	body string
	// subject is the key or prefix that the request is about.
	subject string
}

// check allows the requests that an engine needs for a table's files, and no others.
func (l limits) check(asked *SignRequest) (*s3Request, error) {
	r := &s3Request{method: asked.Method, region: cmp.Or(asked.Region, l.store["s3.region"])}
	address, err := url.Parse(asked.URI)
	switch {
	case !slices.Contains([]string{"", "s3", "s3a", "s3n"}, asked.Provider):
		return nil, model.BadRequest("provider must be s3")
	case !regionName.MatchString(r.region):
		return nil, model.BadRequest("region must be the name of a region")
	case err != nil || address.Host == "" || address.User != nil || strings.Contains(asked.URI, "#"):
		return nil, model.BadRequest("uri must be an absolute URL, with no user or fragment")
	case r.method == "":
		return nil, model.BadRequest("method is missing")
	case !l.write && r.method != http.MethodGet && r.method != http.MethodHead:
		return nil, model.Forbidden("without the write privilege, only GET and HEAD are signed")
	}
	query, err := url.ParseQuery(address.RawQuery)
	if err != nil {
		return nil, model.BadRequest("the query of uri is malformed")
	}
	key, err := l.keyOf(address)
	if err != nil {
		return nil, err
	}
	if r.header, err = l.checkHeaders(asked.Headers, address); err != nil {
		return nil, err
	}
	if key != "" {
		r.subject, err = key, l.checkObject(r.method, key, query)
	} else {
		err = l.checkBucket(r, query, asked.Body)
	}
	if err != nil {
		return nil, err
	}
	path := cmp.Or(address.Path, "/")
	r.url = &url.URL{
		Scheme: address.Scheme, Host: hostOf(address), Path: path, RawPath: httpbinding.EscapePath(path, false),
		RawQuery: strings.ReplaceAll(query.Encode(), "+", "%20"),
	}
	return r, nil
}

func (l limits) outside(what string) error {
	return model.Forbidden("%s lies outside the table's location, %s", what, l.table)
}

// hostOf returns a URL's host as it is signed: in lower case, without a default port.
func hostOf(u *url.URL) string {
	if u.Scheme == "https" {
		return strings.TrimSuffix(strings.ToLower(u.Host), ":443")
	}
	return strings.TrimSuffix(strings.ToLower(u.Host), ":80")
}

// keyOf returns the key that an address names in the table's bucket, or "" for the bucket itself.
func (l limits) keyOf(address *url.URL) (string, error) {
	scheme, base, isStore := "https", "", awsHost.MatchString
	if configured := l.store["s3.endpoint"]; configured != "" {
		endpoint, err := url.Parse(configured)
		if err != nil {
			return "", model.BadGateway("the table's s3.endpoint is not an address")
		}
		scheme, base = endpoint.Scheme, strings.TrimRight(endpoint.Path, "/")
		isStore = func(host string) bool { return host == hostOf(endpoint) }
	}
	host := hostOf(address)
	// A store that takes the bucket from the path ignores the host, and would read the key as a bucket.
	parent, inHost := strings.CutPrefix(host, l.table.bucket+".")
	inHost = inHost && isStore(parent) && !storage.S3PathStyle(l.store)
	if address.Scheme != scheme || !inHost && !isStore(host) {
		return "", model.Forbidden("uri does not point at the store and bucket of %s", l.table)
	}
	if !inHost {
		base += "/" + l.table.bucket
	}
	if address.Path == base {
		return "", nil
	}
	key, ok := strings.CutPrefix(address.Path, base+"/")
	if !ok {
		return "", l.outside("the bucket")
	}
	return key, nil
}

// onlyParameters refuses any other, since a parameter such as acl selects another operation.
func onlyParameters(query url.Values, names ...string) error {
	for name, values := range query {
		// Some SDKs add x-id, the operation's name, which stores ignore.
		if len(values) > 1 || name != "x-id" && !slices.Contains(names, name) {
			return model.Forbidden("a request with the parameter %.64q is not signed", name)
		}
	}
	return nil
}

func (l limits) checkObject(method, key string, query url.Values) error {
	if !l.table.holds(key) {
		return l.outside("the key")
	}
	switch {
	case method == http.MethodGet && l.write && query.Has("uploadId"):
		return onlyParameters(query, "uploadId", "max-parts", "part-number-marker")
	case method == http.MethodGet, method == http.MethodHead:
		return onlyParameters(query, "partNumber")
	case method == http.MethodPut:
		return onlyParameters(query, "partNumber", "uploadId")
	case method == http.MethodPost && query.Has("uploads"):
		return onlyParameters(query, "uploads")
	case method == http.MethodPost && query.Has("uploadId"), method == http.MethodDelete:
		return onlyParameters(query, "uploadId")
	}
	return model.Forbidden("this %.16q request is not one that reads or writes a file", method)
}

func (l limits) checkBucket(r *s3Request, query url.Values, body string) error {
	switch {
	case r.method == http.MethodHead: // this and the next find the bucket's region
		return onlyParameters(query)
	case r.method == http.MethodGet && query.Has("location"):
		return onlyParameters(query, "location")
	case r.method == http.MethodGet:
		if r.subject = query.Get("prefix"); !l.table.holds(r.subject) {
			return l.outside("the prefix to list")
		}
		return onlyParameters(query, "list-type", "prefix", "delimiter", "max-keys", "encoding-type",
			"continuation-token", "start-after", "marker", "fetch-owner")
	case r.method == http.MethodPost && query.Has("delete"):
		r.subject = l.table.prefix
		return cmp.Or(onlyParameters(query, "delete"), l.checkBulkDelete(r, body))
	}
	return model.Forbidden("this %.16q request is about the bucket, not the table's files", r.method)
}

// checkBulkDelete also puts the body's hash among the headers to sign. Without it, the
// signature would be good for any other list of keys.
func (l limits) checkBulkDelete(r *s3Request, body string) error {
	if body == "" {
		if l.confined { // PyIceberg never sends the body
			return nil
		}
		return model.Forbidden("a bulk delete is signed only together with its body")
	}
	keys, err := keysToDelete(body)
	if err != nil {
		return model.BadRequest("the body is not a plain list of keys to delete")
	}
	if slices.ContainsFunc(keys, func(key string) bool { return !l.table.holds(key) }) {
		return l.outside("a key to delete")
	}
	sum := sha256.Sum256([]byte(body))
	r.body = body
	r.header.Set(payloadHeader, hex.EncodeToString(sum[:]))
	return nil
}

// keysToDelete reads a DeleteObjects body. It refuses all that parsers could disagree on.
func keysToDelete(body string) (keys []string, _ error) {
	unexpected := errors.New("unexpected content")
	decoder := xml.NewDecoder(strings.NewReader(body))
	for path := ""; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) && len(keys) > 0 {
			return keys, nil
		} else if err != nil {
			return nil, err
		}
		switch token := token.(type) {
		case xml.StartElement:
			switch path += "/" + token.Name.Local; path {
			case "/Delete/Object/Key":
				keys = append(keys, "")
			case "/Delete", "/Delete/Quiet", "/Delete/Object":
			default:
				return nil, unexpected
			}
		case xml.EndElement:
			path = path[:strings.LastIndexByte(path, '/')]
		case xml.CharData:
			if path == "/Delete/Object/Key" {
				if keys[len(keys)-1] != "" { // a key in several pieces
					return nil, unexpected
				}
				keys[len(keys)-1] = string(token)
			}
		case xml.ProcInst:
			if path != "" {
				return nil, unexpected
			}
		default:
			return nil, unexpected
		}
	}
}

func (l limits) checkHeaders(asked map[string][]string, address *url.URL) (http.Header, error) {
	header := http.Header{}
	for name, values := range asked {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return nil, model.BadRequest("the header %.64q is malformed", name)
			}
			header.Add(name, value)
		}
	}
	for _, stale := range []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token"} { // from an earlier attempt
		header.Del(stale)
	}
	for name, values := range header {
		switch name = strings.ToLower(name); {
		case name == "host":
			if len(values) > 1 || hostOf(&url.URL{Scheme: address.Scheme, Host: values[0]}) != hostOf(address) {
				return nil, model.Forbidden("the Host header does not agree with uri")
			}
		case !strings.HasPrefix(name, "x-amz-") && !strings.HasPrefix(name, "x-minio-") && !strings.HasPrefix(name, "x-goog-"):
		case len(values) > 1:
			return nil, model.BadRequest("the header %.64q is repeated", name)
		case name == "x-amz-copy-source":
			if !l.holdsSource(values[0]) {
				return nil, l.outside("the source of the copy")
			}
		case !isHarmless(name, values[0]):
			return nil, model.Forbidden("a request with the header %.64q is not signed", name)
		}
	}
	return header, nil
}

// holdsSource tries both readings of a plus sign, since stores differ.
func (l limits) holdsSource(source string) bool {
	for _, unescape := range []func(string) (string, error){url.PathUnescape, url.QueryUnescape} {
		plain, err := unescape(strings.TrimPrefix(source, "/"))
		if bucket, key, _ := strings.Cut(plain, "/"); err != nil || bucket != l.table.bucket || !l.table.holds(key) {
			return false
		}
	}
	return true
}

// isHarmless reports whether a store's header neither shares a file, locks it, nor names another.
func isHarmless(name, value string) bool {
	switch name {
	case "x-amz-acl":
		return value == "private" || value == "bucket-owner-full-control" || value == "bucket-owner-read"
	case "x-amz-content-sha256", "x-amz-decoded-content-length", "x-amz-trailer", "x-amz-te", "x-amz-sdk-checksum-algorithm",
		"x-amz-storage-class", "x-amz-tagging", "x-amz-tagging-directive", "x-amz-metadata-directive", "x-amz-mp-object-size",
		"x-amz-user-agent", "x-amz-api-version", "x-amz-request-payer", "x-amz-expected-bucket-owner":
		return true
	}
	if strings.HasPrefix(name, "x-amz-meta-") {
		// With these MinIO unpacks an archive, to keys of the archive's choosing.
		return !strings.Contains(name, "snowball")
	}
	return strings.HasPrefix(name, "x-amz-checksum-") || strings.HasPrefix(name, "x-amz-server-side-encryption") ||
		strings.HasPrefix(name, "x-amz-copy-source-")
}
