package intercept

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/egressbox/egressbox/internal/host/certvars"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

const (
	pemCertificate = "CERTIFICATE"

	bundleInside = "/etc/egressbox/ca-bundle.pem" // the host's roots and the run's authority
	extraInside  = "/etc/egressbox/ca-extra.pem"  // without the system's roots, for Node
)

// trust is the set of roots that the caller trusts, as PEM. The far side is
// verified against it, and inside it is trusted beside the run's authority.
type trust struct {
	system  []byte   // the system's bundle, or SSL_CERT_FILE in its place
	extra   []byte   // what the caller's other variables add
	hidden  []byte   // those of either kind that --hide covers, which are not shown inside
	bundles []string // where the system keeps its bundles; the first is read
	roots   func() *x509.CertPool
}

func loadTrust(granted *grants.Set) (*trust, error) {
	t := &trust{bundles: existingOnHost(systemBundles[:])}
	var err error
	seen := map[string]bool{"": true}
	add := func(to *[]byte, variable, path string) {
		if err != nil || seen[path] {
			return
		}
		seen[path] = true
		if err = t.addRoots(to, path, granted); err != nil {
			err = fmt.Errorf("read the trusted certificates: %w; make the file readable, or change %s", err, variable)
		}
	}
	add(&t.system, certvars.File, cmp.Or(os.Getenv(certvars.File), cmp.Or(t.bundles...)))
	for _, dir := range filepath.SplitList(os.Getenv(certvars.Dirs)) {
		add(&t.system, certvars.Dirs, dir)
	}
	for _, variable := range append(certvars.Bundles(), certvars.Node) {
		add(&t.extra, variable, os.Getenv(variable))
	}
	// Parsing takes tens of milliseconds, so it waits for the first connection.
	t.roots = sync.OnceValue(func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(slices.Concat(t.system, t.extra, t.hidden))
		return pool
	})
	return t, err
}

// addRoots adds the certificates of a file, or of a directory as OpenSSL reads one:
// those named by the hash of their subject. A path that does not exist adds none.
func (t *trust) addRoots(to *[]byte, path string, granted *grants.Set) error {
	files := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		files = nil
		for _, entry := range entries {
			if hashed, _ := filepath.Match("????????.[0-9]", entry.Name()); hashed {
				files = append(files, filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		resolved, err := hostfs.Resolve(file)
		if hostfs.Unsure(err) {
			return err // the file may be a hidden one
		}
		if err == nil && granted.Hides(resolved.Real) {
			t.hidden = appendCertificates(t.hidden, text)
		} else {
			*to = appendCertificates(*to, text)
		}
	}
	return nil
}

// appendCertificates copies the certificates alone: the file may hold a key too.
func appendCertificates(to, text []byte) []byte {
	const begin, end = "-----BEGIN " + pemCertificate + "-----", "-----END " + pemCertificate + "-----"
	for {
		_, rest, found := bytes.Cut(text, []byte(begin))
		if !found {
			return to
		}
		body, _, _ := bytes.Cut(rest, []byte("-"))
		if text = rest[len(body):]; bytes.HasPrefix(text, []byte(end)) {
			to = append(append(append(to, begin...), body...), end+"\n"...)
		}
	}
}

func (t *trust) inside(ca []byte) (files map[string][]byte, env []string) {
	for _, variable := range certvars.Bundles() {
		env = append(env, variable+"="+bundleInside)
	}
	files = map[string][]byte{bundleInside: slices.Concat(ca, t.system, t.extra), extraInside: slices.Concat(ca, t.extra)}
	return files, append(env, certvars.Node+"="+extraInside)
}
