// Package control is the socket through which the owner of a named run or session, and root, steer it.
// Each listens on a Unix socket in a private directory, and a connection carries one request.
// docs/protocol.md describes the messages.
//
// File permissions are not the guard. A sandboxed command has its owner's uid
// and may have been granted that directory, so it could connect to a socket or
// put its own in the place of one. Each side therefore checks the other
// (peer.go), and root treats all that another user's run says as untrusted.
package control

import (
	"encoding/json"
	"net/netip"
	"os"
	"time"
	"unicode/utf8"
)

// Version is the protocol's. A request without one is taken for version 1.
const Version = 1

// maxText bounds a command line or an error, so that it fits a packet even
// when JSON spends six bytes on each of its own.
const maxText = 8 << 10

// The operations of a first message.
const (
	OpStatus    = "status"
	OpReload    = "reload"
	OpStop      = "stop"
	OpAllow     = "allow"
	OpDeny      = "deny"
	OpExec      = "exec"
	OpDiscard   = "discard"
	OpRead      = "read"
	OpWrite     = "write"
	OpList      = "list"
	OpCall      = "call"
	OpInterrupt = "interrupt"
	OpReset     = "reset"
	OpMonitor   = "monitor"
	OpQuestions = "questions"
	OpAnswer    = "answer"
	OpSnapshot  = "snapshot"
)

// The operations that a client may send during an exec.
const (
	OpStart  = "start"
	OpSignal = "signal"
)

// What one of a command's streams can be.
const (
	StreamNull     = "null"
	StreamPipe     = "pipe"
	StreamShared   = "shared"
	StreamTerminal = "terminal"
)

// The events that come before a request's last reply.
const (
	EventNotice    = "notice"
	EventTerminal  = "terminal"
	EventStarted   = "started"
	EventEntries   = "entries"
	EventLines     = "lines"
	EventQuestions = "questions"
)

// A Request is any message from a client.
type Request struct {
	Version int    `json:"version,omitempty"`
	Op      string `json:"op"`
	// Name is checked by the run, so that renaming sockets misdirects nothing.
	Name string `json:"name,omitempty"`

	Grace time.Duration `json:"grace,omitempty"`
	Rules []string      `json:"rules,omitempty"`
	Path  Bytes         `json:"path,omitempty"`

	Args    []Bytes       `json:"args,omitempty"`
	Env     []Bytes       `json:"env,omitempty"`
	Dir     Bytes         `json:"dir,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	Streams []string      `json:"streams,omitempty"`
	Signal  int           `json:"signal,omitempty"`

	Resident string `json:"resident,omitempty"`

	Question int    `json:"question,omitempty"`
	Answer   string `json:"answer,omitempty"`

	Tag     string `json:"tag,omitempty"`
	Replace bool   `json:"replace,omitempty"`
}

// A Reply is any message from a run. The last one to a request has no Event.
type Reply struct {
	Event     string     `json:"event,omitempty"`
	Text      string     `json:"text,omitempty"`
	Process   int        `json:"process,omitempty"`
	Entries   []Entry    `json:"entries,omitempty"`
	Lines     []Line     `json:"lines,omitempty"`
	Questions []Question `json:"questions,omitempty"`
	// Size is a snapshot's, in bytes.
	Size int64 `json:"size,omitempty"`

	Error string `json:"error,omitempty"`
	// Errno is set if a file operation failed as a system call would.
	Errno int `json:"errno,omitempty"`
	// Ended is set if the error is that the session takes no more requests.
	Ended bool `json:"ended,omitempty"`
	// Absent is set if a call names a resident that is not running, and lacks the Args to start it.
	Absent bool   `json:"absent,omitempty"`
	Status Status `json:"status,omitzero"`
	Exit   *Exit  `json:"exit,omitempty"`
	Ending Ending `json:"ending,omitzero"`
	// Files go with a Handler's last reply, and are then closed.
	Files []*os.File `json:"-"`
}

// Status is what a run says of itself.
type Status struct {
	// Command is empty for a session.
	Command   []string  `json:"command"`
	Started   time.Time `json:"started,omitzero"`
	Flows     int64     `json:"flows"`
	OpenFlows int64     `json:"open_flows"`
	BytesUp   int64     `json:"bytes_up"`
	BytesDown int64     `json:"bytes_down"`
	Refusals  int64     `json:"refusals"`
	RunID     string    `json:"run_id,omitempty"`
	Published []Port    `json:"published,omitempty"`
	// Image and Snapshot are the policy's --image and --from.
	Image    string `json:"image,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
}

