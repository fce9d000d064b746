package model

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// StorageAccess is the part of a reply that lets its holder reach a table's files.
// It holds secrets: it never goes to the shared cache, a log or the audit.
type StorageAccess struct {
	Config        map[string]string   `json:"config,omitempty"`
	Credentials   []StorageCredential `json:"storage-credentials,omitempty"`
	RemoteSigning json.RawMessage     `json:"remote-signing-config,omitempty"`
	// Expires is when the first of the credentials ends, or zero if none says.
	Expires time.Time `json:"-"`
	// Scope says for the audit what the holder can do, such as "sts:read s3://bucket/t/".
	Scope string `json:"-"`
}

// A StorageCredential holds the FileIO properties for the files under one prefix.
type StorageCredential struct {
	Prefix string            `json:"prefix"`
	Config map[string]string `json:"config"`
}

// PlainConfig returns the keys of an upstream's table config that say where storage
// is and how to treat it, without any that could hold a secret or lead to the upstream.
func PlainConfig(config map[string]string) map[string]string {
	var plain map[string]string
	for key, value := range config {
		switch key {
		case "client.region", "s3.region", "s3.endpoint", "s3.path-style-access", "s3.force-virtual-addressing",
			"s3.cross-region-access-enabled", "s3.delete-enabled", "s3.sse.type",
			"gcs.project-id", "gcs.service.host", "adls.account-name", "adls.account-host":
			if plain == nil {
				plain = map[string]string{}
			}
			plain[key] = value
		}
	}
	return plain
}

// ConfiguresFileIO reports whether a table property would set up the storage client
// of an engine that feeds table properties into it, as PyIceberg and iceberg-go do.
func ConfiguresFileIO(property string) bool {
	key := strings.ToLower(strings.TrimSpace(property))
	family, _, dotted := strings.Cut(key, ".")
	return key == "io-impl" || key == "py-io-impl" || key == "uri" || key == "token" || key == "credential" ||
		dotted && slices.Contains([]string{
			"s3", "s3a", "gcs", "adls", "adlfs", "oss", "hdfs", "hf", "fs", "client", "signer", "header", "http-client", "pyarrow",
		}, family)
}
