package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"
)

const (
	requestAttempts = 3
	// maxListingBytes bounds one page of a listing, or one file's description.
	maxListingBytes = 32 << 20
)

// readOnly is the part of a store that is reached by its plain REST API, for reading only.
type readOnly struct{}

var errReadOnly = fmt.Errorf("GCS and ADLS can be read but not written: %w", errors.ErrUnsupported)

func (readOnly) write(context.Context, place, io.Reader) error { return errReadOnly }
func (readOnly) remove(context.Context, place) error           { return errReadOnly }

// send makes a request that has no body and no effect, again if it meets an outage. It
// returns a successful reply, or an error without the address, which may hold a token.
func send(request *http.Request) (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		reply, err := httpClient().Do(request)
		if withAddress, ok := errors.AsType[*url.Error](err); ok {
			err = withAddress.Err
		}
		if err == nil {
			if reply.StatusCode == http.StatusOK || reply.StatusCode == http.StatusPartialContent {
				return reply, nil
			}
			_ = reply.Body.Close()
			err = statusError(reply.StatusCode, fmt.Errorf("the storage answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode)))
			if reply.StatusCode < http.StatusInternalServerError && reply.StatusCode != http.StatusTooManyRequests {
				return nil, err
			}
		}
		if attempt == requestAttempts {
			return nil, err
		}
		select {
		case <-request.Context().Done():
			return nil, request.Context().Err()
		case <-time.After(rand.N(time.Duration(attempt) * 200 * time.Millisecond)):
		}
	}
}

func newRequest(ctx context.Context, method, address string, header http.Header) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, errors.New("the storage's endpoint or token does not make a valid address")
	}
	if header != nil {
		request.Header = header
	}
	return request, nil
}

// decodeReply reads and closes a reply's body.
func decodeReply(reply *http.Response, unmarshal func([]byte, any) error, into any) error {
	defer func() { _ = reply.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxListingBytes))
	if err == nil {
		err = unmarshal(body, into)
	}
	if err != nil {
		return fmt.Errorf("the storage's reply cannot be read: %w", err)
	}
	return nil
}
