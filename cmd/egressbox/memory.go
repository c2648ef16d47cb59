package main

import (
	"os"
	"runtime/debug"
)

// memoryLimit is where package memory refuses the command's traffic, unless GOMEMLIMIT says
// otherwise. It is twice what the largest policy and a full table of relayed flows need.
const memoryLimit = 512 << 20

func init() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
	}
}
