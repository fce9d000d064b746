package cache

import (
	"bytes"
	"context"
	"time"
)

// noteMemoryBytes bounds notes apart from entries, so that loads do not evict them.
const noteMemoryBytes = 8 << 20

// Stamps of a note in memory. No generation guards a note.
const (
	noteShared = iota // Redis took it, and so has the last word on it.
	noteLocal
)

// Put keeps a small value for ttl, for every replica to [Cache.Peek] at. Notes
// are encrypted like entries, and their keys are apart from entries' keys. A
// note can be lost early, so its absence must be the safe case. One that Redis
// does not take is known to this replica only.
func (c *Cache) Put(ctx context.Context, key string, value []byte, ttl time.Duration) {
	note := entry{value: Value{Body: bytes.Clone(value)}, size: int64(len(value)), stamp: noteShared, filled: time.Now(), ttl: ttl}
	if c.sharedNotes == nil || !c.sharedNotes.put(ctx, key, &note, ttl) {
		note.stamp = noteLocal
	}
	c.notes.put(key, &note)
}

// Peek returns a copy of the note under key. While Redis answers, what other
// replicas have put or deleted counts.
func (c *Cache) Peek(ctx context.Context, key string) ([]byte, bool) {
	var note *entry
	answered := false
	if c.sharedNotes != nil {
		note, answered = c.sharedNotes.get(ctx, key, noteShared)
	}
	if !answered {
		note = c.notes.get(key, noteShared)
	}
	if local := c.notes.get(key, noteLocal); local != nil && (note == nil || local.filled.After(note.filled)) {
		note = local
	}
	if note == nil || !note.usable(note.ttl, 0) {
		return nil, false
	}
	return bytes.Clone(note.value.Body), true
}

// Delete removes a note. If Redis does not answer, the note may be seen again
// until its ttl ends.
func (c *Cache) Delete(ctx context.Context, key string) {
	c.notes.remove(key)
	if c.sharedNotes != nil {
		c.sharedNotes.remove(ctx, key)
	}
}