// A Port is one that is published: Inside is reached at the host's Address and Port.
type Port struct {
	Inside  uint16 `json:"inside"`
	Address string `json:"address"`
	Port    uint16 `json:"port"`
}

// An Exit is how a command, or a call to a resident, ended.
type Exit struct {
	Code       int           `json:"code"`
	Signal     int           `json:"signal,omitempty"`
	Limit      string        `json:"limit,omitempty"`
	Blocked    []string      `json:"blocked,omitempty"`
	Process    int           `json:"process"`
	CPUTime    time.Duration `json:"cpu_time,omitempty"`
	PeakMemory int64         `json:"peak_memory,omitempty"`
	// Died is set if the resident ended during the call, and Restarted if an earlier one had ended before it.
	Died      bool `json:"died,omitempty"`
	Restarted bool `json:"restarted,omitempty"`
	// Interrupted is set if the resident was sent SIGINT, whatever it made of that.
	Interrupted bool `json:"interrupted,omitempty"`
}

// An Ending is what a session has left to say when it is stopped.
type Ending struct {
	Notices []string `json:"notices,omitempty"`
	Changes []Change `json:"changes,omitempty"`
	// MoreChanges counts those that are left out.
	MoreChanges int `json:"more_changes,omitempty"`
	// ExitCode is the session's own status.
	ExitCode int `json:"exit_code,omitempty"`
}

// A Change is a host path that was added, changed or deleted under --overlay.
type Change struct {
	Path Bytes  `json:"path"`
	Kind string `json:"kind"`
}

// An Entry is a name in a directory.
type Entry struct {
	Name Bytes `json:"name"`
	// Kind is file, directory, symlink or other.
	Kind string `json:"kind"`
	Size int64  `json:"size"`
	// Mode holds the nine permission bits.
	Mode uint32 `json:"mode"`
	// Modified is in seconds since 1970.
	Modified float64 `json:"modified"`
}

// A Line is a sandbox.Line.
type Line struct {
	Time time.Time `json:"time"`
	Kind string    `json:"kind"`
	Text string    `json:"text"`
}

// A Question is a sandbox.Question.
type Question struct {
	ID       int        `json:"id"`
	Host     string     `json:"host,omitempty"`
	Addr     netip.Addr `json:"addr,omitzero"`
	Port     uint16     `json:"port"`
	Rule     string     `json:"rule"`
	Deadline time.Time  `json:"deadline"`
}

// Bytes is an argument, a variable or a path, which need not be UTF-8. If it is not, it travels as {"base64": ...}.
type Bytes string

type rawBytes struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON writes the form that keeps every byte.
func (b Bytes) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(b)) {
		return json.Marshal(string(b))
	}
	return json.Marshal(rawBytes{[]byte(b)})
}

// UnmarshalJSON reads either form.
func (b *Bytes) UnmarshalJSON(text []byte) error {
	if text[0] != '{' {
		return json.Unmarshal(text, (*string)(b))
	}
	var raw rawBytes
	err := decodeStrictly(text, &raw)
	*b = Bytes(raw.Base64)
	return err
}

// Convert turns a list of Bytes into one of strings, or the other way.
func Convert[To, From ~string](words []From) []To {
	converted := make([]To, len(words))
	for i, word := range words {
		converted[i] = To(word)
	}
	return converted
}

// clip shortens words to about maxText bytes in all.
func clip(words ...string) []string {
	room := maxText
	for i, word := range words {
		if len(word) >= room {
			return append(words[:i:i], word[:room]+"...")
		}
		room -= len(word) + 1
	}
	return words
}
