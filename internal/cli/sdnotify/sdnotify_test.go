package sdnotify

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyTheMainProcessNotifies(t *testing.T) {
	address := filepath.Join(t.TempDir(), "n")
	manager, err := net.ListenPacket("unixgram", address)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = manager.Close() }()

	t.Setenv("NOTIFY_SOCKET", address)
	t.Setenv("SYSTEMD_EXEC_PID", fmt.Sprint(os.Getppid()))
	TakeManager().Stopping()
	t.Setenv("NOTIFY_SOCKET", address)
	t.Setenv("SYSTEMD_EXEC_PID", fmt.Sprint(os.Getpid()))
	TakeManager().Ready()

	heard := make([]byte, 100)
	n, _, err := manager.ReadFrom(heard)
	if err != nil {
		t.Fatal(err)
	}
	if string(heard[:n]) != "READY=1" || os.Getenv("NOTIFY_SOCKET") != "" {
		t.Errorf("heard %q first; NOTIFY_SOCKET is %q", heard[:n], os.Getenv("NOTIFY_SOCKET"))
	}
}
