package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

type securedReply struct {
	Output, Error string
	Code          int
}

// securedScript installs run_secured.sh beside a link to the binary.
func securedScript(t *testing.T) string {
	t.Helper()
	script, err := os.ReadFile("../scripts/run_secured.sh")
	if err != nil {
		t.Fatal(err)
	}
	dir := securedDir(t, 0o755)
	if err := os.WriteFile(dir+"/run_secured.sh", script, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(box.Binary(), dir+"/egressbox"); err != nil {
		t.Fatal(err)
	}
	return dir + "/run_secured.sh"
}

// securedDir makes a directory that belongs to whoever runs the tests.
func securedDir(t *testing.T, mode os.FileMode) string {
	t.Helper()
	dir, err := os.MkdirTemp(lab.Dir(), "secured")
	if err == nil {
		err = os.Chmod(dir, mode)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func askSecured(t *testing.T, b *box.Box, request workerTask, args ...string) securedReply {
	t.Helper()
	script := securedScript(t)
	return askSecuredBy(t, b.With("PATH=/usr/bin:/bin:"+filepath.Dir(script)), request, script, args...)
}

func askSecuredBy(t *testing.T, b *box.Box, request workerTask, program string, args ...string) (reply securedReply) {
	t.Helper()
	text, _ := json.MarshalIndent(request, "", "  ")
	cmd := b.Command(program, args...)
	cmd.Stdin = strings.NewReader(string(text))
	result := b.RunCmd(cmd).Exits(0)
	decoder := json.NewDecoder(strings.NewReader(result.Stdout))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&reply); err != nil || decoder.More() {
		t.Fatalf("not one reply (%v): %v", err, result)
	}
	return reply
}

func (r securedReply) is(t *testing.T, output string, code int, inError string) {
	t.Helper()
	if r.Output != output || r.Code != code || !strings.Contains(r.Error, inError) || inError == "" && r.Error != "" {
		t.Errorf("got %+v; want output %q, code %d, error with %q", r, output, code, inError)
	}
}

func TestSecuredWritesOnlyScratch(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		scratch, outside := b.Path("new/a:/b"), b.Write("outside", "old")
		code := "import os; open('f', 'w'); print(os.getcwd()); open('" + outside + "', 'w')"
		askSecured(t, b, workerTask{"code": code, "scratch": scratch}).is(t, scratch+"\n", 1, "outside")
		entries, err := os.ReadDir(scratch)
		if err != nil || len(entries) != 1 || b.Read("outside") != "old" {
			t.Fatalf("scratch holds %v, %v; outside holds %q", entries, err, b.Read("outside"))
		}
		if info, err := entries[0].Info(); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != b.UID {
			t.Errorf("the file is not the caller's: %+v, %v", info, err)
		}
	})
}

func TestSecuredDefaultsAndArguments(t *testing.T) {
	b := box.New(t)
	const patient = "--timeout=80s"
	for _, c := range []struct {
		code, arg, output string
		status            int
		inError           string
	}{
		{"print(1); import time; time.sleep(60)", "--quiet", "1\n", 1, "timed out after 4s"},
		{"while True: pass", patient, "", 137, "cpu-time limit"},
		{"x = b'x' * 120 * 2**20; import time; time.sleep(60)", patient, "", 137, "memory limit"},
		{"x = b'x' * 120 * 2**20", "--memory=300M", "", 0, ""},
		{"import socket; socket.create_connection(('api.internal', 443))", patient, "", 1, "blocked api.internal"},
		{"import socket; socket.create_connection(('api.internal', 443))", "--allow=api.internal", "", 0, ""},
	} {
		askSecured(t, b, workerTask{"code": c.code, "scratch": "s"}, c.arg).is(t, c.output, c.status, c.inError)
	}
	askSecured(t, b, workerTask{"code": "", "timeout": 60}).is(t, "", 125, `unknown field "timeout"`)
}

