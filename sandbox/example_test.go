package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/egressbox/egressbox/sandbox"
)

// The commands of a session share its files, and each has its own streams.
func ExampleSession() {
	ctx := context.Background()
	cfg, err := sandbox.LoadPolicy("--allow", "api.internal:443", "--workdir", "/home/sandbox")
	if err != nil {
		log.Fatal(err)
	}
	session, err := sandbox.NewSession(ctx, cfg, sandbox.SessionOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	for _, command := range []sandbox.Command{
		{Args: []string{"tee", "fruit"}, Stdin: strings.NewReader("pear\napple\n")},
		{Args: []string{"sort", "fruit"}, Stdout: os.Stdout},
		{Args: []string{"grep", "plum", "fruit"}},
	} {
		process, err := session.Exec(ctx, command)
		if err != nil {
			log.Fatal(err)
		}
		exit, err := process.Wait()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(command.Args[0], "exited with", exit.Code)
	}
	// Output:
	// tee exited with 0
	// apple
	// pear
	// sort exited with 0
	// grep exited with 1
}

// A timeout ends one command and all that it started. The session goes on.
func ExampleSession_Exec() {
	ctx := context.Background()
	cfg, err := sandbox.LoadPolicy("--net", "none")
	if err != nil {
		log.Fatal(err)
	}
	session, err := sandbox.NewSession(ctx, cfg, sandbox.SessionOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	for _, script := range []string{"sleep 60 & sleep 60", "true"} {
		process, err := session.Exec(ctx, sandbox.Command{Args: []string{"sh", "-c", script}, Timeout: 2 * time.Second})
		if err != nil {
			log.Fatal(err)
		}
		exit, err := process.Wait()
		fmt.Printf("%d %q %v\n", exit.Code, exit.Limit, err)
	}
	// Output:
	// 124 "timeout" <nil>
	// 0 "" <nil>
}

// A Sandbox runs one command, and ends with it.
func ExampleSandbox() {
	cfg, err := sandbox.LoadPolicy("--allow", "api.internal:443")
	if err != nil {
		log.Fatal(err)
	}
	box, err := sandbox.New(cfg, sandbox.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()
	if err := box.Start(sandbox.Command{Args: []string{"getent", "hosts", "example.com"}}); err != nil {
		log.Fatal(err)
	}
	result, err := box.Wait()
	fmt.Println(result.Blocked, err)
	// Output: [example.com] <nil>
}
