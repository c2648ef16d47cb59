// Package firewall is the nftables side of a run: the default-drop rule set of the gateway
// namespace, the table of admitted destinations in it, and the log of what it refused.
// For routed mode it also holds the few rules that the host needs.
//
// The table maps an address to a profile, a number that stands for one set of ports, and a second
// set holds each profile's ports. The rules are the same for ten destinations as for a million,
// and a packet costs at most four lookups.
package firewall

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// RelayPort is the port on the gateway's addresses to which admitted flows are diverted, unless
// they are routed. It cannot be dialled.
const RelayPort = 1

const tableName = "egressbox"

// Config describes the gateway.
type Config struct {
	// Routed forwards admitted flows, with masquerade, instead of diverting them to RelayPort.
	Routed bool
	// SandboxLink is the index of the interface that faces the sandbox.
	SandboxLink int
	// Sandbox and Gateway are the addresses of the two ends: IPv4, then IPv6 if there is any.
	// Port 53 of the gateway's IPv4 address is always open.
	Sandbox, Gateway []netip.Addr
	// Reserved ranges are refused whatever the table says.
	Reserved []netip.Prefix
}

// An Entry gives all the ports that are open to one address, in place of any span that covers it.
type Entry struct {
	Addr  netip.Addr
	Ports policy.Ports
}

// A Firewall is the rule set of a gateway. It is not safe for concurrent use.
type Firewall struct {
	config  Config
	batch   *batch
	table   *nftables.Table
	current *generation // nil until something is admitted
	made    uint32      // generations so far
	broken  error       // why the kernel's sets may differ from current
}

// New installs a rule set that refuses everything in the calling thread's network namespace.
// Afterwards any thread may use the Firewall.
func New(config Config) (*Firewall, error) {
	b, err := newBatch()
	if err != nil {
		return nil, err
	}
	f := &Firewall{config: config, batch: b}
	f.table = b.conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: tableName})
	addChains(b.conn, f.table, config.chains()...)
	if err := b.flush(); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("install the nftables rules: %w", err)
	}
	return f, nil
}

// Close releases the netlink socket. The rules stay until their namespace ends.
func (f *Firewall) Close() error {
	return f.batch.conn.CloseLasting()
}

// Admit sets the ports of single addresses. An Entry without ports removes the address's entry.
func (f *Firewall) Admit(entries []Entry) error {
	if f.current == nil {
		return f.Replace(nil, entries)
	}
	if f.broken == nil {
		f.current.setEntries(f.batch, entries)
		if err := f.batch.flush(); err != nil {
			f.broken = fmt.Errorf("admit addresses: %w", err)
		}
	}
	return f.broken
}

// Replace swaps the whole table. Spans must be sorted and disjoint. A packet sees the old table or
// the new one, and on an error the old one stays.
func (f *Firewall) Replace(spans []policy.Span, entries []Entry) error {
	f.made++
	next := newGeneration(f.table, f.made)
	next.create(f.batch, spans)
	next.setEntries(f.batch, entries)

	// The sets may have taken many transactions to fill; the rules that use them take one.
	judge := f.config.judge(next)
	judge.Table = f.table
	if f.current != nil {
		f.batch.conn.FlushChain(&judge.Chain)
	}
	judge.queueRules(f.batch.conn)
	if err := f.batch.flush(); err != nil {
		next.delete(f.batch)
		return fmt.Errorf("load the admitted addresses: %w", err)
	}
	if f.current != nil {
		f.current.delete(f.batch)
	}
	f.current, f.broken = next, nil
	return nil
}

const (
	// maxBatch is the most bytes of set elements in one transaction. A transaction must fit the
	// socket's send buffer, which without privilege is limited by net.core.wmem_max.
	maxBatch = 2 << 20
	// elementsPerMessage keeps a message's list of elements under the 64 KiB of a netlink attribute.
	elementsPerMessage = 1024
	// maxElementSize is an IPv6 key with flags, a profile and their headers.
	maxElementSize = 56
	// batchReserve is room in each transaction for its sets and rules.
	batchReserve = 16 << 10
)

// A batch queues changes, and commits them early if they would outgrow one transaction.
// After an error it discards everything until flush has reported that error.
type batch struct {
	conn   *nftables.Conn
	socket *netlink.Conn
	limit  int // 0 until a large batch asks
	size   int
	err    error
}

func newBatch() (*batch, error) {
	b := &batch{}
	var err error
	b.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		b.socket = c
		// An error would otherwise quote the whole message that caused it.
		return c.SetOption(netlink.CapAcknowledge, true)
	}))
	if err != nil {
		return nil, fmt.Errorf("open an nftables socket: %w", err)
	}
	return b, nil
}

// reserve makes room for n elements that must be committed together.
func (b *batch) reserve(n int) {
	size := n * maxElementSize
	if b.size += size; b.size < batchReserve {
		return
	}
	if b.limit == 0 {
		b.limit = b.growSendBuffer() - batchReserve
	}
	if b.size > b.limit && b.err == nil {
		b.err = b.conn.Flush()
		b.size = size
	}
}

// growSendBuffer returns the size that it got.
func (b *batch) growSendBuffer() int {
	size := 0
	raw, err := b.socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, maxBatch)
			size, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF)
		})
	}
	b.fail(err)
	return min(size, maxBatch)
}

func (b *batch) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *batch) flush() error {
	if b.err != nil {
		// The library cannot drop what is queued, but the kernel undoes a transaction in which one message fails.
		b.conn.DelTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "no such table"})
	}
	b.fail(b.conn.Flush())
	err := b.err
	b.size, b.err = 0, nil
	return bare(err)
}

// bare returns the first errno in err, where the library joins an error for each message of a
// transaction, each on a line of its own.
func bare(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}
