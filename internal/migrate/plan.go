package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/moves"
	"github.com/bergway/bergway/internal/storage"
)

// A Migration moves one top-level namespace.
type Migration struct {
	// Progress is told how far each step has come. It is never called from two goroutines at once.
	Progress func(step string, done, total int)

	service             *access.Service
	book                *moves.Book
	namespace           model.Resource
	route               config.Route
	source, destination *access.Target
	labelFile           string
}

// New prepares the move of a namespace along route. The service must be uncached.
func New(service *access.Service, book *moves.Book, warehouse string, route config.Route, labelFile string) (*Migration, error) {
	m := &Migration{
		Progress: func(string, int, int) {}, service: service, book: book, route: route, labelFile: labelFile,
		namespace: model.Resource{Warehouse: warehouse, Namespace: []string{route.Namespace}},
	}
	home, ok := service.Config().Warehouse(warehouse)
	if !ok {
		return nil, fmt.Errorf("there is no warehouse %q", warehouse)
	} else if home.FromWildcard {
		return nil, fmt.Errorf("a wildcard serves %q, and takes no routes: give that warehouse an entry of its own first", warehouse)
	}
	upstream := service.Config().Upstreams[route.Upstream]
	if upstream == nil {
		return nil, fmt.Errorf("there is no upstream %q: add it to the configuration first", route.Upstream)
	}
	if m.route.Catalog == "" {
		m.route.Catalog = upstream.DefaultCatalog(warehouse)
	}
	var err error
	if m.source, err = service.Target(m.namespace); err != nil {
		return nil, err
	}
	if m.destination, err = service.NewTarget(home.Via(m.route)); err != nil {
		return nil, err
	}
	if m.destination.SameCatalog(m.source) {
		return nil, fmt.Errorf("%s is served by that catalog already", m.namespace)
	}
	return m, nil
}

// A Plan says what a move would do, and what stands in its way.
type Plan struct {
	Namespace  string            `json:"namespace"`
	From       moves.Destination `json:"from"`
	To         moves.Destination `json:"to"`
	Namespaces []string          `json:"namespaces"`
	Tables     []string          `json:"tables"`
	Views      []string          `json:"views"`
	// Labelled counts the tables and views whose labels go into LabelFile.
	Labelled  int        `json:"labelled"`
	LabelFile string     `json:"label_file"`
	Obstacles []Obstacle `json:"obstacles"`
	// Configuration holds the lines that switch the route and load the label file.
	Configuration string `json:"configuration"`
	// LabelRules are those that apply to the source alone, and must name the destination too.
	LabelRules []model.Position `json:"label_rules"`
	// Applied is set once everything is registered at the destination.
	Applied bool `json:"applied"`
}

// An Obstacle stands in the way of a move.
type Obstacle struct {
	Kind     string `json:"kind"`
	Resource string `json:"resource"`
	Message  string `json:"message"`
	// Forcible marks a risk that the operator may accept. The others would lose data or a restriction.
	Forcible bool `json:"forcible"`
}

// Blocked reports whether an obstacle forbids the move.
func (p *Plan) Blocked(force bool) bool {
	return slices.ContainsFunc(p.Obstacles, func(o Obstacle) bool { return !force || !o.Forcible })
}

func (p *Plan) forbid(kind string, r model.Resource, format string, args ...any) {
	p.Obstacles = append(p.Obstacles, Obstacle{Kind: kind, Resource: r.String(), Message: fmt.Sprintf(format, args...)})
}

func (p *Plan) warn(kind string, r model.Resource, format string, args ...any) {
	p.forbid(kind, r, format, args...)
	p.Obstacles[len(p.Obstacles)-1].Forcible = true
}

// Plan reads both catalogs and changes nothing.
func (m *Migration) Plan(ctx context.Context) (*Plan, error) {
	if err := m.book.Sync(ctx); err != nil {
		return nil, err
	}
	source, err := m.readSource(ctx, "reading")
	if err != nil {
		return nil, err
	}
	if len(source.namespaces) == 0 {
		return nil, fmt.Errorf("there is no namespace %s", m.namespace)
	}
	return m.plan(ctx, source)
}

