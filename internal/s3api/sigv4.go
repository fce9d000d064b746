package s3api

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	algorithm  = "AWS4-HMAC-SHA256"
	timeLayout = "20060102T150405Z"
	maxSkew    = 15 * time.Minute
	emptyHash  = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// authorization is a parsed SigV4 Authorization header.
type authorization struct {
	accessKeyID string
	scope       []string // date, region, service, terminator
	headers     []string
	signature   []byte
}

func parseAuthorization(header string) (a authorization, ok bool) {
	rest, ok := strings.CutPrefix(header, algorithm+" ")
	if !ok {
		return a, false
	}
	for part := range strings.SplitSeq(rest, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		switch {
		case name == "Credential" && a.scope == nil:
			parts := strings.Split(value, "/")
			a.accessKeyID, a.scope = parts[0], parts[1:]
		case name == "SignedHeaders" && a.headers == nil:
			a.headers = strings.Split(value, ";")
		case name == "Signature" && a.signature == nil:
			var err error
			if a.signature, err = hex.DecodeString(value); err != nil {
				return a, false
			}
		default:
			return a, false
		}
	}
	return a, len(a.scope) == 4 && a.scope[2] == "s3" && a.scope[3] == "aws4_request" &&
		slices.Contains(a.headers, "host") && len(a.signature) == sha256.Size
}

// Verify checks a request's signature and the expiry of its keys. It does not read
// the body, since nothing that the endpoint serves has one.
func (k *Keys) Verify(r *http.Request) (Session, error) {
	header := r.Header.Get("Authorization")
	if header == "" {
		return Session{}, refuse(http.StatusForbidden, "AccessDenied", "the request has no SigV4 Authorization header")
	}
	auth, ok := parseAuthorization(header)
	if !ok {
		return Session{}, refuse(http.StatusBadRequest, "AuthorizationHeaderMalformed", "the Authorization header is not a SigV4 signature for S3")
	}
	stamp := r.Header.Get("X-Amz-Date")
	signedAt, err := time.Parse(timeLayout, stamp)
	if err != nil || signedAt.Format("20060102") != auth.scope[0] {
		return Session{}, refuse(http.StatusBadRequest, "AuthorizationHeaderMalformed", "X-Amz-Date is missing or is not the date of the signature")
	}
	claimed, sealed, ok := k.open(auth.accessKeyID, r.Header.Get("X-Amz-Security-Token"))
	if !ok {
		return Session{}, refuse(http.StatusForbidden, "InvalidAccessKeyId", "this gateway did not issue that access key and session token")
	}
	if !k.signed(r, auth, sealed, claimed.Endpoint) {
		return Session{}, refuse(http.StatusForbidden, "SignatureDoesNotMatch", "the signature does not match the request")
	}
	if time.Since(signedAt).Abs() > maxSkew {
		return Session{}, refuse(http.StatusForbidden, "RequestTimeTooSkewed", "the request's time is too far from the gateway's")
	}
	session := claimed.session()
	if !session.Expires.IsZero() && !time.Now().Before(session.Expires) {
		return Session{}, refuse(http.StatusBadRequest, "ExpiredToken", "the keys have expired; load the table again")
	}
	return session, nil
}

// signed tries the request as it arrived, and as it was sent to the public endpoint: a
// reverse proxy may have changed the host, removed a path prefix or escaped the path anew.
func (k *Keys) signed(r *http.Request, auth authorization, sealed, endpoint string) bool {
	path := escape(r.URL.Path, "/")
	targets := [][2]string{{r.Host, r.URL.EscapedPath()}, {r.Host, path}}
	if public, err := url.Parse(endpoint); err == nil && public.Host != "" {
		targets = append(targets, [2]string{public.Host, public.EscapedPath() + path})
	}
	for _, key := range k.secrets {
		signingKey := []byte("AWS4" + secretFor(key, sealed))
		for _, part := range auth.scope {
			signingKey = mac(signingKey, part)
		}
		for _, target := range targets {
			sum := sha256.Sum256([]byte(canonicalRequest(r, auth.headers, target[0], target[1])))
			text := strings.Join([]string{
				algorithm, r.Header.Get("X-Amz-Date"), strings.Join(auth.scope, "/"), hex.EncodeToString(sum[:]),
			}, "\n")
			if hmac.Equal(mac(signingKey, text), auth.signature) {
				return true
			}
		}
	}
	return false
}

func canonicalRequest(r *http.Request, headers []string, host, path string) string {
	lines := []string{r.Method, path, canonicalQuery(r.URL.Query())}
	for _, name := range headers {
		value := host
		if name != "host" {
			values := slices.Clone(r.Header.Values(name))
			for i := range values {
				values[i] = strings.Join(strings.Fields(values[i]), " ")
			}
			value = strings.Join(values, ",")
		}
		lines = append(lines, name+":"+value)
	}
	payload := cmp.Or(r.Header.Get("X-Amz-Content-Sha256"), emptyHash)
	return strings.Join(append(lines, "", strings.Join(headers, ";"), payload), "\n")
}

func canonicalQuery(query url.Values) string {
	var pairs [][]string
	for name, values := range query {
		for _, value := range values {
			pairs = append(pairs, []string{escape(name, ""), escape(value, "")})
		}
	}
	slices.SortFunc(pairs, slices.Compare)
	parts := make([]string, len(pairs))
	for i, pair := range pairs {
		parts[i] = pair[0] + "=" + pair[1]
	}
	return strings.Join(parts, "&")
}

// escape percent-encodes every byte but RFC 3986's unreserved ones and those in keep.
func escape(s, keep string) string {
	const digits = "0123456789ABCDEF"
	var out strings.Builder
	for _, c := range []byte(s) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-_.~"+keep, c) >= 0 {
			out.WriteByte(c)
		} else {
			out.Write([]byte{'%', digits[c>>4], digits[c&15]})
		}
	}
	return out.String()
}
