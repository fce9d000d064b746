// Package moves keeps the record of namespaces that are moving, or have moved, to another
// catalog. Every replica reads it to refuse writes that would be left behind, and routes
// that would shed a classification.
package moves

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/labels"
)

// formatVersion is the version of a stored Move.
const formatVersion = 1

// A State is how far a move has come.
type State string

// The states of a move.
const (
	// Copying lets neither catalog take writes, and Copied only the destination.
	Copying State = "copying"
	Copied  State = "copied"
	// Aborted keeps the gateway from the destination, whose copy falls behind the source.
	Aborted State = "aborted"
	// Ended binds nothing. It stays on record to outrank older copies.
	Ended State = "ended"
)

// A Move is the latest move of one top-level namespace.
type Move struct {
	Version int `json:"version"`
	// Revision orders the copies of the record that replicas hold: the highest is right.
	Revision  int64       `json:"revision"`
	State     State       `json:"state"`
	Warehouse string      `json:"warehouse"`
	Namespace string      `json:"namespace"`
	From      Destination `json:"from"`
	To        Destination `json:"to"`
	// LabelFile is where the tables' labels were saved.
	LabelFile string `json:"label_file,omitempty"`
	// Registered lists, for each table or view, every metadata file that a move may have
	// registered at To. Only an entry that points at one of them may be replaced.
	Registered map[string][]string `json:"registered,omitempty"`
	// Classified holds the tables and views that had a classification when they were copied.
	Classified []Classified `json:"classified,omitempty"`
}

// A Destination names a catalog as a route does.
type Destination struct {
	Upstream string `json:"upstream"`
	Catalog  string `json:"catalog,omitempty"`
	Prefix   string `json:"prefix,omitempty"`
}

func (d Destination) String() string {
	if name := cmp.Or(d.Catalog, d.Prefix); name != "" {
		return d.Upstream + " (" + name + ")"
	}
	return d.Upstream
}

// DestinationOf returns the catalog that a warehouse leads to.
func DestinationOf(w *config.Warehouse) Destination {
	return Destination{Upstream: w.Upstream, Catalog: w.Catalog, Prefix: w.Prefix}
}

// Classified is enough of a table to classify it again, and what that gave at the source.
type Classified struct {
	Kind       model.Kind        `json:"kind"`
	Namespace  []string          `json:"namespace"`
	Name       string            `json:"name"`
	Schemas    []model.Schema    `json:"schemas"`
	SchemaID   int               `json:"schema_id"`
	Properties map[string]string `json:"properties,omitempty"`
	Table      []string          `json:"table,omitempty"`
	Fields     map[int][]string  `json:"fields,omitempty"`
}

// Remember returns what a move must keep of an object, and false if it has no classification.
func Remember(o *access.Object) (Classified, bool) {
	c := Classified{
		Kind: o.Table.Kind, Namespace: o.Resource.Namespace, Name: o.Resource.Name,
		Schemas: o.Table.Schemas, SchemaID: o.Table.SchemaID, Properties: maps.Clone(o.Table.Properties),
		Table: o.Classified.Table.Classifications, Fields: map[int][]string{},
	}
	maps.DeleteFunc(c.Properties, func(key, _ string) bool { return model.ConfiguresFileIO(key) })
	for id, marks := range o.Classified.Fields {
		if len(marks.Classifications) > 0 {
			c.Fields[id] = marks.Classifications
		}
	}
	return c, len(c.Table)+len(c.Fields) > 0
}

// Resource returns the namespace that moves.
func (m *Move) Resource() model.Resource {
	return model.Resource{Warehouse: m.Warehouse, Namespace: []string{m.Namespace}}
}

// UnderWay reports whether there is a move that has been neither aborted nor finished.
func (m *Move) UnderWay() bool { return m != nil && (m.State == Copying || m.State == Copied) }

