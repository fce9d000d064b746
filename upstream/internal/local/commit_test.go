package local

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/model"
)

func TestNewTablesAreNumberedAsJavaDoes(t *testing.T) {
	c := newClient(t)
	created := c.must(call(model.CreateTable, "ns", `{"name":"t","schema":{"type":"struct","identifier-field-ids":[70],"fields":[
		{"id":10,"name":"s","required":false,"type":{"type":"struct","fields":[
			{"id":20,"name":"m","required":false,"type":{"type":"map","key-id":30,"key":"string","value-id":40,"value-required":false,
				"value":{"type":"list","element-id":50,"element":"int","element-required":true}}},
			{"id":60,"name":"day","required":false,"type":"date"}]}},
		{"id":70,"name":"id","required":true,"type":"long"}]},
		"partition-spec":{"fields":[{"source-id":60,"field-id":1005,"name":"year","transform":"year"}]},
		"write-order":{"order-id":9,"fields":[{"source-id":70,"transform":"identity","direction":"asc","null-order":"nulls-first"}]}}`))
	const s = "metadata.schemas.0.fields.0."
	c.expect(created, s+"id", "1", "metadata.schemas.0.fields.1.id", "2", s+"type.fields.0.id", "3", s+"type.fields.1.id", "4",
		s+"type.fields.0.type.key-id", "5", s+"type.fields.0.type.value-id", "6", s+"type.fields.0.type.value.element-id", "7",
		"metadata.last-column-id", "7", "metadata.schemas.0.identifier-field-ids", "[2]",
		"metadata.partition-specs.0.fields.0.source-id", "4", "metadata.partition-specs.0.fields.0.field-id", "1000",
		"metadata.default-sort-order-id", "1", "metadata.sort-orders.0.fields.0.source-id", "2", "metadata.format-version", "2")
}

func TestFormatVersions(t *testing.T) {
	c := newClient(t)
	c.expect(c.create("t", `"properties":{"format-version":"1"}`),
		"metadata.format-version", "1", "metadata.partition-spec", "[]", "metadata.schema.fields.length", "2",
		"metadata.last-sequence-number", "", "metadata.properties.format-version", "")
	c.must(updateCall("t", snapshot(1, 0, 0, ""), setBranch("main", 1)))
	c.expect(c.must(updateCall("t", `{"action":"upgrade-format-version","format-version":3}`,
		snapshot(2, 1, 1, `,"first-row-id":0,"added-rows":5`), setBranch("main", 2))),
		"metadata.format-version", "3", "metadata.schema", "", "metadata.next-row-id", "5", "metadata.last-sequence-number", "1")
	c.refuses(updateCall("t", `{"action":"upgrade-format-version","format-version":2}`), 400, "downgrading")
	c.refuses(createCall("u", `"properties":{"format-version":"9"}`), 400, "version")
}

func TestCommitsKeepWhatTheLibraryWouldLose(t *testing.T) {
	c := newClient(t)
	const long = "9007199254740993" // 2^53 + 1
	c.must(call(model.CreateTable, "ns", `{"name":"t","properties":{"format-version":"3"},"schema":{"type":"struct","fields":[
		{"id":1,"name":"n","required":true,"type":"long","initial-default":%s}]}}`, long))
	c.must(updateCall("t", snapshot(1, 0, 1, `,"first-row-id":0,"added-rows":0,"key-id":"k"`), setBranch("main", 1)))
	c.expect(c.must(updateCall("t", setProperty("a", "b"))),
		"metadata.schemas.0.fields.0.initial-default", long, "metadata.snapshots.0.key-id", `"k"`)
}

