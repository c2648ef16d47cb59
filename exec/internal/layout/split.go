package layout

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/exec/internal/rootfs"
	"github.com/egressbox/egressbox/internal/hostfs"
)

// separateMounts splits each View that one overlay cannot show: an overlay does
// not reach into other mounts, and nothing can be created in it to mount on.
// Such a directory becomes an empty one that holds a view of each of its entries.
func (p *planner) separateMounts() error {
	var mountPoints []string
	for queue := slices.Sorted(maps.Keys(p.entries)); len(queue) > 0; queue = queue[1:] {
		entry := p.entries[queue[0]]
		if entry.Kind != rootfs.View && entry.Kind != rootfs.Overlay {
			continue
		}
		if mountPoints == nil {
			var err error
			if mountPoints, err = readMountPoints(); err != nil {
				return err
			}
		}
		source := entry.Source
		inner := slices.IndexFunc(mountPoints, func(point string) bool { return point != source && hostfs.Within(point, source) })
		switch {
		case entry.Kind == rootfs.Overlay && inner >= 0:
			return fmt.Errorf("--overlay %s: %s is another mount, which an overlay cannot hold; name the directories beside it", source, mountPoints[inner])
		case entry.Kind == rootfs.Overlay:
		case inner >= 0 || p.lacksMountPoint(entry):
			p.put(rootfs.Entry{Kind: rootfs.Empty, Dest: entry.Dest, IsDir: true})
			queue = append(queue, p.showEntries(entry, func(name string) bool { return !slices.Contains(entry.Omit, name) })...)
		case holdsNoSockets(source):
			entry.Kind = rootfs.Bind
			for _, omitted := range entry.Omit {
				p.put(rootfs.Entry{Kind: rootfs.Mask, Dest: entry.Dest + "/" + omitted})
			}
		}
	}
	return nil
}

// lacksMountPoint reports whether something is planned in dir where the host has nothing.
func (p *planner) lacksMountPoint(dir *rootfs.Entry) bool {
	for dest, entry := range p.entries {
		if entry != dir && hostfs.Within(dest, dir.Dest) && p.cover(filepath.Dir(dest)) == dir &&
			(entry.Kind == rootfs.Link || !p.hasMountPoint(entry, dir)) {
			return true
		}
	}
	return false
}

// showEntries shows, one by one, the wanted entries of a host directory, and
// returns where.
func (p *planner) showEntries(dir *rootfs.Entry, wanted func(name string) bool) (dests []string) {
	children, _ := os.ReadDir(dir.Source)
	for _, child := range children {
		name := child.Name()
		dest := filepath.Join(dir.Dest, name)
		entry, ok := readOnly(filepath.Join(dir.Source, name), dest, child.Type())
		if !ok || !wanted(name) || p.entries[dest] != nil {
			continue
		}
		entry.Tree, entry.Optional = dir.Tree, true
		for _, omitted := range dir.Omit {
			if rest, inChild := strings.CutPrefix(omitted, name+"/"); inChild {
				entry.Omit = append(entry.Omit, rest)
			}
		}
		p.put(entry)
		dests = append(dests, dest)
	}
	return dests
}

// holdsNoSockets reports whether dir is on a filesystem that cannot hold a
// socket or FIFO. Most of them cannot be overlaid either.
func holdsNoSockets(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && slices.Contains([]int64{
		unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
	}, stat.Type)
}

func readMountPoints() ([]string, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("list the host's mounts: %w", err)
	}
	var points []string
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			points = append(points, unescapeOctal(fields[4]))
		}
	}
	return points, nil
}

// unescapeOctal undoes mountinfo's \ooo for spaces, newlines and backslashes.
func unescapeOctal(field string) string {
	before, after, _ := strings.Cut(field, `\`)
	code, err := strconv.ParseUint(after[:min(3, len(after))], 8, 8)
	if err != nil {
		return field
	}
	return before + string([]byte{byte(code)}) + unescapeOctal(after[3:])
}
