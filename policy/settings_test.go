package policy

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func settingNamed(key string) *Setting {
	all := Settings()
	return &all[slices.IndexFunc(all, func(s Setting) bool { return s.Key == key })]
}

func TestSettingValues(t *testing.T) {
	for _, c := range []struct {
		key, want string
		texts     []string
	}{
		{"memory", "512M", []string{"512M", "512m", "512MB", "512mb", "512MiB", "512Mi", " 512 MB ", "0.5G", ".5g", "524288k", "536870912"}},
		{"memory", "1536M", []string{"1.5G", "1.5GiB"}},
		{"max-upload", "100B", []string{"100", "100B"}},
		{"tmp-size", "2T", []string{"2T", "2048G"}},
		{"timeout", "30s", []string{"30", "30s", "30S", "30.0", "30 seconds", "0.5m", "30000ms"}},
		{"timeout", "2m", []string{"2m", "2min", "120"}},
		{"cpu-time", "1h30m", []string{"1h30m", "1h 30m", "1.5h", "90m"}},
		{"timeout", "24h", []string{"1d"}},
		{"timeout", "100ms", []string{"0.1"}},
		{"cpus", "0.5", []string{"0.5", ".5"}},
		{"pids", "50", []string{"50"}},
		{"net", "none", []string{"none", "None"}},
		{"allow", "db:5432,6000-6010", []string{"db:5432,6000-6010"}},
		{"allow-private", "10.0.0.5/32", []string{"10.0.0.5", "10.0.0.5/32"}},
		{"publish", "127.0.0.1:8080:80", []string{"8080:80", "localhost:8080:80", "8080:80/tcp"}},
		{"publish", "127.0.0.1:0:80", []string{"0:80"}},
		{"publish", "127.0.0.1:5173:5173", []string{"5173", "5173/tcp"}},
		{"tmpfs", "/data", []string{"/data", "/data/", "/x/../data"}},
		{"publish", "[::1]:8080:80", []string{"[::1]:8080:80"}},
		{"secret", "KEY@api.test,query:api_key,path:/v1/bot=f,g", []string{"KEY@api.test,path:/v1/bot,query:api_key=f,g"}},
		{"secret", "KEY@api.test,query,path", []string{"KEY@api.test,query:*,path:*"}},
		{"secret", "KEY@api.test=a=b@c", []string{"KEY@API.test.=a=b@c"}},
		{"ro", "a:b:/in", []string{"a:b:/in/"}},
		{"env", "A=", []string{"A="}},
		{"quiet", "true", []string{"true"}},
	} {
		for _, text := range c.texts {
			var cfg Config
			err := settingNamed(c.key).Set(&cfg, text, samePath)
			if got := settingNamed(c.key).Get(&cfg, samePath); err != nil || !slices.Equal(got, []string{c.want}) {
				t.Errorf("--%s %q = %q, %v; want %s", c.key, text, got, err, c.want)
			}
		}
	}
}

