package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// clientCommand makes this program the workload: it runs inside a sandbox, times
// itself and prints one number.
const clientCommand = "client"

func runClient(windowText string, args []string) error {
	window, err := time.ParseDuration(windowText)
	if err != nil || len(args) == 0 {
		return errors.New("usage: client WINDOW WORKLOAD")
	}
	// The first call opens connections and loads the CA bundle, and is not timed.
	warm := func(operation func() error) (float64, error) {
		if err := operation(); err != nil {
			return 0, err
		}
		return repeat(window, operation)
	}
	var value float64
	switch args[0] {
	case "files":
		value, err = inScratch(func(dir string) (float64, error) { return warm(smallFile(dir)) })
	case "clone":
		value, err = inScratch(func(dir string) (float64, error) { return repeat(window, clone(dir)) })
	case "bulk":
		value, err = warm(readChunks(args[1]))
		value = chunkSize / value
	case "request":
		value, err = warm(ping("https", true))
	case "connect":
		value, err = warm(ping("http", false))
	case "lookup":
		value, err = warm(lookup(func() string { return server }))
	case "lookup-new":
		n := 0
		value, err = warm(lookup(func() string { n++; return fmt.Sprintf("n%d.site.test", n) }))
	default:
		err = fmt.Errorf("no workload %q", args[0])
	}
	if err == nil {
		fmt.Println(value)
	}
	return err
}

func inScratch(measure func(dir string) (float64, error)) (float64, error) {
	dir, err := os.MkdirTemp(".", "scratch-")
	if err != nil {
		return 0, err
	}
	value, err := measure(dir)
	return value, errors.Join(err, os.RemoveAll(dir))
}

// smallFile writes, examines, reads and removes a file of 4 KiB.
func smallFile(dir string) func() error {
	path, content := filepath.Join(dir, "file"), make([]byte, 4096)
	return func() error {
		writeErr := os.WriteFile(path, content, 0o644)
		_, statErr := os.Stat(path)
		_, readErr := os.ReadFile(path)
		return errors.Join(writeErr, statErr, readErr, os.Remove(path))
	}
}

// clone goes through git's transport, not its shortcut for a local path.
func clone(dir string) func() error {
	n := 0
	return func() error {
		n++
		cmd := exec.Command("git", "-c", "core.fsync=none", "clone", "--quiet", "--no-local", "origin", fmt.Sprint(dir, "/", n))
		cmd.Stderr = os.Stderr
		return cmd.Run()
	}
}

// newClient speaks HTTP/1.1 over IPv4, through a proxy if the sandbox sets one. It
// looks each host up once, since lookups are measured apart.
func newClient(keepAlive bool) *http.Client {
	resolved := map[string]string{}
	return &http.Client{Transport: &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		DisableKeepAlives: !keepAlive,
		DialContext: func(_ context.Context, _, addr string) (net.Conn, error) {
			if known, ok := resolved[addr]; ok {
				return net.Dial("tcp4", known)
			}
			conn, err := net.Dial("tcp4", addr)
			if err == nil {
				resolved[addr] = conn.RemoteAddr().String()
			}
			return conn, err
		},
	}}
}

func open(client *http.Client, url string) (io.ReadCloser, error) {
	response, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return response.Body, nil
}

func ping(scheme string, keepAlive bool) func() error {
	client := newClient(keepAlive)
	return func() error {
		body, err := open(client, scheme+"://"+server+"/ping")
		if err != nil {
			return err
		}
		defer body.Close()
		text, err := io.ReadAll(body)
		if err == nil && string(text) != "pong\n" {
			err = fmt.Errorf("got %q for a ping", text)
		}
		return err
	}
}

// chunkSize divides bulkSize.
const chunkSize = 256 << 10

// readChunks reads the next chunk of a large file, which it asks for again at its end.
func readChunks(scheme string) func() error {
	client, buf := newClient(true), make([]byte, chunkSize)
	var body io.ReadCloser = http.NoBody
	return func() error {
		_, err := io.ReadFull(body, buf)
		if errors.Is(err, io.EOF) {
			body.Close()
			if body, err = open(client, scheme+"://"+server+"/bulk"); err == nil {
				_, err = io.ReadFull(body, buf)
			}
		}
		return err
	}
}

func lookup(name func() string) func() error {
	return func() error {
		_, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip4", name())
		return err
	}
}
