package s3api

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// An Object is a whole file, ready to be served.
type Object struct {
	// Content is not touched for HEAD. An *os.File is sent without copying.
	Content io.ReadSeeker
	Size    int64
	// ETag, without quotes, changes whenever the bytes do.
	ETag     string
	Modified time.Time
}

// A Reply is the answer to a request for an object, decided but not yet sent, so that
// it can be audited first.
type Reply struct {
	// Status is 200, 206 or 304.
	Status int
	// Offset and Length are the part of the object that the reply describes.
	Offset, Length int64

	object Object
	head   bool
}

// Prepare applies a request's conditions and range to an object.
func Prepare(r *http.Request, o Object) (*Reply, error) {
	reply := &Reply{Status: http.StatusOK, Length: o.Size, object: o, head: r.Method == http.MethodHead}
	if unchanged, asked := o.unchanged(r, "If-Match", "If-Unmodified-Since"); asked && !unchanged {
		return nil, refuse(http.StatusPreconditionFailed, "PreconditionFailed", "the object is not the one that the request names")
	}
	if unchanged, _ := o.unchanged(r, "If-None-Match", "If-Modified-Since"); unchanged {
		reply.Status, reply.Length = http.StatusNotModified, 0
		return reply, nil
	}
	if unchanged, asked := o.unchanged(r, "If-Range", "If-Range"); asked && !unchanged {
		return reply, nil
	}
	first, last, ok := parseRange(r.Header.Get("Range"), o.Size)
	if !ok {
		return reply, nil
	}
	if first > last {
		return nil, refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "the range lies outside the object")
	}
	reply.Status, reply.Offset, reply.Length = http.StatusPartialContent, first, last-first+1
	return reply, nil
}

// unchanged evaluates a pair of conditional headers, of which the tag comes first.
func (o Object) unchanged(r *http.Request, tagHeader, timeHeader string) (unchanged, asked bool) {
	tags := r.Header.Get(tagHeader)
	if since, err := http.ParseTime(r.Header.Get(timeHeader)); err == nil && (tags == "" || tagHeader == timeHeader) {
		return !o.Modified.Truncate(time.Second).After(since), true
	}
	for tag := range strings.SplitSeq(tags, ",") {
		tag = strings.TrimPrefix(strings.TrimSpace(tag), "W/")
		if tag == "*" || tag != "" && strings.Trim(tag, `"`) == o.ETag {
			return true, true
		}
	}
	return false, tags != ""
}

// parseRange reads one byte range, and clips it to the object. Like S3, it ignores a
// header that is malformed or has several ranges. first > last if nothing is left.
func parseRange(header string, size int64) (first, last int64, ok bool) {
	spec, ok := strings.CutPrefix(header, "bytes=")
	from, to, dashed := strings.Cut(spec, "-")
	if !ok || !dashed {
		return 0, 0, false
	}
	start, startErr := strconv.ParseUint(from, 10, 63)
	end, endErr := strconv.ParseUint(to, 10, 63)
	switch {
	case from == "" && endErr == nil:
		return max(0, size-int64(end)), size - 1, true
	case startErr == nil && to == "":
		return int64(start), size - 1, true
	case startErr == nil && endErr == nil && start <= end:
		return int64(start), min(int64(end), size-1), true
	}
	return 0, 0, false
}

// Send writes the reply. If the content fails part-way, the reply falls short of its
// Content-Length, so no client takes it for whole.
func (p *Reply) Send(w http.ResponseWriter) error {
	header := w.Header()
	header["ETag"] = []string{`"` + p.object.ETag + `"`}
	header.Set("Last-Modified", p.object.Modified.UTC().Format(http.TimeFormat))
	header.Set("Accept-Ranges", "bytes")
	header.Set("Cache-Control", "private, no-store")
	header.Set("X-Amz-Request-Id", header.Get("X-Request-Id"))
	if p.Status != http.StatusNotModified {
		header.Set("Content-Type", "application/octet-stream")
		header.Set("Content-Length", strconv.FormatInt(p.Length, 10))
	}
	if p.Status == http.StatusPartialContent {
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", p.Offset, p.Offset+p.Length-1, p.object.Size))
	}
	w.WriteHeader(p.Status)
	if p.head || p.Length == 0 {
		return nil
	}
	if _, err := p.object.Content.Seek(p.Offset, io.SeekStart); err != nil {
		return err
	}
	_, err := io.CopyN(w, p.object.Content, p.Length)
	return err
}
