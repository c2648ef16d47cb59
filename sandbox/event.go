package sandbox

import "github.com/egressbox/egressbox/internal/audit"

// An Event is one thing that happened in a run. Options.Observe gets each.
// It is a struct with these fields, of which those that do not apply are zero:
//
//	Event      string        the kind: EventStart, EventDNS and so on
//	Verdict    string        VerdictAllow or VerdictDeny, for a lookup, a flow or a request
//	Host       string        the destination's name, if one is known
//	Addr       netip.Addr    the destination's address
//	Port       uint16        the destination's port
//	Proto      string        ProtoTCP, ProtoUDP and so on
//	Rule       string        the deciding rule, as it was written
//	Reason     string        why, in words for people; do not parse it
//	Fix        string        the flag that would allow what was refused
//	Method     string        EventHTTP: the request's method
//	Path       string        EventHTTP: the request's path
//	Status     int           EventHTTP: the response's status
//	Program    string        EventStart, EventExec: the command's first word
//	Limit      string        EventLimit: LimitTimeout, LimitMemory and so on
//	BytesUp    int64         EventClose: what the command sent; EventLost: what did not arrive
//	BytesDown  int64         EventClose: what the command received
//	Count      int64         how many like events this one stands for; zero means one
//	ExitCode   int           EventExit, EventDone: the status with which the run or the command ended
//	Routine    bool          a refusal that ordinary programs shrug off, such as a reverse lookup
//	Detail     *EventDetail  what the audit log leaves out; often nil
//	Process    int           EventExec, EventDone, a limit that ended one command: its Process.Number
//	Question   int           EventQuestion, EventAnswer, the EventAllowAdded of an answer: the Question's ID
//	Answer     string        EventAnswer: "once", "session" or "refuse"
//	Image      string        EventStart: the image that is the root
//	ImageID    string        EventStart: the digest of its config, unless it is a directory
//	Snapshot   string        EventStart: the tag of the policy's From; EventSnapshot: the new tag
//
// The command chooses Host, Method and Path, and Reason and Fix may quote them.
// They are raw here, unlike in the audit log: escape them before you print them.
type Event = audit.Event

// An EventDetail is what learning a policy needs to know about an event. It is a struct with these fields:
//
//	Answer   []netip.Addr  an allowed EventDNS: the addresses that the client was given
//	Missing  bool          an allowed EventDNS: the name does not exist, or the lookup failed
//	Names    []string      EventClose: each TLS server name or Host that the client presented
//	Opaque   bool          EventClose: a rule by name would need tcp:// to allow the flow
//	Wanted   string        a refusal: the allow rule that Fix adds
type EventDetail = audit.Detail

// Stats are a run's totals so far. They are a struct with these fields:
//
//	Flows      int64  TCP connections and UDP flows that were allowed
//	OpenFlows  int64  those of them that have not ended
//	BytesUp    int64  what the command has sent
//	BytesDown  int64  what the command has received
//	Refusals   int64  lookups, flows and requests that were refused, apart from routine ones
type Stats = audit.Stats

// The kinds of event, in the field Event. Each is the word in the audit log.
// Later versions may add kinds.
const (
	EventStart   = audit.Start   // "start": the session, or a Sandbox's command, is about to start
	EventDNS     = audit.DNS     // "dns": a name was looked up
	EventConnect = audit.Connect // "connect": a flow was allowed or refused
	EventClose   = audit.Close   // "close": an allowed flow has ended
	EventHTTP    = audit.HTTP    // "http": an intercepted request was allowed or refused
	EventLost    = audit.Lost    // "lost": data of an allowed flow did not arrive
	EventLimit   = audit.Limit   // "limit": a limit was hit
	EventReload  = audit.Reload  // "reload": new rules were taken, or refused if Reason is set
	EventExit    = audit.Exit    // "exit": the run has ended
	EventExec    = audit.Exec    // "exec": a command of a session is about to start
	EventDone    = audit.Done    // "done": that command has ended

	EventSnapshot = audit.Snapshot // "snapshot": Session.Snapshot has kept one

	EventStandIn  = audit.StandIn  // "stand-in": a name that no rule covers got a stand-in address, in place of a lookup
	EventQuestion = audit.Question // "question": a connection that no rule covers has begun to wait
	EventAnswer   = audit.Answer   // "answer": that question is over

	EventAllowAdded    = audit.AllowAdded    // "allow-added": Session.Allow has added the Rule
	EventDenyAdded     = audit.DenyAdded     // "deny-added": Session.Deny has added the Rule
	EventDenyWithdrawn = audit.DenyWithdrawn // "deny-withdrawn": Session.Allow has taken that Rule back
)

// The values of an Event's Verdict.
const (
	VerdictAllow = audit.Allow // "allow"
	VerdictDeny  = audit.Deny  // "deny"
)

// The values of an Event's Proto. Any other protocol is "ip" and its number, like "ip47".
const (
	ProtoTCP  = "tcp"
	ProtoUDP  = "udp"
	ProtoICMP = "icmp"
)

// The values of an Event's Limit, and of a Result's. Each is the limit's flag, without dashes.
const (
	LimitTimeout   = "timeout"
	LimitCPUTime   = "cpu-time"
	LimitMemory    = "memory"
	LimitPIDs      = "pids"
	LimitTmpSize   = "tmp-size"
	LimitDiskSize  = "disk-size"
	LimitMaxUpload = "max-upload"
)
