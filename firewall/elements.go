package firewall

import (
	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

const (
	// maxTransaction bounds the bytes of one transaction. It must also fit the socket's send buffer,
	// which without privilege is limited by net.core.wmem_max.
	maxTransaction = 2 << 20
	// smallTransaction fits any send buffer.
	smallTransaction = 16 << 10
	// maxList keeps a message's list of elements under the 64 KiB of a netlink attribute.
	maxList = 60 << 10
	// slack is more than is ever added between two calls of mayCommit.
	slack = 4 << 10
)

// A loader changes the elements of sets, in as few transactions as the socket allows. It encodes
// them itself, so it knows when a message or a transaction is full.
// After an error it does nothing more.
type loader struct {
	conn  *conn
	buf   []byte
	limit int // of len(buf); 0 until it matters
	err   error

	// The message that is being written, if set is not nil.
	set           *nftables.Set
	kind          uint16
	message, list int // offsets in buf
}

// add adds a key, with a value if set is a map. In an interval set it starts an interval.
func (l *loader) add(set *nftables.Set, key, value []byte) {
	l.element(unix.NFT_MSG_NEWSETELEM, set, key, value, false)
}

// end ends the last interval just before key.
func (l *loader) end(set *nftables.Set, key []byte) {
	l.element(unix.NFT_MSG_NEWSETELEM, set, key, nil, true)
}

func (l *loader) remove(set *nftables.Set, key []byte) {
	l.element(unix.NFT_MSG_DELSETELEM, set, key, nil, false)
}

func (l *loader) element(kind uint16, set *nftables.Set, key, value []byte, end bool) {
	if l.err != nil {
		return
	}
	if l.set != set || l.kind != kind || !end && len(l.buf)-l.list > maxList {
		l.endMessage()
		l.set, l.kind, l.message = set, kind, len(l.buf)
		l.buf = appendHeader(l.buf, nftablesMessage|kind, 0, set.Table.Family, 0)
		l.buf = appendText(l.buf, unix.NFTA_SET_ELEM_LIST_TABLE, set.Table.Name)
		l.buf = appendText(l.buf, unix.NFTA_SET_ELEM_LIST_SET, set.Name)
		l.list = len(l.buf)
		l.buf = appendAttr(l.buf, unix.NLA_F_NESTED|unix.NFTA_SET_ELEM_LIST_ELEMENTS, nil)
	}
	start := len(l.buf)
	l.buf = appendAttr(l.buf, unix.NLA_F_NESTED|unix.NFTA_LIST_ELEM, nil)
	l.data(unix.NFTA_SET_ELEM_KEY, key)
	if value != nil {
		l.data(unix.NFTA_SET_ELEM_DATA, value)
	}
	if end {
		l.buf = appendAttr(l.buf, unix.NFTA_SET_ELEM_FLAGS, be32(unix.NFT_SET_ELEM_INTERVAL_END))
	}
	endNest(l.buf[start:])
}

func (l *loader) data(kind uint16, value []byte) {
	start := len(l.buf)
	l.buf = appendAttr(l.buf, unix.NLA_F_NESTED|kind, nil)
	l.buf = appendAttr(l.buf, unix.NFTA_DATA_VALUE, value)
	endNest(l.buf[start:])
}

func (l *loader) endMessage() {
	if l.set != nil {
		endNest(l.buf[l.list:])
		endMessage(l.buf[l.message:])
		l.set = nil
	}
}

// mayCommit marks a place where one transaction may end and the next begin.
func (l *loader) mayCommit() {
	if len(l.buf) < smallTransaction || l.err != nil {
		return
	}
	if l.limit == 0 {
		l.limit, l.err = l.conn.sendBuffer(maxTransaction)
		l.limit = min(l.limit, maxTransaction) - slack
	}
	if len(l.buf) > l.limit {
		_ = l.finish()
	}
}

// finish commits what is left, and returns the first error.
func (l *loader) finish() error {
	l.endMessage()
	if l.err == nil && len(l.buf) > 0 {
		l.err = l.conn.commit(l.buf)
	}
	l.buf = l.buf[:0]
	return l.err
}
