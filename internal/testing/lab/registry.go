package lab

import (
	"slices"
	"sync"
	"testing"
)

// registry holds what tests have added to a server, each item until its test ends.
type registry[T any] struct {
	mu    sync.Mutex
	items []*T
}

func (r *registry[T]) add(t testing.TB, item T) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, &item)
	remove = func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.items = slices.DeleteFunc(r.items, func(other *T) bool { return other == &item })
	}
	t.Cleanup(remove)
	return remove
}

func (r *registry[T]) newestFirst() []*T {
	r.mu.Lock()
	defer r.mu.Unlock()
	items := slices.Clone(r.items)
	slices.Reverse(items)
	return items
}
