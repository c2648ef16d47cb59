package sandbox

import "github.com/egressbox/egressbox/internal/egress/memcap"

// CapMemory makes every sandbox refuse new flows and lookups while two thirds of
// the Go runtime's memory limit (GOMEMLIMIT) are in use. The runtime cannot tell
// whose memory that is, so call it only in a program that holds little of its own.
func CapMemory() { memcap.Enforce() }
