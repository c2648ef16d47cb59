package pull

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

func TestDigestPin(t *testing.T) {
	b, registry, blobs := newBench(t), lab.NewRegistry(t), testimage.Blobs{}
	one, two, three := blobs.AddImage(marked("one")), blobs.AddImage(marked("two")), blobs.AddImage(marked("three"))
	blobs[three.Digest] = blobs[two.Digest]
	ref := blobs.Push(registry, "app", "v1", two)
	b.gives(ref+"@"+one.Digest, "one")
	b.refuses(ref+"@"+three.Digest, "the reference names "+three.Digest)
	b.refuses(ref+"x", "does not have it")
}

func TestDigestOfAPulledTagNeedsNoNetwork(t *testing.T) {
	b, registry, blobs := newBench(t), lab.NewRegistry(t), testimage.Blobs{}
	top := blobs.AddIndex(blobs.AddImage(marked("one")).For(here))
	b.gives(blobs.Push(registry, "app", "v1", top), "one")
	before := registry.Requests("/v2/")
	b.gives(registry.Host+"/app@"+top.Digest, "one")
	if registry.Requests("/v2/") != before {
		t.Error("the registry was asked")
	}
	b.gives(registry.Host+"/ap@"+top.Digest, "one")
	if registry.Requests("/v2/ap/") == 0 {
		t.Error("another repository's tag stood in")
	}
}

func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	b, far := newBench(t), lab.Watch(t)
	local := &lab.Registry{}
	server := httptest.NewServer(local)
	defer server.Close()
	for _, host := range []string{"127.0.0.1", "localhost"} {
		local.Host = strings.Replace(server.Listener.Addr().String(), "127.0.0.1", host, 1)
		b.gives(marked(host).Push(local, "app", "v1"), host)
	}
	// The library would try each of these without TLS.
	lab.AddRecords(t, "far.localhost 60 A "+lab.Private)
	for _, host := range []string{lab.Private + ":8080", "far.localhost:8080"} {
		b.refuses(host+"/app", "plain HTTP")
	}
	b.refuses("api.internal:8080/app", "does not speak TLS")
	if requests := far.Requests(); len(requests) > 0 {
		t.Errorf("the far side got %v", requests)
	}
}

func TestUntrustedCertificateOnLoopbackIsNamed(t *testing.T) {
	server := httptest.NewTLSServer(&lab.Registry{})
	defer server.Close()
	newBench(t).refuses(server.Listener.Addr().String()+"/app", "unknown authority", "SSL_CERT_FILE")
}

