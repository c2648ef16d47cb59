package packaging

import (
	"testing"

	"github.com/egressbox/egressbox/internal/testing/testimage"
)

// writeImage returns the line of policy for a busybox image whose command runs a script.
func writeImage(t *testing.T, name, script string) string {
	if guest() == "nspawn" { // Its root is an overlay, which cannot hold another's changes.
		sh(t, "mkdir -pm 700 /var/cache/private; mountpoint -q /var/cache/private || mount -t tmpfs -o mode=700 cache /var/cache/private")
	}
	image := testimage.Busybox(t, testimage.File("etc/motd", "from the image"), testimage.File("bin/tool", "#!/bin/sh\n").WithMode(0o4755), testimage.Dir("shared").WithMode(0o2775))
	image.Config.Cmd = []string{"sh", "-c", script}
	image.WriteLayout(t, "/srv/"+name)
	return "image = 'oci:/srv/" + name + "'\n"
}

func TestAgentOnAnImage(t *testing.T) {
	a := newAgent(t, "imaged")
	const rest = "overlay = ['/']\nfake-root = true\ndisk-size = '64M'\nallow = ['a.test']\n"
	a.setPolicy(writeImage(t, a.name, "cat /etc/motd; echo; exec sleep 1000") + rest)
	a.systemctl("start")
	logs(t, "-u egressbox@imaged", "from the image")
	inside := func(script string) string { return sh(t, "egressbox exec imaged -- sh -ec '"+script+"'") }
	equal(t, inside("id -u; echo kept >/note; chown 5 /note; tool; wget -qO- http://a.test/"), "0\nhello from a.test")
	contains(t, inside("chmod u+s /note 2>&1 || :"), "not permitted")
	equal(t, inside("test -e /var/cache/egressbox || test -e /var/cache/private || echo absent"), "absent")
	sh(t, "egressbox snapshot imaged ready")

	a.setPolicy("from = 'ready'\n" + rest)
	a.systemctl("restart")
	equal(t, inside("cat /note"), "kept")

	a.systemctl("stop")
	sh(t, "systemctl clean --what=cache egressbox@imaged")
	fails(t, "systemctl start egressbox@imaged")
	logs(t, "-u egressbox@imaged", "no snapshot is called ready")
}

func TestWorkerSocketOnAnImage(t *testing.T) {
	startWorker(t, "imaged", writeImage(t, "tasks", "false")+"overlay = ['/']")
	for range 2 {
		equal(t, dial(t, "imaged").send("cat /etc/motd; rm /etc/motd").receive().Stdout, "from the image")
	}
}
