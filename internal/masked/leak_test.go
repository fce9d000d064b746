package masked_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/iceberg-go"
	"github.com/twmb/avro/ocf"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

// Every planted value starts with marker, and every raw path holds "raw-".
const (
	marker      = "MARKER"
	hiddenCount = "7654321"
)

// decode returns all that can be got out of a file: its bytes, and its pages or records unpacked.
func decode(content []byte) string {
	text := bytes.NewBuffer(bytes.Clone(content))
	switch {
	case bytes.HasPrefix(content, []byte("PAR1")):
		text.WriteString(strings.Join(parquetRows(content), "\n"))
		parquet := must(file.NewParquetReader(bytes.NewReader(content)))
		for group := range parquet.NumRowGroups() {
			for column := range parquet.RowGroup(group).NumColumns() {
				for pages := must(parquet.RowGroup(group).GetColumnPageReader(column)); pages.Next(); {
					text.Write(pages.Page().Data())
				}
			}
		}
	case bytes.HasPrefix(content, []byte("Obj\x01")):
		records := must(ocf.NewReader(bytes.NewReader(content)))
		for record := any(nil); records.Decode(&record) == nil; record = nil {
			fmt.Fprintf(text, "%s\n", record)
		}
	}
	return text.String()
}

func leaksIn(text string) (found []string) {
	for _, planted := range []string{marker, strings.ToUpper(hex.EncodeToString([]byte(marker))), "raw-", `"` + hiddenCount + `"`} {
		if at := strings.Index(text, planted); at >= 0 {
			found = append(found, fmt.Sprintf("%q", text[max(0, at-40):min(len(text), at+60)]))
		}
	}
	return found
}

// plant writes a table with markers wherever a real table has something that eu may not
// see, and returns the number of rows that eu may.
func plant(w *world, name string, random *rand.Rand) (visible int) {
	secret := func() string { return fmt.Sprintf("%s%x", marker, random.Uint64()) }
	version, partitioning := 1+random.IntN(3), random.IntN(3)
	defaults := ""
	if version == 3 {
		defaults = fmt.Sprintf(`,"initial-default":%q,"write-default":%q`, secret(), secret())
	}
	fields := peopleFields + `, {"id":4,"name":"note","type":"string","required":false},
		{"id":5,"name":"kin","required":false,"type":{"type":"list","element-id":6,"element-required":false,"element":
			{"type":"struct","fields":[{"id":7,"name":"ssn","type":"string","required":false}]}}}`
	dropped := fmt.Sprintf(`, {"id":8,"name":"dropped","type":"string","required":false,"doc":%q%s}`, secret(), defaults)
	s := w.newSource(name, version, fields+dropped, []string{
		"", `{"source-id":2,"field-id":1000,"name":"region","transform":"identity"}`,
		`{"source-id":2,"field-id":1000,"name":"region","transform":"identity"},
		 {"source-id":3,"field-id":1001,"name":"ssn","transform":"identity"}`,
	}[partitioning])
	s.summary = object{"spark.app.id": secret(), "partitions.ssn=" + secret(): "1", "total-delete-files": "0"}
	for _, count := range []string{"total-records", "added-records", "deleted-records", "total-data-files", "total-files-size"} {
		s.summary[count] = hiddenCount
	}
	s.metadata["properties"] = object{"comment": secret(), secret(): "1", "read.split.target-size": secret(), "s3.endpoint": secret()}
	s.metadata["statistics"] = []object{{
		"snapshot-id": snapshotID(1), "statistics-path": secret(), "file-size-in-bytes": 9, "file-footer-size-in-bytes": 9, "blob-metadata": []any{},
	}}
	s.metadata["metadata-log"] = []object{{"metadata-file": secret(), "timestamp-ms": 1}}
	s.metadata["from-a-later-version"] = secret()

	id := 100
	for commit := range 3 {
		if commit == 2 {
			s.setSchema(fields + `, {"id":9,"name":"ssn2","type":"string","required":false` + defaults + `}`)
		}
		var added []iceberg.DataFile
		for i := range 1 + random.IntN(3) {
			region, ssn := "EU", secret()
			if i > 0 && random.IntN(2) == 0 {
				region = secret()
			}
			var rows []object
			for range 1 + random.IntN(6) {
				id++
				row := object{"id": id, "region": region, "ssn": ssn, "note": "plain", "kin": []object{{"ssn": secret()}, nil}}
				row[[]string{"dropped", "dropped", "ssn2"}[commit]] = secret()
				switch hide := random.IntN(4); {
				case region != "EU":
					row["note"] = secret()
				case hide == 0:
					row["id"], row["note"] = 3, secret()
				case hide == 1 && partitioning == 0:
					row["region"], row["note"] = secret(), secret()
				default:
					visible++
				}
				rows = append(rows, row)
			}
			added = append(added, s.data([]map[int]any{nil, {1000: region}, {1000: region, 1001: ssn}}[partitioning], rows...))
		}
		s.commit("append", added)
		if version > 1 && random.IntN(2) == 0 {
			s.commit("delete", files(s.equalityDeletes(added[0].Partition(), 3)))
		}
	}
	return visible
}

