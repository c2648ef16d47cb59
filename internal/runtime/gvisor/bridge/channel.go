package bridge

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/initrpc"
)

// maxPassed is more descriptors than the supervisor sends in one packet.
const maxPassed = 16

// Channel takes over a command's channel, as it came from the host, and the outer side of one in gVisor. It passes
// packets both ways. The output pipes among their descriptors become Outputs, and no answer overtakes what those hold.
func (o *Outputs) Channel(host, outer *os.File) error {
	defer initrpc.CloseAll([]*os.File{host, outer})
	supervisor, err := net.FileConn(host)
	if err != nil {
		return err
	}
	command, err := net.FileConn(outer)
	if err != nil {
		return errors.Join(err, supervisor.Close())
	}
	go func() {
		defer command.Close()
		for o.passCall(supervisor.(*net.UnixConn), command.(*net.UnixConn)) == nil {
		}
	}()
	go func() {
		defer supervisor.Close()
		for packet := make([]byte, wholeWrite); ; {
			n, err := command.Read(packet)
			if err != nil {
				return
			}
			o.Flush()
			if _, err := supervisor.Write(packet[:n]); err != nil {
				return
			}
		}
	}()
	return nil
}

func (o *Outputs) passCall(from, to *net.UnixConn) error {
	packet, control := make([]byte, wholeWrite), make([]byte, unix.CmsgSpace(4*maxPassed))
	n, controlSize, _, _, err := from.ReadMsgUnix(packet, control)
	if err != nil {
		return err
	}
	files, err := initrpc.ParseFiles(control[:controlSize])
	defer func() { initrpc.CloseAll(files) }()
	var fds []int
	for i := 0; i < len(files) && err == nil; i++ {
		if flags, _ := unix.FcntlInt(files[i].Fd(), unix.F_GETFL, 0); flags&unix.O_ACCMODE == unix.O_WRONLY {
			files[i], err = o.Add(files[i])
		}
		fds = append(fds, int(files[i].Fd()))
	}
	if err == nil {
		_, _, err = to.WriteMsgUnix(packet[:n], unix.UnixRights(fds...), nil)
	}
	return err
}
