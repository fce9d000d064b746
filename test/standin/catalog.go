package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Catalog is one warehouse of a Server. Its exported methods change it behind the back of any
// client. They take dotted names such as "db.t", make the namespaces that they need, and panic on
// a mistake.
type Catalog struct {
	// Name is what a config request asks for, and Prefix what then stands in its URLs.
	Name, Prefix string

	server     *Server
	location   string
	namespaces map[string]*namespace
	// files are the metadata files written so far, by location. No real file is written.
	files  map[string]json.RawMessage
	purged []string
	plans  int

	config                         map[string]string
	credentials, readerCredentials map[string]string
}

type namespace struct {
	levels     []string
	properties map[string]string
	entries    map[string]*entry
}

// An entry is a table, view or function.
type entry struct {
	kind     kind
	name     string
	location string
	metadata json.RawMessage
	version  int
	// members are added to its load replies.
	members map[string]json.RawMessage
	tasks   json.RawMessage
}

// A Table is the stored state of a table or view.
type Table struct {
	MetadataLocation string
	Metadata         json.RawMessage
	UUID, Location   string
	Properties       map[string]string
	// Snapshots are the ids of all its snapshots.
	Snapshots []int64
}

// AddCatalog adds an empty catalog to the server.
func (s *Server) AddCatalog(name string) *Catalog {
	c := &Catalog{
		Name: name, Prefix: s.quirks.prefix(name), server: s, location: "s3://standin/" + hexHash(name)[:6],
		namespaces: map[string]*namespace{}, files: map[string]json.RawMessage{},
	}
	defer c.lock()()
	if len(s.catalogs) > 0 {
		c.files = s.catalogs[0].files // one storage, so that a table can be registered in another catalog
	}
	s.catalogs = append(s.catalogs, c)
	return c
}

// FindCatalog returns the catalog of that name, or nil.
func (s *Server) FindCatalog(name string) *Catalog {
	defer s.lock()()
	return s.findCatalog(name)
}

func (s *Server) findCatalog(name string) *Catalog {
	for _, c := range s.catalogs {
		if s.quirks.fold(c.Name) == s.quirks.fold(name) {
			return c
		}
	}
	return nil
}

func (c *Catalog) lock() (unlock func()) {
	c.server.mu.Lock()
	return c.server.mu.Unlock
}

// SetStorage says under which location new namespaces and tables go, and what the config of
// every load reply holds.
func (c *Catalog) SetStorage(location string, config map[string]string) {
	defer c.lock()()
	c.location, c.config = strings.TrimSuffix(location, "/"), config
}

// SetCredentials sets the FileIO properties that are vended to the gateway's identity and to the
// one that may only read. When they are vended depends on the flavour.
func (c *Catalog) SetCredentials(writer, reader map[string]string) {
	defer c.lock()()
	c.credentials, c.readerCredentials = writer, reader
}

// AddNamespace makes a namespace and those above it.
func (c *Catalog) AddNamespace(name string) {
	defer c.lock()()
	c.ensure(strings.Split(name, "."))
}

// AddTable creates an empty table. Each column is "name" for a string, or "name:type", and their
// field ids count from 1.
func (c *Catalog) AddTable(name string, properties map[string]string, columns ...string) {
	fields := make([]object, len(columns))
	for i, column := range columns {
		columnName, columnType, _ := strings.Cut(column, ":")
		fields[i] = object{"id": i + 1, "name": columnName, "type": cmp.Or(columnType, "string"), "required": false}
	}
	levels, last := splitName(name)
	body := mustJSON(object{"name": last, "properties": properties, "schema": object{"type": "struct", "schema-id": 0, "fields": fields}})
	defer c.lock()()
	c.ensure(levels)
	if _, p := c.createTable(&Request{Namespace: levels, Body: body}); p != nil {
		panic("standin: " + p.message)
	}
}

// SeedTable stores a table from the JSON of a load reply, replacing any of that name. Its metadata
// is served as given until a commit changes it. Other members, such as labels, read-restrictions,
// config and storage-credentials, are in every load reply.
func (c *Catalog) SeedTable(name, loadResult string) { c.seed(tables, name, loadResult) }

// SeedView is SeedTable for a view.
func (c *Catalog) SeedView(name, loadResult string) { c.seed(views, name, loadResult) }

// SeedFunction is SeedTable for a function.
func (c *Catalog) SeedFunction(name, loadResult string) { c.seed(functions, name, loadResult) }

