package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestEnvFileSetsVariablesUnderTheFlags(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Write("one.env", "\uFEFF# first\r\nexport A=1\r\nB=\"two\r\nlines\" # why\r\nC=1\r\nD=1\r\n")
		b.Write("ci/two.env", "C=2\n")
		b.Write("ci/policy.toml", "env = 'A=policy'\nenv-file = 'two.env'")
		const show = `echo "$A|$B|$C|$D"`
		b.Sh("--env D=flag --env-file one.env --env-file ci/two.env", show).Prints("1|two\nlines|2|flag\n").Silent()
		b.Sh("--config ci/policy.toml", show).Prints("policy||2|\n")
		b.Sh("--env-file one.env --config ci/policy.toml", show).Prints("1|two\nlines|1|1\n")
		b.Sh("--env-file absent", show).Misuse("--env-file", "absent")
	})
	b := box.New(t)
	b.Outside("echo A=piped | " + box.Binary() + " --env-file /dev/stdin -- printenv A").Prints("piped\n")
	b.Write("refers.env", "A=1\nB=${A}\n")
	b.Sh("--env-file refers.env", "printenv B").Prints("${A}\n").Says("refers.env:2", "never expanded")
}

func TestEnvFileStaysHiddenAndUnchanged(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write(".env", "A=1 # s3cr3t\n")
		b.Write("ci/test.env", "B=2\n")
		const flags = "--rw . --env-file .env --env-file ci/test.env"
		b.Sh(flags, "echo $A$B; grep -s s3cr3t .env; echo x >ci/other").Prints("12\n")
		for _, change := range []string{"echo X=1 >>ci/test.env", "mv ci/other ci/test.env", "rm ci/test.env", "mv ci moved", "rm .env"} {
			b.Refused(flags, change)
		}
		b.Sh(flags, "echo X=1 >>.env")
		if got := b.Read(".env") + b.Read("ci/test.env"); got != "A=1 # s3cr3t\nB=2\n" {
			t.Errorf("the files now hold %q", got)
		}
	})
}

func TestPlantedEnvFileTakesNothingFromTheHost(t *testing.T) {
	b := box.New(t).With("TOKEN=s3cr3t")
	key := b.Write(b.Home+"/.ssh/id", "KEY=s3cr3t\n")

	b.Write("bare.env", "A=1\nTOKEN\n")
	b.Sh("--env-file bare.env", "printenv TOKEN").Misuse("bare.env:2", "--env NAME")
	b.Sh("--env-file bare.env --env TOKEN", "printenv TOKEN").Prints("s3cr3t\n")

	b.Write("shows.env", "SSL_CERT_FILE="+key+"\n")
	b.Sh("--env-file shows.env", "cat "+key).Misuse("shows.env:1", "--env SSL_CERT_FILE=")
	b.Refused("--env-file shows.env --env SSL_CERT_FILE", "cat "+key)
	b.Sh("--env-file shows.env --env SSL_CERT_FILE="+key, "cat "+key).Prints("KEY=s3cr3t\n")

	b.Outside("ln -s " + key + " link.env")
	b.Sh("--env-file link.env", "printenv KEY").Misuse("link.env is a symlink")
	b.Sh("--env-file "+key, "printenv KEY").Prints("s3cr3t\n")
}

func TestEnvFileValuesAreNeverShown(t *testing.T) {
	b := box.New(t)
	b.Write("good.env", "API_KEY=s3cr3t\n")
	b.Write("stray.env", "API_KEY=\ns3cr3t\n")
	for _, r := range []box.Result{
		b.Run("check", "--env-file", "good.env").Exits(0).Shows("API_KEY=..."),
		b.Run("check", "--json", "--env-file", "good.env").Exits(0).Shows("API_KEY=...", "good.env"),
		b.Sh("--env-file good.env --audit -", "true").Exits(0).Shows(`"exit"`),
		b.Sh("--env-file stray.env", "true").Misuse("stray.env:2"),
		b.With("API_KEY=x").Sh("--env-file good.env --allow api.internal --secret API_KEY@api.internal", "true").Misuse("good.env:1", "--secret"),
		b.Sh("learn --output - --env-file good.env --env KEPT=1", `test "$API_KEY"`).Exits(0).Shows("KEPT=1", "good.env"),
	} {
		if strings.Contains(r.Stdout+r.Stderr, "s3cr3t") {
			t.Errorf("the value was shown\n%s", r)
		}
	}
}

func TestReloadKeepsWhatTheEnvFileHeld(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Write(".env", "A=1\n")
	s := startSession(t, b, "--rw . --env-file .env --config "+b.Write("../policy/p.toml", ""))
	b.Write("../policy/p.toml", "allow = 'api.internal:443'\n")
	for _, change := range []string{"true", "echo A=2 >.env", "rm .env"} {
		b.Outside(change)
		b.Run("reload", s.name).Prints("")
		s.sh("echo $A; " + getAllowed).Prints("1\npong\n")
	}
	b.Run("stop", s.name)

	b.Write("both", "allow='api.internal'\n")
	s = startSession(t, b, "--rw . --env-file both --config both")
	b.Run("reload", s.name).Misuse("writable grant")
}

func TestEnvFileIsNotHintedAtAsHidden(t *testing.T) {
	b := box.New(t)
	b.Write(".env", "A=1\n")
	b.Sh("--rw .", "false").Exits(1).Says("--ro .env")
	b.Sh("--rw . --env-file .env", "false").Exits(1).Silent()
	b.Write(".env.local", "B=1\n")
	b.Sh("--rw . --env-file .env", "false").Exits(1).Says("--ro .env.local")
}
