// Package tablehealth measures how well tables are maintained, for the metrics. It works in
// the background, one table at a time, on a bounded set.
package tablehealth

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/telemetry"
)

// firstRound keeps a start or a reload clear of this work.
const firstRound = 2 * time.Minute

// Run gathers the health of the configured tables until ctx ends.
func Run(ctx context.Context, service *access.Service, metrics *telemetry.Telemetry, log *slog.Logger) {
	settings := service.Config().TableHealth
	if settings.MaxTables == 0 {
		metrics.SetTableHealth(nil)
		return
	}
	g := &gatherer{service: service, log: log}
	for wait := min(firstRound, settings.Interval); ; wait = settings.Interval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if tables := g.round(ctx); ctx.Err() == nil {
			metrics.SetTableHealth(tables)
		}
	}
}

type gatherer struct {
	service *access.Service
	log     *slog.Logger
	// known holds the last round's figures by metadata file, which never changes.
	known map[string]telemetry.TableFigures
}

func (g *gatherer) round(ctx context.Context) []telemetry.TableHealth {
	var tables []telemetry.TableHealth
	known := map[string]telemetry.TableFigures{}
	for _, r := range g.choose(ctx) {
		object, err := g.service.Describe(ctx, model.KindTable, r)
		if err != nil {
			g.failed(ctx, r, err)
			continue
		}
		figures, ok := g.known[object.Table.MetadataLocation]
		if !ok {
			figures, err = Measure(ctx, g.service, object)
		}
		if err != nil {
			g.failed(ctx, r, err)
		} else if object.Table.MetadataLocation != "" {
			known[object.Table.MetadataLocation] = figures
		}
		tables = append(tables, telemetry.TableHealth{Warehouse: r.Warehouse, Table: r.InCatalog(), TableFigures: figures})
	}
	g.known = known
	return tables
}

func (g *gatherer) failed(ctx context.Context, r model.Resource, err error) {
	if ctx.Err() == nil {
		g.log.Debug("health could not be gathered", "resource", r.String(), "error", err)
	}
}

var errEnough = errors.New("enough tables")

// choose takes tables from each warehouse in turn, in the order of their names.
func (g *gatherer) choose(ctx context.Context) []model.Resource {
	settings := g.service.Config().TableHealth
	var candidates [][]model.Resource
	for _, warehouse := range g.service.Warehouses() {
		var found []model.Resource
		root := model.Resource{Warehouse: warehouse}
		err := g.service.Walk(ctx, root, func(kind model.Kind, r model.Resource) error {
			wanted := len(settings.Resource) == 0 || slices.ContainsFunc(settings.Resource, func(p policy.Pattern) bool { return p.Covers(r) })
			if kind == model.KindTable && wanted {
				found = append(found, r)
			}
			if len(found) == settings.MaxTables {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			g.failed(ctx, root, err)
		}
		candidates = append(candidates, found)
	}
	var chosen []model.Resource
	for i := range settings.MaxTables {
		for _, found := range candidates {
			if i < len(found) && len(chosen) < settings.MaxTables {
				chosen = append(chosen, found[i])
			}
		}
	}
	return chosen
}
