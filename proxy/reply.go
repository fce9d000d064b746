package proxy

import (
	"math"
	"net/http"
	"strconv"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// A reply is an answer that has not been sent yet, since its audit record goes first.
type reply struct {
	status int
	header http.Header
	// The body is body followed by tail. The tail is how cached metadata goes out uncopied.
	body, tail []byte
}

func jsonReply(body []byte) *reply { return &reply{status: http.StatusOK, body: body} }

func noContent() *reply { return &reply{status: http.StatusNoContent} }

func errorReply(failure *model.Error) *reply {
	type errorModel struct {
		Message string `json:"message"`
		Type    string `json:"type"`
		Code    int    `json:"code"`
	}
	answer := &reply{
		status: failure.Status,
		body:   rawjson.Of(map[string]errorModel{"error": {failure.Message, failure.Type, failure.Status}}),
	}
	if failure.Status == http.StatusUnauthorized {
		answer.set("WWW-Authenticate", `Bearer realm="bergway"`)
	}
	if failure.RetryAfter > 0 && (failure.Status == http.StatusTooManyRequests || failure.Status == http.StatusServiceUnavailable) {
		answer.set("Retry-After", strconv.Itoa(int(math.Ceil(failure.RetryAfter.Seconds()))))
	}
	return answer
}

// set adds a header, spelled as given: Java finds ETag under no other spelling.
func (r *reply) set(name, value string) *reply {
	if r.header == nil {
		r.header = http.Header{}
	}
	r.header[name] = []string{value}
	return r
}

func (r *reply) send(w http.ResponseWriter) {
	header := w.Header()
	header["Cache-Control"] = []string{"no-store"}
	for name, values := range r.header {
		header[name] = values
	}
	if len(r.body) > 0 {
		header["Content-Type"] = []string{"application/json"}
		header["Content-Length"] = []string{strconv.Itoa(len(r.body) + len(r.tail))}
	}
	w.WriteHeader(r.status)
	// A write fails only if the client has gone.
	if len(r.body) > 0 {
		_, _ = w.Write(r.body)
		_, _ = w.Write(r.tail)
	}
}
