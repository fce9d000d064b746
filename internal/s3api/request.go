package s3api

import (
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"
)

// IsRequest reports whether r is meant for the S3 endpoint rather than the catalog API.
func IsRequest(r *http.Request) bool {
	if header := r.Header.Get("Authorization"); strings.HasPrefix(header, algorithm) {
		return strings.Contains(header, "/s3/aws4_request")
	}
	rest, ok := strings.CutPrefix(r.URL.Path, "/"+MaskedBucket)
	return ok && (rest == "" || rest[0] == '/')
}

// Parse returns the object that a request reads. It refuses every other kind of
// request, and any key that a file system or a second server could read as another.
func Parse(r *http.Request) (bucket, key string, err error) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return "", "", refuse(http.StatusForbidden, "AccessDenied", "this endpoint is read-only")
	}
	bucket, key, _ = strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if key == "" {
		return "", "", refuse(http.StatusForbidden, "AccessDenied", "this endpoint serves objects by name, and lists nothing")
	}
	for name := range r.URL.Query() {
		if name != "x-id" { // the operation's name, which some SDKs add
			return "", "", refuse(http.StatusNotImplemented, "NotImplemented", "this endpoint takes no query parameters")
		}
	}
	if !plainPath(bucket + "/" + key) {
		return "", "", refuse(http.StatusBadRequest, "InvalidURI", "the key has an empty or dot segment, a backslash or a control character")
	}
	return bucket, key, nil
}

func plainPath(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "" || segment == "." || segment == ".." {
			return false
		}
	}
	return utf8.ValidString(path) && !strings.ContainsFunc(path, func(c rune) bool { return c == '\\' || unicode.IsControl(c) })
}
