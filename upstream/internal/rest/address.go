package rest

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// parseBase reads a catalog's address, and drops its trailing slash.
func parseBase(uri string) (*url.URL, error) {
	base, err := url.Parse(strings.TrimRight(uri, "/"))
	switch {
	case err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https":
		return nil, errors.New("is not an http or https address")
	case base.User != nil || base.RawQuery != "" || base.Fragment != "":
		return nil, errors.New("cannot hold a login, a query or a fragment")
	}
	return base, nil
}

// escape percent-encodes all but the unreserved characters, which leaves servers nothing to
// disagree about: to some a plus is a space, and a semicolon starts a parameter.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

// splice makes text that a server gave for its own paths safe to paste into one. What is valid in
// a path stays byte for byte, since servers send prefixes with slashes and prefixes already encoded.
func splice(text string) (string, error) {
	var path strings.Builder
	for i := range len(text) {
		c := text[i]
		_, badEscape := url.PathUnescape(text[i:min(i+3, len(text))])
		if 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || strings.IndexByte("-._~/!$&'()*+,;=:@", c) >= 0 || c == '%' && badEscape == nil {
			path.WriteByte(c)
		} else {
			fmt.Fprintf(&path, "%%%02X", c)
		}
	}
	decoded, err := url.PathUnescape(path.String())
	if err != nil || slices.ContainsFunc(strings.Split(decoded, "/"), func(part string) bool { return part == "." || part == ".." }) {
		return "", errors.New("holds a dot segment")
	}
	return path.String(), nil
}

// A separator joins the levels of a namespace for one server.
type separator struct{ plain, escaped string }

func parseSeparator(advertised string) (separator, error) {
	if advertised == "" {
		return separator{model.LevelSeparator, "%1F"}, nil
	}
	plain, err := url.PathUnescape(advertised)
	switch {
	case err != nil || strings.Contains(advertised, "/"):
		return separator{}, errors.New("is not URL-encoded")
	case plain != advertised && escape(strings.ReplaceAll(advertised, "%", "")) == strings.ReplaceAll(advertised, "%", ""):
		return separator{plain, advertised}, nil // Java splits before it decodes, so %2E is not a dot
	}
	return separator{plain, escape(plain)}, nil
}

// join encodes a namespace. It refuses one that the server would split into other levels than
// those that policy saw.
func (s separator) join(levels []string) (string, *model.Error) {
	if len(levels) == 1 && !strings.Contains(levels[0], s.plain) {
		return escape(levels[0]), nil
	}
	if !slices.Equal(strings.Split(strings.Join(levels, s.plain), s.plain), levels) {
		return "", model.BadRequest("a level of a namespace cannot hold %q, at which this warehouse's catalog splits names", s.plain)
	}
	escaped := make([]string, len(levels))
	for i, level := range levels {
		escaped[i] = escape(level)
	}
	return strings.Join(escaped, s.escaped), nil
}

// at returns the address of an escaped path on base's server.
func at(base *url.URL, path, query string) *url.URL {
	u := &url.URL{Scheme: base.Scheme, Host: base.Host, Path: path, RawQuery: query}
	if strings.Contains(path, "%") {
		u.Path, _ = url.PathUnescape(path) // its parts come from escape and splice
	}
	u.RawPath = path
	return u
}
