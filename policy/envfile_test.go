package policy

import (
	"slices"
	"strings"
	"testing"
)

func envSettings(t *testing.T, text string) (settings, warnings []string) {
	t.Helper()
	values, warnings, err := ParseEnvFile("f", []byte(text))
	if err != nil {
		t.Errorf("%q: %v", text, err)
	}
	for _, v := range values {
		settings = append(settings, v.Text)
	}
	return settings, warnings
}

func TestEnvFileForms(t *testing.T) {
	for text, want := range map[string][]string{
		"":                                       nil,
		"# A=1\n\n  # it's\nA=1\nB=\nA=2":        {"A=1", "B=", "A=2"},
		"\uFEFFA=1\r\nB='x\r\ny'\r\n":            {"A=1", "B=x\ny"},
		"\xff\xfeA\x00=\x00\xe9\x00\r\x00\n\x00": {"A=é"},
		"export A=1\n\texport\tB = two words ":   {"A=1", "B=two words"},
		"export=1\nspring.app-name=x":            {"export=1", "spring.app-name=x"},
		"A=1 # why\nB=a#b\nC=#fff\nD= # none":    {"A=1", "B=a#b", "C=#fff", "D="},
		`A="x # y" # why`:                        {"A=x # y"},
		`A= " x "`:                               {"A= x "},
		`A="a\nb\t\"c\" \\ \$x \d"`:              {"A=a\nb\t\"c\" \\ $x \\d"},
		`A='a\nb "c" \'`:                         {`A=a\nb "c" \`},
		`A=C:\new\`:                              {`A=C:\new\`},
		`A={"k": "it's"}`:                        {`A={"k": "it's"}`},
		"A=b=c==\nB=$(id) `id`":                  {"A=b=c==", "B=$(id) `id`"},
		"K=\"-----\n# x\nB=1\n-----\"\nC=3":      {"K=-----\n# x\nB=1\n-----", "C=3"},
		"A\nexport B # mine":                     {"A", "B"},
		"# caf\xe9\nA=1":                         {"A=1"},
	} {
		if got, warnings := envSettings(t, text); !slices.Equal(got, want) || warnings != nil {
			t.Errorf("%q gave %q and the warnings %q, want %q", text, got, warnings, want)
		}
	}
}

func TestEnvFileExpandsNothingAndSaysSo(t *testing.T) {
	for written, warns := range map[string]bool{
		"${A}/x": true, `"${A}"`: true, "$HOME/bin": true, "'${A}'": false, "$2b$12$Kq9": false, "pa$$word": false,
	} {
		got, warnings := envSettings(t, "A=1\nB="+written)
		if want := []string{"A=1", "B=" + strings.Trim(written, `"'`)}; !slices.Equal(got, want) {
			t.Errorf("%s gave %q, want %q", written, got, want)
		}
		if warns != (len(warnings) == 1 && strings.HasPrefix(warnings[0], "f:2: ")) {
			t.Errorf("%s gave the warnings %q", written, warnings)
		}
	}
}

func TestEnvFileErrorsGiveTheLineAndNoValue(t *testing.T) {
	for line, want := range map[string]string{
		"A: s3cr3t": "not NAME=VALUE", "=s3cr3t": "not NAME=VALUE", "s3cr3t/+==": "not NAME=VALUE", "set A=s3cr3t": "not NAME=VALUE",
		`A="s3cr3t`: "never closed", `A="s3cr3t\"`: "never closed", `A='s3cr3t' s3cr3t`: "text follows", "A=\"s3cr3t\nB=\"s3cr3t\"": "text follows",
		"A=“s3cr3t”": "curly", "A=s3cr3t\xe9": "UTF-8",
	} {
		_, _, err := ParseEnvFile("f", []byte("K='one\ntwo'\n"+line+"\n"))
		if err == nil || !strings.HasPrefix(err.Error(), "f:3: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%q: %v; want f:3, %q and no value", line, err, want)
		}
	}
}

func FuzzParseEnvFile(f *testing.F) {
	f.Add("export A=\"b\\n\" # c\nD='e\nf'\nG")
	f.Fuzz(func(t *testing.T, text string) {
		values, _, _ := ParseEnvFile("f", []byte(text))
		for _, v := range values {
			if err := checkEnv(v.Text); err != nil || checkText(v.Text) != nil {
				t.Errorf("%q gave %q, which --env refuses", text, v.Text)
			}
		}
	})
}
