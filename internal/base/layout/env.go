package layout

import (
	"os"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/certvars"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

var (
	// The locale's are named one by one: ssh forwards LC_*, so people hide other things there.
	inherited = []string{
		"PATH", "TERM", "TZ", "LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION",
		"LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME",
		"VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR", "NVM_BIN",
		"JAVA_HOME", "GOROOT", "GOTOOLCHAIN", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "RBENV_VERSION", "NODENV_VERSION",
	}
)

type variables map[string]string

// environment returns the inherited variables with --env applied.
func environment(home string, flags []string) variables {
	env := variables{"PATH": defaultPath, "HOME": home}
	env.set(slices.Concat(inherited, certvars.All(), flags))
	return env
}

// set takes each setting as --env does.
func (env variables) set(settings []string) {
	for _, setting := range settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			value, ok = os.LookupEnv(name)
		}
		if ok {
			env[name] = value
		}
	}
}

// list returns the variables as NAME=VALUE, over defaults and under overrides.
func (env variables) list(defaults, overrides []string) []string {
	for _, setting := range defaults {
		name, value, _ := strings.Cut(setting, "=")
		if _, set := env[name]; !set {
			env[name] = value
		}
	}
	for _, setting := range overrides {
		name, value, _ := strings.Cut(setting, "=")
		env[name] = value
	}
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}
