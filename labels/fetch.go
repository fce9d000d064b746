package labels

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/model"
)

// Fetch returns an object's tags from its upstream's tag API, or nil if the upstream has
// no such source. They are cached for the source's lifetime, or until the object gets a
// new schema or UUID, and the pointer stays the same while they are. A table with neither
// Metadata nor MetadataLocation is taken to be one that is being created, and gets the tags
// that it will inherit. Any failure is a 503, never an object without tags.
func (c *Classifier) Fetch(ctx context.Context, o Object) (*Tags, error) {
	source := c.sources[o.Upstream]
	if source == nil || o.Table == nil {
		return nil, nil
	}
	fill := func(ctx context.Context, _ *cache.Value) (cache.Value, error) {
		list, err := source.read(ctx, o)
		if err != nil {
			return cache.Value{}, source.unavailable(o, err)
		}
		body, err := json.Marshal(storedTags{Version: storedVersion, Tags: list})
		return cache.Value{Body: body}, err
	}
	parse := func(value cache.Value) (*Tags, error) {
		list, err := parseStoredTags(value.Body)
		return &Tags{source: source.Type, followRename: source.followRename, list: list}, err
	}
	if c.cache == nil {
		value, err := fill(ctx, nil)
		if err != nil {
			return nil, err
		}
		return parse(value)
	}
	tags, err := cache.Get(ctx, c.cache, cache.Request{
		Names: []string{generation(o)}, Key: source.key(o), TTL: source.TTL, StaleIfError: c.cfg.Labels.StaleIfError,
	}, fill, parse)
	if _, told := errors.AsType[*model.Error](err); err != nil && !told {
		return nil, source.unavailable(o, err)
	}
	return tags, err
}

// Forget drops an object's cached tags on every replica. Call it after a create, a drop or
// a rename. The object needs no Table.
func (c *Classifier) Forget(ctx context.Context, o Object) {
	if c.cache != nil && c.sources[o.Upstream] != nil {
		c.cache.Invalidate(ctx, generation(o))
	}
}

// generation is apart from that of the object's metadata, so that a commit of data does
// not cost a call for each column.
func generation(o Object) string { return "tags\x00" + foldedName(o.Resource) }

func (s *tagSource) key(o Object) string {
	var schema uint32
	for _, candidate := range o.Table.Schemas {
		if candidate.ID == o.Table.SchemaID { // an id can be used again once its schema is removed
			schema = crc32.ChecksumIEEE(candidate.JSON)
		}
	}
	return fmt.Sprintf("tags/%d %s %q %s %q %q %t %d %x",
		storedVersion, s.identity, o.Catalog, o.Table.Kind, o.Resource.Levels(), o.Table.UUID, o.staged(), o.Table.SchemaID, schema)
}
