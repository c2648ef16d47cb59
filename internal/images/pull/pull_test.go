package pull

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

func TestMain(m *testing.M) { lab.Main(m) }

const here = "linux/" + runtime.GOARCH

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A bench is a fresh store, and a directory for sources.
type bench struct {
	*testing.T
	store *images.Store
	dir   string
}

func newBench(t *testing.T) bench {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("DOCKER_CONFIG", "")
	t.Setenv("EGRESSBOX_STORE", filepath.Join(dir, "store"))
	store, err := images.Open()
	check(t, err)
	return bench{t, store, dir}
}

func marked(mark string) *testimage.Image { return testimage.New(testimage.File("mark", mark)) }

func (b bench) gives(source, mark string) {
	b.Helper()
	image, err := Image(b.Context(), b.store, source, Options{})
	if err != nil {
		b.Error(err)
		return
	}
	defer image.Close()
	if got, err := os.ReadFile(filepath.Join(image.Root, "mark")); string(got) != mark {
		b.Errorf("%s gives %q (%v), want %q", source, got, err, mark)
	}
}

// refuses also checks that the store is as it was.
func (b bench) refuses(source string, parts ...string) {
	b.Helper()
	before, _ := filepath.Glob(b.store.Path() + "/*/*")
	_, err := Image(b.Context(), b.store, source, Options{})
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			b.Errorf("got %v, want an error with %q", err, part)
		}
	}
	if after, _ := filepath.Glob(b.store.Path() + "/*/*"); !slices.Equal(before, after) {
		b.Errorf("the store had %v, and has %v", before, after)
	}
}

func (b bench) layout(blobs testimage.Blobs, entries ...testimage.Descriptor) string {
	dir := b.TempDir()
	blobs.WriteLayout(b, dir, entries...)
	return "oci:" + dir
}

func (b bench) archive(data []byte) string {
	path := filepath.Join(b.dir, "image.tar")
	check(b.T, os.WriteFile(path, data, 0o600))
	return "docker-archive:" + path
}

// oldArchive is what docker save wrote before version 25, for an image whose one layer is there twice.
func oldArchive(layer []byte) []byte {
	config := (&testimage.Image{Layers: [][]byte{layer, layer}}).ConfigFile()
	configName := strings.TrimPrefix(testimage.Digest(config), "sha256:") + ".json"
	return testimage.Tar(
		testimage.Symlink("b/layer.tar", "../a/layer.tar"), testimage.File("a/layer.tar", string(layer)), testimage.File("./"+configName, string(config)),
		testimage.File("manifest.json", `[{"Config":"`+configName+`","RepoTags":null,"Layers":["a/layer.tar","b/layer.tar"]}]`))
}

func TestEverySourceAndCompression(t *testing.T) {
	registry := lab.NewRegistry(t)
	for _, format := range []string{"", "gzip", "zstd"} {
		b := newBench(t)
		blobs := testimage.Blobs{}
		image := func(mark string) *testimage.Image {
			i := marked(mark)
			i.Compression = format
			return i
		}
		b.gives(image("registry").Push(registry, "team/app", "v1"), "registry")
		b.gives(b.layout(blobs, blobs.AddImage(image("layout"))), "layout")
		b.gives(b.archive(testimage.Compress(format, testimage.Archive(map[string]*testimage.Image{"a:b": image("saved")}))), "saved")
		b.gives(b.archive(testimage.Compress(format, oldArchive(marked("old").Layers[0]))), "old")
		b.gives(b.archive(testimage.Tar(blobs.Layout(blobs.AddImage(image("packed layout")))...)), "packed layout")
	}
}

