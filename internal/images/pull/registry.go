package pull

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const manifestTypes = types.OCIImageIndex + "," + types.OCIManifestSchema1 + "," + types.DockerManifestList + "," + types.DockerManifestSchema2

// A registrySource is a reference. The library signs in, but its package remote is not used:
// that would fetch a layer from any URL in a manifest, and read a manifest of 100 MB.
type registrySource struct {
	ref name.Reference

	// These are set by read.
	ctx    context.Context
	wire   *wire
	client *http.Client
}

func parseReference(text string) (source, error) {
	if scheme, rest, found := strings.Cut(text, "://"); found {
		return nil, fmt.Errorf("a reference has no %s://; write %s", scheme, rest)
	}
	ref, err := name.ParseReference(text)
	if err != nil {
		return nil, errors.New("it is no reference; write [HOST/]NAME[:TAG][@sha256:DIGEST] with NAME in lower case, or oci:DIR, docker-archive:FILE or dir:DIR")
	}
	if isLoopbackName((&url.URL{Host: ref.Context().RegistryStr()}).Hostname()) {
		ref, err = name.ParseReference(text, name.Insecure)
	}
	return &registrySource{ref: ref}, err
}

func (s *registrySource) name() string { return s.ref.Name() }

// stamp is constant: a tag stays as it was pulled until it is refreshed.
func (s *registrySource) stamp() (string, error) { return "", nil }

func (s *registrySource) close() {
	if s.wire != nil {
		s.wire.close()
	}
}

func (s *registrySource) read(ctx context.Context, _ string) (*recipe, error) {
	if err := s.signIn(ctx); err != nil {
		return nil, s.explain(err)
	}
	data, err := readDocument(s.get("manifests", s.ref.Identifier()))
	if pinned, isDigest := s.ref.(name.Digest); isDigest && err == nil {
		algorithm, hex, _ := strings.Cut(pinned.DigestStr(), ":")
		err = checkDigest(data, v1.Hash{Algorithm: algorithm, Hex: hex}, "the reference")
	}
	if err != nil {
		return nil, fmt.Errorf("manifest: %w", err)
	}
	doc, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	r, err := follow(s, doc)
	if err != nil {
		return nil, err
	}
	r.pin = digestOf(data)
	return r, nil
}

func (s *registrySource) signIn(ctx context.Context) error {
	repo := s.ref.Context()
	auth, err := credentials(repo.Registry)
	if err != nil {
		return err
	}
	if s.wire, err = newWire(repo.RegistryStr()); err != nil {
		return err
	}
	retried := transport.NewRetry(s.wire, transport.WithRetryStatusCodes(
		http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout))
	signed, err := transport.NewWithContext(ctx, repo.Registry, auth, transport.NewUserAgent(retried, "egressbox"), []string{repo.Scope(transport.PullScope)})
	s.ctx, s.client = ctx, &http.Client{Transport: signed}
	return err
}

func (s *registrySource) manifest(digest v1.Hash) (io.ReadCloser, error) {
	return s.get("manifests", digest.String())
}

func (s *registrySource) blob(digest v1.Hash) (io.ReadCloser, error) {
	return s.get("blobs", digest.String())
}

func (s *registrySource) get(kind, id string) (io.ReadCloser, error) {
	repo := s.ref.Context()
	// The library changes the scheme if a registry on loopback has no TLS.
	address := url.URL{Scheme: "https", Host: repo.RegistryStr(), Path: "/v2/" + repo.RepositoryStr() + "/" + kind + "/" + id}
	request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	if kind == "manifests" {
		request.Header.Set("Accept", string(manifestTypes))
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, s.explain(err)
	}
	if err := transport.CheckError(response, http.StatusOK); err != nil {
		response.Body.Close()
		return nil, s.explain(err)
	}
	return response.Body, nil
}

// explain leaves URLs out, since that of a redirect may be signed. It leaves out the words of a refusal too, which may echo the credentials.
func (s *registrySource) explain(err error) error {
	registry := s.ref.Context().RegistryStr()
	// On loopback, the library has then tried plain HTTP too, and the answer to that says nothing.
	if untrusted, ok := errors.AsType[*untrustedError](err); ok {
		return untrusted
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		status := fmt.Sprintf("%d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
		switch answer.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return fmt.Errorf("%s refuses access (%s); check the name, or sign in with docker login %[1]s", registry, status)
		case http.StatusNotFound:
			return fmt.Errorf("%s does not have it (%s)", registry, status)
		}
		if len(answer.Errors) > 0 {
			return fmt.Errorf("%s answers %s: %.200s", registry, status, answer.Errors[0].Message)
		}
		return fmt.Errorf("%s answers %s", registry, status)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	// The library quotes, after a line break, a token server's whole answer.
	if first, _, more := strings.Cut(err.Error(), ":\n"); more {
		return errors.New(first)
	}
	return err
}
