package sized

import "testing"

func TestLRUKeepsWithinItsLimit(t *testing.T) {
	c := NewLRU[string, int](10)
	c.Add("old", 1, 4)
	c.Add("used", 2, 9)
	c.Add("used", 3, 4) // replaces, and frees the earlier size
	c.Add("idle", 4, 4)
	c.Get("used")
	c.Add("new", 5, 4)
	c.Add("huge", 6, 11)
	for key, want := range map[string]int{"old": 0, "used": 3, "idle": 0, "new": 5, "huge": 0} {
		if got, _ := c.Get(key); got != want {
			t.Errorf("%s: got %d, want %d", key, got, want)
		}
	}
}
