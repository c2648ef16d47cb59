package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/base/toolchain"
	"github.com/egressbox/egressbox/internal/host/certvars"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

const cpuDir = "/sys/devices/system/cpu"

var (
	systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", toolchain.NixStore}

	// harmless is the part of /etc that programs need and that holds no
	// credential. Left out on purpose: pip.conf, npmrc and gitconfig (tokens),
	// profile (resets PATH), and ssh_config (ssh rejects it when root looks foreign).
	// A path stands before those that a distribution may link to it.
	harmless = []string{
		"alternatives", "ld.so.cache", "ld-musl-*", "os-release", "debian_version", "localtime", "timezone", "locale.alias",
		"protocols", "services", "gai.conf", "mime.types", "inputrc", "terminfo", "fonts",
		"ca-certificates", "crypto-policies", "pki/ca-trust", "pki/trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf",
		"ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ssh/ssh_known_hosts",
		"python3*", "java*", "maven/m2.conf", "maven/logging", "R", "matplotlibrc", "texmf", "ImageMagick-*",
		"chromium.d",
	}

	elsewhere = []string{
		"/var/lib/ca-certificates", // SUSE's CA store
		cpuDir,                     // numerical libraries size their thread pools by it
	}

	// nixOSLinks lead into the store. The files in /etc are links through the first.
	nixOSLinks = []string{"/etc/static", "/etc/ssl/trust-source", "/run/current-system"}

	devices = []string{"null", "zero", "full", "random", "urandom", "tty"}
)

// IsDefaultDevice reports whether every root has this part of /dev or /sys, without a grant.
func IsDefaultDevice(path string) bool {
	return path == cpuDir || filepath.Dir(path) == "/dev" && slices.Contains(devices, filepath.Base(path))
}

// inSystem reports whether path is shown as part of a system directory.
func (p *planner) inSystem(path string) bool {
	return hostfs.WithinAny(path, systemDirs) && !hostfs.WithinAny(path, p.accounts.personal)
}

func (p *planner) addSystem() {
	for _, dir := range slices.Concat(systemDirs, elsewhere) {
		p.addSystemPath(dir)
	}
	for _, home := range p.accounts.personal {
		if above := p.cover(home); above.Kind == plan.Bind && above.Tree == "" && above.Dest != home {
			p.put(plan.Entry{Kind: plan.Empty, Dest: home, IsDir: true})
		}
	}
	p.maskThrottleCounters()
	names := p.namesIn("/etc")
	for _, pattern := range harmless {
		top, rest, _ := strings.Cut(pattern, "/")
		prefix, isPrefix := strings.CutSuffix(top, "*")
		for _, name := range names {
			if name == top || isPrefix && strings.HasPrefix(name, prefix) {
				p.addSystemPath(filepath.Join("/etc", name, rest))
			}
		}
	}
	p.addNixOSLinks()

	p.addDevices()
	for _, dir := range []string{"/tmp", grants.SandboxHome} {
		p.putOwn(plan.Entry{Kind: plan.Private, Dest: dir, IsDir: true})
	}
	p.putDefault(plan.Entry{Kind: plan.Dir, Dest: "/run", IsDir: true})
	p.putDefault(link("/var/run", "../run"))
}

// addNixOSLinks adds only links, and to nothing that is not shown anyway.
func (p *planner) addNixOSLinks() {
	if p.entries[toolchain.NixStore] == nil {
		return
	}
	for _, name := range nixOSLinks {
		if path, err := hostfs.Resolve(name); p.looked(err) && p.inSystem(path.Real) {
			p.addLinks(path.Links)
		}
	}
}

