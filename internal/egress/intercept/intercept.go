// Package intercept terminates the flows to hosts that have an HTTP rule or a
// secret. It has each request judged, swaps placeholders for secrets on the way
// out, and masks secrets on the way back.
//
//	ca.go, trust.go   the run's certificate authority, and who trusts whom
//	image.go          the same trust in an image
//	java.go           the same trust for Java; keystore.go, in its format
//	serve.go          one flow: a net/http server joined to a net/http client
//	client.go         the command's end of it, and the memory that it may cost
//	http1.go          where that end's requests stop, in HTTP/1; http2.go, in HTTP/2
//	far.go            the connections to the far side
//	request.go        the form in which an allowed request goes on
//	forward.go        one request: its way to the far side, and its audit event; answer.go, our own answers to it
//	body.go           its body and trailers; writer.go, its response
//	delivery.go       what becomes of it when its client leaves; ledger.go, when all have left
//	secret.go         where secrets come from, and the swap in headers; url.go, in a URL
//	placeholder.go    what the command holds in a secret's place
//	guard.go          a request that carries a secret, and its response
//	mask.go           what the command may see of a stream; frames.go and grpc.go, of messages
//	escaped.go        a secret in an echoed URL, however that was escaped
//	ranges.go         byte ranges; partial.go, a masked answer to them
package intercept

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/policy"
)

// An intercepted flow or request costs far more memory than a relayed one.
const (
	maxFlows    = 1024
	maxRequests = 512 // in flight, over all flows
	maxTurns    = 8   // HTTP/2 flows whose bytes are being read; see watchedConn
)

// An Interceptor serves the intercepted flows of one run.
type Interceptor struct {
	judge    *judge.Judge
	recorder *audit.Recorder
	ca       *authority
	trust    *trust
	java     javaTrust
	// variables are those of --env.
	variables []string

	secrets      map[string]*secrets // by host
	placeholders map[string]string   // by variable

	flows, requests, turns slots
}

// New reads the secrets and makes the certificate authority. It returns nil if
// the run has no HTTP rule and no secret. known has, by name, the secrets that need no reading.
func New(cfg *policy.Config, known map[string]string, j *judge.Judge, recorder *audit.Recorder) (*Interceptor, error) {
	hosts := j.Policy().HostsWithHTTPRules()
	if len(hosts) == 0 && len(cfg.Secret) == 0 {
		return nil, nil
	}
	i := &Interceptor{judge: j, recorder: recorder, variables: cfg.Env, flows: make(slots, maxFlows), requests: make(slots, maxRequests), turns: make(slots, maxTurns)}
	err := i.loadSecrets(cfg, known)
	if err != nil {
		return nil, err
	}
	for name := range i.secrets {
		hosts = append(hosts, hostOf(name))
	}
	if i.ca, err = newAuthority(hosts); err != nil {
		return nil, fmt.Errorf("make the run's certificate authority: %w", err)
	}
	granted, err := grants.Preview(cfg)
	if err != nil {
		return nil, err
	}
	if i.trust, err = loadTrust(granted); err != nil {
		return nil, err
	}
	i.java = loadJavaTrust(cfg, granted, i.trust, i.ca.cert.Raw)
	return i, nil
}

// Inside returns what the sandbox needs: the certificates to trust, by absolute
// path, and the variables that name them or hold a placeholder.
func (i *Interceptor) Inside() (files map[string][]byte, env []string) {
	if i == nil {
		return nil, nil
	}
	files, env = i.trust.inside(i.ca.pem)
	i.trust.addToHostStores(files, i.ca, files[bundleInside])
	maps.Copy(files, i.java.files)
	return files, slices.Concat(env, i.java.env, i.placeholderVariables())
}

func (i *Interceptor) placeholderVariables() (env []string) {
	for _, name := range slices.Sorted(maps.Keys(i.placeholders)) {
		env = append(env, name+"="+i.placeholders[name])
	}
	return env
}

// Authority returns the run's certificate as PEM. It may be called on nil.
func (i *Interceptor) Authority() []byte {
	if i == nil {
		return nil
	}
	return i.ca.pem
}

// HasSecret reports whether a secret is meant for host.
func (i *Interceptor) HasSecret(host string) bool { return i.secrets[host] != nil }

// Covers returns an error unless the HTTP rules of p can be enforced without a
// restart: the hosts that the command trusts us for are fixed when it starts.
func (i *Interceptor) Covers(p *policy.Policy) error {
	for _, host := range p.HostsWithHTTPRules() {
		if i == nil || !i.ca.covers(host) {
			return fmt.Errorf("an HTTP rule for %s needs a restart, because the run began without one", host)
		}
	}
	return nil
}

// slots is a counting semaphore that refuses rather than waits.
type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) give() { <-s }

var errTooManyFlows = errors.New("the command has too many open connections to hosts with HTTP rules or secrets")

// hostOf takes a canonical name or an address.
func hostOf(host string) policy.Host {
	if addr, err := netip.ParseAddr(host); err == nil {
		return policy.Host{Addr: addr}
	}
	return policy.Host{Name: policy.Name(host)}
}
