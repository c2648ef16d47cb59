package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// onPath returns a box whose PATH starts with a directory in its home.
func onPath(b *box.Box, dir string) *box.Box {
	return b.With("PATH=" + b.Home + "/" + dir + ":/usr/bin:/bin")
}

// writeGreeter makes a package whose program needs another package, which is at dependency.
func writeGreeter(b *box.Box, dir, dependency string) {
	b.Write(dir+"/package.json", `{"name": "greeter", "version": "1.0.0", "bin": {"greeter": "cli.js"}, "dependencies": {"words": "1"}, "bundleDependencies": true}`)
	b.Write(dir+"/cli.js", "#!/usr/bin/env node\nconsole.log(require('words'))\n")
	b.Write(dependency+"/package.json", `{"name": "words", "version": "1.0.0"}`)
	b.Write(dependency+"/index.js", "module.exports = 'hello'\n")
}

func TestProgramFromNPMPrefix(t *testing.T) {
	b := box.New(t)
	b.Need("node", "npm")
	writeGreeter(b, "../src", "../src/node_modules/words")
	b.Outside("cd ../src; npm pack --offline")
	for _, prefix := range []string{".npm-global", ".local"} {
		b.Outside("npm install --offline --no-audit -g --prefix ~/" + prefix + " ../src/greeter-1.0.0.tgz")
		b.Write("../"+prefix+"/etc/npmrc", "secret")
		b.Write("../"+prefix+"/bin/deploy", "#!/bin/sh\n# secret\n")
		with := onPath(b, prefix+"/bin")
		with.Run("--", "greeter").Prints("hello\n").Silent()
		b.Run("--", b.Home+"/"+prefix+"/bin/greeter").Prints("hello\n")
		for _, flags := range []string{"", "--tool greeter", "--home ../kept"} {
			with.Sh(flags, "greeter; cd ../"+prefix+"; ls . bin").Prints("hello\n.:\nbin\nlib\n\nbin:\ngreeter\n")
		}
	}
}

func TestProgramsFromPNPM(t *testing.T) {
	const home = "../.local/share/pnpm"
	for version, c := range map[string]struct{ bin, global, store, target string }{
		"10": {bin: "", global: "/global/5", store: "/global/5/.pnpm", target: `"$basedir/global/5/node_modules/greeter/cli.js"`},
		"11": {bin: "/bin", global: "/global/v11/a", store: "/store/v11/links", target: `"$basedir"/'../global/v11/a/node_modules/greeter/cli.js'`},
	} {
		t.Run(version, func(t *testing.T) {
			b := box.New(t)
			b.Need("node")
			store := b.Path(home + c.store)
			writeGreeter(b, store+"/g/node_modules/greeter", store+"/w/node_modules/words")
			b.Write(home+c.global+"/pnpm-lock.yaml", "")
			b.Mkdir(home + c.global + "/node_modules")
			secrets := b.Write(home+c.global+"/.npmrc", "secret") + " " + b.Write(home+"/store/v11/files/00/other", "secret")
			b.Outside("ln -s ../../w/node_modules/words " + store + "/g/node_modules/; ln -sr " + store + "/g/node_modules/greeter " + home + c.global + "/node_modules/")
			shim := b.Write(home+c.bin+"/greeter", "#!/bin/sh\nbasedir=$(dirname \"$0\")\nexec node  "+c.target+" \"$@\"\n")

			b.Run("--", shim).Prints("hello\n").Silent()
			onPath(b, home[3:]+c.bin).Sh("", "greeter; cat "+secrets+" 2>/dev/null; true").Prints("hello\n")
		})
	}
}

func TestPlantedShimShowsNoPackages(t *testing.T) {
	b := box.New(t)
	private := b.Write("../other/node_modules/private/cli.js", "#!/bin/sh\ncat $(dirname $0)/data\n")
	b.Write("../other/node_modules/private/data", "secret\n")
	shim := "#!/bin/sh\nexec sh \"" + private + "\" \"$@\"\n"
	b.Write("shim", shim)
	b.Outside("ln -s " + private + " link; ln -s " + b.Write("../bin/shim", shim) + " link-to-shim")
	for _, program := range []string{"./shim", "./link", "./link-to-shim"} {
		if r := b.Run("--", program); r.Code == 0 || r.Stdout != "" {
			t.Error(r)
		}
	}
	b.Run("--", b.Home+"/bin/shim").Prints("secret\n")
}

func TestProgramsLinkedIntoLocalBin(t *testing.T) {
	b := box.New(t)
	b.Need("python3")
	b.Write("../.local/share/agent/versions/2.1", "#!/bin/sh\necho native\n")
	const venv = "../.local/share/uv/tools/mine"
	b.Mkdir("../.local/bin")
	b.Outside("python3 -m venv --without-pip " + venv + "; echo 'print(\"mine\")' > $(echo " + venv + "/lib/python3*/site-packages)/mine.py")
	b.Write(venv+"/bin/mine", "#!"+b.Path(venv)+"/bin/python\nimport mine\n")
	receipt := b.Write(venv+"/uv-receipt.toml", "secret")
	b.Outside("cd ../.local; ln -s $PWD/share/uv/tools/mine/bin/mine bin/; ln -s $PWD/share/agent/versions/2.1 bin/agent")
	b = onPath(b, ".local/bin")
	b.Run("--", "agent").Prints("native\n")
	b.Run("--", "mine").Prints("mine\n")
	b.Sh("--tool agent --tool mine", "agent; mine; test ! -e "+receipt).Prints("native\nmine\n")
}

func TestProgramMaven(t *testing.T) {
	b := box.New(t)
	b.Need("mvn")
	b.Sh("", "mvn -B -v").Exits(0).Shows("Maven home: /usr/share/maven")

	const candidates = ".sdkman/candidates/maven"
	b.Mkdir("../" + candidates)
	b.Outside("cd ../" + candidates + "; cp -rL /usr/share/maven 3; cp -n 3/conf/m2.conf 3/bin/; ln -s 3 current")
	settings := b.Write("../"+candidates+"/3/conf/settings.xml", "<settings><!-- secret --></settings>")
	onPath(b, candidates+"/current/bin").Sh("", "mvn -B -v && test ! -e "+settings).Exits(0).Shows("Maven home: " + b.Home)
}

func TestProgramChromium(t *testing.T) {
	b := box.New(t)
	b.Need("chromium")
	b.Write("page.html", `<p id="a"></p><script>a.innerText = 6 * 7</script>`)
	b.Run("--", "chromium", "--headless", "--no-sandbox", "--dump-dom", "file://"+b.Path("page.html")).Exits(0).Shows(`<p id="a">42</p>`)
	const flags = "cat /etc/chromium.d/*"
	b.Sh("", flags+"; readlink -f /var/run").Prints(b.Outside(flags).Stdout + "/run\n")
}
