package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/egressbox/egressbox/internal/spelling"
)

// A Setting is one flag, and the key of the same name in a policy file.
type Setting struct {
	Key         string
	Placeholder string // stands for the value in help; empty for a switch
	Help        string
	Group       string
	List        bool // values add up; otherwise a later one replaces an earlier

	access
}

// access moves a setting between text and a Config. It is zero for the settings
// that name other files to read, which is not for this package to do.
type access struct {
	set func(c *Config, text string, locate Locate) error
	get func(c *Config, locate Locate) []string
}

// Locate rewrites a host path, for example to take it from a policy file's directory.
type Locate func(path string) string

// Settings returns the one table behind the flags, the policy file's keys and the help.
func Settings() []Setting {
	const (
		destinations, network, files = "Destinations", "Network", "Files"
		process, limits, run         = "Process", "Limits", "The run"
		list, single                 = true, false
	)
	return []Setting{
		{"allow", "RULE", "let the command reach this destination", destinations, list,
			listOf(func(c *Config) *[]Rule { return &c.Allow }, pathless(ParseAllow, Rule.String))},
		{"deny", "RULE", "refuse this destination, whatever allows it", destinations, list,
			listOf(func(c *Config) *[]Rule { return &c.Deny }, pathless(ParseDeny, Rule.String))},
		{"allow-private", "CIDR", "let wildcard rules lead into this private range", destinations, list,
			listOf(func(c *Config) *prefixes { return &c.AllowPrivate }, rangeCodec())},
		{"allow-file", "FILE", "allow the rules in this file, one a line", destinations, list, access{}},
		{"preset", "NAME", "allow a named set of destinations", destinations, list, access{}},

		{"net", "relay|routed|none", "how traffic leaves (default relay; routed needs root)", network, single,
			oneOf(func(c *Config) *NetMode { return &c.Net }, pathless(parseNetMode, NetMode.String))},
		{"proxy", "URL|env", "go out through this HTTP proxy, or the host's HTTPS_PROXY", network, single,
			oneOf(func(c *Config) *string { return &c.Proxy }, textCodec(nil))},
		{"publish", "[ADDR:]HOSTPORT:PORT", "reach a server inside (from 127.0.0.1, or ADDR)", network, list,
			listOf(func(c *Config) *[]Publish { return &c.Publish }, pathless(parsePublish, formatPublish))},
		{"max-upload", "SIZE", "reset all flows once this much has been sent out", network, single,
			oneOf(func(c *Config) *Size { return &c.MaxUpload }, sizeCodec(1))},
		{"secret", "NAME@HOST[=FILE]", "let requests to HOST use $NAME, unseen by the command", network, list,
			listOf(func(c *Config) *[]Secret { return &c.Secret }, codec[Secret]{parseSecret, formatSecret})},

		{"ro", "PATH[:DEST]", "show a host path, read-only", files, list,
			listOf(func(c *Config) *[]Grant { return &c.RO }, codec[Grant]{parseGrant, formatGrant})},
		{"live", "PATH[:DEST]", "as --ro, with the host's locks and changes; may expose sockets and FIFOs", files, list,
			listOf(func(c *Config) *[]Grant { return &c.Live }, codec[Grant]{parseGrant, formatGrant})},
		{"rw", "PATH[:DEST]", "show a host path, writable", files, list,
			listOf(func(c *Config) *[]Grant { return &c.RW }, codec[Grant]{parseGrant, formatGrant})},
		{"hide", "PATH", "hide a path, or all that match a pattern like **/*.pem", files, list,
			listOf(func(c *Config) *[]string { return &c.Hide }, pathCodec(""))},
		{"overlay", "PATH", "show a directory writable, leaving the host's copy as it is", files, list,
			listOf(func(c *Config) *[]string { return &c.Overlay }, pathCodec(""))},
		{"overlay-save", "DIR", "keep the overlays' changed files in this new directory", files, single,
			oneOf(func(c *Config) *string { return &c.OverlaySave }, pathCodec(""))},
		{"workdir", "DIR", "start the command in this directory", files, single,
			oneOf(func(c *Config) *string { return &c.Workdir }, pathCodec(""))},
		{"scratch", "DIR[:DEST]", "create this host directory, make it writable and start there", files, single,
			access{setScratch, getScratch}},

		{"env", "NAME[=VALUE]", "pass a variable in, or set it", process, list,
			listOf(func(c *Config) *[]string { return &c.Env }, textCodec(checkEnv))},
		{"user", "USER", "run as this user (needs root)", process, single,
			oneOf(func(c *Config) *string { return &c.User }, textCodec(nil))},
		{"seccomp", "FILE", "add a system call filter in Docker's JSON format", process, single,
			oneOf(func(c *Config) *string { return &c.Seccomp }, pathCodec(""))},

		{"timeout", "TIME", "end the run after this long (30s, 2m), with status 124", limits, single,
			oneOf(func(c *Config) *duration { return &c.Timeout }, pathless(parseDuration, formatDuration))},
		{"cpu-time", "TIME", "end the run after this much processor time", limits, single,
			oneOf(func(c *Config) *duration { return &c.CPUTime }, pathless(parseDuration, formatDuration))},
		{"memory", "SIZE", "memory for all processes together (256M, 1.5G)", limits, single,
			oneOf(func(c *Config) *Size { return &c.Memory }, sizeCodec(minMemory))},
		{"cpus", "N", "processors' worth of time (0.5, 2)", limits, single,
			oneOf(func(c *Config) *float64 { return &c.CPUs }, pathless(parseCPUs, formatCPUs))},
		{"pids", "N", "processes and threads at one time", limits, single,
			oneOf(func(c *Config) *int { return &c.PIDs }, countCodec(maxPIDs))},
		{"open-files", "N", "open files in each process", limits, single,
			oneOf(func(c *Config) *int { return &c.OpenFiles }, countCodec(maxOpenFiles))},
		{"tmp-size", "SIZE", "space in the private /tmp and $HOME", limits, single,
			oneOf(func(c *Config) *Size { return &c.TmpSize }, sizeCodec(minTmpSize))},

		{"config", "FILE", "read a TOML policy file; flags add to it and override it", run, list, access{}},
		{"name", "NAME", "name the run, for ps, reload, stop and the audit log", run, single,
			oneOf(func(c *Config) *string { return &c.Name }, textCodec(checkRunName))},
		{"audit", "FILE|journal", "append every lookup, flow, refusal and limit to a log", run, single,
			oneOf(func(c *Config) *string { return &c.Audit }, pathCodec(AuditJournal))},
		{"quiet", "", "do not report refusals on stderr", run, single,
			oneOf(func(c *Config) *bool { return &c.Quiet }, pathless(parseSwitch, formatSwitch))},
	}
}

