package intercept

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/certvars"
)

// An Image is a root other than the host's.
type Image interface {
	// ReadFile returns where path leads, and the content there. That is nil if there is none.
	ReadFile(path string) (real string, content []byte)
	// FindDir returns where path leads, if that is a directory.
	FindDir(path string) (real string, found bool)
	Getenv(name string) string
}

// InsideImage is Inside for an image. Its clients trust what it does, what the caller does, and the run's authority.
func (i *Interceptor) InsideImage(image Image) (files map[string][]byte, env []string) {
	ofImage := map[string][]byte{}
	roots := trust{system: slices.Clip(i.trust.system), extra: slices.Clip(i.trust.extra)}
	for _, path := range systemBundles {
		if real, content := image.ReadFile(path); content != nil && ofImage[real] == nil {
			ofImage[real] = slices.Concat(i.ca.pem, content) // for clients that read no variable
			roots.system = appendCertificates(roots.system, content)
		}
	}
	for _, path := range systemRootDirs {
		if dir, found := image.FindDir(path); found {
			ofImage[filepath.Join(dir, hashedName(i.ca.cert))] = i.ca.pem
		}
	}
	seen := map[string]bool{}
	for _, variable := range append(certvars.Bundles(), certvars.Node) {
		if path := image.Getenv(variable); filepath.IsAbs(path) && !seen[path] {
			seen[path] = true
			_, content := image.ReadFile(path)
			roots.extra = appendCertificates(roots.extra, content)
		}
	}
	files, env = roots.inside(i.ca.pem)
	for path, content := range ofImage {
		if files[path] == nil {
			files[path] = content
		}
	}

	// A JDK may be anywhere in an image, or be installed later, so it gets the variable. The later of two options wins.
	files[javaStoreInside] = keystore(certificatesInPEM(files[bundleInside]))
	options := variableInside(i.variables, javaVariable, image.Getenv(javaVariable))
	env = append(env, strings.TrimSpace(javaVariable+"="+javaOption+" "+options))
	return files, append(env, i.placeholderVariables()...)
}
