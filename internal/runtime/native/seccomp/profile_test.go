package seccomp

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	docker "github.com/moby/profiles/seccomp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

var testPass = Pass{0x1122334455667788, 0x99aabbccddeeff00, 7}

// dockerDefault encodes the profile as Docker does to make its default.json.
func dockerDefault(t testing.TB) []byte {
	text, err := json.Marshal(docker.DefaultProfile())
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func allowBut(entries ...string) []byte {
	return []byte(`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [` + strings.Join(entries, ",") + `]}`)
}

func load(t testing.TB, a arch, profile []byte) machine {
	t.Helper()
	code, err := compile(profile, testPass, host{a, [2]int{6, 1}})
	if err != nil {
		t.Fatal(err)
	}
	return newMachine(t, a, code)
}

func TestDockerDefaultProfile(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		m := load(t, a, dockerDefault(t))
		m.expect(allow, "read")
		m.expect(allow, "arch_prctl") // by architecture
		m.expect(allow, "ptrace")     // by kernel version
		m.expect(eperm, "mount")      // needs a capability
		m.expect(eperm, "keyctl")
		m.expect(enosys, "clone3")
		m.expect(allow, "clone", unix.CLONE_VM)
		m.expect(eperm, "clone", unix.CLONE_NEWUSER)
		m.expect(allow, "socket", unix.AF_INET)
		m.expect(eperm, "socket", unix.AF_VSOCK)
		m.expect(eperm, "socket", high|unix.AF_VSOCK)
	}
}

func TestCallsNewerThanTheProfileGetENOSYS(t *testing.T) {
	profile := func(otherwise, names string) []byte {
		return fmt.Appendf(nil, `{"defaultAction": "SCMP_ACT_%s", "syscalls": [{"names": [%s], "action": "SCMP_ACT_ALLOW"}]}`, otherwise, names)
	}
	for _, a := range []arch{amd64, arm64} {
		for name, otherwise := range map[string]action{"ERRNO": eperm, "KILL_PROCESS": kill} {
			m := load(t, a, profile(name, `"read", "statx"`))
			m.expect(allow, "statx")
			m.expect(otherwise, "mount")
			m.expect(enosys, "io_pgetevents") // the very next
			m.expect(enosys, "clone3")
			m.expect(enosys, "faccessat2")
			if got := m.raw(a, numberLimit+100); got != enosys {
				t.Errorf("a call of the future gets %#x", got)
			}
		}
		m := load(t, a, profile("ERRNO", `"faccessat2"`))
		m.expect(enosys, "clone3")
		m.expect(eperm, "close_range")
		load(t, a, profile("LOG", `"read"`)).expect(unix.SECCOMP_RET_LOG, "clone3")
	}
}

func TestProfileEntries(t *testing.T) {
	const deny = `"names": ["dup"], "action": "SCMP_ACT_ERRNO"`
	for fields, want := range map[string]action{
		deny:                         eperm,
		deny + `, "errnoRet": 0`:     errno(0),
		deny + `, "errnoRet": 13`:    errno(unix.EACCES),
		deny + `, "errno": "ENOSYS"`: enosys,

		deny + `, "args": null, "includes": {}, "excludes": null, "comment": "x"`: eperm,

		deny + `, "includes": {"caps": ["CAP_SYS_ADMIN"]}`: allow,
		deny + `, "excludes": {"caps": ["CAP_SYS_ADMIN"]}`: eperm,
		deny + `, "includes": {"arches": ["amd64"]}`:       eperm,
		deny + `, "includes": {"arches": ["arm64"]}`:       allow,
		deny + `, "excludes": {"arches": ["amd64"]}`:       allow,
		deny + `, "includes": {"minKernel": "6.1"}`:        eperm,
		deny + `, "includes": {"minKernel": "6.10"}`:       allow,
		deny + `, "excludes": {"minKernel": "5.19"}`:       allow,

		`"name": "dup", "action": "SCMP_ACT_KILL"`:                       unix.SECCOMP_RET_KILL_THREAD,
		`"name": "dup", "action": "SCMP_ACT_TRAP"`:                       unix.SECCOMP_RET_TRAP,
		`"names": ["dup", "not_yet"], "action": "SCMP_ACT_LOG"`:          unix.SECCOMP_RET_LOG,
		`"names": ["dup", "chown32"], "action": "SCMP_ACT_KILL_PROCESS"`: kill,
	} {
		t.Run(fields, func(t *testing.T) {
			m := load(t, amd64, allowBut("{"+fields+"}"))
			m.expect(want, "dup")
			m.expect(allow, "dup2")
		})
	}
}

