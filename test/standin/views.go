package standin

import (
	"cmp"
	"net/http"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/view"
)

func (c *Catalog) createView(r *Request) (object, *problem) {
	var create struct {
		Name, Location string
		Schema         *iceberg.Schema
		Version        *view.Version `json:"view-version"`
		Properties     iceberg.Properties
	}
	if p := r.decode(&create); p != nil {
		return nil, p
	}
	if create.Schema == nil || create.Version == nil {
		return nil, badRequest("A view needs a schema and a version")
	}
	ns, p := c.vacancy(r.Namespace, create.Name)
	if p != nil {
		return nil, p
	}
	location := cmp.Or(create.Location, ns.properties["location"]+"/"+create.Name)
	metadata, err := view.NewMetadata(create.Version, create.Schema, location, create.Properties)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	e := entry{kind: views, name: create.Name}.next(metadata)
	c.put(ns, e)
	return c.loadResult(r, e), nil
}

func (c *Catalog) replaceView(r *Request) (object, *problem) {
	var change struct {
		Requirements view.Requirements
		Updates      view.Updates
	}
	if p := r.decode(&change); p != nil {
		return nil, p
	}
	e, p := views.find(c, r.Namespace, r.Name)
	if p != nil {
		return nil, p
	}
	base, err := view.ParseMetadataBytes(e.metadata)
	if err != nil {
		return nil, &problem{http.StatusInternalServerError, "RuntimeException", err.Error()}
	}
	for _, requirement := range change.Requirements {
		if err := requirement.Validate(base); err != nil {
			return nil, &problem{http.StatusConflict, "CommitFailedException", err.Error()}
		}
	}
	metadata, err := updateView(base, change.Updates)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	e = e.next(metadata)
	c.put(c.ensure(r.Namespace), e)
	return c.loadResult(r, e), nil
}

func updateView(base view.Metadata, updates view.Updates) (view.Metadata, error) {
	builder, err := view.MetadataBuilderFromBase(base)
	if err != nil {
		return nil, err
	}
	for _, update := range updates {
		if err := update.Apply(builder); err != nil {
			return nil, err
		}
	}
	built, err := builder.Build()
	if err != nil {
		return nil, err
	}
	return built.Metadata, nil
}
