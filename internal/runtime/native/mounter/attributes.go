package mounter

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/native/notify"
)

// The sizes of ACLs that say nothing beyond a file's mode. cp -p sets those on whatever it copies.
const (
	emptyACL    = 4
	modeOnlyACL = emptyACL + 3*8
)

// tellOfAttribute says, once, that a refused call would have stored something. Programs such as cp -a
// take the refusal for a filesystem without attributes, and say nothing (promise 12: no silent loss).
// What it reads decides only that line, so it does not matter if the command changes it meanwhile.
func (m *Mounter) tellOfAttribute(call notify.Call) {
	c, err := openCaller(m.Proc, call)
	if err != nil {
		return
	}
	defer c.Close()
	memory, err := c.Open("mem", unix.O_RDONLY)
	if err != nil {
		return
	}
	name, _ := notify.ReadString(memory, call.Args[1]) // without a name, the call would fail anywhere
	size := call.Args[3]
	if strings.HasPrefix(name, "user.") ||
		name == "system.posix_acl_access" && size > modeOnlyACL || name == "system.posix_acl_default" && size > emptyACL {
		m.toldOfAttributes.Do(func() {
			m.Warn("an extended attribute or an ACL was not set, since --permit nested refuses them; files that are copied or rewritten here lose theirs")
		})
	}
}
