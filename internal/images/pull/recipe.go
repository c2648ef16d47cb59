package pull

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/egressbox/egressbox/internal/images"
)

const (
	// maxDocument bounds an index, a manifest or a config. Registries commonly refuse a larger manifest.
	maxDocument = 4 << 20
	// maxLayers is twice what Docker can mount.
	maxLayers = 256
	// maxListed keeps an error to a line.
	maxListed = 12
)

// A recipe is an image whose config has been read and verified, and whose layers have not.
type recipe struct {
	id string
	// pin is the digest that a registry's reference led to.
	pin    string
	config images.Config
	layers []layer
	// packedSize is set if the layers were compressed together, in an archive of this size.
	packedSize int64
}

type layer struct {
	// digest and size are of what open gives. The digest is zero in an old archive.
	digest v1.Hash
	size   int64
	// diffID is the digest after decompression.
	diffID v1.Hash
	open   func() (io.ReadCloser, error)
}

// newRecipe gives the layers their diffIDs from an image's config.
func newRecipe(config []byte, layers []layer) (*recipe, error) {
	var file struct {
		OS, Architecture string
		Config           struct {
			Env, Entrypoint, Cmd []string
			WorkingDir, User     string
		}
		RootFS struct {
			DiffIDs []v1.Hash `json:"diff_ids"`
		}
	}
	if err := json.Unmarshal(config, &file); err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	// Some builders leave both out.
	if file.OS != "" && file.OS != runtime.GOOS || file.Architecture != "" && file.Architecture != runtime.GOARCH {
		return nil, wrongPlatform([]string{file.OS + "/" + file.Architecture})
	}
	if len(layers) > maxLayers {
		return nil, fmt.Errorf("it has %d layers, and the limit is %d", len(layers), maxLayers)
	}
	if len(layers) != len(file.RootFS.DiffIDs) {
		return nil, fmt.Errorf("its manifest and its config differ in the number of layers: %d and %d", len(layers), len(file.RootFS.DiffIDs))
	}
	for i, diffID := range file.RootFS.DiffIDs {
		if diffID == (v1.Hash{}) {
			return nil, errors.New("its config names a layer without a digest")
		}
		layers[i].diffID = diffID
	}
	return &recipe{id: digestOf(config), config: images.Config(file.Config), layers: layers}, nil
}

func wrongPlatform(has []string) error {
	return fmt.Errorf("it is built for %s, and this machine is %s/%s", listed(has), runtime.GOOS, runtime.GOARCH)
}

// listed joins names that come from an image.
func listed(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > maxListed {
		names = append(names[:maxListed], "...")
	}
	return fmt.Sprintf("%.1000s", strings.Join(names, ", "))
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// readDocument reads an index, a manifest or a config, and closes it.
func readDocument(from io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer from.Close()
	data, err := io.ReadAll(io.LimitReader(from, maxDocument+1))
	if len(data) > maxDocument {
		return nil, fmt.Errorf("it is larger than %d MiB, which is the limit", maxDocument>>20)
	}
	return data, err
}

func checkDigest(data []byte, want v1.Hash, namedBy string) error {
	_, err := io.Copy(io.Discard, verify(bytes.NewReader(data), want, unknownSize, namedBy))
	return err
}
