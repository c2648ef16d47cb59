package seccomp

import (
	"maps"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// allowed lists the calls that pass whatever their arguments. A call that this file
// does not name gets ENOSYS, as on an older kernel, so that programs fall back.
// These get it on purpose:
//
//	clone3, openat2  their flags and mode lie behind a pointer, which a filter cannot follow
//	io_uring_*       its operations bypass the filter
//	memfd_secret     pins memory that nothing can measure
const allowed = "" +
	// Descriptors.
	`read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek
	close close_range dup dup2 dup3 fcntl flock pipe pipe2 sendfile splice tee vmsplice
	copy_file_range fsync fdatasync sync syncfs sync_file_range fadvise64 readahead
	fallocate ftruncate cachestat ` +
	// Paths. mkdir needs no check of its mode: the kernel drops setuid and setgid from it.
	`stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 getdents
	getdents64 getcwd chdir fchdir mkdir mkdirat rmdir rename renameat renameat2 link linkat
	symlink symlinkat readlink readlinkat unlink unlinkat truncate umask chown fchown lchown
	fchownat utime utimes futimesat utimensat
	getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat
	listxattr llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat ` +
	// Libraries learn a mount's identity from it. The handle is useless without open_by_handle_at.
	`name_to_handle_at ` +
	// Waiting.
	`poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
	epoll_pwait2 eventfd eventfd2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
	futex futex_waitv futex_wake futex_wait futex_requeue set_robust_list get_robust_list ` +
	// The old asynchronous I/O, which databases use, only reads, writes and polls.
	`io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents ` +
	// Memory.
	`brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall
	munlockall mseal membarrier memfd_create remap_file_pages map_shadow_stack
	pkey_alloc pkey_free pkey_mprotect ` +
	// OpenBLAS and the JVM place their own pages on NUMA nodes.
	`mbind get_mempolicy set_mempolicy set_mempolicy_home_node ` +
	// Processes. The PID namespace bounds whom they can name.
	`fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid
	setpgid getpgrp getsid setsid pidfd_open pidfd_send_signal process_mrelease prctl arch_prctl
	set_tid_address set_thread_area get_thread_area rseq rseq_slice_yield restart_syscall
	getrlimit setrlimit prlimit64 getrusage times uname sysinfo getcpu getrandom
	getpriority setpriority ioprio_get ioprio_set sched_yield sched_getaffinity sched_setaffinity
	sched_getattr sched_setattr sched_getparam sched_setparam sched_getscheduler
	sched_setscheduler sched_get_priority_max sched_get_priority_min sched_rr_get_interval ` +
	// Identity. With one mapped user and no capability, these can change nothing.
	`getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid
	setfsuid setgid setregid setresgid setfsgid setgroups capget capset ` +
	// Signals.
	`kill tkill tgkill pause sigaltstack signalfd signalfd4 rt_sigaction rt_sigprocmask
	rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo ` +
	// Time. The two adjtime calls only read the clock's state without a capability.
	`time gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep alarm getitimer
	setitimer timer_create timer_delete timer_gettime timer_settime timer_getoverrun
	timerfd_create timerfd_gettime timerfd_settime adjtimex clock_adjtime ` +
	// Sockets that socket has let through.
	`bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
	sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg ` +
	// System V and POSIX IPC, private to the IPC namespace.
	`shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
	mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr ` +
	// A command may confine itself further.
	`seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self ` +
	// The kernel makes a process call these when the host traces it.
	`uprobe uretprobe`

// refused lists the calls that get EPERM.
const refused = "" +
	// Mounts and namespaces.
	`mount umount2 pivot_root chroot open_tree open_tree_attr move_mount mount_setattr
	fsopen fsconfig fsmount fspick setns ` +
	// Opens a file without walking a path, so past every mount.
	`open_by_handle_at ` +
	// The insides of other processes.
	`ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp
	move_pages migrate_pages ` +
	// Keyrings are inherited from the caller's session.
	`add_key request_key keyctl ` +
	// Large parts of the kernel that exploits lean on and ordinary programs do not.
	`bpf perf_event_open userfaultfd fanotify_init modify_ldt ` +
	// Running the machine.
	`init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff
	acct quotactl quotactl_fd syslog iopl ioperm vhangup sethostname setdomainname
	settimeofday clock_settime`

const (
	eperm  = unix.SECCOMP_RET_ERRNO | action(unix.EPERM)
	enosys = unix.SECCOMP_RET_ERRNO | action(unix.ENOSYS)
	// What a kernel without the protocol says, which makes its users try another.
	noProtocol = unix.SECCOMP_RET_ERRNO | action(unix.EPROTONOSUPPORT)

	newNamespace = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET
	unshareable = unix.CLONE_FILES | unix.CLONE_FS | unix.CLONE_SYSVSEM |
		unix.CLONE_THREAD | unix.CLONE_SIGHAND | unix.CLONE_VM
	// open ignores its mode without one of these. The second is O_TMPFILE's own bit.
	creates = unix.O_CREAT | 0o20000000
	// PER_LINUX32, UNAME26 and ADDR_NO_RANDOMIZE, which the sanitizers need.
	harmlessPersona = 0x8 | 0x20000 | 0x40000
	socketTypeMask  = 0xf
)

// conditional returns the calls that pass or not by their arguments. The first rule
// that matches decides.
func conditional() map[string][]rule {
	family := func(families ...uint64) test { return oneOf(0, families...) }
	kind := func(kinds ...uint64) test { return oneOf(1, kinds...).masked(socketTypeMask) }
	protocol := func(protocols ...uint64) test { return oneOf(2, protocols...) }
	inet := family(unix.AF_INET, unix.AF_INET6)

	calls := map[string][]rule{
		"clone":   {when(eperm, anyBit(0, newNamespace)), when(allow)},
		"unshare": {when(eperm, anyBit(0, ^uint32(unshareable))), when(allow)},

		"ioctl": {
			// Typing into a terminal; pasting into a console; loading a line discipline's module.
			when(eperm, oneOf(1, unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD)),
			// The KD and VT groups, which can rebind a console's keys.
			when(eperm, oneOf(1, 'K'<<8, 'V'<<8).masked(0xffffff00)),
			when(allow),
		},

		// Any other family or protocol could load a module, or leave by a way that the
		// firewall does not see (vsock). ICMP here is the unprivileged ping socket.
		"socket": {
			when(allow, family(unix.AF_UNIX)),
			when(allow, inet, kind(unix.SOCK_STREAM), protocol(0, unix.IPPROTO_TCP)),
			when(allow, inet, kind(unix.SOCK_DGRAM), protocol(0, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6)),
			when(noProtocol, inet, kind(unix.SOCK_STREAM, unix.SOCK_DGRAM)),
			// getifaddrs and getaddrinfo read the interfaces' addresses.
			when(allow, family(unix.AF_NETLINK), protocol(unix.NETLINK_ROUTE)),
			// Programs linked with libaudit give up on EPERM.
			when(noProtocol, family(unix.AF_NETLINK), protocol(unix.NETLINK_AUDIT)),
			when(eperm),
		},
		"socketpair": {when(allow, family(unix.AF_UNIX)), when(eperm)},

		// All ones only asks for the current value.
		"personality": {when(allow, oneOf(0, 0xffffffff)), when(eperm, anyBit(0, ^uint32(harmlessPersona))), when(allow)},
	}
	// No setuid or setgid file may be left under a writable path.
	maps.Copy(calls, withoutModeBits(unix.S_ISUID|unix.S_ISGID))
	return calls
}

// withoutModeBits returns the calls that set a file's mode, each refused if the mode has one of bits.
func withoutModeBits(bits uint32) map[string][]rule {
	check := func(mode int, more ...test) []rule {
		return []rule{when(eperm, append(more, anyBit(mode, bits))...), when(allow)}
	}
	calls := map[string][]rule{
		"creat":   check(1),
		"mknod":   check(1),
		"mknodat": check(2),
		"open":    check(2, anyBit(1, creates)),
		"openat":  check(3, anyBit(2, creates)),
	}
	for name, mode := range chmods() {
		calls[name] = check(mode)
	}
	return calls
}

// Default returns the filter that every command runs under, as the permits loosen it.
func Default(permits ...policy.Permit) []unix.SockFilter {
	return defaultFilter(native(), permits...).assemble()
}

func defaultFilter(a arch, permits ...policy.Permit) *filter {
	f := &filter{arch: a, otherwise: enosys}
	pass, refuse := []rule{when(allow)}, []rule{when(eperm)}
	for name := range strings.FieldsSeq(allowed) {
		f.set(name, pass)
	}
	for name := range strings.FieldsSeq(refused) {
		f.set(name, refuse)
	}
	for name, rules := range conditional() {
		f.set(name, rules)
	}
	for _, permit := range permits {
		for name, rules := range loosened(permit) {
			f.set(name, rules)
		}
	}
	return f
}
