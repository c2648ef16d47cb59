package settings

import (
	"slices"
	"strings"
	"testing"
)

// dropSecrets leaves out each value whose key ends in "secret", and notes the others.
func dropSecrets(seen *[]string) Filter {
	return func(key, value string) (string, bool) {
		if strings.HasSuffix(key, "secret") {
			return "", false
		}
		*seen = append(*seen, key+"="+value)
		return strings.ReplaceAll(value, "me@", ""), true
	}
}

func TestRewrite(t *testing.T) {
	for _, c := range []struct {
		format, text, want string
		seen               []string
	}{
		{
			"git", "\ufeff# x\r\n[Core] Bare\r\n[url \"a]b\"]\n\tsecret = x \\\n y\n[alias]\n a = \"b ; c\" # x \\\n d = e \\\n  f ; x\n",
			"[Core]\nBare\n[alias]\na = \"b ; c\"\nd = e \\\n  f\n", []string{"core.bare=", `alias.a="b ; c"`, "alias.d=e \\\n  f"},
		},
		{"git", "[a \"B.c\"]\nd=\n", "[a \"B.c\"]\nd=\n", []string{"a.b.c.d="}},
		{"ini", "; x\n//h/:secret=x\n@s:registry = me@h\n", "@s:registry = h\n", []string{"@s:registry=me@h"}},
		{
			"pip", "[global]\n  secret =\n    x\n  urls: me@a\n    # x\n    b\n  c = d\n",
			"[global]\nurls: a\n    b\nc = d\n", []string{"global.urls=me@a\n    b", "global.c=d"},
		},
		{"plain", "A=b=c\nsecret x\\\n  x\nd : e\n", "A=b=c\nd : e\n", []string{"a=b=c", "d=e"}},
		{"ssh", "Host a b\n\tSecret x\n\tUser = c # x\n", "Host a b\nUser = c\n", []string{"host=a b", "user=c"}},
		{
			"toml", "# x\nn = 1\n[t]\nsecret = 'x'\n[[i]]\nu = 'me@a'\ndefault = true\n",
			"n = 1\n\n[[i]]\ndefault = true\nu = 'a'\n", []string{"i.default.default=true", "i.default.u=me@a", "n=1"},
		},
		{"json", `{"a": {"secret": ["x"]}, "B": 12345678901234567890, "c": null}`, "{\n  \"B\": 12345678901234567890,\n  \"c\": null\n}", []string{"b=12345678901234567890", "c="}},
		{"xml", `<s xmlns="n" a="x"><!-- x --><a><secret>x</secret></a><b><C> me@d </C></b></s>`, "<s>\n  <b>\n    <C>d</C>\n  </b>\n</s>", []string{"b.c=me@d"}},
	} {
		var seen []string
		got, err := Rewrite(c.format, []byte(c.text), dropSecrets(&seen))
		if err != nil || string(got) != c.want || !slices.Equal(seen, c.seen) {
			t.Errorf("%s %q: got %q, %v, having seen %q", c.format, c.text, got, err, seen)
		}
	}
}

func TestErrorsQuoteNothing(t *testing.T) {
	for format, text := range map[string]string{"toml": "s3cr3t", "json": "{s3cr3t", "xml": "<s3cr3t>", "script": "url 'me@s3cr3t'"} {
		if _, err := Rewrite(format, []byte(text), dropSecrets(new([]string))); err == nil || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%s: %v", format, err)
		}
	}
}

func TestScriptNamesOnlyItsRepositories(t *testing.T) {
	var seen []string
	script := "// see url 'https://a'\nmaven { url 'https://b' }\nurl = uri(\"https://c\")\nprintln 'https://d'\n"
	if got, err := Rewrite("script", []byte(script), dropSecrets(&seen)); err != nil || string(got) != script {
		t.Errorf("got %q, %v", got, err)
	}
	seen = slices.DeleteFunc(seen, func(value string) bool { return !strings.HasPrefix(value, "url=") })
	if want := []string{"url=maven { url 'https://b' }\n", "url=url = uri(\"https://c\")\n"}; !slices.Equal(seen, want) {
		t.Errorf("got %q", seen)
	}
}

func FuzzNothingPassesAFilterThatKeepsNothing(f *testing.F) {
	f.Add("[a \"MARK\"]\nb = MARK \\\n MARK\n")
	f.Add(`{"a": ["MARK"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []string{"git", "ini", "pip", "plain", "ssh", "script"} {
			got, _ := Rewrite(format, []byte(text), func(_, _ string) (string, bool) { return "", false })
			if strings.Contains(string(got), "MARK") {
				t.Errorf("%s: got %q", format, got)
			}
		}
	})
}
