package testimage

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// The media types of OCI.
const (
	IndexType    = "application/vnd.oci.image.index.v1+json"
	ManifestType = "application/vnd.oci.image.manifest.v1+json"
	ConfigType   = "application/vnd.oci.image.config.v1+json"
	LayerType    = "application/vnd.oci.image.layer.v1.tar"
)

// A Descriptor points at a blob.
type Descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int64             `json:"size"`
	URLs        []string          `json:"urls,omitempty"`
	Platform    map[string]string `json:"platform,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// For returns the descriptor with a platform, such as "linux/amd64" or "linux/amd64/v3".
func (d Descriptor) For(platform string) Descriptor {
	parts := strings.Split(platform+"/", "/")
	d.Platform = map[string]string{"os": parts[0], "architecture": parts[1], "variant": parts[2]}
	return d
}

// Named returns the descriptor with a name, for a layout's index.
func (d Descriptor) Named(name string) Descriptor {
	d.Annotations = map[string]string{"org.opencontainers.image.ref.name": name}
	return d
}

// Blobs holds content by digest. With it a test builds indexes, and images that are wrong.
type Blobs map[string][]byte

// Add stores one blob.
func (b Blobs) Add(mediaType string, data []byte) Descriptor {
	b[Digest(data)] = data
	return Descriptor{MediaType: mediaType, Digest: Digest(data), Size: int64(len(data))}
}

// AddManifest stores a manifest.
func (b Blobs) AddManifest(config Descriptor, layers ...Descriptor) Descriptor {
	return b.Add(ManifestType, JSON(map[string]any{"schemaVersion": 2, "mediaType": ManifestType, "config": config, "layers": layers}))
}

// AddIndex stores an index.
func (b Blobs) AddIndex(entries ...Descriptor) Descriptor { return b.Add(IndexType, index(entries)) }

func index(entries []Descriptor) []byte {
	return JSON(map[string]any{"schemaVersion": 2, "mediaType": IndexType, "manifests": entries})
}

// AddImage stores all of an image, and returns its manifest.
func (b Blobs) AddImage(i *Image) Descriptor {
	var layers []Descriptor
	for _, layer := range i.Layers {
		layers = append(layers, b.Add(strings.TrimSuffix(LayerType+"+"+i.Compression, "+"), Compress(i.Compression, layer)))
	}
	return b.AddManifest(b.Add(ConfigType, i.ConfigFile()), layers...)
}

// BlobPath is where a layout has a blob.
func BlobPath(digest string) string { return "blobs/" + strings.Replace(digest, ":", "/", 1) }

// Layout returns the files of an OCI layout whose index lists entries.
func (b Blobs) Layout(entries ...Descriptor) []Entry {
	var files []Entry
	for _, digest := range slices.Sorted(maps.Keys(b)) {
		files = append(files, File(BlobPath(digest), string(b[digest])))
	}
	return append(files, File("oci-layout", `{"imageLayoutVersion":"1.0.0"}`), File("index.json", string(index(entries))))
}

// WriteLayout writes Layout to dir, which it creates.
func (b Blobs) WriteLayout(t testing.TB, dir string, entries ...Descriptor) {
	t.Helper()
	for _, file := range b.Layout(entries...) {
		write(t, filepath.Join(dir, file.Name), []byte(file.Content))
	}
}

// Push tags top in the registry, and returns the reference.
func (b Blobs) Push(r *lab.Registry, repository, tag string, top Descriptor) string {
	return r.Push(repository, tag, top.Digest, b)
}

// WriteLayout writes an OCI layout of the image alone to dir, which it creates.
func (i *Image) WriteLayout(t testing.TB, dir string) {
	t.Helper()
	b := Blobs{}
	b.WriteLayout(t, dir, b.AddImage(i))
}

// Push puts the image into the registry, and returns its reference.
func (i *Image) Push(r *lab.Registry, repository, tag string) string {
	b := Blobs{}
	return b.Push(r, repository, tag, b.AddImage(i))
}

// Archive returns what docker save has written since version 25: an OCI layout with a manifest.json. The images are given by tag.
func Archive(tagged map[string]*Image) []byte {
	b := Blobs{}
	var entries []Descriptor
	var manifest []map[string]any
	for _, tag := range slices.Sorted(maps.Keys(tagged)) {
		i := tagged[tag]
		entries = append(entries, b.AddImage(i).Named(tag))
		var layers []string
		for _, layer := range i.Layers {
			layers = append(layers, BlobPath(Digest(Compress(i.Compression, layer))))
		}
		manifest = append(manifest, map[string]any{"Config": BlobPath(Digest(i.ConfigFile())), "RepoTags": []string{tag}, "Layers": layers})
	}
	return Tar(append(b.Layout(entries...), File("manifest.json", string(JSON(manifest))))...)
}

// WriteArchive writes an Archive of the image alone.
func (i *Image) WriteArchive(t testing.TB, path string) {
	t.Helper()
	write(t, path, Archive(map[string]*Image{"test:latest": i}))
}

func write(t testing.TB, path string, data []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
}
