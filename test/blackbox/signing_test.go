package blackbox

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func (l *lakeRig) bulkDelete(locations ...string) (request standin.Settings, body string) {
	for _, location := range locations {
		body += "<Object><Key>" + strings.TrimPrefix(location, "s3://lake/") + "</Key></Object>"
	}
	body = "<Delete>" + body + "</Delete>"
	return toSign("POST", l.store.URL+"/lake?delete").With("body", body), body
}

func TestRemoteSigning(t *testing.T) {
	for _, keys := range []string{"GATEWAY", "STSWRITE", "WRITER"} {
		t.Run(keys, func(t *testing.T) {
			lake := vendingLake(t)
			lake.start(t, map[string]standin.Settings{"GATEWAY": lake.store.ownKeys(), "STSWRITE": lake.store.withSTS("1h")}[keys], false)
			engineer, reader := lake.As("engineer"), lake.As("reader")

			config := vendedIn(reader.Get(tPath, delegationHeader, "remote-signing").Lacks("marker-", "storage-credentials")).Config
			for _, family := range []string{"s3.signer.", "signer."} {
				if got := config[family+"uri"] + "/" + config[family+"endpoint"]; got != lake.URL+tPath+"/sign" || config["s3.remote-signing-enabled"] != "true" {
					t.Errorf("got the settings %v", config)
				}
			}
			put := engineer.Post(tPath+"/sign", toSign("PUT", lake.fileURL+"+a%3Db%20c")).Expect(200, "Credential="+keys).Lacks("marker-secret")
			get := reader.Post(tPath+"/sign", toSign("GET", lake.fileURL))
			if asSigned(t, put, "PUT", "x") != 200 || asSigned(t, get, "GET", "") != 200 || asSigned(t, get, "DELETE", "") != 403 {
				t.Error("the store does not take each signature for its own request alone")
			}
			if got := lake.Record(get).Credential; got != "sign:GET "+lake.location+"/data/a.parquet" {
				t.Errorf("the audit says %q", got)
			}

			inside, insideBody := lake.bulkDelete(lake.location + "/a")
			outside, outsideBody := lake.bulkDelete(lake.location+"/a", lake.location+"_archive/a")
			engineer.Post(tPath+"/sign", outside).Expect(403, "outside")
			signed := engineer.Post(tPath+"/sign", inside)
			if asSigned(t, signed, "POST", insideBody) != 200 || asSigned(t, signed, "POST", outsideBody) != 403 {
				t.Error("a bulk delete's signature is not bound to its keys")
			}

			refused := reader.Post(tPath+"/sign", toSign("PUT", lake.fileURL)).Expect(403, "GET and HEAD")
			if lake.Record(refused).Decision != "deny" {
				t.Error("the audit does not show the refusal")
			}
			lake.As("trusted").Post(tPath+"/sign", toSign("GET", lake.fileURL)).Expect(200)
			lake.As("trusted").Post(tPath+"/sign", toSign("PUT", lake.fileURL)).Expect(403)
			lake.As("analyst").Post(tPath+"/sign", toSign("GET", lake.fileURL)).Expect(403, "masks").Lacks(lake.location)
			engineer.Post(tPath+"/sign", `{}`).Expect(400)
		})
	}
}

func TestSigningIsOfferedOnlyWhereItCanWork(t *testing.T) {
	gatewaytest.Start(t, overLocal+teamPolicy).As("admin").Get("/v1/config?warehouse=wh").Expect(200, "/credentials").Lacks("/sign")
	engineer := newLake(t, standin.Plain).start(t, nil, false).As("engineer")
	engineer.Get(tPath, delegationHeader, "remote-signing").Expect(200).Lacks("sign")
	engineer.Post(tPath+"/sign", toSign("GET", "http://127.0.0.1/a")).Expect(406, "cannot sign")
}

// An expiringSigner is an upstream's signer whose address holds a token that works until the next load.
type expiringSigner struct{ live atomic.Int64 }

func serveExpiringSigner(lake *lakeRig, base string) *expiringSigner {
	signer := &expiringSigner{}
	lake.catalog.On("loadTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		lake.catalog.SetMember("db.t", "config", fmt.Sprintf(
			`{"s3.remote-signing-enabled":"true","s3.signer.uri":%q,"s3.signer.endpoint":"s3sign/marker-%d"}`, base, signer.live.Add(1)))
		serve(w)
	})
	lake.catalog.Handle("POST /s3sign/{token}", "", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("token") != "marker-"+strconv.FormatInt(signer.live.Load(), 10) {
			http.Error(w, "expired: "+r.URL.Path, http.StatusForbidden)
			return
		}
		var asked struct{ URI string }
		_ = json.NewDecoder(r.Body).Decode(&asked)
		_, _ = fmt.Fprintf(w, `{"uri":%q,"headers":{"Authorization":["AWS4-HMAC-SHA256 by-the-catalog"],"Via":[%q]}}`, asked.URI, base)
	})
	return signer
}

func TestSigningThroughTheUpstreamsLiveSigner(t *testing.T) {
	lake := newLake(t, standin.Plain, standin.WithLogin("oauth2"))
	signer := serveExpiringSigner(lake, lake.catalog.URL)
	engineer := lake.start(t, nil, false).As("engineer")
	engineer.Get(tPath).Expect(200).Lacks("sign")
	for _, delegation := range []string{"remote-signing", "vended-credentials"} {
		engineer.Get(tPath, delegationHeader, delegation).Expect(200, tPath[1:]+"/sign").Lacks("s3sign", lake.catalog.URL)
		engineer.Post(tPath+"/sign", toSign("PUT", lake.fileURL)).Expect(200, "by-the-catalog").Lacks(lake.catalog.URL)
		signer.live.Add(1)
	}
	lake.As("reader").Post(tPath+"/sign", toSign("PUT", lake.fileURL)).Expect(403)
	engineer.Post(tPath+"/sign", toSign("GET", lake.store.URL+"/lake/other/a")).Expect(403)
	unbound, _ := lake.bulkDelete(lake.location + "/a")
	engineer.Post(tPath+"/sign", unbound).Expect(403, "one by one")
}

func TestTheGatewaysLoginNeverGoesToAnotherSigner(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other server was called") }))
	defer other.Close()
	lake := newLake(t, standin.Plain, standin.WithLogin("bearer"))
	serveExpiringSigner(lake, other.URL)
	lake.start(t, nil, false).As("engineer").Post(tPath+"/sign", toSign("GET", lake.fileURL)).Expect(502).Lacks(other.URL)
}
