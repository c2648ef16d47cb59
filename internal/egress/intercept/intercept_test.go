package intercept

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestMain(m *testing.M) { lab.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type noFirewall struct{}

func (noFirewall) Admit([]firewall.Entry) error                  { return nil }
func (noFirewall) Replace([]policy.Span, []firewall.Entry) error { return nil }

// compile takes rules that start with ! as deny rules.
func compile(rules ...string) *policy.Policy {
	var allow, deny []policy.Rule
	for _, text := range rules {
		if text, denies := strings.CutPrefix(text, "!"); denies {
			deny = append(deny, must(policy.ParseDeny(text)))
		} else {
			allow = append(allow, must(policy.ParseAllow(text)))
		}
	}
	return must(policy.New(allow, deny, nil))
}

func build(cfg *policy.Config, observe func(audit.Event), rules ...string) (*Interceptor, error) {
	return New(cfg, nil, judge.New(compile(rules...), noFirewall{}), must(audit.New(audit.Options{Observe: observe})))
}

func write(path, text string) string {
	return must(path, os.WriteFile(path, []byte(text), 0o600))
}

func TestNothingIsMadeUnlessNeeded(t *testing.T) {
	i, err := build(&policy.Config{}, nil, "site.test")
	if i != nil || err != nil || i.Covers(compile("a.test")) != nil || i.Covers(compile("GET https://a.test/x")) == nil {
		t.Errorf("got %v, %v", i, err)
	}
}

func TestAuthorityCanSignOnlyForItsHosts(t *testing.T) {
	for hosts, verifies := range map[string][]string{
		"GET https://a.test/x; GET https://*.b.test/x":           {"a.test", "x.b.test"},
		"GET https://203.0.113.9/x; GET https://[2001:db8::9]/x": {"203.0.113.9", "2001:db8::9"},
	} {
		ca, roots := must(newAuthority(compile(strings.Split(hosts, "; ")...).HostsWithHTTPRules())), x509.NewCertPool()
		roots.AppendCertsFromPEM(ca.pem)
		for _, host := range []string{"a.test", "x.b.test", "xa.test", "c.test", "203.0.113.9", "203.0.113.8", "2001:db8::9", "2001:db8::8"} {
			_, err := must(ca.leaf(host)).Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
			if want := slices.Contains(verifies, host); (err == nil) != want || ca.covers(hostOf(host)) != want {
				t.Errorf("authority for %s, %s: %v, covers %v", hosts, host, err, ca.covers(hostOf(host)))
			}
		}
	}
}

func TestLeafCacheIsBounded(t *testing.T) {
	ca := must(newAuthority([]policy.Host{{Name: "a.test", Subdomains: true}}))
	for n := range maxLeaves + 10 {
		must(ca.leaf(fmt.Sprint(n, ".a.test")))
	}
	if first, again := must(ca.leaf("x.a.test")), must(ca.leaf("x.a.test")); len(ca.leaves) > maxLeaves || first != again {
		t.Errorf("%d leaves; reused: %v", len(ca.leaves), first == again)
	}
}

func TestBundleHoldsTheCallersRootsAndNoKey(t *testing.T) {
	dir := t.TempDir()
	if err := lab.WriteCertificate(dir, "a.test"); err != nil {
		t.Fatal(err)
	}
	cert, key := string(must(os.ReadFile(dir+"/cert.pem"))), string(must(os.ReadFile(dir+"/key.pem")))
	t.Setenv("CURL_CA_BUNDLE", write(dir+"/both.pem", key+cert))
	files, env := must(build(&policy.Config{}, nil, "GET https://a.test/x")).Inside()
	bundle := string(files[bundleInside])
	if !strings.Contains(bundle, cert) || !strings.Contains(bundle, string(must(os.ReadFile(lab.CAFile())))) ||
		strings.Contains(bundle, "KEY") || !slices.Contains(env, "CURL_CA_BUNDLE="+bundleInside) {
		t.Errorf("bundle:\n%s\nenvironment: %q", bundle, env)
	}
}

// requests and pip take a directory of roots for a bundle.
func TestAVariableMayNameADirectoryOfRoots(t *testing.T) {
	for _, variable := range []string{"SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"} {
		t.Run(variable, func(t *testing.T) {
			dir := t.TempDir() + "/[roots]"
			must(0, os.Mkdir(dir, 0o700))
			root, other := string(must(newAuthority(nil)).pem), string(must(newAuthority(nil)).pem)
			write(dir+"/0123abcd.0", root)
			write(dir+"/server.pem", other)
			t.Setenv(variable, dir)
			trust, err := loadTrust(&grants.Set{})
			if err != nil {
				t.Fatal(err)
			}
			if bundle := string(trust.system) + string(trust.extra); !strings.Contains(bundle, root) || strings.Contains(bundle, other) {
				t.Errorf("bundle:\n%s", bundle)
			}
		})
	}
}

func TestAnEmptyEntryOfCertDirIsNotTheWorkingDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	planted := string(must(newAuthority(nil)).pem)
	write("0123abcd.0", planted)
	t.Setenv("SSL_CERT_DIR", ":/absent")
	if strings.Contains(string(must(loadTrust(&grants.Set{})).system), planted) {
		t.Error("a root from the working directory is trusted")
	}
}

