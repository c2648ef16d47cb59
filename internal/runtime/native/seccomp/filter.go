package seccomp

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// A filter is a policy as plain data, ready to be assembled.
type filter struct {
	arch      arch
	rules     [numberLimit][]rule // by call number; the first rule that matches decides
	otherwise action
	// newerFrom, unless it is 0, is the number from which a call without rules gets ENOSYS.
	newerFrom int
}

// set replaces the rules of a call, if the architecture has it.
func (f *filter) set(name string, rules []rule) {
	if nr, _ := f.arch.number(name); nr != absent {
		f.rules[nr] = rules
	}
}

// unlisted returns what holds for a call that has no rules.
func (f *filter) unlisted(nr int) []rule {
	if f.newerFrom > 0 && nr >= f.newerFrom {
		return []rule{when(enosys)}
	}
	return []rule{when(f.otherwise)}
}

// An action is a SECCOMP_RET value with its data.
type action uint32

const (
	allow action = unix.SECCOMP_RET_ALLOW
	kill  action = unix.SECCOMP_RET_KILL_PROCESS
)

// leniency orders actions as the kernel does when it stacks filters: the least wins.
func (a action) leniency() int64 { return int64(int32(a & unix.SECCOMP_RET_ACTION_FULL)) }

// permits reports whether the call is carried out.
func (a action) permits() bool { return a == allow || a == unix.SECCOMP_RET_LOG }

// A rule matches when all its tests hold.
type rule struct {
	action action
	tests  []test
}

func when(a action, tests ...test) rule { return rule{a, tests} }

func (r rule) equal(other rule) bool {
	return r.action == other.action && slices.EqualFunc(r.tests, other.tests, func(a, b test) bool {
		return a.arg == b.arg && a.mask == b.mask && a.jump == b.jump && a.negate == b.negate &&
			slices.Equal(a.values, b.values)
	})
}

// A test holds when argument&mask compares true with any of the values.
type test struct {
	arg    int
	mask   uint64
	jump   uint16 // BPF_JEQ, BPF_JGT or BPF_JGE; BPF_JSET only within low32
	values []uint64
	negate bool
}

// low32 is the mask for an argument that the kernel reads as an int. Comparing the
// whole register would let a caller past a refusal by setting a high bit.
const low32 = math.MaxUint32

func oneOf(arg int, values ...uint64) test {
	return test{arg: arg, mask: low32, jump: unix.BPF_JEQ, values: values}
}

func anyBit(arg int, bits uint32) test {
	return test{arg: arg, mask: low32, jump: unix.BPF_JSET, values: []uint64{uint64(bits)}}
}

func (t test) masked(mask uint64) test {
	t.mask = mask
	return t
}

// anyHighBit holds when a long argument does not fit in 32 bits.
func anyHighBit(arg int) test {
	return test{arg: arg, mask: math.MaxUint64, jump: unix.BPF_JGT, values: []uint64{low32}}
}
