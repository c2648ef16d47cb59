package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/policy"
)

// policyFlags are the flags that make up a policy.
type policyFlags struct {
	config.Loader
}

// addPolicyFlags gives cmd a flag for each setting. Its flags then end at the first other word.
func addPolicyFlags(cmd *cobra.Command) *policyFlags {
	p := &policyFlags{}
	p.AddFlags(cmd.Flags())
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if setting := config.SettingOf(flag); setting != nil {
			// Registering fails only for an unknown flag, or the second time.
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, completeSetting(setting))
		}
	})
	return p
}

// load returns the policy, reading its files afresh. A command that is not empty replaces the files' own.
func (p *policyFlags) load(command []string) (*policy.Config, error) { return p.Load(command) }

// loadForRun is load for a run, which also takes the values that its caller has staged in the environment.
func (p *policyFlags) loadForRun(command []string) (*policy.Config, error) {
	cfg, err := p.Load(command)
	if err == nil {
		config.TakeStagedEnv(cfg)
	}
	return cfg, err
}
