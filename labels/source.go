package labels

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream"
)

// A tagAPI is one vendor's way to tags.
type tagAPI interface {
	// read returns all of an object's tags, or an error. With inheritedOnly it returns those
	// that the object would have from its namespace and catalog.
	read(ctx context.Context, o Object, inheritedOnly bool) ([]tag, error)
	// needs says what the login must be granted.
	needs() string
}

// A tagSource is the tag API of one upstream.
type tagSource struct {
	config.LabelSource
	api          tagAPI // nil if New was not given the upstream
	timeout      time.Duration
	followRename bool
	// identity changes with the settings that could change the API's answers.
	identity string
}

// newTagSource returns nil for an upstream without a tag API.
func newTagSource(cfg *config.Upstream, u *upstream.Upstream) (*tagSource, error) {
	i := slices.IndexFunc(cfg.LabelSources, config.LabelSource.IsTagAPI)
	if i < 0 {
		return nil, nil
	}
	s := &tagSource{LabelSource: cfg.LabelSources[i], timeout: cfg.Timeout}
	s.followRename = s.Type != "gravitino" && cfg.Type != "glue"
	login := cfg.Auth
	if s.Auth != nil {
		login = *s.Auth
	}
	s.identity = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", []string{
		cfg.Name, s.Type, s.URI, s.SQLWarehouseID, s.Metalake, s.Role, login.ClientID, login.Username, login.RoleARN,
	})))
	if u == nil {
		return s, nil
	}

	client := apiClient{http: u.Client(""), base: s.URI}
	if s.Auth != nil {
		var err error
		if client.http, err = u.ClientFor(s.Auth); err != nil {
			return nil, err
		}
	}
	switch {
	case s.Type == "gravitino":
		client.accept = "application/vnd.gravitino.v1+json"
		s.api = gravitino{client, s.Metalake, s.Concurrency}
	case s.Type == "lakekeeper":
		s.api = lakekeeper{management: client, catalog: apiClient{http: u.Client(""), base: cfg.URI}}
	case s.Type == "snowflake":
		s.api = snowflake{client, s.Warehouse, s.Role}
	case cfg.Type == "glue":
		client.http = u.Client("lakeformation")
		s.api = lakeFormation{client}
	case s.SQLWarehouseID != "":
		s.api = unitySQL{client, s.SQLWarehouseID}
	default:
		s.api = unityTags{client, s.Concurrency}
	}
	return s, nil
}

// read asks the API. A table that is being created has only the tags that it inherits.
func (s *tagSource) read(ctx context.Context, o Object) ([]tag, error) {
	if s.api == nil {
		return nil, errors.New("the upstream is not open")
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	tags, err := s.api.read(ctx, o, o.staged())
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(tags, func(t tag) bool { return t.Key == "" }) {
		return nil, errors.New("it has a tag with no key")
	}
	return tags, nil
}

// staged is never true of a load reply, even one that lacks its metadata-location.
func (o Object) staged() bool { return o.Table.MetadataLocation == "" && o.Table.Metadata == nil }

// unavailable tells the client why, but nothing of where the API is.
func (s *tagSource) unavailable(o Object, cause error) *model.Error {
	how := "failed"
	if r, ok := errors.AsType[*refusal](cause); ok {
		how = fmt.Sprintf("answered the gateway with status %d", r.status)
	} else if errors.Is(cause, context.DeadlineExceeded) {
		how = "took too long"
	}
	return model.Unavailable("%s is not served while its labels cannot be read: the label source %q %s",
		o.Resource, s.Type, how).Because(cause)
}
