package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// These make this program the glue between runc and slirp4netns that a
// rootless container engine would be.
const (
	runcCommand      = "runc"
	runcImageCommand = "runc-image"
)

var runcVersion = []string{"sh", "-c", `echo "$(runc --version | head -n 1), $(slirp4netns --version | head -n 1)"`}

type object = map[string]any

// A runcRoot is what a container sees, besides its own /proc, /dev and /tmp.
type runcRoot struct {
	path, workdir string
	mounts        []object
}

// onHostDirectories shows the host's system directories, and the working directory writable.
func onHostDirectories(readable []string) runcRoot {
	work, _ := os.Getwd() // runc refuses an empty one.
	root := runcRoot{path: "rootfs", workdir: work, mounts: []object{{"destination": work, "source": work, "options": []string{"rbind"}}}}
	for _, dir := range append(readable, "/usr", "/bin", "/lib", "/lib64", "/etc") {
		if _, err := os.Stat(dir); err == nil {
			root.mounts = append(root.mounts, object{"destination": dir, "source": dir, "options": []string{"rbind", "ro"}})
		}
	}
	return root
}

// onImage uses an unpacked image as it is, with no overlay.
func onImage(link string) runcRoot {
	path, _ := os.Readlink(link) // With none, runc finds no command.
	return runcRoot{path: path, workdir: "/"}
}

func launchRunc(root runcRoot, command []string) error {
	user := lab.User()
	bundle, err := os.MkdirTemp(user.Home, "runc-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(bundle)
	spec, err := runcSpec(root, command)
	if err != nil {
		return err
	}
	err = errors.Join(
		os.WriteFile(bundle+"/config.json", spec, 0o644), os.Mkdir(bundle+"/rootfs", 0o755),
		os.Chown(bundle, user.UID, user.GID), os.Chown(bundle+"/rootfs", user.UID, user.GID),
		unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), // To inherit the container from runc.
	)
	if err != nil {
		return err
	}
	runc := func(args ...string) error {
		cmd := exec.Command("runc", append(append([]string{"--root", bundle + "/state"}, args...), filepath.Base(bundle))...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user.Credential()}
		return cmd.Run()
	}

	if err := runc("create", "--bundle", bundle, "--pid-file", bundle+"/pid"); err != nil {
		return err
	}
	return errors.Join(runCreated(bundle+"/pid", func() error { return runc("start") }), runc("delete", "--force"))
}

// runCreated gives a created container its network, starts it and waits for it.
func runCreated(pidFile string, start func() error) error {
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	ready, readyWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	// It keeps the caller's uid, because /dev/net/tun is root's alone on some machines.
	slirp := exec.Command("slirp4netns", "--configure", "--mtu=65520", "--disable-host-loopback", "--ready-fd=3", string(text), "tap0")
	slirp.ExtraFiles, slirp.Stderr = []*os.File{readyWriter}, os.Stderr
	if err := slirp.Start(); err != nil {
		return err
	}
	defer func() {
		_ = slirp.Process.Kill()
		_ = slirp.Wait()
	}()
	readyWriter.Close()
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("slirp4netns did not start: %w", err)
	}

	if err := start(); err != nil {
		return err
	}
	container, _ := os.FindProcess(pid) // Never fails on Unix.
	state, err := container.Wait()
	if err == nil && !state.Success() {
		err = errors.New(state.String())
	}
	return err
}

// runcSpec is a rootless container.
func runcSpec(root runcRoot, command []string) ([]byte, error) {
	mounts := []object{
		{"destination": "/proc", "type": "proc", "source": "proc"},
		{"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
		{"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
	}
	var namespaces []object
	for _, kind := range []string{"user", "mount", "pid", "ipc", "uts", "network"} {
		namespaces = append(namespaces, object{"type": kind})
	}
	user := lab.User()
	return json.Marshal(object{
		"ociVersion": "1.0.2",
		"root":       object{"path": root.path, "readonly": true},
		"process":    object{"args": command, "cwd": root.workdir, "env": os.Environ(), "noNewPrivileges": true, "capabilities": object{}},
		"mounts":     append(mounts, root.mounts...),
		"linux": object{
			"namespaces":  namespaces,
			"uidMappings": []object{{"containerID": 0, "hostID": user.UID, "size": 1}},
			"gidMappings": []object{{"containerID": 0, "hostID": user.GID, "size": 1}},
		},
	})
}
