package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/bergway/bergway/internal/model"
)

// lastAdded stands for the id of the schema, spec, order or version that was added last.
const lastAdded = -1

// A builtTable is new metadata with the JSON to store for it.
type builtTable struct {
	table.Metadata
	content []byte
}

// A tableBuilder applies updates through iceberg-go's builder. It corrects that builder
// where it departs from Iceberg Java, and keeps the JSON that it would drop or round.
type tableBuilder struct {
	*table.MetadataBuilder
	// base is nil for a new table.
	base        table.Metadata
	baseMembers document

	formatVersion      int
	lastSequenceNumber int64
	schemas            []writtenSchema
	specs              []iceberg.PartitionSpec
	snapshots          map[int64]json.RawMessage
	// voidSources holds the source ids that were hidden from the builder, by partition field.
	voidSources map[int]int
}

// An update holds the members of a table's update that the corrections need.
type update struct {
	Action        string          `json:"action"`
	UUID          uuid.UUID       `json:"uuid"`
	FormatVersion int             `json:"format-version"`
	Schema        *writtenSchema  `json:"schema"`
	Spec          *fieldList      `json:"spec"`
	Snapshot      json.RawMessage `json:"snapshot"`
	SnapshotIDs   []int64         `json:"snapshot-ids"`
	RefName       string          `json:"ref-name"`
	Location      string          `json:"location"`

	library table.Update
}

func parseUpdates(written []json.RawMessage) ([]update, error) {
	updates := make([]update, len(written))
	for i, raw := range written {
		var parsed table.Updates
		if err := json.Unmarshal(slices.Concat([]byte("["), raw, []byte("]")), &parsed); err != nil {
			return nil, fmt.Errorf("update %d is not valid: %w", i+1, err)
		}
		if err := json.Unmarshal(raw, &updates[i]); err != nil {
			return nil, fmt.Errorf("update %d is not valid: %w", i+1, err)
		}
		updates[i].library = parsed[0]
	}
	return updates, nil
}

// buildTable applies updates to base. It returns nil if they change nothing.
func buildTable(base table.Metadata, file *metadataFile, written []json.RawMessage) (built *builtTable, err error) {
	err = guarded(func() error {
		updates, err := parseUpdates(written)
		if err != nil {
			return err
		}
		b, err := builderFrom(base, file)
		if err != nil {
			return corrupt(file.location, err)
		}
		for _, u := range updates {
			if err := b.apply(u); err != nil {
				return err
			}
		}
		if b.HasChanges() {
			built, err = b.build()
		}
		return err
	})
	return built, err
}

func builderFrom(base table.Metadata, file *metadataFile) (*tableBuilder, error) {
	library, err := table.MetadataBuilderFromBase(base, file.location)
	if err != nil {
		return nil, err
	}
	b := &tableBuilder{
		MetadataBuilder: library, base: base, formatVersion: base.Version(), lastSequenceNumber: base.LastSequenceNumber(),
		specs: base.PartitionSpecs(), snapshots: map[int64]json.RawMessage{}, voidSources: map[int]int{},
	}
	var snapshots []json.RawMessage
	err = errors.Join(json.Unmarshal(file.content, &b.baseMembers),
		b.baseMembers.get("schemas", &b.schemas), b.baseMembers.get("snapshots", &snapshots))
	for _, snapshot := range snapshots {
		b.snapshots[idOfSnapshot(snapshot)] = snapshot
	}
	return b, err
}

// buildNewTable applies updates to nothing. The table is unpartitioned, unsorted and at
// location, unless they say otherwise.
func buildNewTable(location string, written []json.RawMessage) (built *builtTable, err error) {
	err = guarded(func() error {
		updates, err := parseUpdates(written)
		if err != nil {
			return err
		}
		first := func(action string) int {
			return slices.IndexFunc(updates, func(u update) bool { return u.Action == action })
		}
		b := &tableBuilder{formatVersion: table.DefaultFormatVersion, snapshots: map[int64]json.RawMessage{}, voidSources: map[int]int{}}
		if i := first(table.UpdateUpgradeFormatVersion); i >= 0 {
			b.formatVersion = updates[i].FormatVersion
		}
		if b.MetadataBuilder, err = table.NewMetadataBuilder(b.formatVersion); err != nil {
			return err
		}
		if err := errors.Join(b.SetUUID(uuid.New()), b.SetLoc(location)); err != nil {
			return err
		}
		schemaSet := first(table.UpdateSetCurrentSchema)
		if schemaSet < 0 {
			return errors.New("a new table needs add-schema and set-current-schema")
		}
		// The builder binds specs and sort orders to the current schema, which DuckDB sets after them.
		for ; schemaSet > 0 && updates[schemaSet-1].Action != table.UpdateAddSchema; schemaSet-- {
			updates[schemaSet-1], updates[schemaSet] = updates[schemaSet], updates[schemaSet-1]
		}
		if first(table.UpdateAddSpec) < 0 {
			updates = slices.Insert(updates, schemaSet+1,
				update{library: table.NewAddPartitionSpecUpdate(iceberg.UnpartitionedSpec, false)},
				update{library: table.NewSetDefaultSpecUpdate(lastAdded)})
		}
		if first(table.UpdateAddSortOrder) < 0 {
			updates = slices.Insert(updates, schemaSet+1,
				update{library: table.NewAddSortOrderUpdate(new(table.UnsortedSortOrder))},
				update{library: table.NewSetDefaultSortOrderUpdate(lastAdded)})
		}
		for _, u := range updates {
			if err := b.apply(u); err != nil {
				return err
			}
		}
		built, err = b.build()
		return err
	})
	return built, err
}

