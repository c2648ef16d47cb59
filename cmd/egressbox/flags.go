package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/policy"
)

// policyFlags are the flags that make up a policy. They are kept as typed, and
// parsed by load, after the files that they override.
type policyFlags struct {
	config.Loader
}

// addPolicyFlags gives cmd a flag for each setting. Its flags then end at the first other word.
func addPolicyFlags(cmd *cobra.Command) *policyFlags {
	p := &policyFlags{}
	cmd.Flags().SetInterspersed(false)
	for _, setting := range policy.Settings() {
		flag := cmd.Flags().VarPF(&settingFlag{Setting: setting, into: p}, setting.Key, "", setting.Help)
		if setting.Placeholder == "" {
			flag.NoOptDefVal = "true"
		}
		// Registering fails only for an unknown flag, or the second time.
		_ = cmd.RegisterFlagCompletionFunc(setting.Key, completeSetting(setting))
	}
	return p
}

// load returns the policy, reading its files afresh. A command that is not empty replaces the files' own.
func (p *policyFlags) load(command []string) (*policy.Config, error) { return p.Load(command) }

// A settingFlag is the pflag.Value of one setting.
type settingFlag struct {
	policy.Setting
	into  *policyFlags
	given []string
}

// Set takes the value whole: a comma in a rule separates ports, not rules.
func (f *settingFlag) Set(text string) error {
	if strings.HasPrefix(text, "--") {
		return needsValue(f.Key, f.Placeholder)
	}
	// Letting the last one win would silently drop a --seccomp or an --audit.
	if !f.List && len(f.given) > 0 && f.given[0] != text {
		if f.Key == "proxy" { // its URL may hold a password
			return fmt.Errorf("--%s is given twice, and takes one value; keep one", f.Key)
		}
		return fmt.Errorf("--%s is given twice (%q and %q), and takes one value; keep one", f.Key, f.given[0], text)
	}
	f.given = append(f.given, text)
	f.into.Flags = append(f.into.Flags, policy.Value{Key: f.Key, Text: text})
	return nil
}

func (f *settingFlag) String() string { return strings.Join(f.given, " ") }

// Type tells shell completion whether to offer the flag again.
func (f *settingFlag) Type() string {
	if f.List {
		return "stringArray"
	}
	return "string"
}
