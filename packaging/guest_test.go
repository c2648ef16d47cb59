// Package packaging tests the installed .deb under real systemd. The tests change
// the system that they run on, so they run only in the throwaway guests of
// scripts/test-systemd and scripts/test-vm, which have no network.
package packaging

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// guest is "nspawn" or "qemu".
func guest() string { return os.Getenv("EGRESSBOX_GUEST") }

// The units run on the guest's own network, out of the lab's reach, so their
// internet is two addresses on its loopback: a.test and b.test.
const setUp = `
ip addr add 203.0.113.10/32 dev lo
ip addr add 203.0.113.11/32 dev lo
printf '203.0.113.10 a.test\n203.0.113.11 b.test\n' >>/etc/hosts
` + install

// visits counts the web server's requests by host and path.
var visits struct {
	sync.Mutex
	count map[string]int
}

func TestMain(m *testing.M) {
	if guest() == "" {
		fmt.Println("skipped: run these with scripts/test-systemd")
		return
	}
	if out, err := try(setUp); err != nil {
		log.Fatalf("set up the guest: %v\n%s", err, out)
	}
	listener, err := net.Listen("tcp", ":80")
	if err != nil {
		log.Fatal(err)
	}
	visits.count = map[string]int{}
	server := http.Server{Handler: http.HandlerFunc(serve), ReadHeaderTimeout: lab.Patience}
	go func() { log.Fatal(server.Serve(listener)) }()
	m.Run()
}

// serve greets the client. /hold keeps the response open until the flow is cut.
func serve(w http.ResponseWriter, r *http.Request) {
	visits.Lock()
	visits.count[r.Host+r.URL.Path]++
	visits.Unlock()
	_, _ = io.WriteString(w, "hello from "+r.Host)
	if r.URL.Path == "/hold" {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func visited(hostAndPath string) bool {
	visits.Lock()
	defer visits.Unlock()
	return visits.count[hostAndPath] > 0
}

// try runs a shell script as root, and returns all its output, trimmed.
func try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// sh is try for a script that must succeed.
func sh(t *testing.T, script string) string {
	t.Helper()
	out, err := try(script)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// fails is try for a script that must fail.
func fails(t *testing.T, script string) string {
	t.Helper()
	out, err := try(script)
	if err == nil {
		t.Fatalf("%s succeeded:\n%s", script, out)
	}
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(content), 0o644))
}

// unit is a systemd unit's name.
type unit string

// manage stops u when the test ends, and shows its journal if the test failed.
func (u unit) manage(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sh(t, "journalctl --sync; journalctl -n 40 -o cat -u "+string(u)))
		}
		sh(t, "systemctl stop "+string(u))
	})
}

func (u unit) show(t *testing.T, property string) string {
	t.Helper()
	return sh(t, "systemctl show --value -p "+property+" "+string(u))
}

// logs waits until the journal's entries that match filter contain text.
func logs(t *testing.T, filter, text string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%q in journalctl %s", text, filter), func() bool {
		return strings.Contains(sh(t, "journalctl -o cat "+filter), text)
	})
}
