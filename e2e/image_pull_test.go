package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

const registryPassword = "made-up-password"

func markedImage(t *testing.T, mark string) *testimage.Image {
	return testimage.Busybox(t, testimage.File("mark", mark))
}

func idLine(image *testimage.Image) string { return testimage.Digest(image.ConfigFile()) + "\n" }

// halveLayer sends half of the image's first layer. It then calls rest, and hangs up.
func halveLayer(registry *lab.Registry, image *testimage.Image, rest func(*http.Request)) {
	layer := image.Layers[0]
	registry.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if !strings.HasSuffix(request.URL.Path, testimage.Digest(layer)) {
			return false
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(layer)))
		_, _ = w.Write(layer[:len(layer)/2])
		_ = http.NewResponseController(w).Flush()
		rest(request)
		return true
	})
}

func untilClientLeaves(request *http.Request) { <-request.Context().Done() }

func TestCachedTagNeedsNoNetworkUntilItIsPulledAgain(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		registry := lab.NewRegistry(t)
		ref := markedImage(t, "one").Push(registry, "team/app", "v1")
		b.Sh("--image "+ref, "cat /mark").Prints("one").Says("egressbox: pulling " + ref + "\n")

		moved := markedImage(t, "two")
		moved.Push(registry, "team/app", "v1")
		far := lab.Watch(t)
		b.Sh("--image "+ref, "cat /mark").Prints("one").Silent()
		if far.Asked("registry") || far.Visited("registry") {
			t.Error("the registry was asked about a cached tag")
		}
		b.Run("images", "pull", "--quiet", ref).Prints(idLine(moved)).Silent()
		b.Sh("--image "+ref, "cat /mark").Prints("two").Silent()
		storeHolds(t, b, "images", 1)

		pinned := registry.Host + "/team/app@" + storeListing(t, b).Images[0].Digest
		b.Sh("--quiet --image "+pinned, "cat /mark").Prints("two").Silent()
		if n := registry.Requests(testimage.Digest(moved.Layers[1])); n != 1 {
			t.Errorf("the layer was fetched %d times", n)
		}
	})
}

func TestPullUsesDockersCredentialsAndTheCommandGetsNone(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte("ann:" + registryPassword))
	for name, realm := range map[string]string{"password": "", "token": "https://registry.site.test/token"} {
		t.Run(name, func(t *testing.T) {
			box.Each(t, func(t *testing.T, b *box.Box) {
				registry := lab.NewRegistry(t)
				registry.Require(lab.Login{User: "ann", Password: registryPassword, Realm: realm})
				ref := markedImage(t, "private").Push(registry, "app", "v1")
				b.Run("images", "pull", "--quiet", ref).Misuse("refuses access", "docker login "+registry.Host)

				b.Write(b.Home+"/.docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry.Host, encoded))
				inside := b.Sh("--image "+ref, "cat /mark; env; cat "+b.Home+"/.docker/config.json /proc/*/environ; wget -q http://"+registry.Host+"/v2/").
					Exits(1).Shows("private").Says("--allow " + registry.Host)
				if all := inside.Stdout + inside.Stderr; strings.Contains(all, encoded) || strings.Contains(all, registryPassword) {
					t.Errorf("the credentials show in:\n%s", all)
				}
			})
		})
	}
}

func TestPullKeepsCredentialsFromOtherHosts(t *testing.T) {
	b, registry, storage := box.New(t), lab.NewRegistry(t), lab.NewRegistryAt(t, "cdn.site.test")
	image := markedImage(t, "x")
	ref := image.Push(registry, "app", "v1")
	image.Push(storage, "app", "v1")
	registry.Require(lab.Login{User: "ann", Password: registryPassword})
	registry.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		http.Redirect(w, request, "https://"+storage.Host+request.URL.Path, http.StatusTemporaryRedirect)
		return true
	})
	b.Write("docker/config.json", fmt.Sprintf(`{"auths": {%q: {"username": "ann", "password": %q}}}`, registry.Host, registryPassword))
	b.With("DOCKER_CONFIG="+b.Path("docker")).Run("images", "pull", ref).Prints(idLine(image))
	for _, request := range b.Far.Requests() {
		if request.Host == storage.Host && request.Header.Get("Authorization") != "" {
			t.Errorf("%s got the credentials", request.Host)
		}
	}
}

func TestCredentialHelperIsNeverTheWorkingDirectorys(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		registry := lab.NewRegistry(t)
		registry.Require(lab.Login{User: "ann", Password: registryPassword, Realm: "https://" + registry.Host + "/token"})
		image := markedImage(t, "x")
		ref := image.Push(registry, "app", "v1")
		helper := fmt.Sprintf("#!/bin/sh\necho $1 $(cat) $(id -u) >%s\necho '{\"Username\": \"ann\", \"Secret\": %q}'\n", b.Path("asked"), registryPassword)
		config := `{"credsStore": "lab"}`
		b.Write("docker-credential-lab", helper)
		b.Write(b.Home+"/bin/docker-credential-lab", helper)
		for _, planted := range []string{".docker/config.json", "containers/auth.json", "config.json"} {
			b.Write(planted, config)
		}
		withHelper := b.With("PATH=" + b.Home + "/bin:/usr/bin:/bin")
		pull := []string{"images", "pull", "--quiet", ref}

		withHelper.Run(pull...).Misuse("refuses access")
		withHelper.With("HOME=.", "EGRESSBOX_STORE="+b.Path("store")).Run(pull...).Misuse("refuses access")
		withHelper.With("DOCKER_CONFIG=.").Run(pull...).Misuse("DOCKER_CONFIG", "absolute")
		b.Write(b.Home+"/.docker/config.json", config)
		b.With("PATH=.:/usr/bin:/bin").Run(pull...).Misuse("docker-credential-lab", "config.json")
		if b.Exists("asked") {
			t.Fatal("the working directory chose a helper")
		}
		withHelper.Run(pull...).Prints(idLine(image))
		if got, want := b.Read("asked"), fmt.Sprintf("get %s %d\n", registry.Host, b.UID); got != want {
			t.Errorf("the helper saw %q, want %q", got, want)
		}
	})
}

