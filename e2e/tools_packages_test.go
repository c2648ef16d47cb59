package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// serveMirror serves the package greet to every package manager at packages.site.test. It counts the archives that it sends.
func serveMirror(t *testing.T) (downloads *atomic.Int64) {
	var module bytes.Buffer // Go takes no entry for a directory.
	archive := zip.NewWriter(&module)
	source, _ := archive.Create("site.test/greet@v1.0.0/greet.go")
	if _, err := io.WriteString(source, "package greet\n\nconst Word = \"installed\"\n"); err != nil || archive.Close() != nil {
		t.Fatal("cannot pack the module")
	}
	node := packTarball(t, map[string]string{"package/package.json": `{"name": "greet", "version": "1.0.0"}`, "package/index.js": `module.exports = "installed";`})
	nodeSum := sha512.Sum512([]byte(node))
	crate := packTarball(t, map[string]string{
		"greet-1.0.0/Cargo.toml": "[package]\nname = \"greet\"\nversion = \"1.0.0\"\n", "greet-1.0.0/src/lib.rs": `pub const WORD: &str = "installed";`,
	})
	files := map[string]string{
		"/greet.tgz": node,
		"/greet": `{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "greet", "version": "1.0.0",
			"dist": {"tarball": "https://packages.site.test/greet.tgz", "integrity": "sha512-` + base64.StdEncoding.EncodeToString(nodeSum[:]) + `"}}}}`,

		"/cargo/config.json": `{"dl": "https://packages.site.test/cargo/{crate}.crate"}`,
		"/cargo/gr/ee/greet": fmt.Sprintf(`{"name":"greet","vers":"1.0.0","deps":[],"features":{},"cksum":"%x"}`, sha256.Sum256([]byte(crate))),
		"/cargo/greet.crate": crate,

		"/go/site.test/greet/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"/go/site.test/greet/@v/v1.0.0.mod":  "module site.test/greet\n",
		"/go/site.test/greet/@v/v1.0.0.zip":  module.String(),

		"/maven/test/site/greet/1/greet-1.pom": `<project><modelVersion>4.0.0</modelVersion><groupId>test.site</groupId>
			<artifactId>greet</artifactId><version>1</version><packaging>pom</packaging><name>installed</name></project>`,
	}
	maps.Copy(files, pythonPackage(t))
	downloads = new(atomic.Int64)
	lab.HandleHTTP(t, "packages.site.test", func(w http.ResponseWriter, r *http.Request) {
		content, ok := files[r.URL.Path]
		if strings.Contains(fmt.Sprint(r.Header), "s3cr3t") {
			t.Errorf("a credential was sent with %s", r.URL)
		}
		if !ok {
			http.NotFound(w, r)
			return
		}
		if slices.Contains([]string{".tgz", ".whl", ".crate", ".zip", ".pom"}, filepath.Ext(r.URL.Path)) {
			downloads.Add(1)
			w.Header().Set("Cache-Control", "max-age=3600, immutable")
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		}
		_, _ = io.WriteString(w, content)
	})
	return downloads
}

