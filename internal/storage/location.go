package storage

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	schemeFile = "file"
	schemeS3   = "s3"
	schemeGCS  = "gs"
	schemeADLS = "abfss"

	maxLocationBytes = 4096
)

// A place is a parsed location. Iceberg's locations look like URLs but are never
// percent-decoded, so path is the object's key as written, without outer slashes.
type place struct {
	scheme, bucket, path string
}

func (p place) String() string {
	if p.path == "" && p.scheme != schemeFile {
		return p.scheme + "://" + p.bucket
	}
	return p.scheme + "://" + p.bucket + "/" + p.path
}

// under returns the path of p below folder, which is empty for the folder itself.
func (p place) under(folder place) (rest string, ok bool) {
	switch {
	case p.scheme != folder.scheme || p.bucket != folder.bucket:
		return "", false
	case folder.path == "":
		return p.path, true
	case p.path == folder.path:
		return "", true
	}
	return strings.CutPrefix(p.path, folder.path+"/")
}

// prefix returns what the keys of all objects under p start with.
func (p place) prefix() string {
	if p.path == "" {
		return ""
	}
	return p.path + "/"
}

func (p place) at(path string) place { return place{p.scheme, p.bucket, path} }

// Clean returns the one spelling of a location, without a trailing slash: s3a and s3n
// become s3, and /x and file:/x become file:///x. It refuses a location that two
// programs could read differently.
func Clean(location string) (string, error) {
	p, err := parseStrict(location)
	if err != nil {
		return "", err
	}
	return p.String(), nil
}

// Within reports whether location is folder or lies below it, by whole path segments.
// It is false if Clean refuses either.
func Within(location, folder string) bool {
	p, err := parseStrict(location)
	if err != nil {
		return false
	}
	f, err := parseStrict(folder)
	if err != nil {
		return false
	}
	_, ok := p.under(f)
	return ok
}

// LocalPath returns the path of a location that lies on this machine.
func LocalPath(location string) (path string, ok bool) {
	p, err := parseStrict(location)
	if err != nil || p.scheme != schemeFile {
		return "", false
	}
	return "/" + p.path, true
}

func parseStrict(location string) (place, error) {
	p, err := parse(location)
	if err == nil && (strings.HasPrefix(p.path, "/") || strings.Contains(p.path, "//")) {
		return place{}, invalid(location, errors.New("it has an empty path segment"))
	}
	return p, err
}

// parse lets doubled slashes through, since some writers leave them in files' names.
func parse(location string) (place, error) {
	p, err := split(location)
	if err != nil {
		return place{}, invalid(location, err)
	}
	return p, nil
}

func invalid(location string, why error) error {
	// A query or a user part may hold a secret.
	shown, _, _ := strings.Cut(location, "?")
	if scheme, rest, ok := strings.Cut(shown, "://"); ok {
		if user, host, ok := strings.Cut(rest, "@"); ok && strings.Contains(user, ":") {
			shown = scheme + "://" + host
		}
	}
	return fmt.Errorf("%.200q is not a usable location: %w", shown, why)
}

func split(location string) (place, error) {
	switch {
	case len(location) > maxLocationBytes:
		return place{}, errors.New("it is too long")
	case !utf8.ValidString(location) || strings.ContainsFunc(location, unicode.IsControl):
		return place{}, errors.New("it holds a character that is not printable")
	case strings.ContainsAny(location, `?#\`):
		return place{}, errors.New(`it holds ?, # or \, which clients read in different ways`)
	}
	p, err := splitScheme(location)
	if err != nil {
		return place{}, err
	}
	p.path = strings.TrimRight(p.path, "/")
	if strings.TrimRightFunc(p.path, unicode.IsSpace) != p.path {
		return place{}, errors.New("it ends with a space")
	}
	if slices.ContainsFunc(strings.Split(p.path, "/"), isDotSegment) {
		return place{}, errors.New("it has a . or .. segment")
	}
	if len(p.String()) > maxLocationBytes {
		return place{}, errors.New("it is too long")
	}
	return p, nil
}

func splitScheme(location string) (place, error) {
	if strings.HasPrefix(location, "/") {
		location = "file:" + location
	}
	scheme, rest, _ := strings.Cut(location, ":")
	if !onlyAlphanumericOr(scheme, "+-") || !strings.HasPrefix(rest, "/") {
		return place{}, errors.New("it must be an absolute path or start with a scheme such as s3://")
	}
	p := place{scheme: strings.ToLower(scheme), path: rest[1:]}
	if authority, ok := strings.CutPrefix(rest, "//"); ok {
		p.bucket, p.path, _ = strings.Cut(authority, "/")
	}
	punctuation := ".-_"
	switch p.scheme {
	case schemeFile:
		if p.bucket != "" {
			return place{}, errors.New("a file location cannot name a host")
		}
		return p, nil
	case schemeS3, "s3a", "s3n":
		p.scheme = schemeS3
	case schemeGCS, "gcs":
		p.scheme = schemeGCS
	case schemeADLS, "abfs", "wasb", "wasbs":
		container, host, _ := strings.Cut(p.bucket, "@")
		if container == "" || !onlyAlphanumericOr(host, ".-") {
			return place{}, errors.New("it must name container@account.dfs.core.windows.net")
		}
		p.scheme, punctuation = schemeADLS, ".-$@"
		host = strings.ToLower(host)
		if account, domain, _ := strings.Cut(host, "."); strings.HasPrefix(domain, "blob.") {
			host = account + ".dfs." + strings.TrimPrefix(domain, "blob.")
		}
		p.bucket = container + "@" + host
	default:
		punctuation = ".-_:"
	}
	if !onlyAlphanumericOr(p.bucket, punctuation) || strings.HasPrefix(p.bucket, ".") {
		return place{}, errors.New("its bucket is missing or malformed")
	}
	return p, nil
}

func onlyAlphanumericOr(text, punctuation string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return (r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r)) && !strings.ContainsRune(punctuation, r)
	})
}

// isDotSegment also sees through one layer of percent-encoding, which a proxy may remove.
func isDotSegment(segment string) bool {
	if decoded, err := url.PathUnescape(segment); err == nil {
		segment, _, _ = strings.Cut(strings.ReplaceAll(decoded, `\`, "/"), "/")
	}
	return segment == "." || segment == ".."
}
