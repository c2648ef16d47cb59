package control

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// requestTimeout drops a client that connects and says nothing.
	requestTimeout = 5 * time.Second
	// acceptPause keeps a shortage of descriptors from becoming a busy loop.
	acceptPause = 100 * time.Millisecond
)

// Handler is the run behind a socket. Its methods are called concurrently.
type Handler interface {
	Status() Status
	// Reload reads the policy again. If it fails, the old one stays in force.
	Reload() error
	// Stop asks the command to end, and has it killed after grace. It does not wait.
	Stop(grace time.Duration)
}

// Server holds a run's name and answers for it.
type Server struct {
	name     string
	dir      *directory
	entry    unix.Stat_t // the socket's file
	listener *net.UnixListener

	// answering is held for reading while a trusted client is answered, so that
	// the reply to a stop is sent before the process ends.
	answering sync.RWMutex
}

// Listen claims name among the caller's runs. Clients wait until Serve is called.
func Listen(name string) (*Server, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	dir, err := makeOwn(os.Geteuid())
	if err != nil {
		return nil, err
	}
	s := &Server{name: name, dir: dir}
	if err := s.claim(); err != nil {
		dir.close()
		return nil, err
	}
	return s, nil
}

func (s *Server) claim() error {
	// Looking at every run's socket takes too long to be done under the lock.
	dead := s.dir.dead(s.dir.names())
	if err := s.dir.lock(lockPatience); err != nil {
		return err
	}
	defer s.dir.unlock()
	s.dir.sweep(append(dead, s.name))
	if len(find(ownPaths(os.Geteuid()), false, s.name)) > 0 {
		return fmt.Errorf("a run named %q exists already; choose another --name, or end it with: egressbox stop %s", s.name, s.name)
	}
	if err := s.bind(); err != nil {
		return fmt.Errorf("make the control socket %s/%s%s: %w", s.dir.file.Name(), s.name, suffix, err)
	}
	return nil
}

func (s *Server) bind() error {
	socket, err := newSocket(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	fd := int(socket.Fd())
	// The file takes this mode. The sticky bit exempts it from the ageing of /tmp.
	if err := unix.Fchmod(fd, unix.S_ISVTX|0o600); err != nil {
		return err
	}
	address := fmt.Sprintf("/proc/self/fd/%d/%s%s", s.dir.fd(), s.name, suffix)
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: address}); err != nil {
		return err
	}
	if err := errors.Join(unix.Lstat(address, &s.entry), unix.Listen(fd, unix.SOMAXCONN)); err != nil {
		return err
	}
	listener, err := net.FileListener(socket)
	s.listener, _ = listener.(*net.UnixListener)
	return err
}

// Dir returns the directory that holds the socket.
func (s *Server) Dir() string { return s.dir.file.Name() }

// Serve answers clients until Close.
func (s *Server) Serve(h Handler) {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		// A stranger is dropped here, so it can hold no goroutine or descriptor.
		cred, err := screen(conn)
		if err != nil || cred.Uid != 0 && cred.Uid != s.dir.stat.Uid {
			_ = conn.Close()
			continue
		}
		go s.answer(conn, cred.Pid, h)
	}
}

func (s *Server) answer(conn *net.UnixConn, pid int32, h Handler) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	var req request
	client, err := receive(conn, pid, &req)
	if err != nil {
		return
	}
	client.close()

	s.answering.RLock()
	defer s.answering.RUnlock()
	var rep reply
	switch {
	case req.Name != s.name:
		err = fmt.Errorf("the socket belongs to the run %q", s.name)
	case req.Op == opStatus:
		rep.Status = h.Status()
		rep.Status.Command = clip(rep.Status.Command...)
	case req.Op == opReload:
		err = h.Reload()
	case req.Op == opStop:
		h.Stop(req.Grace)
	default:
		err = fmt.Errorf("the run does not know the request %q; it may be of an older version", req.Op)
	}
	if err != nil {
		rep.Error = clip(err.Error())[0]
	}
	_ = send(conn, rep) // the client has gone
}

// Close gives up the name, once the replies under way are sent.
func (s *Server) Close() {
	// The file goes first: while we listen, no other run takes the name. If someone
	// deleted ours, what is there now is another run's.
	var now unix.Stat_t
	if unix.Fstatat(s.dir.fd(), s.name+suffix, &now, unix.AT_SYMLINK_NOFOLLOW) == nil && now.Ino == s.entry.Ino {
		_ = unix.Unlinkat(s.dir.fd(), s.name+suffix, 0) // else the next run sweeps it
	}
	_ = s.listener.Close()
	s.answering.Lock()
	defer s.answering.Unlock()
	s.dir.close()
}