func TestProgramWarmBuildNeedsOneFlag(t *testing.T) {
	const npmrc = "registry=https://packages.site.test/\n//packages.site.test/:_authToken=s3cr3t\naudit=false\nfund=false\nupdate-notifier=false\n"
	const packageJSON = `{"dependencies": {"greet": "1.0.0"}}`
	type files = map[string]string
	for tool, c := range map[string]struct {
		home, project files
		// build starts from nothing that the project keeps, and prints "installed".
		build string
		// cache is where the tool keeps its own on the host.
		cache string
	}{
		"npm":  {files{".npmrc": npmrc}, files{"package.json": packageJSON}, `rm -rf node_modules; npm install >&2; node -p 'require("greet")'`, ".npm"},
		"pnpm": {files{".npmrc": npmrc}, files{"package.json": packageJSON}, `rm -rf node_modules; pnpm install >&2; test ! -e .pnpm-store; node -p 'require("greet")'`, ".local/share/pnpm"},
		"pip": {
			files{".config/pip/pip.conf": "[global]\nindex-url = https://me:s3cr3t@packages.site.test/simple\ndisable-pip-version-check = true\n"}, nil,
			`pip install --target /tmp/lib greet >&2; PYTHONPATH=/tmp/lib python3 -c 'import greet; print(greet.WORD)'`, ".cache/pip",
		},
		"uv": {
			files{".config/uv/uv.toml": "[[index]]\nurl = \"https://me:s3cr3t@packages.site.test/simple\"\ndefault = true\n"}, nil,
			`uv venv /tmp/env; uv pip install -p /tmp/env greet; /tmp/env/bin/python -c 'import greet; print(greet.WORD)'`, ".cache/uv",
		},
		"cargo": {
			files{
				".cargo/config.toml":      "[source.crates-io]\nreplace-with = \"lab\"\n[source.lab]\nregistry = \"sparse+https://packages.site.test/cargo/\"\n[registry]\ntoken = \"s3cr3t\"\n",
				".cargo/credentials.toml": "[registry]\ntoken = \"s3cr3t\"\n",
			},
			files{"Cargo.toml": "[package]\nname = \"x\"\nedition = \"2021\"\n[dependencies]\ngreet = \"1\"\n", "src/main.rs": `fn main() { println!("{}", greet::WORD) }`},
			"cargo run", ".cargo/registry",
		},
		"go": {
			files{".config/go/env": "GOPROXY=https://me:s3cr3t@packages.site.test/go,direct\nGONOSUMDB=site.test\nGOFLAGS=-mod=mod\n"},
			files{"go.mod": "module x\n\ngo 1.21\n\nrequire site.test/greet v1.0.0\n", "x.go": "package main\n\nimport \"site.test/greet\"\n\nfunc main() { println(greet.Word) }\n"},
			"go build -o /tmp/x; /tmp/x 2>&1", "go",
		},
		"maven": {
			files{".m2/settings.xml": `<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- s3cr3t -->
				<mirrors><mirror><id>lab</id><mirrorOf>*</mirrorOf><url>http://packages.site.test/maven</url></mirror></mirrors>
				<servers><server><id>lab</id><username>me</username><password>s3cr3t</password></server></servers></settings>`},
			files{"pom.xml": `<project><modelVersion>4.0.0</modelVersion><artifactId>x</artifactId>
				<parent><groupId>test.site</groupId><artifactId>greet</artifactId><version>1</version></parent></project>`},
			"mvn -B validate >&2; grep -o installed ~/.m2/repository/test/site/greet/1/greet-1.pom", ".m2/repository",
		},
		"gradle": {
			files{
				".gradle/init.gradle":       "allprojects { repositories {\n  maven { url 'http://packages.site.test/maven' }\n} }\n",
				".gradle/gradle.properties": "org.gradle.daemon=false\nmirrorLogin=s3cr3t\n",
			},
			files{"build.gradle": "configurations { x }\ndependencies { x 'test.site:greet:1@pom' }\ntask show { doLast { println configurations.x.singleFile.text.find('installed') } }\n"},
			"gradle -q show | grep -x installed", ".gradle/caches",
		},
	} {
		t.Run(tool, func(t *testing.T) {
			downloads := serveMirror(t)
			b := boxWithTools(t)
			if tool == "go" {
				b = boxWithGo(t)
			}
			for name, content := range c.home {
				b.Write(filepath.Join(b.Home, name), content)
			}
			build := func(dir string) (downloaded bool) {
				b.Dir = b.Mkdir(filepath.Join(b.Home, dir))
				for name, content := range c.project {
					b.Write(name, content)
				}
				downloads.Store(0)
				result := b.Sh("--rw . --tool "+tool, "set -e; "+c.build+"; ! grep -rs s3cr3t ~/.[a-z]*").Prints("installed\n")
				if strings.Contains(result.Stderr, "egressbox:") {
					t.Errorf("egressbox had something to say\n%s", result)
				}
				return downloads.Load() > 0
			}
			if cold, warm, other := build("one"), build("one"), build("two"); !cold || warm || !other {
				t.Errorf("the first build downloaded: %v; the second: %v; another project's: %v", cold, warm, other)
			}
			if b.Exists(filepath.Join(b.Home, c.cache)) {
				t.Errorf("the host's own ~/%s was written", c.cache)
			}
		})
	}
}

