package model

// A Caller is who a request comes from, as the current configuration sees them.
// It is shared between requests and must not be changed.
type Caller struct {
	// Subject is client:ID or user:NAME.
	Subject string
	// Groups are bare names, without "group:".
	Groups []string
	// GroupsUnknown marks a user whose groups nobody stated. Such a user holds no
	// group's grants or exemptions, and is bound by every rule aimed at a group.
	GroupsUnknown bool
	Attributes    map[string][]string
	// AttributesUnknown marks a caller made up for a report, who stands for people whose
	// tokens may carry any attributes. No request comes from one.
	AttributesUnknown bool
	// Engine names the configured engine whose own credential made the request.
	Engine string
	// Enforces is set when that engine is trusted to apply read-restrictions.
	Enforces bool
	// Ticket is what the authenticator needs to find this caller again under a later
	// configuration. It proves nothing by itself, so seal it before it leaves the process.
	Ticket string
}

// A Privilege is something that a grant allows.
type Privilege string

// The privileges. Write includes Read, and every one includes List.
const (
	List   Privilege = "list"
	Read   Privilege = "read"
	Write  Privilege = "write"
	Create Privilege = "create"
	Drop   Privilege = "drop"
	Manage Privilege = "manage"
)
