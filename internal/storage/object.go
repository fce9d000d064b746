package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"time"
)

// httpClient is the one pool of connections to object stores. It follows no redirect,
// since requests carry credentials.
var httpClient = sync.OnceValue(func() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:                 http.ProxyFromEnvironment,
			DialContext:           (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
			TLSHandshakeTimeout:   10 * time.Second,
			ResponseHeaderTimeout: time.Minute,
			IdleConnTimeout:       time.Minute,
			MaxIdleConnsPerHost:   64,
			DisableCompression:    true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
})

// statusError makes a store's refusal match the errors of package fs.
func statusError(status int, detail error) error {
	switch status {
	case http.StatusNotFound:
		return fmt.Errorf("%w (%w)", fs.ErrNotExist, detail)
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w (%w)", fs.ErrPermission, detail)
	case http.StatusPreconditionFailed:
		return fmt.Errorf("the file was replaced while it was being read (%w)", detail)
	}
	return detail
}

// resumeAttempts bounds the requests for one read when replies break off.
const resumeAttempts = 3

// An object is a File in an object store. ReadAt asks for just its range; Read streams.
type object struct {
	size int64
	// fetch returns the bytes in an HTTP range, such as "bytes=0-9", and its Content-Range.
	fetch  func(byteRange string) (body io.ReadCloser, contentRange string, err error)
	offset int64
	stream io.ReadCloser
}

func (o *object) Size() int64 { return o.size }

func (o *object) request(from, to int64) (io.ReadCloser, error) {
	body, contentRange, err := o.fetch(fmt.Sprintf("bytes=%d-%d", from, to-1))
	if err != nil {
		return nil, err
	}
	var start int64
	_, _ = fmt.Sscanf(contentRange, "bytes %d-", &start) // without the header, the reply starts at 0
	if start != from {
		_ = body.Close()
		return nil, errors.New("the storage ignored a range request")
	}
	return body, nil
}

func (o *object) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, errors.New("read at a negative offset")
	}
	want := int(max(0, min(int64(len(p)), o.size-offset)))
	for attempt := 1; n < want; attempt++ {
		body, err := o.request(offset+int64(n), offset+int64(want))
		if err != nil {
			return n, err
		}
		got, err := io.ReadFull(body, p[n:want])
		_ = body.Close()
		if n += got; err != nil && attempt == resumeAttempts {
			return n, brokeOff(err)
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (o *object) Read(p []byte) (n int, err error) {
	if o.offset >= o.size {
		return 0, io.EOF
	}
	for attempt := 1; n == 0 && len(p) > 0; attempt++ {
		if o.stream == nil {
			if o.stream, err = o.request(o.offset, o.size); err != nil {
				return 0, err
			}
		}
		n, err = o.stream.Read(p)
		o.offset += int64(n)
		if err != nil {
			_ = o.Close()
			if n == 0 && attempt >= resumeAttempts {
				return 0, brokeOff(err)
			}
		}
	}
	return n, nil
}

// brokeOff keeps a short reply from passing for the end of the file.
func brokeOff(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the storage's reply broke off: %w", err)
}

func (o *object) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += o.offset
	case io.SeekEnd:
		offset += o.size
	}
	if offset < 0 {
		return 0, errors.New("seek to a negative offset")
	}
	if offset != o.offset {
		_ = o.Close()
		o.offset = offset
	}
	return offset, nil
}

func (o *object) Close() error {
	if o.stream == nil {
		return nil
	}
	stream := o.stream
	o.stream = nil
	return stream.Close()
}
