// Inlab runs a program on the host of a new lab, and exits with its status.
//
//	go build -o inlab ./internal/testing/lab/cmd/inlab
//	./inlab curl https://api.internal/
//
// In the program, $LAB/dns.log, http.log and tls.log are the far side's logs (JSON
// lines), $LAB/ca.pem is the CA, and http://203.0.113.1/leaked counts the packets
// sent to forbidden.test. Root, or anyone under -admin, reaches the far side with
// nsenter --net=$LAB/far.net.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

func main() {
	asUser := flag.Bool("user", false, "run as the lab's ordinary user, with that user's HOME, even if started by root")
	admin := flag.Bool("admin", false, "let an ordinary user's program keep all capabilities over the lab")
	flag.Parse()
	if flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: inlab [-user] [-admin] PROGRAM [ARG...]")
		os.Exit(2)
	}
	lab.Enter(nil)

	status, err := run(*asUser, *admin)
	if err != nil {
		fmt.Fprintln(os.Stderr, "inlab:", err)
		status = 127
	}
	os.Exit(status)
}

func run(asUser, admin bool) (int, error) {
	cmd := exec.Command(flag.Arg(0), flag.Args()[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if asUser {
		user := lab.User()
		cmd.Env = append(os.Environ(), "HOME="+user.Home, "USER="+user.Name, "LOGNAME="+user.Name)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user.Credential()}
	}
	start := lab.StartUnprivileged
	if admin {
		start = (*exec.Cmd).Start
	}
	if err := start(cmd); err != nil {
		return 0, err
	}
	return lab.Supervise(cmd)
}