func TestConfigAndID(t *testing.T) {
	b := newBench(t)
	built := marked("x")
	built.Config = images.Config{Env: []string{"A=1"}, Entrypoint: []string{"/init"}, Cmd: []string{"sh"}, WorkingDir: "/work", User: "app"}
	built.WriteLayout(t, b.dir+"/layout")
	for range 2 {
		image, err := Image(t.Context(), b.store, "oci:"+b.dir+"/layout", Options{})
		if check(t, err); !reflect.DeepEqual(image.Config, built.Config) || image.ID != testimage.Digest(built.ConfigFile()) {
			t.Errorf("got %+v", image)
		}
		image.Close()
	}
}

// Nothing is pulled here: a short name means a real registry.
func TestNames(t *testing.T) {
	digest := testimage.Digest(nil)
	for text, want := range map[string]string{
		"debian":                               name.DefaultRegistry + "/library/debian:latest",
		"team/app:v1":                          name.DefaultRegistry + "/team/app:v1",
		"registry.site.test:8443/app":          "registry.site.test:8443/app:latest",
		"registry.site.test/app:v1@" + digest:  "registry.site.test/app@" + digest,
		"oci:/no/such/../dir":                  "oci:/no/dir",
		"registry.site.test/App":               "",
		"https://registry.site.test/app":       "",
		"registry.site.test/app@sha256:abc123": "",
	} {
		if got, err := Name(text); got != want || (err == nil) != (want != "") {
			t.Errorf("Name(%q) = %q, %v", text, got, err)
		}
	}
}

func TestCachedNoticesChangedContent(t *testing.T) {
	b := newBench(t)
	for _, mark := range []string{"one", "two"} {
		marked(mark).WriteLayout(t, b.dir+"/layout")
		marked(mark).WriteArchive(t, b.dir+"/new.tar")
		check(t, os.Rename(b.dir+"/new.tar", b.dir+"/image.tar"))
		for _, source := range []string{"oci:" + b.dir + "/layout", "docker-archive:" + b.dir + "/image.tar"} {
			for _, store := range []*images.Store{nil, b.store} {
				if image, err := Cached(store, source); image != nil || err != nil {
					t.Errorf("got %+v, %v", image, err)
				}
			}
			b.gives(source, mark)
		}
	}
	check(t, os.RemoveAll(b.dir+"/layout/blobs"))
	b.gives("oci:"+b.dir+"/layout", "two")
	if listing, err := b.store.List(); err != nil || len(listing.Images) != 2 || listing.Images[0].ID != listing.Images[1].ID {
		t.Errorf("got %+v, %v; want one image under two names", listing, err)
	}
}

func TestIndexes(t *testing.T) {
	b, registry, blobs := newBench(t), lab.NewRegistry(t), testimage.Blobs{}
	foreign := marked("foreign")
	foreign.Arch = "s390x"
	attestation := blobs.AddImage(marked("attestation")).For("unknown/unknown")
	others := []testimage.Descriptor{attestation, blobs.AddImage(foreign).For("linux/s390x"), blobs.AddImage(marked("windows")).For("windows/" + runtime.GOARCH)}
	all := append(others, blobs.AddImage(marked("newer processors")).For(here+"/v9"), blobs.AddImage(marked("ours")).For(here))
	b.gives(blobs.Push(registry, "app", "all", blobs.AddIndex(all...)), "ours")
	b.gives(b.layout(blobs, blobs.AddIndex(all...)), "ours")
	b.gives(b.layout(blobs, all...), "ours")

	b.refuses(blobs.Push(registry, "app", "others", blobs.AddIndex(others...)), "built for linux/s390x, windows/", "this machine is "+here)
	b.refuses(foreign.Push(registry, "app", "foreign"), "built for linux/s390x, and this machine is "+here)
	foreign.Arch = "\x1b[2J\nsecond line"
	b.refuses(foreign.Push(registry, "app", "hostile"), `linux/\x1b[2J\x0asecond line`)
	b.refuses(b.layout(blobs, attestation), "lists no image")
	nested := blobs.AddImage(marked("deep"))
	for range maxNesting {
		nested = blobs.AddIndex(nested)
	}
	b.refuses(b.layout(blobs, nested), "nested too deeply")
}

