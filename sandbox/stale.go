package sandbox

import (
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base"
	"github.com/egressbox/egressbox/internal/egress/intercept"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/tools"
	"github.com/egressbox/egressbox/policy"
)

// inputs are what a session was made from, beyond its policy and its grants.
type inputs struct {
	// files are those whose content was read, by name.
	files map[string]fileVersion
	// log is the audit log's path, if it has one.
	log string
	// generated and env are what the network needs inside.
	generated map[string][]byte
	env       []string
}

// A fileVersion changes when a file is written or replaced.
type fileVersion struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

// identifyInputs looks at the files that a session reads once: the secrets and the seccomp profile.
func identifyInputs(cfg *policy.Config) map[string]fileVersion {
	files := map[string]fileVersion{}
	for _, name := range append(intercept.SecretFiles(cfg), cfg.Seccomp) {
		var stat unix.Stat_t
		if name != "" && unix.Stat(name, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			files[name] = fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Ctim}
		}
	}
	return files
}

func (in inputs) addTo(request base.Request, cfg *policy.Config, setup *tools.Setup) base.Request {
	request.Files, request.Env = in.generated, in.env
	request.Tools = setup.Root(slices.Concat(cfg.Env, in.env))
	if in.log != "" {
		request.Protected = append(request.Protected, in.log)
	}
	return request
}

// stale plans the root again, and compares. After any error it says yes: a new sandbox then names the cause.
func (s *Session) stale(asked *policy.Config) bool {
	setup, err := tools.Resolve(asked, nil)
	if err != nil || !setup.Equal(s.tools) {
		return true
	}
	cfg := setup.Apply(asked)
	if !maps.Equal(s.inputs.files, identifyInputs(cfg)) || s.imageChanged() {
		return true
	}
	granted, err := grants.New(cfg, s.options.DirectScratch)
	if err != nil {
		return true
	}
	request, err := s.request(granted)
	return err != nil || !s.box.Replan(cfg, s.inputs.addTo(request, cfg, setup))
}

func (s *Session) refit(cfg *policy.Config) bool {
	fitted := *s.asked
	fitted.Command, fitted.Env, fitted.Timeout = cfg.Command, cfg.Env, cfg.Timeout
	if !reflect.DeepEqual(&fitted, cfg) || cfg.Validate() != nil || s.stale(&fitted) {
		return false
	}
	s.asked, s.config = &fitted, s.tools.Apply(&fitted)
	return true
}
