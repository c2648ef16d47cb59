package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestListsOfOtherTools(t *testing.T) {
	const both = "a.test:443 b.test:80,443"
	for text, want := range map[string]string{
		".site.test # ours\n":                   "site.test *.site.test",
		"- '.site.test:8443',\n":                "site.test:8443 *.site.test:8443",
		"a.test:443 \tb.test:80,443 # two\n":    both,
		"a.test:443, b.test:80,443,\n":          both,
		"a.test:443,b.test:80,443\n":            both,
		`"a.test:443", "b.test:80,443",` + "\n": both,
		"[2001:db8::1]:443 udp://c.test:123\n":  "[2001:db8::1]:443 udp://c.test:123",
		"https://a.test/x,b.test:1\n":           "https://a.test/x,b.test:1",

		"allowed-endpoints: >\n  a.test:443\n  b.test:80,443\n": both,
		"allowed-endpoints: |- # CI\n  " + both + "\n":          both,
		"allowed-endpoints:\n  " + both + "\n":                  both,
		"allowed-endpoints: '" + both + "'\n":                   both,
		"- name: Harden it\n  uses: step-security/harden-runner@v2\n  with:\n    egress-policy: block\n" +
			"    allowed-endpoints: >\n      " + both + "\n    disable-sudo: true\n": both,
	} {
		for form, data := range asSaved(text) {
			values, err := ParseList("list", data)
			var got []string
			for _, v := range values {
				got = append(got, v.Text)
			}
			if err != nil || strings.Join(got, " ") != want {
				t.Errorf("%q, %s: %q, %v", text, form, got, err)
			}
		}
	}
}

func TestListErrorsNameTheFormat(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{"allow", `["a.test", "b.test"]`, ":1: this is JSON"},
		{"allow", "[\n  \"a.test\"\n]", ":1: this is JSON"},
		{"deny", "// ours\n{\"hosts\": []}", ":2: this is JSON"},
		{"allow", "# ads\n127.0.0.1 localhost", `:2: "127.0.0.1 localhost" looks like a line of a hosts file`},
		{"allow", "0 ads.test", "--deny-file"},
		{"allow", "allowed-endpoints: >\n  a.test:443\n- run: |\n    make", `:3: "run:" is not part of`},
		{"allow", "name: |\n  build\nallowed-endpoints: a.test:443", `:1: "name:" is not part of`},
		{"allow", "allowed-endpoints: >\n  ${{ env.HOSTS }}", ":2: "},
		{"allow", "name: a.test", `:1: "name:" is a heading`},
		{"deny", "allowed-endpoints: >\n  a.test:443", "give this file to --allow-file"},
		{"deny", "0.0.0.0 a.test\n10.0.0.5 db.test", `:2: "10.0.0.5 db.test" is not a blocklist's line`},
		{"deny", "203.0.113.1 203.0.113.9", "is not a blocklist's line"},
		{"deny", "203.0.113.1 local", "is not a blocklist's line"},
		{"deny", "||ads.test^", "Adblock"},
	} {
		_, err := ParseList("list", []byte(c.text))
		if c.key == "deny" {
			_, _, err = ParseDenyList("list", []byte(c.text))
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %q: %v; want %q", c.key, c.text, err, c.want)
		}
	}
}

func TestHostsFileAsADenyList(t *testing.T) {
	const hosts = `# ads
127.0.0.1 localhost localhost.localdomain local
255.255.255.255	broadcasthost
::1 ip6-localhost ip6-loopback
fe80::1%lo0 localhost
ff02::1 ip6-allnodes
0.0.0.0 0.0.0.0
0.0.0.0 a.test B_b.test. # two
:: a.test c.test#tracker
127.0.0.1	localhost d.test
0 203.0.113.9 *.e.test
0.0.0.0 -f.test g.test me@h.test * i.test:80
.j.test
k.test:25
`
	want := []string{
		"8 deny a.test", "8 deny B_b.test.", "9 deny c.test", "10 deny d.test", "11 deny 203.0.113.9", "11 deny *.e.test",
		"12 deny g.test", "13 deny j.test", "13 deny *.j.test", "14 deny k.test:25",
	}
	wantSkipped := []string{"12 deny -f.test", "12 deny me@h.test", "12 deny *", "12 deny i.test:80"}
	for form, data := range asSaved(hosts) {
		rules, skipped, err := ParseDenyList("list", data)
		if err != nil || !slices.Equal(valueLines(rules), want) || !slices.Equal(valueLines(skipped), wantSkipped) {
			t.Errorf("%s: %q, skipped %q, %v", form, valueLines(rules), valueLines(skipped), err)
		}
	}
}

func TestBlocklistForBothFamiliesCountsEachNameOnce(t *testing.T) {
	const names = MaxRules/2 + 1
	var text []byte
	for i := range names {
		text = fmt.Appendf(text, "0.0.0.0 n%d.test\n:: n%[1]d.test\n", i)
	}
	if rules, _, err := ParseDenyList("list", text); err != nil || len(rules) != names {
		t.Errorf("%d rules, %v", len(rules), err)
	}
}

// No word after a sink stops the list from loading.
func FuzzHostsLine(f *testing.F) {
	for _, seed := range []string{"a.test", "-a *.b .c", "1.2.3.4 ::2", "xn--a.test", "caf\xe9", "。a", ".。", "#"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, names string) {
		if strings.ContainsAny(names, "\x00\r\n") {
			return
		}
		rules, _, err := ParseDenyList("list", []byte("0.0.0.0 ok.test "+names))
		for _, v := range rules {
			if _, err := ParseDeny(v.Text); err != nil {
				t.Error(err)
			}
		}
		if err != nil {
			t.Error(err)
		}
	})
}
