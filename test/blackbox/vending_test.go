package blackbox

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func expiring(keys map[string]string, in time.Duration) map[string]string {
	keys["s3.session-token"] = "marker-session-of-" + keys["s3.access-key-id"]
	keys["s3.session-token-expires-at-ms"] = strconv.FormatInt(time.Now().Add(in).UnixMilli(), 10)
	return keys
}

// vendingLake has a catalog that vends, when asked, the keys WRITER or READER for an hour.
func vendingLake(t *testing.T, options ...standin.Option) *lakeRig {
	lake := newLake(t, standin.Plain, options...)
	lake.catalog.SetCredentials(expiring(lake.store.keys("WRITER"), time.Hour), expiring(lake.store.keys("READER"), time.Hour))
	return lake
}

func TestCredentialsComeOnlyWhenAskedFor(t *testing.T) {
	lake := vendingLake(t).start(t, nil, false)
	engineer := lake.As("engineer")
	engineer.Get(tPath).Expect(200).Lacks("WRITER")
	asked := lake.vend("engineer")
	if vendedIn(asked).Config["s3.secret-access-key"] != secretOf("WRITER") || onlyCredential(t, asked)["s3.secret-access-key"] != secretOf("WRITER") {
		t.Errorf("want the keys in both places: %s", asked)
	}
	engineer.Get(tPath).Expect(200).Lacks("WRITER")
	engineer.Get(tPath, "If-None-Match", asked.Header.Get("ETag")).Expect(200).Lacks("WRITER")
	engineer.Get(tPath, delegationHeader, "client-managed").Expect(200).Lacks("WRITER")
	engineer.Get(tPath, delegationHeader, "remote-signing, Vended-Credentials").Expect(200, "WRITER").Lacks("signer")
	if got := lake.Record(asked).Credential; got != "upstream:write "+lake.location+"/" {
		t.Errorf("the audit says %q", got)
	}
}

func TestOnlyAWriterGetsKeysThatWrite(t *testing.T) {
	for name, c := range map[string]struct {
		sts, readAuth  bool
		writer, reader string
	}{
		"STS":          {sts: true, readAuth: true, writer: "STSWRITE", reader: "STSREAD"},
		"read_auth":    {readAuth: true, writer: "WRITER", reader: "READER"},
		"read-through": {writer: "WRITER", reader: "BGWT"},
	} {
		t.Run(name, func(t *testing.T) {
			lake := vendingLake(t)
			var storage standin.Settings
			if c.sts {
				storage = lake.store.withSTS("1h")
			}
			lake.start(t, storage, c.readAuth)
			check := func(caller, want string) {
				t.Helper()
				for _, path := range []string{tPath, tPath + "/credentials"} {
					reply := lake.As(caller).Get(path, delegationHeader, "vended-credentials").Lacks("GATEWAY")
					if id := onlyCredential(t, reply)["s3.access-key-id"]; !strings.HasPrefix(id, want) {
						t.Errorf("%s got %s from %s, want %s", caller, id, path, want)
					}
					if want != c.writer {
						reply.Lacks("WRITE")
					}
				}
			}
			check("engineer", c.writer)
			check("reader", c.reader)
			check("trusted", c.reader) // its grant to write does not count while it is restricted
			check("analyst", "BGWT")
			lake.As("analyst").Get(tPath+"/credentials").Expect(200, "s3://bergway-masked/").Lacks(lake.location)
			lake.As("stranger").Get(tPath + "/credentials").Expect(403)
			lake.As("creator").Get(tPath + "/credentials").Expect(403)
			lake.edit(t, "warehouses: {wh: {", "warehouses: {wh: {read_only: true, ")
			check("engineer", c.reader)
		})
	}
}

