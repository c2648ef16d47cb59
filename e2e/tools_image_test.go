package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	ti "github.com/egressbox/egressbox/internal/testing/testimage"
)

func TestToolInstallsWithTheImagesPip(t *testing.T) {
	b := box.New(t)
	downloads := serveMirror(t)
	b.Write(b.Home+"/.config/pip/pip.conf", "[global]\nindex-url = https://me:s3cr3t@packages.site.test/simple\ndisable-pip-version-check = true\n")
	// The rule makes egressbox give the image a certificate that it trusts.
	flags := "--tool pip --allow 'GET https://packages.site.test/*' --image " + debianImage(t, b)
	for range 2 {
		b.With("PATH=/absent").Sh(flags, `pip install --target /tmp/lib greet >&2; PYTHONPATH=/tmp/lib python3 -c 'import greet; print(greet.WORD)'`).Prints("installed\n")
	}
	if downloads.Load() != 1 {
		t.Errorf("%d downloads; want the second from the cache", downloads.Load())
	}
}

func TestToolOnAnImageShowsNoProgramOfTheHosts(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		image := rootFlag(t, b, ti.Busybox(t))
		b.Write(b.Home+"/.local/share/uv/python/mine", "")
		b.Write(b.Home+"/bin/uv", "#!/bin/sh\n")
		b.Write(b.Home+"/bin/own", "#!/bin/sh\n")
		b = b.With("PATH="+b.Home+"/bin:/usr/bin:/bin", "UV_DEFAULT_INDEX=http://www.site.test/simple", "ANTHROPIC_API_KEY=s3cr3t")
		const look = "find ~ -name mine -o -name uv -type f | wc -l"
		b.Sh("--tool uv", look).Prints("2\n")
		b.Sh(image+" --tool uv", look+"; wget -qO- http://www.site.test/ping").Prints("0\npong\n")
		b.Sh(image+" --tool claude", `case $ANTHROPIC_API_KEY in ""|s3cr3t) ;; *) echo placeholder; esac`).Prints("placeholder\n")
		b.Sh(image+" --tool own", "own").Misuse("--tool own", "not shown in an image")

		b.Sh("", "own").Exits(127).Says("--tool own")
		b.Write(b.Home+"/.gitconfig", "")
		for _, script := range []string{"own", "git", "own; uv; false"} {
			if r := b.Sh(image, script); r.Code == 0 || strings.Contains(r.Stderr, "--tool") {
				t.Errorf("want a failure, and no advice of a --tool\n%s", r)
			}
		}
	})
}

func TestImageIsNotAskedForItsRegistry(t *testing.T) {
	b := box.New(t)
	image := rootFlag(t, b, ti.Busybox(t, ti.File("bin/npm", "#!/bin/sh\nwget -q http://forbidden.test/\n"))) + " --tool npm"
	b.With("PATH=/absent").Sh(image, "npm").Exits(1).Says("--tool npm allows no registry", "the host lacks the tool")
	b.Need("curl")
	b.Write(b.Home+"/bin/npm", "#!/bin/sh\ncurl https://www.site.test/\n")
	b.With("PATH="+b.Home+"/bin:/usr/bin:/bin").Sh(image, "npm").Exits(1).Says("allowed the tool's default, https://www.site.test")
	if b.Far.Asked("forbidden") {
		t.Error("the image chose a server")
	}
}

func TestEachRootHasItsOwnCaches(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		settings := ti.Busybox(t)
		settings.Config.Env = append(settings.Config.Env, "CARGO_HOME=/usr/local/cargo")
		settings.WriteLayout(t, b.Home+"/one")
		settings.WriteLayout(t, b.Home+"/two")
		one, two := "--image oci:"+b.Home+"/one", "--image oci:"+b.Home+"/two"
		count := func(flags, want string) {
			t.Helper()
			b.Sh("--net none --tool cargo "+flags, `dir=${CARGO_HOME:-~/.cargo}; mkdir -p $dir; cd $dir; echo >>runs; wc -l <runs`).Prints(want + "\n")
		}
		for _, want := range []string{"1", "2"} {
			count("", want)
			count(one, want)
			count(two, want)
		}
		startSession(t, b, one).snapshot("ready").Exits(0)
		count("--from ready", "3")

		home := " --home " + b.Home + "/kept"
		count(home, "1")
		count(one+home, "2")
		count(home, "3")
	})
}

func TestToolGitShowsAnImageOnlyAGrantedRepository(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	image := rootFlag(t, b, ti.Busybox(t, ti.File("bin/git", "#!/bin/sh\nexit 1\n"), ti.Dir("app")))
	b.Outside("git init -q; mkdir part; git config --global user.name Me")
	top := b.Dir
	b.Dir = b.Path("part")
	look := "grep -c Me ~/.gitconfig; test -e " + top + "/.git/HEAD && echo shown || echo absent"
	for flags, want := range map[string]string{
		"": "absent", "--workdir /app": "absent", "--rw .:/app --workdir /app": "absent", "--rw .": "shown", "--rw . --workdir .": "shown",
	} {
		b.Sh(image+" --tool git "+flags, look).Prints("1\n" + want + "\n")
	}
	b.Sh(image, "git commit").Says("~/.gitconfig is not in the sandbox", "--tool git")
	b.Sh(image+" --ro "+b.Home+"/.gitconfig:~/.gitconfig", "git commit").Exits(1).Silent()
}
