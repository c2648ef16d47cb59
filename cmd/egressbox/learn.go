package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/cli/learn"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

func newLearnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn --output FILE [flags] -- COMMAND [ARG...]",
		Short: "run with the network open, and write the policy that it needed",
		Long: `Run a command with the network open, and write the smallest policy under which
it passes. Files stay sandboxed, but the command can send what it reads to any
named host: learn only from code that you trust. Loopback, link-local and bare
private addresses stay refused. The other flags are kept in the policy.`,
		Example: `  egressbox learn --output policy.toml --rw . -- make test
  egressbox --config policy.toml -- make test`,
	}
	flags := addPolicyFlags(cmd)
	output := cmd.Flags().StringArrayP("output", "o", nil, "write the policy to this `FILE` (- for stdout); an old one becomes FILE.bak")
	cmd.RunE = func(_ *cobra.Command, command []string) error {
		signals := newSignalRelay()
		if len(*output) != 1 || (*output)[0] == "" || strings.HasPrefix((*output)[0], "--") {
			return errors.New("learn needs one file to write; give --output FILE once")
		}
		cfg, err := flags.load(command)
		switch {
		case err != nil:
			return err
		case len(cfg.Command) == 0:
			return errors.New("learn needs a command; put it after --")
		case cfg.Net != policy.NetRelay:
			return fmt.Errorf("learn watches the relay, so it cannot use --net %v; give --net relay", cfg.Net)
		}
		kept := *cfg
		if len(command) > 0 {
			kept.Command = nil // its arguments may hold secrets
		}
		return runLearn(cfg, &kept, (*output)[0], signals)
	}
	return cmd
}

func runLearn(cfg, kept *policy.Config, name string, signals *signalRelay) error {
	var out *learn.Output
	var outDir string
	if name != "-" && name != "/dev/stdout" {
		path, err := resolveOutput(cfg, name)
		if err != nil {
			return err
		}
		if out, err = learn.OpenOutput(path); err != nil {
			return fmt.Errorf("--output %s: %w", name, err)
		}
		defer out.Close()
		if _, err := os.Lstat(path); err == nil {
			cfg.Sources = append(cfg.Sources, path) // so that the command cannot spoil the backup
		}
		outDir = filepath.Dir(path)
	}
	// Before the run, which could move the working directory.
	locate, err := seenFrom(outDir, filepath.Dir(name))
	if err != nil {
		return err
	}

	say("learning: the network is open, so the command can reach any named or public host; files stay sandboxed")
	var learner learn.Learner
	result, err := runSandbox(cfg, sandbox.Options{Learn: true, Observe: learner.Observe}, signals, nil, nil)
	if err != nil {
		return err
	}
	hosts, err := os.ReadFile("/etc/hosts")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	learnt, err := learner.Policy(kept, string(hosts))
	if err != nil {
		return err
	}
	if signals.cameEarly || exitcode.NotStarted(result.ExitCode) && learnt.Learnt+learnt.Refused == 0 {
		say("the command did not run, so no policy was written")
		return signals.ending(result)
	}
	if err := saveLearnt(out, name, learnt.TOML(locate), policyPerm(kept)); err != nil {
		return err
	}
	reportLearnt(learnt, name, result.ExitCode)
	return signals.ending(result)
}

// resolveOutput refuses a link that an earlier run, or a cloned repository, could have planted.
func resolveOutput(cfg *policy.Config, name string) (string, error) {
	granted, err := grants.New(cfg, false)
	if err != nil {
		return "", err
	}
	path, err := granted.ResolveToWrite(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("--output %s: %w", name, err)
	}
	return path.Real, nil
}

// seenFrom returns how to write a path into a policy file that lies in dir, and
// will be named through namedDir: as given if both are the working directory, or else absolute.
func seenFrom(dir, namedDir string) (policy.Locate, error) {
	cwd, err := filepath.EvalSymlinks("/proc/self/cwd")
	return func(path string) string {
		if filepath.IsAbs(path) || dir == cwd && (namedDir == "." || namedDir == cwd) {
			return path
		}
		if path == "." {
			return cwd
		}
		return cwd + "/" + strings.TrimPrefix(path, "./")
	}, err
}

// policyPerm keeps a policy private if it may hold a password.
func policyPerm(cfg *policy.Config) fs.FileMode {
	if strings.Contains(cfg.Proxy, "@") || slices.ContainsFunc(cfg.Env, func(v string) bool { return strings.Contains(v, "=") }) {
		return 0o600
	}
	return 0o644
}

func saveLearnt(out *learn.Output, name, text string, perm fs.FileMode) error {
	if out == nil {
		_, err := os.Stdout.WriteString(text)
		return err
	}
	backup, err := out.Write(text, perm)
	if backup != "" {
		say("the old %s is kept beside it as %s", name, backup)
	}
	if err != nil {
		return fmt.Errorf("--output %s: %w", name, err)
	}
	return nil
}

func reportLearnt(learnt *learn.Policy, name string, status int) {
	if name == "-" {
		name = "standard output"
	}
	say("wrote %s to %s; review it before use", plural(learnt.Learnt, "new rule"), name)
	if learnt.Refused > 0 {
		say("%s stayed refused; see the commented-out lines", plural(learnt.Refused, "destination"))
	}
	if learnt.Incomplete {
		say("there were too many destinations to keep, so the policy is incomplete; allow most of them with a wildcard, and learn again")
	}
	if status != 0 {
		say("the command ended with status %d, so it may need more than it got to", status)
	}
}
