// Package e2e drives the built binary from outside, as a user would, inside the lab.
// See package box for how to write a test.
package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestMain(m *testing.M) { box.Main(m) }
