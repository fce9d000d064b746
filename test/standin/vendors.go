package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Each function below sets what one vendor is known to do, from its source or from captures.

const delegationHeader = "X-Iceberg-Access-Delegation"

func always(string) bool { return true }

func (r *Request) is(operations string) bool {
	return slices.Contains(strings.Fields(operations), r.Operation)
}

// member returns a member of the request's JSON body as text, or "".
func (r *Request) member(name string) string {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(r.Body, &members)
	return string(members[name])
}

func databricks(q *quirks) {
	q.upstreamType, q.base = "unity", "/api/2.1/unity-catalog/iceberg-rest"
	q.login, q.tokenPath, q.scope = "oauth2", "/oidc/v1/token", "all-apis"
	q.prefix = func(catalog string) string { return "catalogs/" + catalog }
	q.config = func(c *Catalog, defaults, overrides map[string]string) {
		defaults["snapshot-loading-mode"], defaults["rest-page-size"], defaults["s3.delete-enabled"] = "refs", "1000", "false"
		overrides["prefix"] = c.Prefix
	}
	q.idempotency = "PT1H"
	q.serves = strings.Fields(basicOperations + "updateProperties renameTable loadCredentials reportMetrics planTableScan fetchPlanningResult")
	q.declares = append(slices.Clone(q.serves), "viewExists")
	q.fold, q.storesFolded, q.nullToken, q.vends = strings.ToLower, true, true, always
	q.etag = func(location, _ string) string { return `W/"` + hexHash(location)[:8] + `"` }
	q.refuse = func(r *Request) *problem {
		switch {
		case r.is("updateProperties"):
			return badRequest("An etag is required")
		case r.is("createNamespace") && strings.Contains(r.member("namespace"), `","`):
			return badRequest("Nested namespaces are not supported")
		case r.is("createTable") && strings.ContainsAny(r.member("name"), ". /"):
			return badRequest("Invalid name")
		}
		return nil
	}
	q.edit = func(r *Request, reply object) {
		if r.is("loadTable createTable") {
			reply["storage-credentials"] = []any{}
		}
	}
	q.unknownRoute = Answer(http.StatusNotFound, `{"error_code":"ENDPOINT_NOT_FOUND","message":"No API found","details":[]}`)
	q.throttle = Answer(http.StatusTooManyRequests, `{"error_code":"REQUEST_LIMIT_EXCEEDED","message":"Too many requests"}`)
	q.expired = Answer(http.StatusForbidden, `{"error_code":"403","message":"Token is expired"}`)
}

func unityOSS(q *quirks) {
	q.upstreamType, q.base, q.login = "unity", "/api/2.1/unity-catalog/iceberg", "bearer"
	q.prefix = func(catalog string) string { return "catalogs/" + catalog }
	q.declares = strings.Fields("listNamespaces loadNamespaceMetadata listTables loadTable tableExists loadView reportMetrics")
	q.etag, q.vends, q.ignoresPaging = nil, always, true
	q.errorBody = func(p *problem) any { return icebergError(&problem{p.status, "BaseException", p.message}) }
	q.unknownRoute = Answer(http.StatusNotFound, "Status: 404\nDescription: Not Found\n")
}

func aws(q *quirks, service string) {
	q.upstreamType, q.base, q.login, q.service = "glue", "/iceberg", "sigv4", service
	q.vends = func(string) bool { return false }
	q.throttle = Answer(http.StatusBadRequest, `{"message":"Rate exceeded"}`,
		"X-Amzn-ErrorType", "ThrottlingException:http://internal.amazon.com/coral/com.amazon.coral.availability/")
	q.expired = Answer(http.StatusForbidden, `{"message":"The security token included in the request is expired"}`,
		"X-Amzn-ErrorType", "ExpiredTokenException")
	q.unknownRoute = Answer(http.StatusNotFound, "<UnknownOperationException/>\n")
}