func TestStrictestMatchingRuleWins(t *testing.T) {
	m := load(t, amd64, allowBut(
		`{"names": ["dup"], "action": "SCMP_ACT_ALLOW"}`,
		`{"names": ["dup"], "action": "SCMP_ACT_ERRNO", "args": [
			{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}, {"index": 0, "value": 2, "op": "SCMP_CMP_EQ"}]}`,
		`{"names": ["dup"], "action": "SCMP_ACT_KILL_PROCESS", "args": [
			{"index": 0, "value": 2, "op": "SCMP_CMP_EQ"}, {"index": 1, "value": 9, "op": "SCMP_CMP_EQ"}]}`))
	m.expect(allow, "dup", 0, 9)
	m.expect(eperm, "dup", 1, 9)
	m.expect(eperm, "dup", 2, 0)
	m.expect(kill, "dup", 2, 9)
}

func TestPassOpensThreeCallsOnly(t *testing.T) {
	shown := []uint64{0, 0, 0, testPass[0], testPass[1], testPass[2]}
	for _, a := range []arch{amd64, arm64} {
		m := load(t, a, []byte(`{"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 38}`))
		m.expect(enosys, "execveat", shown...)
		for _, name := range []string{"execve", "write", "exit_group"} {
			m.expect(allow, name, shown...)
			for bit := range 3 * 64 {
				wrong := append([]uint64{}, shown...)
				wrong[3+bit/64] ^= 1 << (bit % 64)
				m.expect(enosys, name, wrong...)
			}
		}
	}
}

func TestOperatorsMatchTheirArithmetic(t *testing.T) {
	half := rapid.SampledFrom([]uint64{0, 1, 2, 1 << 31, low32})
	word := rapid.Custom(func(t *rapid.T) uint64 { return half.Draw(t, "high")<<32 | half.Draw(t, "low") })
	rapid.Check(t, func(r *rapid.T) {
		arg, value, two := word.Draw(r, "arg"), word.Draw(r, "value"), word.Draw(r, "valueTwo")
		index := rapid.IntRange(0, 5).Draw(r, "index")
		for op, holds := range map[string]bool{
			"EQ": arg == value, "NE": arg != value, "LT": arg < value, "LE": arg <= value,
			"GT": arg > value, "GE": arg >= value, "MASKED_EQ": arg&value == two&value,
		} {
			m := load(t, amd64, allowBut(fmt.Sprintf(`{"names": ["mmap"], "action": "SCMP_ACT_ERRNO", "args":
				[{"index": %d, "value": %d, "valueTwo": %d, "op": "SCMP_CMP_%s"}]}`, index, value, two, op)))
			if got := m.raw(amd64, 9, append(make([]uint64, index), arg)...); (got == eperm) != holds {
				r.Fatalf("%s gives %#x", op, got)
			}
		}
	})
}

// oneRuleEach gives each of n values of dup's argument an errno of its own.
func oneRuleEach(n int) []byte {
	var entries []string
	for i := range n {
		entries = append(entries, fmt.Sprintf(`{"names": ["dup"], "action": "SCMP_ACT_ERRNO", "errnoRet": %d,
			"args": [{"index": 0, "value": %d, "op": "SCMP_CMP_EQ"}]}`, i+1, 1<<20+i))
	}
	return allowBut(entries...)
}

