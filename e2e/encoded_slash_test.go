package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestNpmInstallsAScopedPackageUnderPathRules(t *testing.T) {
	var tarball bytes.Buffer
	compressed := gzip.NewWriter(&tarball)
	packFiles(t, tar.NewWriter(compressed), map[string]string{
		"package/package.json": `{"name": "@scope/greet", "version": "1.0.0"}`,
		"package/index.js":     `module.exports = "installed";`,
	})
	if err := compressed.Close(); err != nil {
		t.Fatal(err)
	}
	servePackageFiles(t, map[string]string{
		"/npm/greet.tgz": tarball.String(),
		"/npm/@scope/greet": `{"name": "@scope/greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "@scope/greet", "version": "1.0.0", "dist": {"tarball": "https://packages.site.test/npm/greet.tgz"}}}}`,
	})
	const install = `npm install --no-audit --no-update-notifier --registry https://packages.site.test/npm/ @scope/greet >/dev/null && node -p 'require("@scope/greet")'`
	for rules, passes := range map[string]bool{
		"--allow 'GET https://packages.site.test/npm/*' --deny 'DELETE https://packages.site.test/admin/*'":  true,
		"--allow https://packages.site.test/npm/@scope%2F* --allow https://packages.site.test/npm/greet.tgz": true,
		"--allow packages.site.test --deny https://packages.site.test/npm/@scope/*":                          false,
	} {
		b := box.New(t)
		b.Need("node", "npm")
		b.Write("package.json", "{}")
		if r := b.Sh("--rw . "+rules, install); passes {
			r.Prints("installed\n")
		} else {
			r.Exits(1).Says("denied by rule")
		}
	}
}

func TestSuggestedRuleForAnEncodedSlashWorks(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const url = "https://api.site.test/p/grp%2Fproj/issues"
	const tooNarrow, fix = "--allow https://api.site.test/p/*/issues", "--allow 'GET " + url + "'"
	b.Refused(tooNarrow, box.Curl+url).Says("%2F for a slash", fix)
	b.Run(box.Split("why " + tooNarrow + " " + url)...).Shows(fix)
	b.Run(box.Split("why " + fix + " " + url)...).Exits(0).Shows("allowed")
	b.Run(box.Split("check " + fix)...).Exits(0).Shows(url)
	b.Sh(fix, box.Curl+url).Prints("hello from api.site.test\n").Silent()
	if seen := b.Far.Requests(); len(seen) != 1 || seen[0].URI != "/p/grp%2Fproj/issues" {
		t.Errorf("arrived: %+v", seen)
	}
}
