// Package testimage builds container images for tests.
//
//	image := testimage.Busybox(t, testimage.File("etc/motd", "hello\n"), testimage.Whiteout("bin/wget"))
//	image.Config.WorkingDir = "/etc"
//	image.WriteLayout(t, dir)                          // --image oci:DIR
//	image.WriteArchive(t, file)                        // --image docker-archive:FILE
//	ref := image.Push(lab.NewRegistry(t), "app", "v1") // --image REF
//
// Everyone can read what it writes.
package testimage

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// Modified is the time of every entry that sets no other.
var Modified = time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)

// An Entry is one member of a layer.
type Entry struct {
	tar.Header
	Content string
}

// File is executable if it starts with "#!".
func File(name, content string) Entry {
	e := Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, Content: content}
	if strings.HasPrefix(content, "#!") {
		e.Mode = 0o755
	}
	return e
}

// Dir is a directory.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// HardLink is another name for an earlier entry.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Whiteout removes what a lower layer has at name.
func Whiteout(name string) Entry {
	base := strings.LastIndexByte(name, '/') + 1
	return File(name[:base]+".wh."+name[base:], "")
}

// Opaque removes what lower layers have in dir.
func Opaque(dir string) Entry { return File(dir+"/.wh..wh..opq", "") }

// WithMode returns the entry with another mode, such as 0o4755.
func (e Entry) WithMode(mode int64) Entry {
	e.Mode = mode
	return e
}

// Tar returns a layer.
func Tar(entries ...Entry) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, e := range entries {
		e.Size = int64(len(e.Content))
		if e.ModTime.IsZero() {
			e.ModTime = Modified
		}
		must(archive.WriteHeader(&e.Header))
		_, err := archive.Write([]byte(e.Content))
		must(err)
	}
	must(archive.Close())
	return out.Bytes()
}

// must is for writing to memory, which fails only if the test itself is wrong.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// An Image can be changed until it is written.
type Image struct {
	// Layers are plain tars, the lowest first.
	Layers [][]byte
	Config images.Config
	// Arch is this machine's unless it is set.
	Arch string
	// Compression is "gzip", "zstd", or "" for none.
	Compression string
}

// New returns an image of one layer.
func New(entries ...Entry) *Image { return &Image{Layers: [][]byte{Tar(entries...)}} }

// Busybox returns an image with all of busybox in /bin, which is its PATH. The entries make a second layer.
func Busybox(t testing.TB, entries ...Entry) *Image {
	t.Helper()
	path := lab.Need(t, "busybox")
	program, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	applets, err := exec.Command(path, "--list").Output()
	if err != nil {
		t.Fatal(err)
	}
	base := []Entry{Dir("bin"), File("bin/busybox", string(program)).WithMode(0o755)}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			base = append(base, Symlink("bin/"+applet, "busybox"))
		}
	}
	return &Image{Layers: [][]byte{Tar(base...), Tar(entries...)}, Config: images.Config{Env: []string{"PATH=/bin"}}}
}

// Digest returns sha256:HEX.
func Digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// Compress packs data with "gzip" or "zstd", or else leaves it.
func Compress(format string, data []byte) []byte {
	switch format {
	case "gzip":
		var out bytes.Buffer
		packer, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // the level is valid
		_, err := packer.Write(data)
		must(cmp.Or(err, packer.Close()))
		return out.Bytes()
	case "zstd":
		packer, err := zstd.NewWriter(nil)
		must(err)
		return packer.EncodeAll(data, nil)
	}
	return data
}

// JSON encodes a document.
func JSON(value any) []byte {
	data, err := json.Marshal(value)
	must(err)
	return data
}

// ConfigFile returns the image's config, whose Digest is its ID.
func (i *Image) ConfigFile() []byte {
	diffIDs := []string{}
	for _, layer := range i.Layers {
		diffIDs = append(diffIDs, Digest(layer))
	}
	c := i.Config
	return JSON(map[string]any{
		"os": "linux", "architecture": cmp.Or(i.Arch, runtime.GOARCH),
		"config": map[string]any{"Env": c.Env, "Entrypoint": c.Entrypoint, "Cmd": c.Cmd, "WorkingDir": c.WorkingDir, "User": c.User},
		"rootfs": map[string]any{"type": "layers", "diff_ids": diffIDs},
	})
}
