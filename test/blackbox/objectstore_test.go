package blackbox

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

const (
	delegationHeader = "X-Iceberg-Access-Delegation"
	fileContent      = "the bytes of a data file"
)

// An objectStore imitates S3 and STS. It checks signatures and payload hashes, and holds
// fileContent under every key that does not end in "missing". It enforces no policy:
// the interop suite has MinIO for that.
type objectStore struct {
	URL string

	mu       sync.Mutex
	sessions []url.Values
	refusal  string
}

// secretOf returns the store's secret key for an access key id.
func secretOf(id string) string { return "marker-secret-of-" + id }

func startObjectStore(t testing.TB) *objectStore {
	store := &objectStore{}
	server := httptest.NewServer(store)
	t.Cleanup(server.Close)
	store.URL = server.URL
	return store
}

// keys returns the FileIO properties of an identity at the store.
func (o *objectStore) keys(id string) map[string]string {
	return map[string]string{"s3.endpoint": o.URL, "s3.region": "eu-west-1", "s3.access-key-id": id, "s3.secret-access-key": secretOf(id)}
}

// ownKeys is a warehouse's storage with keys of the gateway's own.
func (o *objectStore) ownKeys() standin.Settings {
	return standin.Settings{"properties": o.keys("GATEWAY")}
}

// withSTS is a warehouse's storage in which the gateway vends.
func (o *objectStore) withSTS(lifetime string) standin.Settings {
	return o.ownKeys().With("vending", standin.Settings{"role_arn": "arn:aws:iam::123456789012:role/vending", "lifetime": lifetime})
}

// assumed returns the parameters of each AssumeRole so far.
func (o *objectStore) assumed() []url.Values {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.sessions)
}

func (o *objectStore) refuseSessions(message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.refusal = message
}

func (o *objectStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	switch {
	case !signatureHolds(r, body):
		w.WriteHeader(http.StatusForbidden)
	case r.URL.Path == "/":
		form, _ := url.ParseQuery(string(body))
		o.assumeRole(w, form)
	case strings.HasSuffix(r.URL.Path, "missing"):
		w.WriteHeader(http.StatusNotFound)
	default:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(fileContent))
	}
}

// assumeRole names each session for what its policy allows.
func (o *objectStore) assumeRole(w http.ResponseWriter, form url.Values) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.refusal != "" {
		w.WriteHeader(http.StatusForbidden)
		_, _ = fmt.Fprintf(w, `<ErrorResponse><Error><Code>AccessDenied</Code><Message>%s</Message></Error></ErrorResponse>`, o.refusal)
		return
	}
	o.sessions = append(o.sessions, form)
	id := "STSREAD"
	if regexp.MustCompile(`s3:(Put|Delete|\*)`).MatchString(cmp.Or(form.Get("Policy"), "s3:*")) {
		id = "STSWRITE"
	}
	lifetime, _ := time.ParseDuration(form.Get("DurationSeconds") + "s")
	_, _ = fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId>
		<SecretAccessKey>%s</SecretAccessKey><SessionToken>marker-session-%d</SessionToken><Expiration>%s</Expiration>
		</Credentials></AssumeRoleResult></AssumeRoleResponse>`, id, secretOf(id), len(o.sessions), time.Now().Add(lifetime).UTC().Format(time.RFC3339))
}

var sigV4Header = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/([^,]+), SignedHeaders=([^,]+), Signature=(\w+)$`)

func signatureHolds(r *http.Request, body []byte) bool {
	parts := sigV4Header.FindStringSubmatch(r.Header.Get("Authorization"))
	if parts == nil {
		return false
	}
	id, scope, signed, signature := parts[1], parts[2], parts[3], parts[4]
	hash := func(text string) string { sum := sha256.Sum256([]byte(text)); return hex.EncodeToString(sum[:]) }
	payload := hash(string(body))
	if r.Header.Get("X-Amz-Content-Sha256") == "UNSIGNED-PAYLOAD" {
		payload = "UNSIGNED-PAYLOAD"
	}
	r.Header.Set("Host", r.Host)
	lines := []string{r.Method, r.URL.EscapedPath(), strings.ReplaceAll(r.URL.Query().Encode(), "+", "%20")}
	for name := range strings.SplitSeq(signed, ";") {
		lines = append(lines, name+":"+r.Header.Get(name))
	}
	canonical := strings.Join(append(lines, "", signed, payload), "\n")
	key := []byte("AWS4" + secretOf(id))
	for _, text := range append(strings.Split(scope, "/"), "AWS4-HMAC-SHA256\n"+r.Header.Get("X-Amz-Date")+"\n"+scope+"\n"+hash(canonical)) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key) == signature
}

// A lakeRig is a gateway with lakePolicy, over a stand-in whose table db.t lies in a store.
// The client "reader" may read everything unmasked.
type lakeRig struct {
	*gatewaytest.Gateway
	catalog *standin.Server
	store   *objectStore
	config  string
	// location is that of db.t, and fileURL the store's address of a file in it.
	location, fileURL string
}