func TestJumpsLongerThanOneByte(t *testing.T) {
	m := load(t, native(), oneRuleEach(500))
	for i := range uint64(500) {
		m.expect(errno(unix.Errno(i+1)), "dup", 1<<20+i)
	}
	m.expect(allow, "dup", 0)
	m.expect(allow, "read")
	m.expect(allow, "statx")
	code, err := Compile(oneRuleEach(500), testPass)
	if err != nil {
		t.Fatal(err)
	}
	if got := underFilters(t, [][]unix.SockFilter{code}, unix.SYS_DUP, [6]uintptr{1<<20 + 499}); got != 500 {
		t.Errorf("the kernel gives errno %d", got)
	}
}

var badProfiles = map[string]string{
	``:                                      "ends early",
	`{}`:                                    "defaultAction",
	`null`:                                  "defaultAction",
	`[]`:                                    "array",
	"{\n\n,}":                               "line 3",
	`{"defaultAction": "allow"}`:            `"allow"`,
	`{"defaultAction": "SCMP_ACT_NOTIFY"}`:  "listener",
	`{"defaultAction": "SCMP_ACT_TRACE"}`:   "tracer",
	`{"defaultAction": "SCMP_ACT_LOG"} {}`:  "follows",
	`{"syscall": []}`:                       `"syscall"`,
	`{"syscalls": [], "Syscalls": []}`:      "twice",
	`{"listenerPath": "/x"}`:                "listenerPath",
	`{"flags": ["SECCOMP_FILTER_FLAG_NO"]}`: "FLAG_NO",
}

var badEntries = map[string]string{
	`"action": "SCMP_ACT_ERRNO"`:                                                    "names",
	`"names": ["dup"]`:                                                              "unknown action",
	`"names": ["exceve"], "action": "SCMP_ACT_ERRNO"`:                               `"exceve"`,
	`"name": "dup", "action": "SCMP_ACT_ERRNO", "errnoRet": 5000`:                   "5000",
	`"name": "dup", "action": "SCMP_ACT_ERRNO", "errno": "EWHAT"`:                   "EWHAT",
	`"name": "dup", "action": "SCMP_ACT_ALLOW", "arg": []`:                          `"arg"`,
	`"name": "dup", "action": "SCMP_ACT_ALLOW", "args": [{"op": "EQ"}]`:             `"EQ"`,
	`"name": "dup", "action": "SCMP_ACT_ALLOW", "args": [{"index": 6}]`:             "index 6",
	`"name": "dup", "action": "SCMP_ACT_ALLOW", "args": [{"value": -1}]`:            "-1",
	`"name": "dup", "action": "SCMP_ACT_KILL", "includes": {"arches": ["x86_64"]}`:  "x86_64",
	`"name": "dup", "action": "SCMP_ACT_ALLOW", "excludes": {"arches": ["x86_64"]}`: "x86_64",
	`"name": "dup", "action": "SCMP_ACT_KILL", "includes": {"minKernel": "new"}`:    `"new"`,

	`"name": "dup", "action": "SCMP_ACT_ALLOW", "args": [{"op": "SCMP_CMP_GE"}, {"op": "SCMP_CMP_LE"}]`: "any of them",
}

func TestBadProfileIsRefusedByName(t *testing.T) {
	refused := func(profile []byte, want string) {
		if _, err := Compile(profile, testPass); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s: got %v, want %q", profile, err, want)
		}
	}
	for profile, want := range badProfiles {
		refused([]byte(profile), want)
	}
	for fields, want := range badEntries {
		refused(allowBut("{"+fields+"}"), want)
	}
	refused(oneRuleEach(2000), "4096")
}

func FuzzCompile(f *testing.F) {
	f.Add(dockerDefault(f))
	f.Add(oneRuleEach(2))
	for profile := range badProfiles {
		f.Add([]byte(profile))
	}
	for fields := range badEntries {
		f.Add(allowBut("{" + fields + "}"))
	}
	f.Fuzz(func(t *testing.T, profile []byte) {
		code, err := compile(profile, testPass, host{amd64, [2]int{6, 1}})
		if err != nil {
			return
		}
		m := newMachine(t, amd64, code) // checks every jump
		m.expect(allow, "execve", 0, 0, 0, testPass[0], testPass[1], testPass[2])
		if m.raw(unix.AUDIT_ARCH_I386, 1) != kill || m.raw(amd64, x32Bit) != enosys {
			t.Error("a foreign ABI gets through")
		}
	})
}
