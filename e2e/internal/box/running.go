package box

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// Running returns the ids of the lab's live processes whose arguments are exactly args.
// For a process inside gVisor, the id is that of gVisor's kernel.
func Running(args ...string) []int {
	pids := onHost(args)
	for _, process := range inGVisor(args) {
		pids = append(pids, process.kernel)
	}
	return pids
}

// Stats returns /proc/PID/stat of each of those processes.
func Stats(args ...string) (stats []string) {
	for _, pid := range onHost(args) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		stats = append(stats, string(stat))
	}
	for _, process := range inGVisor(args) {
		stats = append(stats, process.stat())
	}
	return stats
}

// Kernels returns the ids of the lab's gVisor kernels.
func Kernels() []int {
	return matching(func(cmdline string) bool { return strings.HasPrefix(cmdline, "runsc-sandbox\x00") })
}

func onHost(args []string) []int {
	return matching(func(cmdline string) bool { return cmdline == strings.Join(args, "\x00")+"\x00" })
}

func matching(match func(cmdline string) bool) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if got, _ := os.ReadFile(path); match(string(got)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

type guestProcess struct {
	Args   []string
	Status struct{ PID int }

	kernel int
	socket string // runsc's, for control
}

func inGVisor(args []string) (found []guestProcess) {
	for _, kernel := range Kernels() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", kernel))
		_, parent, _ := strings.Cut(string(status), "PPid:\t")
		parent, _, _ = strings.Cut(parent, "\n")
		// One thread of init has runsc's root.
		sockets, _ := filepath.Glob("/proc/" + parent + "/task/*/root/tmp/state/*.sock")
		if len(sockets) == 0 {
			continue
		}
		var reply struct{ Result []guestProcess }
		_ = json.Unmarshal(askRunsc(sockets[0], `{"method": "containerManager.ProcfsDump", "arg": {}}`, nil), &reply) // none if it has ended
		for _, process := range reply.Result {
			if slices.Equal(slices.DeleteFunc(process.Args, func(arg string) bool { return arg == "" }), args) {
				process.kernel, process.socket = kernel, sockets[0]
				found = append(found, process)
			}
		}
	}
	return found
}

func (p guestProcess) stat() string {
	reader, writer, err := os.Pipe()
	if err != nil {
		return ""
	}
	defer reader.Close()
	request := fmt.Sprintf(`{"method": "Fs.Cat", "arg": {"files": ["/proc/%d/stat"]}}`, p.Status.PID)
	askRunsc(p.socket, request, syscall.UnixRights(int(writer.Fd())))
	_ = writer.Close()
	stat, _ := io.ReadAll(reader)
	return string(stat)
}

func askRunsc(socket, request string, rights []byte) (reply json.RawMessage) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	if _, _, err := conn.WriteMsgUnix([]byte(request), rights, nil); err == nil {
		_ = json.NewDecoder(conn).Decode(&reply)
	}
	return reply
}
