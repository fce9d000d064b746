package labels

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/model"
)

const maxReplyBytes = 32 << 20

// An apiClient makes JSON calls that only read. It takes nothing for an answer that is
// not clearly one, since a misread reply would look like a table without tags.
type apiClient struct {
	http   *http.Client
	base   string
	accept string
}

// A refusal is an API's own error. It keeps the error's code but not its message, in
// which some servers repeat the request's credentials.
type refusal struct {
	status int
	code   string
}

func (r *refusal) Error() string {
	return strings.TrimSpace(fmt.Sprintf("it answered %d %s", r.status, r.code))
}

// errUnseen means that an API does not show the object, which is missing or hidden from it.
var errUnseen = errors.New("it does not show the table")

func (c apiClient) get(ctx context.Context, path string, into any, members ...string) error {
	return c.call(ctx, http.MethodGet, path, nil, into, members)
}

func (c apiClient) post(ctx context.Context, path string, body, into any, members ...string) error {
	content, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, path, content, into, members)
}

// call decodes a reply that is either {} or an object with one of the given members.
func (c apiClient) call(ctx context.Context, method, path string, body []byte, into any, members []string) error {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Accept", cmp.Or(c.accept, "application/json"))
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusAccepted {
		return &refusal{response.StatusCode, errorCode(response.Header, content)}
	}
	if err != nil {
		return fmt.Errorf("its reply broke off: %w", err)
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(content, &object) != nil || object == nil {
		return errors.New("its reply is not a whole JSON object")
	}
	expected := len(object) == 0 && response.StatusCode == http.StatusOK ||
		slices.ContainsFunc(members, func(name string) bool { return object[name] != nil })
	if !expected || object["error"] != nil || object["error_code"] != nil {
		return &refusal{response.StatusCode, cmp.Or(errorCode(response.Header, content), "with something other than tags")}
	}
	if err := json.Unmarshal(content, into); err != nil {
		return fmt.Errorf("its reply has the wrong shape: %w", err)
	}
	return nil
}

var codeShape = regexp.MustCompile(`^([A-Za-z_]{1,64}|\d{6})$`)

// errorCode finds the name of an error where any of the APIs puts it.
func errorCode(header http.Header, content []byte) string {
	var body struct {
		Databricks string                `json:"error_code"`
		AWS        string                `json:"__type"`
		Gravitino  string                `json:"type"`
		Snowflake  string                `json:"code"`
		Iceberg    struct{ Type string } `json:"error"`
	}
	_ = json.Unmarshal(content, &body) // members of another shape stay empty
	amazon, _, _ := strings.Cut(header.Get("X-Amzn-Errortype"), ":")
	code := cmp.Or(amazon, body.Databricks, body.AWS, body.Gravitino, body.Snowflake, body.Iceberg.Type)
	return codeShape.FindString(code[strings.LastIndex(code, "#")+1:])
}

// A part reads some of an object's tags.
type part func(context.Context) ([]tag, error)

// readAll runs at most limit parts at once, and gives up at the first failure.
func readAll(ctx context.Context, limit int, parts []part) ([]tag, error) {
	results := make([][]tag, len(parts))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, read := range parts {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				results[i], err = read(ctx)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(results...), nil
}

// pause waits before the given poll of a running SQL statement.
func pause(ctx context.Context, poll int) error {
	select {
	case <-time.After(min(time.Duration(poll)*100*time.Millisecond, time.Second)):
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the statement was still running, perhaps on a warehouse that is starting: %w", ctx.Err())
	}
}

// topColumns returns the names of the columns that a catalog's own schema has.
func (o Object) topColumns() []string {
	var names []string
	for _, field := range o.columns().All {
		if field.Current && field.Parent == nil {
			names = append(names, field.Name)
		}
	}
	return names
}

// checkColumns is for APIs that list the tags of a table's present columns. A column that
// the schema lacks may be one that it has under an older name, and would leave unmasked.
func (o Object) checkColumns(tags []tag) error {
	known := map[string]bool{"": true}
	for _, field := range o.columns().All {
		if field.Current {
			known[model.Fold(field.Path)] = true
		}
	}
	for _, t := range tags {
		if !known[model.Fold(t.Column)] {
			return fmt.Errorf("it has tags for the column %q, which the table's Iceberg schema does not have yet", t.Column)
		}
	}
	return nil
}

// schemaName returns the namespace of a catalog whose namespaces have one level.
func (o Object) schemaName() (string, error) {
	if len(o.Resource.Namespace) != 1 {
		return "", errors.New("it has no nested namespaces")
	}
	return o.Resource.Namespace[0], nil
}
