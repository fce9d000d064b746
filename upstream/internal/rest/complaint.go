package rest

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// statusLoginTimeout is the protocol's own status for an expired token.
const statusLoginTimeout = 419

// A complaint is what an error body says, in any of the forms that catalogs use.
type complaint struct {
	// kind is the error's type or code, without a package or a URL.
	kind    string
	message string
	// ofCatalog is set if the body has the form of a catalog's own error, rather than that of a
	// proxy or web server in front of it. Only then does its status say something of a table.
	ofCatalog bool
}

func readComplaint(header http.Header, body []byte) complaint {
	var reply struct {
		Error     json.RawMessage `json:"error"`
		ErrorCode string          `json:"error_code"` // Databricks
		Message   string          `json:"message"`
		Type      string          `json:"type"`
		AWSType   string          `json:"__type"`
		Output    struct {
			AWSType string `json:"__type"`
		}
	}
	var inner struct {
		Message string `json:"message"`
		Type    string `json:"type"`
		Status  any    `json:"status"` // Google
		Code    any    `json:"code"`   // a name in OneLake
	}
	// Members of another type are skipped, and the rest is still read.
	_ = json.Unmarshal(body, &reply)
	_ = json.Unmarshal(reply.Error, &inner)
	status, _ := inner.Status.(string)
	code, _ := inner.Code.(string)
	awsType, _, _ := strings.Cut(header.Get("X-Amzn-Errortype"), ":")

	c := complaint{
		kind:    cmp.Or(inner.Type, status, code, reply.ErrorCode, reply.AWSType, reply.Output.AWSType, awsType),
		message: cmp.Or(inner.Message, reply.Message),
	}
	if c.kind == "" && strings.HasSuffix(reply.Type, "Exception") { // the bare form, in which the spec shows view errors
		c.kind = reply.Type
	}
	if len(body) < 200 && strings.HasPrefix(string(body), "<UnknownOperationException") {
		c.kind = "UnknownOperationException"
	}
	c.kind = c.kind[strings.LastIndexAny(c.kind, "#.$")+1:]
	c.ofCatalog = c.kind != "" || inner.Message != ""
	return c
}

func (c complaint) is(kinds ...string) bool { return slices.Contains(kinds, c.kind) }

func (c complaint) says(phrases ...string) bool {
	message := strings.ToLower(c.message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// throttled reports whether the server turned the request away to shed load. AWS says so with a 400.
func (o *outcome) throttled() bool {
	return o.status == http.StatusTooManyRequests || o.status == http.StatusBadRequest &&
		(o.complaint.is("ThrottlingException", "TooManyRequestsException", "REQUEST_LIMIT_EXCEEDED") || o.complaint.message == "Rate exceeded")
}

// loginRefused reports whether the server did not accept who the gateway is, as opposed to what
// it asked. Databricks has said that a token expired with 400, 401 and 403, and AWS does with 403.
func (o *outcome) loginRefused() bool {
	switch o.status {
	case http.StatusUnauthorized, statusLoginTimeout:
		return true
	case http.StatusForbidden:
		return o.complaint.is("ExpiredTokenException", "ExpiredToken", "UnrecognizedClientException", "InvalidSignatureException") ||
			o.complaint.says("token is expired", "token expired", "token has expired", "expiredjwt", "invalid access token", "invalid token", "security token")
	case http.StatusBadRequest:
		return o.complaint.is("ExpiredTokenException", "ExpiredJwtException") || o.complaint.says("expiredjwtexception")
	}
	return false
}

// unknownRoute reports whether the server does not serve the operation at all.
func (o *outcome) unknownRoute() bool {
	return o.status == http.StatusMethodNotAllowed || o.status == http.StatusNotFound &&
		(o.complaint.is("UnknownOperationException", "ENDPOINT_NOT_FOUND") ||
			o.complaint.message == "Path not found" || // SeaweedFS
			o.complaint.says("unable to find matching target resource", "http 404 not found")) // JAX-RS servers
}

// transient reports whether sending the same request again might go better.
func (o *outcome) transient() bool {
	if o.err != nil {
		return !errors.Is(o.err, errTooLarge) && !errors.Is(o.err, ErrLogin) // a login makes its own attempts
	}
	return o.status == http.StatusRequestTimeout || o.status >= http.StatusInternalServerError && o.status != http.StatusNotImplemented
}

func (o *outcome) retryAfter() time.Duration {
	const longest = 5 * time.Minute
	text := o.header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, longest)
	}
	if at, err := http.ParseTime(text); err == nil {
		return min(max(time.Until(at), 0), longest)
	}
	return 0
}
