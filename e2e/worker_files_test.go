package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestWorkerRefusesWhatCanBeReadOnlyOnce(t *testing.T) {
	b := box.New(t)
	b.Need("bash", "python3")
	b.Write("key", "hush\n")
	b.Write("profile", `{"defaultAction": "SCMP_ACT_ALLOW"}`)
	worker := func(flags string) box.Result {
		return b.RunCmd(b.Command("bash", "-c", `printf '%s\n' "$1" "$1" | "$0" worker --allow api.internal `+flags, box.Binary(), `{"code": "print(6 * 7)"}`))
	}
	if r := worker("--secret KEY@api.internal=key --seccomp profile"); strings.Count(r.Stdout, `"42\n"`) != 2 {
		t.Error(r)
	}
	worker("--secret KEY@api.internal=<(cat key)").Misuse("--secret", "for each task")
	worker("--seccomp <(cat profile)").Misuse("--seccomp", "for each task")
}

func TestWorkerHidesAnEnvFileThatCameWhileItWaited(t *testing.T) {
	for name, c := range map[string]struct{ flags, create string }{
		"in a working directory inside a grant": {"--rw .:/app --workdir /app/conf", "echo secret > conf/.env"},
		"behind a link":                         {"--rw .", "echo secret > conf/new; mv conf/new conf/prod"},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			b.Write("conf/prod", "old\n")
			b.Outside("ln -s conf/prod .env")
			worker := startWorker(t, b, c.flags)
			worker.awaitSpare()
			b.Outside(c.create)
			worker.prints("sh", "cat .env 2>/dev/null; echo ran", "ran\n")
		})
	}
}
