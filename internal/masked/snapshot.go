package masked

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/scan"
)

// An entry is a line of a masked manifest.
type entry struct {
	status                 iceberg.ManifestEntryStatus
	snapshotID             int64
	sequence, fileSequence int64
	// unknown is set for a removed file if the deletes that it had cannot be told.
	unknown bool
	*rewrite
}

// A manifest is the masked counterpart of one data manifest. Delete manifests have none.
type manifest struct {
	specID               int
	snapshotID, sequence int64
	entries              []entry
}

// settle drops the entries whose files have no rows.
//
// A file that the snapshot removed may be beyond masking: erased, or too much for the store.
// That must not stop a read of the snapshot's rows, and a read of its changes must fail rather
// than miss them. So the entry stays, and names a file that does not exist. Under a row filter
// one such entry, of no partition, stands for all, since their rows may all have been hidden.
func (m *manifest) settle(filtered bool) {
	var kept []entry
	marked := false
	for _, e := range m.entries {
		if e.record == nil {
			absent := &rewrite{Task: e.Task, record: &record{Name: dataName(e.key, make([]byte, 16), 1), Rows: 1, Size: 1}}
			if filtered && marked {
				continue
			} else if filtered {
				absent.Data = &scan.File{}
			}
			e.rewrite, marked = absent, true
		}
		if e.record.Rows > 0 {
			kept = append(kept, e)
		}
	}
	m.entries = kept
}

// ensureList builds a snapshot's manifest list, with its manifests and data files.
func (v *view) ensureList(ctx context.Context, ver *version, key string, report func(Progress)) error {
	_, err := once(ctx, v.Service, "list "+key, func(ctx context.Context) (bool, error) {
		return true, v.buildList(ctx, ver, key, report)
	})
	return err
}

func (v *view) buildList(ctx context.Context, ver *version, key string, report func(Progress)) error {
	snapshot := ver.lists[key]
	manifests, err := v.translate(ctx, ver, snapshot)
	if err != nil {
		return err
	}
	var rewrites []*rewrite
	for _, m := range manifests {
		for _, e := range m.entries {
			if !e.removed || !e.unknown && e.check() == nil {
				rewrites = append(rewrites, e.rewrite)
			}
		}
	}
	stored, err := v.rewriteAll(ctx, ver, key, rewrites, report)
	if errors.Is(err, errTooLarge) {
		rewrites = slices.DeleteFunc(rewrites, func(r *rewrite) bool { return r.removed })
		stored, err = v.rewriteAll(ctx, ver, key, rewrites, report)
	}
	if err != nil {
		return err
	}
	held := []string{listName(snapshot.ID, key)}
	list := newListWriter(ver, snapshot)
	for _, m := range manifests {
		if m.settle(v.restrictions.Filter != nil); len(m.entries) == 0 {
			continue
		}
		content, err := encodeManifest(v, ver, m)
		if err != nil {
			return err
		}
		name := manifestName(sum(content), len(content))
		if old, ok := stored[name]; !ok || old.Size != int64(len(content)) || !v.files.Fresh(old) {
			if err := v.files.Write(ctx, name, content); err != nil {
				return storeFailure(err)
			}
		}
		list.add(m, v.url(name), len(content))
		held = append(held, name)
	}
	for _, r := range rewrites {
		if r.record != nil {
			held = append(held, r.storedName())
		}
	}
	content, err := list.encode()
	if err != nil {
		return err
	}
	if err := v.files.Hold(ctx, key, held); err != nil {
		return storeFailure(err)
	}
	return storeFailure(v.files.Write(ctx, held[0], content))
}

