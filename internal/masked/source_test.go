package masked_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(err error) { must(0, err) }

// A world is a catalog and a bucket, for gateways to stand in front of.
type world struct {
	t        *testing.T
	upstream *standin.Server
	bucket   *httptest.Server

	mu      sync.Mutex
	objects map[string][]byte
	// onData, if set, runs before each request for a part of a Parquet file.
	onData func(*http.Request)
	reads  map[string]int
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, upstream: standin.Start(t, standin.Plain), objects: map[string][]byte{}, reads: map[string]int{}}
	w.bucket = httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		location := "s3:/" + r.URL.Path
		w.mu.Lock()
		content, ok := w.objects[location]
		hook := w.onData
		w.reads[location]++
		w.mu.Unlock()
		if hook != nil && strings.HasSuffix(location, ".parquet") {
			hook(r)
		}
		if !ok {
			http.NotFound(out, r)
			return
		}
		http.ServeContent(out, r, "", time.Unix(1e9, 0), bytes.NewReader(content))
	}))
	t.Cleanup(w.bucket.Close)
	return w
}

func (w *world) put(location string, content []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.objects[location] = content; content == nil {
		delete(w.objects, location)
	}
}

func (w *world) get(location string) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.objects[location]
}

func (w *world) hook(onData func(*http.Request)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.onData = onData
}

// stall holds back the requests for Parquet files that match, until release is called.
func (w *world) stall(match func(*http.Request) bool) (stalled <-chan struct{}, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(reached) }), sync.OnceFunc(func() { close(released) })
	w.hook(func(r *http.Request) {
		if match(r) {
			arrive()
			<-released
		}
	})
	w.t.Cleanup(release)
	return reached, release
}

// dataRead returns how many Parquet files were read since the last call.
func (w *world) dataRead() (files int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for location := range w.reads {
		if strings.HasSuffix(location, ".parquet") {
			files++
		}
	}
	clear(w.reads)
	return files
}

const (
	grants = `
  grants: [{to: [group:analysts, client:engineer], resource: wh, allow: [read]}]`
	masks = `
  masks: [{classification: pii, action: show-last-4, to: [group:analysts]}]`
	filters = `
  row_filters: [{resource: wh, where: "region = 'EU' AND id <> 3", to: [client:eu]}]`
	usualPolicy = grants + masks + filters
)

// config gives the clients ann and bob masks, and eu a row filter too.
func (w *world) config(policy string, more ...string) string {
	return fmt.Sprintf(`
upstreams: {up: %s}
warehouses: {wh: %s}
cache: {ttl: 0s}
auth: {clients: %s}
labels: {rules: [{column: ["ssn*", "*.ssn"], classify: pii}]}
policy: %s
%s`, w.upstream.Upstream(), w.upstream.Warehouse("up").With("storage", object{"properties": object{
		"s3.endpoint": w.bucket.URL, "s3.region": "us-east-1", "s3.access-key-id": "test", "s3.secret-access-key": "test-secret",
	}}), gatewaytest.Clients("engineer", "ann:analysts", "bob:analysts", "eu:analysts"), policy, strings.Join(more, "\n"))
}

// A source is a real table, written with iceberg-go and arrow-go.
type source struct {
	*world
	name, location string
	version        int
	schema         *iceberg.Schema
	spec           iceberg.PartitionSpec
	metadata       object
	summary        object
	snapshots      []object
	manifests      []iceberg.ManifestFile
	entries        map[string][]iceberg.ManifestEntry // by manifest
	files          int
}

const peopleFields = `{"id":1,"name":"id","type":"long","required":true},
	{"id":2,"name":"region","type":"string","required":false}, {"id":3,"name":"ssn","type":"string","required":false}`

// newSource starts a table with no snapshot. spec is the JSON of its partition fields.
func (w *world) newSource(name string, version int, fields, spec string) *source {
	s := &source{world: w, name: name, location: "s3://raw-bucket/" + name, version: version, entries: map[string][]iceberg.ManifestEntry{}}
	check(json.Unmarshal([]byte(`{"spec-id":0,"fields":[`+spec+`]}`), &s.spec))
	s.metadata = object{
		"format-version": version, "table-uuid": uuid.NewString(), "location": s.location, "last-updated-ms": 1, "last-column-id": 100,
		"schemas": []json.RawMessage{}, "partition-specs": []any{s.spec}, "default-spec-id": 0, "last-partition-id": 1100,
		"sort-orders": []object{{"order-id": 0, "fields": []any{}}}, "default-sort-order-id": 0, "properties": object{},
	}
	if version == 3 {
		s.metadata["next-row-id"] = 1 << 40
	}
	s.setSchema(fields)
	return s
}

