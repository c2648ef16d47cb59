// Package pull brings an image into the store, from a registry, an OCI layout or an archive of docker save.
//
// All three are hostile. Each yields a recipe, and nothing is kept until every byte has matched the recipe's digests.
package pull

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/internal/images/unpack"
	"github.com/egressbox/egressbox/internal/pathspec"
)

// Options are the choices of one pull.
type Options struct {
	// Progress is called, on the caller's goroutine, only if the store lacks the image or Refresh is set.
	Progress func(Progress)
	// Refresh asks the source even if the store knows its name.
	Refresh bool
}

// Progress is how far a pull has come.
type Progress struct {
	// Waiting is set while another process unpacks the image.
	Waiting bool
	// Done and Total count the layers' bytes as the source has them. Total is 0 until it is known.
	Done, Total int64
}

// A source is what --image names.
type source interface {
	// name is the same for every spelling of the source.
	name() string
	// stamp changes when the content does. It is quick, and uses no network.
	stamp() (string, error)
	// read finds the image for this machine. The source may keep files in scratch, a directory that outlasts the recipe.
	read(ctx context.Context, scratch string) (*recipe, error)
	close()
}

func parse(text string) (source, error) {
	kind, rest := pathspec.SplitImage(text)
	if kind == "" {
		return parseReference(text)
	}
	path, choice := pathspec.SplitChoice(rest)
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil { // one that is gone still has a name in the store
		path = resolved
	}
	if kind == pathspec.OCILayout {
		return &layoutSource{local: local{kind, path, choice}}, nil
	}
	return &archiveSource{local: local{kind, path, choice}}, nil
}

// Name returns what the store calls a source, which need not exist.
func Name(text string) (string, error) {
	from, err := parse(text)
	if err != nil {
		return "", err
	}
	return from.name(), nil
}

// Cached returns the image if that takes no network and no unpacking, and else nil, nil. The store may be nil.
func Cached(store *images.Store, text string) (*images.Image, error) {
	if kind, path := pathspec.SplitImage(text); kind == pathspec.Directory {
		image, err := images.DirImage(path)
		return image, about(text, err)
	}
	from, err := parse(text)
	if err != nil {
		return nil, about(text, err)
	}
	defer from.close()
	stamp, err := from.stamp()
	if err != nil || store == nil {
		return nil, about(text, err)
	}
	image, err := store.Image(from.name(), stamp)
	return image, about(text, err)
}

// Image returns the image that text names, as --image has it, and first pulls it if the store lacks it.
func Image(ctx context.Context, store *images.Store, text string, opts Options) (*images.Image, error) {
	if kind, _ := pathspec.SplitImage(text); !opts.Refresh || kind == pathspec.Directory {
		if image, err := Cached(store, text); image != nil || err != nil {
			return image, err
		}
	}
	from, err := parse(text)
	if err != nil {
		return nil, about(text, err)
	}
	defer from.close()
	if opts.Progress == nil {
		opts.Progress = func(Progress) {}
	}
	p := &puller{Options: opts, store: store, from: from, limits: unpack.DefaultLimits()}
	image, err := p.pull(ctx)
	return image, about(text, p.explainFullDisk(err))
}

func about(text string, err error) error {
	if err == nil {
		return nil
	}
	return oneLine{fmt.Errorf("image %s: %w", text, err)}
}

// oneLine escapes an error, which may quote an image or a registry. Not every caller prints it through the command line's own escaping.
type oneLine struct{ error }

func (e oneLine) Error() string { return audit.Escape(e.error.Error()) }
func (e oneLine) Unwrap() error { return e.error }

type puller struct {
	Options
	store  *images.Store
	from   source
	limits unpack.Limits
}

// claim is called for the name and then for the ID, never the other way round.
func (p *puller) claim(ctx context.Context, key string) (release func(), err error) {
	return p.store.Claim(ctx, key, func() { p.Progress(Progress{Waiting: true}) })
}

func (p *puller) pull(ctx context.Context) (*images.Image, error) {
	name := p.from.name()
	release, err := p.claim(ctx, "name "+name)
	if err != nil {
		return nil, err
	}
	defer release()
	stamp, err := p.from.stamp()
	if err != nil {
		return nil, err
	}
	if !p.Refresh { // the process that had the claim may have done the work
		if image, err := p.store.Image(name, stamp); image != nil || err != nil {
			return image, err
		}
		if image, err := p.pulledByTag(); image != nil || err != nil {
			return image, err
		}
	}
	p.Progress(Progress{})
	scratch, err := p.store.NewDraft()
	if err != nil {
		return nil, err
	}
	defer scratch.Discard() //nolint:errcheck // the next sweep tries again
	recipe, err := p.from.read(ctx, scratch.Path)
	if err != nil {
		return nil, err
	}
	image, err := p.imageOf(ctx, recipe)
	if err != nil {
		return nil, err
	}
	if err := p.store.SetName(images.Name{Name: name, Stamp: stamp, Digest: recipe.pin, ID: image.ID}); err != nil {
		return nil, errors.Join(err, image.Close())
	}
	return image, nil
}

// pulledByTag spares a reference with a digest the network, if a tag has already led to that digest. Else it returns nil, nil.
func (p *puller) pulledByTag() (*images.Image, error) {
	from, ok := p.from.(*registrySource)
	if !ok {
		return nil, nil
	}
	digest := from.ref.Identifier() // a tag equals no digest
	image, err := p.store.ImageByDigest(from.name(), from.ref.Context().Name(), digest)
	if image == nil {
		return nil, err
	}
	if err := p.store.SetName(images.Name{Name: image.Name, Digest: digest, ID: image.ID}); err != nil {
		return nil, errors.Join(err, image.Close())
	}
	return image, nil
}

// imageOf unpacks the recipe, unless the store has its image under another name.
func (p *puller) imageOf(ctx context.Context, r *recipe) (*images.Image, error) {
	release, err := p.claim(ctx, "id "+r.id)
	if err != nil {
		return nil, err
	}
	defer release()
	if image, err := p.store.ImageByID(p.from.name(), r.id); image != nil || err != nil {
		return image, err
	}
	draft, err := p.store.NewDraft()
	if err != nil {
		return nil, err
	}
	defer draft.Discard() //nolint:errcheck // the next sweep tries again
	size, err := p.flatten(ctx, r, filepath.Join(draft.Path, images.RootDir))
	if err != nil {
		return nil, err
	}
	return p.store.KeepImage(draft, p.from.name(), r.id, r.config, size)
}
