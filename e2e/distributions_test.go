package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// These tests run on roots that have another distribution's layout, and this machine's programs.

// A distribution is where one keeps its roots of trust.
type distribution struct {
	// tree is for makeTree.
	tree string
	// bundles and hashed are the files and the directories that its clients read. anchors is p11-kit's.
	bundles, hashed, anchors string
}

const (
	extracted = "/etc/pki/ca-trust/extracted/pem"

	nixOSEtc = `/nix/store/a-cacert/etc/ssl/certs/ca-bundle.crt
		/etc/static->/nix/store/a-etc/etc
		/nix/store/a-etc/etc/ssl/certs/ca-certificates.crt->/nix/store/a-cacert/etc/ssl/certs/ca-bundle.crt
		/nix/store/a-etc/etc/ssl/certs/ca-bundle.crt->/nix/store/a-cacert/etc/ssl/certs/ca-bundle.crt
		/nix/store/a-etc/etc/pki/tls/certs/ca-bundle.crt->/nix/store/a-cacert/etc/ssl/certs/ca-bundle.crt
		/etc/ssl/certs/ca-certificates.crt->/etc/static/ssl/certs/ca-certificates.crt
		/etc/ssl/certs/ca-bundle.crt->/etc/static/ssl/certs/ca-bundle.crt
		/etc/pki/tls/certs/ca-bundle.crt->/etc/static/pki/tls/certs/ca-bundle.crt `
)

var distributions = map[string]distribution{
	"Debian": {
		tree:    "/etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/lab.pem /etc/ssl/certs/HASH->lab.pem",
		bundles: "/etc/ssl/certs/ca-certificates.crt", hashed: "/etc/ssl/certs",
	},
	"RHEL": {
		tree: strings.ReplaceAll(`X/tls-ca-bundle.pem /etc/pki/ca-trust/source/anchors/ /etc/ssl/certs->../pki/tls/certs
			/etc/pki/tls/cert.pem->X/tls-ca-bundle.pem /etc/pki/tls/certs/ca-bundle.crt->X/tls-ca-bundle.pem /etc/ssl/cert.pem->X/tls-ca-bundle.pem`, "X", extracted),
		bundles: "/etc/pki/tls/cert.pem /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-bundle.crt /etc/ssl/cert.pem",
		anchors: "/etc/pki/ca-trust/source/anchors",
	},
	"Fedora without cert.pem": {
		tree: strings.ReplaceAll(`X/tls-ca-bundle.pem X/directory-hash/lab.pem X/directory-hash/HASH->lab.pem /etc/pki/ca-trust/source/anchors/
			X/directory-hash/ca-certificates.crt->../tls-ca-bundle.pem /etc/ssl/certs->X/directory-hash /etc/pki/tls/certs/HASH->X/directory-hash/lab.pem`, "X", extracted),
		bundles: extracted + "/tls-ca-bundle.pem /etc/ssl/certs/ca-certificates.crt", hashed: "/etc/pki/tls/certs /etc/ssl/certs",
		anchors: "/etc/pki/ca-trust/source/anchors",
	},
	"SUSE": {
		tree: `/var/lib/ca-certificates/ca-bundle.pem /var/lib/ca-certificates/pem/lab.pem /var/lib/ca-certificates/pem/HASH->lab.pem
			/etc/ssl/ca-bundle.pem->../../var/lib/ca-certificates/ca-bundle.pem /etc/ssl/certs->../../var/lib/ca-certificates/pem /etc/pki/trust/anchors/`,
		bundles: "/etc/ssl/ca-bundle.pem /var/lib/ca-certificates/ca-bundle.pem", hashed: "/etc/ssl/certs", anchors: "/etc/pki/trust/anchors",
	},
	"Arch": {
		tree: `/etc/ca-certificates/extracted/tls-ca-bundle.pem /etc/ca-certificates/extracted/cadir/HASH /etc/ca-certificates/trust-source/anchors/
			/etc/ssl/cert.pem->../ca-certificates/extracted/tls-ca-bundle.pem /etc/ssl/certs/HASH->../../ca-certificates/extracted/cadir/HASH
			/etc/ssl/certs/ca-certificates.crt->../../ca-certificates/extracted/tls-ca-bundle.pem`,
		bundles: "/etc/ssl/cert.pem /etc/ssl/certs/ca-certificates.crt", hashed: "/etc/ssl/certs", anchors: "/etc/ca-certificates/trust-source/anchors",
	},
	"Alpine": {
		tree:    "/etc/ssl/certs/ca-certificates.crt /etc/ssl/cert.pem->certs/ca-certificates.crt",
		bundles: "/etc/ssl/cert.pem /etc/ssl/certs/ca-certificates.crt",
	},
	"NixOS": {
		tree:    nixOSEtc,
		bundles: "/etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-bundle.crt /etc/pki/tls/certs/ca-bundle.crt",
	},
}