func TestCommitsBehaveAsInJava(t *testing.T) {
	c := newClient(t)
	spec := func(id int, fields string) string {
		return fmt.Sprintf(`{"action":"add-spec","spec":{"spec-id":%d,"fields":[%s]}},{"action":"set-default-spec","spec-id":-1}`, id, fields)
	}
	const byData, voided = `{"source-id":2,"field-id":1000,"name":"data","transform":"identity"}`, `{"source-id":2,"field-id":1000,"name":"data","transform":"void"}`
	const dropData = `{"action":"add-schema","schema":{"type":"struct","schema-id":1,"fields":[{"id":1,"name":"id","required":true,"type":"long"}]}},` +
		`{"action":"set-current-schema","schema-id":-1}`

	created := c.create("t")
	c.expect(c.must(updateCall("t", `{"action":"remove-snapshot-ref","ref-name":"main"}`)), "metadata-location", created.at("metadata-location"))
	c.must(updateCall("t", spec(1, byData)))
	c.refuses(updateCall("t", dropData), 400, "no source column")
	c.expect(c.must(updateCall("t", spec(2, ""))), "metadata.default-spec-id", "0", "metadata.partition-specs.length", "2")

	c.create("v1", `"properties":{"format-version":"1"}`, `"partition-spec":{"fields":[`+byData+`]}`)
	c.must(updateCall("v1", dropData, spec(1, voided)))
	c.expect(c.must(updateCall("v1", setProperty("a", "b"))), "metadata.partition-spec.0.source-id", "2", "metadata.partition-spec.0.transform", `"void"`)

	// A commit to another branch has taken the sequence number: the client must try again.
	c.must(appendCall("t", 1))
	c.must(updateCall("t", snapshot(7, 1, 2, ""), setBranch("side", 7)))
	c.refuses(appendCall("t", 2), 409, "please retry")
	c.expect(c.must(updateCall("t", snapshot(8, 0, 1, ""))), "metadata.last-sequence-number", "2")
	c.refuses(updateCall("t", `{"action":"remove-snapshots","snapshot-ids":[1]}`), 409, "current snapshot")
}

func TestRequirements(t *testing.T) {
	c := newClient(t)
	c.create("t")
	c.must(appendCall("t", 1))
	for requirement, message := range map[string]string{
		`"assert-create"`:                                                     "table already exists",
		`"assert-table-uuid","uuid":"0"`:                                      "UUID does not match",
		`"assert-ref-snapshot-id","ref":"main","snapshot-id":null`:            "branch main was created concurrently",
		`"assert-ref-snapshot-id","ref":"main","snapshot-id":2`:               "branch main has changed: expected id 2 != 1",
		`"assert-ref-snapshot-id","ref":"side","snapshot-id":2`:               "branch or tag side is missing",
		`"assert-last-assigned-field-id","last-assigned-field-id":1`:          "last assigned field id changed",
		`"assert-current-schema-id","current-schema-id":1`:                    "current schema changed",
		`"assert-last-assigned-partition-id","last-assigned-partition-id":12`: "last assigned partition id changed",
		`"assert-default-spec-id","default-spec-id":1`:                        "default partition spec changed",
		`"assert-default-sort-order-id","default-sort-order-id":1`:            "default sort order changed",
	} {
		c.refuses(call(model.UpdateTable, "ns/t", `{"requirements":[{"type":%s}],"updates":[]}`, requirement), 409, "Requirement failed: "+message)
	}
	c.refuses(call(model.UpdateTable, "ns/t", `{"requirements":[{"type":"assert-luck"}]}`), 400, "assert-luck")
	c.refuses(call(model.UpdateTable, "ns/t", `{"requirements":[{"type":"assert-default-spec-id"}]}`), 400, "default-spec-id")
}

func TestStagedCreate(t *testing.T) {
	c := newClient(t)
	staged := c.create("t", `"stage-create":true`)
	c.expect(staged, "metadata-location", "")
	c.refuses(call(model.TableExists, "ns/t", ""), 404, "")
	finish := call(model.UpdateTable, "ns/t", `{"requirements":[{"type":"assert-create"}],"updates":[
		{"action":"assign-uuid","uuid":%s},{"action":"add-schema","schema":%s},{"action":"set-current-schema","schema-id":-1},
		{"action":"set-location","location":%s},%s,%s]}`,
		staged.at("metadata.table-uuid"), staged.at("metadata.schemas.0"), staged.at("metadata.location"), snapshot(1, 0, 1, ""), setBranch("main", 1))
	c.expect(c.must(finish), "metadata.table-uuid", staged.at("metadata.table-uuid"), "metadata.location", staged.at("metadata.location"),
		"metadata.current-snapshot-id", "1", "metadata.metadata-log", "[]")
	c.refuses(finish, 409, "Requirement failed: table already exists")
}

// DuckDB makes the schema current only after it has added the spec and the sort order.
func TestStagedCreateSetsItsSchemaLate(t *testing.T) {
	c := newClient(t)
	staged := c.create("t", `"stage-create":true`)
	created := c.must(call(model.UpdateTable, "ns/t", `{"requirements":[{"type":"assert-create"}],"updates":[
		{"action":"add-schema","schema":%s},
		{"action":"add-spec","spec":{"spec-id":0,"fields":[]}},{"action":"set-default-spec","spec-id":0},
		{"action":"add-sort-order","sort-order":{"order-id":0,"fields":[]}},{"action":"set-default-sort-order","sort-order-id":0},
		{"action":"set-location","location":%s},{"action":"set-current-schema","schema-id":0}]}`,
		staged.at("metadata.schemas.0"), staged.at("metadata.location")))
	c.expect(created, "metadata.current-schema-id", "0", "metadata.default-sort-order-id", "0", "metadata.schemas.length", "1")
}

