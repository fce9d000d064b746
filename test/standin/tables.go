package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

func (c *Catalog) createTable(r *Request) (object, *problem) {
	create := struct {
		Name, Location string
		Schema         *iceberg.Schema
		Spec           *iceberg.UnboundPartitionSpec `json:"partition-spec"`
		Order          *table.SortOrder              `json:"write-order"`
		Staged         bool                          `json:"stage-create"`
		Properties     iceberg.Properties
	}{}
	if p := r.decode(&create); p != nil {
		return nil, p
	}
	if create.Schema == nil {
		return nil, badRequest("A table needs a schema")
	}
	ns, p := c.vacancy(r.Namespace, create.Name)
	if p != nil && p.status == http.StatusConflict && c.server.quirks.recreates {
		ns, p = c.namespace(r.Namespace)
	}
	if p != nil {
		return nil, p
	}
	spec := iceberg.UnpartitionedSpec
	if create.Spec != nil {
		spec = &create.Spec.PartitionSpec
	}
	location := cmp.Or(create.Location, ns.properties["location"]+"/"+create.Name)
	metadata, err := table.NewMetadata(create.Schema, spec, *cmp.Or(create.Order, &table.UnsortedSortOrder), location, create.Properties)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	e := entry{kind: tables, name: create.Name}.next(metadata)
	if create.Staged {
		e.location = ""
	} else {
		c.put(ns, e)
	}
	return c.loadResult(r, e), nil
}

type commit struct {
	Identifier   identifier
	Requirements table.Requirements
	Updates      json.RawMessage
}

func (c *Catalog) updateTable(r *Request) (object, *problem) {
	var change commit
	if p := r.decode(&change); p != nil {
		return nil, p
	}
	change.Identifier = identifier{r.Namespace, r.Name}
	e, p := c.prepare(change)
	if p != nil {
		return nil, p
	}
	c.put(c.ensure(r.Namespace), e)
	return e.commitResult(), nil
}

func (c *Catalog) commitTransaction(r *Request) (object, *problem) {
	var transaction struct {
		Changes []commit `json:"table-changes"`
	}
	if p := r.decode(&transaction); p != nil {
		return nil, p
	}
	prepared := make([]*entry, len(transaction.Changes))
	for i, change := range transaction.Changes {
		var p *problem
		if prepared[i], p = c.prepare(change); p != nil {
			return nil, p
		}
	}
	for i, e := range prepared {
		c.put(c.ensure(transaction.Changes[i].Identifier.Namespace), e)
	}
	return nil, nil
}

// prepare checks a commit, and returns the table as it would then be.
func (c *Catalog) prepare(change commit) (*entry, *problem) {
	id := change.Identifier
	var updates table.Updates
	if err := json.Unmarshal(change.Updates, &updates); err != nil {
		return nil, badRequest("Malformed updates: %v", err)
	}
	creates := slices.ContainsFunc(change.Requirements, func(r table.Requirement) bool { return r.GetType() == "assert-create" })

	var base table.Metadata
	var builder *table.MetadataBuilder
	var err error
	e, p := tables.find(c, id.Namespace, id.Name)
	switch {
	case p == nil:
		if base, err = table.ParseMetadataBytes(e.metadata); err == nil {
			builder, err = table.MetadataBuilderFromBase(base, e.location)
		}
	case creates:
		if _, p := c.vacancy(id.Namespace, id.Name); p != nil {
			return nil, p
		}
		e = &entry{kind: tables, name: id.Name}
		builder, err = table.NewMetadataBuilder(formatVersionIn(change.Updates))
	default:
		return nil, p
	}
	if err != nil {
		return nil, &problem{http.StatusInternalServerError, "RuntimeException", err.Error()}
	}
	for _, requirement := range change.Requirements {
		if err := requirement.Validate(base); err != nil {
			return nil, &problem{http.StatusConflict, "CommitFailedException", err.Error()}
		}
	}
	for _, update := range updates {
		if err := update.Apply(builder); err != nil {
			return nil, badRequest("%v", err)
		}
	}
	metadata, err := builder.Build()
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return e.next(metadata), nil
}

func formatVersionIn(updates json.RawMessage) int {
	var all []struct {
		Version int `json:"format-version"`
	}
	_ = json.Unmarshal(updates, &all) // they have been parsed before
	for _, update := range all {
		if update.Version > 0 {
			return update.Version
		}
	}
	return table.DefaultFormatVersion
}

func (c *Catalog) loadCredentials(r *Request) (object, *problem) {
	e, p := tables.find(c, r.Namespace, r.Name)
	if p != nil {
		return nil, p
	}
	credentials := []object{}
	if vended := c.vended(r); vended != nil {
		credentials = append(credentials, object{"prefix": e.describe().Location, "config": vended})
	}
	return object{"storage-credentials": credentials}, nil
}

func (c *Catalog) reportMetrics(r *Request) (object, *problem) {
	_, p := tables.find(c, r.Namespace, r.Name)
	return nil, p
}

// plan serves the four calls of planning. A plan is complete at once, and has one further task.
func (c *Catalog) plan(r *Request) (object, *problem) {
	e, p := tables.find(c, r.Namespace, r.Name)
	if p != nil {
		return nil, p
	}
	if r.is("fetchScanTasks") {
		if r.member("plan-task") != `"rest"` {
			return nil, &problem{http.StatusNotFound, "NoSuchPlanTaskException", "No such plan task"}
		}
		return object{"file-scan-tasks": []any{}}, nil
	}
	reply := object{"status": "completed", "file-scan-tasks": []any{}, "plan-tasks": []string{"rest"}}
	if e.tasks != nil {
		reply["file-scan-tasks"] = e.tasks
	}
	if vended := c.vended(r); vended != nil && c.server.quirks.vends(r.Header.Get(delegationHeader)) {
		reply["storage-credentials"] = []object{{"prefix": e.describe().Location, "config": vended}}
	}
	if r.is("planTableScan") {
		c.plans++
		reply["plan-id"] = fmt.Sprint("plan-", c.plans)
		return reply, nil
	}
	if n, _ := strconv.Atoi(strings.TrimPrefix(r.planID, "plan-")); n < 1 || n > c.plans {
		return nil, &problem{http.StatusNotFound, "NoSuchPlanIdException", "No such plan: " + r.planID}
	}
	if r.is("cancelPlanning") {
		return nil, nil
	}
	return reply, nil
}
