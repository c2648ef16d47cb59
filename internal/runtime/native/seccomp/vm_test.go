package seccomp

import (
	"encoding/binary"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A machine runs a filter in x/net's BPF interpreter, for any architecture.
type machine struct {
	t    testing.TB
	arch arch
	vm   *bpf.VM
}

func newMachine(t testing.TB, a arch, code []unix.SockFilter) machine {
	t.Helper()
	program := make([]bpf.Instruction, len(code))
	for i, c := range code {
		program[i] = bpf.RawInstruction{Op: c.Code, Jt: c.Jt, Jf: c.Jf, K: c.K}.Disassemble()
	}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	return machine{t, a, vm}
}

func (m machine) raw(a arch, nr uint32, args ...uint64) action {
	m.t.Helper()
	// The interpreter loads words big-endian; the kernel lays an argument out low word first.
	data := make([]byte, offsetArgs+8*syscallArgs)
	binary.BigEndian.PutUint32(data[offsetNumber:], nr)
	binary.BigEndian.PutUint32(data[offsetArch:], uint32(a))
	for i, arg := range args {
		binary.BigEndian.PutUint32(data[offsetArgs+8*i:], uint32(arg))
		binary.BigEndian.PutUint32(data[offsetArgs+8*i+4:], uint32(arg>>32))
	}
	result, err := m.vm.Run(data)
	if err != nil {
		m.t.Fatal(err)
	}
	return action(result)
}

// expect checks one call, unless the architecture lacks it.
func (m machine) expect(want action, name string, args ...uint64) {
	m.t.Helper()
	nr, known := m.arch.number(name)
	if !known {
		m.t.Fatalf("%s is no system call", name)
	}
	if nr == absent {
		return
	}
	if got := m.raw(m.arch, uint32(nr), args...); got != want {
		m.t.Errorf("%v: %s%#x gives %#x, want %#x", m.arch, name, args, got, want)
	}
}

func errno(e unix.Errno) action { return unix.SECCOMP_RET_ERRNO | action(e) }
