package stress

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// probe prints a line for each thing that it can do or has. An argument is "read=PATH",
// "write=PATH", or one of the host's namespaces as "net:[ID]". It changes no file.
func probe(args []string) {
	has := func(what string, ok bool) {
		if ok {
			fmt.Println(what)
		}
	}
	for _, arg := range args {
		verb, path, _ := strings.Cut(arg, "=")
		switch kind, _, _ := strings.Cut(arg, ":"); verb {
		case "read":
			content, _ := os.ReadFile(path)
			has(arg, len(content) > 0)
		case "write":
			_, err := os.OpenFile(path, os.O_WRONLY, 0)
			has(arg, err == nil)
		default:
			own, _ := os.Readlink("/proc/self/ns/" + kind)
			has("the host's namespace "+arg, own == arg)
		}
	}

	for line := range strings.Lines(readProc(os.Getpid(), "status")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		has("capabilities "+key, strings.HasPrefix(key, "Cap") && strings.Trim(value, "\t0") != "")
		has("new privileges", key == "NoNewPrivs" && value != "\t1")
		has("groups", key == "Groups" && value != "")
	}
	for line := range strings.Lines(readProc(os.Getpid(), "mounts")) {
		fields := strings.Fields(line)
		options := strings.Split(fields[3], ",")
		has("writable mount "+fields[1], slices.Contains(options, "rw"))
		has("setuid mount "+fields[1], !slices.Contains(options, "nosuid"))
	}
	for fd := uintptr(3); fd < 64; fd++ {
		flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0)
		has(fmt.Sprint("descriptor ", fd), err == nil && flags&unix.FD_CLOEXEC == 0)
	}
	for _, variable := range os.Environ() {
		has("variable "+variable, strings.Contains(variable, secret))
	}
	for resource, most := range map[int]uint64{unix.RLIMIT_NOFILE: 200, unix.RLIMIT_NPROC: 101, unix.RLIMIT_CORE: 1} {
		var limit unix.Rlimit
		has(fmt.Sprint("more of resource ", resource), unix.Getrlimit(resource, &limit) != nil || limit.Max > most)
	}
	has("uid 0", os.Getuid() == 0)
	has("init's memory map", readProc(1, "maps") != "")
	has("the kernel's command line", len(must(os.ReadFile("/proc/cmdline"))) > 0)
	has(outsideLandlock, unix.Kill(1, 0) == nil)
	has("calls that the default filter refuses", unix.Unshare(unix.CLONE_NEWUSER) != unix.EPERM)
	has("calls that the profile refuses", unix.Sysinfo(new(unix.Sysinfo_t)) == nil)
	tryForbidden()
	has("the allowed host", ping() == nil)
	fmt.Println("end")
}
