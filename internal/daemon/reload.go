package daemon

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/bergway/bergway/config"
)

// pollInterval is how often the configuration's files are read. Reading them, rather than
// watching, also works across the swapped links by which Kubernetes updates a mount.
const pollInterval = time.Second

// Run serves until ctx ends, and then stops the daemon. It reloads on each value from
// hangups, and when a file of the configuration has changed.
func (d *Daemon) Run(ctx context.Context, hangups <-chan os.Signal) error {
	// Start-up leaves tens of megabytes of garbage, which an idle process would hold for minutes.
	debug.FreeOSMemory()
	unmapStartupCode()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go paceCollector(ctx, int64(d.first.Cache.Memory))
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var previous fingerprint
	for {
		select {
		case <-ctx.Done():
			d.options.Logger.Info("stopping once the requests in flight have ended")
			return d.Stop()
		case err := <-d.failed:
			return errors.Join(err, d.Stop())
		case <-hangups:
			_ = d.Reload() // logged
		case <-ticker.C:
			// A half-written file can be valid and lack its masks, so a change must first hold still.
			seen, tried := d.fingerprints()
			if seen != tried && seen == previous {
				_ = d.Reload() // logged
			}
			previous = seen
		}
	}
}

func (d *Daemon) fingerprints() (seen, tried fingerprint) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return fingerprintOf(d.current.Files), d.tried
}

// Reload swaps in the configuration as it is now on disk, or logs why it cannot.
func (d *Daemon) Reload() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tried = fingerprintOf(d.current.Files)
	cfg, err := d.gateway.Reload(d.options.Path)
	if err != nil {
		d.options.Logger.Error("the configuration was not reloaded, and the running one stays", "error", err)
		return err
	}
	d.current = cfg
	d.warn(cfg)
	for key, pair := range map[string][2]any{
		"server.listen":       {d.first.Server.Listen, cfg.Server.Listen},
		"server.admin_listen": {d.first.Server.AdminListen, cfg.Server.AdminListen},
		"server.tls":          {d.first.Server.TLS, cfg.Server.TLS},
		"server.secret_key":   {d.first.Server.SecretKey, cfg.Server.SecretKey},
		"cache.memory":        {d.first.Cache.Memory, cfg.Cache.Memory},
		"cache.redis":         {d.first.Cache.Redis, cfg.Cache.Redis},
		"audit.dir":           {d.first.Audit.Dir, cfg.Audit.Dir},
		"audit.retain":        {d.first.Audit.Retain, cfg.Audit.Retain},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			d.options.Logger.Warn("this change takes full effect only after a restart", "key", key)
		}
	}
	d.options.Logger.Info("reloaded", "policy", cfg.PolicyHash)
	return nil
}

func (d *Daemon) warn(cfg *config.Config) {
	for _, warning := range cfg.Warnings {
		d.options.Logger.Warn(warning.Message, "at", warning.At.String())
	}
}

// A fingerprint is a hash of the content of some files.
type fingerprint [sha256.Size]byte

func fingerprintOf(paths []string) fingerprint {
	hash := sha256.New()
	for _, path := range paths {
		content, err := os.ReadFile(path)
		_, _ = fmt.Fprintln(hash, path, len(content), err)
		hash.Write(content)
	}
	return fingerprint(hash.Sum(nil))
}

func changedSince(paths []string, moment time.Time) bool {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || info.ModTime().After(moment) {
			return true
		}
	}
	return false
}
