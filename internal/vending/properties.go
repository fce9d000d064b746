package vending

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// The FileIO properties of S3 credentials.
const (
	s3AccessKeyID  = "s3.access-key-id"
	s3SecretKey    = "s3.secret-access-key"
	s3SessionToken = "s3.session-token"
	s3Expiry       = "s3.session-token-expires-at-ms"
	s3RefreshURL   = "client.refresh-credentials-endpoint"
)

// hasOwnKeys reports whether the configuration lets the gateway sign for S3.
func hasOwnKeys(warehouse *config.Warehouse) bool {
	properties := warehouse.Storage.Properties.Reveal()
	if properties["s3.credentials"] == "anonymous" {
		delete(properties, "s3.credentials")
	}
	return storage.Reaches(properties, "s3://bucket")
}

// whereabouts returns what tells a client where the table's S3 is, without any key.
// The operator's settings outrank the upstream's.
func (a Ask) whereabouts(upstream map[string]string) map[string]string {
	own := a.Grant.Target.Warehouse.Storage.Properties.Reveal()
	settings := map[string]string{}
	for _, source := range []map[string]string{a.Grant.Table.Config, upstream, own} {
		maps.Copy(settings, model.PlainConfig(source))
		// Java reads one name for the region, and PyIceberg prefers the other.
		if region := cmp.Or(source["s3.region"], source["client.region"]); region != "" {
			settings["s3.region"], settings["client.region"] = region, region
		}
		// With KMS this is a key's name. With any other type it is the key itself.
		if key := source["s3.sse.key"]; key != "" && strings.HasSuffix(source["s3.sse.type"], "kms") {
			settings["s3.sse.key"] = key
		}
	}
	if settings["s3.endpoint"] != "" {
		settings["s3.path-style-access"] = strconv.FormatBool(storage.S3PathStyle(settings))
		if settings["s3.region"] == "" { // or PyIceberg would ask AWS for it
			settings["s3.region"], settings["client.region"] = "us-east-1", "us-east-1"
		}
	}
	return settings
}

// propertiesFor returns the config of vended, overlaid with the entry that fits location best.
func propertiesFor(vended *model.StorageAccess, location string) map[string]string {
	var best model.StorageCredential
	for _, entry := range vended.Credentials {
		if covers(entry.Prefix, location) && len(entry.Prefix) > len(best.Prefix) || len(vended.Credentials) == 1 {
			best = entry
		}
	}
	properties := map[string]string{}
	maps.Copy(properties, vended.Config)
	maps.Copy(properties, best.Config)
	return properties
}

// covers matches a prefix as clients do, as text, and also across spellings of a scheme.
func covers(prefix, location string) bool {
	return strings.HasPrefix(location+"/", prefix) || storage.Within(location, prefix)
}

func hasS3Keys(properties map[string]string) bool {
	return properties[s3AccessKeyID] != "" && properties[s3SecretKey] != ""
}