// Admit refuses a change to resources in target if their namespace is moving, or has moved
// somewhere else. It asks Redis each time, so it sees every move that was begun before.
func (b *Book) Admit(ctx context.Context, target *access.Target, resources []model.Resource) error {
	if err := b.Sync(ctx); err != nil {
		return model.Unavailable("the gateway cannot tell whether this namespace is moving").Because(err)
	}
	for _, r := range resources {
		switch move, here := b.Find(r.Warehouse, r.Namespace[0]), DestinationOf(target.Warehouse); {
		case move != nil && move.State == Aborted && move.To == here:
			return model.Unavailable("the move of %s was aborted, and this replica still has its route. Nothing was changed", move.Resource())
		case move.UnderWay() && (move.State == Copying || move.To != here):
			return model.Unavailable("%s is moving to another catalog, and takes no writes until its new route is live "+
				"or the move is aborted. Nothing was changed", move.Resource())
		}
	}
	return nil
}

// CheckRoutes refuses a configuration that routes a namespace to where it has not arrived
// or was given up, or under which a moved table would have fewer classifications than it had.
func (b *Book) CheckRoutes(ctx context.Context, cfg *config.Config) error {
	if err := b.Sync(ctx); err != nil {
		return err
	}
	var problems []error
	for _, move := range b.all() {
		warehouse, ok := cfg.Warehouse(move.Warehouse)
		if !ok || move.State == Ended {
			continue
		}
		at := model.Position{File: cfg.Files[0]}
		for _, route := range warehouse.Routes {
			if model.Fold(route.Namespace) == model.Fold(move.Namespace) {
				warehouse, at = warehouse.Via(route), route.At
			}
		}
		switch here := DestinationOf(warehouse); {
		case here != move.To && here != move.From && move.UnderWay():
			// It may be the destination under another name, which the checks below would pass over.
			problems = append(problems, at.Problemf("%s is being moved from %s to %s, and cannot be served by %s before "+
				"`bergway migrate` is given --finish or --abort", move.Resource(), move.From, move.To, here))
		case here != move.To:
		case move.State == Aborted:
			problems = append(problems, at.Problemf("the move of %s to %s was aborted, so the copy there lacks its labels and later commits. "+
				"Run `bergway migrate --apply` again, or --finish to accept that copy", move.Resource(), move.To))
		case move.State == Copying:
			problems = append(problems, at.Problemf("%s has not been copied whole to %s yet; run `bergway migrate --apply` "+
				"again before it is routed there", move.Resource(), move.To.Upstream))
		default:
			if err := move.checkClassifications(cfg, warehouse); err != nil {
				problems = append(problems, at.Problemf("%v", err))
			}
		}
	}
	return errors.Join(problems...)
}

// checkClassifications needs no upstream, so it counts no native tag at the destination.
func (m *Move) checkClassifications(cfg *config.Config, warehouse *config.Warehouse) error {
	classifier, err := labels.New(cfg, nil, nil)
	if err != nil {
		return err
	}
	for _, was := range m.Classified {
		table := &model.Table{Kind: was.Kind, Properties: was.Properties}
		if err := table.SetSchemas(was.Schemas, was.SchemaID); err != nil {
			return err
		}
		r := model.Resource{Warehouse: m.Warehouse, Namespace: was.Namespace, Name: was.Name}
		now := classifier.Classify(labels.Object{Resource: r, Warehouse: warehouse, Upstream: m.To.Upstream, Catalog: m.To.Catalog, Table: table}, nil)
		where, lost := r.String(), missing(was.Table, now.Table.Classifications)
		for _, field := range table.Columns.All {
			if lost == "" {
				where, lost = "the column "+field.Path+" of "+r.String(), missing(was.Fields[field.ID], now.Fields[field.ID].Classifications)
			}
		}
		if lost != "" {
			return fmt.Errorf("%s would lose the classification %s by its move to %s. The label file %s must be in labels.files, "+
				"and the label rules must apply to that upstream. If the loss is meant, run `bergway migrate %s --finish` first",
				where, lost, m.To.Upstream, m.LabelFile, m.Resource())
		}
	}
	return nil
}

// missing returns a classification that had holds and has does not, or "".
func missing(had, has []string) string {
	for _, classification := range had {
		if !slices.ContainsFunc(has, func(c string) bool { return model.Covers(classification, c) }) {
			return classification
		}
	}
	return ""
}