// Check refuses text that no setting takes. An empty value is usually an unset
// shell variable, and must never come to mean "anything".
func (s *Setting) Check(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("the value is empty; give one, or leave the setting out")
	case strings.Contains(text, "\x00"):
		return errors.New("the value holds a NUL byte; remove it")
	}
	return nil
}

// Set parses text into c, passing each host path in it through locate. It fails
// for config, allow-file and preset, which stand for the contents of other files.
func (s *Setting) Set(c *Config, text string, locate Locate) error {
	if s.set == nil {
		return fmt.Errorf("%s names a file to read", s.Key)
	}
	if err := s.Check(text); err != nil {
		return err
	}
	err := s.set(c, text, locate)
	if err == nil && len(c.Allow)+len(c.Deny) > MaxRules {
		return errTooManyRules()
	}
	return err
}

// Get is the reverse of Set: it returns c's values as text, or none if unset.
func (s *Setting) Get(c *Config, locate Locate) []string {
	if s.get == nil {
		return nil
	}
	return s.get(c, locate)
}

// NearestKey returns the setting's key, or the extra word, that was most likely meant by word.
func NearestKey(word string, extra ...string) (key string, near bool) {
	// What users of other tools type.
	switch strings.ReplaceAll(strings.ToLower(word), "_", "-") {
	case "volume", "volumes", "mount", "mounts", "bind", "write", "writable":
		return "rw", true
	case "ro-bind", "read", "read-only", "readonly":
		return "ro", true
	case "cwd", "chdir":
		return "workdir", true
	case "port", "ports":
		return "publish", true
	case "block", "blocklist":
		return "deny", true
	case "host", "hosts", "domain", "domains", "whitelist":
		return "allow", true
	case "policy":
		return "config", true
	case "log":
		return "audit", true
	}
	var keys []string
	for _, s := range Settings() {
		keys = append(keys, s.Key)
	}
	return spelling.Nearest(word, append(keys, extra...))
}
