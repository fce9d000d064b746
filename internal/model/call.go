package model

import "net/url"

// A Call is one operation on one catalog, in decoded names. Nothing of the client's
// request reaches an upstream unless it is here.
type Call struct {
	Op Operation
	// Namespace is the path's namespace, or the parent for ListNamespaces.
	Namespace []string
	// Name is the path's table, view or function.
	Name   string
	PlanID string
	// Query holds only pageToken, pageSize, snapshots, purgeRequested and planId. A list
	// without pageToken is answered completely; an empty one asks for the first page.
	Query url.Values
	// Body is JSON that has been checked to have one reading.
	Body           []byte
	IfNoneMatch    string
	IdempotencyKey string
	// Vend asks the upstream for storage credentials.
	Vend bool
	// Sign asks for the settings of the upstream's remote signer instead. Vend is set with it.
	Sign bool
	// AsReader sends the call under the upstream's read_auth identity.
	AsReader bool
}

// A Reply is a catalog's successful answer. Every failure is an *Error instead.
type Reply struct {
	// Body is valid JSON of the operation's reply type, or empty where it has none.
	Body []byte
	ETag string
	// NotModified answers a call that had IfNoneMatch.
	NotModified bool
}

// Traits are what the gateway must know of a catalog to stand in front of it.
type Traits struct {
	// Operations are those that really work, emulated ones included.
	Operations map[Operation]bool
	// Defaults are the catalog's client settings that are safe to pass on.
	Defaults map[string]string
	// IdempotencyLifetime is an ISO-8601 duration if Idempotency-Key is honoured.
	IdempotencyLifetime string
	// FoldsCase is set if names that differ in case are the same object.
	FoldsCase bool
	// ChoosesLocations is set if the gateway must leave a new table's location to the
	// catalog, which then keeps tables apart by itself.
	ChoosesLocations bool
	// LocalRoots are the only folders on this machine from which the gateway may read
	// the catalog's files. Only a local catalog has any.
	LocalRoots []string
}
