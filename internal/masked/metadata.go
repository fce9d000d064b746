package masked

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/bergway/bergway/internal/scan"
)

// carried holds the members of the real metadata that pass on, beside those of
// scan.Metadata. What these types do not name does not reach a caller.
type carried struct {
	LastSequence       *int64         `json:"last-sequence-number,omitempty"`
	LastUpdated        int64          `json:"last-updated-ms"`
	LastColumnID       int            `json:"last-column-id"`
	LastPartitionID    int            `json:"last-partition-id"`
	SortOrders         []sortOrder    `json:"sort-orders"`
	DefaultSortOrderID int            `json:"default-sort-order-id"`
	Refs               map[string]ref `json:"refs,omitempty"`
	SnapshotLog        []struct {
		ID        int64 `json:"snapshot-id"`
		Timestamp int64 `json:"timestamp-ms"`
	} `json:"snapshot-log,omitempty"`
}

type sortOrder struct {
	ID     int         `json:"order-id"`
	Fields []sortField `json:"fields"`
}

type sortField struct {
	Transform string `json:"transform"`
	SourceID  int    `json:"source-id"`
	Direction string `json:"direction"`
	NullOrder string `json:"null-order"`
}

type ref struct {
	SnapshotID     int64  `json:"snapshot-id"`
	Type           string `json:"type"`
	MaxRefAge      *int64 `json:"max-ref-age-ms,omitempty"`
	MaxSnapshotAge *int64 `json:"max-snapshot-age-ms,omitempty"`
	MinSnapshots   *int   `json:"min-snapshots-to-keep,omitempty"`
}

// document is a masked table's metadata file.
type document struct {
	*scan.Metadata
	carried
	UUID     string `json:"table-uuid"`
	Location string `json:"location"`
	// Version 1 also states its current schema and spec by themselves.
	Schema *scan.Schema          `json:"schema,omitempty"`
	Spec   []scan.PartitionField `json:"partition-spec,omitzero"`
	// Version 3 must have this. No snapshot takes ids from it, as in a table just upgraded.
	NextRowID *int64 `json:"next-row-id,omitempty"`
}

// maskMetadata builds the masked table's metadata from the real one.
func (ver *version) maskMetadata(v *view, raw []byte) (*document, error) {
	source := ver.source
	d := &document{
		UUID: uuid.NewSHA1(uuid.NameSpaceURL, []byte("bergway:masked:"+v.table.UUID)).String(), Location: v.location(),
		Metadata: &scan.Metadata{
			FormatVersion: source.FormatVersion, CurrentSchemaID: source.CurrentSchemaID, DefaultSpecID: source.DefaultSpecID,
			CurrentSnapshotID: new(int64(-1)), Snapshots: []*scan.Snapshot{}, Properties: readProperties(source.Properties),
			Union: source.Union,
		},
	}
	if err := json.Unmarshal(raw, &d.carried); err != nil {
		return nil, err
	}
	for _, schema := range source.Schemas {
		d.Schemas = append(d.Schemas, ver.maskSchema(schema))
	}
	d.LastPartitionID = max(d.LastPartitionID, 999)
	for _, spec := range source.Specs {
		d.Specs = append(d.Specs, ver.maskSpec(spec))
		for _, field := range spec.Fields {
			d.LastPartitionID = max(d.LastPartitionID, field.ID)
		}
	}
	ver.maskSortOrders(&d.carried)
	if current := source.Snapshot(source.CurrentSnapshotID); current != nil {
		d.CurrentSnapshotID = &current.ID
	}
	switch d.FormatVersion {
	case 1:
		d.Schema = d.Metadata.Schema(d.CurrentSchemaID)
		d.Spec = cmp.Or(d.Metadata.Spec(d.DefaultSpecID), d.Specs[0]).Fields
	case 3:
		d.NextRowID = new(int64(0))
	}
	return d, nil
}

// hide records the fields whose values a caller does not get as they are.
func (ver *version) hide(fields []*scan.Field, masked map[int]bool, inside bool) {
	current := ver.source.Schema(ver.source.CurrentSchemaID)
	for _, field := range fields {
		ver.hidden[field.ID] = inside || masked[field.ID] || current.Field(field.ID) == nil
		ver.hide(field.Type.Fields, masked, ver.hidden[field.ID])
	}
}

