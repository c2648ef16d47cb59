package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

// What the large image has on top of Debian: ten times its bytes, and more than ten times its files.
const (
	fillerFiles    = 100_000
	fillerFileSize = 18_000
)

// prepareSession leaves 10,000 files, of 40 MB in all, in the working directory.
const prepareSession = `head -c 40000000 /dev/urandom | split -a 4 -b 4000`

// imageSandboxes start from the store. Each has the flags of plain, and more.
func (b *bench) imageSandboxes(plain ...string) []*sandbox {
	small, large := filepath.Join(lab.Dir(), "debian"), filepath.Join(lab.Dir(), "large")
	// runc gets the very directory in which the store has the image.
	root := filepath.Join(lab.Dir(), "debian-root")
	pullSmall := sync.OnceValue(func() error {
		unpacked, err := b.pull(small, b.copyDebian)
		if err != nil {
			return err
		}
		return os.Symlink(unpacked, root)
	})
	pullLarge := func() error {
		_, err := b.pull(large, b.copyDebian, writeFiller)
		return err
	}
	snapshotImage := func() error {
		if err := pullSmall(); err != nil {
			return err
		}
		return b.snapshot("on-image", "--image=oci:"+small, "--overlay=/")
	}
	ours := func(name, title string, prepare func() error, flags ...string) *sandbox {
		prefix := slices.Concat([]string{b.egressbox}, plain, flags, []string{"--"})
		return &sandbox{name: name, title: title, can: comparesRoots, ours: true, prepare: prepare, prefix: prefix}
	}
	return []*sandbox{
		ours("image", "egressbox, 200 MB image", pullSmall, "--image=oci:"+small),
		ours("image-writable", "egressbox, 200 MB image, writable", pullSmall, "--image=oci:"+small, "--overlay=/"),
		ours("image-large", "egressbox, 2 GB image", pullLarge, "--image=oci:"+large),
		ours("gvisor-image", "egressbox, gVisor, 200 MB image", pullSmall, "--image=oci:"+small, "--runtime=gvisor"),
		ours("fork", "egressbox, snapshot on that 200 MB image, writable", snapshotImage, "--from=on-image", "--overlay=/", "--workspace"),
		ours("fork-host", "egressbox, snapshot on the host's root", func() error { return b.snapshot("on-host") }, "--from=on-host", "--workspace"),
		{
			name: "runc-image", title: "runc + slirp4netns, 200 MB image", can: comparesRoots, asCaller: true, prepare: pullSmall,
			prefix: []string{b.self, runcImageCommand, root}, version: runcVersion,
		},
	}
}

// pull makes an OCI layout of the layers in dir, and returns where the store has unpacked it.
func (b *bench) pull(dir string, layers ...func(io.Writer) error) (root string, err error) {
	log.Print("building and pulling the image ", filepath.Base(dir))
	if err := writeLayout(dir, layers); err != nil {
		return "", err
	}
	id, err := b.output(&sandbox{}, b.egressbox, "images", "pull", "oci:"+dir)
	return filepath.Join(lab.User().Home, ".local/share/egressbox/images", strings.TrimPrefix(id, "sha256:"), "root"), err
}

// snapshot keeps a session that has run prepareSession.
func (b *bench) snapshot(tag string, flags ...string) error {
	egressbox := func(args ...string) error {
		_, err := b.output(&sandbox{prefix: []string{b.egressbox}}, args...)
		return err
	}
	name := tag + "-" + filepath.Base(lab.Dir())
	if err := egressbox(append([]string{"start", "--name", name, "--workspace"}, flags...)...); err != nil {
		return err
	}
	return errors.Join(egressbox("exec", name, "--", "sh", "-c", prepareSession), egressbox("snapshot", name, tag), egressbox("stop", name))
}

func (b *bench) copyDebian(layer io.Writer) error {
	root, err := os.Open(b.debian)
	if err != nil {
		return fmt.Errorf("-debian: %w", err)
	}
	defer root.Close()
	_, err = io.Copy(layer, root)
	return err
}

func writeFiller(layer io.Writer) error {
	content := bytes.Repeat([]byte{'x'}, fillerFileSize) // Zeros would be stored as holes.
	archive := tar.NewWriter(layer)
	for i := range fillerFiles {
		header := &tar.Header{Name: fmt.Sprintf("usr/share/filler/%d/%d", i/100, i), Mode: 0o644, Size: fillerFileSize}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	return archive.Close()
}

// writeLayout streams the layers to disk, where package testimage would hold them in memory.
func writeLayout(dir string, layers []func(io.Writer) error) error {
	if err := os.MkdirAll(dir+"/blobs/sha256", 0o755); err != nil {
		return err
	}
	var written []testimage.Descriptor
	var digests []string
	for _, write := range layers {
		layer, err := writeLayer(dir, write)
		if err != nil {
			return err
		}
		written, digests = append(written, layer), append(digests, layer.Digest)
	}
	blobs := testimage.Blobs{}
	config := blobs.Add(testimage.ConfigType, testimage.JSON(map[string]any{
		"os": "linux", "architecture": runtime.GOARCH, "rootfs": map[string]any{"type": "layers", "diff_ids": digests},
	}))
	for _, entry := range blobs.Layout(blobs.AddManifest(config, written...)) {
		if entry.Typeflag == tar.TypeDir {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, entry.Name), []byte(entry.Content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func writeLayer(dir string, write func(io.Writer) error) (layer testimage.Descriptor, err error) {
	file, err := os.Create(dir + "/layer")
	if err != nil {
		return layer, err
	}
	defer file.Close()
	hash := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(file, hash), 1<<20)
	// Synced, so that the disk is quiet by the time of the samples.
	if err := errors.Join(write(buffered), buffered.Flush(), file.Sync()); err != nil {
		return layer, err
	}
	layer = testimage.Descriptor{MediaType: testimage.LayerType, Digest: fmt.Sprintf("sha256:%x", hash.Sum(nil))}
	if layer.Size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return layer, err
	}
	return layer, os.Rename(file.Name(), filepath.Join(dir, testimage.BlobPath(layer.Digest)))
}
