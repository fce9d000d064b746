package masked_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
	"github.com/bergway/bergway/test/gatewaytest"
)

func TestIcebergGoReadsEachFormat(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	for version := 1; version <= 3; version++ {
		s := w.newSource(fmt.Sprint("v", version), version, peopleFields, `{"source-id":2,"field-id":1000,"name":"region","transform":"identity"}`)
		s.commit("append", files(s.data(map[int]any{1000: "EU"}, person(1), person(3), person(5)), s.data(map[int]any{1000: "US"}, person(2))))
		r := load(t, g, "eu", s.name)
		var reply struct{ Config map[string]string }
		r.reply.Decode(&reply)
		bucket := must(storage.Open(t.Context(), storage.Options{Properties: reply.Config, Roots: []string{r.metadata.Location()}}))
		loaded := table.New([]string{s.name}, r.metadata, r.location, func(ctx context.Context) (icebergio.IO, error) { return bucket.IO(ctx), nil }, nil)
		rows := must(loaded.Scan(table.WithRowFilter(iceberg.EqualTo(iceberg.Reference("region"), "EU"))).ToArrowTable(t.Context()))
		equal(t, s.name, rows.Column(2).Data().Chunk(0).String(), `["nnn-nn-0001" "nnn-nn-0005"]`)
		equal(t, "the format version", r.metadata.Version(), version)
		equal(t, "the files read", w.dataRead(), 1) // the other partition cannot pass the filter
	}
}

func TestMetadata(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.newSource("t", 3, `{"id":1,"name":"id","type":"int","required":true},
		{"id":2,"name":"region","type":"string","required":false}, {"id":3,"name":"ssn","type":"string","required":true}`,
		`{"source-id":3,"field-id":1000,"name":"b","transform":"bucket[4]"},{"source-id":2,"field-id":1001,"name":"r","transform":"identity"}`)
	sortBy := func(ids ...int) (fields []object) {
		for _, id := range ids {
			fields = append(fields, object{"source-id": id, "transform": "identity", "direction": "asc", "null-order": "nulls-first"})
		}
		return fields
	}
	s.metadata["sort-orders"] = []object{{"order-id": 1, "fields": sortBy(2, 3, 1)}, {"order-id": 2, "fields": sortBy(3, 1)}}
	s.metadata["default-sort-order-id"] = 2
	s.summary = object{"total-records": "1", "total-delete-files": "0"}
	s.commit("append", files(s.data(map[int]any{1000: int32(1), 1001: "EU"}, person(1))))
	s.metadata["refs"].(object)["first"] = object{"snapshot-id": snapshotID(1), "type": "tag"}
	s.setSchema(peopleFields + `, {"id":4,"name":"big","type":"long","required":true,"initial-default":9007199254740993}`)
	schemas := s.metadata["schemas"].([]json.RawMessage)
	schemas[0] = append([]byte(`{"identifier-field-ids":[1,3],`), schemas[0][1:]...)
	schemas[1] = append([]byte(`{"identifier-field-ids":[1],`), schemas[1][1:]...)
	s.publish()

	g := gatewaytest.Start(t, w.config(usualPolicy))
	r := load(t, g, "ann", "t")
	equal(t, "the files read by a load", w.dataRead(), 0)
	r.reply.Expect(200, string(r.get(r.location))).Lacks("initial-default", "first-row-id", s.metadata["table-uuid"].(string))
	m := r.metadata
	equal(t, "the spec", fmt.Sprint(r.reply.At("metadata", "partition-specs")), "[map[fields:[map[field-id:1001 name:r source-id:2 transform:identity]] spec-id:0]]")
	equal(t, "the sort orders", []int{m.DefaultSortOrder(), len(m.SortOrders()), m.SortOrders()[1].Len()}, []int{0, 2, 1})
	equal(t, "the identifiers", [][]int{m.Schemas()[0].IdentifierFieldIDs, m.Schemas()[1].IdentifierFieldIDs}, [][]int{{}, {1}})
	equal(t, "the old schema's promoted type", m.Schemas()[0].Field(0).Type.String(), "long")
	equal(t, "the tag", m.SnapshotByName("first").SnapshotID, snapshotID(1))
	equal(t, "an unfiltered count", m.CurrentSnapshot().Summary.Properties["total-records"], "1")
	r.expectRows(0, []string{`{"big":9007199254740993,"id":1,"region":"EU","ssn":"nnn-nn-0001"}`})

	filtered := load(t, g, "eu", "t")
	s.publish()
	later := load(t, g, "ann", "t")
	if r.location == filtered.location || r.location == later.location || later.metadata.TableUUID() != m.TableUUID() {
		t.Error("the location must change with the restrictions and with the source, and the UUID must not")
	}
}

