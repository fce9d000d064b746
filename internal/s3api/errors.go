package s3api

import (
	"encoding/xml"
	"net/http"
	"strconv"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// codePrefix marks the type of a model.Error as one of S3's own codes.
const codePrefix = "S3:"

func refuse(status int, code, message string) *model.Error {
	return &model.Error{Status: status, Type: codePrefix + code, Message: message}
}

// NoSuchKey is the error for an object that does not exist.
func NoSuchKey(message string) *model.Error {
	return refuse(http.StatusNotFound, "NoSuchKey", message)
}

// translate returns the status and code that S3 clients expect for a failure.
func translate(e *model.Error) (status int, code string) {
	if code, ok := strings.CutPrefix(e.Type, codePrefix); ok {
		return e.Status, code
	}
	switch e.Status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return http.StatusForbidden, "AccessDenied"
	case http.StatusNotFound:
		return http.StatusNotFound, "NoSuchKey"
	case http.StatusTooManyRequests:
		return http.StatusServiceUnavailable, "SlowDown"
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return http.StatusServiceUnavailable, "ServiceUnavailable"
	}
	if e.Status < http.StatusInternalServerError {
		return http.StatusBadRequest, "InvalidRequest"
	}
	return http.StatusInternalServerError, "InternalError"
}

// StatusOf returns the status that WriteError sends for err.
func StatusOf(err error) int {
	status, _ := translate(model.AsError(err))
	return status
}

// WriteError sends err as S3's error XML. The reason is also put in a header, because
// a reply to HEAD has no body.
func WriteError(w http.ResponseWriter, r *http.Request, err error) (status int) {
	e := model.AsError(err)
	status, code := translate(e)
	header := w.Header()
	id := header.Get("X-Request-Id")
	body, _ := xml.Marshal(struct { // strings always encode
		XMLName   xml.Name `xml:"Error"`
		Code      string
		Message   string
		RequestID string `xml:"RequestId"`
	}{Code: code, Message: e.Message, RequestID: id})
	body = append([]byte(xml.Header), body...)

	header.Set("Content-Type", "application/xml")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header.Set("X-Amz-Error-Code", code)
	header.Set("X-Amz-Error-Message", strings.Trim(strconv.QuoteToASCII(e.Message), `"`))
	header.Set("X-Amz-Request-Id", id)
	if e.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(max(1, int(e.RetryAfter.Seconds()))))
	}
	w.WriteHeader(status)
	if r.Method != http.MethodHead {
		_, _ = w.Write(body) // the client has gone
	}
	return status
}
