// Package demo sets up two small catalogs, and reads them through a running gateway as an
// engineer and as an analyst.
package demo

import (
	"cmp"
	_ "embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bergway/bergway/internal/auth"
)

//go:embed bergway.yaml
var configTemplate string

// WriteConfig puts the demo's bergway.yaml in dir, and returns its path. One that is there
// already may hold the user's edits, and is left alone.
func WriteConfig(dir, listen, adminListen string) (string, error) {
	path := filepath.Join(dir, "bergway.yaml")
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	text := strings.NewReplacer(
		"{{listen}}", cmp.Or(listen, "127.0.0.1:8181"), "{{admin_listen}}", cmp.Or(adminListen, "127.0.0.1:8182"),
		"{{engineer_secret}}", auth.NewSecret(), "{{analyst_secret}}", auth.NewSecret(),
	).Replace(configTemplate)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, []byte(text), 0o600)
}
