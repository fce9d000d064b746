package standin

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A signature is a SigV4 Authorization header. It is checked here from AWS's description of the
// algorithm, without the SDK that the gateway signs with.
type signature struct {
	keyID, scope, headers, value string
}

func parseSignature(header string) signature {
	var s signature
	for part := range strings.SplitSeq(strings.TrimPrefix(header, "AWS4-HMAC-SHA256 "), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); name {
		case "Credential":
			s.keyID, s.scope, _ = strings.Cut(value, "/")
		case "SignedHeaders":
			s.headers = value
		case "Signature":
			s.value = value
		}
	}
	return s
}

func (s signature) verify(r *http.Request, secret, service string) error {
	stamp := r.Header.Get("X-Amz-Date")
	at, err := time.Parse("20060102T150405Z", stamp)
	if err != nil || time.Since(at).Abs() > 5*time.Minute {
		return errors.New("the signature has no date, or has expired")
	}
	if want := stamp[:8] + "/" + Region + "/" + service + "/aws4_request"; s.scope != want {
		return fmt.Errorf("the credential should be scoped to %s", want)
	}
	names := strings.Split(s.headers, ";")
	if !slices.Contains(names, "host") || !slices.Contains(names, "x-amz-date") {
		return errors.New("host and x-amz-date must be signed")
	}
	body, _ := io.ReadAll(r.Body) // from memory
	r.Body = io.NopCloser(bytes.NewReader(body))

	var headers strings.Builder
	for _, name := range names {
		value := strings.Join(r.Header.Values(name), ",")
		switch name {
		case "host":
			value = r.Host
		case "content-length":
			value = strconv.Itoa(len(body))
		default:
			if len(r.Header.Values(name)) == 0 {
				return fmt.Errorf("the header %s is signed, but was not sent", name)
			}
		}
		headers.WriteString(name + ":" + strings.Join(strings.Fields(value), " ") + "\n")
	}
	// The path on the wire is encoded a second time, as for every service but S3.
	canonical := strings.Join([]string{
		r.Method, strings.ReplaceAll(uriEncode(r.URL.EscapedPath()), "%2F", "/"), canonicalQuery(r),
		headers.String(), s.headers, hexHash(string(body)),
	}, "\n")

	key := []byte("AWS4" + secret)
	toSign := "AWS4-HMAC-SHA256\n" + stamp + "\n" + s.scope + "\n" + hexHash(canonical)
	for _, part := range append(strings.Split(s.scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	if hex.EncodeToString(key) != s.value {
		// AWS too repeats the request, with its session token.
		return fmt.Errorf("the signature does not match. The canonical string should have been %q", canonical)
	}
	return nil
}

func canonicalQuery(r *http.Request) string {
	var pairs [][2]string
	for name, values := range r.URL.Query() {
		for _, value := range values {
			pairs = append(pairs, [2]string{uriEncode(name), uriEncode(value)})
		}
	}
	slices.SortFunc(pairs, func(a, b [2]string) int { return cmp.Or(cmp.Compare(a[0], b[0]), cmp.Compare(a[1], b[1])) })
	parts := make([]string, len(pairs))
	for i, pair := range pairs {
		parts[i] = pair[0] + "=" + pair[1]
	}
	return strings.Join(parts, "&")
}

func uriEncode(text string) string {
	const unreserved = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"
	var encoded strings.Builder
	for _, c := range []byte(text) {
		if strings.IndexByte(unreserved, c) >= 0 {
			encoded.WriteByte(c)
		} else {
			fmt.Fprintf(&encoded, "%%%02X", c)
		}
	}
	return encoded.String()
}