// people is a table with one snapshot, in which each of so many files has four rows.
func (w *world) people(name string, files int) *source {
	s := w.newSource(name, 2, peopleFields, "")
	var added []iceberg.DataFile
	for i := range files {
		added = append(added, s.data(nil, person(4*i+1), person(4*i+2), person(4*i+3), person(4*i+4)))
	}
	s.commit("append", added)
	return s
}

func person(id int) object {
	return object{"id": id, "region": []string{"US", "EU"}[id%2], "ssn": fmt.Sprintf("123-45-%04d", id)}
}

// maskedPeople is what person gives under show-last-4.
func maskedPeople(ids ...int) (rows []string) {
	for _, id := range ids {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"region":%q,"ssn":"nnn-nn-%04d"}`, id, person(id)["region"], id))
	}
	slices.Sort(rows)
	return rows
}

func (s *source) setSchema(fields string) {
	schemas := s.metadata["schemas"].([]json.RawMessage)
	raw := fmt.Appendf(nil, `{"type":"struct","schema-id":%d,"fields":[%s]}`, len(schemas), fields)
	s.schema = &iceberg.Schema{}
	check(json.Unmarshal(raw, s.schema))
	s.metadata["schemas"], s.metadata["current-schema-id"] = append(schemas, raw), len(schemas)
	s.publish()
}

func (s *source) publish() {
	s.upstream.SeedTable("db."+s.name, string(must(json.Marshal(object{
		"metadata-location": s.newPath("metadata", "metadata.json"), "metadata": s.metadata,
	}))))
}

func (s *source) newPath(folder, extension string) string {
	s.files++
	return fmt.Sprintf("%s/%s/raw-file-%d.%s", s.location, folder, s.files, extension)
}

func (s *source) write(content iceberg.ManifestEntryContent, schema *iceberg.Schema, partition map[int]any, rows []object) *iceberg.DataFileBuilder {
	arrowSchema := must(table.SchemaToArrowSchema(schema, map[string]string{"note": fmt.Sprint(s.summary)}, true, false))
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrowSchema, bytes.NewReader(must(json.Marshal(rows))))
	check(err)
	var out bytes.Buffer
	writer := must(pqarrow.NewFileWriter(arrowSchema, &out, nil, pqarrow.DefaultWriterProps()))
	check(writer.Write(batch))
	check(writer.Close())
	path := s.newPath("data", "parquet")
	s.put(path, out.Bytes())
	return must(iceberg.NewDataFileBuilder(s.spec, content, path, iceberg.ParquetFile, partition, nil, nil, int64(len(rows)), int64(out.Len())))
}

// data writes a file whose entry has the bounds of its top-level longs and strings.
func (s *source) data(partition map[int]any, rows ...object) iceberg.DataFile {
	lower, upper := map[int][]byte{}, map[int][]byte{}
	for _, field := range s.schema.Fields() {
		var ints []int
		var texts []string
		for _, row := range rows {
			switch value := row[field.Name].(type) {
			case int:
				ints = append(ints, value)
			case string:
				texts = append(texts, value)
			}
		}
		if ints != nil {
			lower[field.ID] = must(iceberg.Int64Literal(slices.Min(ints)).MarshalBinary())
			upper[field.ID] = must(iceberg.Int64Literal(slices.Max(ints)).MarshalBinary())
		} else if texts != nil {
			lower[field.ID], upper[field.ID] = []byte(slices.Min(texts)), []byte(slices.Max(texts))
		}
	}
	return s.write(iceberg.EntryContentData, s.schema, partition, rows).LowerBoundValues(lower).UpperBoundValues(upper).
		NullValueCounts(map[int]int64{1: 0}).Build()
}

func (s *source) positionDeletes(of iceberg.DataFile, positions ...int) iceberg.DataFile {
	var rows []object
	for _, position := range positions {
		rows = append(rows, object{"file_path": of.FilePath(), "pos": position})
	}
	path := map[int][]byte{2147483546: []byte(of.FilePath())}
	return s.write(iceberg.EntryContentPosDeletes, iceberg.PositionalDeleteSchema, of.Partition(), rows).
		LowerBoundValues(path).UpperBoundValues(path).Build()
}

func (s *source) equalityDeletes(partition map[int]any, id int) iceberg.DataFile {
	bound := map[int][]byte{1: must(iceberg.Int64Literal(id).MarshalBinary())}
	return s.write(iceberg.EntryContentEqDeletes, must(s.schema.Select(true, "id")), partition, []object{{"id": id}}).
		EqualityFieldIDs([]int{1}).LowerBoundValues(bound).UpperBoundValues(bound).Build()
}

// snapshotID gives the nth snapshot an id that a float64 would round.
func snapshotID(n int) int64 { return 1<<53 + 2*int64(n) - 1 }

// commit adds a snapshot. The added files are all data or all deletes.
func (s *source) commit(operation string, added []iceberg.DataFile, removed ...iceberg.DataFile) {
	n := len(s.snapshots) + 1
	id, sequence := snapshotID(n), int64(n)
	for i, manifest := range s.manifests {
		entries := s.entries[manifest.FilePath()]
		isRemoved := func(e iceberg.ManifestEntry) bool {
			return slices.ContainsFunc(removed, func(f iceberg.DataFile) bool { return f.FilePath() == e.DataFile().FilePath() })
		}
		if slices.ContainsFunc(entries, isRemoved) {
			s.manifests[i] = s.manifest(id, iceberg.ManifestContentData, func(w *iceberg.ManifestWriter) {
				for _, e := range entries {
					if isRemoved(e) {
						check(w.Delete(e))
					} else {
						check(w.Existing(e))
					}
				}
			})
		}
	}
	if len(added) > 0 {
		content := iceberg.ManifestContentData
		if added[0].ContentType() != iceberg.EntryContentData {
			content = iceberg.ManifestContentDeletes
		}
		s.manifests = append(s.manifests, s.manifest(id, content, func(w *iceberg.ManifestWriter) {
			for _, file := range added {
				check(w.Add(iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &id, nil, nil, file)))
			}
		}))
	}
	var list bytes.Buffer
	check(iceberg.WriteManifestList(s.version, &list, id, nil, &sequence, int64(n)<<20, s.manifests))
	s.manifests = must(iceberg.ReadManifestList(bytes.NewReader(list.Bytes())))
	for _, manifest := range s.manifests {
		s.entries[manifest.FilePath()] = must(iceberg.ReadManifest(manifest, bytes.NewReader(s.get(manifest.FilePath())), true))
	}
	summary := object{"operation": operation}
	maps.Copy(summary, s.summary)
	snapshot := object{
		"snapshot-id": id, "timestamp-ms": n, "manifest-list": s.newPath("metadata", "avro"), "summary": summary, "schema-id": s.schema.ID,
	}
	if n > 1 {
		snapshot["parent-snapshot-id"] = snapshotID(n - 1)
	}
	if s.version > 1 {
		snapshot["sequence-number"], s.metadata["last-sequence-number"] = sequence, sequence
	}
	s.put(snapshot["manifest-list"].(string), list.Bytes())
	s.snapshots = append(s.snapshots, snapshot)
	s.metadata["snapshots"], s.metadata["current-snapshot-id"] = s.snapshots, id
	s.metadata["refs"] = object{"main": object{"snapshot-id": id, "type": "branch"}}
	s.publish()
}

func (s *source) manifest(snapshot int64, content iceberg.ManifestContent, fill func(*iceberg.ManifestWriter)) iceberg.ManifestFile {
	var out bytes.Buffer
	w := must(iceberg.NewManifestWriter(s.version, &out, s.spec, s.schema, snapshot, iceberg.WithManifestWriterContent(content)))
	fill(w)
	check(w.Close())
	path := s.newPath("metadata", "avro")
	s.put(path, out.Bytes())
	return must(w.ToManifestFile(path, int64(out.Len()), iceberg.WithManifestFileContent(content)))
}

// file returns the nth data file of the first snapshot.
func (s *source) file(n int) iceberg.DataFile {
	return s.entries[s.manifests[0].FilePath()][n].DataFile()
}

func files(list ...iceberg.DataFile) []iceberg.DataFile { return list }
