package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// What one run leaves behind must not weaken the next.

func TestClosedDirectoriesStayProtected(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	b.Write(".env", "secret")
	b.Outside("git init -q . && git init -q group/nested")
	defer b.Outside("chmod u+rwx . .git group")
	b.Sh("--rw .", "chmod 0 .git; chmod 300 group").Prints("")
	b.Refused("--rw .", "sh -c 'chmod 755 .git; touch .git/hooks/x'")
	b.Refused("--rw .", "sh -c 'chmod 755 group; touch group/nested/.git/hooks/x'")
	b.Sh("--rw .", "chmod 300 .").Prints("")
	b.Sh("--rw .", "cat .env").Misuse("chmod u+rx")
}

func TestLinksLeftByAWiderRunAreNotFollowed(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Write("../.keys/key", "secret\n")
		b.Write("../data/set", "data\n")
		b.Sh("--rw .", "ln -s ../.keys keys; ln -s ../data data; ln -s .. home").Prints("")
		for _, flags := range []string{"--ro keys", "--ro home", "--workdir keys", "--scratch data", "--rw data", "--audit data/set"} {
			b.Sh(flags, "echo ran").Misuse("symlink")
		}
		b.Sh("--ro data", "cat data/set").Prints("data\n")
	})
}

func TestRootFollowsNoUsersLinkToWhatIsNotTheirs(t *testing.T) {
	b := box.NewAs(t, box.Root)
	b.Outside("mkdir ../private ../user ../user/real; ln -s ../private ../user/out; ln -s real ../user/own; chown -hR 4321 ../user")
	b.Sh("--scratch ../user/out", "echo ran").Misuse("not theirs")
	b.Sh("--scratch ../user/own", "echo ran").Prints("ran\n")
}

func TestPlantedFilesCannotStallAStart(t *testing.T) {
	b := box.New(t)
	b.Sh("--scratch repos", "seq -f %g/.git/hooks 300 | xargs mkdir -p").Prints("")
	b.Sh("--scratch repos", "echo ran").Prints("ran\n").Says("only the first 200")
	b.Sh("--scratch env", "seq -f .env.%g 101 | xargs touch").Prints("")
	b.Sh("--scratch env", "echo ran").Prints("ran\n")
}

func TestPlantedVenvShowsNoOtherProject(t *testing.T) {
	b := box.New(t)
	b.Write("../other/lib/source.py", "secret")
	b.Outside("python3 -m venv --without-pip ../other; python3 -m venv --without-pip .venv; echo home = $HOME/other/bin >> .venv/pyvenv.cfg")
	b.Run("--", ".venv/bin/python", "-c", "import os; print(os.path.exists('../other'))").Prints("False\n")
}
