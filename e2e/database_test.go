package e2e

import (
	"fmt"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// bookkeeper moves money between accounts, whose sum is always 0. Its small cache makes it write
// half of a transfer to the file before the commit. It takes one step for each line of input.
const bookkeeper = `import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript('pragma journal_mode = %s; pragma cache_size = 1; create table account(balance, padding);' % sys.argv[2])
db.execute('with recursive n(i) as (values(1) union select i + 1 from n limit 200) insert into account select 0, zeroblob(2000) from n')
print('made', flush=True); input()
db.execute('begin'); db.execute('update account set balance = balance + 1 where rowid <= 100')
print('begun', flush=True); input()
db.execute('update account set balance = balance - 1 where rowid > 100'); db.execute('commit')
db.execute('pragma wal_checkpoint')
print('committed', flush=True); input()`

// auditor prints the sum and the highest balance three times, each after a line of input.
const auditor = `for step in 1 2 3; do read _; sqlite3 -readonly "$0" 'select sum(balance), max(balance) from account' 2>&1 | grep -o -e '.*|.*' -e locked -e 'rror.*readonly'; echo "step $step"; done`

// audit runs the auditor inside, before, during and after a transfer on the host.
func audit(b *box.Box, k kernel, flags, path, journal string) box.Result {
	b.Need("sqlite3")
	host := b.StartCmd(b.Command("python3", "-c", bookkeeper, path, journal))
	host.WaitFor("made\n")
	inside := k(b, append(box.Split(flags), "--", "sh", "-c", auditor, path)...)
	for _, step := range [][2]string{{"step 1\n", "begun\n"}, {"step 2\n", "committed\n"}} {
		inside.Send("\n")
		inside.WaitFor(step[0])
		host.Send("\n")
		host.WaitFor(step[1])
	}
	inside.Send("\n")
	result := inside.Wait()
	host.Send("\n")
	host.Wait().Exits(0)
	return result
}

// What the auditor prints on the host, for each kind of journal.
var rightAudits = map[string]string{
	"delete": "0|0\nstep 1\nlocked\nstep 2\n0|1\nstep 3\n",
	"wal":    "0|0\nstep 1\n0|0\nstep 2\n0|1\nstep 3\n",
}

func TestDatabaseInALiveViewIsReadRight(t *testing.T) {
	for journal, want := range rightAudits {
		t.Run(journal, func(t *testing.T) {
			inEachLiveView(t, func(_ *testing.T, b *box.Box, k kernel, flags string) {
				b.Mkdir("data")
				audit(b, k, flags, "data/accounts", journal).Prints(want).Silent()
			})
		})
	}
}

func TestDatabaseInAnOverlayKeepsItsLocksAndIsNamed(t *testing.T) {
	for journal, want := range rightAudits {
		t.Run(journal+" on an older kernel", func(t *testing.T) {
			box.Each(t, func(_ *testing.T, b *box.Box) {
				b.Mkdir("data")
				audit(b, olderKernel, "", "data/a.db", journal).Prints(want).Says(b.Path("data/a.db"), "add --live "+b.Dir)
			})
		})
		t.Run(journal+" under tmp", func(t *testing.T) {
			b := box.New(t)
			moveUnderTmp(t, b)
			b.Outside("mkfifo fifo") // which keeps the overlay
			audit(b, thisKernel, "", "a.sqlite3", journal).Prints(want).Says("add --live " + b.Dir)
		})
		t.Run(journal+" beside a hidden file", func(t *testing.T) {
			b := box.New(t)
			b.Write(".env", "secret")
			// A log is right only until the host removes it, with its last connection.
			if r := audit(b, thisKernel, "--live .", "a.db", journal).Prints(want); journal == "wal" {
				r.Says("a.db may be misread", "subdirectory")
			} else {
				r.Silent()
			}
		})
	}
}

func TestDatabaseThatCannotBeRightIsNamed(t *testing.T) {
	b := box.New(t)
	audit(b, thisKernel, "--overlay .", "a.db", "delete").Says(b.Path("a.db")+" may be misread", "--live")
	const alone = "--workdir /home/sandbox --ro %s:/home/sandbox/%[1]s"
	audit(b, thisKernel, fmt.Sprintf(alone, "b.db"), "b.db", "wal").Says(b.Path("b.db")+" may be misread", "grant a directory")
	audit(b, thisKernel, fmt.Sprintf(alone, "c.db"), "c.db", "delete").Prints(rightAudits["delete"]).Silent()
}

func TestLockFileInAnOverlayHolds(t *testing.T) {
	b := box.New(t)
	b.Write(".env", "secret")
	b.Write("free.lock", "")
	lockOnHost(t, b.Write("held.lock", ""))
	for _, k := range []kernel{thisKernel, olderKernel} {
		k.sh(b, "", "for f in free held; do flock -n -s $f.lock echo $f; done; true").Finish().Prints("free\n").Silent()
	}
}