func (m *Migration) plan(ctx context.Context, source *state) (*Plan, error) {
	p := &Plan{
		Namespace: m.namespace.String(), From: moves.DestinationOf(m.source.Warehouse), To: moves.DestinationOf(m.destination.Warehouse),
		LabelFile: m.labelFile, Configuration: m.configuration(),
		Tables: []string{}, Views: []string{}, Obstacles: []Obstacle{}, LabelRules: []model.Position{},
	}
	from, err := m.source.Traits(ctx)
	if err != nil {
		return nil, err
	}
	to, err := m.destination.Traits(ctx)
	if err != nil {
		return nil, fmt.Errorf("the upstream %s: %w", m.route.Upstream, err)
	}
	for _, namespace := range source.namespaces {
		p.Namespaces = append(p.Namespaces, namespace.String())
	}
	for i, o := range source.objects {
		if o == nil {
			p.warn("not-iceberg", source.entries[i].resource, "it is listed but does not load as Iceberg, and would stay behind")
			continue
		}
		m.planObject(p, o, from, to)
	}
	for _, function := range source.functions {
		p.warn("not-iceberg", function, "a function cannot be registered, and would stay behind")
	}
	if len(p.Tables) > 0 && !to.Operations[model.RegisterTable] {
		p.forbid("cannot-register", m.namespace, "the upstream %s cannot register tables", m.route.Upstream)
	}
	if len(p.Views) > 0 && !to.Operations[model.RegisterView] {
		p.forbid("cannot-register", m.namespace, "the upstream %s cannot register views", m.route.Upstream)
	}
	if err := m.service.Config().CheckRoute(m.source.Warehouse, m.route); err != nil {
		p.forbid("route", m.namespace, "%v", err)
	}
	if other, err := m.service.Target(model.Resource{Warehouse: m.route.Catalog}); err == nil &&
		other.Warehouse.FromWildcard && other.SameCatalog(m.destination) {
		p.forbid("route", m.namespace, "a wildcard serves that catalog as the warehouse %q, which would show the copies "+
			"without their labels until the route is live", m.route.Catalog)
	}
	// A new record would take the place of one that still guards a route.
	if other := m.book.Find(m.namespace.Warehouse, m.route.Namespace); other.UnderWay() && other.To != p.To {
		p.forbid("route", m.namespace, "a move to %s is under way; end it with --finish or --abort first", other.To)
	}
	if err := m.checkLabelFile(); err != nil {
		p.forbid("label-file", m.namespace, "%s would be replaced, but %v; name another file with --labels", m.labelFile, err)
	}
	if err := m.planCase(ctx, p, source, from, to); err != nil {
		return nil, err
	}
	return p, m.planTaken(ctx, p, source)
}

