package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// labHostState describes all that a run could change on the lab's host, short of files.
func labHostState(t *testing.T) string {
	t.Helper()
	state := lab.Admin(t, "nft", "list", "ruleset") + lab.Admin(t, "ip", "-o", "link") + lab.Admin(t, "ip", "-o", "addr") +
		lab.Admin(t, "ip", "route", "show", "table", "all") + lab.Admin(t, "ip", "rule")
	for _, path := range []string{"/proc/self/mounts", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding", "/etc/resolv.conf"} {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		state += string(content)
	}
	return state
}

func TestSIGKILLLeavesNoProcessAndNoTrace(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl", "ps")
		processes := func() []string {
			lines := strings.Split(lab.Admin(t, "ps", "-eo", "pid,comm"), "\n")
			return slices.DeleteFunc(lines, func(line string) bool { return strings.HasSuffix(line, " ps") })
		}
		state, before := labHostState(t), processes()

		p := b.StartSh("--allow api.internal", `trap '' TERM HUP; (setsid sleep 4101 &); sleep 4101 & `+box.Curl+"api.internal/ping; wait")
		p.WaitFor("pong\n")
		lab.Eventually(t, "both children run", func() bool { return len(box.Running("sleep", "4101")) == 2 })
		if now := labHostState(t); now != state {
			t.Errorf("the host changed during the run, from\n%s\nto\n%s", state, now)
		}

		if err := p.Kill(); err != nil {
			t.Fatal(err)
		}
		p.Wait().Exits(137)
		lab.Eventually(t, "every process of the run is gone", func() bool {
			return !slices.ContainsFunc(processes(), func(line string) bool { return !slices.Contains(before, line) })
		})
		if now := labHostState(t); now != state {
			t.Errorf("the host changed, from\n%s\nto\n%s", state, now)
		}
		b.Outside(`cd; find . -mindepth 1`).Prints("./work\n")
	})
}

func TestRunsSideBySideKeepTheirOwnPolicy(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	hosts := map[string]string{"api.internal": lab.Private, "www.site.test": lab.Site}
	runs := map[*box.Process]string{}
	for range 8 {
		for name := range hosts {
			runs[b.StartSh("--allow "+name, fmt.Sprintf("%s%s; read x; for host in api.internal www.site.test; do %[1]s$host; done\n"+
				"%[1]s--connect-to ::%[3]s: api.internal; %[1]s--connect-to ::%[4]s: www.site.test; true", box.Curl, name, lab.Private, lab.Site))] = name
		}
	}
	for p := range runs {
		p.WaitFor("hello") // Every run has its address admitted before any tries the other's.
	}
	for p, name := range runs {
		p.Finish().Prints(strings.Repeat("hello from "+name+"\n", 3))
	}
}

func TestFlushingTheHostFirewallOpensNothing(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	p := b.StartSh("--allow api.internal", "echo ready; read x; "+box.Curl+lab.Forbidden+"; echo $?; "+box.Curl+"api.internal/ping")
	p.WaitFor("ready\n")
	lab.Admin(t, "nft", "flush", "ruleset")
	lab.Sysctl(t, "net.ipv4.ip_forward", "1")
	p.Finish().Prints("ready\n7\npong\n")
}

func TestHostFirewallStillAppliesToRelayedFlows(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.Admin(t, "nft", "table inet local { chain out { type filter hook output priority 0; ip daddr "+lab.Site+" reject; }; }")
	t.Cleanup(func() { lab.Admin(t, "nft", "delete", "table", "inet", "local") })
	b.Sh("--allow www.site.test", box.Curl+"www.site.test").Exits(7).Says("egressbox: www.site.test:80 is allowed, but could not be reached")
	b.Sh("--allow api.internal", box.Curl+"api.internal/ping").Prints("pong\n")
	if n := b.Far.Packets(lab.Site); n > 0 {
		t.Errorf("%d packets went round the host's firewall", n)
	}
}

func TestRunsNoHelperProgram(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	for _, tool := range []string{"ip", "nft", "iptables", "mount", "unshare", "nsenter", "newuidmap", "newgidmap", "sh", "getent"} {
		b.Write("bin/"+tool, "#!/bin/sh\n: >"+b.Path("ran")+"\nexit 1\n")
	}
	curl := b.Command("curl").Path
	b.With("PATH="+b.Path("bin")).Run("--allow", "api.internal", "--", curl, "-sS", "api.internal/ping").Prints("pong\n")
	if b.Exists("ran") {
		t.Error("a program from PATH ran outside the sandbox")
	}
}
