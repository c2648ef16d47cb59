package main

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/cli/worker"
)

func TestClientsPastTheCapAreTurnedAway(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	served, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		serveClients(ctx, listener, protocol{refusal: worker.Refusal, serve: func(_ context.Context, in io.Reader, _ io.Writer) error {
			served <- struct{}{}
			_, err := io.Copy(io.Discard, in)
			return err
		}})
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("unix", path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	for range maxClients {
		dial()
		<-served
	}
	if reply, err := io.ReadAll(dial()); !strings.Contains(string(reply), `"returncode":125`) {
		t.Errorf("one client too many got %q, %v", reply, err)
	}
	cancel()
	<-ended // though every client is still connected
}
