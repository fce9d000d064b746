package migrate

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/durable"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/moves"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/labels"
)

// maxRounds bounds how often a source that keeps changing is copied again.
const maxRounds = 5

// A Trail puts a command's changes in the audit log.
type Trail struct {
	Log *audit.Log
	// Principal names who runs the command, and Policy the hash of the policy in force.
	Principal, Policy string
}

// record writes the intent, makes the change, and writes how it ended.
func (t Trail) record(operation string, r model.Resource, change func() error) error {
	record := audit.Record{
		RequestID: rand.Text(), Principal: t.Principal, Operation: operation, Warehouse: r.Warehouse, Resource: r.String(),
		Decision: "allow", Policy: t.Policy,
	}
	if err := t.Log.Intent(&record); err != nil {
		return fmt.Errorf("the audit log cannot be written: %w", err)
	}
	err := change()
	record.Status, record.Outcome = http.StatusOK, audit.OutcomeOf(model.StatusOf(err))
	if err != nil {
		record.Status, record.Reason = model.StatusOf(err), model.AsError(err).Type
	}
	return errors.Join(err, t.Log.Write(&record))
}

// Apply stops writes to the namespace, registers everything at the destination and saves
// the labels. Writes stay stopped whatever happens, and after a failure it can be run again.
// If the plan is blocked it returns that plan and has changed nothing.
func (m *Migration) Apply(ctx context.Context, trail Trail, force bool) (*Plan, error) {
	if err := m.book.Refresh(ctx); err != nil {
		return nil, err
	}
	plan, err := m.Plan(ctx)
	if err != nil || plan.Blocked(force) {
		return plan, err
	}
	move := moves.Move{
		State: moves.Copying, Warehouse: m.namespace.Warehouse, Namespace: m.route.Namespace, From: plan.From, To: plan.To,
		LabelFile: m.labelFile, Registered: map[string][]string{},
	}
	maps.Copy(move.Registered, m.registrations())
	err = trail.record("migrate", m.namespace, func() error {
		if err := m.book.Save(ctx, move); err != nil {
			return err
		}
		// From here on no replica acknowledges a write, so this reading has all that were.
		source, err := m.settle(ctx, trail, &move)
		if err != nil {
			return err
		}
		if plan, err = m.plan(ctx, source); err != nil {
			return err
		} else if plan.Blocked(force) {
			return fmt.Errorf("an obstacle appeared during the move: %s: %s", plan.Obstacles[0].Resource, plan.Obstacles[0].Message)
		}
		if move.Classified, err = m.saveLabels(source); err != nil {
			return err
		}
		move.State = moves.Copied
		return m.book.Save(ctx, move)
	})
	if err != nil {
		return nil, fmt.Errorf("%w\nWrites to %s stay stopped. Run the command again, or give --abort", err, m.namespace)
	}
	plan.Applied = true
	return plan, nil
}

// settle copies the source until a reading shows that it has not changed since the last copy.
func (m *Migration) settle(ctx context.Context, trail Trail, move *moves.Move) (*state, error) {
	source, err := m.readSource(ctx, "reading")
	for round := 0; err == nil; round++ {
		if round == maxRounds {
			return nil, fmt.Errorf("%s changed at the source during each of %d copies: something writes to it without the gateway", m.namespace, maxRounds)
		}
		if err := m.copy(ctx, trail, move, source); err != nil {
			return nil, err
		}
		copied := source
		if source, err = m.readSource(ctx, "verifying"); err == nil && source.equal(copied) {
			return source, nil
		}
	}
	return nil, err
}

// copy makes the destination hold what source does.
func (m *Migration) copy(ctx context.Context, trail Trail, move *moves.Move, source *state) error {
	wanted := map[string][]string{} // by folded name, which two tables may share
	for _, o := range source.objects {
		if o != nil {
			key, location := recordKey(o.Resource), o.Table.MetadataLocation
			if wanted[key] = append(wanted[key], location); !slices.Contains(move.Registered[key], location) {
				move.Registered[key] = append(slices.Clip(move.Registered[key]), location)
			}
		}
	}
	// On record first, so that after a crash the next run knows these entries for its own.
	if err := m.book.Save(ctx, *move); err != nil {
		return err
	}
	if err := m.createNamespaces(ctx, trail, source.namespaces); err != nil {
		return err
	}
	present, err := m.readDestination(ctx)
	if err != nil {
		return err
	}
	current := map[string]bool{}
	var outdated, absent []entry
	for _, r := range present {
		switch key := recordKey(r.resource); {
		case slices.Contains(wanted[key], r.location):
			current[key+r.location] = true
		case !m.registered(r):
			// Not this move's to touch. If the name is needed, registering it fails below.
		case r.kind == model.KindView && wanted[key] == nil:
			// Some catalogs delete a dropped view's metadata file, which a renamed view still uses.
			return fmt.Errorf("the view %s was dropped or renamed at the source; remove it at %s yourself", r.resource, m.route.Upstream)
		default:
			outdated = append(outdated, r.entry)
		}
	}
	locations := source.locations()
	for _, e := range source.entries {
		if location := locations[e.resource.String()]; location != "" && !current[recordKey(e.resource)+location] {
			absent = append(absent, e)
		}
	}
	err = m.each(ctx, "replacing", outdated, func(ctx context.Context, _ int, e entry) error {
		call := &model.Call{Op: model.DropView, Namespace: e.resource.Namespace, Name: e.resource.Name}
		if e.kind == model.KindTable {
			call.Op, call.Query = model.DropTable, url.Values{"purgeRequested": {"false"}}
		}
		return m.change(ctx, trail, call, e.resource)
	})
	if err != nil {
		return err
	}
	return m.each(ctx, "registering", absent, func(ctx context.Context, _ int, e entry) error {
		call := &model.Call{
			Op: model.RegisterTable, Namespace: e.resource.Namespace,
			Body: rawjson.Of(map[string]string{"name": e.resource.Name, "metadata-location": locations[e.resource.String()]}),
		}
		if e.kind == model.KindView {
			call.Op = model.RegisterView
		}
		return m.change(ctx, trail, call, e.resource)
	})
}

