package policy

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

// withField returns a Config in which only the named field is not zero.
func withField(t *testing.T, name string) *Config {
	t.Helper()
	cfg := &Config{}
	field := reflect.ValueOf(cfg).Elem().FieldByName(name)
	switch {
	case field.Kind() == reflect.Slice:
		field.Set(reflect.MakeSlice(field.Type(), 1, 1))
	case field.Kind() == reflect.String:
		field.SetString("x")
	case field.Kind() == reflect.Bool:
		field.SetBool(true)
	case field.CanInt(), field.CanUint(), field.CanFloat():
		field.Set(reflect.ValueOf(1).Convert(field.Type()))
	default:
		t.Fatalf("teach this test to set a %v, for Config.%s", field.Type(), name)
	}
	return cfg
}

// Without a row, a field would have no flag, and a reload would silently ignore a change to it.
func TestEachFieldHasOneRow(t *testing.T) {
	used := map[string]bool{}
	for field := range reflect.TypeFor[Config]().Fields() {
		if field.Name == "Command" || field.Name == "Sources" || field.Name == "EnvFiles" {
			continue
		}
		cfg := withField(t, field.Name)
		rows := slices.DeleteFunc(Settings(), func(s Setting) bool { return !s.differs(cfg, &Config{}) })
		if len(rows) != 1 {
			t.Errorf("Config.%s has %d rows in Settings; give it one", field.Name, len(rows))
			continue
		}
		used[rows[0].Key] = true
		if rows[0].List != (field.Type.Kind() == reflect.Slice) {
			t.Errorf("Config.%s is a %v, but its row has List: %v", field.Name, field.Type, rows[0].List)
		}
		if (rows[0].Kind == KindSwitch) != (field.Type.Kind() == reflect.Bool) {
			t.Errorf("Config.%s is a %v, and KindSwitch is for each bool and nothing else", field.Name, field.Type)
		}
	}
	for _, s := range Settings() {
		readsAFile := s.Kind == KindPolicyFile || s.Kind == KindRuleFile || s.Kind == KindPreset || s.Kind == KindEnvFile
		if used[s.Key] == readsAFile {
			t.Errorf("--%s must either fill a field or name a file to read", s.Key)
		}
	}
}

func TestRowsAreWellFormed(t *testing.T) {
	keys := []string{CommandKey}
	var groups []string
	for _, s := range Settings() {
		if slices.Contains(keys, s.Key) {
			t.Errorf("two settings are called %s", s.Key)
		}
		keys = append(keys, s.Key)
		if s.Help == "" || s.Group == "" || (s.Placeholder == "") != (s.Kind == KindSwitch) {
			t.Errorf("--%s needs help, a group and, unless it is a switch, a placeholder", s.Key)
		}
		if i := slices.Index(groups, s.Group); i < 0 {
			groups = append(groups, s.Group)
		} else if i != len(groups)-1 {
			t.Errorf("--%s stands apart from its group, whose heading would come twice in help", s.Key)
		}
		for choice := range strings.SplitSeq(s.Placeholder, "|") {
			if s.Kind == KindChoice && s.Set(&Config{}, choice, samePath) != nil {
				t.Errorf("--%s does not take %s", s.Key, choice)
			}
		}
	}
}

// A reload hands the new policy to the network alone, and a preset is trusted to grant nothing else.
func TestOnlyDestinationsAreReloadedOrInPresets(t *testing.T) {
	for _, s := range Settings() {
		if (s.Reloadable || s.InPreset) && s.Group != "Destinations" {
			t.Errorf("--%s is no destination", s.Key)
		}
	}
}

func TestNeedsRestart(t *testing.T) {
	for field := range reflect.TypeFor[Config]().Fields() {
		cfg := withField(t, field.Name)
		want := 1
		if slices.Contains([]string{"Allow", "Deny", "AllowPrivate", "Sources", "EnvFiles"}, field.Name) {
			want = 0
		}
		if set, unset := new(Config).NeedsRestart(cfg), cfg.NeedsRestart(&Config{}); len(set) != want || !slices.Equal(set, unset) {
			t.Errorf("%s: got %q on setting it and %q on unsetting it; want %d keys", field.Name, set, unset, want)
		}
		if got := cfg.NeedsRestart(withField(t, field.Name)); got != nil {
			t.Errorf("%s: got %q with no change", field.Name, got)
		}
	}
	before := Config{Command: []string{"a"}, Env: []string{}, RO: []Grant{{Path: "a:/b"}}, Scratch: "s"}
	after := Config{Command: []string{"b"}, RO: []Grant{{Path: "a", Dest: "/b"}}, Scratch: "s", ScratchDest: "/d"}
	if got := before.NeedsRestart(&after); !slices.Equal(got, []string{"command", "ro", "scratch"}) {
		t.Errorf("got %q", got)
	}
}

func TestConfigNeedsRelay(t *testing.T) {
	for text, want := range map[string]string{
		"allow=['a.test','localhost:80']":          `--allow "localhost:80"`,
		"deny='POST https://a.test/*'":             `--deny "POST https://a.test/*"`,
		"proxy='http://me:pw@a.test'":              "--proxy",
		"publish='1:2'":                            "--publish",
		"max-upload=1":                             "--max-upload",
		"secret='K@a.test'":                        "--secret",
		"allow='a.test'\ndeny='localhost'\npids=1": "",
	} {
		cfg, err := configFromTOML([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if got := cfg.NeedsRelay(); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestConflictsQuoteNoPassword(t *testing.T) {
	for _, cfg := range []Config{
		{Net: NetNone, Proxy: "http://me:s3cr3t@a.test"},
		{Net: NetNone, Secret: []Secret{{Name: "K", Host: "a.test", File: "s3cr3t"}}},
	} {
		if err := cfg.Validate(); err == nil || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("got %v", err)
		}
	}
}
