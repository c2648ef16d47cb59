package packaging

import "testing"

// scripts/test-systemd has put gVisor in /job.
func TestUnitsTakeGVisor(t *testing.T) {
	sh(t, "cp -r /job/gvisor/* /usr/local/bin")
	const policy = "runtime = \"gvisor\"\nallow = [\"a.test\"]\nmemory = \"200M\"\n"
	const script = "uname -r | grep -o gvisor; curl -s a.test; curl -s b.test/from-gvisor"

	a := newAgent(t, "second-kernel")
	a.setPolicy(policy + `command = ["sleep", "infinity"]`)
	fails(t, "systemctl start "+string(a.unit))
	logs(t, "-u "+string(a.unit), "/usr/share/egressbox/systemd/gvisor.conf")
	sh(t, `for unit in egressbox egressbox-worker; do
		mkdir -p /etc/systemd/system/$unit@second-kernel.service.d
		ln -s /usr/share/egressbox/systemd/gvisor.conf /etc/systemd/system/$unit@second-kernel.service.d/
	done; systemctl daemon-reload`)
	t.Cleanup(func() {
		sh(t, "rm -r /etc/systemd/system/egressbox*@second-kernel.service.d /usr/local/bin/runsc /usr/local/bin/gvisor-bin")
	})
	a.systemctl("start")
	contains(t, sh(t, "egressbox exec second-kernel -- sh -c '"+script+"; touch kept'"), "gvisor\nhello from a.test")
	sh(t, "test -e "+a.state()+"/kept")
	a.systemctl("stop")
	equal(t, a.show(t, "Result"), "success")

	startWorker(t, "second-kernel", policy)
	equal(t, dial(t, "second-kernel").send(script).receive().Stdout, "gvisor\nhello from a.test")
	if visited("b.test/from-gvisor") {
		t.Error("b.test was reached")
	}
}
