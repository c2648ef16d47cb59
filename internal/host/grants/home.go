package grants

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/pathspec"
	"github.com/egressbox/egressbox/policy"
)

// SandboxHome is the command's home, unless --home or --tool gives it the caller's own path.
const SandboxHome = "/home/sandbox"

// InsideHome returns the path of the command's $HOME.
func InsideHome(cfg *policy.Config) hostfs.Path {
	name := os.Getenv("HOME")
	if cfg.Home == "" && len(cfg.Tool) == 0 || !filepath.IsAbs(name) {
		return hostfs.Path{Real: SandboxHome}
	}
	home, _ := hostfs.Resolve(name) // it need not exist
	// A system account's home may be /, /usr/sbin or /dev/null.
	top, _, _ := strings.Cut(home.Real[1:], "/")
	if slices.Contains([]string{"", "bin", "sbin", "dev", "proc", "sys", "etc"}, top) || home.Real == "/usr/sbin" || home.Real == "/usr/bin" {
		return hostfs.Path{Real: SandboxHome}
	}
	return home
}

// InHome expands the ~ with which a path inside the sandbox may start.
func (s *Set) InHome(dest string) string {
	if pathspec.InHome(dest) {
		return filepath.Join(s.Home.Real, dest[1:])
	}
	return dest
}

// keepHome vets the directory of --home.
func (s *Set) keepHome(name string) error {
	path, err := s.ResolveToWrite(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if hostfs.Within(s.Home.Real, path.Real) {
		return errors.New("that would hand the command your own home; name a directory of its own, such as ~/agent-home")
	}
	s.KeptHome = path.Real
	return s.keep(path.Real)
}

// KeepState makes dir the place where the state of tools lasts.
func (s *Set) KeepState(dir string) error {
	path, err := s.ResolveToWrite(dir)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		s.State, s.writable = path.Real, append(s.writable, path.Real)
		err = s.keep(path.Real)
	}
	if err != nil {
		return fmt.Errorf("--tool: keep caches in %s: %w; or name another place with --home DIR or XDG_STATE_HOME", dir, err)
	}
	return nil
}

func (s *Set) keep(dir string) error {
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		return errors.New("not a directory; name one")
	}
	if s.preview {
		return nil
	}
	return makeOwnDir(dir, 0o700)
}