func (c *Catalog) seed(k kind, name, loadResult string) {
	levels, last := splitName(name)
	e := &entry{kind: k, name: last}
	if err := json.Unmarshal([]byte(loadResult), &e.members); err != nil {
		panic("standin: " + err.Error())
	}
	defer c.lock()()
	e.metadata, e.location = e.members["metadata"], c.location+"/"+strings.Join(levels, "/")+"/"+last+"/metadata/00000.metadata.json"
	_ = json.Unmarshal(e.members["metadata-location"], &e.location) // it may be left out
	delete(e.members, "metadata")
	delete(e.members, "metadata-location")
	c.put(c.ensure(levels), e)
}

// SetMember puts a member such as labels or read-restrictions into the load replies of a table or
// view, without changing its ETag. Empty JSON takes the member out.
func (c *Catalog) SetMember(name, member, value string) {
	defer c.lock()()
	e := c.mustFind(name)
	e.members = maps.Clone(e.members)
	if e.members == nil {
		e.members = map[string]json.RawMessage{}
	}
	if e.members[member] = json.RawMessage(value); value == "" {
		delete(e.members, member)
	}
}

// SetScanTasks sets the JSON array of file-scan-tasks that planning a table gives.
func (c *Catalog) SetScanTasks(name, tasks string) {
	defer c.lock()()
	c.mustFind(name).tasks = json.RawMessage(tasks)
}

// Commit applies the JSON of a commit request to a table.
func (c *Catalog) Commit(name, request string) {
	levels, last := splitName(name)
	defer c.lock()()
	if _, p := c.updateTable(&Request{Namespace: levels, Name: last, Body: []byte(request)}); p != nil {
		panic("standin: " + p.message)
	}
}

// Table returns a table or view, and whether it exists.
func (c *Catalog) Table(name string) (Table, bool) {
	defer c.lock()()
	e := c.find(splitName(name))
	if e == nil {
		return Table{}, false
	}
	return e.describe(), true
}

// Purged returns the dotted names of the tables that were dropped with their files.
func (c *Catalog) Purged() []string {
	defer c.lock()()
	return slices.Clone(c.purged)
}

func (e *entry) describe() Table {
	var metadata struct {
		TableUUID  string `json:"table-uuid"`
		ViewUUID   string `json:"view-uuid"`
		Location   string
		Properties map[string]string
		Snapshots  []struct {
			ID int64 `json:"snapshot-id"`
		}
	}
	_ = json.Unmarshal(e.metadata, &metadata) // a test may have seeded anything
	t := Table{
		MetadataLocation: e.location, Metadata: e.metadata,
		UUID: metadata.TableUUID + metadata.ViewUUID, Location: metadata.Location, Properties: metadata.Properties,
	}
	for _, snapshot := range metadata.Snapshots {
		t.Snapshots = append(t.Snapshots, snapshot.ID)
	}
	return t
}

func (c *Catalog) key(levels ...string) string {
	return c.server.quirks.fold(strings.Join(levels, "\x00"))
}

// stored returns a name as the catalog keeps it.
func (c *Catalog) stored(name string) string {
	if c.server.quirks.storesFolded {
		return c.server.quirks.fold(name)
	}
	return name
}

func (c *Catalog) ensure(levels []string) *namespace {
	if len(levels) > 1 {
		c.ensure(levels[:len(levels)-1])
	}
	ns := c.namespaces[c.key(levels...)]
	if ns == nil {
		ns = &namespace{entries: map[string]*entry{}}
		for _, level := range levels {
			ns.levels = append(ns.levels, c.stored(level))
		}
		ns.properties = map[string]string{"location": c.location + "/" + strings.Join(ns.levels, "/")}
		c.namespaces[c.key(levels...)] = ns
	}
	return ns
}

func (c *Catalog) put(ns *namespace, e *entry) {
	e.name = c.stored(e.name)
	ns.entries[c.key(e.name)], c.files[e.location] = e, e.metadata
}

func (c *Catalog) find(levels []string, name string) *entry {
	if ns := c.namespaces[c.key(levels...)]; ns != nil {
		return ns.entries[c.key(name)]
	}
	return nil
}

func (c *Catalog) mustFind(name string) *entry {
	e := c.find(splitName(name))
	if e == nil {
		panic("standin: there is no " + name)
	}
	return e
}

func splitName(name string) (namespace []string, last string) {
	levels := strings.Split(name, ".")
	return levels[:len(levels)-1], levels[len(levels)-1]
}

func dotted(levels []string, name string) string { return strings.Join(levels, ".") + "." + name }

func mustJSON(value any) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprint("standin: ", err))
	}
	return text
}
