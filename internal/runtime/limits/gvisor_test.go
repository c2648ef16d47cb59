package limits

import "testing"

func TestAnEvictionInGVisorMustHelp(t *testing.T) {
	const mebibyte = 1 << 20
	for name, c := range map[string]struct {
		before, after int64
		helped        bool
	}{
		"under the limit":         {-1, 0, true},
		"another command is over": {-200 * mebibyte, -100 * mebibyte, true},
		"a page is freed":         {-200 * mebibyte, -200*mebibyte + 4096, false},
		"still far over":          {-4 * evictionRoom, -2 * evictionRoom, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if helped, _ := awaitRelease(c.before, func() (int64, error) { return c.after, nil }); helped != c.helped {
				t.Errorf("helped is %v", helped)
			}
		})
	}
}

func TestASlowReleaseInGVisorIsWaitedFor(t *testing.T) {
	room := -2 * int64(releasePatience/minPause) * releaseStep
	helped, _ := awaitRelease(room, func() (int64, error) {
		room += releaseStep
		return room, nil
	})
	if !helped || room < 0 {
		t.Errorf("helped is %v, with %d bytes of room", helped, room)
	}
}