// newLake prepares the catalog and the store. start then starts the gateway.
func newLake(t *testing.T, flavour standin.Flavour, options ...standin.Option) *lakeRig {
	lake := &lakeRig{catalog: standin.Start(t, flavour, options...), store: startObjectStore(t)}
	lake.catalog.SetStorage("s3://lake/wh", map[string]string{"s3.endpoint": lake.store.URL, "s3.region": "eu-west-1"})
	lake.catalog.AddTable("db.t", ssnLabel(), "id:long", "ssn")
	table, _ := lake.catalog.Table("db.t")
	lake.location, lake.fileURL = table.Location, lake.store.URL+strings.TrimPrefix(table.Location, "s3:/")+"/data/a.parquet"
	return lake
}

const lakePolicy = `
auth:
  clients:
    - {id: engineer, secret: engineer-secret, groups: engineers}
    - {id: creator, secret: creator-secret}
    - {id: reader, secret: reader-secret}
    - {id: analyst, secret: analyst-secret, groups: analysts}
    - {id: trusted, secret: trusted-secret, groups: analysts}
    - {id: stranger, secret: stranger-secret}
  engines: [{name: careful, client: trusted, enforces_restrictions: true}]
labels:
  rules: [{label: pii=ssn, classify: pii.ssn}]
policy:
  masks: [{classification: pii.ssn, action: show-last-4, to: [group:analysts]}]
  grants:
    - {to: [group:engineers, client:trusted], resource: wh, allow: write}
    - {to: client:creator, resource: wh, allow: create}
    - {to: group:analysts, resource: wh, allow: read}
    - {to: client:reader, resource: wh, allow: read}
`

// start takes the warehouse's storage, which may be nil, and whether the upstream has read_auth.
func (l *lakeRig) start(t *testing.T, storage standin.Settings, readAuth bool) *lakeRig {
	upstream, warehouse := l.catalog.Upstream().With("label_sources", "properties"), l.catalog.Warehouse("u")
	if readAuth {
		upstream = upstream.With("read_auth", l.catalog.ReadAuth())
	}
	if storage != nil {
		warehouse = warehouse.With("storage", storage)
	}
	l.config = fmt.Sprintf("upstreams: {u: %s}\nwarehouses: {wh: %s}", upstream, warehouse) + lakePolicy
	l.Gateway = gatewaytest.Start(t, l.config)
	return l
}

// edit reloads the gateway with one piece of its configuration replaced.
func (l *lakeRig) edit(t *testing.T, old, replacement string) {
	t.Helper()
	if !strings.Contains(l.config, old) {
		t.Fatalf("the configuration lacks %q", old)
	}
	l.config = strings.Replace(l.config, old, replacement, 1)
	l.Reload(l.config)
}

func (l *lakeRig) vend(caller string) *gatewaytest.Response {
	return l.As(caller).Get(tPath, delegationHeader, "vended-credentials")
}

type vendedReply struct {
	Config      map[string]string
	Credentials []struct {
		Prefix string
		Config map[string]string
	} `json:"storage-credentials"`
}

func vendedIn(reply *gatewaytest.Response) (vended vendedReply) {
	reply.Expect(200).Decode(&vended)
	return vended
}

// onlyCredential returns the one entry of storage-credentials, which is what Java demands.
func onlyCredential(t *testing.T, reply *gatewaytest.Response) map[string]string {
	t.Helper()
	vended := vendedIn(reply)
	if len(vended.Credentials) != 1 {
		t.Fatalf("want one credential in %s", reply)
	}
	return vended.Credentials[0].Config
}

// withVendedKeys sends a request for a location to the endpoint that came with the keys.
func withVendedKeys(t *testing.T, keys map[string]string, method, location string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, keys["s3.endpoint"]+strings.TrimPrefix(location, "s3:/"), nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("X-Amz-Content-Sha256", "UNSIGNED-PAYLOAD")
	credentials := aws.Credentials{AccessKeyID: keys["s3.access-key-id"], SecretAccessKey: keys["s3.secret-access-key"], SessionToken: keys["s3.session-token"]}
	err = v4.NewSigner().SignHTTP(t.Context(), credentials, request, "UNSIGNED-PAYLOAD", "s3", keys["s3.region"], time.Now(),
		func(options *v4.SignerOptions) { options.DisableURIPathEscaping = true })
	if err != nil {
		t.Fatal(err)
	}
	return sendToStore(t, request)
}

// asSigned sends the request that a reply of /sign describes.
func asSigned(t *testing.T, reply *gatewaytest.Response, method, body string) int {
	t.Helper()
	var signed struct {
		URI     string
		Headers http.Header
	}
	reply.Expect(200).Decode(&signed)
	request, err := http.NewRequestWithContext(t.Context(), method, signed.URI, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header = signed.Headers
	status, _ := sendToStore(t, request)
	return status
}

func sendToStore(t *testing.T, request *http.Request) (status int, body string) {
	t.Helper()
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(content)
}

func toSign(method, uri string) standin.Settings {
	return standin.Settings{"region": "eu-west-1", "method": method, "uri": uri, "headers": map[string][]string{}}
}