// checkLabelFile says why replacing the label file would lose something.
func (m *Migration) checkLabelFile() error {
	content, err := os.ReadFile(m.labelFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var file struct {
		Version int
		Tables  map[string]any
		Others  map[string]any `yaml:",inline"`
	}
	if yaml.Unmarshal(content, &file) != nil || len(file.Others) > 0 {
		return errors.New("it is not a label file")
	}
	for _, name := range slices.Sorted(maps.Keys(file.Tables)) {
		if levels, err := model.ParseName(name); err != nil || len(levels) < 3 ||
			recordKey(model.Resource{Warehouse: levels[0], Namespace: levels[1:2]}) != recordKey(m.namespace) {
			return fmt.Errorf("it holds the labels of %s", name)
		}
	}
	return nil
}

func (m *Migration) planObject(p *Plan, o *access.Object, from, to *model.Traits) {
	if o.Table.Kind == model.KindView {
		p.Views = append(p.Views, o.Resource.String())
	} else {
		p.Tables = append(p.Tables, o.Resource.String())
	}
	if hasLabels(o.Classified) {
		p.Labelled++
	}
	for _, rule := range m.service.LabelRules(o) {
		if len(rule.Upstream) > 0 && !slices.Contains(rule.Upstream, m.route.Upstream) && !slices.Contains(p.LabelRules, rule.At) {
			p.LabelRules = append(p.LabelRules, rule.At)
		}
	}
	if !o.Facts.Upstream.None() {
		p.forbid("source-restrictions", o.Resource, "the source enforces masks or a row filter of its own, which would not move. "+
			"Write them into the policy, and then take them off at the source")
	}
	location := o.Table.Location
	_, onDisk := storage.LocalPath(location)
	switch {
	case o.Table.MetadataLocation == "":
		p.forbid("cannot-register", o.Resource, "the source does not say where its metadata file is")
	case m.destination.IsLocal() && !slices.ContainsFunc(slices.Concat(to.LocalRoots, m.destination.Warehouse.Storage.Roots),
		func(root string) bool { return storage.Within(location, root) }):
		p.forbid("cannot-register", o.Resource, "a local catalog takes only files under storage.roots, and this lies at %s", location)
	case onDisk && m.source.IsLocal() && !m.destination.IsLocal():
		p.warn("managed-storage", o.Resource, "its files are on this machine, from where only a local catalog's tables can be masked")
	case from.ChoosesLocations && vendorManaged(location):
		p.warn("managed-storage", o.Resource, "the source's vendor manages its files at %s, and may delete them or keep others from writing", location)
	}
}

// vendorManaged recognises the folders of Unity's managed tables, S3 Tables, Snowflake's own storage and OneLake.
func vendorManaged(location string) bool {
	return slices.ContainsFunc([]string{"/__unitystorage/", "--table-s3", "://sfc-", "onelake."},
		func(mark string) bool { return strings.Contains(location+"/", mark) })
}

func hasLabels(c *model.Classified) bool {
	for _, marks := range c.Fields {
		if len(marks.Labels) > 0 {
			return true
		}
	}
	return len(c.Table.Labels) > 0
}

// planCase finds what the two catalogs' treatment of case would change.
func (m *Migration) planCase(ctx context.Context, p *Plan, source *state, from, to *model.Traits) error {
	siblings, err := m.service.NamesIn(ctx, m.source, model.ListNamespaces, m.namespace.Parent())
	if err != nil {
		return err
	}
	for _, name := range siblings {
		if name != m.route.Namespace && model.Fold(name) == model.Fold(m.route.Namespace) {
			p.forbid("case", m.namespace, "the source has a namespace %q, and a route matches in any case", name)
		}
	}
	if from.FoldsCase && !to.FoldsCase {
		p.warn("case", m.namespace, "the source ignores case and %s does not: queries and grants must then spell names as they are listed", m.route.Upstream)
	}
	if from.FoldsCase || !to.FoldsCase {
		return nil
	}
	names := slices.Clone(source.namespaces)
	for _, e := range source.entries {
		names = append(names, e.resource)
	}
	seen := map[string]model.Resource{}
	for _, r := range names {
		key := fmt.Sprint(r.Name == "", model.Fold(r.String()))
		if other, clash := seen[key]; clash {
			p.forbid("case", r, "%s ignores case, and cannot tell it from %s", m.route.Upstream, other)
		} else if name := r.InCatalog(); name != strings.ToLower(name) {
			p.warn("case", r, "%s ignores case, and may list it under another spelling", m.route.Upstream)
		}
		seen[key] = r
	}
	return nil
}

// planTaken finds what the destination already holds in the namespace, other than by this move.
func (m *Migration) planTaken(ctx context.Context, p *Plan, source *state) error {
	present, err := m.readDestination(ctx)
	if err != nil {
		return err
	}
	wanted := source.locations()
	for _, r := range present {
		switch location, moving := wanted[r.resource.String()]; {
		case moving && r.location == location || m.registered(r):
		case moving:
			p.forbid("name-taken", r.resource, "the upstream %s has another %s of that name, or a changed one", m.route.Upstream, r.kind)
		default:
			p.warn("name-taken", r.resource, "the upstream %s has this %s, which would come under the warehouse's grants", m.route.Upstream, r.kind)
		}
	}
	return nil
}

// A registration is an entry at the destination, and the metadata file that it points at.
type registration struct {
	entry
	location string
}

func (m *Migration) readDestination(ctx context.Context) ([]registration, error) {
	found, err := m.list(ctx, m.destination, m.namespace)
	if err != nil {
		return nil, err
	}
	present := make([]registration, len(found.entries))
	return present, m.each(ctx, "checking", found.entries, func(ctx context.Context, i int, e entry) error {
		present[i].entry = e
		result, err := m.service.LoadFrom(ctx, m.destination, e.kind, e.resource)
		if err == nil {
			present[i].location = result.Table.MetadataLocation
		} else if !model.AsError(err).Outage() {
			return nil // the name is taken all the same
		}
		return err
	})
}

// registered reports whether a move made this entry, and nobody has committed to it since.
func (m *Migration) registered(r registration) bool {
	return slices.Contains(m.registrations()[recordKey(r.resource)], r.location)
}

// registrations returns what is on record for this destination. What a move registered
// elsewhere does not count: on the way back, the same files are the old source's own entries.
func (m *Migration) registrations() map[string][]string {
	move := m.book.Find(m.namespace.Warehouse, m.route.Namespace)
	if move == nil || move.To != moves.DestinationOf(m.destination.Warehouse) {
		return nil
	}
	return move.Registered
}

// recordKey is folded because the destination may spell names its own way.
func recordKey(r model.Resource) string { return model.Fold(r.String()) }