func TestSettingsFillTheirOwnFields(t *testing.T) {
	var got Config
	for key, text := range map[string]string{
		"ro": "a:b", "live": "l", "rw": "c:/d", "hide": "h", "overlay": "o", "overlay-save": "os", "workdir": "w", "scratch": "s", "seccomp": "sc",
		"audit": "journal", "secret": "K@a.test=f", "user": "u", "name": "n", "proxy": "env", "timeout": "1", "cpu-time": "2",
		"memory": "1M", "tmp-size": "2M", "max-upload": "3M", "pids": "4", "open-files": "5",
	} {
		if err := settingNamed(key).Set(&got, text, func(path string) string { return "/x/" + path }); err != nil {
			t.Fatal(err)
		}
	}
	want := Config{
		RO: []Grant{{Path: "/x/a:b"}}, Live: []Grant{{Path: "/x/l"}}, RW: []Grant{{"/x/c", "/d"}}, Hide: []string{"/x/h"}, Overlay: []string{"/x/o"},
		OverlaySave: "/x/os", Workdir: "/x/w", Scratch: "/x/s", Seccomp: "/x/sc", Audit: AuditJournal,
		Secret: []Secret{{Name: "K", Host: "a.test", File: "/x/f"}}, User: "u", Name: "n", Proxy: "env", Timeout: time.Second, CPUTime: 2 * time.Second,
		Memory: 1 << 20, TmpSize: 2 << 20, MaxUpload: 3 << 20, PIDs: 4, OpenFiles: 5,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestBadSettingValuesAreNamed(t *testing.T) {
	for key, texts := range map[string][]string{
		"memory":        {"0", "0M", "-1G", "512", "1,5G", "1.2.3M", "1e9", "NaN", "M", "12X", "1MM", "99999999T", "0x10M"},
		"max-upload":    {"0", "1.5"},
		"timeout":       {"0", "0s", "-1", "1m30", "1:30", "s", "1 fortnight", "inf", "99999999999h"},
		"cpus":          {"0", "0.001", "-1", "NaN", "1e3", "50%", "500m"},
		"pids":          {"0", "-1", "1.5", "99999999999999999999"},
		"net":           {"host"},
		"allow-private": {"10.0.0.5/8", "corp", "10.0.0.0/33"},
		"publish":       {"0", ":80", "0.0.0.0:80", "80:0", "70000:80", ":8080:80", "host:80:80", "53:53/udp", "::1:80:80"},
		"rw":            {"/data:ro", "/a:", ":/b"},
		"tmpfs":         {"data", "~/data", "/", "/data:size=1m"},
		"env":           {"A B", "A,B", "AWS_*"},
		"name":          {"a/b", "..", "-a", strings.Repeat("a", 65)},
		"quiet":         {"maybe"},
	} {
		for _, text := range texts {
			if err := settingNamed(key).Set(&Config{}, text, samePath); err == nil || !strings.Contains(err.Error(), text) {
				t.Errorf("--%s %q: %v", key, text, err)
			}
		}
	}
}

func TestManualHasEverySetting(t *testing.T) {
	manual, err := os.ReadFile("../docs/policy.md")
	for _, s := range Settings() {
		entry := "`" + s.Key + "`"
		if s.List {
			entry += " +"
		}
		if !strings.Contains(string(manual), entry) {
			t.Errorf("no %s in the manual: %v", entry, err)
		}
	}
}

func TestEmptyValueIsAlwaysAnError(t *testing.T) {
	for _, s := range Settings() {
		for _, text := range []string{"", " \t", "a\x00"} {
			if s.Check(text) == nil || s.Set(&Config{}, text, samePath) == nil {
				t.Errorf("--%s took %q", s.Key, text)
			}
		}
	}
}

func TestMisplacedSecretIsNotEchoed(t *testing.T) {
	for _, text := range []string{"KEY=s3cr3t@api.test", "s3cr3t", "sk-s3cr3t@api.test", "KEY@*.test=s3cr3t"} {
		if err := settingNamed("secret").Set(&Config{}, text, samePath); err == nil || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestContradictorySettings(t *testing.T) {
	for text, want := range map[string]string{
		"net='none'\nallow='a.test'":               "--allow a.test",
		"net='none'\npublish='1:2'":                "--publish",
		"net='none'\nproxy='env'":                  "--proxy",
		"net='none'\nsecret='K@a.test'":            "--secret",
		"net='none'\nallow-private='10.0.0.0/8'":   "--allow-private",
		"overlay-save='d'":                         "--overlay PATH",
		"publish=['1:2','1:3']":                    "twice",
		"secret='K@a.test'\nenv='K'":               "--env K",
		"net='none'\ndeny='a.test'":                "",
		"overlay='.'\noverlay-save='d'":            "",
		"publish=['1:2','3:2']\nsecret='K@a.test'": "",
	} {
		cfg, err := configFromTOML([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if err := cfg.Validate(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}

// Whatever a setting takes, it writes in a form that it reads back the same.
func FuzzSetting(f *testing.F) {
	for i := range Settings() {
		for _, seed := range []string{"1.5G", "1h30m", "7", "[::1]:80:80", "K@a.test=f", "a:/b", "10.0.0.0/8"} {
			f.Add(uint8(i), seed)
		}
	}
	f.Fuzz(func(t *testing.T, i uint8, text string) {
		s := Settings()[int(i)%len(Settings())]
		var first, second Config
		if s.Set(&first, text, samePath) != nil {
			return
		}
		if first.Memory < 0 || first.TmpSize < 0 || first.MaxUpload < 0 || first.Timeout < 0 || first.CPUTime < 0 {
			t.Fatalf("--%s %q overflowed", s.Key, text)
		}
		for _, written := range s.Get(&first, samePath) {
			err := s.Set(&second, written, samePath)
			if first.Timeout > 24*time.Hour || first.CPUTime > 24*time.Hour { // nanoseconds outgrow a float64
				second.Timeout, second.CPUTime = first.Timeout, first.CPUTime
			}
			if err != nil || !reflect.DeepEqual(first, second) {
				t.Fatalf("--%s %q was written as %q: %v", s.Key, text, written, err)
			}
		}
	})
}
