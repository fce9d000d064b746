package config_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/config"
)

// write puts bergway.yaml, and further pairs of name and content, in a new folder.
func write(t *testing.T, text string, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	files = append(files, "bergway.yaml", text)
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "bergway.yaml")
}

func load(t *testing.T, text string, files ...string) *config.Config {
	t.Helper()
	cfg, err := config.Load(write(t, text, files...))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// problems returns the error of a load, with file names relative to their folder.
func problems(t *testing.T, text string, files ...string) string {
	t.Helper()
	path := write(t, text, files...)
	_, err := config.Load(path)
	if err == nil {
		t.Fatal("the configuration was accepted")
	}
	return strings.ReplaceAll(err.Error(), filepath.Dir(path)+string(filepath.Separator), "")
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

const minimal = `version: 1
upstreams: {u: {type: local}}
warehouses: {sales: {upstream: u}}
`

var variable = regexp.MustCompile(`\$\{([A-Z][A-Z0-9_]*)\}`)

// setVariables gives each variable of a text a value that passes as a secret or a hash.
func setVariables(t *testing.T, text string) {
	for _, match := range variable.FindAllStringSubmatch(text, -1) {
		t.Setenv(match[1], "hunter2-"+strings.Repeat("x", 32))
	}
}

func TestDefaults(t *testing.T) {
	cfg := load(t, minimal)
	dir := filepath.Dir(cfg.Files[0])
	data := filepath.Join(dir, "bergway-data")
	masked := config.MaskedFiles{Store: filepath.Join(data, "masked"), MaxSize: 50 << 30, MaxAge: 168 * time.Hour}
	equal(t, cfg.Server, config.Server{Listen: "127.0.0.1:8181", AdminListen: "127.0.0.1:8182", DataDir: data})
	equal(t, cfg.Cache, config.Cache{TTL: 5 * time.Second, Memory: 256 << 20})
	equal(t, cfg.Audit, config.Audit{Dir: filepath.Join(data, "audit")})
	equal(t, cfg.Limits, config.Limits{RequestBody: 16 << 20, UpstreamBody: 256 << 20})
	equal(t, []any{cfg.Auth.TokenTTL, cfg.Labels.TTL, cfg.Labels.Unmapped}, []any{time.Hour, time.Minute, "report"})
	equal(t, cfg.Warehouses["sales"], &config.Warehouse{
		Name: "sales", Upstream: "u", Catalog: "sales", Cache: config.WarehouseCache{TTL: 5 * time.Second}, MaskedFiles: masked,
	})
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("loading wrote to disk: %v", entries)
	}
}

func TestWarehousesInheritWhatTheyLeaveOut(t *testing.T) {
	cfg := load(t, `version: 1
upstreams: {u: {type: local}}
cache: {ttl: 9s, stale_if_error: 1d}
masked_files: {store: "s3://all/masked/", properties: {s3.region: eu}, max_size: 1.5GB}
warehouses:
  a: {upstream: u, cache: {ttl: 0s}, masked_files: {store: masked-a, max_age: 1d12h}}
`)
	a := cfg.Warehouses["a"]
	equal(t, a.Cache, config.WarehouseCache{StaleIfError: 24 * time.Hour})
	equal(t, cfg.MaskedFiles.Store, "s3://all/masked")
	equal(t, a.MaskedFiles, config.MaskedFiles{
		Store: filepath.Join(filepath.Dir(cfg.Files[0]), "masked-a"), Properties: config.Properties{"s3.region": "eu"},
		MaxSize: 1_500_000_000, MaxAge: 36 * time.Hour,
	})
}

func TestUpstreamsNeedOnlyTypeAddressAndLogin(t *testing.T) {
	cfg := load(t, `version: 1
labels: {ttl: 2m}
upstreams:
  aws: {type: glue, region: cn-north-1}
  dbx: {type: unity, uri: "https://dbc.example.com/api/2.1/unity-catalog/iceberg-rest/"}
  old: {type: unity, uri: "https://x.cloud.databricks.com/api/2.1/unity-catalog/iceberg"}
  oss: {type: unity, uri: "http://127.0.0.1:8080/api/2.1/unity-catalog/iceberg"}
  none: {type: glue, region: us-east-1, label_sources: []}
`)
	aws := cfg.Upstreams["aws"]
	equal(t, aws.URI, "https://glue.cn-north-1.amazonaws.com.cn/iceberg")
	equal(t, aws.Auth, config.Login{Type: "sigv4", Region: "cn-north-1"})
	equal(t, aws.LabelSources[1].URI, "https://lakeformation.cn-north-1.amazonaws.com.cn")
	equal(t, cfg.Upstreams["dbx"].URI, "https://dbc.example.com/api/2.1/unity-catalog/iceberg-rest")
	equal(t, cfg.Upstreams["dbx"].LabelSources, []config.LabelSource{
		{Type: "catalog"}, {Type: "tags", TTL: 2 * time.Minute, URI: "https://dbc.example.com", Concurrency: 16},
	})
	for name, want := range map[string]int{"old": 2, "oss": 1, "none": 0} {
		equal(t, len(cfg.Upstreams[name].LabelSources), want)
	}
}

func TestWildcards(t *testing.T) {
	cfg := load(t, `version: 1
upstreams:
  a: {type: unity, uri: "https://a.example.com/x"}
  twin: {type: unity, uri: "https://A.example.com:443/x/"}
warehouses:
  sales: {upstream: twin, catalog: Prod_Sales}
  "prod_*": {upstream: a, read_only: true}
  "*": {upstream: a}
`)
	for name, want := range map[string]string{
		"sales": "Prod_Sales false", "prod_hr": "prod_hr true", "dev": "dev false",
		"prod_sales": "", "prod_SALES": "", "SALES": "", "PROD_hr": "", "prod_*": "", "*": "", "a/b": "", "..": "", "": "",
	} {
		got := ""
		if w, ok := cfg.Warehouse(name); ok {
			equal(t, w.Name, name)
			got = fmt.Sprint(w.Catalog, " ", w.ReadOnly)
		}
		if got != want {
			t.Errorf("Warehouse(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestOtherFiles(t *testing.T) {
	cfg := load(t, minimal+`
auth:
  clients: {id: etl, secret: "${file:etl.secret}"}
  directory: {path: users.yaml}
labels: {files: labels.yaml}
policy:
  include: {path: teams/cards.yaml, scope: sales.cards}
`,
		"etl.secret", "s3cret\r\n",
		"users.yaml", "users: {ann: {groups: [no, 007], attributes: {regions: EU}}}",
		"labels.yaml", "version: 1\ntables: {sales.a.t: {columns: {ssn: {pii: '${ssn}'}}}}",
		"teams/cards.yaml", "labels: {rules: [{column: pan, classify: PII.Card}]}\npolicy: {grants: [{to: group:cards, resource: sales.cards, allow: read}]}")
	equal(t, cfg.Auth.Clients[0].Secret.Reveal(), "s3cret")
	equal(t, cfg.Auth.Directory.Users["ann"], config.User{Groups: []string{"no", "007"}, Attributes: map[string][]string{"regions": {"EU"}}})
	equal(t, cfg.Labels.Tables[0].Columns["ssn"]["pii"], []string{"${ssn}"})
	equal(t, fmt.Sprint(cfg.Labels.Rules[0].Scope, cfg.Labels.Rules[0].Classify, cfg.Rules.Grants[0].Scope), "[sales.cards] [pii.card] [sales.cards]")
	var names []string
	for _, path := range cfg.Files {
		names = append(names, filepath.Base(path))
	}
	equal(t, names, []string{"bergway.yaml", "etl.secret", "users.yaml", "labels.yaml", "cards.yaml"})
}

func TestPolicyHashFollowsMeaning(t *testing.T) {
	const text = minimal + `auth: {clients: [{id: etl, secret: hunter2, groups: [a]}], directory: {path: users.yaml}}
labels: {files: [labels.yaml]}
policy: {include: [{path: team.yaml, scope: [sales]}], grants: [{to: [group:a], resource: [sales], allow: [read]}]}
`
	hash := func(from, to string) string {
		swap := func(s string) string { return strings.Replace(s, from, to, 1) }
		cfg := load(t, swap(text), "users.yaml", swap("users: {ann: {groups: [b]}}"),
			"labels.yaml", swap("version: 1\ntables: {sales.a.t: {labels: {tier: gold}}}"),
			"team.yaml", swap("policy: {denies: [{to: [group:c]}]}"))
		if bytes.Contains(cfg.PolicyText, []byte("hunter")) {
			t.Errorf("the archived policy holds a secret:\n%s", cfg.PolicyText)
		}
		return cfg.PolicyHash
	}
	base := hash("", "")
	for from, to := range map[string]string{"[read]": "read", "hunter2": "hunter3", "\npolicy": "\n# note\npolicy"} {
		if hash(from, to) != base {
			t.Errorf("writing %q for %q changed the hash", to, from)
		}
	}
	for from, to := range map[string]string{"[read]": "[write]", "[a]": "[z]", "[b]": "[z]", "gold": "tin", "group:c": "group:z"} {
		if hash(from, to) == base {
			t.Errorf("writing %q for %q kept the hash", to, from)
		}
	}
}

func TestRacingProcessesGetOneKey(t *testing.T) {
	cfg := load(t, minimal)
	got := make([][]byte, 16)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() {
			if ring, err := cfg.Keys(); err != nil {
				t.Error(err)
			} else {
				got[i] = ring.Key("test")
			}
		})
	}
	wg.Wait()
	for _, key := range got {
		equal(t, key, got[0])
	}
	entries, _ := os.ReadDir(cfg.Server.DataDir)
	if info, err := entries[0].Info(); err != nil || len(entries) != 1 || info.Mode().Perm() != 0o600 {
		t.Errorf("the data folder holds %v (%v), want one private file", entries, err)
	}
	if other, err := load(t, minimal).Keys(); err != nil || bytes.Equal(other.Key("test"), got[0]) {
		t.Errorf("another data folder did not get a key of its own (%v)", err)
	}
}

// The reference file has every key. Only those of missing features may be refused.
func TestReferenceFile(t *testing.T) {
	shared := os.Getenv("BERGWAY_SHARED")
	if shared == "" {
		t.Skip("BERGWAY_SHARED is not set")
	}
	content, err := os.ReadFile(filepath.Join(shared, "bergway.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	setVariables(t, string(content))
	_, err = config.Load(write(t, string(content),
		"polaris.secret", "x", "users.yaml", "users:", "labels.yaml", "version: 1", "teams/cards.yaml", "version: 1"))
	if err == nil {
		return
	}
	for line := range strings.Lines(err.Error()) {
		if !strings.Contains(line, ": not supported by this version") {
			t.Error(line)
		}
	}
}

func TestLoadOfflineLacksOnlyWhatDecidesNothing(t *testing.T) {
	const text = `version: 1
server: {secret_key: "${UNSET_IN_TEST}"}
cache: {redis: {url: "${UNSET_IN_TEST}"}}
upstreams:
  a: {type: unity, uri: "${UNSET_IN_TEST}", auth: {type: bearer, token: "${file:missing}"}, headers: {A: "${UNSET_IN_TEST}"}}
  b: {type: glue, region: "${UNSET_IN_TEST}"}
warehouses: {sales: {upstream: a}, hr: {upstream: b, catalog: "${UNSET_IN_TEST}"}}
auth: {clients: [{id: etl, secret_hash: "${UNSET_IN_TEST}", groups: [GROUP]}]}
`
	cfg, err := config.LoadOffline(write(t, text))
	if err != nil {
		t.Fatal(err)
	}
	if cfg.Auth.Clients[0].Secret == "" {
		t.Error("a client has an empty secret")
	}
	_, err = config.LoadOffline(write(t, strings.Replace(text, "GROUP", `"${UNSET_IN_TEST}"`, 1)))
	if got := fmt.Sprint(err); !strings.Contains(got, "groups[0]: the environment variable") || strings.Contains(got, "\n") {
		t.Errorf("got %s, want one problem, with the group", got)
	}
}