// makeTree makes each word of tree under root: LINK->TARGET, DIRECTORY/, or a file with the lab's CA.
// HASH stands for the name under which OpenSSL looks for that.
func makeTree(t *testing.T, b *box.Box, root, tree string) {
	t.Helper()
	hash := strings.TrimSpace(b.Outside("openssl x509 -noout -hash -in " + lab.CAFile()).Stdout)
	for word := range strings.FieldsSeq(strings.ReplaceAll(tree, "HASH", hash+".0")) {
		name, target, isLink := strings.Cut(word, "->")
		switch {
		case isLink:
			b.Mkdir(filepath.Dir(root + name))
			if err := os.Symlink(target, root+name); err != nil {
				t.Fatal(err)
			}
			b.Own(root + name)
		case strings.HasSuffix(name, "/"):
			b.Mkdir(filepath.Clean(root + name))
		default:
			b.Write(root+name, b.Read(lab.CAFile()))
		}
	}
}

// An otherHost is a root on which egressbox itself runs.
type otherHost struct {
	*box.Box
	// root is its directory, and usr where it has this machine's /usr.
	root, usr string
}

func newOtherHost(t *testing.T, b *box.Box, usr, tree string) otherHost {
	t.Helper()
	box.NativeOnly(t, "the other root has no runsc")
	b.Need("bwrap", "curl", "openssl", "python3")
	h := otherHost{b, b.Mkdir(b.Home + "/root"), usr}
	makeTree(t, b, h.root, fmt.Sprintf("/tmp/ %s/ /lib->%[1]s/lib /lib64->%[1]s/lib64 /bin/sh->%[1]s/bin/sh %s/ %s", usr, lab.Dir(), tree))
	for _, name := range []string{"/etc/passwd", "/etc/group", "/etc/resolv.conf"} {
		b.Write(h.root+name, b.Read(name))
	}
	return h
}

// run is Box.Run on that host.
func (h otherHost) run(args ...string) box.Result {
	enter := []string{"--bind", h.root, "/", "--ro-bind", "/usr", h.usr}
	for _, dir := range []string{"/dev", "/proc", "/sys", lab.Dir()} {
		enter = append(enter, "--dev-bind", dir, dir)
	}
	return h.RunCmd(h.Command("/usr/bin/bwrap", append(append(enter, box.Binary()), args...)...))
}

func (h otherHost) sh(flags, script string) box.Result {
	return h.run(append(box.Split(flags), "--", "/bin/sh", "-c", script)...)
}

// fetchThroughEach returns a script that asks the lab's server once for each of the places, with no variable to help, and its output.
func (d distribution) fetchThroughEach() (script, output string) {
	const url = " https://site.test/ping"
	lines := []string{"set -e; unset SSL_CERT_FILE CURL_CA_BUNDLE"}
	for bundle := range strings.FieldsSeq(d.bundles) {
		lines = append(lines, box.Curl+"--capath /absent --cacert "+bundle+url)
	}
	for dir := range strings.FieldsSeq(d.hashed) {
		lines = append(lines, `printf 'GET /ping HTTP/1.0\r\nHost: site.test\r\n\r\n' |
			openssl s_client -quiet -verify_return_error -no-CAfile -no-CAstore -CApath `+dir+" -connect site.test:443 | grep pong")
	}
	return strings.Join(lines, "\n"), strings.Repeat("pong\n", len(lines)-1)
}

const intercepted = "--allow 'GET https://site.test/ping'"

func TestEachDistributionsStoreTrustsTheRun(t *testing.T) {
	for name, d := range distributions {
		t.Run(name, func(t *testing.T) {
			h := newOtherHost(t, box.New(t), "/usr", d.tree)
			script, output := d.fetchThroughEach()
			h.sh("--allow site.test", script).Prints(output)
			if d.anchors != "" {
				script += "\n" + box.Curl + "--capath /absent --cacert " + d.anchors + "/* https://site.test/ping"
				output += "pong\n"
			}
			h.sh(intercepted, script).Prints(output)
			h.Sh(intercepted+" --image dir:"+h.root+" --ro /usr", script).Prints(output)
		})
	}
}

func TestRunsRootLeavesGrantsAndHiddenFilesAlone(t *testing.T) {
	h := newOtherHost(t, box.New(t), "/usr", distributions["Debian"].tree+" /etc/ssl/certs/server.key /etc/ssl/certs/old/server.key")
	const added, keys = "ls /etc/ssl/certs | grep -c '[.]0$'", "cat /etc/ssl/certs/*.key /etc/ssl/certs/old/*.key | grep -c BEGIN; true"
	h.sh(intercepted, added+"; ! touch /etc/ssl/certs/new; "+keys).Prints("2\n2\n")
	h.sh(intercepted+" --rw /etc/ssl/certs", added).Prints("1\n")
	h.sh(intercepted+" --hide /etc/ssl/certs/server.key --hide /etc/ssl/certs/old", keys).Prints("0\n")
	h.sh(intercepted+" --hide /etc/ssl/certs/**/*.key", keys).Prints("0\n")
	h.sh(intercepted+" --hide /etc/ssl", keys).Prints("0\n")
}

