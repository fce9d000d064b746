package config

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
)

// Keys returns the gateway's keys. Without server.secret_key it uses the file secret.key
// in the data folder, and makes that if need be. Processes that race to do so get one key.
func (c *Config) Keys() (*keys.Ring, error) {
	key := c.Server.SecretKey
	if key == "" {
		var err error
		if key, err = storedKey(filepath.Join(c.Server.DataDir, "secret.key")); err != nil {
			return nil, fmt.Errorf("server.secret_key is not set, and the key in server.data_dir cannot be used: %w", err)
		}
	}
	return keys.NewRing(key, c.Server.PreviousSecretKeys...), nil
}

func storedKey(path string) (model.Secret, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := publishKey(path); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		content, err = os.ReadFile(path)
	}
	if err != nil {
		return "", err
	}
	key := strings.TrimSpace(string(content))
	if len(key) < minSecretKeyLength {
		return "", fmt.Errorf("%s holds fewer than %d characters", path, minSecretKeyLength)
	}
	return model.Secret(key), nil
}

// publishKey writes a new key and links it into place, which shows it whole or not at
// all, and fails if another process came first.
func publishKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".secret-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.WriteString(rand.Text() + rand.Text() + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Link(draft.Name(), path)
}
