package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
	ti "github.com/egressbox/egressbox/internal/testing/testimage"
)

func TestCheckSaysWhatAnImageGivesUp(t *testing.T) {
	b := box.New(t)
	registry, image := lab.NewRegistry(t), ti.Busybox(t)
	image.Config.Entrypoint, image.Config.Cmd = []string{"env"}, []string{"\x1b[2J"}
	ref, id := image.Push(registry, "app", "v1"), ti.Digest(image.ConfigFile())

	b.Run("check", "--image", ref).Exits(0).Shows(ref+" (not in the store", "the image read-only", "gives up: the image's maker").Says("NAME@DIGEST")
	b.Run("check", "--json", "--image", ref).Exits(0).Shows(`"needs_pull":true`)
	b.Run("check", "--image", registry.Host+"/app@"+id).Exits(0).Silent()
	b.Run("check", "--from", "ready").Misuse("no snapshot is called ready")
	if registry.Requests("/") > 0 || b.Far.Asked("registry") || b.Exists(b.Home+"/.local") {
		t.Error("check used the network, or made the store")
	}

	startSession(t, b, "--image "+ref).snapshot("ready").Exits(0)
	flags := []string{"check", "--from", "ready", "--overlay", "/", "--fake-root"}
	b.Run(flags...).Exits(0).Silent().Shows("in the store, as "+id[7:19], "the image, writable", `"env" "\`, "gives up: chown", "runs under this policy", "--disk-size")
	b.Run(append(flags, "--json")...).Exits(0).Shows(
		`"root":{"image":"`+ref+`","image_id":"`+id+`","snapshot":"ready","needs_pull":false,"writable":true,"runs":["env",`,
		`"loosenings":[{"name":"image",`, `{"name":"fake-root",`)
	b.Run("check", "--json").Exits(0).Shows(`"root":{"image":"",`, `"loosenings":[]`)

	image.WriteLayout(t, b.Path("app"))
	b.Run("check", "--image", "oci:app").Exits(0).Silent()
	b.Run("check", "--image", "oci:app", "--rw", ".").Exits(0).Says("can choose the next run's root")
	b.Run("check", "--image", "oci:absent").Misuse("absent")
}

func TestLearnKeepsTheImage(t *testing.T) {
	b := box.New(t)
	image := ti.Busybox(t)
	image.Config.Entrypoint, image.Config.Cmd = []string{"false"}, []string{"sh", "-c", "id -u; touch /new && wget -qO- http://www.site.test/ping"}
	image.WriteLayout(t, b.Path("app"))
	b.Mkdir("policies")
	for _, output := range []string{"p.toml", "policies/p.toml"} {
		b.Run(box.Split("learn --image oci:app --overlay / --fake-root --no-entrypoint --disk-size 8M --output " + output)...).Prints("0\npong\n")
		elsewhere := b.With()
		elsewhere.Dir = b.Home
		elsewhere.Run("--config", b.Path(output)).Prints("0\npong\n")
	}
	b.Outside("cat p.toml").Shows(`image = "oci:app"`, `overlay = [`, `disk-size = "8M"`)
}

func TestNamedRunOnAnImage(t *testing.T) {
	b := box.New(t)
	image := ti.Busybox(t)
	image.Config.Entrypoint, image.Config.Cmd = []string{"env"}, []string{"sh"}
	image.WriteLayout(t, b.Path("app"))
	const head = "image = 'oci:../app'\noverlay = ['/']\n"
	b.Write("policies/p.toml", head)
	p := b.Start("--config", "policies/p.toml", "--name", runName(), "--audit", "log")
	p.Send("echo ready\n")
	p.WaitFor("ready\n")
	b.Run("ps").Exits(0).Shows("env sh\n")
	b.Run("ps", "--json").Exits(0).Shows(`"image":"oci:`)

	b.Write("policies/p.toml", "image = 'oci:../other'\noverlay = ['/']\n")
	b.Run("reload", runName()).Misuse("image", "restart")
	b.Write("policies/p.toml", head+"allow = ['www.site.test']")
	b.Run("reload", runName()).Prints("")
	b.Run("snapshot", runName(), "ready").Exits(0)
	p.Send("wget -qO- http://www.site.test/ping\n")
	p.Finish().Prints("ready\npong\n")

	name, id := "oci:"+b.Path("app"), ti.Digest(image.ConfigFile())
	b.Sh("--from ready --audit log", "true").Prints("")
	for _, format := range []string{"text", "markdown", "html"} {
		b.Run("report", "--format", format, "log").Exits(0).Shows(name, id, "Snapshots kept", "ready")
	}
	b.Run("report", "--format", "json", "log").Exits(0).Shows(`"image_id":"`+id, `"from":"ready"`, `"snapshots":{"rows":[{"kind":"ready"`)

	for words, want := range map[string]string{"--from ": "ready", "start --from r": "ready", "--image o": name, "--image d": "dir:", "images remove ": "ready"} {
		b.Run(append([]string{"__complete"}, strings.Split(words, " ")...)...).Exits(0).Shows(want + "\n")
	}
}

func TestInitsPolicyTakesAnImage(t *testing.T) {
	b := box.New(t)
	ti.Busybox(t).WriteLayout(t, b.Home+"/app")
	b.Write("made", "here\n")
	text := b.With("PATH=/absent").Run("init", "--output", "-").Exits(0).Stdout
	b.Write("p.toml", strings.NewReplacer("# image = ", `image = "oci:../app" # `, "# workdir", "workdir").Replace(text))
	b.Sh("--config p.toml", "cat made; ls /usr/bin/env || echo absent").Prints("here\nabsent\n")
}
