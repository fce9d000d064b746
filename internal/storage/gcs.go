package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
)

const gcsCredentials = "gcs.credentials"

// ambientGoogle is found once, so that its tokens are cached and renewed.
var ambientGoogle = onceSucceeded(func() (oauth2.TokenSource, error) {
	return google.DefaultTokenSource(context.Background(), "https://www.googleapis.com/auth/devstorage.read_only")
})

// gcsStore reads through Cloud Storage's JSON API.
type gcsStore struct {
	readOnly
	endpoint, userProject, token string
	ambient                      bool
}

func newGCSStore(properties map[string]string) (*gcsStore, error) {
	endpoint, err := parseEndpoint("gcs.service.host", cmp.Or(properties["gcs.service.host"], "https://storage.googleapis.com"))
	if err != nil {
		return nil, err
	}
	s := &gcsStore{endpoint: endpoint, userProject: properties["gcs.user-project"], token: properties["gcs.oauth2.token"]}
	switch mode := properties[gcsCredentials]; {
	case mode != "" && mode != defaultChain && mode != anonymous:
		return nil, errors.New("gcs.credentials must be default-chain or anonymous")
	case s.token != "" || mode == anonymous || strings.EqualFold(properties["gcs.no-auth"], "true"):
	case mode == defaultChain:
		s.ambient = true
	default:
		return nil, fmt.Errorf("%w: set gcs.oauth2.token, or gcs.credentials: default-chain", ErrNoCredentials)
	}
	return s, nil
}

func (s *gcsStore) accessToken() (string, error) {
	if !s.ambient {
		return s.token, nil
	}
	source, err := ambientGoogle()
	if err != nil {
		return "", err
	}
	token, err := source.Token()
	if err != nil {
		return "", err
	}
	return token.AccessToken, nil
}

// get asks for the object at p, or with an empty path for the bucket's objects.
func (s *gcsStore) get(ctx context.Context, p place, query url.Values, header http.Header) (*http.Response, error) {
	address := s.endpoint + "/storage/v1/b/" + p.bucket + "/o"
	if p.path != "" {
		address += "/" + escape(p.path)
	}
	if s.userProject != "" {
		query.Set("userProject", s.userProject)
	}
	request, err := newRequest(ctx, http.MethodGet, address+"?"+query.Encode(), header)
	if err != nil {
		return nil, err
	}
	token, err := s.accessToken()
	if err != nil {
		return nil, fmt.Errorf("get the Google credentials of the environment: %w", err)
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return send(request)
}

// escape percent-encodes all but unreserved characters, so that no server reads + as a space.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

type gcsObject struct {
	Name       string      `json:"name"`
	Size       int64       `json:"size,string"`
	Updated    time.Time   `json:"updated"`
	Generation json.Number `json:"generation"`
}

func (o gcsObject) entry(bucket place) Entry {
	return Entry{Location: bucket.at(o.Name).String(), Size: o.Size, Modified: o.Updated}
}

func (s *gcsStore) describe(ctx context.Context, p place) (o gcsObject, err error) {
	reply, err := s.get(ctx, p, url.Values{}, nil) //nolint:bodyclose // decodeReply closes it
	if err == nil {
		err = decodeReply(reply, json.Unmarshal, &o)
	}
	return o, err
}

func (s *gcsStore) stat(ctx context.Context, p place) (Entry, error) {
	o, err := s.describe(ctx, p)
	return o.entry(p), err
}

func (s *gcsStore) open(ctx context.Context, p place) (File, error) {
	o, err := s.describe(ctx, p)
	if err != nil {
		return nil, err
	}
	return &object{size: o.Size, fetch: func(byteRange string) (io.ReadCloser, string, error) {
		reply, err := s.get(ctx, p, url.Values{"alt": {"media"}, "ifGenerationMatch": {o.Generation.String()}}, http.Header{"Range": {byteRange}})
		if err != nil {
			return nil, "", err
		}
		return reply.Body, reply.Header.Get("Content-Range"), nil
	}}, nil
}

func (s *gcsStore) read(ctx context.Context, p place) (io.ReadCloser, error) {
	reply, err := s.get(ctx, p, url.Values{"alt": {"media"}}, nil)
	if err != nil {
		return nil, err
	}
	return reply.Body, nil
}

func (s *gcsStore) list(ctx context.Context, folder place, yield func(Entry) bool) error {
	query := url.Values{"prefix": {folder.prefix()}}
	for {
		var page struct {
			Items []gcsObject `json:"items"`
			Next  string      `json:"nextPageToken"`
		}
		reply, err := s.get(ctx, folder.at(""), query, nil) //nolint:bodyclose // decodeReply closes it
		if err == nil {
			err = decodeReply(reply, json.Unmarshal, &page)
		}
		if err != nil {
			return err
		}
		for _, item := range page.Items {
			if !strings.HasSuffix(item.Name, "/") && !yield(item.entry(folder)) {
				return nil
			}
		}
		if page.Next == "" {
			return nil
		}
		query.Set("pageToken", page.Next)
	}
}