func TestSeveralImagesNeedAName(t *testing.T) {
	b, blobs := newBench(t), testimage.Blobs{}
	one, two := blobs.AddImage(marked("one")), blobs.AddImage(marked("two"))
	for _, source := range []string{
		b.layout(blobs, one.Named("team/app:v1"), two.Named("tool:latest")),
		b.archive(testimage.Archive(map[string]*testimage.Image{"team/app:v1": marked("one"), "tool:latest": marked("two")})),
	} {
		b.refuses(source, "several images", "team/app:v1, tool:latest")
		b.refuses(source+":other", "no image called other", "team/app:v1")
		b.gives(source+":team/app:v1", "one")
		b.gives(source+":tool", "two")
	}
	b.gives(b.layout(blobs, one.Named("a"), one.Named("b")), "one")
	b.gives(b.layout(blobs, one, two)+":"+two.Digest, "two")
	marked("colon").WriteLayout(t, b.dir+"/a:b")
	b.gives("oci:"+b.dir+"/a:b", "colon")
}

func TestWrongImagesLeaveNothing(t *testing.T) {
	good, evil := marked("good"), marked("evil")
	type blobs = testimage.Blobs
	type descriptor = testimage.Descriptor
	withLayer := func(b blobs, data []byte) descriptor {
		return b.AddManifest(b.Add(testimage.ConfigType, good.ConfigFile()), b.Add(testimage.LayerType, data))
	}
	swap := func(digest string, data []byte) func(blobs) descriptor {
		return func(b blobs) descriptor {
			top := b.AddImage(good)
			b[digest] = data
			return top
		}
	}
	layerDigest := testimage.Digest(good.Layers[0])
	var greedy bytes.Buffer
	packer, err := zstd.NewWriter(&greedy, zstd.WithWindowSize(2*maxZstdWindow), zstd.WithLowerEncoderMem(true))
	check(t, err)
	_, err = packer.Write(good.Layers[0])
	check(t, errors.Join(err, packer.Flush(), packer.Close()))

	registry := lab.NewRegistry(t)
	for want, build := range map[string]func(blobs) descriptor{
		"the manifest names " + layerDigest:       swap(layerDigest, evil.Layers[0]),
		"the image's config names " + layerDigest: func(b blobs) descriptor { return withLayer(b, evil.Layers[0]) },
		"config: wrong digest":                    swap(testimage.Digest(good.ConfigFile()), evil.ConfigFile()),
		"cut short":                               swap(layerDigest, good.Layers[0][:1024]),
		"longer than the":                         swap(layerDigest, append(slices.Clone(good.Layers[0]), 0)),
		"layer 1 of 1: wrong digest": func(b blobs) descriptor {
			packed := testimage.Compress("gzip", good.Layers[0])
			top := withLayer(b, packed)
			b[testimage.Digest(packed)] = slices.Concat(packed[:10], bytes.Repeat([]byte{0xff}, len(packed)-10))
			return top
		},
		"compressed with xz":   func(b blobs) descriptor { return withLayer(b, []byte("\xfd7zXZ\x00...")) },
		"window size exceeded": func(b blobs) descriptor { return withLayer(b, greedy.Bytes()) },
		"manifest: wrong digest": func(b blobs) descriptor {
			entry := b.AddImage(good)
			b[entry.Digest] = b[b.AddImage(evil).Digest]
			return b.AddIndex(entry)
		},
		"number of layers: 0 and 1": func(b blobs) descriptor { return b.AddManifest(b.Add(testimage.ConfigType, good.ConfigFile())) },
		"the limit is 256": func(b blobs) descriptor {
			return b.AddImage(&testimage.Image{Layers: slices.Repeat(good.Layers, maxLayers+1)})
		},
		"larger than 64 GiB": func(b blobs) descriptor {
			return b.AddManifest(b.Add(testimage.ConfigType, good.ConfigFile()), descriptor{Digest: layerDigest, Size: 65 << 30})
		},
		"config: it is larger than 4 MiB": func(b blobs) descriptor {
			return b.AddManifest(b.Add(testimage.ConfigType, make([]byte, maxDocument+1)))
		},
		"manifest: it is larger than 4 MiB": func(b blobs) descriptor { return b.Add(testimage.ManifestType, make([]byte, maxDocument+1)) },
		"no container image":                func(b blobs) descriptor { return b.AddManifest(b.Add("application/x-chart", []byte("{}"))) },
		"schema 1":                          func(b blobs) descriptor { return b.Add(testimage.ManifestType, []byte(`{"schemaVersion":1}`)) },
		"non-hex": func(b blobs) descriptor {
			return b.AddManifest(descriptor{MediaType: testimage.ConfigType, Digest: "sha256:../../index.json"})
		},
	} {
		t.Run(want, func(t *testing.T) {
			b, content := newBench(t), blobs{}
			top := build(content)
			b.refuses(b.layout(content, top), want)
			b.refuses(content.Push(registry, "app", "v1", top), want)
			b.gives(good.Push(registry, "app", "v1"), "good")
		})
	}
}

