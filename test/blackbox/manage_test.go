package blackbox

import (
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func at(location string) string { return fmt.Sprintf(`"location":%q`, location) }

func movingTo(location string) string { return `{"action":"set-location",` + at(location) + `}` }

// committingNew returns the commit that ends a staged create at a location.
func committingNew(location string, more ...string) string {
	return `{"requirements":[{"type":"assert-create"}],"updates":[{"action":"add-schema","schema":` + twoColumns + `},
		{"action":"set-current-schema","schema-id":-1},
		{"action":"add-spec","spec":{"spec-id":0,"fields":[]}},{"action":"set-default-spec","spec-id":-1},
		{"action":"add-sort-order","sort-order":{"order-id":0,"fields":[]}},{"action":"set-default-sort-order","sort-order-id":-1},` +
		strings.Join(append([]string{movingTo(location)}, more...), ",") + `]}`
}

// The stand-in has no storage, so there the gateway must find used locations through the catalog.
func TestChoosingALocationNeedsManage(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	for name, upstream := range map[string]string{"rest": over(s), "local": overLocal} {
		t.Run(name, func(t *testing.T) {
			g := gatewaytest.Start(t, upstream+teamPolicy)
			admin, engineer := g.As("admin"), g.As("engineer")
			properties := `{"location":"s3://bucket/db"}`
			if name == "local" {
				properties = "{}"
			}
			admin.Post("/v1/wh/namespaces", `{"namespace":["db"],"properties":`+properties+`}`).Expect(200)
			admin.Post("/v1/wh/namespaces", `{"namespace":["db","child"]}`).Expect(200)
			home := admin.Get(dbPath).Text("properties", "location")
			victim := engineer.Post(dbPath+"/tables", newTable("victim", "")).Expect(200).Text("metadata", "location")
			if !regexp.MustCompile("^" + regexp.QuoteMeta(home) + "/victim-[0-9a-f]{16}$").MatchString(victim) {
				t.Errorf("the new table is at %s", victim)
			}
			// A table keeps its folder when it leaves its namespace.
			admin.Post("/v1/wh/namespaces", `{"namespace":["elsewhere"]}`).Expect(200)
			admin.Post("/v1/wh/tables/rename", renaming("db", "victim", "elsewhere", "victim")).Expect(204)
			engineer.Post(dbPath+"/tables", newTable("t", "")).Expect(200)
			s.ResetRequests()

			for _, location := range []string{
				victim, victim + "/", victim + "/data", home, path.Dir(home), home + "/child", home + "/a/b", home + "/f*",
				home + "/x/../" + path.Base(victim), home + "-sibling/x", "s3://other/x", "file:///etc",
			} {
				engineer.Post(dbPath+"/tables", newTable("new", at(location))).Expect(403, "manage")
				engineer.Post(dbPath+"/tables", newTable("new", at(location)+`,"stage-create":true`)).Expect(403, "manage")
				engineer.Post(dbPath+"/tables/new", committingNew(location)).Expect(403, "manage")
				engineer.Post(tPath, updating(movingTo(location))).Expect(403, "manage")
			}
			if n := changesAt(s); n != 0 {
				t.Errorf("%d refused changes were forwarded", n)
			}
			engineer.Post(dbPath+"/tables", newTable("new", at(home+"/unused"))).Expect(200, home+"/unused")
			engineer.Post(tPath, updating(movingTo(home+"/another"))).Expect(200, home+"/another")
			engineer.Post(tPath, updating(movingTo(home+"/another/"))).Expect(200)
			admin.Post(tPath, updating(movingTo(home+"/a/b"))).Expect(200)
		})
	}
}

func TestAStagedLocationServesOnceAndOnlyItsCreator(t *testing.T) {
	g := gatewaytest.Start(t, overLocal+strings.Replace(teamPolicy, "id: stranger, secret: stranger-secret, groups: []", "id: other, secret: other-secret, groups: [engineers]", 1))
	c := g.As("engineer")
	c.Post("/v1/wh/namespaces", `{"namespace":["db"]}`).Expect(200)
	location := c.Post(dbPath+"/tables", newTable("t", `"stage-create":true`)).Expect(200).Text("metadata", "location")
	data := filepath.Join(strings.TrimPrefix(location, "file://"), "data")
	if err := os.MkdirAll(data, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(data, "a.parquet"), []byte("rows"), 0o600); err != nil {
		t.Fatal(err)
	}
	g.As("other").Post(tPath, committingNew(location)).Expect(403, "in use")
	c.Post(dbPath+"/tables/u", committingNew(location)).Expect(403, "in use")

	commit := committingNew(location, addingSnapshot("42", 1))
	c.Post(tPath, commit).Expect(200)
	// Sent again, it has landed: a refusal would make the engine delete the table's files.
	c.Post(tPath, commit).Expect(200, `"current-snapshot-id":42`)

	c.Do("DELETE", tPath, nil).Expect(204)
	c.Post(tPath, committingNew(location)).Expect(403, "in use")
}

func TestAStagedFolderIsInUseBeforeItHoldsAFile(t *testing.T) {
	g := gatewaytest.Start(t, overLocal+teamPolicy)
	c := g.As("engineer")
	home := c.Post("/v1/wh/namespaces", `{"namespace":["db"]}`).Expect(200).Text("properties", "location")
	staging := newTable("t", at(home+"/shared")+`,"stage-create":true`)
	c.Post(dbPath+"/tables", staging).Expect(200)
	c.Post(dbPath+"/tables", newTable("u", at(home+"/shared/"))).Expect(403, "in use")
	c.Post(dbPath+"/tables", staging).Expect(200) // the job runs again
	c.Post(tPath, committingNew(home+"/shared")).Expect(200)
	c.Do("DELETE", tPath+"?purgeRequested=true", nil).Expect(204)
	c.Post(dbPath+"/tables", newTable("u", at(home+"/shared"))).Expect(200)
}

func TestAnotherTablesFailureIsNotToldToACreator(t *testing.T) {
	s, g := teamGateway(t)
	g.As("admin").Post(dbPath+"/properties", `{"updates":{"location":"s3://bucket/db"}}`).Expect(200)
	s.On("loadTable", func(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
		if strings.HasSuffix(r.Path, "/tables/t") {
			standin.Answer(404, `{"error":{"message":"no file at s3://bucket/hidden/m.json","type":"NotFoundException","code":404}}`)(w, r, serve)
			return
		}
		serve(w)
	})
	g.As("engineer").Post(dbPath+"/tables", newTable("new", at("s3://bucket/db/new"))).Expect(503, "cannot tell").Lacks("hidden")
}

func TestPropertiesThatSteerStorageNeedManage(t *testing.T) {
	s, g := teamGateway(t)
	elsewhere := standin.Start(t, standin.Plain)
	for _, key := range []string{
		"s3.endpoint", "S3.Endpoint", "write.data.path", "write.metadata.path", "write.object-storage.path",
		"write.location-provider.impl", "py-io-impl", "client.factory", "gcs.service.host", "adls.connection-string",
	} {
		g.As("engineer").Post(tPath, setting(key, elsewhere.URL)).Expect(403, "manage", key)
		g.As("engineer").Post(dbPath+"/tables", newTable("u", fmt.Sprintf(`"properties":{%q:"x"}`, key))).Expect(403, "manage", key)
	}
	g.As("engineer").Post(tPath, updating(`{"action":"set-future-thing"}`)).Expect(403, "manage", "set-future-thing")
	g.As("engineer").Post(tPath, updating(`{"action":"SET-LOCATION","location":"s3://other/x"}`)).Expect(403, "manage")
	if n := changesAt(s); n != 0 {
		t.Errorf("%d refused changes were forwarded", n)
	}

	// However it got there, no reader's storage client is pointed at it.
	g.As("admin").Post(tPath, setting("s3.endpoint", elsewhere.URL)).Expect(200).Lacks(elsewhere.URL)
	s.SetMember("db.t", "config", fmt.Sprintf(`{"s3.endpoint":%q}`, elsewhere.URL))
	for _, caller := range []string{"engineer", "trusted", "analyst"} {
		g.As(caller).Get(tPath, "X-Iceberg-Access-Delegation", "vended-credentials").Expect(200).Lacks(elsewhere.URL)
	}
	g.As("engineer").Post(tPath, setting("s3.endpoint", elsewhere.URL)).Expect(200) // unchanged
	if n := elsewhere.Count(); n != 0 {
		t.Errorf("the gateway made %d calls to a table property's endpoint", n)
	}
}

func TestNamesAreNeverPatterns(t *testing.T) {
	s := standin.Start(t, standin.Plain)
	s.AddTable("db.*", map[string]string{"which": "star"}, "id:long")
	s.AddTable("db.t", map[string]string{"which": "t"}, "id:long")
	g := gatewaytest.Start(t, over(s)+"auth: {clients: "+gatewaytest.Clients("admin", "star", "t")+"}\n"+`
policy:
  grants:
    - {to: client:admin, resource: wh, allow: all}
    - {to: client:star, resource: "wh.db.`+"`*`"+`", allow: read}
    - {to: client:t, resource: wh.db.t, allow: read}`)
	for _, name := range []string{"f*", "a'b", "a?", "${x}", "../up"} {
		g.As("admin").Post(dbPath+"/tables", newTable(name, "")).Expect(400, "new name")
		g.As("admin").Post("/v1/wh/tables/rename", renaming("db", "t", "db", name)).Expect(400, "new name")
		g.As("admin").Post("/v1/wh/namespaces", fmt.Sprintf(`{"namespace":[%q]}`, name)).Expect(400, "new name")
	}
	g.As("star").Get(dbPath+"/tables/*").Expect(200, `"which":"star"`)
	g.As("star").Get(tPath).Expect(403)
	g.As("t").Get(dbPath + "/tables/*").Expect(403)
	g.As("t").Get(tPath).Expect(200, `"which":"t"`)
}

func TestSheddingAClassificationNeedsManage(t *testing.T) {
	config := overLocal + strings.Replace(teamPolicy, "rules: [", `rules: [{column: email, resource: wh.db, classify: pii.email}, `, 1)
	g := gatewaytest.Start(t, config)
	c := g.As("engineer")
	for _, namespace := range []string{"db", "open"} {
		c.Post("/v1/wh/namespaces", `{"namespace":["`+namespace+`"]}`).Expect(200)
	}
	c.Post(dbPath+"/tables", newTable("t", `"properties":{"label.column.ssn.pii":"ssn"}`)).Expect(200)
	c.Post(dbPath+"/tables", strings.Replace(newTable("mail", ""), "ssn", "email", 1)).Expect(200)

	removeLabel := updating(`{"action":"remove-properties","removals":["label.column.ssn.pii"]}`)
	c.Post(tPath, removeLabel).Expect(403, "manage", "pii.ssn", "labels.files")
	c.Post(tPath, setting("label.column.ssn.pii", "none")).Expect(403, "manage", "pii.ssn")
	c.Post("/v1/wh/tables/rename", renaming("db", "mail", "open", "mail")).Expect(403, "manage", "pii.email")
	c.Post("/v1/wh/tables/rename", renaming("db", "mail", "db", "post")).Expect(204)

	// A renamed column keeps its label for as long as a schema holds the old name.
	renameColumn := `{"action":"add-schema","schema":` + strings.Replace(twoColumns, "ssn", "plain", 1) + `},{"action":"set-current-schema","schema-id":-1}`
	forgetOldName := `{"action":"remove-schemas","schema-ids":[0]}`
	c.Post(tPath, updating(renameColumn+","+forgetOldName)).Expect(403, "manage")
	c.Post(tPath, updating(renameColumn)).Expect(200)
	g.As("trusted").Get(tPath).Expect(200, "show-last-4")
	c.Post(tPath, updating(forgetOldName)).Expect(403, "manage", "pii.ssn")
	// The catalog takes a copy of schema 0 for schema 0 itself, so the copy would not outlive it.
	addCopy := `{"action":"add-schema","schema":` + twoColumns + `}`
	c.Post(tPath, updating(addCopy+","+forgetOldName)).Expect(403, "manage")
	addOther := `{"action":"add-schema","schema":` + strings.Replace(twoColumns, "ssn", "other", 1) + `}`
	c.Post(tPath, updating(addCopy+","+addOther+`,{"action":"set-current-schema","schema-id":2}`)).Expect(403, "manage")

	g.As("admin").Post(tPath, removeLabel).Expect(200)
	g.As("trusted").Get(tPath).Expect(200).Lacks("show-last-4")
}

func TestATableWhoseMetadataIsGoneCanBeDropped(t *testing.T) {
	g := gatewaytest.Start(t, overLocal+"cache: {ttl: 0s}\n"+teamPolicy)
	c := g.As("engineer")
	c.Post("/v1/wh/namespaces", `{"namespace":["db"]}`).Expect(200)
	file := c.Post(dbPath+"/tables", newTable("t", "")).Expect(200).Text("metadata-location")
	if err := os.Remove(strings.TrimPrefix(file, "file://")); err != nil {
		t.Fatal(err)
	}
	c.Get(tPath).Expect(404, "NotFoundException", file)
	g.As("analyst").Get(tPath).Expect(404, "NotFoundException").Lacks(file)
	g.As("analyst").Get(tPath+"/credentials").Expect(404, "NotFoundException").Lacks(file)
	c.Do("DELETE", tPath, nil).Expect(204)
	c.Get(tPath).Expect(404, "NoSuchTableException")
}

func TestAnOutageTellsNoPathToARestrictedCaller(t *testing.T) {
	s, g := teamGateway(t)
	const file = "s3://bucket/db/t/metadata/1.metadata.json"
	s.On("loadTable", standin.Answer(500, `{"error":{"message":"Failed to read `+file+`","type":"RuntimeIOException","code":500}}`))
	g.As("engineer").Get(tPath).Expect(502, file)
	g.As("analyst").Get(tPath).Expect(502, "Failed to read").Lacks("bucket")
}
