package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// installPython makes a Python installation at prefix from the system's, the
// way that pyenv, uv and conda lay one out. It has a module of its own, "mine".
func installPython(b *box.Box, prefix string) {
	b.Mkdir(prefix + "/bin")
	b.Outside(`cd ` + prefix + `; v=$(basename $(readlink -f /usr/bin/python3)); mkdir -p lib/$v
cp /usr/bin/$v bin/; ln -s $v bin/python3; ln -s /usr/lib/$v/* lib/$v/; rm lib/$v/os.py; cp /usr/lib/$v/os.py lib/$v/
echo 'print("mine")' > lib/$v/mine.py`)
}

func TestToolchainsUnderAPrivateHome(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("python3")
		secrets := []string{b.Write("../.ssh/key", "secret"), b.Write("../.local/share/keyring", "secret"), b.Write("../conda/.condarc", "secret"),
			b.Write("../conda/envs/e/pip.conf", "secret"), b.Write("../.pyenv/versions/3/pip.conf", "secret")}
		installPython(b, "../.pyenv/versions/3")
		b.Write("../.pyenv/shims/python3", "#!/usr/bin/env bash\nexec "+b.Home+"/.pyenv/versions/$(cat "+b.Home+"/.python-version)/bin/python3 \"$@\"\n")
		b.Write("../.python-version", "3\n")
		installPython(b, "../.local/share/uv/python/cpython-3.1.2")
		installPython(b, "../conda")
		b.Mkdir("../conda/conda-meta")
		b.Mkdir("../.local/bin")
		b.Outside(`cd ..; ln -s cpython-3.1.2 .local/share/uv/python/cpython-3.1; ln -s ~/.local/share/uv/python/cpython-3.1/bin/python3 .local/bin/
conda/bin/python3 -m venv --without-pip venvs/linked; conda/bin/python3 -m venv --without-pip --copies venvs/copied; conda/bin/python3 -m venv --without-pip work/.venv`)

		for _, bin := range []string{".pyenv/shims", ".local/bin", "conda/bin", "venvs/linked/bin", "venvs/copied/bin", "work/.venv/bin"} {
			t.Run(bin, func(t *testing.T) {
				with := b.On(t).With("PATH=" + filepath.Join(b.Home, bin) + ":/usr/bin:/bin")
				with.Run("--", "python3", "-c", "import mine").Prints("mine\n").Silent()
				with.Sh("", "python3 -c 'import mine'; cat "+strings.Join(secrets, " ")+" 2>/dev/null; true").Prints("mine\n")
				b.On(t).Run("--", filepath.Join(b.Home, bin, "python3"), "-c", "import mine").Prints("mine\n")
			})
		}
		b.Write("tool", "#!"+b.Home+"/venvs/linked/bin/python\nimport mine\n")
		b.Run("--", "./tool").Prints("mine\n")
		b.Refused("", "test -e ../conda")
	})
}

func TestTheMachinesOwnPython(t *testing.T) {
	python := lab.Need(t, "python3")
	caller := map[bool]box.Caller{true: box.Root, false: box.User}[os.Geteuid() == 0]
	b := box.NewAs(t, caller).With("PATH=" + filepath.Dir(python) + ":/usr/bin:/bin")
	const code = "import sys, ssl; print(sys.prefix, sys.version)"
	b.Run("--", "python3", "-c", code).Prints(b.Outside("python3 -c '" + code + "'").Stdout)
}

func TestNodeFromNVM(t *testing.T) {
	b := box.New(t)
	const prefix = "../.nvm/versions/node/v1"
	b.Write(prefix+"/bin/node", "#!/bin/sh\necho node $(basename $1)\n")
	b.Write(prefix+"/lib/node_modules/npm/cli.js", "#!/usr/bin/env node\n")
	b.Write(prefix+"/etc/npmrc", "secret")
	b.Mkdir(prefix + "/include/node")
	b.Outside("ln -s ../lib/node_modules/npm/cli.js " + prefix + "/bin/npm")
	b = b.With("PATH=" + b.Path(prefix) + "/bin:/usr/bin:/bin")
	b.Run("--", "npm").Prints("node npm\n")
	b.Refused("", "cat "+prefix+"/etc/npmrc")
}

func TestUserSitePackages(t *testing.T) {
	b := box.New(t)
	b.Outside(`site=$(python3 -m site --user-site); mkdir -p $site; echo 'print("mine")' > $site/mine.py`)
	b.Py("", "import mine").Prints("mine\n")
}

func TestAProgramIsShownWithoutItsNeighbours(t *testing.T) {
	b := box.New(t)
	b.Write("../bin/tool", "#!/bin/sh\nls $(dirname $0)\n")
	b.Write("../bin/deploy", "#!/bin/sh\n# secret\n")
	b.With("PATH="+b.Home+"/bin:/usr/bin:/bin").Run("--", "tool").Prints("tool\n")

	// Made in a home, a venv shows its own parts and no more.
	b.Write("../notes", "secret")
	b.Outside("python3 -m venv --without-pip ..")
	b.Run("--", b.Home+"/bin/python3", "-c", "import os; print(os.path.exists('../notes'), os.path.exists('../bin/deploy'))").Prints("False False\n")
}

func TestPlantedToolchainShowsNothing(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		secret := b.Write("../private/bin/deploy", "#!/bin/sh\necho secret\n")
		b.Write(".venv/pyvenv.cfg", "home = "+filepath.Dir(secret)+"\n")
		b.Write("script", "#!"+secret+"\n")
		b.Outside("mkdir .venv/bin; ln -s " + secret + " .venv/bin/python; ln -s " + secret + " run; ln -s ../../private .venv/lib")
		b = b.With("PATH=" + b.Path(".venv/bin") + ":/usr/bin:/bin")
		b.Refused("", "test -e "+secret)
		for _, program := range []string{"./run", "./script", ".venv/bin/python"} {
			b.Run("--", program).Exits(127)
		}
		b.Run("--", secret).Prints("secret\n")
	})
}

func TestCertificateVariablesKeepTheirFiles(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	bundle := b.Write("../.certs/real.pem", b.Read(lab.CAFile()))
	b.Outside("ln -s real.pem ../.certs/ca.pem")
	b.With("CURL_CA_BUNDLE="+filepath.Dir(bundle)+"/ca.pem").
		Sh("--allow api.internal", box.Curl+`https://api.internal/ping; ls $(dirname $CURL_CA_BUNDLE)`).Prints("pong\nca.pem\nreal.pem\n")
	b.Write("../.certs/private/other", "secret")
	b.Write("../.certs/site.key", "secret")
	b.With("SSL_CERT_DIR="+filepath.Dir(bundle)).Sh("", "ls $SSL_CERT_DIR").Prints("ca.pem\nreal.pem\n")
	const dangling = "find /etc/ssl/certs/ -xtype l | sort"
	b.Sh("", dangling).Prints(b.Outside(dangling).Stdout)
}
