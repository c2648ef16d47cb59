package pull

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/images/unpack"
)

const (
	archiveManifest = "manifest.json"
	// maxMembers allows for a hundred images of a hundred layers, in the old format of four members a layer.
	maxMembers = 50_000
	// maxMemberName is far longer than a SHA-512 digest. Longer names cannot be part of an image.
	maxMemberName = 512
	// maxMemberLinks is generous: docker save links a repeated layer straight to its first copy.
	maxMemberLinks = 8
)

// An archiveSource is docker-archive:FILE.
type archiveSource struct {
	local
	// file is the very file that was stamped, or its decompressed copy.
	file    *os.File
	members map[string]member
	// packedSize is the size of a compressed archive, and 0 for a plain one.
	packedSize int64
}

// A member is a file in the archive, or else a link to another.
type member struct {
	offset, size int64
	link         string
}

// stamp relies on ctime, which no one can set.
func (s *archiveSource) stamp() (stamp string, err error) {
	if s.file == nil {
		if s.file, err = regular(os.OpenFile(s.path, readFlags, 0)); err != nil {
			return "", err
		}
	}
	var st unix.Stat_t
	err = unix.Fstat(int(s.file.Fd()), &st)
	return fmt.Sprintf("%d %d %d", st.Ino, st.Size, st.Ctim.Nano()), err
}

func (s *archiveSource) close() {
	if s.file != nil {
		s.file.Close()
	}
}

func (s *archiveSource) read(ctx context.Context, scratch string) (*recipe, error) {
	if err := s.makePlain(ctx, scratch); err != nil {
		return nil, fmt.Errorf("decompress the archive: %w", err)
	}
	if err := s.findMembers(); err != nil {
		return nil, fmt.Errorf("read the archive: %w", err)
	}
	for _, format := range []struct {
		file string
		read func([]byte) (*recipe, error)
	}{
		{archiveManifest, s.readSaved},
		{indexFile, func(index []byte) (*recipe, error) { return s.readLayout(index, s.open) }},
	} {
		if data, err := readDocument(s.open(format.file)); err == nil {
			r, err := format.read(data)
			if err == nil {
				r.packedSize = s.packedSize
			}
			return r, err
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: %w", format.file, err)
		}
	}
	return nil, fmt.Errorf("it has no %s, so it is not from docker save; unpack what docker export wrote, and name it with dir:DIR", archiveManifest)
}

// makePlain replaces a compressed archive with a plain copy, since the members are not read in order.
func (s *archiveSource) makePlain(ctx context.Context, scratch string) error {
	start := make([]byte, magicSize)
	n, _ := s.file.ReadAt(start, 0) // findMembers meets any error again
	if compression(start[:n]) == "" {
		return nil
	}
	packed := s.file
	defer packed.Close()
	plain, err := decompress(&watched{from: packed, advance: func(n int) { s.packedSize += int64(n) }})
	if err != nil {
		return err
	}
	defer plain.Close()
	if s.file, err = os.Create(filepath.Join(scratch, "archive")); err != nil {
		return err
	}
	_, err = unpack.CopySparse(ctx, s.file, &bounded{from: plain, packed: &s.packedSize})
	return err
}

// A bounded reader fails once it has given more than an image may unpack to.
type bounded struct {
	from   io.Reader
	size   int64
	packed *int64
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	b.size += int64(n)
	return n, cmp.Or(unpack.DefaultLimits().CheckBytes(b.size, *b.packed), err)
}

func memberName(name string) string { return path.Clean("/" + name)[1:] }

func (s *archiveSource) findMembers() error {
	s.members = map[string]member{}
	archive := tar.NewReader(s.file)
	for range maxMembers {
		header, err := archive.Next()
		switch {
		case err == io.EOF:
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath): // the names are only keys
			return err
		case len(header.Name) > maxMemberName || len(header.Linkname) > maxMemberName:
			continue
		}
		switch name := memberName(header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, err := s.file.Seek(0, io.SeekCurrent)
			if err != nil {
				return err
			}
			s.members[name] = member{offset: offset, size: header.Size}
		case tar.TypeSymlink:
			s.members[name] = member{link: "/" + path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			s.members[name] = member{link: "/" + header.Linkname}
		}
	}
	return fmt.Errorf("it has more than %d members, which is the limit", maxMembers)
}

func (s *archiveSource) find(name string) (member, error) {
	for range maxMemberLinks {
		m, found := s.members[memberName(name)]
		if !found {
			return m, fmt.Errorf("the archive's member %.200q: %w", name, fs.ErrNotExist)
		}
		if m.link == "" {
			return m, nil
		}
		name = m.link
	}
	return member{}, fmt.Errorf("the archive's member %.200q: %w", name, unix.ELOOP)
}

func (s *archiveSource) open(name string) (io.ReadCloser, error) {
	m, err := s.find(name)
	return io.NopCloser(io.NewSectionReader(s.file, m.offset, m.size)), err
}

// A saved is one image in the manifest.json that every version of docker save writes.
type saved struct {
	Config           string
	RepoTags, Layers []string
}

func (s *archiveSource) readSaved(manifest []byte) (*recipe, error) {
	var all []saved
	if err := json.Unmarshal(manifest, &all); err != nil {
		return nil, fmt.Errorf("%s: %w", archiveManifest, err)
	}
	image, err := s.choose(all)
	if err != nil {
		return nil, err
	}
	config, err := readDocument(s.open(image.Config))
	if err == nil {
		err = checkDigest(config, digestInName(strings.TrimSuffix(image.Config, ".json")), "the archive")
	}
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	var layers []layer
	for _, name := range image.Layers {
		m, err := s.find(name)
		if err != nil {
			return nil, err
		}
		l := layer{size: m.size, open: func() (io.ReadCloser, error) { return s.open(name) }}
		if strings.HasPrefix(name, "blobs/") {
			l.digest = digestInName(name)
		}
		layers = append(layers, l)
	}
	return newRecipe(config, layers)
}

func (s *archiveSource) choose(all []saved) (saved, error) {
	var chosen []saved
	var known []string
	for _, image := range all {
		names := image.RepoTags
		if len(names) == 0 {
			names = []string{"sha256:" + strings.TrimSuffix(path.Base(image.Config), ".json")}
		}
		known = append(known, names...)
		if s.chooses(names) && (chosen == nil || chosen[0].Config != image.Config) {
			chosen = append(chosen, image)
		}
	}
	switch {
	case len(all) == 0:
		return saved{}, errors.New("it holds no image")
	case len(chosen) == 0:
		return saved{}, s.noSuchChoice(known)
	case len(chosen) > 1:
		return saved{}, s.severalImages(known)
	}
	return chosen[0], nil
}

// digestInName returns zero if the member is not named after a digest.
func digestInName(name string) v1.Hash {
	digest, _ := v1.NewHash("sha256:" + strings.TrimPrefix(path.Base(name), "sha256:"))
	return digest
}