func TestRelayedCredentialsLeadOnlyToTheGateway(t *testing.T) {
	expiry := strconv.FormatInt(nowMillis()+3_600_000, 10)
	for location, c := range map[string]struct {
		refreshKey string
		keys       map[string]string
	}{
		"s3://lake/wh": {"client.refresh-credentials-endpoint", map[string]string{
			"s3.access-key-id": "a", "s3.secret-access-key": "b", "s3.session-token": "c", "s3.session-token-expires-at-ms": expiry,
		}},
		"gs://lake/wh": {"gcs.oauth2.refresh-credentials-endpoint", map[string]string{"gcs.oauth2.token": "a", "gcs.oauth2.token-expires-at": expiry}},
		"abfss://lake@acme.dfs.core.windows.net/wh": {"adls.refresh-credentials-endpoint", map[string]string{
			"adls.sas-token.acme.dfs.core.windows.net": "sig=a", "adls.sas-token-expires-at-ms.acme.dfs.core.windows.net": expiry,
		}},
	} {
		t.Run(location[:2], func(t *testing.T) {
			lake := &lakeRig{catalog: standin.Start(t, standin.Plain)}
			lake.catalog.SetStorage(location, nil)
			lake.catalog.AddTable("db.t", nil, "id:long")
			lake.start(t, nil, false)
			want := maps.Clone(c.keys)
			want[c.refreshKey] = lake.URL + tPath + "/credentials"
			const route = "v1/up/namespaces/db/tables/t/credentials"
			for _, refresh := range []string{route, lake.catalog.URI + "/" + route, ""} {
				sent := map[string]string{
					"token": "x", "uri": lake.catalog.URI, "header.Authorization": "x", "s3.signer.uri": lake.catalog.URI, "py-io-impl": "x",
					"adls.token": "x", "adls.auth.shared-key.account.key": "x", "adls.connection-string.acme": "AccountKey=x",
				}
				maps.Copy(sent, c.keys)
				if refresh != "" {
					sent[c.refreshKey] = refresh
				}
				lake.catalog.SetCredentials(sent, nil)
				lake.Reload(lake.config)
				loaded := lake.vend("engineer")
				for _, got := range []map[string]string{
					vendedIn(loaded).Config, onlyCredential(t, loaded), onlyCredential(t, lake.As("engineer").Get(tPath+"/credentials")),
				} {
					if diff := cmp.Diff(want, got); diff != "" {
						t.Errorf("with the refresh address %q: %s", refresh, diff)
					}
				}
			}
			if !strings.HasPrefix(location, "s3") {
				lake.vend("reader").Expect(200).Lacks("storage-credentials", "token")
			}
		})
	}
}

func TestRefreshRelaysTheUpstreamsErrors(t *testing.T) {
	lake := vendingLake(t).start(t, nil, false)
	lake.vend("engineer").Expect(200)
	lake.catalog.On("loadCredentials", standin.Answer(403, `{"error":{"message":"no","type":"ForbiddenException","code":403}}`))
	lake.As("engineer").Get(tPath + "/credentials").Expect(502)
	lake.catalog.Intercept(nil)
	lake.As("engineer").Get(dbPath+"/tables/none/credentials").Expect(404, "NoSuchTableException")
}

