package audit

import (
	"fmt"
	"net"
	"strings"
	"time"
)

const journalSocket = "/run/systemd/journal/socket"

// A journalSink speaks journald's native protocol: one datagram of KEY=value
// lines an entry. Values are escaped, so none holds a newline. It does without
// go-systemd's client, which cannot time out when journald stalls.
type journalSink struct {
	path string
	conn *net.UnixConn
}

func openJournal(path string) (*journalSink, error) {
	s := &journalSink{path: path}
	if err := s.dial(); err != nil {
		return nil, fmt.Errorf("%w; --audit journal needs systemd-journald (for a file of that name, write ./journal)", err)
	}
	return s, nil
}

func (s *journalSink) dial() error {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: s.path})
	if err != nil {
		return err
	}
	if s.conn != nil {
		_ = s.conn.Close() // it holds nothing unsent
	}
	s.conn = conn
	return nil
}

func (s *journalSink) ready() error { return s.dial() }

func (s *journalSink) write(fields []field) error {
	entry := journalEntry(fields)
	deadline := time.Now().Add(writeTimeout)
	err := s.send(entry, deadline)
	// A restarted journald may have made its socket anew.
	if err != nil && s.dial() == nil {
		return s.send(entry, deadline)
	}
	return err
}

func (s *journalSink) send(entry []byte, deadline time.Time) error {
	if err := s.conn.SetWriteDeadline(deadline); err != nil {
		return err
	}
	_, err := s.conn.Write(entry)
	return err
}

func (s *journalSink) close() error { return s.conn.Close() }

func journalEntry(fields []field) []byte {
	const info, warning = 6, 4 // syslog priorities
	priority := info
	var entry []byte
	var message []string
	for _, f := range fields {
		entry = fmt.Appendf(entry, "EGRESSBOX_%s=%s\n", strings.ToUpper(f.key), f.value)
		switch f.key {
		case "v", "time", "run", "name":
		case "event", "verdict":
			message = append(message, f.value)
			if f.value == Deny || f.value == Limit || f.value == Lost {
				priority = warning
			}
		default:
			if strings.Contains(f.value, " ") {
				f.value = `"` + f.value + `"`
			}
			message = append(message, f.key+"="+f.value)
		}
	}
	return fmt.Appendf(entry, "MESSAGE=%s\nPRIORITY=%d\nSYSLOG_IDENTIFIER=egressbox\n", strings.Join(message, " "), priority)
}
