package footprint

import (
	"slices"
	"testing"
)

func TestOnlyWhatTheFileCanRestoreIsDropped(t *testing.T) {
	const smaps = `1000-2000 r-xp 00000000 fe:00 7    /usr/bin/egressbox
Rss:           4 kB
Anonymous:     0 kB
2000-3000 r--p 00001000 fe:00 7    /usr/bin/egressbox
Anonymous:     4 kB
3000-4000 rw-p 00002000 fe:00 7    /usr/bin/egressbox
Anonymous:     0 kB
4000-5000 r--p 00000000 00:00 0    [vvar]
Anonymous:     0 kB
5000-6000 rw-s 00000000 00:01 9    /dev/zero (deleted)
Anonymous:     0 kB
`
	if got := cleanRanges(smaps); !slices.Equal(got, [][2]uintptr{{0x1000, 0x2000}}) {
		t.Errorf("got %x", got)
	}
}
