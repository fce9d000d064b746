package config

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/yamlfile"
)

const day = 24 * time.Hour

// A checker validates the values of one file and fills in their defaults. Its methods
// take a value's address, which is how the file knows its line and key.
type checker struct {
	*loader
	file *yamlfile.File
	dir  string
}

func (c *checker) place(field any) yamlfile.Place {
	place, _ := c.file.Place(field)
	return place
}

func (c *checker) isSet(field any) bool { return c.place(field).Set }

// quote returns a value as the file has it, so that no variable's content is shown.
func (c *checker) quote(field any) string { return strconv.Quote(c.place(field).Written) }

func (c *checker) problemf(field any, format string, args ...any) model.Problem {
	place := c.place(field)
	return place.At.Problemf("%s: %s", place.Key, fmt.Sprintf(format, args...))
}

// failf reports a problem, unless the reader has reported one for the same value.
func (c *checker) failf(field any, format string, args ...any) {
	if !c.place(field).Reported {
		c.problems = append(c.problems, c.problemf(field, format, args...))
	}
}

func (c *checker) warnf(field any, format string, args ...any) {
	c.cfg.Warnings = append(c.cfg.Warnings, c.problemf(field, format, args...))
}

// require reports each field that is missing or empty, and returns whether none is.
func (c *checker) require(fields ...any) bool {
	ok := true
	for _, field := range fields {
		if reflect.ValueOf(field).Elem().Len() > 0 {
			continue
		}
		if ok = false; c.isSet(field) {
			c.failf(field, "cannot be empty")
		} else {
			c.failf(field, "is required")
		}
	}
	return ok
}

// filled is require for fields that may be left out.
func (c *checker) filled(fields ...any) {
	for _, field := range fields {
		if c.isSet(field) {
			c.require(field)
		}
	}
}

// names refuses an empty item in a list.
func (c *checker) names(lists ...[]string) {
	for _, list := range lists {
		for i := range list {
			c.filled(&list[i])
		}
	}
}

// only refuses every key of a struct that is set and is not among the allowed fields.
func (c *checker) only(structure any, what string, allowed ...any) {
	for _, value := range reflect.ValueOf(structure).Elem().Fields() {
		if field := value.Addr().Interface(); c.isSet(field) && !slices.Contains(allowed, field) {
			c.failf(field, "does not apply to %s", what)
		}
	}
}

// oneOf checks that a value is among the choices, which are things of the given kind.
func (c *checker) oneOf(field *string, kind string, choices ...string) bool {
	return c.choice(field, *field, kind, choices...)
}

// choice is oneOf for a value that was written at another field's place.
func (c *checker) choice(field any, value, kind string, choices ...string) bool {
	switch nearest := yamlfile.Nearest(value, choices); {
	case value == "":
		c.require(field)
	case slices.Contains(choices, value):
		return true
	case nearest != "":
		c.failf(field, "unknown %s %s; did you mean %q?", kind, c.quote(field), nearest)
	case len(choices) == 0:
		c.failf(field, "unknown %s %s; none is configured", kind, c.quote(field))
	default:
		c.failf(field, "unknown %s %s; the choices are %s", kind, c.quote(field), strings.Join(choices, ", "))
	}
	return false
}

// unique reports a value that an earlier call with the same map has seen.
func (c *checker) unique(field *string, value string, seen map[string]*string) {
	if first, ok := seen[value]; ok && value != "" {
		c.failf(field, "%s is already used on line %d", c.quote(field), c.place(first).At.Line)
		return
	}
	seen[value] = field
}

// orDefault gives a field that was left out its default. A zero that was written stays.
func orDefault[T any](c *checker, field *T, value T) {
	if !c.isSet(field) {
		*field = value
	}
}

// positive is orDefault for a quantity that cannot be zero.
func positive[T ~int | ~int64](c *checker, field *T, value T) {
	if orDefault(c, field, value); *field <= 0 {
		c.failf(field, "must be more than 0")
	}
}

// relative returns a path of this file as seen from the working directory.
func (c *checker) relative(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(c.dir, path)
}

// path makes a path absolute, if there is one.
func (c *checker) path(field *string) {
	if c.filled(field); strings.HasPrefix(*field, "~/") {
		c.failf(field, "~ is not expanded; write ${HOME}")
	}
	if *field != "" {
		*field = absolute(c.relative(*field))
	}
}

// exists checks that a path names a file.
func (c *checker) exists(field *string) bool {
	if !c.require(field) {
		return false
	}
	if info, err := os.Stat(c.relative(*field)); err != nil || info.IsDir() {
		c.failf(field, "there is no file %s; relative paths start at %s", c.quote(field), absolute(c.dir))
		return false
	}
	return true
}

// baseURL checks an address to which paths are added, and drops its trailing slash.
func (c *checker) baseURL(field *string) {
	if c.webURL(field) && strings.ContainsAny(*field, "?#") {
		c.failf(field, "cannot have a query or a fragment")
	}
	*field = strings.TrimRight(*field, "/")
}

// webURL checks an address, if there is one, and reports whether there is a good one. It
// never quotes the address, which may hold a password.
func (c *checker) webURL(field *string) bool {
	*field = strings.TrimSpace(*field)
	if c.filled(field); *field == "" {
		return false
	}
	switch u, err := url.Parse(*field); {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		c.failf(field, "must be an address that begins with https:// or http://")
	case u.User != nil:
		c.failf(field, "cannot hold a user or a password")
	default:
		return true
	}
	return false
}
