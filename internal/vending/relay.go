package vending

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// relay returns the upstream's credentials as a client may have them, or nil if there are
// none. They stay in the places where the upstream put them.
func relay(ask Ask, vended *model.StorageAccess) *model.StorageAccess {
	relayed := &model.StorageAccess{Config: allowed(ask, vended.Config), Expires: vended.Expires, Scope: ask.scope("upstream")}
	for _, entry := range vended.Credentials {
		// Java rejects the whole reply for one entry with an empty prefix or config.
		if properties := allowed(ask, entry.Config); entry.Prefix != "" && holdsSecret(properties) {
			relayed.Credentials = append(relayed.Credentials, model.StorageCredential{Prefix: entry.Prefix, Config: properties})
		}
	}
	if len(relayed.Credentials) == 0 {
		if !holdsSecret(relayed.Config) {
			return nil
		}
		relayed.Credentials = []model.StorageCredential{{Prefix: ask.prefix(), Config: relayed.Config}}
	}
	return relayed
}

// allowed picks from one of the upstream's maps what reaches storage and nothing else.
// Azure's account keys and bearer tokens stay behind: they are not confined to a table.
func allowed(ask Ask, upstream map[string]string) map[string]string {
	properties := model.PlainConfig(upstream)
	if properties == nil {
		properties = map[string]string{}
	}
	for key, value := range upstream {
		switch key {
		case s3AccessKeyID, s3SecretKey, s3SessionToken, s3Expiry, "s3.sse.key", "s3.sse.md5", "expiration-time",
			"gcs.oauth2.token", "gcs.oauth2.token-expires-at", "gcs.encryption-key", "gcs.decryption-key":
			properties[key] = value
		case s3RefreshURL, gcsRefreshURL, adlsRefreshURL:
			properties[key] = ask.refreshURL()
		default:
			// Java takes a "connection string" for the account's address. A real one holds its key.
			isAddress := strings.HasPrefix(key, "adls.connection-string") && strings.HasPrefix(value, "http") && !strings.ContainsAny(value, ";?=@")
			if isAddress || isSASToken(key) || strings.HasPrefix(key, adlsExpiry) {
				properties[key] = value
			}
		}
	}
	offerRefresh(properties, ask.refreshURL())
	return properties
}

const (
	gcsRefreshURL  = "gcs.oauth2.refresh-credentials-endpoint"
	adlsRefreshURL = "adls.refresh-credentials-endpoint"
	adlsExpiry     = "adls.sas-token-expires-at-ms"
)

// offerRefresh keeps long jobs alive where the upstream names no way to refresh. It does
// so only for credentials with an expiry, since Java refuses to refresh any others.
func offerRefresh(properties map[string]string, address string) {
	if _, err := strconv.ParseInt(properties["expiration-time"], 10, 64); err == nil {
		for token, expiry := range map[string]string{s3SessionToken: s3Expiry, "gcs.oauth2.token": "gcs.oauth2.token-expires-at"} {
			if properties[token] != "" && properties[expiry] == "" {
				properties[expiry] = properties["expiration-time"]
			}
		}
	}
	if properties[s3SessionToken] != "" && properties[s3Expiry] != "" {
		properties[s3RefreshURL] = address
	}
	if properties["gcs.oauth2.token-expires-at"] != "" {
		properties[gcsRefreshURL] = address
	}
	for key := range properties {
		if strings.HasPrefix(key, adlsExpiry+".") {
			properties[adlsRefreshURL] = address
			return
		}
	}
}

func isSASToken(key string) bool {
	return key == "adls.sas-token" || strings.HasPrefix(key, "adls.sas-token.")
}

func holdsSecret(properties map[string]string) bool {
	for key, value := range properties {
		if value != "" && (key == s3AccessKeyID || key == s3SecretKey || key == "gcs.oauth2.token" || isSASToken(key)) {
			return true
		}
	}
	return false
}

// refreshUpstream prefers the upstream's own /credentials, which is lighter than a load,
// and is the only place where some catalogs vend.
func (b *Broker) refreshUpstream(ctx context.Context, ask Ask, asReader bool) (*model.StorageAccess, error) {
	table := ask.Grant.Object
	traits, err := table.Target.Traits(ctx)
	if err != nil {
		return nil, err
	}
	if ask.Staged || !traits.Operations[model.LoadCredentials] {
		return ask.upstreamAccess(ctx, asReader)
	}
	return b.reuse(ctx, ask.key("refresh", strconv.FormatBool(asReader)), func(ctx context.Context) (*model.StorageAccess, error) {
		reply, err := table.Target.Catalog.Do(ctx, &model.Call{
			Op: model.LoadCredentials, Namespace: table.Resource.Namespace, Name: table.Resource.Name, AsReader: asReader,
		})
		if declined(err) || access.Missing(err) {
			return ask.upstreamAccess(ctx, asReader)
		} else if err != nil {
			return nil, err
		}
		vended, err := access.ReadStorageAccess(reply.Body, table.Table)
		if err != nil {
			return nil, model.BadGateway("the catalog's storage credentials for %s cannot be read", table.Resource)
		}
		if !slices.ContainsFunc(vended.Credentials, func(c model.StorageCredential) bool { return covers(c.Prefix, table.Table.Location) }) {
			// They may be those of another table that has taken the name. A load can tell.
			return ask.upstreamAccess(ctx, asReader)
		}
		return vended, nil
	})
}

// declined reports whether the upstream said that it does not give this kind of access.
func declined(err error) bool {
	status := model.StatusOf(err)
	return status == http.StatusBadRequest || status == http.StatusNotAcceptable
}
