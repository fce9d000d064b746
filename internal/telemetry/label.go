package telemetry

import (
	"maps"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

const (
	// otherValue replaces the values that a label has no room for.
	otherValue     = "_other"
	maxValueLength = 128
)

// A label admits the first values that it meets, up to a limit.
type label struct {
	limit    int
	admitted atomic.Pointer[map[string]string] // copied on write
}

func newLabel(limit int) *label {
	l := &label{limit: limit}
	l.admitted.Store(&map[string]string{"": ""})
	return l
}

// known returns value if it has been admitted, and otherValue if not.
func (l *label) known(value string) string {
	if kept, ok := (*l.admitted.Load())[value]; ok {
		return kept
	}
	return otherValue
}

// admit is like known, but first admits value if it is fit and there is room.
func (l *label) admit(value string) string {
	for {
		current := l.admitted.Load()
		if kept, ok := (*current)[value]; ok {
			return kept
		}
		if len(*current) > l.limit || len(value) > maxValueLength || !utf8.ValidString(value) {
			return otherValue
		}
		next, kept := maps.Clone(*current), strings.Clone(value)
		next[kept] = kept
		l.admitted.CompareAndSwap(current, &next)
	}
}
