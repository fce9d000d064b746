package planning

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/scan"
)

const (
	pageTasks = 1000
	// pageFilterBytes shortens the pages of a scan with a long filter, which each task repeats.
	pageFilterBytes = 4 << 20
)

func (r *request) pageSize() int { return max(1, min(pageTasks, pageFilterBytes/(len(r.Filter)+1))) }

// result is the state of a plan. A finished one has its first page, and a plan task for each other.
func (t *table) result(ctx context.Context, c Call, tk *ticket, j *job) *Reply {
	if j == nil {
		return &Reply{Members: map[string]any{"status": "submitted"}}
	}
	if j.err != nil {
		return failed(j.err)
	}
	reply := t.page(tk, j.tasks)
	reply.Members["status"] = "completed"
	var planTasks []string
	page := *tk
	for first := tk.Request.pageSize(); first < len(j.tasks); first += tk.Request.pageSize() {
		page.First, page.Total = first, len(j.tasks)
		planTasks = append(planTasks, c.seal(ctx, &page))
	}
	if planTasks != nil {
		reply.Members["plan-tasks"] = planTasks
	}
	return reply
}

func failed(err error) *Reply {
	return &Reply{Members: map[string]any{"status": "failed"}, Failure: err}
}

type fileScanTask struct {
	File     map[string]any  `json:"data-file"`
	Deletes  []int           `json:"delete-file-references,omitempty"`
	Residual json.RawMessage `json:"residual-filter"`
}

func (t *table) page(tk *ticket, tasks []scan.Task) *Reply {
	r := tk.Request
	residual := r.Filter // the whole filter is always a correct residual, and Java needs one
	if residual == nil {
		residual = json.RawMessage("true")
	}
	scanTasks := []fileScanTask{}
	var deleteFiles []map[string]any
	places := map[*scan.File]int{}
	for _, task := range tasks[tk.First:min(len(tasks), tk.First+r.pageSize())] {
		out := fileScanTask{File: t.file(task.Data, r.Stats), Residual: residual}
		for _, file := range task.Deletes {
			if _, listed := places[file]; !listed {
				places[file] = len(deleteFiles)
				deleteFiles = append(deleteFiles, t.file(file, nil))
			}
			out.Deletes = append(out.Deletes, places[file])
		}
		scanTasks = append(scanTasks, out)
	}
	reply := &Reply{Members: map[string]any{"file-scan-tasks": scanTasks}}
	if deleteFiles != nil {
		reply.Members["delete-files"] = deleteFiles
	}
	if r.SnapshotID != nil {
		reply.SnapshotID = *r.SnapshotID
	}
	return reply
}

func (t *table) file(f *scan.File, stats []int) map[string]any {
	partition := []any{}
	for _, field := range t.shown.Spec(f.SpecID).Fields {
		partition = append(partition, scan.JSON(t.source.PartitionType(field), f.Partition[field.ID]))
	}
	out := map[string]any{
		"content": "data", "file-path": f.Path, "file-format": strings.ToLower(string(f.Format)), "spec-id": f.SpecID,
		"partition": partition, "file-size-in-bytes": f.Size, "record-count": f.Rows,
	}
	put := func(name string, value any, known bool) {
		if known {
			out[name] = value
		}
	}
	put("content", "position-deletes", f.Content == iceberg.EntryContentPosDeletes)
	put("content", "equality-deletes", f.Content == iceberg.EntryContentEqDeletes)
	put("key-metadata", upperHex(f.KeyMetadata), len(f.KeyMetadata) > 0)
	put("split-offsets", f.SplitOffsets, len(f.SplitOffsets) > 0)
	put("sort-order-id", f.SortOrderID, f.SortOrderID != nil)
	put("first-row-id", f.FirstRowID, f.FirstRowID != nil && f.Content == iceberg.EntryContentData)
	put("equality-ids", f.EqualityIDs, f.Content == iceberg.EntryContentEqDeletes)
	put("referenced-data-file", f.Referenced, f.Referenced != "" && f.Content == iceberg.EntryContentPosDeletes)
	put("content-offset", f.Offset, f.Offset != nil)
	put("content-size-in-bytes", f.Length, f.Length != nil)

	count := func(n int64) any { return n }
	putStats(out, "column-sizes", f.ColumnSizes, stats, count)
	putStats(out, "value-counts", f.ValueCounts, stats, count)
	putStats(out, "null-value-counts", f.NullCounts, stats, count)
	putStats(out, "nan-value-counts", f.NaNCounts, stats, count)
	// The clients that ask for bounds read them in binary form.
	putStats(out, "lower-bounds", f.LowerBounds, stats, upperHex)
	putStats(out, "upper-bounds", f.UpperBounds, stats, upperHex)
	return out
}

func upperHex(raw []byte) any { return strings.ToUpper(hex.EncodeToString(raw)) }

func putStats[V any](file map[string]any, name string, byField map[int]V, wanted []int, encode func(V) any) {
	var ids []int
	var values []any
	for _, id := range wanted {
		if value, known := byField[id]; known && !slices.Contains(ids, id) {
			ids, values = append(ids, id), append(values, encode(value))
		}
	}
	if ids != nil {
		file[name] = map[string]any{"keys": ids, "values": values}
	}
}
