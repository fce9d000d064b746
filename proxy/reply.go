package proxy

import (
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// A reply is an answer that has not been sent yet, since its audit record goes first.
type reply struct {
	status int
	// header has each name spelled as it is sent: Java finds ETag under no other spelling.
	header map[string]string
	// The body is body followed by tail. The tail is how cached metadata goes out uncopied.
	body []byte
	tail *rawjson.Tail
	gzip bool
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

func (r *reply) set(name, value string) *reply {
	if r.header == nil {
		r.header = map[string]string{}
	}
	r.header[name] = value
	return r
}

func (r *reply) send(w http.ResponseWriter) {
	header := w.Header()
	header["Cache-Control"] = []string{"no-store"}
	for name, value := range r.header {
		header[name] = []string{value}
	}
	parts := [3][]byte{r.body}
	if r.tail != nil {
		header["Vary"] = []string{"Accept-Encoding"}
		if parts[1] = r.tail.Bytes; r.gzip {
			header["Content-Encoding"] = []string{"gzip"}
			parts = r.tail.Gzip(r.body)
		}
	}
	if len(r.body) > 0 {
		header["Content-Type"] = []string{"application/json"}
		header["Content-Length"] = []string{strconv.Itoa(len(parts[0]) + len(parts[1]) + len(parts[2]))}
	}
	w.WriteHeader(r.status)
	for _, part := range parts {
		if len(part) > 0 {
			_, _ = w.Write(part) // fails only if the client has gone
		}
	}
}

// minCompressedBytes is the size of metadata from which compression pays for itself.
const minCompressedBytes = 32 << 10

func acceptsGzip(r *http.Request) bool {
	for offer := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if coding, weight, weighted := strings.Cut(offer, ";"); strings.EqualFold(strings.TrimSpace(coding), "gzip") {
			quality, _ := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(weight), "q="), 64)
			return !weighted || quality > 0
		}
	}
	return false
}
