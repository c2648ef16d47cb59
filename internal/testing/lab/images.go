package lab

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A Registry is a container registry, for pulling only. Package testimage fills it.
type Registry struct {
	// Host starts each of its references.
	Host string

	mu       sync.Mutex
	blobs    map[string][]byte
	tags     map[string]string
	requests []string
	hook     func(http.ResponseWriter, *http.Request) bool
	login    Login
	token    string
}

// A Login is what a Registry asks of its clients.
type Login struct {
	User, Password string
	// Realm is the URL at which they get a token, such as https://HOST/token. Without it, each request carries the password.
	Realm string
}

// NewRegistry serves an empty registry at registry.site.test until the test ends.
func NewRegistry(t testing.TB) *Registry { return NewRegistryAt(t, "registry.site.test") }

// NewRegistryAt is NewRegistry for another of the lab's names, such as api.internal.
func NewRegistryAt(t testing.TB, host string) *Registry {
	r := &Registry{Host: host}
	HandleHTTP(t, host, r.ServeHTTP)
	return r
}

// Push stores blobs and manifests by digest, tags the manifest top, and returns its reference.
func (r *Registry) Push(repository, tag, top string, blobs map[string][]byte) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.blobs == nil {
		r.blobs, r.tags = map[string][]byte{}, map[string]string{}
	}
	maps.Copy(r.blobs, blobs)
	r.tags["/v2/"+repository+"/manifests/"+tag] = top
	return r.Host + "/" + repository + ":" + tag
}

// Require makes the registry refuse clients without this login.
func (r *Registry) Require(login Login) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.login, r.token = login, rand.Text()
}

// Intercept shows hook each request that is let in. If it returns true, it has answered. nil removes the hook.
func (r *Registry) Intercept(hook func(http.ResponseWriter, *http.Request) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hook = hook
}

// Requests counts those so far whose path contained part.
func (r *Registry) Requests(part string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, path := range r.requests {
		if strings.Contains(path, part) {
			count++
		}
	}
	return count
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requests = append(r.requests, request.URL.Path)
	digest, tagged := r.tags[request.URL.Path]
	if !tagged {
		digest = path.Base(request.URL.Path)
	}
	content, found := r.blobs[digest]
	hook, login, token := r.hook, r.login, r.token
	r.mu.Unlock()

	user, password, _ := request.BasicAuth()
	knowsPassword := user == login.User && password == login.Password
	switch {
	case request.URL.Path == "/token" && knowsPassword:
		fmt.Fprintf(w, `{"token": %q}`, token)
	case login.Realm != "" && request.Header.Get("Authorization") != "Bearer "+token:
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm=%q,service="lab"`, login.Realm))
		w.WriteHeader(http.StatusUnauthorized)
	case login.Realm == "" && login.User != "" && !knowsPassword:
		w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		w.WriteHeader(http.StatusUnauthorized)
	case hook != nil && hook(w, request):
	case request.URL.Path == "/v2/":
	case !found:
		http.NotFound(w, request)
	default:
		var manifest struct{ MediaType string }
		if strings.Contains(request.URL.Path, "/manifests/") && json.Unmarshal(content, &manifest) == nil {
			w.Header().Set("Content-Type", manifest.MediaType)
			w.Header().Set("Docker-Content-Digest", digest)
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		_, _ = w.Write(content) // the client may have left
	}
}
