package checkup

import (
	"errors"
	"net"
	"net/http"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream"
)

// advice guesses what to change about a step that failed.
func advice(u *config.Upstream, step string, err error) string {
	login, key := u.Auth, "auth"
	if step == stepReader {
		login, key = *u.ReadAuth, "read_auth"
	}
	_, unreachable := errors.AsType[*net.OpError](err)
	switch failure := model.AsError(err); {
	case u.Type == "local":
		return ""
	case unreachable:
		return "check the address, and that this machine can reach it"
	case errors.Is(err, upstream.ErrLogin):
		return "check " + key + ": " + loginAdvice(login.Type)
	case errors.Is(err, upstream.ErrForbidden):
		return "the login probably lacks " + needs(u, step)
	case failure.Type == model.TypeNoSuchWarehouse:
		return "check the warehouse's catalog. If that is right, the login probably lacks " + needs(u, stepLogin)
	case failure.Status == http.StatusNotFound:
		return "if it exists and is an Iceberg table, the login probably lacks " + needs(u, step)
	case failure.Status == http.StatusTooManyRequests:
		return "the upstream is throttling; lower max_in_flight, or raise cache.ttl"
	case failure.Status == http.StatusGatewayTimeout:
		return "raise the upstream's timeout, or check the address"
	case step == stepLogin:
		return "check the warehouse's catalog, the upstream's headers, and that uri is the Iceberg endpoint, without /v1"
	}
	return ""
}

func loginAdvice(kind string) string {
	switch kind {
	case "none":
		return "the upstream wants a login, and none is set"
	case "oauth2":
		return "client_id, client_secret, scope and token_uri"
	case "sigv4":
		return "that AWS credentials are found, that region and service are right, and with role_arn, that the role trusts them and external_id matches"
	case "google":
		return "that credentials_file or the default credentials are there, and current"
	}
	return "the credential may be wrong, or have expired"
}

// needs names the vendor's permissions for a step.
func needs(u *config.Upstream, step string) string {
	var open, list, load string
	switch u.Type {
	case "unity":
		open = "USE CATALOG, or external data access is off for the metastore"
		list = "USE CATALOG and USE SCHEMA"
		load = "SELECT on the table, or EXTERNAL USE SCHEMA on its schema"
	case "glue":
		open = "glue:GetCatalog (S3 Tables: s3tables:GetTableBucket)"
		list = "glue:GetDatabases and glue:GetTables, or DESCRIBE in Lake Formation (S3 Tables: s3tables:ListNamespaces and s3tables:ListTables)"
		load = "glue:GetTable and s3:GetObject on its metadata, or SELECT in Lake Formation and lakeformation:GetDataAccess " +
			"(S3 Tables: s3tables:GetTableMetadataLocation and s3tables:GetTableData)"
	case "polaris":
		open = "a principal role with a catalog role in this catalog"
		list = "NAMESPACE_LIST and TABLE_LIST"
		load = "TABLE_READ_PROPERTIES, or TABLE_READ_DATA for credentials"
	default:
		open, list, load = "access to this catalog", "the right to list namespaces and tables", "the right to read the table's metadata"
	}
	switch step {
	case stepLogin:
		return open
	case stepListing:
		return list
	}
	return load
}
