package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/pathspec"
	"github.com/egressbox/egressbox/policy"
)

// mountWarnings names the grants that give more than they seem to.
func mountWarnings(mounts []mountReport) (warnings []string) {
	home, err := filepath.EvalSymlinks(config.Home())
	if err != nil {
		home = "/home"
	}
	for _, m := range mounts {
		if risk := mountRisk(m, home); risk != "" {
			warnings = append(warnings, fmt.Sprintf("--%s %s: %s", m.Mode, m.Path, risk))
		}
	}
	return warnings
}

func mountRisk(m mountReport, home string) string {
	under := func(base string, dirs ...string) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return hostfs.Within(m.Path, filepath.Join(base, dir)) })
	}
	writable := m.Mode == "rw" || m.Mode == "scratch" || m.Mode == "home"
	holdsHome := hostfs.Within(home, m.Path) || m.Path == "/home" || filepath.Dir(m.Path) == "/home"
	info, err := os.Stat(m.Path)
	switch {
	case slices.Contains([]string{"hide", "toolchain", "state", "tool", "settings"}, m.Mode):
	case holdsHome && writable:
		return "a writable home gives away its keys, and its start-up files later run outside the sandbox; grant a subdirectory"
	case holdsHome:
		return "this shows a whole home, with the keys and tokens in its dot files; grant a subdirectory"
	case under(home, ".ssh", ".aws", ".gnupg", ".kube", ".docker", ".netrc", ".config/gcloud", ".config/gh"):
		return "credentials are kept here; --secret lets the command use one without holding it"
	case m.Mode == "live" && err == nil && info.IsDir():
		return "a socket or FIFO that is made here during the run, or lies deep in it, may be usable; egressbox doctor says whether --ro is live too"
	case !writable:
	case err == nil && info.Mode()&fs.ModeSocket != 0, under("/", "run"), m.Path == "/tmp":
		return "a host socket under a writable grant can be connected to, and its server acts outside the sandbox"
	case under("/", "etc", "usr", "bin", "sbin", "lib", "boot"), under(home, "bin", ".local/bin", ".bashrc", ".zshrc", ".profile", ".gitconfig"),
		m.Path == filepath.Join(home, ".config"), m.Path == filepath.Join(home, ".local"):
		return "what is written here later runs outside the sandbox"
	}
	return ""
}

// settingWarnings names the other settings that weaken the sandbox, or cannot have their effect.
func settingWarnings(cfg *policy.Config, pol *policy.Policy) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if cfg.Net == policy.NetRouted {
		warn("--net routed filters by address and port only, so other sites on an allowed address are reachable")
	}
	if user, _, _ := strings.Cut(cfg.User, ":"); user == "0" || user == "root" {
		warn("--user %s: the command owns root's files wherever they are shown", cfg.User)
	}
	if cfg.DiskSize != 0 && cfg.Scratch == "" && !pathspec.HasRoot(cfg.Overlay) {
		warn("--disk-size has nothing to bound: it covers only --overlay / and --scratch")
	}
	for _, name := range cfg.Sources {
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			warn("%s is empty", name)
		}
	}
	for _, p := range cfg.Publish {
		if !p.Host.Addr().IsLoopback() {
			warn("--publish %v: other machines can connect, and be sent data, whatever the rules allow", p.Host)
		}
	}
	for _, secret := range cfg.Secret {
		if !pol.Lookup(secret.Host).Allow {
			warn("--secret %s: no rule allows %s, so it can never be used; add --allow %[2]s:443", secret.Name, secret.Host)
		}
	}
	for _, variable := range cfg.Env {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(strings.Split(strings.ToUpper(name), "_"), isSecretWord) && len(cfg.Allow) > 0 {
			warn("--env %s: the command can send its value to any allowed host; --secret %[1]s@HOST keeps it out of reach", name)
		}
	}
	return warnings
}

func isSecretWord(word string) bool {
	return slices.Contains([]string{"KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD"}, word)
}
