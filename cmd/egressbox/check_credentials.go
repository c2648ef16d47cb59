package main

import (
	"fmt"

	"github.com/egressbox/egressbox/internal/base"
	"github.com/egressbox/egressbox/internal/egress/intercept"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// maxCredentialsNamed keeps a tree of test keys from burying the other warnings.
const maxCredentialsNamed = 20

// credentialWarnings names the files that the command could read and that look like credentials.
func credentialWarnings(request base.Request) (warnings []string, err error) {
	for _, name := range intercept.SecretFiles(request.Config) {
		if path, err := hostfs.Resolve(name); err == nil {
			request.Secret = append(request.Secret, path.Real)
		}
	}
	files, complete, err := base.Host{}.VisibleCredentials(request)
	if err != nil {
		return nil, err
	}
	for i, file := range files {
		if i == maxCredentialsNamed {
			warnings = append(warnings, fmt.Sprintf("%d more files look like credentials; --hide takes patterns, such as '**/*.pem'", len(files)-i))
			break
		}
		warnings = append(warnings, file+" looks like a credential, and the command can read it; if it need not, name it with --hide")
	}
	if !complete {
		warnings = append(warnings, "too many files are shown to search them all for credentials; grant less")
	}
	return warnings, nil
}
