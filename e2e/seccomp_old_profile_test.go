package e2e

import (
	"encoding/json"
	"slices"
	"testing"

	docker "github.com/moby/profiles/seccomp"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestSeccompProfileOlderThanClone3(t *testing.T) {
	profile := docker.DefaultProfile()
	for _, entry := range profile.Syscalls {
		entry.Names = slices.DeleteFunc(entry.Names, func(name string) bool { return name == "clone3" })
	}
	profile.Syscalls = slices.DeleteFunc(profile.Syscalls, func(entry *docker.Syscall) bool { return len(entry.Names) == 0 })
	text, err := json.Marshal(profile)
	if err != nil {
		t.Fatal(err)
	}
	b := box.New(t)
	b.Write("old.json", string(text))
	b.Py("--seccomp old.json", "import threading; threading.Thread(target=print, args=['thread']).start()").Prints("thread\n")
}