func (ver *version) visible(fieldID int) bool {
	hidden, exists := ver.hidden[fieldID]
	return exists && !hidden
}

func (ver *version) maskSchema(schema *scan.Schema) *scan.Schema {
	masked := &scan.Schema{ID: schema.ID, Fields: ver.maskFields(schema.Fields)}
	if !slices.ContainsFunc(schema.Identifiers, func(id int) bool { return !ver.visible(id) }) {
		masked.Identifiers = schema.Identifiers // a part of a key is no key
	}
	return masked
}

// maskFields leaves out defaults, which the masked files spell out. One masked file serves
// every snapshot, so each schema gets the types that the files have.
func (ver *version) maskFields(fields []*scan.Field) []*scan.Field {
	current := ver.source.Schema(ver.source.CurrentSchemaID)
	masked := make([]*scan.Field, len(fields))
	for i, field := range fields {
		out := &scan.Field{ID: field.ID, Name: field.Name, Required: field.Required, Type: ver.source.Union.Field(field.ID).Type}
		out.Type.Fields = ver.maskFields(field.Type.Fields)
		if now := current.Field(field.ID); now != nil {
			out.Doc = now.Doc
		}
		if ver.hidden[field.ID] && !ver.source.Union.Field(field.ID).Required {
			out.Required = false
		}
		masked[i] = out
	}
	return masked
}

func (ver *version) maskSpec(spec *scan.Spec) *scan.Spec {
	masked := &scan.Spec{ID: spec.ID, Fields: []scan.PartitionField{}}
	for _, field := range spec.Fields {
		if ver.visible(field.SourceID) && field.Transform != "void" && ver.source.PartitionType(field) != nil {
			masked.Fields = append(masked.Fields, field)
		}
	}
	return masked
}

// maskSortOrders cuts each order at its first hidden field. Rows are not sorted by those after it.
func (ver *version) maskSortOrders(c *carried) {
	orders, defaultID := []sortOrder{{Fields: []sortField{}}}, 0
	for _, order := range c.SortOrders {
		if cut := slices.IndexFunc(order.Fields, func(f sortField) bool { return !ver.visible(f.SourceID) }); cut >= 0 {
			order.Fields = order.Fields[:cut]
		}
		if len(order.Fields) == 0 || order.ID == 0 {
			continue
		}
		if orders = append(orders, order); order.ID == c.DefaultSortOrderID {
			defaultID = order.ID
		}
	}
	c.SortOrders, c.DefaultSortOrderID = orders, defaultID
}

// readProperties keeps the properties that tune reading, which are all numbers.
func readProperties(properties map[string]string) map[string]string {
	return numbers(properties, "read.split.target-size", "read.split.metadata-target-size", "read.split.planning-lookback",
		"read.split.open-file-cost", "read.parquet.vectorization.batch-size")
}

// maskSummary keeps the operation, and counts of rows only if they count no hidden row.
func maskSummary(snapshot *scan.Snapshot, filtered bool) map[string]string {
	if !slices.Contains([]string{"append", "replace", "overwrite", "delete"}, snapshot.Operation()) {
		return nil
	}
	summary := map[string]string{}
	if !filtered && snapshot.Summary["total-delete-files"] == "0" {
		summary = numbers(snapshot.Summary, "total-records", "added-records")
	}
	summary["operation"] = snapshot.Operation()
	return summary
}

func numbers(from map[string]string, keys ...string) map[string]string {
	kept := map[string]string{}
	for _, key := range keys {
		if _, err := strconv.ParseUint(from[key], 10, 63); err == nil {
			kept[key] = from[key]
		}
	}
	return kept
}

// checkMaskable refuses a table whose metadata shows that its files cannot be masked.
func checkMaskable(m *scan.Metadata) error {
	if m.Properties["encryption.key-id"] != "" || slices.ContainsFunc(m.Snapshots, func(s *scan.Snapshot) bool { return s.KeyID != "" }) {
		return cannotMask("its files are encrypted")
	}
	if format := strings.ToUpper(m.Properties["write.format.default"]); format == "ORC" || format == "AVRO" {
		return cannotMask("its files are %s, and only Parquet can be masked", format)
	}
	return nil
}