func TestSecretFromAPipeServesSeveralHosts(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(0, err)
	defer reader.Close()
	must(writer.WriteString("hush\n"))
	writer.Close()
	file := fmt.Sprint("/dev/fd/", reader.Fd())
	i, err := build(&policy.Config{Secret: []policy.Secret{{Name: "KEY", Host: "a.test", File: file}, {Name: "KEY", Host: "b.test", File: file}}}, nil, "a.test", "b.test")
	if err != nil {
		t.Fatal(err)
	}
	for _, host := range []string{"a.test", "b.test"} {
		if got := i.secrets[host].swap.Replace(i.placeholders["KEY"]); got != "hush" {
			t.Errorf("%s gets %q", host, got)
		}
	}
}

func TestSecretSources(t *testing.T) {
	dir, writable, start := t.TempDir(), t.TempDir(), t.TempDir()
	t.Chdir(start)
	file := write(filepath.Join(dir, "STORED"), "hush-file\r\n")
	for link, target := range map[string]string{dir + "/link": file, writable + "/link": file, "left": write(dir+"/.netrc", "hush")} {
		must(0, os.Symlink(target, link))
	}
	t.Setenv("KEY", "hush-variable")
	t.Setenv("LINES", "hush\nhush")
	for name, c := range map[string]struct {
		secret             policy.Secret
		credentials        string
		value, file, fault string
	}{
		"variable":       {secret: policy.Secret{Name: "KEY"}, credentials: dir, value: "hush-variable"},
		"file":           {secret: policy.Secret{Name: "KEY", File: dir + "/link"}, value: "hush-file", file: dir + "/link"},
		"credential":     {secret: policy.Secret{Name: "STORED"}, credentials: dir, value: "hush-file", file: file},
		"unset":          {secret: policy.Secret{Name: "STORED"}, fault: "not set"},
		"no credential":  {secret: policy.Secret{Name: "OTHER"}, credentials: dir, fault: "does not exist"},
		"empty file":     {secret: policy.Secret{Name: "KEY", File: write(dir+"/empty", "\n")}, fault: "is empty"},
		"endless file":   {secret: policy.Secret{Name: "KEY", File: "/dev/zero"}, fault: "one line"},
		"two lines":      {secret: policy.Secret{Name: "LINES"}, fault: "one line"},
		"planted link":   {secret: policy.Secret{Name: "KEY", File: writable + "/link"}, fault: "symlink"},
		"link left here": {secret: policy.Secret{Name: "KEY", File: "left"}, fault: "symlink"},
		"host not named": {secret: policy.Secret{Name: "KEY", Host: "b.test"}, fault: "--allow b.test"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("CREDENTIALS_DIRECTORY", c.credentials)
			if c.secret.Host == "" {
				c.secret.Host = "a.test"
			}
			cfg := &policy.Config{Secret: []policy.Secret{c.secret}, Scratch: writable}
			i, err := build(cfg, nil, "a.test")
			if c.fault != "" {
				if err == nil || !strings.Contains(err.Error(), c.fault) || strings.Contains(err.Error(), "hush") {
					t.Fatalf("got %v, want %q", err, c.fault)
				}
				return
			}
			_, env := must(i, err).Inside()
			_, placeholder, _ := strings.Cut(env[len(env)-1], c.secret.Name+"=")
			if got := i.secrets["a.test"].swap.Replace(placeholder); got != c.value || strings.Contains(fmt.Sprint(env), "hush") {
				t.Errorf("%q stands for %q", env, got)
			}
			if got := strings.Join(SecretFiles(cfg), " "); got != c.file {
				t.Errorf("files to hide: %q", got)
			}
		})
	}
}