func TestNoMarkerLeaves(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	locations := regexp.MustCompile(`s3://[\w./=-]+\.(json|avro|parquet)`)
	for seed := range uint64(12) {
		random, name := rand.New(rand.NewPCG(seed, 7)), fmt.Sprint("t", seed)
		action := []string{"show-last-4", "mask-alphanum", "replace-with-null", "mask-to-fixed-value", "sha-256-global", "keyed-hash"}[seed/2]
		if seed%2 == 0 {
			g.Reload(w.config(strings.Replace(usualPolicy, "show-last-4", action, 1)))
		}
		visible := plant(w, name, random)
		r := load(t, g, "eu", name)
		equal(t, name+": visible rows", len(r.rowsOf(r.dataFiles(0)...)), visible)

		plan := g.As("eu").Post(route(name)+"/plan", object{"stats-fields": []string{"id", "region", "ssn", "note", "ssn2"}}).Expect(200, "lower-bounds")
		texts := []string{string(r.reply.Body), string(plan.Body), string(g.As("eu").Get(route(name) + "/credentials").Expect(200).Body)}
		fetched := map[string]bool{}
		for i := 0; i < len(texts); i++ {
			for _, location := range locations.FindAllString(texts[i], -1) {
				if !fetched[location] {
					fetched[location] = true
					texts = append(texts, decode(r.get(location)))
				}
			}
		}
		if len(fetched) < 4+2*min(visible, 1) { // a metadata file, three lists, a manifest and a data file
			t.Errorf("%s: only %d files were reached", name, len(fetched))
		}
		if leaks := leaksIn(strings.Join(texts, "\n")); leaks != nil {
			t.Errorf("%s, under %s, leaks %s", name, action, leaks)
		}
	}
	for _, path := range stored(storeOf(g), "") {
		if leaks := leaksIn(decode(must(os.ReadFile(path)))); leaks != nil {
			t.Errorf("the store's file %s holds %s", path, leaks)
		}
	}
	if log := string(must(json.Marshal(g.Audit()))) + g.Logs(); strings.Contains(log, marker) {
		t.Error("the audit or the log holds a marker")
	}
	// The search would have found them: every raw data file and manifest shows one.
	for location, content := range w.objects {
		if leaksIn(decode(content)) == nil {
			t.Errorf("nothing was found in %s", location)
		}
	}
}

func TestNoPathLeavesInACatalogsError(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 1)
	g := gatewaytest.Start(t, w.config(strings.Replace(usualPolicy, "allow: [read]", "allow: [write]", 1)))
	r := load(t, g, "ann", "t")
	const path = "s3://raw-bucket/t/my raw-folder/1.metadata.json"
	for _, c := range []struct {
		upstream, catalog, s3 int
		kind                  string
	}{{404, 404, 404, "NotFoundException"}, {400, 400, 400, "BadRequestException"}, {500, 502, 503, "RuntimeIOException"}} {
		w.upstream.On("loadTable", standin.Answer(c.upstream,
			fmt.Sprintf(`{"error":{"message":"Failed to read file: %s","type":%q,"code":%d}}`, path, c.kind, c.upstream)))
		r.expect(r.location, c.s3, "Failed to read file")
		if c.upstream != 500 { // more of those would open the circuit
			g.As("ann").Post(route("t"), object{"requirements": []any{}, "updates": []any{}}).Expect(c.catalog).Lacks("raw-")
			g.As("engineer").Get(route("t")).Expect(c.catalog, path)
			g.As("ann").Get(route("t")).Expect(c.catalog).Lacks("raw-")
		}
	}
}
