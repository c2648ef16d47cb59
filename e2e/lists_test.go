package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestSquidAndHardenRunnerLists(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Write("squid", "# ours\n.site.test\n")
	b.Write("runner", "allowed-endpoints: >\n  alias.test:443\n  dual.test:443 api.internal:443\n")
	const lists = "--allow-file squid --allow-file runner"
	b.Sh(lists, box.Curl+"https://site.test/ping https://a.b.site.test/ping https://api.internal/ping").Prints("pong\npong\npong\n")
	b.Refused(lists, box.Curl+"https://neighbour.test/")
	b.Refused(lists, box.Curl+"http://api.internal/")
	if b.Far.Visited("neighbour.test") {
		t.Error("a name that no list has was reached")
	}
	for dest, from := range map[string]string{"site.test": "(squid:2)", "a.site.test": "(squid:2)", "api.internal": "(runner:3)"} {
		b.Run(box.Split("why " + lists + " " + dest)...).Exits(0).Shows(from)
	}
	b.Write("list.json", `["a.site.test"]`)
	b.Sh("--allow-file list.json", "true").Misuse("list.json:1", "JSON")
}

func TestBlocklistDeniesItsNamesAndSaysWhatItSkipped(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	var hosts strings.Builder
	hosts.WriteString("127.0.0.1 localhost\n255.255.255.255 broadcasthost\n0.0.0.0 -odd.site.test\n")
	for i := range 2000 {
		fmt.Fprintf(&hosts, "0.0.0.0 ads%d.site.test more%[1]d.site.test\n", i)
	}
	b.Write("hosts", hosts.String())
	const flags, skipped = "--allow *.site.test --deny-file hosts", `"-odd.site.test" (line 3)`
	b.Sh(flags, box.Curl+"https://www.site.test/ping").Prints("pong\n").Says(skipped)
	b.Refused(flags, box.Curl+"https://more1999.site.test/").Says("denied by rule more1999.site.test")
	b.Refused(flags, box.Curl+"--connect-to ::www.site.test: https://ads7.site.test/")
	b.Refused(flags, box.Curl+"-H 'Host: -odd.site.test' http://www.site.test/")
	if b.Far.Asked("more1999") || b.Far.Visited("ads7") || b.Far.Visited("odd") {
		t.Error("a name of the blocklist left the machine")
	}
	b.Run(box.Split("why " + flags + " more1999.site.test")...).Exits(1).Shows("(hosts:2003)")
	b.Run(box.Split("why --allow localhost:80 " + flags + " localhost:80")...).Exits(0)
	b.Run(box.Split("check --json "+flags)...).Exits(0).Shows(`"from":"hosts:4"`, "-odd.site.test").Silent()
	b.Sh("--allow-file hosts", "true").Misuse("hosts:1", "--deny-file")
}

func TestBlocklistOfAPresetIsReloaded(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	withRuntimeDir(b)
	dir := b.Home + "/.config/egressbox/presets/"
	b.Write(dir+"web.toml", "allow = '*.site.test'\ndeny-file = 'ads.hosts'\n")
	b.Write(dir+"ads.hosts", "0.0.0.0 a.site.test\n")
	const try = "for h in a b; do " + box.Curl + "https://$h.site.test/ping || echo refused; done"
	p := b.StartSh("--preset web --name "+runName(), try+"; echo ready; read line; "+try)
	p.WaitFor("ready\n")
	b.Write(dir+"ads.hosts", ":: b.site.test b..test\n")
	b.Run("reload", runName()).Exits(0)
	p.Send("\n")
	p.Wait().Prints("refused\npong\nready\npong\nrefused\n").Says(`"b..test" (line 1)`)
}

func TestLaterPresetsWidenNoPolicy(t *testing.T) {
	b := box.New(t)
	for preset, host := range map[string]string{
		"github-uploads": "uploads.github.com", "github-lfs": "github-cloud.githubusercontent.com",
		"huggingface-inference": "router.huggingface.co", "huggingface-datasets": "datasets-server.huggingface.co",
	} {
		b.Run("why", "--preset", preset, host).Exits(0)
		b.Run("why", "--preset", "github", "--preset", "huggingface", host).Exits(1)

		own := b.Write(b.Home+"/.config/egressbox/presets/"+preset+".txt", "mine.site.test\n")
		b.Run("why", "--preset", preset, "mine.site.test").Exits(0)
		b.Run("why", "--preset", preset, host).Exits(1)
		b.Run("presets", preset).Prints(preset + " (" + own + ")\n    allow mine.site.test\n")
	}
}