func TestPullThroughAProxy(t *testing.T) {
	b, image := box.New(t), markedImage(t, "x")
	ref := image.Push(lab.NewRegistry(t), "app", "v1")
	proxy := behindTinyproxy(t, b)
	b.Run("images", "pull", "--quiet", ref).Misuse("registry.site.test")
	b.With("HTTPS_PROXY="+proxy).Run("images", "pull", ref).Prints(idLine(image))
}

func TestPullVerifiesTheRegistrysCertificate(t *testing.T) {
	b, image := box.New(t), markedImage(t, "x")
	ref := image.Push(lab.NewRegistry(t), "app", "v1")
	b = b.With("SSL_CERT_DIR=" + b.Mkdir("none"))
	b.With("SSL_CERT_FILE="+os.DevNull).Run("images", "pull", "--quiet", ref).Misuse("unknown authority", "SSL_CERT_FILE")
	b.With("SSL_CERT_FILE="+lab.CAFile()).Run("images", "pull", ref).Prints(idLine(image))
}

func TestTwentyRunsUnpackANewImageOnce(t *testing.T) {
	b, registry, image := box.New(t), lab.NewRegistry(t), markedImage(t, "x")
	refs := []string{image.Push(registry, "app", "v1"), image.Push(registry, "app", "latest")}
	allWant := make(chan struct{})
	registry.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		select {
		case <-allWant:
		case <-request.Context().Done():
		}
		return false
	})
	var runs []*box.Process
	for i := range 20 {
		runs = append(runs, b.StartSh("--image "+refs[i%2], "cat /mark"))
	}
	for _, run := range runs {
		run.WaitForStderr("pulling")
	}
	close(allWant)
	for _, run := range runs {
		run.Wait().Prints("x")
	}
	if layers, manifests := registry.Requests(testimage.Digest(image.Layers[0])), registry.Requests("/manifests/"); layers != 1 || manifests != len(refs) {
		t.Errorf("the layer was fetched %d times, and a manifest %d times", layers, manifests)
	}
	storeHolds(t, b, "tmp", 0)
}

func TestCutDownloadLeavesNothing(t *testing.T) {
	b, registry, image := box.New(t), lab.NewRegistry(t), markedImage(t, "x")
	ref := image.Push(registry, "app", "v1")
	halveLayer(registry, image, func(*http.Request) {})
	b.Sh("--quiet --image "+ref, "echo ran").Misuse("layer 1 of 2", "cut short")
	storeIsEmpty(t, b)
	registry.Intercept(nil)
	b.Sh("--image "+ref, "cat /mark").Prints("x")
}

func TestImageTextInAnErrorStaysText(t *testing.T) {
	b := box.New(t)
	hostile := markedImage(t, "x")
	hostile.Arch = "\x1b]0;title\x07\nsecond line"
	hostile.WriteLayout(t, b.Path("layout"))
	if result := b.Run("images", "pull", "--quiet", "oci:layout").Misuse("built for"); strings.ContainsAny(result.Stderr, "\x1b\x07") {
		t.Errorf("got %q", result.Stderr)
	}
}

func TestProgressBarShowsOnATerminalAndCtrlCEndsThePull(t *testing.T) {
	b, registry, image := box.New(t), lab.NewRegistry(t), markedImage(t, "x")
	ref := image.Push(registry, "app", "v1")
	halveLayer(registry, image, untilClientLeaves)
	screen := newTerminal(t, b)
	screen.enter("TERM=xterm $E --image "+ref+" -- cat /mark\n", "egressbox: pulling "+ref)
	screen.expect("\r[")
	screen.expect("% ")
	screen.enter("\x03", "host> ")
	screen.enter("echo status $?\n", "status 130")

	registry.Intercept(nil)
	if got := b.Sh("--image "+ref, "cat /mark").Prints("x").Stderr; got != "egressbox: pulling "+ref+"\n" {
		t.Errorf("without a terminal it says %q", got)
	}
}

func TestImagesMisuse(t *testing.T) {
	b := box.New(t)
	for line, want := range map[string]string{
		"images list":                          "choose pull or remove",
		"images pull":                          "needs an image",
		"images pull ./layout":                 "oci:./layout",
		"images pull oci:":                     "names no path",
		"images pull dir:.":                    "nothing to pull",
		"images pull registry.site.test/App":   "lower case",
		"images pull https://site.test/app:v1": "write site.test/app:v1",
		"images remove":                        "needs an image",
		"images remove ready":                  "nothing called ready",
	} {
		b.Run(box.Split(line)...).Misuse(want)
	}
}