func (b *tableBuilder) apply(u update) error {
	switch u.Action {
	case table.UpdateAssignUUID:
		if b.base != nil && b.base.TableUUID() != uuid.Nil && b.base.TableUUID() != u.UUID {
			return errors.New("a table's UUID cannot be changed")
		}
	case table.UpdateUpgradeFormatVersion:
		b.formatVersion = u.FormatVersion
	case table.UpdateAddSchema:
		if err := checkIdentifiers(u.Schema.parsed); err != nil {
			return err
		}
		b.schemas = append(b.schemas, *u.Schema)
	case table.UpdateAddSpec:
		return b.addSpec(*u.Spec)
	case table.UpdateAddSnapshot:
		return b.addSnapshot(u.Snapshot)
	case table.UpdateRemoveSnapshots:
		if err := u.library.Apply(b.MetadataBuilder); err != nil { // after a concurrent rollback, say
			return commitFailed("Cannot remove snapshots: %v", err)
		}
		return nil
	case table.UpdateRemoveSnapshotRef:
		// This fails only if there is no such ref. Replacing an empty table removes main.
		_ = b.RemoveSnapshotRef(u.RefName)
		return nil
	case table.UpdateSetLocation:
		return b.SetLoc(strings.TrimRight(u.Location, "/"))
	}
	return u.library.Apply(b.MetadataBuilder)
}

// checkIdentifiers refuses what would stop Iceberg Java from loading the table.
func checkIdentifiers(schema *iceberg.Schema) error {
	for _, id := range schema.IdentifierFieldIDs {
		field, ok := schema.FindFieldByID(id)
		if _, primitive := field.Type.(iceberg.PrimitiveType); !ok || !primitive || !field.Required ||
			field.Type.Equals(iceberg.PrimitiveTypes.Float32) || field.Type.Equals(iceberg.PrimitiveTypes.Float64) {
			return fmt.Errorf("field %d cannot be an identifier: it must be a required primitive field, and no float or double", id)
		}
	}
	return nil
}

func (b *tableBuilder) addSpec(list fieldList) error {
	// Version 1 keeps a dropped partition field as void, even when its column has gone.
	// The builder accepts such a field only without a source.
	for _, field := range list.Fields {
		var id, source int
		if err := errors.Join(field.get("field-id", &id), field.get("source-id", &source)); err != nil {
			return err
		}
		if string(field["transform"]) == `"void"` && id != 0 && source != 0 {
			b.voidSources[id] = source
			field.set("source-id", 0)
		}
	}
	var unbound iceberg.UnboundPartitionSpec
	if err := json.Unmarshal(encode(node{"spec-id": 0, "fields": append([]document{}, list.Fields...)}), &unbound); err != nil {
		return err
	}
	// The builder reuses a spec only if the update already has its id.
	spec := &unbound.PartitionSpec
	if i := slices.IndexFunc(b.specs, func(known iceberg.PartitionSpec) bool { return sameFields(&known, spec) }); i >= 0 {
		if _, err := b.GetSpecByID(b.specs[i].ID()); err == nil {
			spec = &b.specs[i]
		}
	}
	return b.AddPartitionSpec(spec, false)
}

func sameFields(a, b *iceberg.PartitionSpec) bool {
	if a.NumFields() != b.NumFields() {
		return false
	}
	for i := range a.NumFields() {
		x, y := a.Field(i), b.Field(i)
		if x.Name != y.Name || !x.Transform.Equals(y.Transform) || !slices.Equal(x.SourceIDs, y.SourceIDs) ||
			y.FieldID != 0 && x.FieldID != y.FieldID {
			return false
		}
	}
	return true
}

