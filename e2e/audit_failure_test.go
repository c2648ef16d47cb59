package e2e

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// Each way of breaking a log is given its path, and returns what breaks it once the run has started.
var logBreakers = map[string]func(t *testing.T, b *box.Box, path string) func(){
	"its reader leaves": func(t *testing.T, b *box.Box, path string) func() {
		b.Outside("mkfifo " + path)
		reader, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			t.Fatal(err)
		}
		return func() { _ = reader.Close() }
	},
	"its disk fills": func(t *testing.T, b *box.Box, path string) func() {
		disk := strings.TrimSuffix(path, "/log")
		if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=64k,mode=777"); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
		return func() { b.Outside("head -c 1M /dev/zero >>" + path + " || true") }
	},
}

func TestNothingLeavesOnceTheLogCannotBeWritten(t *testing.T) {
	for cause, prepare := range logBreakers {
		for name, attempt := range map[string]string{
			"lookup":     "socket.getaddrinfo('api.internal', 80)",
			"connection": "socket.create_connection(('" + lab.Private + "', 80)).send(b'GET /ping HTTP/1.0\\r\\n\\r\\n')",
			"datagram":   "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('" + lab.Private + "', 7001))",
		} {
			t.Run(cause+"/"+name, func(t *testing.T) {
				b := box.New(t)
				path := b.Mkdir("../disk") + "/log"
				breakLog := prepare(t, b, path)
				p := b.StartPy("--allow api.internal --allow "+lab.Private+" --allow udp://"+lab.Private+":7001 --audit "+path,
					"import socket\ninput('ready')\n"+attempt+"\ninput()")
				p.WaitFor("ready")
				breakLog()
				p.Send("\n")
				p.Wait().Exits(125).Says("the audit log cannot be written")
				if packets := b.Far.Packets(lab.Private); packets > 0 || b.Far.Asked("api.internal") {
					t.Errorf("%d packets and these lookups left: %v", packets, b.Far.Queries())
				}
			})
		}
	}
}

func TestNoRequestLeavesOnAnOpenConnectionOnceTheLogCannotBeWritten(t *testing.T) {
	const code = `import http.client
c = http.client.HTTPConnection("api.internal")
for path in "/first", "/second":
    c.request("GET", path)
    c.getresponse().read()
    input(path)`
	b := box.New(t)
	path := b.Mkdir("../disk") + "/log"
	breakLog := logBreakers["its reader leaves"](t, b, path)
	p := b.StartPy("--allow 'GET http://api.internal/*' --audit "+path, code)
	p.WaitFor("/first")
	breakLog()
	p.Send("\n")
	p.Wait().Exits(125).Says("the audit log cannot be written")
	if requests := b.Far.Requests(); len(requests) != 1 {
		t.Errorf("the server got %v", requests)
	}
}
