package base

import (
	"os"
	"slices"
	"strings"
)

// Override returns env with settings applied, each as --env takes it: NAME=VALUE,
// or NAME alone for the caller's own value.
func Override(env, settings []string) []string {
	env = slices.Clone(env)
	for _, setting := range settings {
		name, value, given := strings.Cut(setting, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
			env = append(env, name+"="+value)
		}
	}
	return env
}
