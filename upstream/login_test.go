package upstream_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/test/standin"
	"github.com/bergway/bergway/upstream"
)

func TestEachLoginAndItsReader(t *testing.T) {
	for _, kind := range []string{"none", "bearer", "basic", "oauth2", "sigv4", "google"} {
		t.Run(kind, func(t *testing.T) {
			server, withoutReader := start(t, standin.Plain, standin.WithLogin(kind))
			server.SetCredentials(map[string]string{"key": "writer"}, map[string]string{"key": "reader"})
			s := open(t, server.Upstream().With("read_auth", server.ReadAuth()), server.Warehouse("u"))
			call := loadT()
			call.Vend = true
			for _, want := range []string{"writer", "reader"} {
				call.AsReader = want == "reader"
				if got := decode[tableReply](t, s.must(t, call)).Config["key"]; got != want {
					t.Errorf("the %s got the credentials of %q", want, got)
				}
			}
			withoutReader.fails(t, call, http.StatusInternalServerError, "")
		})
	}
}

func TestWrongSecretIsAnOutageThatHidesIt(t *testing.T) {
	const wrong = "not-the-right-secret"
	for kind, key := range map[string]string{"bearer": "token", "basic": "password", "oauth2": "client_secret", "sigv4": "secret_access_key"} {
		t.Run(kind, func(t *testing.T) {
			server, _ := start(t, standin.Plain, standin.WithLogin(kind))
			auth := server.Upstream()["auth"].(standin.Settings).With(key, wrong)
			e := open(t, server.Upstream().With("auth", auth), server.Warehouse("u")).failure(t, loadT(), http.StatusBadGateway, "")
			if !errors.Is(e, upstream.ErrLogin) || strings.Contains(e.Error(), wrong) {
				t.Errorf("the error is: %v", e)
			}
		})
	}
}

func TestExpiredLoginIsRenewedOnce(t *testing.T) {
	for _, flavour := range []standin.Flavour{standin.Unity, standin.Polaris, standin.Gravitino, standin.BigLake, standin.Glue} {
		t.Run(string(flavour), func(t *testing.T) {
			server, s := start(t, flavour)
			if flavour == standin.Glue {
				isolateAWS(t)
				s = open(t, server.Upstream().With("auth", server.RoleAuth()), server.Warehouse("u"))
			}
			concurrently(t, 100, s, loadT())
			wantSent(t, server, model.GetConfig, 1)
			server.ExpireLogins()
			concurrently(t, 20, s, loadT())
			if got := server.Logins(); got != 2 {
				t.Errorf("logged in %d times, want once at the start and once on expiry", got)
			}
		})
	}
}

// isolateAWS keeps the credential chain away from the machine's own settings.
func isolateAWS(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
}

func TestSigV4UsesTheDefaultChain(t *testing.T) {
	isolateAWS(t)
	server, _ := start(t, standin.Glue)
	settings := server.Upstream()
	delete(settings, "auth")
	s := open(t, settings, server.Warehouse("u"))
	if e := s.failure(t, loadT(), http.StatusBadGateway, ""); !errors.Is(e, upstream.ErrLogin) {
		t.Errorf("with no keys the error is: %v", e)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", standin.GatewayID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", standin.GatewaySecret)
	s.must(t, loadT())
}

func TestRoleNeedsItsExternalID(t *testing.T) {
	isolateAWS(t)
	server, _ := start(t, standin.Glue)
	s := open(t, server.Upstream().With("auth", server.RoleAuth().With("external_id", "other")), server.Warehouse("u"))
	s.fails(t, loadT(), http.StatusBadGateway, "")
	wantSent(t, server, model.GetConfig, 0)
}

// The stand-in's host says nothing of a region or a service, like a VPC endpoint's.
func TestSigV4SignsWhatIsSent(t *testing.T) {
	for _, flavour := range []standin.Flavour{standin.Glue, standin.S3Tables} {
		server, s := start(t, flavour, standin.WithPageSize(1))
		server.AddTable("db.x.a b", nil, "id:long")
		server.AddTable("db.x.c+d", nil, "id:long")
		s.must(t, on(model.LoadTable, "db.x.a b", ""))
		if path := lastOf(server.Requests()).Path; !strings.HasSuffix(path, "/namespaces/db%1Fx/tables/a%20b") {
			t.Errorf("%s: the path is %s", flavour, path)
		}
		s.must(t, on(model.UpdateTable, "db.x.c+d", setProperty("", "é")))
		s.must(t, &model.Call{Op: model.ListTables, Namespace: []string{"db", "x"}}) // its page token holds + / and =
	}
}

func TestClientForOtherAPIs(t *testing.T) {
	post := func(client *http.Client, url string) (int, string) {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader("question"))
		req.Header["Idempotency-Key"] = nil // net/http's mark of a safe request, which is not sent
		resp, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = resp.Body.Close() }()
		body, _ := io.ReadAll(resp.Body)
		return resp.StatusCode, string(body)
	}
	echo := func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }

	server, s := start(t, standin.Glue)
	server.Handle("POST /tags", "lakeformation", echo)
	server.Intercept(standin.Times(1, server.Throttle))
	if status, body := post(s.upstream.Client("lakeformation"), server.URL+"/tags"); status != 200 || body != "question" {
		t.Errorf("got %d %s", status, body)
	}

	other := standin.Start(t, standin.Plain, standin.WithLogin("bearer"))
	other.Handle("POST /tags", "", echo)
	client, err := s.upstream.ClientFor(&config.Login{Type: "bearer", Token: standin.GatewaySecret})
	if err != nil {
		t.Fatal(err)
	}
	if status, body := post(client, other.URL+"/tags"); status != 200 {
		t.Errorf("under another login: %d %s", status, body)
	}
}
