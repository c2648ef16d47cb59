package pull

import (
	"github.com/egressbox/egressbox/internal/images"
)

// A Known is what can be said of an image without pulling it. It is zero for the host's root.
type Known struct {
	// Name is what the store calls the image.
	Name string
	// AtHand is set if a run needs no pull. Only then are ID and Config known.
	AtHand bool
	ID     string
	Config images.Config
}

// Peek describes the image of --image, or the one beneath the snapshot of --from. Both may be empty.
// It creates nothing, holds nothing and uses no network.
func Peek(source, tag string) (Known, error) {
	if source == "" && tag == "" {
		return Known{}, nil
	}
	store, err := images.OpenExisting()
	if err != nil {
		return Known{}, err
	}
	if tag != "" {
		snapshot, err := store.Snapshot(tag)
		if err != nil {
			return Known{}, err
		}
		return knownOf(snapshot.Image), snapshot.Close()
	}
	image, err := Cached(store, source)
	if image != nil || err != nil {
		defer image.Close()
		return knownOf(image), err
	}
	name, err := Name(source)
	return Known{Name: name}, err
}

func knownOf(image *images.Image) Known {
	if image == nil {
		return Known{}
	}
	return Known{Name: image.Name, AtHand: true, ID: image.ID, Config: image.Config}
}
