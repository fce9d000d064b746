package local

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/view"
	"github.com/google/uuid"

	"github.com/bergway/bergway/internal/model"
)

func (o objects) createView(ctx context.Context, call *model.Call, ch *change) error {
	var request struct {
		Name       string            `json:"name"`
		Location   string            `json:"location"`
		Schema     *writtenSchema    `json:"schema"`
		Version    *view.Version     `json:"view-version"`
		Properties map[string]string `json:"properties"`
	}
	err := decode(call.Body, &request)
	if err != nil {
		return err
	}
	if request.Schema == nil || request.Version == nil {
		return model.BadRequest("a new view needs a schema and a view-version")
	}
	s := swap{name: name{call.Namespace, request.Name}, moved: true}
	if err := o.vacant(ctx, o.db.readers, s.name); err != nil {
		return err
	}
	if s.location, err = o.locate(ctx, s.name, request.Location); err != nil {
		return err
	}
	library, err := view.NewMetadataBuilder()
	if err != nil {
		return err
	}
	b := &viewBuilder{MetadataBuilder: library.SetUUID(uuid.New()).SetLoc(s.location).SetProperties(request.Properties)}
	request.Version.VersionID, request.Version.SchemaID = view.InitialVersionID, lastAdded
	return o.planView(ctx, ch, s, b, func() error {
		b.addSchema(*request.Schema)
		err := b.addVersion(request.Version)
		b.SetCurrentVersionID(view.InitialVersionID)
		return err
	})
}

func (o objects) replaceView(ctx context.Context, call *model.Call, ch *change) error {
	var request commit
	if err := decode(call.Body, &request); err != nil {
		return err
	}
	if err := pathName(call).agrees(request.Identifier); err != nil {
		return err
	}
	file, err := o.current(ctx, pathName(call))
	if err != nil {
		return err
	}
	base, err := view.ParseMetadataBytes(file.content)
	if err != nil {
		return corrupt(file.location, err)
	}
	for _, r := range request.Requirements {
		if err := r.checkView(base); err != nil {
			return err
		}
	}
	b := &viewBuilder{schemas: base.Schemas(), versions: base.Versions()}
	b.MetadataBuilder, err = view.MetadataBuilderFromBase(base)
	if err := errors.Join(err, json.Unmarshal(file.content, &b.members), b.members.get("schemas", &b.written)); err != nil {
		return corrupt(file.location, err)
	}
	return o.planView(ctx, ch, swap{name: pathName(call), from: file.location, to: file, location: base.Location()}, b, func() error {
		for _, raw := range request.Updates {
			if err := b.apply(raw); err != nil {
				return err
			}
		}
		return nil
	})
}

// planView lets edit work on the builder, and writes the result if anything changed.
func (o objects) planView(ctx context.Context, ch *change, s swap, b *viewBuilder, edit func() error) error {
	var metadata view.Metadata
	var content []byte
	err := guarded(func() (err error) {
		if err = errors.Join(edit(), b.Err()); err == nil && b.HasChanges() {
			metadata, content, err = b.build()
		}
		return err
	})
	if err != nil {
		return err
	}
	if metadata != nil {
		s.location, s.moved = metadata.Location(), s.moved || metadata.Location() != s.location
		if err := o.writeMetadata(ctx, ch, &s, metadata.Properties(), content); err != nil {
			return err
		}
	}
	o.planSwap(ctx, ch, s)
	return nil
}

// A viewBuilder works out the ids of schemas and versions itself. iceberg-go's builder
// loses track of "the last one added" when a view returns to an earlier definition.
type viewBuilder struct {
	*view.MetadataBuilder
	members  document
	written  []writtenSchema
	schemas  []*iceberg.Schema
	versions []*view.Version

	lastSchemaID  *int
	lastVersionID *int64
}

func (b *viewBuilder) apply(raw json.RawMessage) error {
	var parsed view.Updates
	var u struct {
		Action    string         `json:"action"`
		Schema    *writtenSchema `json:"schema"`
		Version   *view.Version  `json:"view-version"`
		VersionID int64          `json:"view-version-id"`
		Location  string         `json:"location"`
	}
	if err := errors.Join(json.Unmarshal(slices.Concat([]byte("["), raw, []byte("]")), &parsed), json.Unmarshal(raw, &u)); err != nil {
		return err
	}
	switch {
	case u.Action == "add-schema" && u.Schema != nil:
		b.addSchema(*u.Schema)
	case u.Action == "add-view-version" && u.Version != nil:
		return b.addVersion(u.Version)
	case u.Action == "set-current-view-version" && u.VersionID == lastAdded && b.lastVersionID != nil:
		b.SetCurrentVersionID(*b.lastVersionID)
	case u.Action == "set-location":
		b.SetLoc(strings.TrimRight(u.Location, "/"))
	default:
		return parsed[0].Apply(b.MetadataBuilder)
	}
	return nil
}

func (b *viewBuilder) addSchema(schema writtenSchema) {
	id := 0
	for _, known := range b.schemas {
		if known.Equals(schema.parsed) {
			b.lastSchemaID = &known.ID
			return
		}
		id = max(id, known.ID+1)
	}
	schema.parsed.ID, b.lastSchemaID = id, &id
	b.schemas, b.written = append(b.schemas, schema.parsed), append(b.written, schema)
	b.AddSchema(schema.parsed)
}

func (b *viewBuilder) addVersion(version *view.Version) error {
	if version.SchemaID == lastAdded {
		if b.lastSchemaID == nil {
			return errors.New("the view version refers to the last added schema, but none was added")
		}
		version.SchemaID = *b.lastSchemaID
	}
	dialects := map[string]bool{}
	for _, representation := range version.Representations {
		dialect := strings.ToLower(representation.Dialect)
		if dialects[dialect] {
			return model.Errorf(http.StatusBadRequest, "IllegalArgumentException", "Invalid view version: Cannot add multiple queries for dialect %s", dialect)
		}
		dialects[dialect] = true
	}
	if version.Summary == nil {
		version.Summary = view.VersionSummary{}
	}
	if version.DefaultNamespace == nil {
		version.DefaultNamespace = []string{}
	}
	for _, known := range b.versions {
		if known.Equals(version) {
			b.lastVersionID = &known.VersionID
			return nil
		}
		version.VersionID = max(version.VersionID, known.VersionID+1)
	}
	b.versions, b.lastVersionID = append(b.versions, version), &version.VersionID
	b.AddVersion(version)
	return nil
}

func (b *viewBuilder) build() (view.Metadata, []byte, error) {
	built, err := b.Build()
	if err != nil {
		return nil, nil, err
	}
	delete(b.members, "properties")
	if err := json.Unmarshal(encode(built.Metadata), &b.members); err != nil {
		return nil, nil, err
	}
	b.members.set("schemas", allAsWritten(built.Schemas(), b.written))
	b.members.setDefault("properties", "{}")
	content := b.members.bytes()
	_, err = validate(model.KindView, content)
	return built.Metadata, content, err
}