func TestHiddenRootsAreLeftOutOfTheBundle(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Outside("mkdir -p private/certs; cp " + lab.CAFile() + " private/certs/roots.pem")
	roots := b.Path("private/certs/roots.pem")
	b = b.With("SSL_CERT_FILE="+roots, "REQUESTS_CA_BUNDLE="+roots)
	const script = "grep -c BEGIN $SSL_CERT_FILE; " + box.Curl + "https://site.test/ping"
	for flags, certificates := range map[string]string{
		"": "2", "--hide private": "1", "--hide **/*.pem": "1", "--hide private --ro private/certs": "2",
	} {
		b.Sh(intercepted+" "+flags, script).Prints(certificates + "\npong\n")
	}
}

// newNixOS returns a host with no program outside the store, and one in each kind of profile.
func newNixOS(t *testing.T, b *box.Box) otherHost {
	h := newOtherHost(t, b, "/nix/store/a-programs", nixOSEtc+`/usr/bin/env->/nix/store/a-programs/bin/env
		/run/current-system->/nix/store/a-system /nix/store/a-system/sw->/nix/store/a-programs
		/etc/profiles/per-user/tester->/etc/static/profiles/per-user/tester /nix/store/a-etc/etc/profiles/per-user/tester->/nix/store/a-declared
		/nix/var/nix/profiles/default->default-1-link /nix/var/nix/profiles/default-1-link->/nix/store/a-default
		/etc/zoneinfo->/etc/static/zoneinfo /nix/store/a-etc/etc/zoneinfo->/nix/store/a-programs/share/zoneinfo
		/run/wrappers/bin->/run/wrappers/wrappers.1 /run/wrappers/wrappers.1/sudo
		/nix/var/nix/daemon-socket/socket /nix/var/nix/profiles/per-user/other /etc/nixos/configuration.nix /run/secrets/key`)
	makeTree(t, b, b.Home, `/.nix-profile->.local/state/nix/profiles/profile /.local/state/nix/profiles/profile->profile-2-link
		/.local/state/nix/profiles/profile-2-link->/nix/store/a-installed /.local/state/history /.ssh/id`)
	for _, profile := range []string{"declared", "default", "installed"} {
		b.Write(h.root+"/nix/store/a-"+profile+"/bin/"+profile, "#!/usr/bin/env bash\necho "+profile+"\n")
	}
	h.Box = b.With("TZDIR=/etc/zoneinfo",
		"PATH=/run/wrappers/bin:"+b.Home+"/.nix-profile/bin:/etc/profiles/per-user/tester/bin:/nix/var/nix/profiles/default/bin:/run/current-system/sw/bin")
	return h
}

func TestNixOSKeepsItsProfiles(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		h := newNixOS(t, b)
		for _, flags := range []string{"", "--workdir " + b.Home, "--home kept"} {
			h.sh(flags, "declared; default; installed").Prints("declared\ndefault\ninstalled\n").Silent()
		}
		h.Write("x.py", `import ssl, urllib.request
context = ssl.create_default_context(cafile="/etc/ssl/certs/ca-certificates.crt")
print(urllib.request.urlopen("https://site.test/ping", context=context).read().decode(), end="")`)
		h.run(append(box.Split(intercepted), "--", "python3", "x.py")...).Prints("pong\n")
		h.sh("", "echo $TZDIR; test -d $TZDIR/Europe").Prints("/etc/zoneinfo\n")
		h.sh("", "find /nix/var /run /etc/nixos /etc/profiles "+b.Home+"/.[a-z]* ! -type d ! -type l; ls /nix/var/nix /run").
			Prints("/nix/var/nix:\nprofiles\n\n/run:\ncurrent-system\n")
	})
}

func TestPlantedProfileShowsNothing(t *testing.T) {
	b := box.New(t)
	h := newNixOS(t, b)
	makeTree(t, b, b.Home, "/.private->/nix/store/a-installed /work/result->../.private /work/keys->../.ssh /.ssh/bin/id")
	h.Box = h.With("PATH="+b.Dir+"/result/bin:"+b.Dir+"/keys/bin:/run/current-system/sw/bin", "TZDIR="+b.Dir+"/keys", "NIX_LD="+b.Dir+"/result")
	h.sh("", `ls -A ..; echo "[$TZDIR$NIX_LD]"`).Prints("work\n[]\n")
}