func TestSecuredRefusesScratch(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		private := b.Mkdir("private")
		askSecured(t, b, workerTask{"code": "import os; os.symlink('" + private + "', 'job')", "scratch": "s"}).is(t, "", 0, "")
		const write = "open('written', 'w'); print('ran')"
		for scratch, cause := range map[string]string{"s/job": "symlink", "s/job/deeper": "symlink", lab.User().Home: "home", "/": "home", "/tmp": "shared"} {
			askSecured(t, b, workerTask{"code": write, "scratch": scratch}).is(t, "", 125, cause)
		}
		askSecured(t, b, workerTask{"code": write, "scratch": private}, "--scratch=s").is(t, "", 125, "outside")
		askSecured(t, b, workerTask{"code": write, "scratch": "s/sub"}, "--scratch=s").is(t, "ran\n", 0, "")
		if entries, _ := os.ReadDir(private); len(entries) > 0 {
			t.Errorf("private now holds %v", entries)
		}
	})
}

func TestSecuredRefusesWhatAnotherUserPlanted(t *testing.T) {
	lab.NeedRoot(t)
	box.Each(t, func(t *testing.T, b *box.Box) {
		shared := securedDir(t, 0o777|os.ModeSticky)
		box.NewAs(t, box.Root).Outside("install -d -m 777 -o 4343 " + shared + "/planted")
		askSecured(t, b, workerTask{"code": "print('ran')", "scratch": shared + "/planted"}).is(t, "", 125, "another user")
		askSecured(t, b, workerTask{"code": "print('ran')", "scratch": shared + "/mine"}).is(t, "ran\n", 0, "")
	})
}

// TestSecuredUnderRealSudo runs sudo in a mount namespace of its own, with its own /tmp and a layer over /etc.
func TestSecuredUnderRealSudo(t *testing.T) {
	lab.NeedRoot(t)
	root, user, script := box.NewAs(t, box.Root), box.New(t), securedScript(t)
	sudo := lab.Need(t, "sudo")
	root.Need("unshare", "setpriv")
	// Without secure_path, so that sudo keeps the invoker's PATH.
	root.Write("etc/sudoers", "Defaults !fqdn, !pam_acct_mgmt, !pam_session\n"+lab.User().Name+" ALL=(root) NOPASSWD: NOSETENV: "+script+` ""`+"\n")
	root.Write("etc/egressbox/run_secured.toml", "timeout = \"80s\"\nenv = [\"FROM=etc\"]\n")
	root.Outside("chmod 440 etc/sudoers; chmod 755 etc; cp /etc/passwd /etc/group /etc/hosts /etc/resolv.conf /etc/nsswitch.conf etc/")
	decoy := user.Write("bin/egressbox", "#!/bin/sh\necho the invoker chose what root runs\n")
	viaSudo := root.Write("via-sudo", `#!/bin/sh -e
[ "$1" = inside ] || exec unshare --mount "$0" inside "$@"
shift
mount -t overlay -o "lowerdir=$PWD/etc:/etc" overlay /etc
mount -t tmpfs tmpfs /tmp
cd `+user.Dir+`
exec setpriv --reuid `+lab.User().Name+` --regid `+lab.User().Name+` --clear-groups env PATH=`+filepath.Dir(decoy)+`:/usr/bin:/bin `+sudo+` -n "$@"
`)

	const who = "import os; open('f', 'w'); print(os.getuid(), os.getcwd(), os.environ['FROM'])"
	askSecuredBy(t, root, workerTask{"code": who}, viaSudo, script).is(t, "4242 /tmp/code_scratch etc\n", 0, "")
	askSecuredBy(t, root, workerTask{"code": who, "scratch": "s"}, viaSudo, script).is(t, "4242 "+user.Path("s")+" etc\n", 0, "")
	user.Outside("test -O s && test -O s/f")

	roots := securedDir(t, 0o755)
	for _, scratch := range []string{roots, roots + "/new"} {
		askSecuredBy(t, root, workerTask{"code": who, "scratch": scratch}, viaSudo, script).is(t, "", 125, "permission denied")
	}
	if entries, _ := os.ReadDir(roots); len(entries) > 0 {
		t.Errorf("root's directory now holds %v", entries)
	}
	root.RunCmd(root.Command(viaSudo, script, "--allow", "*:443")).Exits(1).Says("sudo: ")
}
