package masked

import (
	"context"
	"net/http"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
)

// Snapshots chooses among a table's snapshots. The zero value is the current one.
type Snapshots struct {
	ID  int64
	All bool
}

func (which Snapshots) of(m *scan.Metadata) ([]*scan.Snapshot, error) {
	id := m.CurrentSnapshotID
	if which.ID != 0 {
		id = &which.ID
	}
	switch snapshot := m.Snapshot(id); {
	case which.All:
		return m.Snapshots, nil
	case snapshot != nil:
		return []*scan.Snapshot{snapshot}, nil
	case which.ID != 0:
		return nil, model.BadRequest("the table has no snapshot %d", which.ID)
	}
	return nil, nil
}

// Warmed says what was done for one snapshot, for a caller and all with equal restrictions.
type Warmed struct {
	Table      string `json:"table"`
	Subject    string `json:"subject"`
	SnapshotID int64  `json:"snapshot_id"`
	Progress
}

// Warm builds a table's files ahead of the first read, for those of the callers who get it
// masked. It calls report after each file, from one goroutine at a time.
func (s *Service) Warm(ctx context.Context, svc *access.Service, table model.Resource, callers []*model.Caller,
	which Snapshots, report func(Warmed),
) (done []Warmed, err error) {
	seen := map[string]bool{}
	for _, caller := range callers {
		g, err := svc.Authorize(ctx, caller, model.Read, model.KindTable, table)
		if model.StatusOf(err) == http.StatusForbidden || err == nil && g.Decision.Delivery != model.DeliverMasked {
			continue
		} else if err != nil {
			return done, err
		}
		t, err := s.Table(svc, g)
		if err != nil {
			return done, err
		}
		if seen[t.ID()] {
			continue
		}
		seen[t.ID()] = true
		snapshots, err := which.of(t.Source())
		if err != nil {
			return done, err
		}
		for _, snapshot := range snapshots {
			w := Warmed{Table: table.String(), Subject: caller.Subject, SnapshotID: snapshot.ID}
			err := t.view.ensureList(ctx, t.ver, t.ver.listKey(t.view, snapshot), func(p Progress) {
				w.Progress = p
				report(w)
			})
			if err != nil {
				return done, err
			}
			done = append(done, w)
		}
	}
	if len(seen) == 0 {
		return nil, model.BadRequest("none of the callers gets it as a masked table")
	}
	return done, nil
}
