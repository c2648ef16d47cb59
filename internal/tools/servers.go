package tools

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/egressbox/egressbox/internal/tools/settings"
	"github.com/egressbox/egressbox/policy"
)

func (r *resolver) addServers(p *Profile) {
	if r.config.Net == policy.NetNone {
		return
	}
	for _, s := range p.Server {
		var urls []*url.URL
		if named := r.lookUp(s.From); named != nil {
			urls = urlsIn(strings.Join(named, " "))
		} else if s.Ask != "" {
			urls = r.askForDefault(p, s)
		} else {
			urls = urlsIn(s.Default)
		}
		for _, u := range urls {
			r.allow(p, u)
		}
		for _, c := range s.Secret {
			if len(urls) > 0 {
				r.addSecret(p, c, urls[0])
			}
		}
	}
}

// lookUp returns the values of the first source that has any: $VARIABLE, FILE#KEY, or #KEY for any of the profile's settings.
// A variable is the caller's own. What the policy sets may come from a file in the project.
func (r *resolver) lookUp(sources []string) (found []string) {
	for _, source := range sources {
		if name, isVariable := strings.CutPrefix(source, "$"); isVariable && os.Getenv(name) != "" {
			return []string{os.Getenv(name)}
		}
		file, key, inFile := strings.Cut(source, "#")
		for _, v := range r.values {
			if inFile && (file == "" || file == v.file) && matches(key, v.key) {
				found = append(found, v.text)
			}
		}
		if found != nil {
			break
		}
	}
	return found
}

// urlsIn finds the web addresses in a setting, which may be a list, or have a prefix like cargo's sparse+.
func urlsIn(text string) (urls []*url.URL) {
	for _, found := range regexp.MustCompile(`(?i)https?://[^\s,|"'<>]+`).FindAllString(withoutLogins(text), -1) {
		if u, err := url.Parse(found); err == nil && u.Hostname() != "" {
			urls = append(urls, u)
		}
	}
	return urls
}

// allow adds the rule for a server. It names one host and one port, whatever the settings hold.
func (r *resolver) allow(p *Profile, u *url.URL) {
	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	port = cmp.Or(u.Port(), port)
	text := net.JoinHostPort(u.Hostname(), port)
	addr, notAddr := netip.ParseAddr(u.Hostname())
	_, notName := policy.ParseName(u.Hostname())
	if addr.IsUnspecified() { // Maven's way to block a repository
		return
	}
	rule, err := policy.ParseAllow(text)
	switch {
	case err != nil || notAddr != nil && notName != nil:
		r.Notices = append(r.Notices, fmt.Sprintf("--tool %s: your settings name the server %q, which no rule can; add an --allow for it", p.Name, text))
	case r.ruledOn(rule, u.Hostname(), port), slices.ContainsFunc(r.Added.Allow, func(other policy.Rule) bool { return other.String() == rule.String() }):
	default:
		r.Added.Allow, r.From = append(r.Added.Allow, rule), append(r.From, "--tool "+p.Name)
	}
}

// ruledOn reports whether the user has denied a server, or narrowed it with HTTP rules, which a plain rule would undo.
func (r *resolver) ruledOn(rule policy.Rule, host, port string) bool {
	if slices.ContainsFunc(r.config.Deny, func(deny policy.Rule) bool { return deny.Overrides(rule) || deny.String() == rule.String() }) {
		return true
	}
	dest := policy.Dest{Proto: policy.TCP}
	dest.Name, _ = policy.ParseName(host) // it is one of the two
	dest.Addr, _ = netip.ParseAddr(host)
	number, _ := strconv.ParseUint(port, 10, 16)
	dest.Port = uint16(number)
	own, err := policy.New(r.config.Allow, nil, nil)
	return err == nil && own.Decide(dest).Intercept
}

// addSecret lets the command use a credential at its server, if the user has that credential.
func (r *resolver) addSecret(p *Profile, c credential, server *url.URL) {
	if r.Secrets[c.Name] != "" {
		return
	}
	// A value in the policy often comes from an --env-file that has the key among much else.
	inPolicy := r.policyValue(c.Name)
	value := strings.TrimSpace(cmp.Or(inPolicy, r.findCredential(p, c.From)))
	host, err := policy.ParseName(server.Hostname())
	switch {
	case inPolicy == "" && r.policyGives(c.Name): // by the user's own --secret, or a bare --env NAME
	case value == "":
		return
	case err == nil && server.Scheme == "https" && r.relays(host):
		r.Added.Secret, r.Secrets[c.Name] = append(r.Added.Secret, policy.Secret{Name: c.Name, Host: host}), value
		if inPolicy != "" {
			r.Notices = append(r.Notices, fmt.Sprintf("--tool %s: the %s of your --env or --env-file is a secret, for %s only", p.Name, c.Name, host))
		}
	case inPolicy == "":
		r.hints = append(r.hints, fmt.Sprintf(
			"--tool %s left out %s, since a secret needs the relay and an allowed https name; to hand the command the key itself, add --env %[2]s", p.Name, c.Name))
		return
	}
	if c.File != "" {
		r.templates[c.File] = template{c.Name, c.Content}
	}
}

func (r *resolver) relays(host policy.Name) bool {
	whole := r.Apply(r.config)
	rules, err := policy.New(whole.Allow, whole.Deny, whole.AllowPrivate)
	return err == nil && whole.Net == policy.NetRelay && rules.Lookup(host).Allow
}

// findCredential is lookUp for what no settings file shows.
func (r *resolver) findCredential(p *Profile, sources []string) (found string) {
	for _, source := range sources {
		name, wanted, inFile := strings.Cut(source, "#")
		if !inFile {
			found = os.Getenv(strings.TrimPrefix(source, "$"))
		} else if data, path, err := r.read(p, name); err == nil && !r.untrusted(path) {
			// A file that cannot be read holds no credential for the tool either.
			_, _ = settings.Rewrite(strings.TrimPrefix(filepath.Ext(name), "."), data, func(key, value string) (string, bool) {
				if matches(wanted, key) {
					found = settings.Unquote(value)
				}
				return "", false
			})
		}
		if found != "" {
			break
		}
	}
	return found
}
