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
	Group       string // the heading in help
	Kind        Kind

	List         bool // values add up; otherwise a later one replaces an earlier
	NeedsNetwork bool // --net none contradicts it
	NeedsRelay   bool // --net routed cannot honour it, whatever its value
	Reloadable   bool // a reload may change it; otherwise a change needs a restart
	InPreset     bool // a preset may hold it
	Limit        bool // it bounds what a run may use
	Sensitive    bool // its value may hold a password, so a message about a conflict leaves the value out

	access
}

// A Kind is what a setting's value is. It decides how a policy file writes the value, and what a shell offers for it.
type Kind uint8

// The kinds of setting. A policy file takes each as text in quotes, and some also without.
const (
	KindText       Kind = iota // anything else
	KindSwitch                 // true or false; the flag alone means true
	KindNumber                 // a number
	KindAmount                 // a number, or text such as 256M, 30s or a user's name
	KindChoice                 // one of the words of the placeholder, which has | between them
	KindPath                   // a host path
	KindDir                    // a host directory
	KindPolicyFile             // a policy file to read
	KindRuleFile               // a list of rules to read
	KindPreset                 // the name of a preset to read
	KindEnvFile                // a file of variables to read
)

// access ties a setting to its field of a Config. It is zero for the settings
// that name other files to read, which is not for this package to do.
type access struct {
	set      func(c *Config, text string, locate Locate) error
	get      func(c *Config, locate Locate) []string
	same     func(a, b *Config) bool
	validate func(c *Config) error // refuses a value that a program has put there, if set would
}

// Locate rewrites a host path, for example to take it from a policy file's directory.
type Locate func(path string) string

func samePath(path string) string { return path }

// Check refuses text that no setting takes. An empty value is usually an unset
// shell variable, and must never come to mean "anything".
func (s *Setting) Check(text string) error { return checkText(text) }

func checkText(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("the value is empty; give one, or leave the setting out")
	case strings.Contains(text, "\x00"):
		return errors.New("the value holds a NUL byte; remove it")
	}
	return nil
}

// Set parses text into c, passing each host path in it through locate. It fails
// for config, preset and the settings that end in -file, which stand for the contents of other files.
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

// differs reports whether a and b hold different values of the setting.
func (s *Setting) differs(a, b *Config) bool { return s.same != nil && !s.same(a, b) }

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
