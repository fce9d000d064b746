// Package demo sets up two small catalogs, and reads them through a running gateway as an
// engineer and as an analyst.
package demo

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"text/template"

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
	var text bytes.Buffer
	err := template.Must(template.New("").Parse(configTemplate)).Execute(&text, map[string]string{
		"Listen": cmp.Or(listen, "127.0.0.1:8181"), "AdminListen": cmp.Or(adminListen, "127.0.0.1:8182"),
		"EngineerSecret": auth.NewSecret(), "AnalystSecret": auth.NewSecret(),
	})
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, text.Bytes(), 0o600)
}
