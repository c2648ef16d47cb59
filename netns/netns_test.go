package netns_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/netns"
)

func TestMain(m *testing.M) { lab.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyDoRunsInTheNamespace(t *testing.T) {
	const self = "/proc/thread-self/ns/net"
	home, err := os.Readlink(self)
	must(t, err)
	seen := map[string]bool{home: true}
	for range 20 {
		ns := netns.New()
		var inside, child string
		must(t, ns.Do(func() (err error) {
			started := make(chan struct{})
			go func() {
				child, _ = os.Readlink(self)
				close(started)
			}()
			<-started
			inside, err = os.Readlink(self)
			return err
		}))
		process, _ := os.Readlink("/proc/self/ns/net")
		if seen[inside] || child != home || process != home {
			t.Fatalf("at home %s, inside %s, its goroutine %s, the process %s", home, inside, child, process)
		}
		seen[inside] = true
	}
}

func TestVethCarriesBothFamilies(t *testing.T) {
	proc, err := os.Open("/proc")
	must(t, err)
	defer proc.Close()
	var (
		spaces [2]*netns.Namespace
		links  [2]*netns.Links
		ends   [2]*netns.Link
		far    *os.File
	)
	for i := range spaces {
		spaces[i] = netns.New()
		must(t, spaces[i].Do(func() (err error) { links[i], err = netns.OpenLinks(); return err }))
		t.Cleanup(links[i].Close)
	}
	must(t, spaces[1].Do(func() (err error) { far, err = netns.Open(proc); return err }))
	defer far.Close()
	veth := netns.Veth{Name: "near", Index: 1000, MTU: 9000, PeerName: "far", PeerNamespace: far}
	ends[0], err = links[0].AddVeth(veth)
	must(t, err)
	if _, err := links[0].AddVeth(veth); !errors.Is(err, unix.EEXIST) {
		t.Errorf("a second pair of that name: %v", err)
	}
	ends[1], err = links[1].Find("far")
	must(t, err)
	must(t, errors.Join(ends[0].Up(), ends[1].Up(), ends[0].WaitReady(), ends[1].WaitReady()))

	for _, pair := range [][2]string{{"10.0.0.1", "10.9.9.9"}, {"fd00::1", "fd09::9"}} {
		addrs := [2]netip.Addr{netip.MustParseAddr(pair[0]), netip.MustParseAddr(pair[1])}
		for i, end := range ends {
			other := addrs[1-i]
			must(t, end.AddAddr(addrs[i]))
			must(t, end.AddRoute(netns.Route{To: netip.PrefixFrom(other, 8).Masked(), Via: other}))
			if bits := links[i].RouteBits(other); bits != 8 {
				t.Errorf("the route to %s has %d bits, want 8", other, bits)
			}
		}
		var listener net.Listener
		to := netip.AddrPortFrom(addrs[1], 80).String()
		must(t, spaces[1].Do(func() (err error) { listener, err = net.Listen("tcp", to); return err }))
		must(t, spaces[0].Do(func() error {
			conn, err := net.DialTimeout("tcp", to, lab.Patience)
			if err != nil {
				return err
			}
			_, err = io.WriteString(conn, "hello")
			return errors.Join(err, conn.Close())
		}))
		conn, err := listener.Accept()
		must(t, err)
		got, err := io.ReadAll(conn)
		if must(t, errors.Join(err, conn.Close(), listener.Close())); string(got) != "hello" {
			t.Errorf("%s read %q", to, got)
		}
	}

	existed := ends[1].Exists()
	must(t, errors.Join(ends[0].Delete(), ends[0].Delete()))
	if !existed || ends[1].Exists() {
		t.Errorf("the peer exists: %v before Delete, %v after", existed, ends[1].Exists())
	}
}

// threadsIn counts the process's threads that are in a namespace, named as by its link in /proc.
func threadsIn(t *testing.T, namespace string) (count int) {
	paths, err := filepath.Glob("/proc/self/task/*/ns/net")
	must(t, err)
	for _, path := range paths {
		if link, _ := os.Readlink(path); link == namespace {
			count++
		}
	}
	return count
}

func TestCloseEndsTheThreadAndFreesTheNamespace(t *testing.T) {
	proc, err := os.Open("/proc")
	must(t, err)
	defer proc.Close()
	outer, ns := netns.New(), netns.New()
	defer outer.Close()
	var links *netns.Links
	must(t, outer.Do(func() (err error) { links, err = netns.OpenLinks(); return err }))
	defer links.Close()

	// A veth pair lasts as long as the namespace of its far end, so it shows when that is freed.
	var name string
	var near *netns.Link
	must(t, ns.Do(func() error {
		file, err := netns.Open(proc)
		if err != nil {
			return err
		}
		defer file.Close()
		name, _ = os.Readlink("/proc/thread-self/ns/net")
		near, err = links.AddVeth(netns.Veth{Name: "near", MTU: 1500, PeerName: "far", PeerNamespace: file})
		return err
	}))
	if threadsIn(t, name) != 1 || !near.Exists() {
		t.Fatalf("before Close: %d threads, and the link exists: %v", threadsIn(t, name), near.Exists())
	}

	must(t, ns.Close())
	must(t, ns.Close())
	err = ns.Do(func() error {
		t.Error("Do ran its function after Close")
		return nil
	})
	if !errors.Is(err, os.ErrClosed) {
		t.Errorf("Do after Close: %v", err)
	}
	lab.Eventually(t, "the thread has ended", func() bool { return threadsIn(t, name) == 0 })
	lab.Eventually(t, "the namespace is freed", func() bool { return !near.Exists() })
}

func TestCloseBesideDo(t *testing.T) {
	ns := netns.New()
	var ran, succeeded atomic.Int32
	var all sync.WaitGroup
	for i := range 50 {
		all.Go(func() {
			if i == 25 {
				_ = ns.Close()
			}
			if ns.Do(func() error { ran.Add(1); return nil }) == nil {
				succeeded.Add(1)
			}
		})
	}
	all.Wait()
	if ran.Load() != succeeded.Load() || ran.Load() == 50 {
		t.Errorf("%d of 50 functions ran, and %d calls succeeded", ran.Load(), succeeded.Load())
	}
}
