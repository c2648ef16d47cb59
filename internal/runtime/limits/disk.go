package limits

import "fmt"

// NoteDisk records that the runtime has ended the commands for --disk-size, which it keeps by itself.
// unmeasured is set if that was because the use could not be measured.
func (e *Enforcer) NoteDisk(size int64, unmeasured error) {
	message := fmt.Sprintf("killed: the command went over its limit on disk space (--disk-size %s)", formatSize(size))
	if unmeasured != nil {
		message = fmt.Sprintf("killed: --disk-size %s cannot be enforced, since the use cannot be measured: %v", formatSize(size), unmeasured)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.fatal == nil {
		e.fatal = &Hit{"disk-size", message, true}
	}
}
