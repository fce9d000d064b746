package sinks

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

const (
	lineageProducer = "https://github.com/bergway/bergway"
	runEventSchema  = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent"
	versionSchema   = "https://openlineage.io/spec/facets/1-0-1/DatasetVersionDatasetFacet.json#/$defs/DatasetVersionDatasetFacet"
)

func (s *sink) emitLineage(ctx context.Context, batch []entry) error {
	for _, e := range batch {
		if event := asRunEvent(e.Record); event != nil {
			if err := s.post(ctx, s.settings.URL, "application/json", rawjson.Of(event)); err != nil {
				return err
			}
		}
	}
	return nil
}

// asRunEvent returns the event for a table load or a commit that landed, and nil for any other
// record. The gateway cannot see which reads fed which commit, so no job has both inputs and
// outputs: a lineage server would draw an edge between them.
func asRunEvent(r *audit.Record) object {
	side, verb := "outputs", "writes"
	switch op := model.Operation(r.Operation); {
	case r.Kind != audit.KindRequest || r.Status >= http.StatusBadRequest:
		return nil
	case op == model.LoadTable:
		side, verb = "inputs", "reads"
	case op != model.UpdateTable && op != model.CommitTransaction:
		return nil
	}
	names := r.Related
	if len(names) == 0 {
		names = []string{r.Resource}
	}
	var datasets []object
	for _, name := range names {
		table, err := model.ParseTable(name)
		if err != nil {
			return nil
		}
		dataset := object{"namespace": "iceberg://" + table.Warehouse, "name": table.InCatalog()}
		if len(names) == 1 && len(r.SnapshotIDs) > 0 {
			dataset["facets"] = object{"version": object{
				"_producer": lineageProducer, "_schemaURL": versionSchema,
				"datasetVersion": strconv.FormatInt(r.SnapshotIDs[len(r.SnapshotIDs)-1], 10),
			}}
		}
		datasets = append(datasets, dataset)
	}
	return object{
		"eventType": "COMPLETE", "eventTime": r.Time.Format(time.RFC3339Nano), "producer": lineageProducer, "schemaURL": runEventSchema,
		// The same record gives the same run, so a repeat is harmless.
		"run": object{"runId": uuid.NewSHA1(uuid.NameSpaceURL, []byte(lineageProducer+"/"+r.RequestID)).String()},
		"job": object{"namespace": "bergway", "name": r.Principal + " " + verb + " " + r.Resource},
		side:  datasets,
	}
}
