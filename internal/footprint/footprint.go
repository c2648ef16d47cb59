// Package footprint shrinks a process that has finished starting.
//
// Start-up touches code all over the binary, and the kernel maps 64 KiB around
// each touch: about 9 MB that a waiting process never uses again. Unmapped, those
// pages are ordinary page cache, the first that the kernel reclaims.
package footprint

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// delay spares short runs the cost of mapping pages again for their exit.
const delay = 300 * time.Millisecond

// TrimSoon unmaps the process's unchanged, read-only file pages after a moment.
// Those that are needed again come back by themselves.
func TrimSoon() { time.AfterFunc(delay, trim) }

func trim() {
	smaps, _ := os.ReadFile("/proc/self/smaps")
	for _, r := range cleanRanges(string(smaps)) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, r[0], r[1]-r[0], unix.MADV_DONTNEED)
	}
}

// cleanRanges leaves out a mapping with private pages, such as relocated data
// that was made read-only afterwards: dropping those would lose them.
func cleanRanges(smaps string) (ranges [][2]uintptr) {
	var mapping string
	for line := range strings.Lines(smaps) {
		key, value, _ := strings.Cut(line, " ")
		if !strings.HasSuffix(key, ":") {
			mapping = line
		}
		if key != "Anonymous:" || strings.TrimSpace(value) != "0 kB" || !strings.Contains(mapping, " /") {
			continue
		}
		var start, end uintptr
		var mode string
		if _, err := fmt.Sscanf(mapping, "%x-%x %s", &start, &end, &mode); err == nil && (mode == "r-xp" || mode == "r--p") {
			ranges = append(ranges, [2]uintptr{start, end})
		}
	}
	return ranges
}
