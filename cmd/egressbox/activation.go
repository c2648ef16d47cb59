package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/egressbox/egressbox/internal/cli/sdnotify"
)

const (
	// maxClients bounds memory and threads: even an idle client has a sandbox standing by.
	maxClients = 256
	// acceptPause keeps a shortage of descriptors from becoming a busy loop.
	acceptPause = 100 * time.Millisecond
)

// activatedListener returns the listening socket that systemd passed, or nil if it passed none.
func activatedListener() (net.Listener, error) {
	listeners, err := activation.Listeners()
	switch {
	case err != nil || len(listeners) == 0:
		return nil, err
	case len(listeners) > 1 || listeners[0] == nil:
		return nil, errors.New("the worker serves one listening socket; give its socket unit one ListenStream=")
	}
	return listeners[0], nil
}

// serveClients serves each connection as a worker of its own, until ctx ends.
func serveClients(ctx context.Context, listener net.Listener, p protocol) {
	manager := sdnotify.TakeManager()
	manager.Ready()
	context.AfterFunc(ctx, func() {
		manager.Stopping()
		_ = listener.Close()
	})

	var clients sync.WaitGroup
	defer clients.Wait()
	slots := make(chan struct{}, maxClients)
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		select {
		case slots <- struct{}{}:
			clients.Go(func() {
				defer func() { <-slots }()
				serveClient(ctx, conn, p)
			})
		default:
			turnAway(conn, p, fmt.Errorf("the worker has %d clients already; try again later", maxClients))
			_ = conn.Close()
		}
	}
}

func serveClient(ctx context.Context, conn net.Conn, p protocol) {
	defer func() { _ = conn.Close() }()
	// Closing also frees a write to a client that has stopped reading.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := p.serve(ctx, conn, conn); err != nil && ctx.Err() == nil {
		turnAway(conn, p, err)
	}
}

// turnAway tells the log, and in the form of a reply the client, why it is not served.
func turnAway(conn net.Conn, p protocol, cause error) {
	say("%v", cause)
	_ = printJSON(conn, p.refusal(cause)) // it may be gone
}