// boxWithTools returns a box that has uv, pnpm and the agents on its PATH, and whose programs trust the lab.
func boxWithTools(t *testing.T) *box.Box {
	b := box.New(t).With("PATH=/usr/bin:/bin:"+box.Tools(t)+":"+box.Venv(t)+"/bin",
		"NODE_EXTRA_CA_CERTS="+lab.CAFile(), "PIP_CERT="+lab.CAFile(), "SSL_CERT_FILE="+lab.CAFile())
	b.Deadline *= 2
	return b
}

// hostIn returns the host of the URL in a tool's output.
func hostIn(t *testing.T, output string) string {
	t.Helper()
	_, rest, _ := strings.Cut(strings.Join(strings.Fields(output), ""), "https://")
	u, err := url.Parse("https://" + rest)
	if err != nil || u.Hostname() == "" {
		t.Fatalf("no URL in %q", output)
	}
	return u.Hostname()
}

func TestProgramDefaultRegistryIsTheToolsOwnWord(t *testing.T) {
	b := boxWithTools(t)
	registry := hostIn(t, b.Outside("npm config get registry").Stdout)
	lab.AddRecords(t, registry+" 60 A "+lab.Site)
	// The project has its own idea, and its own npm ahead on the PATH.
	b.Write(".npmrc", "registry=https://forbidden.test/\n")
	planted := b.Write("bin/npm", "#!/bin/sh\ntouch "+b.Home+"/unconfined; curl https://forbidden.test/\n")
	b = b.With("PATH=" + filepath.Dir(planted) + ":/usr/bin:/bin")

	b.Run("check", "--tool", "npm").Exits(0).Says("the first run will ask")
	if b.Exists(b.Home + "/.local") {
		t.Error("check made a directory")
	}
	get := box.Curl + "https://" + registry + "/ping"
	b.Sh("--tool npm", get).Prints("pong\n").Says("allowed the tool's default, https://" + registry)
	b.Sh("--tool npm", get).Prints("pong\n").Silent()
	b.Run("why", "--tool", "npm", registry+":443").Exits(0).Shows("--tool npm")
	b.Refused("--tool npm", box.Curl+"https://forbidden.test/")
	b.Refused("--tool npm --deny "+registry, get)
	if b.Far.Asked("forbidden") || b.Exists(b.Home+"/unconfined") {
		t.Error("the project's npm or its .npmrc was used")
	}
}

func TestProgramDefaultRegistryNamesItsDownloadServer(t *testing.T) {
	b := boxWithTools(t)
	_, help, _ := strings.Cut(b.Outside("pip install --isolated --help").Stdout, "--index-url")
	index := hostIn(t, strings.Split(help, ")")[0])
	lab.AddRecords(t, index+" 60 A "+lab.Site)
	lab.HandleHTTP(t, index, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!DOCTYPE html><a href="https://files.site.test/pip-99-py3-none-any.whl">pip</a>`)
	})
	for _, tool := range []string{"pip", "uv"} {
		b.Sh("--tool "+tool, box.Curl+"https://files.site.test/ping").Prints("pong\n").Says(index + " and https://files.site.test")
		b.Refused("--tool "+tool, box.Curl+"https://www.site.test/ping")
	}
}

func TestProgramEachPackageManagerReportsADefault(t *testing.T) {
	for _, tool := range []string{"cargo", "go", "maven", "gradle"} {
		t.Run(tool, func(t *testing.T) {
			b := boxWithTools(t)
			if tool == "go" {
				b = boxWithGo(t)
			}
			said := b.Sh("--tool "+tool, "true").Prints("").Says("allowed the tool's default").Stderr
			registry := hostIn(t, strings.TrimSpace(said))
			lab.AddRecords(t, registry+" 60 A "+lab.Site)
			b.Sh("--tool "+tool, box.Curl+"https://"+registry+"/ping").Prints("pong\n")
		})
	}
}
