package cache

import "hash/maphash"

// Derive returns what derive made of the same source the last time that it ran for key, or
// else runs it. It spares a value that has to be fetched on every request the cost of parsing.
// The result stays in this process, and of the source only a hash is kept.
func Derive[T interface{ CacheSize() int64 }](c *Cache, key string, source []byte, derive func() (T, error)) (T, error) {
	key, stamp := "derived/"+key, maphash.Bytes(c.seed, source)
	if e := c.memory.get(key, stamp); e != nil {
		if derived, ok := e.parsed.(*T); ok {
			return *derived, nil
		}
	}
	derived, err := derive()
	if err == nil {
		c.memory.put(key, &entry{parsed: &derived, size: derived.CacheSize(), stamp: stamp})
	}
	return derived, err
}
