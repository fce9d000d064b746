package local

import (
	"context"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// A name is a table's or view's identifier, as the protocol writes it.
type name struct {
	Namespace []string `json:"namespace"`
	Name      string   `json:"name"`
}

func pathName(call *model.Call) name { return name{call.Namespace, call.Name} }

func (n name) namespace() string { return joinLevels(n.Namespace) }

func (n name) String() string { return strings.Join(n.Namespace, ".") + "." + n.Name }

func (n name) check() error {
	if err := checkLevels(n.Namespace); err != nil {
		return err
	}
	return checkLevels([]string{n.Name})
}

// agrees refuses an identifier in a body that is not the path's.
func (n name) agrees(inBody *name) error {
	if inBody != nil && (inBody.Name != n.Name || !slices.Equal(inBody.Namespace, n.Namespace)) {
		return model.BadRequest("the body names %s, but the path names %s", inBody, n)
	}
	return nil
}

func joinLevels(levels []string) string { return strings.Join(levels, model.LevelSeparator) }

func checkLevels(levels []string) error {
	if len(levels) == 0 {
		return model.BadRequest("a namespace needs at least one level")
	}
	for _, level := range levels {
		if err := model.CheckName(level); err != nil {
			return model.BadRequest("%v", err)
		}
	}
	return nil
}

const defaultPageSize = 1000

// page runs a query for names, and returns the page that the call asks for with the token
// of the next one, or nil. A token is the last name given, so that creating or dropping
// other names between two pages neither repeats nor skips one.
func (c *Catalog) page(ctx context.Context, call *model.Call, query string, args ...any) (names []string, next *string, err error) {
	query += ` AND name > ? ORDER BY name LIMIT ?`
	if !call.Query.Has("pageToken") {
		names, err = column(ctx, c.db.readers, query, append(args, "", -1)...)
		return names, nil, err
	}
	after, err := base64.RawURLEncoding.DecodeString(call.Query.Get("pageToken"))
	if err != nil {
		return nil, nil, model.BadRequest("the pageToken is not one that this catalog gave")
	}
	size := int64(defaultPageSize)
	if text := call.Query.Get("pageSize"); text != "" {
		if size, err = strconv.ParseInt(text, 10, 32); err != nil || size < 1 {
			return nil, nil, model.BadRequest("pageSize must be a positive number")
		}
	}
	names, err = column(ctx, c.db.readers, query, append(args, string(after), size+1)...)
	if err != nil || int64(len(names)) <= size {
		return names, nil, err
	}
	return names[:size], new(base64.RawURLEncoding.EncodeToString([]byte(names[size-1]))), nil
}

// listing is the body of a list reply.
func listing(member string, items any, next *string) (*model.Reply, error) {
	body := map[string]any{member: items}
	if next != nil {
		body["next-page-token"] = *next
	}
	return replyWith(body)
}