func glue(q *quirks) {
	aws(q, "glue")
	q.catalog = "123456789012"
	q.prefix = func(catalog string) string { return "catalogs/" + strings.ReplaceAll(catalog, "/", ":") }
	q.config = func(c *Catalog, defaults, overrides map[string]string) {
		defaults["prefix"], overrides["prefix"] = c.Name, c.Prefix
		defaults["header.Content-Type"], defaults["rest.sigv4-enabled"] = "application/x-amz-json-1.1", "true"
		defaults["rest.signing-name"], defaults["rest.signing-region"] = "glue", Region
	}
	q.serves = strings.Fields(basicOperations + viewOperations + "updateProperties renameTable")
	q.fold, q.storesFolded, q.etag, q.forcedPage = strings.ToLower, true, nil, 100
	q.refuse = func(r *Request) *problem {
		switch {
		case r.is(viewOperations + "renameTable"):
			return &problem{http.StatusNotAcceptable, "UnsupportedOperationException", "The endpoint is not supported"}
		case r.Query.Has("parent"):
			return badRequest("Multi-level namespaces are not supported")
		case r.Query.Get("purgeRequested") == "true":
			return badRequest("PurgeRequested cannot be true for Glue iceberg tables")
		case r.is("createTable") && r.member("location") == "":
			return badRequest("Location information cannot be null while creating an iceberg table")
		}
		return nil
	}
	q.edit = func(r *Request, reply object) {
		if config, ok := reply["config"].(map[string]string); ok && r.is("loadTable") {
			config["table_type"], config["metadata_location"] = "ICEBERG", fmt.Sprint(reply["metadata-location"])
		}
	}
	unknownGet := q.unknownRoute
	q.unknownRoute = func(w http.ResponseWriter, r *Request, serve func(http.ResponseWriter)) {
		if r.Method != http.MethodPost {
			unknownGet(w, r, serve)
			return
		}
		Answer(http.StatusOK, `{"Output":{"__type":"com.amazon.coral.service#UnknownOperationException"},"Version":"1.0"}`)(w, r, serve)
	}
}

func s3Tables(q *quirks) {
	aws(q, "s3tables")
	q.catalog, q.prefix = "arn:aws:s3tables:us-east-1:111122223333:bucket/b", url.QueryEscape
	q.config = func(c *Catalog, defaults, _ map[string]string) {
		defaults["prefix"], defaults["io-impl"], defaults["s3.delete-enabled"] = c.Prefix, "org.apache.iceberg.aws.s3.S3FileIO", "false"
		defaults["write.object-storage.enabled"], defaults["rest-metrics-reporting-enabled"] = "true", "false"
	}
	q.serves = strings.Fields(basicOperations + "renameTable reportMetrics")
	q.etag = func(location, _ string) string { return hexHash(location)[:20] }
	q.refuse = func(r *Request) *problem {
		switch {
		case r.Query.Has("parent"), r.is("reportMetrics"),
			r.is("dropTable") && r.Query.Get("purgeRequested") != "true",
			r.is("createTable") && r.member("stage-create") != "false",
			r.is("createNamespace") && r.member("namespace") != strings.ToLower(r.member("namespace")):
			return badRequest("The request is not supported by S3 Tables")
		}
		return nil
	}
	q.edit = func(r *Request, reply object) {
		if r.is("loadNamespaceMetadata") {
			delete(reply, "properties")
		}
	}
	q.errorBody = func(p *problem) any {
		snake := map[string]string{"NoSuchTableException": "no_such_table", "NoSuchNamespaceException": "no_such_namespace", "NoSuchWarehouseException": "no_such_bucket"}
		return icebergError(&problem{p.status, cmp.Or(snake[p.kind], "bad_request"), p.message})
	}
}

