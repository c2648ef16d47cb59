package pull

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/docker/cli/cli/config"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// credentials returns what Docker's config file has for a registry, in its auths or through a credential helper.
//
// The library's own keychain may read a file relative to the working directory.
// A command could have written that, and so choose a helper to run outside the sandbox.
func credentials(registry name.Registry) (authn.Authenticator, error) {
	dir := os.Getenv("DOCKER_CONFIG")
	switch home := os.Getenv("HOME"); {
	case dir == "" && filepath.IsAbs(home):
		dir = filepath.Join(home, ".docker")
	case dir == "":
		return authn.Anonymous, nil
	case !filepath.IsAbs(dir):
		return nil, fmt.Errorf("DOCKER_CONFIG is %q; set it to an absolute path", dir)
	}
	file, err := config.Load(dir)
	if err != nil {
		return nil, fmt.Errorf("read Docker's credentials: %w", err)
	}
	key := registry.RegistryStr()
	if key == name.DefaultRegistry {
		key = authn.DefaultAuthKey
	}
	found, err := file.GetAuthConfig(key)
	if err != nil {
		return nil, fmt.Errorf("the credential helper that %s names: %w", file.Filename, err)
	}
	auth := authn.AuthConfig{
		Username: found.Username, Password: found.Password, Auth: found.Auth,
		IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken,
	}
	if auth == (authn.AuthConfig{}) {
		return authn.Anonymous, nil
	}
	return authn.FromConfig(auth), nil
}
