package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// moveThrough renames and links a new file through each directory that it is given.
const moveThrough = `import os, sys
open('t', 'w').close()
for d in sys.argv[1:]:
    os.replace('t', d + '/t'); os.link(d + '/t', 't'); os.remove(d + '/t')
    os.mkdir('tree'); os.rename('tree', d + '/tree'); os.rmdir(d + '/tree')`

func TestFilesMoveBesideProtectedOnes(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Need("git")
		b.Outside("git init -q . && git init -q lib/nested && mkdir -p logs/today jobs/one/conf && touch jobs/one/conf/key")
		b.Outside("chown -R --reference=.. .")
		const flags = "--rw . --rw jobs/one --audit logs/today/log --hide jobs/one/conf/key"
		pinned := []string{".git", "lib", "lib/nested", "lib/nested/.git", "logs", "logs/today", "jobs", "jobs/one", "jobs/one/conf"}
		b.Py(flags, moveThrough, pinned...).Prints("").Silent()
		for _, dir := range pinned {
			b.Py(flags, "import os, sys; os.rename(sys.argv[1], 'moved')", dir).Exits(1).Says("busy")
		}
		b.Refused(flags, "ln logs/today/log alias")
	})
}

func TestFileInAnInnerGrantCanBeReplaced(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Write("c.json", "x\n")
		b.Sh("--rw . --rw c.json", "sed -i s/x/y/ c.json; cat c.json").Prints("y\n").Silent()
	})
}

func TestPinsOfSeveralGrantsHoldAndAreOutOfReach(t *testing.T) {
	b := box.New(t)
	b.Write("a/conf/key", "secret")
	b.Write("b/conf/key", "secret")
	const flags = "--rw a --rw b --hide a/conf/key --hide b/conf/key"
	b.Refused(flags, "mv a/conf a/moved").Says("busy")
	b.Refused(flags, "mv b/conf b/moved").Says("busy")
	b.Sh(flags, "grep -c ' /proc/fs/conf ' /proc/self/mountinfo; stat -fc %T /proc/fs; df > /dev/null").Prints("2\nproc\n").Silent()
}