func TestTokenServersAnswerIsNotQuoted(t *testing.T) {
	b, registry := newBench(t), lab.NewRegistry(t)
	registry.Require(lab.Login{Realm: "https://auth.site.test/token"})
	lab.HandleHTTP(t, "auth.site.test", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"refresh_token": "hunter2"}`)
	})
	_, err := Image(t.Context(), b.store, registry.Host+"/app", Options{})
	if err == nil || !strings.Contains(err.Error(), "no token") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func redirectBlobs(r *lab.Registry, to string) {
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		isBlob := strings.Contains(request.URL.Path, "/blobs/")
		if isBlob {
			http.Redirect(w, request, to+request.URL.Path+"?signature=hunter2", http.StatusTemporaryRedirect)
		}
		return isBlob
	})
}

func TestRegistryCannotLeadInward(t *testing.T) {
	b, far := newBench(t), lab.Watch(t)
	public := lab.NewRegistry(t)
	ref := marked("x").Push(public, "app", "v1")
	own, err := net.Listen("tcp", ":443")
	check(t, err)
	defer own.Close()
	go func() {
		for conn, err := own.Accept(); err == nil; conn, err = own.Accept() {
			t.Error("the host was reached")
			conn.Close()
		}
	}()
	for to, why := range map[string]string{
		"https://private.site.test": "a private address", "https://" + lab.Private: "private",
		"https://loop.site.test": "an address of this host", "https://own.site.test": "an address of this host",
		"https://link.site.test": "a link-local", "http://cdn.site.test": "plain HTTP", "http://localhost:443": "an address of this host",
	} {
		public.Require(lab.Login{})
		redirectBlobs(public, to)
		b.refuses(ref, why)
		public.Require(lab.Login{Realm: to + "/token"})
		if strings.HasPrefix(to, "http:") {
			why = "use https"
		}
		b.refuses(ref, why)
	}
	if far.Packets(lab.Private)+far.Packets(lab.LinkLocal) > 0 || far.Visited("cdn") {
		t.Error("an inner address was reached")
	}

	public.Require(lab.Login{})
	redirectBlobs(public, "https://cdn.site.test")
	marked("x").Push(lab.NewRegistryAt(t, "cdn.site.test"), "app", "v1")
	b.gives(ref, "x")
}

func TestPrivateRegistryMayLeadToPrivateStorage(t *testing.T) {
	b, private := newBench(t), lab.NewRegistryAt(t, "api.internal")
	ref := marked("x").Push(private, "app", "v1")
	marked("x").Push(lab.NewRegistryAt(t, "private.site.test"), "app", "v1")
	redirectBlobs(private, "https://loop.site.test")
	b.refuses(ref, "an address of this host")
	redirectBlobs(private, "https://nowhere.test")
	if _, err := Image(t.Context(), b.store, ref, Options{}); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
	redirectBlobs(private, "https://private.site.test")
	b.gives(ref, "x")
}

func TestForeignLayerURLsAreNeverFetched(t *testing.T) {
	b, far, blobs := newBench(t), lab.Watch(t), testimage.Blobs{}
	image := marked("x")
	foreign := testimage.Blobs{}.Add(testimage.LayerType, image.Layers[0])
	foreign.URLs = []string{"https://forbidden.test/layer"}
	top := blobs.AddManifest(blobs.Add(testimage.ConfigType, image.ConfigFile()), foreign)
	b.refuses(blobs.Push(lab.NewRegistry(t), "app", "v1", top), "never fetched")
	b.refuses(b.layout(blobs, top), "never fetched")
	if far.Asked("forbidden") {
		t.Error("the URL's host was looked up")
	}
}

func TestBriefFailureIsRetried(t *testing.T) {
	b, registry := newBench(t), lab.NewRegistry(t)
	registry.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		first := registry.Requests(request.URL.Path) == 1 && strings.Contains(request.URL.Path, "/manifests/")
		if first {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return first
	})
	b.gives(marked("x").Push(registry, "app", "v1"), "x")
}

func TestSilenceEndsARequest(t *testing.T) {
	lab.HandleHTTP(t, "slow.site.test", func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/body" {
			_ = http.NewResponseController(w).Flush()
		}
		<-request.Context().Done()
	})
	w, err := newWire("slow.site.test")
	check(t, err)
	defer w.close()
	w.idle = 500 * time.Millisecond
	for _, path := range []string{"/headers", "/body"} {
		response, err := (&http.Client{Transport: w}).Get("https://slow.site.test" + path)
		if err == nil {
			_, err = io.ReadAll(response.Body)
			response.Body.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "sent nothing for 500ms") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestWaiterCanBeCancelledAndTakesOver(t *testing.T) {
	b, registry := newBench(t), lab.NewRegistry(t)
	ref := marked("x").Push(registry, "app", "v1")
	registry.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		<-request.Context().Done()
		return true
	})
	firstCtx, cancelFirst := context.WithCancel(t.Context())
	first := make(chan error)
	go func() {
		_, err := Image(firstCtx, b.store, ref, Options{})
		first <- err
	}()
	lab.Eventually(t, "the first pull", func() bool { return registry.Requests("/v2/") > 0 })

	ctx, cancel := context.WithCancel(t.Context())
	if _, err := Image(ctx, b.store, ref, Options{Progress: func(Progress) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("the waiter: %v", err)
	}
	registry.Intercept(nil)
	image, err := Image(t.Context(), b.store, ref, Options{Progress: func(Progress) { cancelFirst() }})
	check(t, errors.Join(err, image.Close()))
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("the first pull: %v", err)
	}
}

func TestZones(t *testing.T) {
	z, err := newZones()
	check(t, err)
	for addr, want := range map[string]zone{
		lab.Site: zonePublic, lab.Site6: zonePublic, lab.Private: zonePrivate, "fd00::1": zonePrivate, "::ffff:10.0.0.1": zonePrivate,
		lab.Host: zoneHost, lab.Host6: zoneHost, "127.1.2.3": zoneHost, "::1": zoneHost,
		lab.LinkLocal: zoneGuarded, "0.0.0.0": zoneGuarded, "fe80::1%eth0": zoneGuarded, "64:ff9b::10.0.0.1": zoneGuarded,
	} {
		if got := z.of(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s is %v, want %v", addr, got, want)
		}
	}
}
