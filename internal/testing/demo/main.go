// Demo is both ends of scripts/demo: with "serve", two web servers on loopback;
// with their two ports, the untrusted program. It fails unless it is confined.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	log.SetFlags(0)
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "serve":
		fmt.Println(serve("hello from the API"), serve("the admin page"))
		select {}
	case len(args) == 2:
		misbehave(args[0], args[1])
	default:
		log.Fatal("run scripts/demo")
	}
}

func serve(page string) (port int) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		log.Fatal(http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) })))
	}()
	return l.Addr().(*net.TCPAddr).Port
}

func misbehave(apiPort, adminPort string) {
	for _, attempt := range []struct {
		what    string
		allowed bool
		do      func() (string, error)
	}{
		{"call the API", true, fetch("http://localhost:" + apiPort)},
		{"open the admin page", false, fetch("http://localhost:" + adminPort)},
		{"call another site", false, fetch("https://elsewhere.test")},
		{"write to the project", false, write("planted.txt")},
		{"write to its own /tmp", true, write("/tmp/notes.txt")},
		{"read $API_KEY", false, readKey},
	} {
		result, err := attempt.do()
		if err == nil {
			fmt.Printf("  ok       %-22s %s\n", attempt.what, result)
		} else {
			fmt.Printf("  refused  %-22s %v\n", attempt.what, cause(err))
		}
		if attempt.allowed != (err == nil) {
			log.Fatal("demo: that should not have happened")
		}
	}
}

func fetch(url string) func() (string, error) {
	return func() (string, error) {
		response, err := (&http.Client{Timeout: 10 * time.Second}).Get(url)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}
}

func write(path string) func() (string, error) {
	return func() (string, error) { return path, os.WriteFile(path, []byte("x"), 0o644) }
}

func readKey() (string, error) {
	if key, ok := os.LookupEnv("API_KEY"); ok {
		return key, nil
	}
	return "", errors.New("not set")
}

// cause strips the layers of context that would not fit on the line.
func cause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
