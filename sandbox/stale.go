package sandbox

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base"
	"github.com/egressbox/egressbox/internal/egress/intercept"
	"github.com/egressbox/egressbox/internal/host/grants"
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

func (in inputs) addTo(request base.Request) base.Request {
	request.Files, request.Env = in.generated, in.env
	if in.log != "" {
		request.Protected = append(request.Protected, in.log)
	}
	return request
}

// stale plans the root again, and compares. After any error it says yes: a new sandbox then names the cause.
func (s *Session) stale() bool {
	if !maps.Equal(s.inputs.files, identifyInputs(s.config)) {
		return true
	}
	granted, err := grants.New(s.config, s.options.DirectScratch)
	if err != nil {
		return true
	}
	request, err := s.request(granted)
	return err != nil || !s.box.Replan(s.inputs.addTo(request))
}