func polaris(q *quirks) {
	q.upstreamType, q.base, q.separator = "polaris", "/api/catalog", "%1F"
	q.login, q.tokenPath, q.scope = "oauth2", "/api/catalog/v1/oauth/tokens", "PRINCIPAL_ROLE:ALL"
	q.headers = map[string]string{"Polaris-Realm": "POLARIS"}
	q.config = func(c *Catalog, defaults, overrides map[string]string) {
		defaults["default-base-location"], overrides["prefix"] = c.location, c.Name // unescaped
	}
	q.declares = strings.Fields(basicOperations + viewOperations + "updateProperties renameTable registerTable reportMetrics commitTransaction")
	q.serves = append(slices.Clone(q.declares), "loadCredentials")
	q.etag, q.nullToken = func(location, _ string) string { return `W/"` + hexHash(location) + `"` }, true
	q.refuse = func(r *Request) *problem {
		if r.Query.Get("purgeRequested") == "true" {
			return &problem{http.StatusForbidden, "ForbiddenException", "Unable to purge entity. To enable this feature, set DROP_WITH_PURGE_ENABLED"}
		}
		return nil
	}
	q.mustVend = true
	q.edit = func(r *Request, reply object) {
		if config, ok := reply["config"].(map[string]string); ok && reply["storage-credentials"] != nil {
			config["client.refresh-credentials-endpoint"] = strings.TrimPrefix(r.Path, "/api/catalog/") + "/credentials"
		}
	}
	q.throttle = Answer(http.StatusTooManyRequests, `{"error":{"message":"Rate exceeded","type":"TooManyRequestsException","code":429}}`)
	q.expired = Answer(http.StatusUnauthorized, "")
}

func horizon(q *quirks) {
	polaris(q)
	q.catalog, q.base, q.headers, q.separator = "ANALYTICS", "/polaris/api/catalog", nil, ""
	q.tokenPath, q.scope = "/polaris/api/catalog/v1/oauth/tokens", "session:role:GATEWAY"
	q.config = func(c *Catalog, defaults, overrides map[string]string) {
		defaults["default-base-location"], overrides["prefix"] = "", c.Prefix
	}
	q.serves, q.ignoresPaging, q.mustVend = nil, true, false
	q.refuse = func(r *Request) *problem {
		if r.is(viewOperations + "updateProperties commitTransaction") {
			return &problem{http.StatusForbidden, "ForbiddenException", "Authorization failed"}
		}
		return nil
	}
}

func gravitino(q *quirks) {
	q.base, q.login, q.tokenPath = "/iceberg", "oauth2", "/idp/token"
	q.config = func(c *Catalog, defaults, _ map[string]string) { defaults["prefix"] = c.Prefix }
	q.declares = strings.Fields(basicOperations + viewOperations + "updateProperties renameTable registerTable reportMetrics loadCredentials planTableScan")
	q.refuse = func(r *Request) *problem {
		if delegation := r.Header.Get(delegationHeader); delegation != "" && delegation != "vended-credentials" {
			return badRequest("%s is illegal, Iceberg REST spec supports: [vended-credentials,remote-signing]", delegationHeader)
		}
		return nil
	}
	q.mustVend = true
	q.expired = Answer(419, `{"error":{"message":"Expired","type":"TokenExpiredException","code":419}}`)
}

func lakekeeper(q *quirks) {
	q.base, q.login, q.tokenPath, q.scope, q.idempotency = "/catalog", "oauth2", "/idp/token", "lakekeeper", "PT30M"
	q.prefix = func(catalog string) string {
		h := hexHash(catalog)
		return strings.Join([]string{h[:8], h[8:12], h[12:16], h[16:20], h[20:32]}, "-")
	}
	q.config = func(c *Catalog, defaults, overrides map[string]string) {
		defaults["prefix"], defaults["rest-page-size"] = c.Prefix, "100"
		overrides["uri"] = c.server.URI
	}
	q.declares = strings.Fields(basicOperations + viewOperations + "updateProperties renameTable registerTable reportMetrics loadCredentials commitTransaction")
	q.fold, q.forcedPage, q.purgesByDefault = strings.ToLower, 1000, true
	q.etag = func(location, snapshots string) string { return `W/"lk2.` + hexHash(location, snapshots)[:16] + `"` }
	q.vends = func(delegation string) bool { return delegation != "client-managed" }
}

