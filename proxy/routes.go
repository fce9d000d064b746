package proxy

import (
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// A route is one operation of the protocol, and all that the pipeline knows of it.
type route struct {
	op model.Operation
	// privilege is what the caller needs on the resource that the operation concerns.
	privilege model.Privilege
	// handlerDecides is set where the body or the catalog's state says which privilege is
	// needed on what. The pipeline then asks only that the caller may see the path.
	handlerDecides bool
	kind           model.Kind
	// effect is what a forwarded call invalidates.
	effect access.Effect
	// commits marks the operations whose failure makes engines delete files.
	commits bool
	// served says whether the operation works in a warehouse. Nil means: if its catalog has it.
	served func(*access.Target, *model.Traits) bool
	handle func(*exchange) (*reply, error)
}

// routes returns the route table. Routing, `endpoints`, the audit and the manual's table
// all come from it. The router tries the rows in order, so the busiest are first.
func routes() []route {
	const (
		table, view, function = model.KindTable, model.KindView, model.KindFunction
		content, names        = access.ChangesContent, access.ChangesNames
	)
	return []route{
		{op: model.LoadTable, privilege: model.Read, kind: table, handle: load},
		{op: model.TableExists, privilege: model.List, kind: table, handle: exists},
		{op: model.UpdateTable, privilege: model.Write, handlerDecides: true, kind: table, effect: content, commits: true, handle: commit},
		{op: model.ListTables, privilege: model.List, kind: table, handle: list},
		{op: model.CreateTable, privilege: model.Create, handlerDecides: true, kind: table, effect: names, handle: create},
		{op: model.DropTable, privilege: model.Drop, kind: table, effect: names, handle: drop},
		{op: model.RenameTable, privilege: model.Drop, handlerDecides: true, kind: table, effect: names, handle: rename},
		{op: model.RegisterTable, privilege: model.Manage, handlerDecides: true, kind: table, effect: names, handle: register},
		{op: model.UnregisterTable, privilege: model.Manage, kind: table, effect: names, handle: unregister},
		{op: model.CommitTransaction, privilege: model.Write, handlerDecides: true, kind: table, effect: content, commits: true, handle: commitTransaction},
		{op: model.ReportMetrics, privilege: model.Read, kind: table, handle: reportMetrics},

		{op: model.LoadCredentials, privilege: model.Read, handlerDecides: true, kind: table, served: always, handle: loadCredentials},
		{op: model.SignRequest, privilege: model.Read, handlerDecides: true, kind: table, served: maySign, handle: signRequest},

		{op: model.PlanTableScan, privilege: model.Read, kind: table, served: always, handle: planScan},
		{op: model.FetchPlanningResult, privilege: model.Read, kind: table, served: always, handle: fetchPlan},
		{op: model.CancelPlanning, privilege: model.Read, kind: table, served: always, handle: cancelPlan},
		{op: model.FetchScanTasks, privilege: model.Read, kind: table, served: always, handle: fetchScanTasks},

		{op: model.LoadView, privilege: model.Read, kind: view, handle: load},
		{op: model.ViewExists, privilege: model.List, kind: view, handle: exists},
		{op: model.ReplaceView, privilege: model.Write, kind: view, effect: content, commits: true, handle: commit},
		{op: model.ListViews, privilege: model.List, kind: view, handle: list},
		{op: model.CreateView, privilege: model.Create, handlerDecides: true, kind: view, effect: names, handle: create},
		{op: model.DropView, privilege: model.Drop, kind: view, effect: names, handle: drop},
		{op: model.RenameView, privilege: model.Drop, handlerDecides: true, kind: view, effect: names, handle: rename},
		{op: model.RegisterView, privilege: model.Manage, handlerDecides: true, kind: view, effect: names, handle: register},

		{op: model.ListFunctions, privilege: model.List, kind: function, handle: list},
		{op: model.LoadFunction, privilege: model.Read, kind: function, handle: loadFunction},

		{op: model.ListNamespaces, privilege: model.List, handle: list},
		{op: model.LoadNamespaceMetadata, privilege: model.List, handle: loadNamespace},
		{op: model.NamespaceExists, privilege: model.List, handle: namespaceExists},
		{op: model.CreateNamespace, privilege: model.Create, handlerDecides: true, effect: names, handle: createNamespace},
		{op: model.UpdateProperties, privilege: model.Write, effect: content, handle: updateNamespace},
		{op: model.DropNamespace, privilege: model.Drop, effect: names, handle: dropNamespace},

		{op: model.GetConfig, privilege: model.List, served: always, handle: getConfig},
		{op: model.GetToken, handle: getToken},
	}
}

func always(*access.Target, *model.Traits) bool { return true }

// changes reports whether the operation alters the catalog.
func (rt *route) changes() bool { return rt.effect != access.ChangesNothing }

func (rt *route) worksIn(target *access.Target, traits *model.Traits) bool {
	if rt.served != nil {
		return rt.served(target, traits)
	}
	return traits.Operations[rt.op]
}
