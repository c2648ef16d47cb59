package pull

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// maxNesting allows for a layout's index, an image's own, and two more.
const maxNesting = 4

// A repository has content by its digest. What it returns is not yet verified.
type repository interface {
	manifest(v1.Hash) (io.ReadCloser, error)
	blob(v1.Hash) (io.ReadCloser, error)
}

// A document is an index, or the manifest of one image.
type document struct {
	SchemaVersion int
	Manifests     []v1.Descriptor
	Config        v1.Descriptor
	Layers        []v1.Descriptor
}

func parseDocument(data []byte) (doc document, err error) {
	if err := json.Unmarshal(data, &doc); err != nil {
		return doc, fmt.Errorf("manifest: %w", err)
	}
	if doc.SchemaVersion == 1 {
		return doc, errors.New("its manifest has Docker's schema 1, whose content cannot be verified; push the image again with a current tool")
	}
	return doc, nil
}

func fetch(open func(v1.Hash) (io.ReadCloser, error), digest v1.Hash, namedBy string) ([]byte, error) {
	if digest == (v1.Hash{}) {
		return nil, fmt.Errorf("%s gives no digest", namedBy)
	}
	data, err := readDocument(open(digest))
	if err != nil {
		return nil, err
	}
	return data, checkDigest(data, digest, namedBy)
}

// follow goes down through indexes to this machine's image.
func follow(repo repository, doc document) (*recipe, error) {
	for range maxNesting {
		if doc.Manifests == nil {
			return readManifest(repo, doc)
		}
		candidates, err := forThisMachine(doc.Manifests)
		if err != nil {
			return nil, err
		}
		data, err := fetch(repo.manifest, candidates[0].Digest, "the index")
		if err != nil {
			return nil, fmt.Errorf("manifest: %w", err)
		}
		if doc, err = parseDocument(data); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("its indexes are nested too deeply")
}

// forThisMachine returns the entries of an index that can run here, the best first. There is at least one.
func forThisMachine(entries []v1.Descriptor) (fit []v1.Descriptor, err error) {
	var others []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case !isRunnable(entry):
		case p == nil || p.OS == runtime.GOOS && p.Architecture == runtime.GOARCH:
			fit = append(fit, entry)
		default:
			others = append(others, p.OS+"/"+p.Architecture)
		}
	}
	switch {
	case fit == nil && others == nil:
		return nil, errors.New("its index lists no image")
	case fit == nil:
		return nil, wrongPlatform(others)
	}
	slices.SortStableFunc(fit, func(a, b v1.Descriptor) int { return cmp.Compare(rank(a), rank(b)) })
	return fit, nil
}

// isRunnable is false for attestations, signatures and other artifacts.
func isRunnable(entry v1.Descriptor) bool {
	return (entry.MediaType == "" || entry.MediaType.IsImage() || entry.MediaType.IsIndex()) &&
		(entry.ArtifactType == "" || types.MediaType(entry.ArtifactType).IsConfig()) &&
		entry.Annotations["vnd.docker.reference.type"] == "" &&
		(entry.Platform == nil || entry.Platform.OS != "unknown")
}

// rank prefers the variant that every processor of the architecture can run.
func rank(entry v1.Descriptor) int {
	switch {
	case entry.Platform == nil:
		return 2
	case slices.Contains([]string{"", "v1", "v8"}, entry.Platform.Variant):
		return 0
	}
	return 1
}

func readManifest(repo repository, doc document) (*recipe, error) {
	if kind := doc.Config.MediaType; kind != "" && !kind.IsConfig() {
		return nil, fmt.Errorf("it is no container image: its config has the type %.100q", kind)
	}
	config, err := fetch(repo.blob, doc.Config.Digest, "the manifest")
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	var layers []layer
	for _, entry := range doc.Layers {
		switch {
		case entry.Digest == v1.Hash{}:
			return nil, errors.New("its manifest names a layer without a digest")
		case strings.HasSuffix(string(entry.MediaType), "+encrypted"):
			return nil, errors.New("its layers are encrypted")
		}
		layers = append(layers, layer{digest: entry.Digest, size: entry.Size, open: func() (io.ReadCloser, error) {
			blob, err := repo.blob(entry.Digest)
			if err != nil && len(entry.URLs) > 0 {
				err = fmt.Errorf("%w; the manifest gives other URLs for this layer, which are never fetched", err)
			}
			return blob, err
		}})
	}
	return newRecipe(config, layers)
}
