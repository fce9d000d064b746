package blackbox

import (
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/cache/redistest"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

// A haystack collects all that a gateway gives out, by where it went.
type haystack struct {
	mu    sync.Mutex
	texts map[string]string
}

func (h *haystack) add(place string, text ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.texts[place] += fmt.Sprintln(text...)
}

func (h *haystack) mustLack(t *testing.T, secrets []string, except string) {
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	for place, text := range h.texts {
		for _, secret := range secrets {
			for _, form := range []string{secret, url.QueryEscape(secret)} {
				if at := strings.Index(text, form); at >= 0 && place != except {
					t.Errorf("%s holds %q: %q", place, secret, text[max(0, at-200):min(len(text), at+100)])
					break
				}
			}
		}
	}
}

func TestNoSecretLeaks(t *testing.T) {
	seen := &haystack{texts: map[string]string{}}
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen.add("traces", string(body))
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL+"/v1/traces")

	// Every marker is a secret. Those that start with "marker-kept" must reach no reply at all.
	redis, lake := redistest.Start(t), newLake(t, standin.Plain, standin.WithLogin("oauth2"))
	vended := expiring(lake.store.keys("WRITER"), time.Hour)
	vended["token"], vended["header.X-Key"], vended["adls.token"] = "marker-kept-table-token", "marker-kept-table-header", "marker-kept-adls"
	lake.catalog.SetCredentials(vended, expiring(lake.store.keys("READER"), time.Hour))
	lake.catalog.SetMember("db.t", "config", `{"credential":"marker-kept-unasked","s3.signer.endpoint":"marker-kept-signer"}`)
	second := lake.catalog.AddCatalog("second")
	second.AddTable("db.t", nil, "id:long")
	upstream := lake.catalog.Upstream().With("read_auth", lake.catalog.ReadAuth()).With("label_sources", "properties").
		With("headers", map[string]string{"X-Realm": "marker-kept-header"})
	config := fmt.Sprintf(`
server: {listen: "127.0.0.1:0", admin_listen: "127.0.0.1:0", data_dir: data,
  secret_key: marker-kept-secret-key-0123456789abcdef, previous_secret_keys: [marker-kept-previous-key-0123456789abcdef]}
cache: {redis: {url: %q}}
upstreams: {u: %s}
warehouses: {wh: %s, sts: %s}
auth:
  clients:
    - {id: engineer, secret: marker-kept-engineer}
    - {id: reader, secret_hash: %q}
    - {id: analyst, secret: marker-kept-analyst}
labels: {rules: [{label: pii=ssn, classify: pii.ssn}]}
policy:
  grants: [{to: client:engineer, resource: "*", allow: all}, {to: everyone, resource: "*", allow: read}]
  masks: [{classification: pii, action: show-last-4, to: client:analyst}]`,
		redis.URL(), upstream, lake.catalog.Warehouse("u"), second.Warehouse("u").With("storage", lake.store.withSTS("1h")),
		auth.HashSecret("marker-kept-reader"))
	g := gatewaytest.Start(t, config)

	kept := []string{"marker-kept", secretOf("GATEWAY"), standin.GatewaySecret, standin.ReaderSecret, auth.HashSecret("marker-kept-reader")[7:]}
	issued := []string{"marker-"}
	note := func(reply *gatewaytest.Response) *gatewaytest.Response {
		place := "replies"
		if reply.Status >= 400 {
			place = "errors"
		}
		seen.add(place, reply.Header, string(reply.Body))
		return reply
	}
	useEverything := func(client *gatewaytest.Client) {
		for _, db := range []string{dbPath, "/v1/sts/namespaces/db"} {
			table := db + "/tables/t"
			note(client.Get(db + "/tables"))
			note(client.Get(table))
			note(client.Get(table, delegationHeader, "vended-credentials"))
			note(client.Get(table, delegationHeader, "remote-signing"))
			note(client.Get(table + "/credentials"))
			note(client.Post(table+"/sign", toSign("GET", lake.fileURL)))
			note(client.Post(table+"/sign", toSign("GET", lake.fileURL+"?X-Amz-Security-Token=marker-kept-in-a-uri")))
			note(client.Post(table+"/plan", `{}`, delegationHeader, "vended-credentials"))
			note(client.Post(table, setting("a", "b")))
			note(client.Post(db+"/tables", newTable("staged", `"stage-create":true`), delegationHeader, "vended-credentials"))
		}
	}
	anonymous := g.WithAuthorization("")
	var clients []*gatewaytest.Client
	for _, id := range []string{"engineer", "reader", "analyst"} {
		secret := "marker-kept-" + id
		query := url.Values{"grant_type": {"client_credentials"}, "client_id": {id}, "client_secret": {secret}}
		token := note(anonymous.Post("/v1/oauth/tokens?"+query.Encode(), nil)).Expect(200).Text("access_token")
		basic := base64.StdEncoding.EncodeToString([]byte(id + ":" + secret))
		kept, issued = append(kept, basic), append(issued, token)
		client := g.WithAuthorization("Bearer " + token)
		clients = append(clients, client)
		useEverything(client)
		note(g.WithAuthorization("Basic " + basic).Get("/v1/config?warehouse=wh")).Expect(200)

		keys := onlyCredential(t, client.Get(tPath+"/credentials"))
		issued = append(issued, keys["s3.secret-access-key"], keys["s3.session-token"])
		keys["s3.endpoint"] = g.URL
		_, body := withVendedKeys(t, keys, "GET", "s3://bergway-masked/a")
		seen.add("errors", body)

		// What people get wrong: a secret in place of the id or the token, and a damaged token.
		note(askForToken(anonymous, url.Values{"grant_type": {secret}})).Expect(400)
		note(askForToken(anonymous, url.Values{"grant_type": {"client_credentials"}, "client_id": {secret}, "client_secret": {id}})).Expect(401)
		note(askForToken(client, exchanging(secret))).Expect(400)
		for _, header := range []string{secret, "Bearer " + secret, "Basic " + secret, "Bearer " + token + "x"} {
			note(g.WithAuthorization(header).Get(tPath + "?access_token=" + secret)).Expect(401)
		}
	}
	for _, key := range redis.Client().Keys(t.Context(), "*").Val() {
		seen.add("Redis", key, redis.Client().Get(t.Context(), key).Val())
	}

	// Servers quote the request in their errors, and a reply may be cut short.
	lake.store.refuseSessions("the canonical request was x-amz-security-token:marker-kept-by-sts")
	for _, status := range []int{400, 403, 500, 200} {
		g.Reload(strings.Replace(config, "cache: {", "cache: {ttl: 0s, ", 1))
		lake.catalog.Intercept(func(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
			switch {
			case r.Operation == "" || r.Operation == "getConfig" || r.Operation == "getToken" || r.Operation == "loadTable" && r.Header.Get(delegationHeader) == "":
				serve(w)
			case status == 200:
				_, _ = io.WriteString(w, `{"config":{"s3.secret-access-key":"marker-kept-cut-short"},"metad`)
			default:
				w.WriteHeader(status)
				_, _ = fmt.Fprintf(w, `{"error":{"type":"X","code":%d,"message":"bad request with %s and %s"}}`,
					status, r.Header.Get("Authorization"), r.Header.Get("X-Realm"))
			}
		})
		useEverything(clients[0])
	}
	lake.catalog.Intercept(standin.Answer(401, `{"error":"invalid_client","error_description":"wrong secret `+standin.GatewaySecret+`"}`))
	useEverything(clients[0])
	if err := g.TryReload(strings.Replace(config, "secret: marker-kept-analyst", "secret_hash: marker-kept-analyst", 1)); err == nil {
		t.Error("a secret was taken for a hash")
	} else {
		seen.add("errors", err)
	}
	for _, request := range lake.catalog.Requests() {
		if token, ok := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer "); ok && !strings.Contains(strings.Join(kept, " "), token) {
			kept = append(kept, token)
		}
	}

	admin := *g
	admin.URL = g.AdminURL
	seen.add("metrics", string(admin.WithAuthorization("").Get("/metrics").Expect(200).Body))
	note(anonymous.Get("/health"))
	g.Stop()
	seen.add("logs", g.Logs())
	data := os.DirFS(g.DataDir())
	err := fs.WalkDir(data, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = fs.ReadFile(data, path)
			seen.add("the audit and other files", string(content))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	for place, want := range map[string]string{
		"replies": secretOf("STSWRITE"), "errors": "AccessDenied", "logs": "signRequest", "traces": "signRequest",
		"metrics": "signRequest", "the audit and other files": "signRequest", "Redis": "bergway:",
	} {
		if !strings.Contains(seen.texts[place], want) {
			t.Errorf("%s were not collected: %q is missing", place, want)
		}
	}
	seen.mustLack(t, kept, "")
	seen.mustLack(t, issued, "replies")
}
