package native

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/native/seccomp"
)

// maxProfileSize is a hundred times Docker's default profile.
const maxProfileSize = 2 << 20

// loadProfile compiles the operator's seccomp profile, with a new pass. name may be empty.
func loadProfile(name string) (filter []unix.SockFilter, pass seccomp.Pass, err error) {
	if name == "" {
		return nil, pass, nil
	}
	text, err := readProfile(name)
	if err == nil {
		err = binary.Read(rand.Reader, binary.NativeEndian, &pass)
	}
	if err == nil {
		filter, err = seccomp.Compile(text, pass)
	}
	if err != nil {
		return nil, pass, fmt.Errorf("--seccomp %s: %w", name, err)
	}
	return filter, pass, nil
}

func readProfile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("%w; check the path", errors.Unwrap(err))
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxProfileSize+1))
	if len(text) > maxProfileSize {
		return nil, errors.New("larger than 2 MiB; give a profile in Docker's JSON format")
	}
	return text, err
}
