package intercept

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/policy"
)

func TestPlaceholderKeepsOnlyAKnownPrefix(t *testing.T) {
	for secret, want := range map[string]string{
		"xoxb-1234-5678-abcdef": "xoxb-", "sk-ant-oat01-abcdefgh": "sk-ant-oat01-", "sk-ant-new99-abcdefgh": "sk-ant-",
		"sk-abcd-efgh-ijkl": "sk-", "github_pat_11ABCDEFG_x": "github_pat_", "corp_live_abcdefgh": "", "sk-1234": "", "xoxb-": "",
	} {
		if got, _, _ := strings.Cut(newPlaceholder(secret), "egressbox-secret-"); got != want {
			t.Errorf("%s keeps %q, want %q", secret, got, want)
		}
	}
	for _, prefix := range keyPrefixes {
		if url.QueryEscape(prefix) != prefix {
			t.Errorf("a client would escape %q, and the placeholder would be missed", prefix)
		}
	}
}

func TestSecretGoesOnlyToItsPlaceInAURL(t *testing.T) {
	const anywhere = policy.AnywhereInURL
	for _, c := range []struct{ query, path, sent, want, suggests string }{
		{"", "", "/a?key=PH", "/a?key=PH", ",query:key"},
		{"", "", "/botPH/send", "/botPH/send", ",path:/bot"},
		{"", "", "/a?$(x)=PH", "/a?$(x)=PH", ",query"},
		{"", "", "/a?PH", "/a?PH", ",query"},
		{"key", "", "/a?x=%2f+&key=PH&", "/a?x=%2f+&key=a%2Fb%2B%20%3F&", ""},
		{"k[0]", "", "/a?k%5B0%5D=me:PH", "/a?k%5B0%5D=me:a%2Fb%2B%20%3F", ""},
		{"key", "", "/a?key=PH&text=PH", "/a?key=a%2Fb%2B%20%3F&text=PH", ",query:text"},
		{"key", "", "/a?text=x;key=PH", "/a?text=x;key=PH", ",query"},
		{"key", "", "/a?key=x;text=PH", "/a?key=x;text=PH", ",query"},
		{"key", "", "/a?key=%4PH%PH%254PH", "/a?key=%4PH%PH%254PH", ",query:key"},
		{"key", "", "/a?key=Bearer%20PH", "/a?key=Bearer%20a%2Fb%2B%20%3F", ""},
		{"key", "", "/PH", "/PH", ",path:/"},
		{anywhere, "", "/a?PH&b=PH", "/a?a%2Fb%2B%20%3F&b=a%2Fb%2B%20%3F", ""},
		{"", "/bot", "/botPH/send", "/bota/b+%20%3F/send", ""},
		{"", "/bot", "/files/botPH", "/files/botPH", ",path:/files/bot"},
		{"", "/bot", "/botPH/files/PH", "/bota/b+%20%3F/files/PH", ",path"},
		{"", "/bot", "/bot?key=PH", "/bot?key=PH", ",query:key"},
		{"", anywhere, "//x%2Fy/PH", "//x%2Fy/a/b+%20%3F", ""},
	} {
		var s secrets
		s.add(policy.Secret{Name: "KEY", Host: site, Query: c.query, Path: c.path}, "PH", "a/b+ ?")
		path, query, _ := strings.Cut(c.sent, "?")
		u := &url.URL{Opaque: path, RawQuery: query}
		if strings.HasPrefix(path, "//") {
			u = &url.URL{Path: must(url.PathUnescape(path)), RawPath: path}
		}
		if got := s.insertInURL(u).RequestURI(); got != c.want || u.RequestURI() != c.sent {
			t.Errorf("%+v: sent %s", c, got)
		}
		suggests := ""
		for _, left := range s.leftInURL(path, query) {
			_, suggests, _ = strings.Cut(left.String(), "--secret KEY@"+site)
		}
		if suggests != c.suggests {
			t.Errorf("%+v: suggests %q", c, suggests)
		}
	}
}

func TestEchoedURLIsMaskedHoweverItIsEscaped(t *testing.T) {
	f, sent := forms(nil).withURL(newEscaped(value)), escapeQuery(value)
	everyByte := ""
	for _, c := range []byte(value) {
		everyByte += fmt.Sprintf("%%%02x", c)
	}
	for _, echo := range []string{
		value, sent, strings.ToLower(sent), strings.ToUpper(value), everyByte,
		url.QueryEscape(sent), url.QueryEscape(url.QueryEscape(sent)), url.QueryEscape(escapePath(value)),
		"s3cr3t/va%2Blue%7E%7E%3F", "s3cr3t/va lue~~?", `s3cr3t\/va\u002Blue~~?`, "s3cr3t&#x2F;va&#43;lue~~&#063;",
	} {
		for _, size := range []int{1, 7, 1000} {
			if got := must(io.ReadAll(&masker{forms: f, src: pieces("<"+echo+">", size)})); string(got) != "<"+stars(echo)+">" {
				t.Errorf("%s in pieces of %d became %s", echo, size, got)
			}
		}
		if len(echo) > f.longest() {
			t.Errorf("%s is longer than a range's margin", echo)
		}
	}
	for _, before := range []string{"/?k=", "/a?k=", "/ab?k="} {
		for _, inner := range []string{value, sent} {
			state := url.QueryEscape(base64.StdEncoding.EncodeToString([]byte(before + inner)))
			if got := f.maskText(state); strings.Count(got, "*") < len(inner)*8/6-1 {
				t.Errorf("%s became %s", state, got)
			}
		}
	}
	if near := "s3cr3t/va+lue~~! 100% s3\n"; f.maskText(near) != near || f.unsure([]byte(near)) != 0 {
		t.Errorf("%q is not the secret", near)
	}
}

func FuzzEscapedMasker(f *testing.F) {
	f.Add(value, "a"+url.QueryEscape(value)+value[:4], uint8(2))
	f.Add("a%", "a%2525a%25 A%", uint8(0))
	f.Fuzz(func(t *testing.T, secret, text string, size uint8) {
		if secret == "" || strings.Contains(secret, "*") {
			return
		}
		masked := forms{newEscaped(secret)}
		got, err := io.ReadAll(&masker{forms: masked, src: pieces(text, int(size)+1)})
		if want := masked.maskText(text); err != nil || string(got) != want || strings.Contains(want, escapeQuery(secret)) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}