// addSnapshot answers with a conflict where a commit to another branch has used the
// snapshot's numbers, since the client can then try again.
func (b *tableBuilder) addSnapshot(written json.RawMessage) error {
	var snapshot table.Snapshot
	if err := json.Unmarshal(written, &snapshot); err != nil {
		return err
	}
	if _, err := b.SnapshotByID(snapshot.SnapshotID); err == nil {
		return commitFailed("Snapshot already exists for id: %d", snapshot.SnapshotID)
	}
	switch {
	case snapshot.ManifestList == "" && (b.formatVersion > 1 || snapshot.ManifestLocations == nil):
		return errors.New("a snapshot needs a manifest-list")
	case b.formatVersion > 1 && snapshot.ParentSnapshotID != nil && snapshot.SequenceNumber <= b.lastSequenceNumber:
		return commitFailed("Validation failed, please retry: Cannot add snapshot with sequence number %d older than last sequence number %d",
			snapshot.SequenceNumber, b.lastSequenceNumber)
	case b.formatVersion > 2 && snapshot.FirstRowID != nil && *snapshot.FirstRowID < b.NextRowID():
		return commitFailed("Validation failed, please retry: Cannot add a snapshot, first-row-id is behind table next-row-id: %d < %d",
			*snapshot.FirstRowID, b.NextRowID())
	}
	b.lastSequenceNumber = max(b.lastSequenceNumber, snapshot.SequenceNumber)
	b.snapshots[snapshot.SnapshotID] = written
	return b.AddSnapshot(&snapshot)
}

func (b *tableBuilder) build() (*builtTable, error) {
	metadata, err := b.Build()
	if err != nil {
		return nil, err
	}
	if err := checkPartitionSources(metadata); err != nil {
		return nil, err
	}
	members, err := b.members(metadata)
	if err != nil {
		return nil, err
	}
	built := &builtTable{metadata, members.bytes()}
	_, err = validate(model.KindTable, built.content)
	return built, err
}

// checkPartitionSources refuses what would stop Iceberg Java from loading the table.
func checkPartitionSources(metadata table.Metadata) error {
	spec, schema := metadata.PartitionSpec(), metadata.CurrentSchema()
	for _, field := range spec.Fields() {
		switch field.Transform.(type) {
		case iceberg.VoidTransform, iceberg.UnknownTransform:
			continue
		}
		source, ok := schema.FindFieldByID(field.SourceID())
		if !ok {
			return fmt.Errorf("the partition field %s has no source column in the current schema", field.Name)
		}
		if !field.Transform.CanTransform(source.Type) {
			return fmt.Errorf("the partition field %s cannot apply %s to a column of type %s", field.Name, field.Transform, source.Type)
		}
	}
	return nil
}

// members returns the JSON to store. Members that iceberg-go does not know are kept, and
// those that it leaves out when empty are written, as some clients need them.
func (b *tableBuilder) members(metadata table.Metadata) (document, error) {
	members := document{}
	maps.Copy(members, b.baseMembers)
	for _, optional := range []string{
		"schema", "partition-spec", "properties", "current-snapshot-id", "refs", "snapshot-log", "metadata-log",
		"statistics", "partition-statistics", "encryption-keys",
	} {
		delete(members, optional)
	}
	if err := json.Unmarshal(encode(metadata), &members); err != nil {
		return nil, err
	}
	members.set("schemas", allAsWritten(metadata.Schemas(), b.schemas))
	snapshots := []json.RawMessage{}
	for _, snapshot := range metadata.Snapshots() {
		snapshots = append(snapshots, b.snapshots[snapshot.SnapshotID])
	}
	members.set("snapshots", snapshots)
	defaultFields, err := b.restoreSpecs(members, metadata.DefaultPartitionSpec())
	if err != nil {
		return nil, err
	}
	if metadata.Version() == 1 {
		members["schema"] = asWritten(metadata.CurrentSchema(), b.schemas)
		members.set("partition-spec", defaultFields)
	} else {
		members.set("last-sequence-number", b.lastSequenceNumber)
	}
	if metadata.Version() < 3 {
		members.setDefault("current-snapshot-id", "-1")
	}
	members.setDefault("properties", "{}")
	members.setDefault("refs", "{}")
	for _, list := range []string{"snapshot-log", "metadata-log", "statistics", "partition-statistics"} {
		members.setDefault(list, "[]")
	}
	return members, nil
}

// restoreSpecs gives void fields their sources back, and returns the default spec's fields.
func (b *tableBuilder) restoreSpecs(members document, defaultID int) (defaultFields []document, err error) {
	var specs []struct {
		ID     int        `json:"spec-id"`
		Fields []document `json:"fields"`
	}
	if err := members.get("partition-specs", &specs); err != nil {
		return nil, err
	}
	for i, spec := range specs {
		specs[i].Fields = append([]document{}, spec.Fields...)
		for _, field := range spec.Fields {
			var id, source int
			if err := errors.Join(field.get("field-id", &id), field.get("source-id", &source)); err != nil {
				return nil, err
			}
			if hidden, ok := b.voidSources[id]; ok && source == 0 {
				field.set("source-id", hidden)
			}
		}
		if spec.ID == defaultID {
			defaultFields = specs[i].Fields
		}
	}
	members.set("partition-specs", specs)
	return defaultFields, nil
}
