package packaging

import (
	"os"
	"testing"
)

const (
	install = "dpkg --force-unsafe-io --install /job/egressbox_*.deb"
	// profileLink is where the package enables its AppArmor profile.
	profileLink = "/etc/apparmor.d/egressbox"
)

func TestPackageContents(t *testing.T) {
	equal(t, sh(t, "dpkg --verify egressbox"), "")
	sh(t, "egressbox version | grep -E '^commit [0-9a-f]{40}'")
	equal(t, sh(t, "egressbox version | sed -n 1p"), sh(t, "dpkg-query -Wf 'egressbox ${Version}' egressbox"))
	contains(t, fails(t, "ldd /usr/bin/egressbox"), "not a dynamic executable")
	contains(t, sh(t, "zcat /usr/share/man/man1/egressbox.1.gz"), `\-\-allow RULE`, ".SH EGRESSBOX STOP")
	sh(t, `cd /usr/share; bash -n bash-completion/completions/egressbox
		test -s zsh/vendor-completions/_egressbox; test -s fish/vendor_completions.d/egressbox.fish`)
	contains(t, sh(t, `cd /; echo '{"code": "print(6 * 7)"}' | runuser -u tester -- run_secured.sh --timeout 60`), `"42\n"`)
}

func TestTarballHoldsTheSameFiles(t *testing.T) {
	sh(t, "cd "+t.TempDir()+`; mkdir tar; tar -xzf /job/egressbox_*.tar.gz -C tar --strip-components=1
		mv tar/share/zsh/site-functions tar/share/zsh/vendor-completions # zsh searches only the former under /usr/local
		dpkg -x /job/egressbox_*.deb deb; diff -r tar deb/usr; tar/bin/egressbox version`)
}

func TestUpgradeKeepsAgentsAndRemovalStopsThem(t *testing.T) {
	a := startAgent(t, "lasting", `allow = ["a.test"]`)
	startWorker(t, "lasting", "")
	t.Cleanup(func() { sh(t, install) })
	a.systemctl("enable")
	a.do("echo kept >note")
	equal(t, dial(t, "lasting").send("echo old").receive().Stdout, "old\n")
	pid := a.show(t, "MainPID")

	sh(t, install)
	a.systemctl("reload")
	equal(t, a.show(t, "MainPID"), pid)
	a.reaches("a.test", "b.test")
	equal(t, dial(t, "lasting").send("echo new").receive().Stdout, "new\n")

	sh(t, "dpkg --purge egressbox")
	fails(t, "pgrep -a egressbox")
	equal(t, sh(t, "find /etc/systemd -type l -name 'egressbox*'"), "")
	equal(t, sh(t, "test -f /etc/egressbox/agents/lasting.toml; cat "+a.state()+"/note"), "kept")
}

func TestInstallsWithoutSystemdOrAppArmor(t *testing.T) {
	t.Cleanup(func() { sh(t, install) })
	sh(t, `unshare --mount sh -ec '
		mount -t tmpfs run /run; mkdir /run/bin
		for tool in dpkg dpkg-deb dpkg-split sh rm tar diff ldconfig start-stop-daemon readlink ln; do ln -s "$(command -v $tool)" /run/bin; done
		PATH=/run/bin; dpkg --purge egressbox; `+install+`'`)
	equal(t, sh(t, "dpkg-query -Wf '${Status}' egressbox"), "install ok installed")
}

// The guest has AppArmor 3. Its parser stands in for a newer one by being given a profile that it can read.
func TestProfileIsEnabledOnlyWhereItParses(t *testing.T) {
	t.Cleanup(func() { sh(t, install) })
	const profile = "/usr/share/egressbox/apparmor/egressbox"
	fails(t, "apparmor_parser -QK "+profile)
	if _, err := os.Lstat(profileLink); err == nil {
		t.Error("a profile that does not parse was enabled")
	}
	write(t, profile, "profile egressbox-test flags=(complain) {}\n")
	sh(t, "dpkg-trigger --no-await /etc/apparmor.d/abi; dpkg --triggers-only --pending")
	equal(t, sh(t, "readlink "+profileLink), profile)
	sh(t, "dpkg --remove egressbox; test ! -L "+profileLink)
}
