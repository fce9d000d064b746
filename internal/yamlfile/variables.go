package yamlfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// expand replaces the variables in one value. It runs after parsing and does not look
// at what it inserts, so a variable cannot add keys or name another variable.
func (d *decoder) expand(text string) (string, error) {
	if d.opts.Variables == Literal {
		return text, nil
	}
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String(), nil
		}
		if !strings.HasPrefix(rest, "{") {
			out.WriteByte('$')
			text = strings.TrimPrefix(rest, "$")
			continue
		}
		name, after, closed := strings.Cut(rest[1:], "}")
		if !closed {
			return "", errors.New("a ${ is never closed; write $$ for a dollar sign")
		}
		value, err := d.variable(name)
		if err != nil {
			return "", err
		}
		out.WriteString(value)
		text = after
	}
}

func (d *decoder) variable(name string) (string, error) {
	if d.opts.Variables == Refuse {
		return "", errors.New("this file may not use variables; write $$ for a dollar sign")
	}
	if path, ok := strings.CutPrefix(name, "file:"); ok {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(d.src.path), path)
		}
		d.file.Reads = append(d.file.Reads, path)
		text, err := readText(path)
		return strings.TrimRight(text, "\n"), err
	}
	if !variableName.MatchString(name) {
		return "", errors.New("a variable is written ${NAME} or ${file:PATH}; write $$ for a dollar sign")
	}
	value, ok := os.LookupEnv(name)
	if !ok {
		return "", fmt.Errorf("the environment variable %s is not set", name)
	}
	return value, nil
}