// addDevices fills /proc and /dev.
func (p *planner) addDevices() {
	p.putDefault(plan.Entry{Kind: plan.Proc, Dest: "/proc", IsDir: true})
	p.putOwn(plan.Entry{Kind: plan.Terminals, Dest: "/dev/pts", IsDir: true})
	for _, name := range devices {
		path := "/dev/" + name
		p.putOwn(plan.Entry{Kind: plan.Device, Dest: path, Source: path})
	}
	p.putOwn(plan.Entry{Kind: plan.Private, Dest: "/dev/shm", IsDir: true})
	for dest, target := range map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "/proc/self/fd/0", "/dev/stdout": "/proc/self/fd/1",
		"/dev/stderr": "/proc/self/fd/2", "/dev/ptmx": "pts/ptmx",
	} {
		p.putDefault(link(dest, target))
	}
}

// maskThrottleCounters empties each processor's thermal_throttle. Like /proc/interrupts, its
// counters are a side channel on what the rest of the host is doing.
func (p *planner) maskThrottleCounters() {
	if cpus := p.entries[cpuDir]; cpus == nil || cpus.Kind != plan.Bind {
		return
	}
	for _, name := range p.namesIn(cpuDir) {
		if !strings.HasPrefix(name, "cpu") {
			continue
		}
		dir := filepath.Join(cpuDir, name, "thermal_throttle")
		if _, err := os.Lstat(dir); p.looked(err) && p.cover(dir).Dest == cpuDir {
			p.put(plan.Entry{Kind: plan.Blank, Dest: dir, IsDir: true, Optional: true})
		}
	}
}

// namesIn lists a system directory, and says so if it cannot.
func (p *planner) namesIn(dir string) (names []string) {
	file, err := os.Open(dir)
	if err == nil {
		defer file.Close()
		names, err = file.Readdirnames(0)
	}
	if !p.looked(err) {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the sandbox's %s is incomplete: %v", dir, err))
	}
	return names
}

// putOwn adds a default that a read-only grant of its parent does not displace.
func (p *planner) putOwn(entry plan.Entry) {
	if dest := entry.Dest; p.free(dest) || p.entries[dest] == nil && p.cover(dest).Kind == plan.View {
		p.put(entry)
	}
}

// addSystemPath shows a path that only root can change, if the host has it.
func (p *planner) addSystemPath(name string) {
	path, err := hostfs.Resolve(name)
	if !p.looked(err) {
		return
	}
	// A second mount would break the relative links in a directory, and miss what is generated at the real path.
	if path.Real != name && (p.inSystem(path.Real) || p.shownInPlace(path.Real)) {
		p.putDefault(link(name, path.Real))
		return
	}
	if info, err := os.Lstat(path.Real); p.looked(err) && (info.IsDir() || info.Mode().IsRegular()) {
		p.putDefault(plan.Entry{
			Kind: plan.Bind, Dest: name, Source: path.Real, IsDir: info.IsDir(),
			Optional: !slices.Contains(systemDirs, name),
		})
	}
}

// shownInPlace reports whether a host path is, so far, in the sandbox at that same path without a grant.
func (p *planner) shownInPlace(path string) bool {
	mount := p.cover(path)
	return mount.Kind == plan.Bind && mount.Tree == "" && mount.Source == mount.Dest
}

// addCertificates shows what the CA variables point at.
func (p *planner) addCertificates(env variables) {
	var seen []string
	for _, variable := range certvars.All() {
		for _, name := range filepath.SplitList(env[variable]) {
			if !filepath.IsAbs(name) || slices.Contains(seen, name) {
				continue
			}
			seen = append(seen, name)
			path, err := p.Grants.ResolveToShow(name)
			if !p.looked(err) || p.accounts.holdsHome(path.Real) {
				continue
			}
			p.addLinks(path.Links)
			if dir := path.Real; !isDir(dir) {
				p.show(path.Real)
			} else if p.free(dir) {
				// Keys are often kept beside the certificates, or in a directory below.
				p.showEntries(&plan.Entry{Dest: dir, Source: dir, Tree: dir}, func(name string) bool {
					return !strings.Contains(name, "key") && !isDir(filepath.Join(dir, name))
				})
			}
		}
	}
}