func nessie(q *quirks) {
	q.base, q.routesBase, q.catalog, q.login, q.tokenPath = "/iceberg/main", "/iceberg", "wh", "oauth2", "/idp/token"
	q.prefix = func(catalog string) string { return "main%7C" + catalog }
	q.config = func(c *Catalog, defaults, overrides map[string]string) {
		defaults["prefix"], defaults["warehouse"], defaults["rest-page-size"] = c.Prefix, c.location, "200"
		overrides["uri"], overrides["nessie.core-base-uri"] = c.server.URL+"/iceberg/", c.server.URL+"/api/"
		overrides["nessie.is-nessie-catalog"] = "true"
	}
	q.declares = strings.Fields(basicOperations + viewOperations + "updateProperties renameTable registerTable reportMetrics loadCredentials commitTransaction")
	q.etag = nil
	q.vends = func(delegation string) bool {
		return delegation == "" || strings.Contains(delegation, "vended-credentials")
	}
}

func bigLake(q *quirks) {
	q.base, q.catalog, q.login = "/iceberg/v1/restcatalog", "gs://lake", "google"
	q.headers = map[string]string{"X-Goog-User-Project": "acme"}
	q.prefix = func(catalog string) string { return "projects/acme/catalogs/" + strings.TrimPrefix(catalog, "gs://") }
	q.config = func(c *Catalog, defaults, overrides map[string]string) {
		defaults["prefix"], overrides["prefix"], defaults["snapshot-loading-mode"] = c.Prefix, c.Prefix, "refs"
		overrides["catalog_credential_mode"] = "CREDENTIAL_MODE_VENDED_CREDENTIALS"
	}
	q.declares = strings.Fields(basicOperations + "updateProperties registerTable loadCredentials reportMetrics")
	q.forcedPage = 100
	q.etag = func(location, _ string) string { return hexHash(location)[:11] + "=" }
	q.refuse = func(r *Request) *problem {
		if r.is("loadTable createTable registerTable updateTable") && r.Header.Get(delegationHeader) != "vended-credentials" {
			return badRequest("%s header must be present and contain vended-credentials", delegationHeader)
		}
		return nil
	}
	q.edit = func(r *Request, reply object) {
		if r.is("updateProperties") {
			reply["added"] = reply["updated"]
			delete(reply, "updated")
		}
	}
	q.errorBody = func(p *problem) any {
		status := map[int]string{http.StatusNotFound: "NOT_FOUND", http.StatusConflict: "ABORTED"}[p.status]
		return object{"error": object{"code": p.status, "message": p.message, "status": cmp.Or(status, "FAILED_PRECONDITION")}}
	}
	q.unknownRoute = Answer(http.StatusNotFound, "", "Content-Type", "text/html")
}

func oneLake(q *quirks) {
	q.base, q.login, q.tokenPath, q.scope = "/iceberg", "oauth2", "/idp/token", "https://storage.azure.com/.default"
	q.catalog = "11111111-2222-3333-4444-555555555555/66666666-7777-8888-9999-000000000000"
	q.prefix = func(catalog string) string { return catalog }
	q.declares = strings.Fields(basicOperations + "renameTable loadCredentials")
	q.serves = strings.Fields("listNamespaces loadNamespaceMetadata namespaceExists listTables loadTable tableExists loadCredentials")
	q.etag, q.nullToken, q.vends = nil, true, func(string) bool { return false }
	q.errorBody = func(p *problem) any {
		code := strings.ReplaceAll(http.StatusText(p.status), " ", "")
		return object{"error": object{"code": code, "message": p.message, "target": nil, "details": nil}}
	}
	q.unknownRoute = Answer(http.StatusMethodNotAllowed, "")
}

func seaweedFS(q *quirks) {
	q.catalog, q.serves = "warehouse", strings.Fields(basicOperations)
	q.config = func(*Catalog, map[string]string, map[string]string) {}
	q.etag, q.ignoresParent, q.recreates, q.vends = nil, true, true, func(string) bool { return false }
	q.unknownRoute = Answer(http.StatusNotFound, `{"error":{"message":"Path not found","type":"NotFound","code":404}}`)
}
