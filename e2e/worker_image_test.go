package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
	ti "github.com/egressbox/egressbox/internal/testing/testimage"
)

// workerImage has a python3 that runs its file with sh, and an entrypoint that must not run.
func workerImage(t *testing.T, version string) *ti.Image {
	image := ti.Busybox(t, ti.File("bin/python3", "#!/bin/sh\nexec sh $2\n"), ti.File("app/version", version+"\n"))
	image.Config.Entrypoint, image.Config.Cmd, image.Config.WorkingDir = []string{"false"}, []string{"false"}, "/app"
	image.Config.Env = append(image.Config.Env, "PYTHONPATH=/opt/lib")
	return image
}

func TestWorkerOnAnImage(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		registry := lab.NewRegistry(t)
		ref := workerImage(t, "one").Push(registry, "app", "v1")
		b.Run("worker", "--protocol", "run-secured", "--quiet", "--image", registry.Host+"/absent").Misuse("absent")

		w := startWorker(t, b, "--overlay / --image "+ref)
		w.prints("python", "cat version; echo $PYTHONPATH; echo changed >version", "one\n.:/opt/lib\n")
		requests := registry.Requests("/")
		w.prints("sh", "cat version", "one\n")
		if registry.Requests("/") != requests || strings.Count(w.Stderr(), "pulling") != 1 {
			t.Errorf("want one pull, and no request after it: %s", w.Stderr())
		}

		w.awaitSpare()
		workerImage(t, "two").Push(registry, "app", "v1")
		b.Run("images", "pull", ref).Exits(0)
		w.prints("sh", "cat version", "two\n")
		startWorker(t, b, "--env PYTHONPATH=/mine --image "+ref).prints("python", "echo $PYTHONPATH", "/mine\n")
	})
}

func TestWorkerRunsTheImagesPython(t *testing.T) {
	b := box.New(t)
	s := startSession(t, b, "--overlay / --workspace --image "+debianImage(t, b))
	s.sh("echo 'WORD = 42' >kept.py").Prints("")
	s.snapshot("ready").Exits(0)
	w := startWorker(t, b, "--from ready --workspace")
	for range 2 {
		w.prints("python", "import kept, os; print(kept.WORD, os.path.exists('/usr/bin/curl')); os.remove('kept.py')", "42 False\n")
	}
	askSecured(t, b, workerTask{"code": "print(open('/workspace/kept.py').read(), end='')", "scratch": b.Path("job")}, "--from", "ready").is(t, "WORD = 42\n", 0, "")
}

func TestSecuredBoundsARequestsScratchAndSparesTheImage(t *testing.T) {
	b := box.New(t)
	layout, store := b.Path("images/app"), b.Path("store")
	workerImage(t, "one").WriteLayout(t, layout)
	b = b.With("EGRESSBOX_STORE=" + store)
	ask := func(scratch, code string) securedReply {
		return askSecured(t, b, workerTask{"code": code, "scratch": scratch}, "--image", "oci:"+layout, "--disk-size", "8M", "--timeout", "1m")
	}
	for range 3 { // What earlier tasks have left does not count.
		ask(b.Path("job"), "head -c 5000000 /dev/urandom >$(mktemp -p .); cat /app/version").is(t, "one\n", 0, "")
	}
	ask(b.Path("job"), "head -c 20000000 /dev/urandom >big; sleep 600").is(t, "", 137, "disk-size")
	ask(filepath.Join(store, "images"), "touch x").is(t, "", 125, "image store")
	ask(filepath.Dir(layout), "touch x").is(t, "", 125, "worker's image")
}