func TestWrongFiles(t *testing.T) {
	b := newBench(t)
	image := marked("x")
	saved := testimage.Archive(map[string]*testimage.Image{"a:b": image})
	b.refuses(b.archive(bytes.Replace(oldArchive(marked("good").Layers[0]), []byte("good"), []byte("evil"), 1)), "wrong digest")
	b.refuses(b.archive(bytes.Replace(saved, []byte(`"User":""`), []byte(`"Cmd":[] `), 1)), "config: wrong digest")
	b.refuses(b.archive(saved[:700]), "read the archive")
	b.refuses(b.archive(image.Layers[0]), "not from docker save")
	b.refuses(b.archive(testimage.Tar(testimage.Symlink("manifest.json", "/etc/passwd"))), "not from docker save")
	b.refuses(b.archive(testimage.Tar(testimage.Symlink("manifest.json", "manifest.json"))), "too many levels")
	b.refuses("oci:"+b.dir+"/image.tar", "write docker-archive:")
	b.refuses("oci:"+b.dir, "no OCI layout")
	b.refuses("oci:"+b.dir+"/none", "no such file")
	b.refuses("dir:"+b.dir+"/image.tar", "not a directory")

	image.WriteLayout(t, b.dir+"/layout")
	blob := filepath.Join(b.dir, "layout", testimage.BlobPath(testimage.Digest(image.Layers[0])))
	check(t, errors.Join(os.Rename(blob, b.dir+"/outside"), os.Symlink(b.dir+"/outside", blob)))
	b.refuses("oci:"+b.dir+"/layout", "escapes")
	check(t, errors.Join(os.Remove(blob), unix.Mkfifo(blob, 0o600)))
	b.refuses("oci:"+b.dir+"/layout", "not a regular file")
	b.refuses("docker-archive:"+blob, "not a regular file")
	b.refuses("oci:"+blob, "not a directory")
}

func TestDenseImageIsRefusedUnlessUncompressed(t *testing.T) {
	b, blobs := newBench(t), testimage.Blobs{}
	image := marked("dense")
	image.Layers = append(image.Layers, bytes.Repeat(testimage.Tar(testimage.Whiteout("x"))[:512], 150_000))
	saved := testimage.Archive(map[string]*testimage.Image{"a:b": image})
	image.Compression = "zstd"
	b.refuses(b.layout(blobs, blobs.AddImage(image)), "entries, which is the limit for", "save it uncompressed")
	b.refuses(b.archive(testimage.Compress("zstd", saved)), "entries, which is the limit for")
	b.gives(b.archive(saved), "dense")

	b.refuses(b.archive(bytes.Repeat(testimage.Compress("zstd", make([]byte, 64<<20)), 80)), "decompress the archive", "GiB, which is the limit for")
}
