package bridge

import (
	"net/netip"
	"os"

	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/policy"
)

// An Outer and an Inner have a connection of their own. The Outer repeats, on the kernel's loopback in the sandbox
// namespace, what a command does on gVisor's. The relay listens there, and judges it as it would a native command's.

func init() {
	initrpc.Register(listen{}, settle{}, flush{}, linked{}, visit{}, done{}, accepted{}, refused{}, served{}, unserved{}, datagram{})
}

// From the Outer. It counts the requests that done answers, and gives each its Number.
type (
	// listen replaces the ports that lead out. done answers it.
	listen struct {
		Number uint64
		Ports  []policy.LoopbackPort
	}
	// settle has the connections reported that have found a port closed so far. done answers it.
	settle struct{ Number uint64 }
	// flush has all that waits at those ports passed on. done answers it, and no connection or datagram follows.
	flush struct{ Number uint64 }
	// linked answers accepted. Without a Link, the connection is reset.
	linked struct {
		ID   uint64
		Link *os.File
	}
	// visit is a connection to a published port.
	visit struct {
		Port uint16
		Link *os.File
	}
)

// From the Inner.
type (
	done struct {
		Number uint64
		Err    *initrpc.Error
	}
	accepted struct {
		ID uint64
		To netip.AddrPort
	}
	// refused says that a connection has found a port closed, and served that a later one has found it open.
	refused struct{ To netip.AddrPort }
	served  struct{ To netip.AddrPort }
	// unserved says that a visit has found no server.
	unserved struct{ Port uint16 }
)

// A datagram goes either way, between a command's socket at Client and a port that leads out.
type datagram struct {
	Client, Server netip.AddrPort
	Data           []byte
}

// maxDatagram is the most that UDP carries.
const maxDatagram = 1 << 16
