package rest

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

var isoDuration = regexp.MustCompile(`^P[0-9.YMWDTHS]{2,30}$`)

// configReply is the body of GET /v1/config.
type configReply struct {
	Defaults            settings `json:"defaults"`
	Overrides           settings `json:"overrides"`
	Endpoints           []string `json:"endpoints"`
	IdempotencyLifetime string   `json:"idempotency-key-lifetime"`
}

// settings are a map of strings, from servers that also put numbers and booleans in it.
type settings map[string]string

func (s *settings) UnmarshalJSON(text []byte) error {
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(text, &raw); err != nil {
		return err
	}
	*s = make(settings, len(raw))
	for key, value := range raw {
		var plain string
		if json.Unmarshal(value, &plain) != nil {
			plain = string(value)
		}
		(*s)[key] = plain
	}
	return nil
}

func (r *configReply) get(key string) string { return cmp.Or(r.Overrides[key], r.Defaults[key]) }

// A layout is what a catalog's config reply told the gateway. It never changes.
type layout struct {
	// root is the escaped path that stands for /v1/{prefix}.
	root      string
	separator separator
	dialect   dialect
	traits    *model.Traits
	// declaresTransactions is set if the server itself listed them, and they work.
	declaresTransactions bool
}

// discover returns the catalog's layout. Concurrent first calls share one request, and a failure
// is not remembered.
func (c *Catalog) discover(ctx context.Context) (*layout, *model.Error) {
	if l := c.layout.Load(); l != nil {
		return l, nil
	}
	select {
	case result := <-c.discovery.DoChan("", func() (any, error) { return nil, c.fetchLayout(context.WithoutCancel(ctx)) }):
		if result.Err != nil {
			return nil, model.AsError(result.Err)
		}
		return c.layout.Load(), nil
	case <-ctx.Done():
		return nil, c.server.outage(&outcome{err: ctx.Err()})
	}
}

func (c *Catalog) fetchLayout(ctx context.Context) error {
	if c.layout.Load() != nil {
		return nil
	}
	s, query := c.server, ""
	if c.name != "" {
		query = "warehouse=" + escape(c.name)
	}
	o := s.guarded(ctx, &request{
		operation: string(model.GetConfig), method: http.MethodGet, url: at(c.base, c.base.EscapedPath()+"/v1/config", query),
		header: c.header(), login: s.writer, service: c.service,
	})
	if o.status != http.StatusOK {
		failure := s.failure(&model.Call{Op: model.GetConfig}, o)
		if failure.Outage() || failure.Status == http.StatusNotFound {
			return failure
		}
		return s.badGateway("refused to open the catalog: %s", failure.Message) // no fault of the client's
	}
	var reply configReply
	if json.Unmarshal(o.body, &reply) != nil || reply.Defaults == nil && reply.Overrides == nil {
		return s.badGateway("did not answer /v1/config as an Iceberg REST catalog does")
	}
	l, err := c.newLayout(&reply)
	if err != nil {
		return err
	}
	c.layout.Store(l)
	return nil
}

func (c *Catalog) newLayout(reply *configReply) (*layout, error) {
	s, name := c.server, c.recognise(reply)
	l := &layout{dialect: c.dialectOf(name, reply)}
	prefix := strings.Trim(cmp.Or(c.prefix, reply.get("prefix")), "/")
	if prefix == "" && c.fromWildcard { // every name would lead to the same tables, each under another policy
		return nil, s.badGateway("names no prefix for its catalogs, so a wildcard cannot tell them apart")
	}
	var err error
	if l.root, err = splice(strings.TrimSuffix(c.basePath(name, reply)+"/v1/"+prefix, "/")); err != nil {
		return nil, s.badGateway("named a prefix that %v", err)
	}
	if l.separator, err = parseSeparator(reply.get("namespace-separator")); err != nil {
		return nil, s.badGateway("named a namespace-separator that %v", err)
	}
	l.traits = &model.Traits{
		Operations: operations(reply.Endpoints, l.dialect), Defaults: clientDefaults(reply),
		FoldsCase: l.dialect.foldsCase, ChoosesLocations: l.dialect.choosesLocations,
	}
	if isoDuration.MatchString(reply.IdempotencyLifetime) {
		l.traits.IdempotencyLifetime = reply.IdempotencyLifetime
	}
	l.declaresTransactions = len(reply.Endpoints) > 0 && l.traits.Operations[model.CommitTransaction]
	return l, nil
}

// basePath applies overrides.uri as far as is safe. The gateway's login goes only to the host
// that the operator named, so a reply can move calls to another path, but never to another server.
func (c *Catalog) basePath(dialect string, reply *configReply) string {
	configured := c.base.EscapedPath()
	moved, err := parseBase(reply.Overrides["uri"])
	if err != nil {
		return configured
	}
	// Nessie serves config under /iceberg/<ref> and the rest under /iceberg, by whatever name it knows itself.
	if sameOrigin(moved, c.base) || dialect == "nessie" && strings.HasPrefix(configured, moved.EscapedPath()+"/") {
		return moved.EscapedPath()
	}
	return configured
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }

// operations returns what works on a catalog that declares these endpoints. Transactions are
// listed only where they can span tables, so that engines do not build one that must be refused.
func operations(endpoints []string, d dialect) map[model.Operation]bool {
	works := map[model.Operation]bool{}
	assumed := []model.Operation{
		model.ListNamespaces, model.CreateNamespace, model.LoadNamespaceMetadata, model.DropNamespace, model.UpdateProperties,
		model.ListTables, model.CreateTable, model.LoadTable, model.UpdateTable, model.DropTable, model.RegisterTable,
		model.ReportMetrics, model.RenameTable, model.CommitTransaction,
	}
	for _, op := range model.Operations() {
		declared := slices.Contains(endpoints, op.Endpoint()) || len(endpoints) == 0 && slices.Contains(assumed, op)
		if (declared || slices.Contains(d.serves, op)) && !slices.Contains(d.lacks, op) && (!d.readOnly || !Changes(op)) {
			works[op] = true
		}
	}
	for _, op := range []model.Operation{model.NamespaceExists, model.TableExists, model.ViewExists} {
		delete(works, op)
		if works[loadFor(op)] {
			works[op] = true
		}
	}
	for _, op := range []model.Operation{model.GetConfig, model.GetToken, model.SignRequest} { // the gateway's own
		delete(works, op)
	}
	return works
}

// clientDefaults picks the settings that tune a client. The rest may lead to the upstream.
func clientDefaults(reply *configReply) map[string]string {
	defaults := map[string]string{}
	for _, key := range []string{
		"snapshot-loading-mode", "rest-page-size", "rest-metrics-reporting-enabled", "s3.delete-enabled",
		"write.object-storage.enabled", "write.object-storage.partitioned-paths", "table-default.format-version",
	} {
		if value := reply.get(key); value != "" {
			defaults[key] = value
		}
	}
	return defaults
}
