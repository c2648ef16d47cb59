package limits

import (
	"strings"
	"testing"
	"time"
)

const statWithOddName = "42 (x) Z 9 9 9\n) S 7 42 42 0 -1 4194368 0 0 0 0 100 50 7 3 20 0 1 0 999 4096 1\n"

func TestParseStatIgnoresTheChosenName(t *testing.T) {
	want := process{identity{42, 999}, 7, 'S', 4194368, 1500 * time.Millisecond, 100 * time.Millisecond, 4096}
	if got, err := parseStat(statWithOddName); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

const smapsSample = `7f00-7f10 rw-s 00000000 00:01 11 /dev/zero (deleted)
Pss:                   1 kB
Pss_Dirty:             1 kB
7f10-7f20 rw-s 00000000 00:01 12 /memfd:open (deleted)
Pss:                  10 kB
7f20-7f30 rw-s 00000000 00:01 13 /memfd:closed (deleted)
Pss:                 100 kB
7f30-7f40 rw-s 00000000 00:01 12 /SYSV00000000 (deleted)
Pss:                1000 kB
7f40-7f50 rw-s 00000000 00:2a 14 /dev/shm/file
Pss:               10000 kB
7f50-7f60 rw-p 00000000 00:00 0
Pss:              100000 kB
`

func TestSharedPagesAreCountedOnce(t *testing.T) {
	for sysV, want := range map[bool]int64{true: 101 * kB, false: 1101 * kB} {
		s := shared{shm: &shmMount{minor: 1}, memfds: map[uint64]bool{12: true}, sysV: sysV}
		if got, err := s.uncounted(strings.NewReader(smapsSample)); got != want || err != nil {
			t.Errorf("with the System V table %v: got %d, %v; want %d", sysV, got, err, want)
		}
	}
}

func FuzzProcFiles(f *testing.F) {
	for _, seed := range []string{statWithOddName, smapsSample} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseStat(text)
		_, _ = (&shared{shm: &shmMount{minor: 1}}).uncounted(strings.NewReader(text))
		segmentBytes(text)
		if got, err := parseStat(strings.Replace(statWithOddName, "x", text, 1)); err != nil || got.parent != 7 {
			t.Errorf("the name %q changed the reading: %+v, %v", text, got, err)
		}
	})
}

func TestNoLimitMakesNoCgroup(t *testing.T) {
	e, err := New(Limits{OpenFiles: 64})
	if err != nil {
		t.Fatal(err)
	}
	if len(e.JoinFiles()) != 0 || len(e.Hits()) != 0 || e.Close() != nil {
		t.Errorf("got %+v", e)
	}
}