func TestUpstreamCredentialsAreReusedUntilNearExpiry(t *testing.T) {
	for name, options := range map[string][]standin.Option{"own route": nil, "by a load": {standin.Without("loadCredentials")}} {
		t.Run(name, func(t *testing.T) {
			lake := vendingLake(t, options...).start(t, nil, false)
			refresh := func(keys string, lifetime time.Duration) string {
				lake.catalog.SetCredentials(expiring(lake.store.keys(keys), lifetime), nil)
				return onlyCredential(t, lake.As("engineer").Get(tPath+"/credentials"))["s3.access-key-id"]
			}
			if got := []string{refresh("A", -time.Second), refresh("B", time.Hour), refresh("C", time.Hour)}; fmt.Sprint(got) != "[A B B]" {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestSTSSessionsCoverOneTableAndEndWithTheGrant(t *testing.T) {
	lake := newLake(t, standin.Plain)
	lake.start(t, lake.store.withSTS("2h"), false)
	first := lake.vend("reader")
	lake.As("reader").Get(tPath, delegationHeader, "vended-credentials", "If-None-Match", first.Header.Get("ETag")).Expect(304)
	lake.As("reader").Get(tPath + "/credentials").Expect(200)
	sessions := lake.store.assumed()
	objects := `"arn:aws:s3:::` + strings.TrimPrefix(lake.location, "s3://") + `/*"`
	if len(sessions) != 1 || sessions[0].Get("RoleSessionName") != "bergway_client_reader" ||
		sessions[0].Get("DurationSeconds") != "7200" || !strings.Contains(sessions[0].Get("Policy"), objects) {
		t.Fatalf("got the sessions %v", sessions)
	}
	if status, _ := withVendedKeys(t, vendedIn(first).Config, "GET", lake.location+"/a"); status != 200 {
		t.Errorf("the keys got %d from the store", status)
	}
	grant := "client:reader, resource: wh"
	for left, longest := range map[time.Duration]int{30 * time.Minute: 1800, 5 * time.Minute: 900} {
		until := time.Now().Add(left).Truncate(time.Second)
		lake.Reload(strings.Replace(lake.config, grant, grant+", expires: "+until.UTC().Format(time.RFC3339), 1))
		advertised, _ := strconv.ParseInt(onlyCredential(t, lake.vend("reader"))["s3.session-token-expires-at-ms"], 10, 64)
		sessions = lake.store.assumed()
		seconds, _ := strconv.Atoi(sessions[len(sessions)-1].Get("DurationSeconds"))
		if advertised > until.UnixMilli() || seconds < 900 || seconds > longest {
			t.Errorf("with %v left, the session lasts %d s, and is said to end at %v", left, seconds, time.UnixMilli(advertised))
		}
	}
}

func TestARefusalBySTSIsNotTheCallersFault(t *testing.T) {
	lake := newLake(t, standin.Plain)
	lake.start(t, lake.store.withSTS("1h"), false)
	lake.store.refuseSessions("no")
	lake.vend("engineer").Expect(502, "AccessDenied", "storage.vending")
	lake.As("engineer").Get(tPath).Expect(200)
}

func TestALocationIsNeverAPattern(t *testing.T) {
	for _, folder := range []string{"*", "${aws:username}", "a?"} {
		lake := vendingLake(t)
		lake.catalog.Commit("db.t", updating(movingTo("s3://lake/wh/db/"+folder)))
		lake.start(t, lake.store.withSTS("1h"), true)
		for _, caller := range []string{"engineer", "reader"} {
			lake.vend(caller).Expect(200).Lacks("STS", "WRITER", "READER")
		}
		if sessions := lake.store.assumed(); len(sessions) > 0 {
			t.Errorf("got the sessions %v", sessions)
		}
	}
}

func TestAStagedTableIsWritableByItsCreatorAlone(t *testing.T) {
	for keys, sts := range map[string]bool{"STSWRITE": true, "WRITER": false} {
		lake := vendingLake(t)
		var storage standin.Settings
		if sts {
			storage = lake.store.withSTS("1h")
		}
		creator := lake.start(t, storage, false).As("creator")
		const path = dbPath + "/tables/new"
		creator.Get(path + "/credentials").Expect(403)
		staged := creator.Post(dbPath+"/tables", newTable("new", `"stage-create":true`), delegationHeader, "vended-credentials").Expect(200, keys)
		location := staged.Text("metadata", "location")
		creator.Get(path+"/credentials").Expect(200, keys, location)
		file := lake.store.URL + strings.TrimPrefix(location, "s3:/") + "/a"
		if status := asSigned(t, creator.Post(path+"/sign", toSign("PUT", file)), "PUT", "x"); status != 200 {
			t.Errorf("the store answered %d", status)
		}
		creator.Post(path+"/sign", toSign("GET", lake.fileURL)).Expect(403)
		lake.As("engineer").Get(path + "/credentials").Expect(404)
		lake.As("engineer").Post(path+"/sign", toSign("PUT", file)).Expect(404)
		lake.edit(t, "allow: create", "allow: list")
		creator.Get(path + "/credentials").Expect(403)
	}
}

func TestReadThroughServesOneTable(t *testing.T) {
	lake := vendingLake(t).start(t, nil, false)
	keys := onlyCredential(t, lake.vend("reader"))
	if status, body := withVendedKeys(t, keys, "GET", lake.location+"/data/a%20b.parquet"); keys["s3.endpoint"] != lake.URL || status != 200 || body != fileContent {
		t.Fatalf("got %d %q from %s", status, body, keys["s3.endpoint"])
	}
	for request, want := range map[string]int{
		"HEAD " + lake.location + "/a":                                     200,
		"GET " + lake.location + "/missing":                                404,
		"PUT " + lake.location + "/a":                                      403,
		"DELETE " + lake.location + "/a":                                   403,
		"GET " + lake.location + "_archive/a":                              403,
		"GET " + lake.location + "/../u/a":                                 400,
		"GET " + strings.Replace(lake.location, "lake", "other", 1) + "/a": 403,
	} {
		method, location, _ := strings.Cut(request, " ")
		if status, body := withVendedKeys(t, keys, method, location); status != want {
			t.Errorf("%s: got %d %s", request, status, body)
		}
	}
	if status, _ := withVendedKeys(t, onlyCredential(t, lake.vend("analyst")), "GET", lake.location+"/a"); status != 403 {
		t.Errorf("masked keys got %d for a real file", status)
	}
}

func TestAReloadEndsWhatWasIssuedBefore(t *testing.T) {
	for name, c := range map[string]struct {
		old, replacement string
		load, sign       int
	}{
		"grant removed":  {"    - {to: client:reader, resource: wh, allow: read}\n", "", 403, 403},
		"deny added":     {"  masks:", "  denies: [{classification: pii}]\n  masks:", 403, 403},
		"mask added":     {"to: [group:analysts]", "to: [everyone]", 200, 403},
		"client removed": {"{id: reader,", "{id: successor,", 401, 401},
		"secret changed": {"reader-secret", "another-secret", 401, 401},
	} {
		t.Run(name, func(t *testing.T) {
			lake := vendingLake(t).start(t, nil, false)
			reader := lake.WithAuthorization("Bearer " + tokenFor(lake.Gateway, "reader"))
			loaded := reader.Get(tPath, delegationHeader, "vended-credentials")
			keys := onlyCredential(t, loaded)
			reader.Get(tPath + "/credentials").Expect(200)
			reader.Post(tPath+"/sign", toSign("GET", lake.fileURL)).Expect(200)
			if status, _ := withVendedKeys(t, keys, "GET", lake.location+"/a"); status != 200 {
				t.Fatalf("before the reload, the keys got %d", status)
			}

			lake.edit(t, c.old, c.replacement)
			reader.Get(tPath, delegationHeader, "vended-credentials", "If-None-Match", loaded.Header.Get("ETag")).Expect(c.load).Lacks(lake.location)
			reader.Get(tPath + "/credentials").Expect(c.load).Lacks(lake.location)
			reader.Post(tPath+"/sign", toSign("GET", lake.fileURL)).Expect(c.sign)
			if status, _ := withVendedKeys(t, keys, "GET", lake.location+"/a"); status != 403 {
				t.Errorf("the keys got %d", status)
			}
		})
	}
}

func TestAStagedClaimEndsWhenATableTakesTheFolder(t *testing.T) {
	const path, folder = dbPath + "/tables/new", "s3://lake/wh/db/shared"
	const atFolder = `"location":"` + folder + `"`
	for name, take := range map[string]func(*lakeRig) *gatewaytest.Response{
		"by a plain create": func(l *lakeRig) *gatewaytest.Response {
			return l.As("creator").Post(dbPath+"/tables", newTable("new", atFolder))
		},
		"by a manager's move": func(l *lakeRig) *gatewaytest.Response {
			return l.As("engineer").Post(tPath, updating(movingTo(folder)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			lake := vendingLake(t).start(t, nil, false)
			lake.edit(t, "allow: write", "allow: all")
			creator := lake.As("creator")
			creator.Post(dbPath+"/tables", newTable("new", atFolder+`,"stage-create":true`), delegationHeader, "vended-credentials").Expect(200)
			creator.Get(path+"/credentials").Expect(200, "WRITER")
			take(lake).Expect(200)
			creator.Get(path + "/credentials").Expect(403)
			creator.Post(path+"/sign", toSign("GET", lake.store.URL+"/lake/wh/db/shared/a")).Expect(403)
		})
	}
}

func TestAStagedCommitMayRepeatTheCatalogsOwnProperties(t *testing.T) {
	lake := vendingLake(t).start(t, nil, false)
	lake.catalog.On("createTable", func(w http.ResponseWriter, _ *standin.Request, serve func(http.ResponseWriter)) {
		reply := httptest.NewRecorder()
		serve(reply)
		_, _ = io.WriteString(w, strings.Replace(reply.Body.String(), `"placeholder"`, `"write.data.path"`, 1))
	})
	creator := lake.As("creator")
	location := creator.Post(dbPath+"/tables", newTable("new", `"properties":{"placeholder":"s3://lake/chosen"},"stage-create":true`)).
		Expect(200, "write.data.path").Text("metadata", "location")
	withDataIn := func(folder string) string {
		return committingNew(location, `{"action":"set-properties","updates":{"write.data.path":"`+folder+`"}}`)
	}
	creator.Post(dbPath+"/tables/new", withDataIn(lake.location)).Expect(403, "steers storage")
	creator.Post(dbPath+"/tables/new", withDataIn("s3://lake/chosen")).Expect(200)
}

func TestATableHiddenFromReadAuthIsNotMissing(t *testing.T) {
	lake := vendingLake(t).start(t, nil, true)
	gone := standin.Answer(404, `{"error":{"message":"no","type":"NoSuchTableException","code":404}}`)
	lake.catalog.Intercept(func(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
		if r.Header.Get(delegationHeader) != "" { // here only read_auth asks for credentials
			gone(w, r, serve)
		} else {
			serve(w)
		}
	})
	lake.vend("reader").Expect(502, "read_auth")
	lake.As("reader").Get(tPath+"/credentials").Expect(502, "read_auth")
	lake.catalog.On("loadTable", gone)
	lake.vend("reader").Expect(404, "NoSuchTableException")
}

func TestDatabricksKeepsDataBesideTheLocation(t *testing.T) {
	const tables = "s3://lake/uc/__unitystorage/catalogs/c/tables/"
	const own, other = tables + "5d0c7c2e-0000-4000-8000-000000000001", tables + "5d0c7c2e-0000-4000-8000-000000000002"
	for flavour, beside := range map[standin.Flavour]int{standin.Unity: 200, standin.Plain: 403} {
		lake := newLake(t, flavour)
		lake.catalog.SetCredentials(expiring(lake.store.keys("WRITER"), time.Hour), nil)
		lake.catalog.Commit("db.t", updating(movingTo(own+"/_iceberg")))
		keys := onlyCredential(t, lake.start(t, nil, false).vend("reader"))
		for file, want := range map[string]int{own + "/_iceberg/metadata/a": 200, own + "/Xy/a.parquet": beside, other + "/Xy/a.parquet": 403} {
			if status, body := withVendedKeys(t, keys, "GET", file); status != want {
				t.Errorf("%s: reading %s got %d %s", flavour, file, status, body)
			}
			lake.As("reader").Post(tPath+"/sign", toSign("GET", lake.store.URL+strings.TrimPrefix(file, "s3:/"))).Expect(want)
		}
	}
}

func TestBigLakesTokenCanBeRefreshed(t *testing.T) {
	lake := &lakeRig{catalog: standin.Start(t, standin.Plain)}
	lake.catalog.SetStorage("gs://lake/wh", nil)
	lake.catalog.AddTable("db.t", nil, "id:long")
	expiry := strconv.FormatInt(nowMillis()+3_600_000, 10)
	lake.catalog.SetCredentials(map[string]string{"gcs.oauth2.token": "a", "gcs.oauth2.token_expires_at": expiry, "expiration-time": expiry}, nil)
	got := onlyCredential(t, lake.start(t, nil, false).vend("engineer"))
	if got["gcs.oauth2.token-expires-at"] != expiry || got["gcs.oauth2.refresh-credentials-endpoint"] != lake.URL+tPath+"/credentials" {
		t.Errorf("got %v", got)
	}
}
