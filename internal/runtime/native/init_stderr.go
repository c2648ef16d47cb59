package native

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/native/pid1"
)

const (
	// maxInitStderr is room for a crash's traceback.
	maxInitStderr = 1 << 20
	// maxQuoted is how much of it an error quotes.
	maxQuoted = 1000
	// takeOverPatience is far longer than init takes to start, even on a busy host.
	takeOverPatience = 10 * time.Second
)

// initialiserAdvice is for an embedding program whose initialisers cannot work in init.
const initialiserAdvice = "init has no environment, no arguments and no network, so if a package's initialiser needs those, " +
	`move that work to main, or add import _ "github.com/egressbox/egressbox/sandbox" to that package`

// newInitStderr returns a file in memory. With the caller's own stderr, init would
// keep whoever reads that from seeing its end.
func newInitStderr() (*os.File, error) {
	fd, err := unix.MemfdCreate("init's stderr", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file for init's messages: %w", err)
	}
	return os.NewFile(uintptr(fd), "init's stderr"), nil
}

// readStderr returns what init's process wrote before and after package pid1 took over.
func (p *initProcess) readStderr() (before, after string, tookOver bool) {
	text, _ := io.ReadAll(io.NewSectionReader(p.stderr, 0, maxInitStderr))
	return strings.Cut(string(text), pid1.Greeting)
}

// passOnStderr shows the traceback, if init has crashed.
func (p *initProcess) passOnStderr() {
	if p.stderr == nil {
		return
	}
	if _, crash, _ := p.readStderr(); crash != "" {
		_, _ = os.Stderr.WriteString(crash)
	}
	_ = p.stderr.Close()
}

// explainEarlyEnd says why init gave no first report. cause is the error from waiting for one.
func (p *initProcess) explainEarlyEnd(cause error) error {
	p.kill()
	<-p.reaped
	said, _, tookOver := p.readStderr()
	if tookOver || !p.status.Exited() {
		return fmt.Errorf("the sandbox's init ended during set-up: %w", cause)
	}
	return fmt.Errorf("the sandbox's init is this program started again, and it exited with status %d before package sandbox could take over, saying %.*q; %s",
		p.status.ExitStatus(), maxQuoted, strings.TrimSpace(said), initialiserAdvice)
}

// warnIfInitialising explains a start that hangs in an initialiser, such as one that
// waits for a database. It ends nothing, since the initialiser may only be slow.
func (p *initProcess) warnIfInitialising(warn func(string)) {
	if p.awaitSpawn() != nil {
		return
	}
	if _, _, tookOver := p.readStderr(); !tookOver {
		warn(fmt.Sprintf("the sandbox's init is this program started again, and after %v package sandbox has not taken over; %s",
			takeOverPatience, initialiserAdvice))
	}
}
