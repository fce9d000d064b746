package sinks

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/bergway/bergway/internal/rawjson"
)

const postTimeout = 30 * time.Second

// overHTTP returns the destination of an otlp, webhook or openlineage sink.
func (s *sink) overHTTP() destination {
	d := destination{maxLines: 1000, maxBytes: 1 << 20}
	switch {
	case s.settings.Type == "otlp":
		d.deliver = s.exportLogs
	case s.settings.Type == "openlineage":
		d.deliver, d.maxLines = s.emitLineage, 100
	case s.settings.Format == "ocsf":
		d.deliver = s.postArray(func(e entry) json.RawMessage { return rawjson.Of(s.asOCSF(e)) })
	default:
		d.deliver = s.postArray(func(e entry) json.RawMessage { return e.line })
	}
	return d
}

// postArray sends a batch as one JSON array, whose items keep their bytes.
func (s *sink) postArray(encode func(entry) json.RawMessage) func(context.Context, []entry) error {
	return func(ctx context.Context, batch []entry) error {
		items := make([][]byte, len(batch))
		for i, e := range batch {
			items[i] = encode(e)
		}
		return s.post(ctx, s.settings.URL, "application/json", fmt.Appendf(nil, "[%s]", bytes.Join(items, []byte(",\n"))))
	}
}

// post succeeds only on a 2xx. It follows no redirect, which would carry the headers elsewhere
// or turn the POST into a GET, and its error holds no address, which may be a secret.
func (s *sink) post(ctx context.Context, address, contentType string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("the sink's address is not valid")
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("User-Agent", "bergway/"+s.Version)
	for name, value := range s.settings.Headers {
		request.Header.Set(name, value.Reveal())
	}
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if withAddress, ok := errors.AsType[*url.Error](err); ok {
		return withAddress.Err
	} else if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection is used again
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}
