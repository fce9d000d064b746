package model

import "net/http"

// An Operation is one call of the Iceberg REST protocol, by its operationId.
type Operation string

// The operations of the protocol.
const (
	GetConfig             Operation = "getConfig"
	GetToken              Operation = "getToken"
	ListNamespaces        Operation = "listNamespaces"
	CreateNamespace       Operation = "createNamespace"
	LoadNamespaceMetadata Operation = "loadNamespaceMetadata"
	NamespaceExists       Operation = "namespaceExists"
	DropNamespace         Operation = "dropNamespace"
	UpdateProperties      Operation = "updateProperties"
	ListTables            Operation = "listTables"
	CreateTable           Operation = "createTable"
	ListFunctions         Operation = "listFunctions"
	LoadFunction          Operation = "loadFunction"
	PlanTableScan         Operation = "planTableScan"
	FetchPlanningResult   Operation = "fetchPlanningResult"
	CancelPlanning        Operation = "cancelPlanning"
	FetchScanTasks        Operation = "fetchScanTasks"
	RegisterTable         Operation = "registerTable"
	LoadTable             Operation = "loadTable"
	UpdateTable           Operation = "updateTable"
	DropTable             Operation = "dropTable"
	TableExists           Operation = "tableExists"
	UnregisterTable       Operation = "unregisterTable"
	LoadCredentials       Operation = "loadCredentials"
	SignRequest           Operation = "signRequest"
	RenameTable           Operation = "renameTable"
	ReportMetrics         Operation = "reportMetrics"
	CommitTransaction     Operation = "commitTransaction"
	ListViews             Operation = "listViews"
	CreateView            Operation = "createView"
	LoadView              Operation = "loadView"
	ReplaceView           Operation = "replaceView"
	DropView              Operation = "dropView"
	ViewExists            Operation = "viewExists"
	RenameView            Operation = "renameView"
	RegisterView          Operation = "registerView"
)

// Route returns the operation's method and path template.
func (op Operation) Route() (method, path string) {
	const (
		namespace = "/v1/{prefix}/namespaces/{namespace}"
		table     = namespace + "/tables/{table}"
	)
	switch op {
	case GetConfig:
		return http.MethodGet, "/v1/config"
	case GetToken:
		return http.MethodPost, "/v1/oauth/tokens"
	case ListNamespaces:
		return http.MethodGet, "/v1/{prefix}/namespaces"
	case CreateNamespace:
		return http.MethodPost, "/v1/{prefix}/namespaces"
	case LoadNamespaceMetadata:
		return http.MethodGet, namespace
	case NamespaceExists:
		return http.MethodHead, namespace
	case DropNamespace:
		return http.MethodDelete, namespace
	case UpdateProperties:
		return http.MethodPost, namespace + "/properties"
	case ListTables:
		return http.MethodGet, namespace + "/tables"
	case CreateTable:
		return http.MethodPost, namespace + "/tables"
	case ListFunctions:
		return http.MethodGet, namespace + "/functions"
	case LoadFunction:
		return http.MethodGet, namespace + "/functions/{function}"
	case PlanTableScan:
		return http.MethodPost, table + "/plan"
	case FetchPlanningResult:
		return http.MethodGet, table + "/plan/{plan-id}"
	case CancelPlanning:
		return http.MethodDelete, table + "/plan/{plan-id}"
	case FetchScanTasks:
		return http.MethodPost, table + "/tasks"
	case RegisterTable:
		return http.MethodPost, namespace + "/register"
	case LoadTable:
		return http.MethodGet, table
	case UpdateTable:
		return http.MethodPost, table
	case DropTable:
		return http.MethodDelete, table
	case TableExists:
		return http.MethodHead, table
	case UnregisterTable:
		return http.MethodPost, table + "/unregister"
	case LoadCredentials:
		return http.MethodGet, table + "/credentials"
	case SignRequest:
		return http.MethodPost, table + "/sign"
	case RenameTable:
		return http.MethodPost, "/v1/{prefix}/tables/rename"
	case ReportMetrics:
		return http.MethodPost, table + "/metrics"
	case CommitTransaction:
		return http.MethodPost, "/v1/{prefix}/transactions/commit"
	case ListViews:
		return http.MethodGet, namespace + "/views"
	case CreateView:
		return http.MethodPost, namespace + "/views"
	case LoadView:
		return http.MethodGet, namespace + "/views/{view}"
	case ReplaceView:
		return http.MethodPost, namespace + "/views/{view}"
	case DropView:
		return http.MethodDelete, namespace + "/views/{view}"
	case ViewExists:
		return http.MethodHead, namespace + "/views/{view}"
	case RenameView:
		return http.MethodPost, "/v1/{prefix}/views/rename"
	case RegisterView:
		return http.MethodPost, namespace + "/register-view"
	}
	return "", ""
}

// Endpoint returns the operation as a config reply lists it.
func (op Operation) Endpoint() string {
	method, path := op.Route()
	return method + " " + path
}

// Operations returns every operation of the protocol.
func Operations() []Operation {
	return []Operation{
		GetConfig, GetToken, ListNamespaces, CreateNamespace, LoadNamespaceMetadata, NamespaceExists,
		DropNamespace, UpdateProperties, ListTables, CreateTable, ListFunctions, LoadFunction,
		PlanTableScan, FetchPlanningResult, CancelPlanning, FetchScanTasks, RegisterTable, LoadTable,
		UpdateTable, DropTable, TableExists, UnregisterTable, LoadCredentials, SignRequest,
		RenameTable, ReportMetrics, CommitTransaction, ListViews, CreateView, LoadView,
		ReplaceView, DropView, ViewExists, RenameView, RegisterView,
	}
}
