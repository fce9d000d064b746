package access

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

// A Result is an upstream's load reply without its credentials, split up once so that
// serving it again needs neither parsing nor copying.
type Result struct {
	Table *model.Table
	// Members are the reply's members that the gateway passes on untouched.
	Members rawjson.Object

	body     []byte
	metadata func() (*rawjson.Tail, error)
	refsOnly func() (*rawjson.Tail, error)
	digest   func() [sha256.Size]byte
	// object is this result as it was last classified.
	object atomic.Pointer[Object]
}

// withoutCredentials returns a load reply as it may be cached, with its metadata last.
func withoutCredentials(body []byte) ([]byte, error) {
	reply, err := rawjson.Parse(body)
	if err != nil {
		return nil, err
	}
	metadata := reply.Get("metadata")
	if metadata == nil {
		return nil, errors.New("the reply has no metadata")
	}
	var config map[string]string
	if raw := reply.Get("config"); raw != nil {
		if err := json.Unmarshal(raw, &config); err != nil {
			return nil, err
		}
	}
	reply = reply.Without("config", "storage-credentials", "remote-signing-config")
	if plain := model.PlainConfig(config); plain != nil {
		reply = reply.With("config", rawjson.Of(plain))
	}
	return reply.With("metadata", metadata).Bytes(), nil
}

// parseResult reads what withoutCredentials returned.
func parseResult(kind model.Kind, body []byte) (*Result, error) {
	reply, err := rawjson.Parse(body)
	if err != nil {
		return nil, err
	}
	table, err := model.TableOf(kind, reply)
	if err != nil {
		return nil, err
	}
	// Glue copies table properties into config, where a writer could plant an endpoint.
	maps.DeleteFunc(table.Config, func(key, _ string) bool { _, planted := table.Properties[key]; return planted })
	r := &Result{Table: table, body: body, Members: reply.Without("metadata", "config", "labels", "read-restrictions")}
	r.digest = sync.OnceValue(func() [sha256.Size]byte { return sha256.Sum256(body) })
	r.metadata = sync.OnceValues(r.withoutFileIOProperties)
	r.refsOnly = sync.OnceValues(r.withReferencedSnapshots)
	return r, nil
}

// ReadResult reads the reply to a create, a register or a commit.
func ReadResult(kind model.Kind, body []byte) (*Result, error) {
	body, err := withoutCredentials(body)
	if err != nil {
		return nil, err
	}
	return parseResult(kind, body)
}

// CacheSize estimates the memory that the result holds.
func (r *Result) CacheSize() int64 {
	const perField, fixed = 400, 2048
	// A quarter more is for the compressed form.
	size := len(r.body)*5/4 + perField*len(r.Table.Columns.All) + fixed
	for _, schema := range r.Table.Schemas {
		size += len(schema.JSON)
	}
	return int64(size)
}

// Tail returns the metadata as a caller without restrictions receives it, followed by
// the brace that closes the reply. With refsOnly it holds just the snapshots that a
// branch or tag names.
func (r *Result) Tail(refsOnly bool) (*rawjson.Tail, error) {
	if refsOnly {
		return r.refsOnly()
	}
	return r.metadata()
}

// withoutFileIOProperties drops the properties with which one writer could send other
// readers' storage keys to a server of their own.
func (r *Result) withoutFileIOProperties() (*rawjson.Tail, error) {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(r.Table.Properties)), model.ConfiguresFileIO) {
		return rawjson.NewTail(r.body[len(r.body)-len(r.Table.Metadata)-1:]), nil
	}
	properties := maps.Clone(r.Table.Properties)
	maps.DeleteFunc(properties, func(key, _ string) bool { return model.ConfiguresFileIO(key) })
	metadata, err := rawjson.Parse(r.Table.Metadata)
	return rawjson.NewTail(append(metadata.With("properties", rawjson.Of(properties)).Bytes(), '}')), err
}

func (r *Result) withReferencedSnapshots() (*rawjson.Tail, error) {
	tail, err := r.metadata()
	if err != nil {
		return nil, err
	}
	type pointer struct {
		ID int64 `json:"snapshot-id"`
	}
	var history struct {
		Refs      map[string]pointer `json:"refs"`
		Snapshots []json.RawMessage  `json:"snapshots"`
	}
	if err := json.Unmarshal(r.Table.Metadata, &history); err != nil {
		return nil, err
	}
	referenced := map[int64]bool{r.Table.SnapshotID: true}
	for _, ref := range history.Refs {
		referenced[ref.ID] = true
	}
	kept := []json.RawMessage{}
	for _, raw := range history.Snapshots {
		var snapshot pointer
		if err := json.Unmarshal(raw, &snapshot); err != nil {
			return nil, err
		}
		if referenced[snapshot.ID] {
			kept = append(kept, raw)
		}
	}
	if len(kept) == len(history.Snapshots) {
		return tail, nil
	}
	metadata, err := rawjson.Parse(tail.Bytes[:len(tail.Bytes)-1])
	return rawjson.NewTail(append(metadata.With("snapshots", rawjson.Of(kept)).Bytes(), '}')), err
}
