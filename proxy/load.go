package proxy

import (
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"net/http"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/rawjson"
)

// load answers with a table or a view, in the form that the policy gives this caller.
func load(x *exchange) (*reply, error) {
	snapshots := strings.ToLower(x.query.Get("snapshots"))
	if snapshots != "" && snapshots != "all" && snapshots != "refs" {
		return nil, model.BadRequest("snapshots must be all or refs")
	}
	grant, err := x.authorize()
	if err != nil {
		return nil, x.settleProbe(err)
	}
	answer, err := x.deliver(grant, snapshots == "refs" && x.route.kind == model.KindTable)
	if err != nil {
		return nil, err
	}
	if x.route.op == model.LoadTable && matchesETag(x.request.Header.Get("If-None-Match"), answer.header["ETag"]) {
		return &reply{status: http.StatusNotModified, header: answer.header}, nil
	}
	return answer, nil
}

func exists(x *exchange) (*reply, error) {
	if _, err := x.authorize(); err != nil {
		return nil, x.settleProbe(err)
	}
	return noContent(), nil
}

// settleProbe turns whatever a catalog makes of a name such as db.t.snapshots into "no such
// table": Spark falls back to db.t on nothing else. An outage stays one unless db.t loads.
func (x *exchange) settleProbe(err error) error {
	status := model.StatusOf(err)
	if !isProbe(x.resource) || status == http.StatusForbidden || status == http.StatusNotFound {
		return err
	}
	if model.AsError(err).Outage() {
		last := len(x.resource.Namespace) - 1
		table := model.Resource{Warehouse: x.resource.Warehouse, Namespace: x.resource.Namespace[:last], Name: x.resource.Namespace[last]}
		if _, tableErr := x.access.Describe(x.ctx, model.KindTable, table); tableErr != nil {
			return err
		}
	}
	return model.NoSuch(x.route.kind, x.resource).Because(err)
}

// A loadResult is a load reply before it is encoded.
type loadResult struct {
	members rawjson.Object
	config  map[string]string
	storage *model.StorageAccess
	// tail is the metadata, and the brace that closes the reply.
	tail *rawjson.Tail
}

// deliver builds the load reply for a grant to read.
func (x *exchange) deliver(grant *access.Grant, refsOnly bool) (*reply, error) {
	var result *loadResult
	var err error
	if grant.Decision.Delivery == model.DeliverMasked {
		result, err = x.maskedTable(grant)
	} else {
		result, err = x.realTable(grant, refsOnly)
	}
	if err != nil {
		return nil, err
	}
	x.delivers(grant)
	if result.storage != nil {
		x.record.Credential = result.storage.Scope
	}
	if labels := grant.Labels(); labels != nil {
		result.members = append(result.members, rawjson.Member{Name: "labels", Value: labels})
	}
	answer := result.encode()
	return answer.set("ETag", entityTag(grant, refsOnly, answer.body)), nil
}

func (x *exchange) realTable(grant *access.Grant, refsOnly bool) (*loadResult, error) {
	result, err := plainResult(grant.Result, refsOnly)
	if err != nil {
		return nil, err
	}
	if grant.Decision.Delivery == model.DeliverRestrictions {
		restrictions, err := policy.MarshalReadRestrictions(grant.Decision.Restrictions)
		if err != nil {
			return nil, err
		}
		result.members = append(result.members, rawjson.Member{Name: "read-restrictions", Value: restrictions})
	}
	result.storage, err = x.storageAccess(grant, false, nil)
	return result, err
}

// plainResult is an upstream's table with no means to reach its files.
func plainResult(upstream *access.Result, refsOnly bool) (*loadResult, error) {
	tail, err := upstream.Tail(refsOnly)
	members := append(make(rawjson.Object, 0, len(upstream.Members)+4), upstream.Members...)
	return &loadResult{members: members, config: upstream.Table.Config, tail: tail}, err
}

// maskedTable takes nothing from the upstream's reply but what package masked allows.
func (x *exchange) maskedTable(grant *access.Grant) (*loadResult, error) {
	table, err := x.server.masked.Load(x.ctx, x.access, grant, masked.Address{PublicURL: x.publicURL(), TableURL: x.tableURL()})
	if err != nil {
		return nil, err
	}
	return &loadResult{
		members: rawjson.Object{{Name: "metadata-location", Value: rawjson.Of(table.MetadataLocation)}},
		storage: table.Access, tail: table.Tail,
	}, nil
}

func (l *loadResult) encode() *reply {
	members, config := l.members, l.config
	if l.storage != nil {
		config = map[string]string{}
		maps.Copy(config, l.config)
		maps.Copy(config, l.storage.Config)
		if len(l.storage.Credentials) > 0 {
			members = append(members, rawjson.Member{Name: "storage-credentials", Value: rawjson.Of(l.storage.Credentials)})
		}
		if len(l.storage.RemoteSigning) > 0 {
			members = append(members, rawjson.Member{Name: "remote-signing-config", Value: l.storage.RemoteSigning})
		}
	}
	if len(config) > 0 {
		members = append(members, rawjson.Member{Name: "config", Value: rawjson.Of(config)})
	}
	members = append(members, rawjson.Member{Name: "metadata"}) // its value is the tail
	return &reply{status: http.StatusOK, body: members.AppendMembers(append(make([]byte, 0, 512), '{')), tail: l.tail}
}

// entityTag covers everything in a load reply. head holds its restrictions and credentials,
// so a client is told "not modified" only if it would be given the very same keys again.
func entityTag(grant *access.Grant, refsOnly bool, head []byte) string {
	hash := sha256.New()
	hash.Write([]byte(grant.Digest()))
	hash.Write(head)
	if refsOnly {
		hash.Write([]byte("refs"))
	}
	var sum [sha256.Size]byte
	return `"` + base64.RawURLEncoding.EncodeToString(hash.Sum(sum[:0])[:18]) + `"`
}

func matchesETag(ifNoneMatch, tag string) bool {
	for offered := range strings.SplitSeq(ifNoneMatch, ",") {
		if strings.TrimPrefix(strings.TrimSpace(offered), "W/") == tag {
			return true
		}
	}
	return false
}

func loadFunction(x *exchange) (*reply, error) {
	body, err := x.access.Document(x.ctx, model.LoadFunction, x.resource)
	return jsonReply(body), err
}

// reportMetrics passes on an engine's report, unless it is of a table that the upstream has never seen.
func reportMetrics(x *exchange) (*reply, error) {
	body, err := x.readBody(&struct{}{})
	if err != nil {
		return nil, err
	}
	grant, err := x.authorize()
	if err == nil && grant.Decision.Delivery != model.DeliverMasked {
		_, err = x.target.Catalog.Do(x.ctx, x.call(body))
	}
	return noContent(), err
}
