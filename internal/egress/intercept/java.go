package intercept

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

const (
	javaStoreInside = "/etc/egressbox/cacerts"
	javaVariable    = "JAVA_TOOL_OPTIONS"
	javaOption      = "-Djavax.net.ssl.trustStore=" + javaStoreInside

	systemJDKs = "/usr/lib/jvm" // where Maven and Gradle look for other toolchains
	// maxJavaStore is some twenty times a JDK's own.
	maxJavaStore = 4 << 20
)

// javaTrust makes Java trust the run's authority. Java reads no PEM file, and prints a line at each
// start if a variable gives it options. So each JDK's store is shown with the authority added, and
// the variable is only for a JDK where that cannot be done.
type javaTrust struct {
	files map[string][]byte
	env   []string
}

type javaFinder struct {
	granted *grants.Set
	tmpfs   []string
	// stores holds the roots of each store that can be covered, by its resolved path.
	stores map[string][][]byte
	// needsVariable is set once a JDK is found whose store cannot be. uncovered are the roots of those.
	needsVariable bool
	uncovered     [][]byte
}

// loadJavaTrust returns nothing if there is no Java.
func loadJavaTrust(cfg *policy.Config, granted *grants.Set, t *trust, ca []byte) javaTrust {
	f := javaFinder{granted: granted, tmpfs: cfg.Tmpfs, stores: map[string][][]byte{}}
	f.search(cfg)

	java := javaTrust{files: map[string][]byte{}}
	for path, roots := range f.stores {
		java.files[path] = keystore(append(roots, ca))
	}
	if f.needsVariable {
		roots := slices.Concat(f.uncovered, certificatesInPEM(t.system), certificatesInPEM(t.extra))
		java.files[javaStoreInside] = keystore(append(roots, ca))
		// Of two options the later wins, so the operator's own store does.
		java.env = []string{strings.TrimSpace(javaVariable + "=" + javaOption + " " + variableInside(cfg.Env, javaVariable, ""))}
	}
	return java
}

func (f *javaFinder) search(cfg *policy.Config) {
	if home := variableInside(cfg.Env, "JAVA_HOME", os.Getenv("JAVA_HOME")); filepath.IsAbs(home) {
		f.addJDK(home)
	}
	for _, dir := range filepath.SplitList(variableInside(cfg.Env, "PATH", os.Getenv("PATH"))) {
		if filepath.IsAbs(dir) && f.addProgram(dir+"/java") {
			break
		}
	}
	if len(cfg.Command) > 0 && strings.HasSuffix(cfg.Command[0], "/java") {
		f.addProgram(cfg.Command[0])
	}
	entries, _ := os.ReadDir(systemJDKs) // most machines have none
	for _, entry := range entries {
		f.addJDK(filepath.Join(systemJDKs, entry.Name()))
	}
	for _, grant := range f.granted.Shown() {
		if grant.Mode.IsDir() {
			f.addJDK(grant.Real)
		}
	}
}

// addProgram reports whether there is a program at path.
func (f *javaFinder) addProgram(path string) bool {
	if _, err := os.Stat(path); err != nil {
		return false
	}
	program, err := hostfs.Resolve(path)
	if err != nil || !f.addJDK(filepath.Dir(filepath.Dir(program.Real))) {
		f.needsVariable = true // a version manager's shim, which chooses the JDK when it runs
	}
	return true
}

// addJDK reports whether home has a trust store.
func (f *javaFinder) addJDK(home string) (found bool) {
	for _, dir := range []string{"lib/security", "jre/lib/security"} {
		for _, name := range []string{"jssecacerts", "cacerts"} { // Java takes the first that exists
			path := filepath.Join(home, dir, name)
			if _, err := os.Stat(path); err == nil {
				f.addStore(path)
				return true
			}
		}
	}
	return false
}

func (f *javaFinder) addStore(name string) {
	// A JDK in the project may be the command's work, and its links must not choose what is read or covered.
	path, err := f.granted.ResolveToShow(name)
	if err != nil || !strings.HasSuffix(path.Real, "cacerts") {
		f.needsVariable = true
		return
	}
	if f.stores[path.Real] != nil || f.granted.Hides(path.Real) {
		return
	}
	store, err := readStore(path.Real)
	roots := certificatesInKeystore(store) // none if it is encrypted
	if err == nil && len(roots) > 0 && f.canCover(path.Real) {
		f.stores[path.Real] = roots
		return
	}
	f.needsVariable, f.uncovered = true, append(f.uncovered, roots...)
}

// canCover reports whether path is the same file inside, and read-only. A writable one must stay the host's own.
func (f *javaFinder) canCover(path string) bool {
	within := func(dir string) bool { return hostfs.Within(path, dir) }
	touches := func(g grants.Grant) bool { return within(g.Real) || within(g.Dest) }
	moves := func(g grants.Grant) bool { return touches(g) && g.Dest != g.Real }
	return !slices.ContainsFunc(f.granted.Writable, touches) && !slices.ContainsFunc(f.granted.Overlay, touches) &&
		!slices.ContainsFunc(f.granted.ReadOnly, moves) && !slices.ContainsFunc(f.tmpfs, within)
}

func readStore(path string) ([]byte, error) {
	file, err := hostfs.Open(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxJavaStore {
		return nil, errors.Join(err, fs.ErrInvalid)
	}
	store := make([]byte, info.Size())
	_, err = io.ReadFull(file, store)
	return store, err
}

// variableInside returns what --env makes of a variable, or otherwise if it does not name it.
func variableInside(env []string, name, otherwise string) string {
	for _, setting := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(setting, name+"="); ok {
			return value
		}
		if setting == name {
			return os.Getenv(name)
		}
	}
	return otherwise
}
