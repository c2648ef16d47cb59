package sandbox

import (
	"errors"
	"io"

	"github.com/spf13/pflag"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/internal/host/privilege"
	"github.com/egressbox/egressbox/policy"
)

// LoadPolicy returns the policy that egressbox would run with, given these arguments:
//
//	cfg, err := sandbox.LoadPolicy("--preset", "openai", "--config", "egressbox.toml")
//
// It takes each flag that is also a key of a policy file, and reads the presets, lists and
// policy files that they name. The words after the flags, or after "--", become the
// policy's Command. An error names the flag, or the file and line, and the fix.
//
// Each call reads the files afresh, so a second call gives what a reload needs.
// The arguments can grant anything that the caller has: never take them from a request.
//
// Under sudo, LoadPolicy first makes the whole process act as the invoker, as New does.
func LoadPolicy(args ...string) (*policy.Config, error) {
	if err := privilege.DropToInvoker(); err != nil {
		return nil, err
	}
	var loader config.Loader
	flags := pflag.NewFlagSet("egressbox", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	loader.AddFlags(flags)
	err := flags.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return nil, errors.New("--help is no part of a policy; egressbox --help lists the flags that are")
	}
	if err != nil {
		return nil, config.ExplainFlagError(flags, err, "egressbox --help")
	}
	cfg, err := loader.Load(flags.Args())
	if err != nil {
		return nil, err
	}
	config.TakeStagedEnv(cfg)
	return cfg, nil
}
