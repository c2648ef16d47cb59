package seccomp

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func eachDefault(t *testing.T, test func(m machine)) {
	for _, a := range []arch{amd64, arm64} {
		test(newMachine(t, a, defaultFilter(a).assemble()))
	}
}

func TestTableNamesEachCallOnce(t *testing.T) {
	seen := map[string]bool{}
	for _, name := range slices.AppendSeq(strings.Fields(allowed+" "+refused), maps.Keys(conditional())) {
		if nr, _ := amd64.number(name); nr == absent || seen[name] {
			t.Errorf("%s is misspelt or repeated", name)
		}
		seen[name] = true
	}
}

func TestDefaultDecidesEveryNumber(t *testing.T) {
	eachDefault(t, func(m machine) {
		listed := map[int]bool{}
		for _, name := range slices.AppendSeq(strings.Fields(allowed+" "+refused), maps.Keys(conditional())) {
			nr, _ := m.arch.number(name)
			listed[nr] = true
		}
		for name := range strings.FieldsSeq(allowed) {
			m.expect(allow, name)
		}
		for name := range strings.FieldsSeq(refused) {
			m.expect(eperm, name)
		}
		for nr := range 2048 {
			if got := m.raw(m.arch, uint32(nr)); !listed[nr] && got != enosys {
				t.Errorf("%v: unlisted call %d gives %#x", m.arch, nr, got)
			}
		}
	})
}

// The names are repeated here so that an edit of the table cannot pass unnoticed.
func TestDefaultRefusesWhatIsPromised(t *testing.T) {
	eachDefault(t, func(m machine) {
		for name := range strings.FieldsSeq(`mount umount2 pivot_root chroot fsopen fsmount move_mount open_tree
			mount_setattr setns ptrace process_vm_readv process_vm_writev pidfd_getfd add_key request_key keyctl bpf
			userfaultfd perf_event_open open_by_handle_at init_module finit_module delete_module kexec_load kexec_file_load`) {
			m.expect(eperm, name)
		}
		for name := range strings.FieldsSeq("clone3 openat2 io_uring_setup io_uring_enter io_uring_register") {
			m.expect(enosys, name)
		}
	})
}

func TestDefaultRefusesForeignABIs(t *testing.T) {
	eachDefault(t, func(m machine) {
		for _, other := range []arch{amd64, arm64, unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_ARM} {
			if got := m.raw(other, 1); (got == kill) != (other != m.arch) {
				t.Errorf("%v: architecture %#x gives %#x", m.arch, uint32(other), got)
			}
		}
		for _, nr := range []uint32{x32Bit, x32Bit | 1, x32Bit | 520, 0xffffffff} {
			if got := m.raw(m.arch, nr); got != enosys {
				t.Errorf("%v: call %#x gives %#x", m.arch, nr, got)
			}
		}
	})
}

// high is a bit that the kernel ignores in an int argument.
const high = 1 << 32

func TestDefaultChecksArguments(t *testing.T) {
	eachDefault(t, func(m machine) {
		m.expect(allow, "clone", unix.CLONE_VM|unix.CLONE_THREAD|unix.CLONE_SIGHAND|unix.CLONE_FILES)
		m.expect(allow, "unshare", unix.CLONE_FILES|unix.CLONE_FS)
		m.expect(eperm, "unshare", unix.CLONE_NEWTIME)
		for _, flag := range []uint64{
			unix.CLONE_NEWNS, unix.CLONE_NEWUSER, unix.CLONE_NEWPID, unix.CLONE_NEWNET,
			unix.CLONE_NEWIPC, unix.CLONE_NEWUTS, unix.CLONE_NEWCGROUP,
		} {
			m.expect(eperm, "clone", flag|uint64(unix.SIGCHLD))
			m.expect(eperm, "unshare", flag)
		}

		for mode, want := range map[uint64]action{0o1777: allow, 0o4755: eperm, 0o2755: eperm, high | 0o4000: eperm} {
			for _, name := range []string{"chmod", "fchmod", "creat", "mknod"} {
				m.expect(want, name, 0, mode)
			}
			for _, name := range []string{"fchmodat", "fchmodat2", "mknodat"} {
				m.expect(want, name, 0, 0, mode)
			}
			for _, flags := range []uint64{unix.O_CREAT, unix.O_TMPFILE} {
				m.expect(want, "open", 0, flags, mode)
				m.expect(want, "openat", 0, 0, flags, mode)
			}
			m.expect(allow, "openat", 0, 0, unix.O_RDONLY|unix.O_DIRECTORY, mode)
		}

		const setConsoleKey = 0x4b49
		for _, request := range []uint64{unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD, setConsoleKey} {
			m.expect(eperm, "ioctl", 0, request)
			m.expect(eperm, "ioctl", 0, high|request)
		}
		m.expect(allow, "ioctl", 0, unix.TIOCGWINSZ)

		for persona, want := range map[uint64]action{0: allow, 0x40000: allow, 1<<64 - 1: allow, 0x400000: eperm} {
			m.expect(want, "personality", persona)
		}
	})
}

func TestDefaultAllowsOnlyOrdinarySockets(t *testing.T) {
	eachDefault(t, func(m machine) {
		for family := range uint64(64) {
			socket, pair := eperm, eperm
			switch family {
			case unix.AF_UNIX:
				socket, pair = allow, allow
			case unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK:
				socket = allow
			}
			m.expect(socket, "socket", family, unix.SOCK_DGRAM)
			m.expect(socket, "socket", high|family, unix.SOCK_DGRAM)
			m.expect(pair, "socketpair", family, unix.SOCK_STREAM)
		}
		for _, inet := range []uint64{unix.AF_INET, unix.AF_INET6} {
			m.expect(allow, "socket", inet, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_TCP)
			m.expect(allow, "socket", inet, unix.SOCK_DGRAM, unix.IPPROTO_UDP)
			m.expect(noProtocol, "socket", inet, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
			m.expect(noProtocol, "socket", inet, unix.SOCK_STREAM, unix.IPPROTO_MPTCP)
			m.expect(noProtocol, "socket", inet, unix.SOCK_DGRAM, unix.IPPROTO_L2TP)
			for _, kind := range []uint64{unix.SOCK_RAW, unix.SOCK_SEQPACKET, unix.SOCK_DCCP, unix.SOCK_PACKET} {
				m.expect(eperm, "socket", inet, kind)
			}
		}
		m.expect(eperm, "socket", unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER)
		m.expect(eperm, "socket", unix.AF_NETLINK, unix.SOCK_RAW, high|unix.NETLINK_XFRM)
		m.expect(noProtocol, "socket", unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_AUDIT)
	})
}

func TestDefaultStaysShort(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		n := len(defaultFilter(a).assemble())
		t.Logf("%v: %d instructions", a, n)
		if n > 200 { // one comparison for each call would make over 350
			t.Errorf("%v: every run loads %d instructions", a, n)
		}
	}
}

func BenchmarkDefault(b *testing.B) {
	for b.Loop() {
		Default()
	}
}
