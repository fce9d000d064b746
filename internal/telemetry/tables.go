package telemetry

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// TableHealth is one table's figures.
type TableHealth struct {
	Warehouse, Table string
	TableFigures
}

// TableFigures say how well a table is maintained.
type TableFigures struct {
	Snapshots int
	// MetadataBytes counts the metadata file and every snapshot's manifests.
	MetadataBytes int64
	// Whole is set if the manifests could be read. Otherwise only Snapshots is known.
	Whole bool
	// These are of the current snapshot.
	Manifests, Partitions, DataFiles, MostFilesInPartition int
}

// tableCollector serves one round's figures at a time, so a dropped table's series end.
type tableCollector struct {
	tables atomic.Pointer[[]TableHealth]
}

// SetTableHealth replaces the figures of all tables.
func (m *metrics) SetTableHealth(tables []TableHealth) { m.tables.tables.Store(&tables) }

func (c *tableCollector) Describe(chan<- *prometheus.Desc) {}

func (c *tableCollector) Collect(out chan<- prometheus.Metric) {
	tables := c.tables.Load()
	if tables == nil {
		return
	}
	seen := map[[2]string]bool{}
	for _, t := range *tables {
		// Names with dots can be written alike, and a repeated series would fail the whole scrape.
		if seen[[2]string{t.Warehouse, t.Table}] {
			continue
		}
		seen[[2]string{t.Warehouse, t.Table}] = true
		gauge := func(name, help string, value float64) {
			description := prometheus.NewDesc("iceberg_"+name, help, []string{"warehouse", "table"}, nil)
			out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, t.Warehouse, t.Table)
		}
		gauge("snapshot_count", "Snapshots that the table keeps.", float64(t.Snapshots))
		if t.Whole {
			gauge("metadata_size_mb", "The metadata file and all snapshots' manifests, in MiB.", float64(t.MetadataBytes)/(1<<20))
			gauge("manifest_files", "Manifests of the current snapshot.", float64(t.Manifests))
			gauge("partition_count", "Partitions of the current snapshot.", float64(t.Partitions))
			gauge("data_file_count", "Data files of the current snapshot.", float64(t.DataFiles))
			gauge("partition_max_file_count", "The most data files in one partition.", float64(t.MostFilesInPartition))
		}
	}
}
