package toolchain

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// proxies are the names under which rustup runs a toolchain's programs. Each is a symlink or a hard link to it.
var proxies = []string{
	"rustup", "cargo", "rustc", "rustdoc", "rustfmt", "cargo-fmt", "cargo-clippy", "clippy-driver", "cargo-miri",
	"rust-analyzer", "rust-gdb", "rust-lldb",
}

// rustup adds the toolchains behind rustup's proxies in bin, and reports whether it holds them.
// The rest of ~/.cargo stays out: it has the tokens of registries.
func (f *finder) rustup(bin string, depth int) bool {
	if !executable(bin + "/rustup") {
		return false
	}
	if slices.Contains(f.rustups, bin) {
		return true
	}
	f.rustups = append(f.rustups, bin)
	home, err := hostfs.Resolve(cmp.Or(f.Getenv("RUSTUP_HOME"), f.Home+"/.rustup"))
	if err != nil || f.planted(home) || match(home.Real, "toolchains") == nil {
		return false
	}
	f.Links = append(f.Links, home.Links...)
	f.Env = append(f.Env, "RUSTUP_HOME="+home.Real)
	f.showParts(home.Real, "toolchains", "settings.toml")
	// rustup fails at once if it cannot make these.
	f.Detours = append(f.Detours, home.Real+"/update-hashes", home.Real+"/downloads", home.Real+"/tmp")
	linked, _ := os.ReadDir(home.Real + "/toolchains")
	for _, toolchain := range linked {
		if !toolchain.IsDir() { // from `rustup toolchain link`
			f.binDir(filepath.Join(home.Real, "toolchains", toolchain.Name(), "bin"), depth+1)
		}
	}
	f.proxies(bin, depth)
	f.pinsAbove("rust-toolchain", "rust-toolchain.toml")
	if f.Moved {
		f.explainOverride(home.Real + "/settings.toml")
	}
	return true
}

func (f *finder) proxies(bin string, depth int) {
	if f.System(bin) {
		return
	}
	f.showParts(bin, proxies...)
	if _, err := os.Readlink(bin + "/rustup"); err == nil {
		f.manager(bin+"/rustup", "rustup", depth)
	}
	// rustup puts ~/.cargo/bin on the PATH. Without that, cargo would find the system's rustc, or none.
	if !slices.Contains(filepath.SplitList(f.Path), bin) {
		for _, proxy := range proxies {
			if path := filepath.Join(bin, proxy); executable(path) {
				f.linkInHome(".cargo/bin/"+proxy, path)
			}
		}
	}
}

// explainOverride tells of a `rustup override` that the working directory has lost with its path.
func (f *finder) explainOverride(settings string) {
	text := string(head(settings, maxPin))
	for _, dir := range f.upwards() {
		if strings.Contains(text, "\n"+strconv.Quote(dir)) {
			f.notice("rustup's override for %s does not hold at the working directory's DEST, so another version may run; add --env RUSTUP_TOOLCHAIN=NAME", dir)
			return
		}
	}
}