func TestTransactionLandsWholeOrNotAtAll(t *testing.T) {
	c := newClient(t)
	folder := c.create("a").text("metadata.location")
	c.create("b")
	c.refuses(transaction(appendTo("a", 1), appendTo("b", 2)), 409, "main is missing")
	c.refuses(transaction(appendTo("a", 1), appendTo("none", 1)), 404, "ns.none")
	c.refuses(transaction(appendTo("a", 1), appendTo("a", 1)), 400, "more than once")
	if files := filesUnder(t, folder); len(files) != 1 {
		t.Errorf("failed transactions left files: %v", files)
	}
	c.must(transaction(appendTo("a", 1), appendTo("b", 1)))
	for _, name := range []string{"a", "b"} {
		c.expect(c.must(call(model.LoadTable, "ns/"+name, "")), "metadata.snapshots.length", "1")
	}
}

func TestOldMetadataIsDeletedOnRequest(t *testing.T) {
	c := newClient(t)
	folder := c.create("t", `"properties":{"write.metadata.delete-after-commit.enabled":"true","write.metadata.previous-versions-max":"2"}`).text("metadata.location")
	for n := range int64(5) {
		c.must(appendCall("t", n+1))
	}
	if files := filesUnder(t, folder); len(files) != 3 || !strings.HasPrefix(files[0], "00003-") {
		t.Errorf("got %v, want versions 3 to 5", files)
	}
}

func TestIdempotencyKeys(t *testing.T) {
	c := newClient(t)
	home := c.must(call(model.LoadNamespaceMetadata, "ns", "")).text("properties.location")
	created := c.must(keyed("create", createCall("t", `"location":"`+home+`/one"`)))
	c.expect(c.must(keyed("CREATE", createCall("t", `"location":"`+home+`/two"`))), "metadata-location", created.at("metadata-location"))
	c.refuses(keyed("create", createCall("other")), 422, "another request")

	early, first := keyed("early", appendCall("t", 2)), keyed("first", appendCall("t", 1))
	c.refuses(early, 409, "main is missing")
	c.must(first)
	c.expect(c.must(first), "metadata.snapshots.length", "1")
	c.refuses(early, 409, "main is missing") // it would apply now, but its files may be gone

	removal := keyed("removal", call(model.UpdateProperties, "ns", `{"removals":["a"]}`))
	c.must(call(model.UpdateProperties, "ns", `{"updates":{"a":"1"}}`))
	c.must(removal)
	c.expect(c.must(removal), "removed", `["a"]`)

	drop := keyed("drop", call(model.DropTable, "ns/t", ""))
	c.must(drop)
	c.create("t")
	c.must(drop)
	c.must(call(model.TableExists, "ns/t", ""))
}

// FuzzBodies checks that no request is answered as a failure of the catalog, and that none
// leaves a table that cannot be changed again.
func FuzzBodies(f *testing.F) {
	for _, body := range []string{
		``, `null`, `[]`, `{}`, `{"updates":[null]}`, `{"requirements":[null]}`, `{"updates":[{"action":"add-schema","schema":null}]}`,
		`{"updates":[{"action":"add-spec","spec":{"fields":[null]}}]}`, `{"table-changes":[null]}`,
		`{"name":"x","schema":{"type":"struct","fields":[null]}}`, `{"name":"x","schema":` + simpleSchema + `,"partition-spec":{"fields":[null]}}`,
		`{"name":"x","schema":` + simpleSchema + `,"view-version":{}}`, `{"requirements":[{"type":"assert-create"}]}`,
		`{"updates":[{"action":"set-location","location":""}]}`, appendTo("t", 1),
	} {
		f.Add(body)
	}
	parent := f.TempDir()
	f.Fuzz(func(t *testing.T, body string) {
		dir, err := os.MkdirTemp(parent, "") // the name of t.TempDir would hold a #
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = os.RemoveAll(dir) }()
		c := openCatalog(t, dir)
		c.must(call(model.CreateNamespace, "", `{"namespace":["ns"]}`))
		c.create("t")
		for _, op := range []model.Operation{
			model.CreateNamespace, model.UpdateProperties, model.CreateTable, model.UpdateTable, model.CommitTransaction,
			model.RegisterTable, model.CreateView, model.ReplaceView, model.RenameView,
		} {
			if _, err := c.Do(t.Context(), call(op, "ns/t", "%s", body)); model.StatusOf(err) >= 500 {
				t.Errorf("%s: %v", op, err)
			}
		}
		c.must(updateCall("t", setProperty("still", "works")))
	})
}
