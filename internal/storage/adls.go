package storage

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const blobAPIVersion = "2021-08-06"

// adlsStore reads one container through the Blob API, which serves accounts with and
// without a hierarchical namespace. It signs in with the first of sas, token and key.
type adlsStore struct {
	readOnly
	account, containerURL string
	sas, token            string
	key                   []byte
}

// newADLSStore reads the property names of both Iceberg Java and PyIceberg.
func newADLSStore(properties map[string]string, p place) (*adlsStore, error) {
	container, host, _ := strings.Cut(p.bucket, "@")
	account, domain, _ := strings.Cut(host, ".")
	blobHost := strings.Replace(host, ".dfs.", ".blob.", 1)
	forAccount := func(key string) string {
		return cmp.Or(properties[key+"."+host], properties[key+"."+blobHost], properties[key+"."+account], properties[key])
	}
	connection := parseConnectionString(forAccount("adls.connection-string"))
	s := &adlsStore{
		account: account, token: properties["adls.token"],
		sas: strings.TrimPrefix(cmp.Or(forAccount("adls.sas-token"), connection["SharedAccessSignature"]), "?"),
	}
	for _, pair := range [][2]string{
		{connection["AccountName"], connection["AccountKey"]},
		{properties["adls.account-name"], properties["adls.account-key"]},
		{properties["adls.auth.shared-key.account.name"], properties["adls.auth.shared-key.account.key"]},
	} {
		if pair[0] == account && pair[1] != "" {
			var err error
			if s.key, err = base64.StdEncoding.DecodeString(pair[1]); err != nil {
				return nil, errors.New("the ADLS account key is not base64")
			}
		}
	}
	if s.sas == "" && s.token == "" && s.key == nil {
		return nil, fmt.Errorf("%w: set adls.sas-token.%s, adls.token, or adls.account-name and adls.account-key", ErrNoCredentials, host)
	}
	// The host comes from a table's location, so credentials go to it only if it is Azure's.
	if connection["BlobEndpoint"] == "" && !slices.Contains([]string{
		"dfs.core.windows.net", "dfs.core.chinacloudapi.cn", "dfs.core.usgovcloudapi.net", "dfs.fabric.microsoft.com",
	}, domain) {
		return nil, fmt.Errorf("%s is not an Azure storage host: name its endpoint in adls.connection-string.%s", host, account)
	}
	endpoint, err := parseEndpoint("the endpoint in adls.connection-string", cmp.Or(connection["BlobEndpoint"], "https://"+blobHost))
	s.containerURL = endpoint + "/" + escape(container)
	return s, err
}

// parseConnectionString also takes a bare endpoint, which is what Iceberg Java expects there.
func parseConnectionString(text string) map[string]string {
	if strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://") {
		return map[string]string{"BlobEndpoint": strings.Replace(text, ".dfs.", ".blob.", 1)}
	}
	settings := map[string]string{}
	for setting := range strings.SplitSeq(text, ";") {
		key, value, _ := strings.Cut(setting, "=")
		settings[strings.TrimSpace(key)] = value
	}
	return settings
}

func (s *adlsStore) call(ctx context.Context, method, blob string, query url.Values, header http.Header) (*http.Response, error) {
	address := s.containerURL
	if blob != "" {
		address += "/" + strings.ReplaceAll(escape(blob), "%2F", "/")
	}
	if rawQuery := strings.Trim(strings.ReplaceAll(query.Encode(), "+", "%20")+"&"+s.sas, "&"); rawQuery != "" {
		address += "?" + rawQuery
	}
	request, err := newRequest(ctx, method, address, header)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Ms-Date", time.Now().UTC().Format(http.TimeFormat))
	request.Header.Set("X-Ms-Version", blobAPIVersion)
	switch {
	case s.sas != "":
	case s.token != "":
		request.Header.Set("Authorization", "Bearer "+s.token)
	default:
		request.Header.Set("Authorization", "SharedKey "+s.account+":"+s.signature(request, query))
	}
	return send(request)
}

// signature is Azure's Shared Key signature of a request that call has made.
func (s *adlsStore) signature(request *http.Request, query url.Values) string {
	lines := []string{
		request.Method,
		"", "", "", "", "", "", "", // five Content headers, Date and If-Modified-Since
		request.Header.Get("If-Match"),
		"", "", // If-None-Match and If-Unmodified-Since
		request.Header.Get("Range"),
		"x-ms-date:" + request.Header.Get("X-Ms-Date"),
		"x-ms-version:" + blobAPIVersion,
		"/" + s.account + request.URL.EscapedPath(),
	}
	for _, key := range slices.Sorted(maps.Keys(query)) {
		lines = append(lines, key+":"+query.Get(key))
	}
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(strings.Join(lines, "\n")))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func (s *adlsStore) head(ctx context.Context, p place) (entry Entry, tag string, err error) {
	reply, err := s.call(ctx, http.MethodHead, p.path, nil, nil)
	if err != nil {
		return Entry{}, "", err
	}
	modified, _ := http.ParseTime(reply.Header.Get("Last-Modified"))
	return Entry{Location: p.String(), Size: max(0, reply.ContentLength), Modified: modified}, reply.Header.Get("ETag"), reply.Body.Close()
}

func (s *adlsStore) stat(ctx context.Context, p place) (Entry, error) {
	entry, _, err := s.head(ctx, p)
	return entry, err
}

func (s *adlsStore) open(ctx context.Context, p place) (File, error) {
	entry, tag, err := s.head(ctx, p)
	if err != nil {
		return nil, err
	}
	return &object{size: entry.Size, fetch: func(byteRange string) (io.ReadCloser, string, error) {
		reply, err := s.call(ctx, http.MethodGet, p.path, nil, http.Header{"Range": {byteRange}, "If-Match": {tag}})
		if err != nil {
			return nil, "", err
		}
		return reply.Body, reply.Header.Get("Content-Range"), nil
	}}, nil
}

func (s *adlsStore) read(ctx context.Context, p place) (io.ReadCloser, error) {
	reply, err := s.call(ctx, http.MethodGet, p.path, nil, nil)
	if err != nil {
		return nil, err
	}
	return reply.Body, nil
}

func (s *adlsStore) list(ctx context.Context, folder place, yield func(Entry) bool) error {
	query := url.Values{"restype": {"container"}, "comp": {"list"}}
	if folder.path != "" {
		query.Set("prefix", folder.prefix())
	}
	for {
		var page struct {
			Blobs []struct {
				Name     string `xml:"Name"`
				Size     int64  `xml:"Properties>Content-Length"`
				Modified string `xml:"Properties>Last-Modified"`
				Type     string `xml:"Properties>ResourceType"`
			} `xml:"Blobs>Blob"`
			Next string `xml:"NextMarker"`
		}
		reply, err := s.call(ctx, http.MethodGet, "", query, nil) //nolint:bodyclose // decodeReply closes it
		if err == nil {
			err = decodeReply(reply, xml.Unmarshal, &page)
		}
		if err != nil {
			return err
		}
		for _, blob := range page.Blobs {
			modified, _ := http.ParseTime(blob.Modified)
			if blob.Type != "directory" && !strings.HasSuffix(blob.Name, "/") &&
				!yield(Entry{Location: folder.at(blob.Name).String(), Size: blob.Size, Modified: modified}) {
				return nil
			}
		}
		if page.Next == "" {
			return nil
		}
		query.Set("marker", page.Next)
	}
}