func TestPartitionColumnThatTheFileLacks(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.newSource("t", 2, peopleFields, `{"source-id":2,"field-id":1000,"name":"region","transform":"identity"}`)
	narrow := must(s.schema.Select(true, "id", "ssn"))
	s.commit("append", files(s.write(iceberg.EntryContentData, narrow, map[int]any{1000: "EU"}, []object{{"id": 1, "ssn": "123-45-0001"}}).Build()))
	load(t, gatewaytest.Start(t, w.config(usualPolicy)), "eu", "t").expectRows(0, maskedPeople(1))
}

// changes reads a range of snapshots as Iceberg Java does: it takes the added and deleted
// entries of every distinct manifest that one of those snapshots wrote.
func (r *reader) changes(snapshots ...int) (lines []string) {
	number := func(id int64) int {
		return slices.IndexFunc(snapshots, func(n int) bool { return snapshotID(n) == id })
	}
	seen := map[string]bool{}
	for _, n := range snapshots {
		for _, manifest := range r.manifests(n) {
			if seen[manifest.FilePath()] || number(manifest.SnapshotID()) < 0 {
				continue
			}
			seen[manifest.FilePath()] = true
			for _, e := range r.entries(manifest) {
				if at := number(e.SnapshotID()); at >= 0 && e.Status() != iceberg.EntryStatusEXISTING {
					var ids []int
					for _, row := range r.rowsOf(e.DataFile()) {
						var parsed struct{ ID int }
						check(json.Unmarshal([]byte(row), &parsed))
						ids = append(ids, parsed.ID)
					}
					slices.Sort(ids)
					lines = append(lines, fmt.Sprintf("%d %c%v", snapshots[at], " +-"[e.Status()], ids))
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func TestHistory(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.people("t", 2)
	first, second := s.file(0), s.file(1)
	s.commit("delete", files(s.positionDeletes(first, 1)))
	s.commit("append", files(s.data(nil, person(9))))
	s.commit("delete", files(s.equalityDeletes(nil, 4)))
	s.commit("overwrite", files(s.data(nil, person(4))), second)
	s.commit("append", files(s.data(nil, person(10))))
	r := load(t, gatewaytest.Start(t, w.config(usualPolicy)), "ann", "t")

	for n, ids := range [][]int{
		{1, 2, 3, 4, 5, 6, 7, 8}, {1, 3, 4, 5, 6, 7, 8}, {1, 3, 4, 5, 6, 7, 8, 9}, {1, 3, 5, 6, 7, 8, 9}, {1, 3, 4, 9}, {1, 3, 4, 9, 10},
	} {
		r.expectRows(n+1, maskedPeople(ids...))
	}
	equal(t, "the appends", r.changes(1, 3, 6), []string{"1 +[1 2 3 4]", "1 +[5 6 7 8]", "3 +[9]", "6 +[10]"})
	equal(t, "all changes", r.changes(1, 2, 3, 4, 5, 6), []string{
		"1 +[1 2 3 4]", "1 +[5 6 7 8]", "2 +[1 3 4]", "2 -[1 2 3 4]", "3 +[9]", "4 +[1 3]", "4 -[1 3 4]", "5 +[4]", "5 -[5 6 7 8]", "6 +[10]",
	})
	kept := r.entries(r.manifests(6)[1])[0]
	equal(t, "an untouched entry", []int64{int64(kept.Status()), kept.SnapshotID(), kept.SequenceNum()}, []int64{1, snapshotID(3), 3})
}

func TestWorkIsDoneOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, store := w.people("t", 3), t.TempDir()
	config := w.config(usualPolicy, "masked_files: {store: "+store+"}")
	one, other := gatewaytest.Start(t, config), gatewaytest.Start(t, config)

	var crowd errgroup.Group
	for _, client := range []string{"ann", "bob", "ann", "bob"} {
		r := load(t, one, client, "t")
		crowd.Go(func() error {
			_, _, err := r.try(t.Context(), r.list(0))
			return err
		})
	}
	check(crowd.Wait())
	equal(t, "rewrites for four readers", rewrites(one), "3")
	w.dataRead()

	load(t, other, "bob", "t").expectRows(0, maskedPeople(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12))
	equal(t, "files read by another replica", w.dataRead(), 0)
	s.commit("append", files(s.data(nil, person(13))))
	equal(t, "files after an append", len(load(t, other, "ann", "t").dataFiles(0)), 4)
	equal(t, "files read after an append", w.dataRead(), 1)
}

func TestEqualFilesStayApart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.newSource("t", 2, peopleFields, "")
	s.commit("append", files(s.data(nil, person(1)), s.data(nil, person(1))))
	if got := load(t, gatewaytest.Start(t, w.config(usualPolicy)), "ann", "t").dataFiles(0); got[0].FilePath() == got[1].FilePath() {
		t.Error("an engine could take two files with one path for the same")
	}
}

func TestQueryLocalHashDiffersByCaller(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 1)
	g := gatewaytest.Start(t, w.config(strings.Replace(usualPolicy, "show-last-4", "sha-256-query-local", 1)))
	ann, bob := load(t, g, "ann", "t"), load(t, g, "bob", "t")
	if ann.rowsOf(ann.dataFiles(0)...)[0] == bob.rowsOf(bob.dataFiles(0)...)[0] {
		t.Error("two callers got the same hash")
	}
	bob.expect(ann.dataFiles(0)[0].FilePath(), 403, "AccessDenied")
}

func TestReadOutlastsLaterCommits(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.newSource("t", 2, strings.Replace(peopleFields, "long", "int", 1), "")
	s.commit("append", files(s.data(nil, person(1), person(2), person(3), person(5))))
	config := w.config(usualPolicy, "masked_files: {store: "+t.TempDir()+"}")
	r := load(t, gatewaytest.Start(t, config), "eu", "t")

	s.commit("overwrite", files(s.data(nil, person(9))), s.file(0))
	s.metadata["snapshots"] = s.snapshots[1:] // some catalogs show only the current one
	s.setSchema(peopleFields + `, {"id":4,"name":"ssn2","type":"string","required":false}`)
	r.gateway = gatewaytest.Start(t, config)
	r.expect(r.location, 200, "format-version")
	r.expectRows(1, maskedPeople(1, 5))
}

func TestReadOutlastsTheFirstMaskedColumn(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	plain := strings.Replace(peopleFields, "ssn", "code", 1)
	s := w.newSource("t", 2, plain, "")
	s.commit("append", files(s.data(nil, object{"id": 1, "region": "EU"})))
	r := load(t, gatewaytest.Start(t, w.config(usualPolicy)), "eu", "t")
	s.setSchema(plain + `, {"id":4,"name":"ssn","type":"string","required":false}`)
	r.expectRows(1, []string{`{"code":null,"id":1,"region":"EU"}`})
}

func TestBuildOutlivesItsRequest(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 1)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	r := load(t, g, "ann", "t")
	stalled, release := w.stall(func(*http.Request) bool { return true })
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { _, _, _ = r.try(ctx, r.list(0)) }()
	<-stalled
	g.As("engineer").Get(route("t")).Expect(200) // the catalog is not held up
	records := len(g.Audit())
	giveUp()
	eventually(t, "the gateway saw the client go", func() bool { return len(g.Audit()) > records })
	release()
	eventually(t, "the list was built", func() bool { return len(stored(storeOf(g), ".avro")) == 2 })
}

func TestWarm(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.people("t", 2)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	svc, tables := beside(t, g)
	callers := []*model.Caller{
		{Subject: "client:engineer"}, {Subject: "client:nobody"},
		{Subject: "client:ann", Groups: []string{"analysts"}}, {Subject: "client:bob", Groups: []string{"analysts"}},
	}
	var steps []int
	name := must(model.ParseTable("wh.db.t"))
	warmed := must(tables.Warm(t.Context(), svc, name, callers, masked.Snapshots{}, func(w masked.Warmed) { steps = append(steps, w.Rewritten) }))
	equal(t, "the progress", steps, []int{0, 1, 2})
	equal(t, "the views warmed", len(warmed), 1)
	w.dataRead()
	load(t, g, "bob", "t").expectRows(0, maskedPeople(1, 2, 3, 4, 5, 6, 7, 8))
	equal(t, "files read after warming", w.dataRead(), 0)
	if _, err := tables.Warm(t.Context(), svc, name, callers[:2], masked.Snapshots{}, nil); err == nil {
		t.Error("warming for nobody must say so")
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	for reason, properties := range map[string]object{
		"ORC": {"write.format.default": "orc"}, "AVRO": {"write.format.default": "avro"}, "encrypted": {"encryption.key-id": "k"},
	} {
		s := w.people("t", 1)
		s.metadata["properties"] = properties
		s.publish()
		g.As("ann").Get(route("t")).Expect(406, reason)
		g.As("engineer").Get(route("t")).Expect(200)
	}
	for reason, change := range map[string]func(path string, format iceberg.FileFormat) (string, iceberg.FileFormat, []byte){
		"are ORC": func(path string, _ iceberg.FileFormat) (string, iceberg.FileFormat, []byte) {
			return path, iceberg.OrcFile, nil
		},
		"encrypted": func(path string, f iceberg.FileFormat) (string, iceberg.FileFormat, []byte) {
			return path, f, []byte("key")
		},
		"outside": func(_ string, f iceberg.FileFormat) (string, iceberg.FileFormat, []byte) {
			return w.people("other", 1).file(0).FilePath(), f, nil
		},
	} {
		s := w.people(strings.ReplaceAll(reason, " ", ""), 1)
		path, format, key := change(s.file(0).FilePath(), iceberg.ParquetFile)
		entry := must(iceberg.NewDataFileBuilder(s.spec, iceberg.EntryContentData, path, format, nil, nil, nil, 4, 9))
		s.commit("append", files(entry.KeyMetadata(key).Build()))
		r := load(t, g, "ann", s.name)
		r.expect(r.list(0), 400, reason)
		g.As("ann").Post(route(s.name)+"/plan", "{}").Expect(406, reason).Lacks("raw-")
	}
}

func TestPartitionValuesOfEveryType(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	id := uuid.MustParse("f79c3e09-677c-4bbd-a479-3f349cb785e7")
	values := []struct {
		kind  string
		value any
		json  string
	}{
		{"boolean", true, `true`}, {"int", int32(-7), `-7`}, {"long", int64(1<<53 + 1), `9007199254740993`},
		{"float", float32(1.5), `1.5e+00`}, {"double", -2.0, `-2e+00`}, {"string", "é", `"é"`}, {"string", nil, `null`},
		{"decimal(9,2)", iceberg.DecimalLiteral{Val: decimal128.FromI64(-128), Scale: 2}, `"-1.28"`},
		{"date", iceberg.Date(-1), `"1969-12-31"`}, {"time", iceberg.Time(3600_000001), `"01:00:00.000001"`},
		{"timestamp", iceberg.Timestamp(-1), `"1969-12-31T23:59:59.999999"`},
		{"timestamptz", iceberg.Timestamp(1), `"1970-01-01T00:00:00.000001+00:00"`},
		{"timestamp_ns", iceberg.TimestampNano(1), `"1970-01-01T00:00:00.000000001"`},
		{"timestamptz_ns", iceberg.TimestampNano(2), `"1970-01-01T00:00:00.000000002+00:00"`},
		{"uuid", id, `"` + id.String() + `"`}, {"fixed[2]", []byte{0, 255}, `"00FF"`}, {"binary", []byte{1}, `"01"`},
	}
	fields, partition := peopleFields, map[int]any{}
	var spec, wire []string
	for i, v := range values {
		fields += fmt.Sprintf(`,{"id":%d,"name":"c%d","type":%q,"required":false}`, 10+i, i, v.kind)
		spec = append(spec, fmt.Sprintf(`{"source-id":%d,"field-id":%d,"name":"c%d","transform":"identity"}`, 10+i, 1000+i, i))
		partition[1000+i], wire = v.value, append(wire, v.json)
	}
	s := w.newSource("t", 3, fields, strings.Join(spec, ","))
	s.commit("append", files(s.write(iceberg.EntryContentData, must(s.schema.Select(true, "id")), partition, []object{{"id": 1}}).Build()))
	g := gatewaytest.Start(t, w.config(usualPolicy))
	r := load(t, g, "ann", "t")

	equal(t, "the partition", fmt.Sprint(r.dataFiles(0)[0].Partition()), fmt.Sprint(s.file(0).Partition()))
	for i, summary := range r.manifests(0)[0].Partitions() {
		want := s.manifests[0].Partitions()[i]
		equal(t, "the summary of "+values[i].kind, []any{summary.ContainsNull, summary.LowerBound, summary.UpperBound},
			[]any{want.ContainsNull, want.LowerBound, want.UpperBound})
	}
	unchecked(t, g, http.MethodPost, route("t")+"/plan", `"partition":[`+strings.Join(wire, ",")+`]`)
}
