package labels

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/bergway/bergway/internal/model"
)

// Tags are what a catalog's own tag API said of one object. They never change.
type Tags struct {
	source string
	// followRename is set if the catalog ties tags to a table's identity, not its name.
	followRename bool
	list         []tag
}

// A tag is on the table, unless it has a Column or a FieldID.
type tag struct {
	Key     string `json:"key"`
	Value   string `json:"value,omitempty"`
	Column  string `json:"column,omitempty"`
	FieldID *int   `json:"field-id,omitempty"`
	// Inherited marks a tag that the table has from its namespace or catalog.
	Inherited bool `json:"inherited,omitempty"`
}

// with returns a tag in the same place as t.
func (t tag) with(key, value string) tag {
	t.Key, t.Value = key, value
	return t
}

// withEach is with for a key that may have several values, or none.
func (t tag) withEach(key string, values []string) []tag {
	if len(values) == 0 {
		return []tag{t.with(key, "")}
	}
	tags := make([]tag, len(values))
	for i, value := range values {
		tags[i] = t.with(key, value)
	}
	return tags
}

// After returns the tags that are sure to survive a commit or a rename that turns before
// into after. A catalog forgets the tags of a dropped column, and one that names columns
// may forget those of a renamed one.
func (t *Tags) After(before, after Object) *Tags {
	if t == nil {
		return nil
	}
	sameCatalog := before.Upstream == after.Upstream && before.Catalog == after.Catalog
	sameNamespace := sameCatalog && slices.Equal(before.Resource.Namespace, after.Resource.Namespace)
	sameName := sameNamespace && before.Resource.Name == after.Resource.Name
	sameTable := (sameName || t.followRename) &&
		(before.Table == nil || after.Table == nil || after.Table.UUID == "" || before.Table.UUID == after.Table.UUID)

	lostIDs, lostPaths := map[int]bool{}, map[string]bool{}
	for _, was := range before.columns().All {
		is := after.columns().ByID[was.ID]
		lostIDs[was.ID] = was.Current && (is == nil || !is.Current)
		if lostIDs[was.ID] || was.Current && is.Path != was.Path {
			lostPaths[model.Fold(was.Path)] = true
		}
	}
	kept := *t
	kept.list = slices.DeleteFunc(slices.Clone(t.list), func(tag tag) bool {
		switch {
		case tag.Inherited:
			return !sameNamespace
		case tag.FieldID != nil:
			return !sameTable || lostIDs[*tag.FieldID]
		}
		return !sameTable || tag.Column != "" && lostPaths[model.Fold(tag.Column)]
	})
	return &kept
}

const storedVersion = 1

// storedTags is the form of Tags in the cache.
type storedTags struct {
	Version int   `json:"version"`
	Tags    []tag `json:"tags"`
}

func parseStoredTags(body []byte) ([]tag, error) {
	var stored storedTags
	if err := json.Unmarshal(body, &stored); err != nil {
		return nil, err
	}
	if stored.Version != storedVersion {
		return nil, fmt.Errorf("cached tags have version %d, not %d", stored.Version, storedVersion)
	}
	return stored.Tags, nil
}

// CacheSize estimates the bytes that the tags take in memory, with their stored form.
func (t *Tags) CacheSize() int64 {
	size := 128
	for _, tag := range t.list {
		size += 128 + 2*(len(tag.Key)+len(tag.Value)+len(tag.Column))
	}
	return int64(size)
}
