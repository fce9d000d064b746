package access

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/keys"
)

// OpenCache opens the cache that a configuration describes. observe may be nil.
func OpenCache(settings config.Cache, ring *keys.Ring, logger *slog.Logger, observe func(event string)) (*cache.Cache, error) {
	cacheKeys := ring.Keys("cache")
	options := cache.Options{
		MemoryBytes: int64(settings.Memory), Key: cacheKeys[0], PreviousKeys: cacheKeys[1:],
		Logger: logger, Observe: observe,
	}
	if redis := settings.Redis; redis != nil {
		options.Redis = &cache.RedisOptions{
			URL: redis.URL.Reveal(), Mode: redis.Mode, Addresses: redis.Addresses, MasterName: redis.MasterName,
			Username: redis.Username, Password: redis.Password.Reveal(),
		}
		if redis.TLS || redis.CAFile != "" {
			options.Redis.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		if redis.CAFile != "" {
			authorities, err := os.ReadFile(redis.CAFile)
			if err != nil {
				return nil, fmt.Errorf("cache.redis.ca_file: %w", err)
			}
			options.Redis.TLS.RootCAs = x509.NewCertPool()
			if !options.Redis.TLS.RootCAs.AppendCertsFromPEM(authorities) {
				return nil, fmt.Errorf("cache.redis.ca_file: %s holds no PEM certificate", redis.CAFile)
			}
		}
	}
	return cache.New(options)
}