// translate says what the masked manifests of a snapshot hold. A masked file has its
// deletes applied, so the masked table's history is that of a copy-on-write table.
//
// Incremental readers gather the manifests of all the snapshots in a range, and take the
// added and deleted entries of each distinct one. So a manifest that has such entries
// must be the same file in every snapshot. Where it could not be, later snapshots get one
// in which every file merely exists.
func (v *view) translate(ctx context.Context, ver *version, snapshot *scan.Snapshot) ([]*manifest, error) {
	reader := v.reader(ver)
	sources, err := reader.Manifests(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	deletes, err := reader.Deletes(ctx, sources)
	if err != nil {
		return nil, err
	}
	t := translation{view: v, ver: ver, snapshot: snapshot, deletes: deletes}
	if t.before, err = deletesBefore(ctx, reader, snapshot); err != nil {
		return nil, err
	}
	sources = scan.Holding(sources, iceberg.ManifestContentData)
	files, err := reader.Entries(ctx, sources)
	if err != nil {
		return nil, err
	}
	manifests := make([]*manifest, len(sources))
	for i, source := range sources {
		manifests[i] = t.manifest(source, files[i])
	}
	return manifests, nil
}

// deletesBefore returns the deletes of a snapshot's parent, by which the files that the
// snapshot removes are masked. It is nil once the parent is gone.
func deletesBefore(ctx context.Context, reader *scan.Reader, snapshot *scan.Snapshot) (*scan.Deletes, error) {
	parent := reader.Metadata.Snapshot(snapshot.ParentID)
	if parent == nil || !showsRemovals(snapshot) {
		return nil, nil
	}
	manifests, err := reader.Manifests(ctx, parent)
	var deletes *scan.Deletes
	if err == nil {
		deletes, err = reader.Deletes(ctx, manifests)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return deletes, err
}

// showsRemovals reports whether a read of changes looks at the files that a snapshot removed.
func showsRemovals(snapshot *scan.Snapshot) bool {
	return snapshot.Operation() != "append" && snapshot.Operation() != "replace"
}

type translation struct {
	view            *view
	ver             *version
	snapshot        *scan.Snapshot
	deletes, before *scan.Deletes
}

func (t *translation) manifest(source iceberg.ManifestFile, files []*scan.File) *manifest {
	m := &manifest{specID: int(source.PartitionSpecID()), snapshotID: source.SnapshotID(), sequence: max(0, source.SequenceNum())}
	own := m.snapshotID == t.snapshot.ID
	unchanged := own || t.wasWithoutDeletes(source)
	for _, file := range files {
		unchanged = unchanged && (own || file.Live())
		if !t.ver.source.MayMatch(t.view.restrictions.Filter, file) {
			continue
		}
		e := entry{status: file.Status, snapshotID: file.SnapshotID, sequence: file.Sequence, fileSequence: file.FileSequence}
		if !file.Live() {
			if file.SnapshotID == t.snapshot.ID {
				t.remove(m, e, file)
			}
			continue
		}
		deletes := t.deletes.For(file)
		e.rewrite = t.view.newRewrite(t.ver, scan.Task{Data: file, Deletes: deletes})
		unchanged = unchanged && (own || len(deletes) == 0)
		if newest := newestOf(deletes); newest != nil && newest.FileSequence > file.FileSequence {
			if e.status = iceberg.EntryStatusEXISTING; newest.SnapshotID == t.snapshot.ID {
				t.remove(m, e, file)
				e.status = iceberg.EntryStatusADDED
			}
			e.snapshotID, e.sequence, e.fileSequence = newest.SnapshotID, newest.FileSequence, newest.FileSequence
			if e.sequence > m.sequence {
				m.snapshotID, m.sequence = e.snapshotID, e.sequence
			}
		}
		m.entries = append(m.entries, e)
	}
	for i, e := range m.entries {
		if !unchanged && e.snapshotID != t.snapshot.ID {
			m.entries[i].status = iceberg.EntryStatusEXISTING
		}
	}
	return m
}

// wasWithoutDeletes reports whether no delete applied to a manifest's files when it was added.
func (t *translation) wasWithoutDeletes(source iceberg.ManifestFile) bool {
	added := t.ver.source.Snapshot(new(source.SnapshotID()))
	return added == nil || t.ver.source.FormatVersion == 1 || added.Summary["total-delete-files"] == "0" ||
		added.Operation() == "append" && source.ExistingDataFiles() == 0
}

// remove records that the snapshot deleted the masked file that its parent had.
func (t *translation) remove(m *manifest, e entry, file *scan.File) {
	if !showsRemovals(t.snapshot) {
		return
	}
	var deletes []*scan.File
	if e.unknown = t.before == nil; !e.unknown {
		deletes = t.before.For(file)
	}
	if newest := newestOf(deletes); newest != nil && newest.FileSequence > file.FileSequence {
		e.sequence, e.fileSequence = newest.FileSequence, newest.FileSequence
	}
	e.status, e.snapshotID = iceberg.EntryStatusDELETED, t.snapshot.ID
	e.rewrite = t.view.newRewrite(t.ver, scan.Task{Data: file, Deletes: deletes})
	e.removed = true
	m.entries = append(m.entries, e)
}

func newestOf(files []*scan.File) (newest *scan.File) {
	for _, file := range files {
		if newest == nil || file.FileSequence > newest.FileSequence {
			newest = file
		}
	}
	return newest
}
