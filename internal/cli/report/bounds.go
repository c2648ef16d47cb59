package report

import (
	"math"
	"slices"
	"time"
)

// A row takes about 4 KB at worst, so these and maxRuns keep a Summary to about 100 MB.
const (
	// ownRows are those that any table may have. More come out of maxSpareRows, up to maxRows.
	ownRows      = 10
	maxSpareRows = 10_000
	maxRows      = 1000
	// maxSpans is how many separate times of activity a row shows on the timeline.
	maxSpans = 16
)

// spareRows counts the rows that some tables have together, beyond their own.
type spareRows struct{ used int }

// A table has a row for each key, in the order in which they came, while there is room.
type table[T any] struct {
	Rows rowList[T] `json:"rows"`
	// Unlisted counts the events that found no room.
	Unlisted uint64 `json:"unlisted"`
	index    map[string]*T
}

// row returns the row for key, or nil if that is new and there is no room.
func (t *table[T]) row(key string, spare *spareRows) *T {
	if row := t.index[key]; row != nil {
		return row
	}
	if len(t.Rows) >= ownRows {
		if len(t.Rows) == maxRows || spare.used == maxSpareRows {
			return nil
		}
		spare.used++
	}
	if t.index == nil {
		t.index = map[string]*T{}
	}
	row := new(T)
	t.index[key], t.Rows = row, append(t.Rows, row)
	return row
}

func (t *table[T]) spareUsed() int { return max(len(t.Rows)-ownRows, 0) }

// increase stops at the largest number, so that no line can turn a large count into a small one.
func increase(count *uint64, by uint64) { *count += min(by, math.MaxUint64-*count) }

// A period is from the first line about something to the last.
type period struct {
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

func (p *period) cover(t time.Time) {
	if p.First.IsZero() || t.Before(p.First) {
		p.First = t
	}
	if p.Last.IsZero() || t.After(p.Last) {
		p.Last = t
	}
}

func (p *period) length() time.Duration { return p.Last.Sub(p.First) }

// spans are the periods in which something went on, in order. If there are too many, the closest two become one.
type spans []period

func (s *spans) add(from, to time.Time) {
	added := period{from, from}
	added.cover(to)
	// Lines come nearly in order, so look from the end.
	end := len(*s)
	for end > 0 && (*s)[end-1].First.After(added.Last) {
		end--
	}
	start := end
	for start > 0 && !(*s)[start-1].Last.Before(added.First) {
		start--
		added.cover((*s)[start].First)
		added.cover((*s)[start].Last)
	}
	*s = slices.Replace(*s, start, end, added)
	if len(*s) > maxSpans {
		s.joinClosest()
	}
}

func (s *spans) joinClosest() {
	all := *s
	closest, least := 1, time.Duration(math.MaxInt64)
	for i := 1; i < len(all); i++ {
		if gap := all[i].First.Sub(all[i-1].Last); gap < least {
			closest, least = i, gap
		}
	}
	all[closest-1].Last = all[closest].Last
	*s = slices.Delete(all, closest, closest+1)
}
