package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

// debianImage returns the Debian root, for --image.
func debianImage(t *testing.T, b *box.Box) string {
	root, _ := box.Debian(t)
	layer, err := os.ReadFile(root)
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(b.Home, "debian")
	(&testimage.Image{Layers: [][]byte{layer}}).WriteLayout(t, dir)
	t.Cleanup(func() { _ = os.RemoveAll(b.Home) }) // With the store, it is 400 MB.
	return "oci:" + dir
}

// serveApt serves the lab's repository at apt.site.test.
func serveApt(t *testing.T) {
	_, repository := box.Debian(t)
	lab.HandleHTTP(t, "apt.site.test", http.FileServer(http.Dir(repository)).ServeHTTP)
}

// aptInstall returns a script that installs packages from serveApt's repository. Only its errors are printed.
func aptInstall(scheme, packages string) string {
	return `set -e; echo 'deb [trusted=yes] ` + scheme + `://apt.site.test /' >/etc/apt/sources.list
apt-get -qq update --error-on=any; DEBIAN_FRONTEND=noninteractive apt-get -qq -y install ` + packages + " >/dev/null\n"
}

// watchForSetuidFiles searches dirs again and again, and once more when the function that it returns is called.
func watchForSetuidFiles(t *testing.T, dirs ...string) (stop func()) {
	const pause = 200 * time.Millisecond // leaves the processor to the run
	stopped, result := make(chan struct{}), make(chan []string, 1)
	search := func() (found []string) {
		for _, dir := range dirs {
			found = append(found, setuidFiles(dir)...)
		}
		return found
	}
	go func() {
		var found []string
		for found == nil {
			select {
			case <-time.After(pause):
				found = search()
			case <-stopped:
				result <- nil
				return
			case <-t.Context().Done():
				return
			}
		}
		result <- found
	}()
	return func() {
		t.Helper()
		close(stopped)
		if found := slices.Concat(<-result, search()); found != nil {
			t.Errorf("setuid or setgid on the host: %q", found)
		}
	}
}

func TestProgramDebianInstallsPackages(t *testing.T) {
	serveApt(t)
	servePackageFiles(t, pythonPackage(t))
	root, _ := box.Debian(t)
	for _, caller := range []box.Caller{box.User, box.Root} {
		t.Run(string(caller), func(t *testing.T) {
			b := box.NewAs(t, caller)
			image := debianImage(t, b)
			defer watchForSetuidFiles(t, b.Home)() // It holds the store and the grant.
			s := startSession(t, b, "--image "+image+" --overlay / --fake-root --rw .:/out --ro "+filepath.Dir(root)+":/in"+
				" --allow apt.site.test:80 --allow packages.site.test:80")

			s.sh(aptInstall("http", "cron sudo redis-server")).Prints("").Says(bitLeftOut)
			s.sh("dpkg --audit; dpkg --verify sudo cron | grep bin/; stat -c %a /usr/bin/sudo /usr/bin/crontab; id -un redis").Prints("755\n755\nredis\n")
			s.sh(`redis-server --port 0 --unixsocket /tmp/redis --daemonize yes >/dev/null
until redis-cli -s /tmp/redis ping 2>/dev/null; do sleep 0.05; done`).Prints("PONG\n")
			s.sh(`pip install -q --break-system-packages --root-user-action ignore --trusted-host packages.site.test \
-i http://packages.site.test/simple greet && python3 -c 'import greet; print(greet.WORD)'`).Prints("installed\n")
			s.sh("useradd -m alice && test -f /home/alice/.bashrc && id -un alice").Prints("alice\n")
			s.sh("su alice -c true").Exits(1)

			s.sh("cd /out; tar -xf /in/root.tar ./usr/bin/passwd ./usr/bin/chage ./var/mail && stat -c %a usr/bin/* var/mail").Prints("755\n755\n775\n")
			s.sh(rights + "; whoami").Prints(noRights + "root\n")
		})
	}
}

func TestProgramDebianInstallsThroughInspectedHTTPS(t *testing.T) {
	serveApt(t)
	b := box.New(t)
	image := "--image " + debianImage(t, b)
	b.Sh(image+" --overlay / --fake-root --allow 'GET https://apt.site.test/*'", aptInstall("https", "liblzf1")+"dpkg-query -Wf '${Status}' liblzf1").
		Prints("install ok installed")

	// The image is as it was, and a run that lacks a flag is told so.
	b.Sh(image, "dpkg -s liblzf1").Exits(1)
	b.Sh(image+" --overlay /", "dpkg --configure -a").Exits(2).Says("add --fake-root")
	b.Sh(image+" --fake-root", "dpkg --configure -a").Exits(2).Says("add --overlay /")
}
