// Package control lets the owner of a named run, and root, inspect, reload and
// stop it. Each named run listens on a Unix socket in a private directory, and
// a connection carries one request and one reply.
//
// File permissions are not the guard. A sandboxed command has its owner's uid
// and may have been granted that directory, so it could connect to a socket or
// put its own in the place of one. Each side therefore checks the other
// (peer.go), and root treats all that another user's run says as untrusted.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxMessage bounds what a peer can make us read. It fits a socket's default buffer.
	maxMessage = 64 << 10
	// maxText bounds a command line or an error, so that it fits a message even
	// when JSON spends six bytes on each of its own.
	maxText = 8 << 10
)

const (
	opStatus = "status"
	opReload = "reload"
	opStop   = "stop"
)

type request struct {
	Op string `json:"op"`
	// Name is checked by the run, so that renaming sockets misdirects nothing.
	Name  string        `json:"name"`
	Grace time.Duration `json:"grace,omitempty"`
}

type reply struct {
	Error  string `json:"error,omitempty"`
	Status Status `json:"status"`
}

// Status is what a run says of itself.
type Status struct {
	Command   []string  `json:"command"`
	Started   time.Time `json:"started,omitzero"`
	Flows     int64     `json:"flows"`
	OpenFlows int64     `json:"open_flows"`
	BytesUp   int64     `json:"bytes_up"`
	BytesDown int64     `json:"bytes_down"`
	Refusals  int64     `json:"refusals"`
}

// send writes v as one packet, with a pidfd that proves who we are.
func send(conn *net.UnixConn, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	self, err := openProcess(os.Getpid())
	if err != nil {
		return err
	}
	defer self.close()
	_, _, err = conn.WriteMsgUnix(body, unix.UnixRights(int(self)), nil)
	return err
}

// receive reads one packet into v, if it proves to come from the process pid
// outside any sandbox. The caller closes that process.
func receive(conn *net.UnixConn, pid int32, v any) (process, error) {
	body, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4))
	n, rightsLen, flags, _, err := conn.ReadMsgUnix(body, rights)
	if err != nil {
		return -1, err
	}
	fds := passed(rights[:rightsLen])
	switch {
	case n == 0:
		err = io.EOF
	case flags&unix.MSG_TRUNC != 0:
		err = fmt.Errorf("a message is over %d bytes", maxMessage)
	case len(fds) != 1:
		err = errors.New("the other side did not prove who it is")
	default:
		if err = process(fds[0]).checkOutside(pid); err == nil {
			err = json.Unmarshal(body[:n], v)
		}
	}
	if err != nil {
		for _, fd := range fds {
			process(fd).close()
		}
		return -1, err
	}
	return process(fds[0]), nil
}

// passed returns the descriptors in a control message.
func passed(rights []byte) []int {
	messages, _ := unix.ParseSocketControlMessage(rights) // the kernel wrote it
	var fds []int
	for i := range messages {
		more, _ := unix.ParseUnixRights(&messages[i]) // other kinds hold none
		fds = append(fds, more...)
	}
	return fds
}

// clip shortens words to about maxText bytes in all.
func clip(words ...string) []string {
	room := maxText
	for i, word := range words {
		if len(word) >= room {
			return append(words[:i:i], word[:room]+"...")
		}
		room -= len(word) + 1
	}
	return words
}
