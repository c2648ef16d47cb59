package rootfs

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Protect makes a path in the finished root read-only again. It reports false if a mount still covers it.
func (r Root) Protect(path string) (wasOpen bool, err error) {
	if r.anchor != nil {
		if _, err := protect(int(r.anchor.Fd()), "."+path); err != nil {
			return false, err
		}
	}
	return protect(unix.AT_FDCWD, path)
}

func protect(top int, path string) (wasOpen bool, err error) {
	parent, name := filepath.Split(path)
	dir, err := openDir(top, parent, false)
	if err != nil {
		return false, err
	}
	defer unix.Close(dir)
	var stat unix.Statx_t
	if err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, 0, &stat); err != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return false, err
	}
	return true, cover(dir, name, readOnly, dir, name)
}