func (m *Migration) createNamespaces(ctx context.Context, trail Trail, namespaces []model.Resource) error {
	for _, namespace := range namespaces {
		if _, err := properties(ctx, m.destination, namespace); !access.Missing(err) {
			if err != nil {
				return err
			}
			continue
		}
		kept, err := properties(ctx, m.source, namespace)
		if err != nil {
			return err
		}
		create := func() error {
			body := rawjson.Of(map[string]any{"namespace": namespace.Namespace, "properties": kept})
			return m.change(ctx, trail, &model.Call{Op: model.CreateNamespace, Body: body}, namespace)
		}
		if kept == nil {
			kept = map[string]string{}
		}
		if err = create(); err != nil && kept["location"] != "" {
			// The destination may allow only locations of its own.
			delete(kept, "location")
			err = create()
		}
		if err != nil {
			return fmt.Errorf("creating %s at %s: %w", namespace, m.route.Upstream, err)
		}
	}
	return nil
}

// change makes one change at the destination. There is no way to make one at the source.
func (m *Migration) change(ctx context.Context, trail Trail, call *model.Call, r model.Resource) error {
	return trail.record(string(call.Op), r, func() error {
		defer m.service.Invalidate(ctx, m.destination, access.ChangesNames, r)
		_, err := m.destination.Catalog.Do(ctx, call)
		return err
	})
}

// saveLabels writes the label file, and returns what the route must later be checked against.
func (m *Migration) saveLabels(source *state) ([]moves.Classified, error) {
	var content bytes.Buffer
	file, err := labels.NewFileWriter(&content)
	if err != nil {
		return nil, err
	}
	var classified []moves.Classified
	for _, o := range source.objects {
		if o == nil {
			continue
		}
		if err := file.Add(o.Target.Labelled(o.Resource, o.Table), o.Classified); err != nil {
			return nil, err
		}
		if kept, ok := moves.Remember(o); ok {
			classified = append(classified, kept)
		}
	}
	return classified, durable.WriteFile(m.labelFile, content.Bytes(), 0o600)
}

// End takes a move off the record. Without finish it aborts: the source takes writes again,
// and what was registered at the destination stays there, out of reach. With finish, the route
// must be live or the move aborted, and the destination is no longer held to anything.
func End(ctx context.Context, service *access.Service, book *moves.Book, trail Trail, namespace model.Resource, finish bool) error {
	if err := book.Refresh(ctx); err != nil {
		return err
	}
	move := book.Find(namespace.Warehouse, namespace.Namespace[0])
	acceptsCopy := finish && move != nil && move.State == moves.Aborted
	if !move.UnderWay() && !acceptsCopy {
		return fmt.Errorf("%s is not being moved", namespace)
	}
	target, err := service.Target(namespace)
	if err != nil {
		return err
	}
	operation, state := "abortMigration", moves.Aborted
	switch routed := moves.DestinationOf(target.Warehouse) == move.To; {
	case finish && !acceptsCopy && (!routed || move.State != moves.Copied):
		return fmt.Errorf("%s is not copied and routed to the upstream %s yet", namespace, move.To.Upstream)
	case finish:
		operation, state = "finishMigration", moves.Ended
	case routed:
		return fmt.Errorf("%s is routed to the upstream %s, where it may have taken writes. To go back, give --finish and move it back; "+
			"or, to give those writes up, remove the route and then abort", namespace, move.To.Upstream)
	}
	ended := *move
	ended.State, ended.Classified = state, nil
	return trail.record(operation, namespace, func() error { return book.Save(ctx, ended) })
}
