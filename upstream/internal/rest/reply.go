package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"hash/maphash"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bergway/bergway/internal/model"
)

func (o *outcome) succeeded() bool {
	return o.status == http.StatusOK || o.status == http.StatusCreated || o.status == http.StatusNoContent
}

// reply checks that a success has the body of the operation's reply. Glue answers 200 with an
// error for what it does not serve, and a proxy may answer 200 with its login page.
func (s *Server) reply(call *model.Call, o *outcome) (*model.Reply, *model.Error) {
	body, err := o.body, error(nil)
	if call.Op == model.LoadTable {
		err = s.checked.checkTable(body)
	} else {
		body, err = checkReply(call, body)
	}
	if err == nil {
		return &model.Reply{Body: body, ETag: o.header.Get("Etag")}, nil
	}
	if o.complaint = readComplaint(o.header, o.body); o.complaint.ofCatalog {
		return nil, s.badGateway("%s", s.detail(o))
	}
	return nil, s.badGateway("answered %d, but not with a reply to %s", o.status, call.Op).Because(err)
}

// checkReply returns the body as the protocol has it.
func checkReply(call *model.Call, body []byte) ([]byte, error) {
	switch call.Op {
	case model.CreateTable, model.LoadFunction:
		return body, checkMetadata(body, false)
	case model.UpdateTable, model.RegisterTable, model.UnregisterTable, model.CreateView, model.LoadView, model.ReplaceView, model.RegisterView:
		return body, checkMetadata(body, true)
	case model.CreateNamespace, model.LoadNamespaceMetadata:
		return checkNamespace(body)
	case model.UpdateProperties:
		return checkPropertyUpdate(body)
	case model.PlanTableScan, model.FetchPlanningResult:
		var plan struct{ Status string }
		if json.Unmarshal(body, &plan) != nil || !slices.Contains([]string{"completed", "submitted", "cancelled", "failed"}, plan.Status) {
			return nil, errors.New("the plan has no status")
		}
		return body, nil
	case model.LoadCredentials:
		var reply model.StorageAccess
		if json.Unmarshal(body, &reply) != nil || reply.Credentials == nil {
			return nil, errors.New("the reply has no storage-credentials")
		}
		return body, nil
	case model.ListNamespaces, model.ListTables, model.ListViews, model.ListFunctions, model.FetchScanTasks:
		return body, checkObject(body)
	}
	switch string(bytes.TrimSpace(body)) {
	case "", "null", "200 OK", "204 No Content": // Unity's web server repeats the status
		return nil, nil
	}
	return nil, checkObject(body)
}

// checkObject is for replies all of whose members are optional, which any error body would pass for.
func checkObject(body []byte) error {
	var members map[string]json.RawMessage
	if json.Unmarshal(body, &members) != nil || members == nil {
		return errors.New("the reply is not a JSON object")
	}
	for _, name := range []string{"error", "errors", "error_code", "message", "Message", "__type", "Output"} {
		if value, ok := members[name]; ok && string(value) != "null" {
			return errors.New("the reply holds an error")
		}
	}
	return nil
}

func checkMetadata(body []byte, needsLocation bool) error {
	var reply struct {
		MetadataLocation string `json:"metadata-location"`
		Metadata         struct {
			FormatVersion int `json:"format-version"`
		} `json:"metadata"`
	}
	switch {
	case json.Unmarshal(body, &reply) != nil: // its error could quote the reply, which may hold credentials
		return errors.New("the reply is not JSON of the right type")
	case reply.Metadata.FormatVersion < 1:
		return errors.New("the reply has no metadata")
	case needsLocation && reply.MetadataLocation == "":
		return errors.New("the reply has no metadata-location")
	}
	return nil
}

func checkNamespace(body []byte) ([]byte, error) {
	var reply struct {
		Namespace  []string          `json:"namespace"`
		Properties map[string]string `json:"properties"`
	}
	if json.Unmarshal(body, &reply) != nil || len(reply.Namespace) == 0 {
		return nil, errors.New("the reply is not a namespace")
	}
	if reply.Properties == nil { // S3 Tables leaves them out, on which PyIceberg fails
		return withMember(body, "properties", "{}")
	}
	return body, nil
}

func checkPropertyUpdate(body []byte) ([]byte, error) {
	var reply struct{ Updated, Added, Removed, Missing []string }
	if err := checkObject(body); err != nil {
		return nil, err
	}
	if json.Unmarshal(body, &reply) != nil {
		return nil, errors.New("the reply does not list properties")
	}
	return json.Marshal(map[string][]string{
		"updated": append(append([]string{}, reply.Updated...), reply.Added...), // BigLake says "added"
		"removed": append([]string{}, reply.Removed...),
		"missing": append([]string{}, reply.Missing...),
	})
}

// withMember sets one member of a JSON object, and leaves the values of the others as they are.
func withMember(object []byte, name, value string) ([]byte, error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(object, &members) != nil || members == nil {
		return nil, errors.New("it is not a JSON object")
	}
	members[name] = json.RawMessage(value)
	return json.Marshal(members)
}

// checkedBodies remembers the hashes of load replies that were valid. Engines load an unchanged
// table again and again, and hashing it takes a small part of the time that parsing it does.
type checkedBodies struct {
	once   sync.Once
	seed   maphash.Seed
	hashes [1 << 16]atomic.Uint64 // far more than the tables in use, since two in one slot evict each other
}

func (c *checkedBodies) checkTable(body []byte) error {
	c.once.Do(func() { c.seed = maphash.MakeSeed() })
	hash := maphash.Bytes(c.seed, body) | 1<<63 // so that it differs from an empty slot
	slot := &c.hashes[hash%uint64(len(c.hashes))]
	if slot.Load() == hash {
		return nil
	}
	if err := checkMetadata(body, false); err != nil {
		return err
	}
	slot.Store(hash)
	return nil
}
