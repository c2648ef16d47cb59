package native

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/host/privilege"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/native/idmap"
	"github.com/egressbox/egressbox/internal/runtime/native/rootfs"
)

// openTrees opens the granted paths for an init that is another user, and so
// cannot pass through the caller's directories. Each is opened with the caller's
// rights, and handed over as an unattached mount.
func openTrees(planned plan.Plan, id runtime.Identity) (map[string]*os.File, error) {
	kinds := map[string][]plan.Kind{}
	layers := append([]plan.Layer{planned.Root.Upper}, planned.Root.Layers...)
	for _, entry := range planned.Entries {
		layers = append(layers, entry.Layers...)
		if entry.Tree != "" && entry.Kind != plan.Device {
			kinds[entry.Tree] = append(kinds[entry.Tree], entry.Kind)
		}
	}
	mounts := map[string]*os.File{}
	for _, layer := range layers {
		if layer.Tree == "" || mounts[layer.Tree] != nil {
			continue
		}
		mount, err := openAsOwn(layer.Tree, id)
		if err != nil {
			initrpc.CloseFiles(mounts)
			return nil, err
		}
		mounts[layer.Tree] = mount
	}
	for path, uses := range kinds {
		if mounts[path] != nil {
			continue // it is the image too
		}
		mount, err := openTree(path, uses, id)
		if err != nil {
			initrpc.CloseFiles(mounts)
			return nil, err
		}
		if mount != nil {
			mounts[path] = mount
		}
	}
	return mounts, nil
}

// openAsOwn returns a mount of an image, a snapshot or the store, whose files appear as the command's own.
func openAsOwn(path string, id runtime.Identity) (mount *os.File, err error) {
	source, err := hostfs.Open(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	err = privilege.AsRoot(func() error {
		fd, err := rootfs.Clone(int(source.Fd()), "", 0)
		if err != nil {
			return err
		}
		mount = os.NewFile(uintptr(fd), path)
		return mapForOverlay(fd, id)
	})
	if err != nil {
		_ = mount.Close()
		return nil, fmt.Errorf("%s cannot be idmapped for the unprivileged command (%w); run egressbox as an ordinary user, "+
			"or keep images on a local disk or a volume, which EGRESSBOX_STORE names", path, err)
	}
	return mount, nil
}

func mapForOverlay(mount int, id runtime.Identity) error {
	if !overlayTakesIdmaps() {
		return errors.New("overlayfs takes idmapped mounts from Linux 5.19 on")
	}
	return idmap.Apply(mount, idmap.IDs{UID: id.UID, GID: id.GID})
}

// openTree does without the mount or its idmap where they cannot be had, as in
// a container. That only leaves the command less, unless it was meant to write.
func openTree(path string, uses []plan.Kind, id runtime.Identity) (*os.File, error) {
	source, err := hostfs.Open(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	written := slices.Contains(uses, plan.Writable) || slices.Contains(uses, plan.Overlay)
	var mount *os.File
	err = privilege.AsRoot(func() error {
		fd, err := rootfs.Clone(int(source.Fd()), "", 0)
		if err != nil {
			return err
		}
		mount = os.NewFile(uintptr(fd), path)
		if !id.Idmap {
			return nil
		}
		if slices.Contains(uses, plan.View) || slices.Contains(uses, plan.Overlay) {
			return mapForOverlay(fd, id)
		}
		return idmap.Apply(fd, idmap.IDs{UID: id.UID, GID: id.GID})
	})
	var stat unix.Stat_t
	if err != nil && id.Idmap && written && unix.Fstat(int(source.Fd()), &stat) == nil && int(stat.Uid) != id.UID && stat.Mode&0o002 == 0 {
		_ = mount.Close()
		return nil, fmt.Errorf("%s cannot be idmapped for the unprivileged command (%w); give it to uid %d, or name its owner with --user", path, err, id.UID)
	}
	return mount, nil
}

func overlayTakesIdmaps() bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 5 || major == 5 && minor >= 19
}
