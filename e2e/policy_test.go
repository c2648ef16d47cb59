package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

const pingAPI = box.Curl + "https://api.internal/ping"

func TestPolicyFileIsEnforced(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		b.Mkdir("etc/out")
		b.Write("etc/hosts.txt", "\ufeff# ours\r\nhttps://API.internal/ # the API\r\n")
		b.Write("etc/p.toml", `allow-file = "hosts.txt"
scratch = "out"
env = ["WHO=file"]
command = ["sh", "-c", "echo $WHO > made"]`)
		b.Run("--config", "etc/p.toml").Prints("")
		if got := b.Read("etc/out/made"); got != "file\n" {
			t.Errorf("the file's command wrote %q", got)
		}
		b.Sh("--allow www.site.test --config etc/p.toml --env WHO=flag", pingAPI+"; "+box.Curl+"www.site.test/ping; echo $WHO").Prints("pong\npong\nflag\n")
		b.Refused("--config etc/p.toml", box.Curl+"https://forbidden.test/")
	})
}

func TestPolicyIsNeverPickedUpUnasked(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	for _, name := range []string{"egressbox.toml", ".egressbox.toml", "policy.toml", "presets/mine.toml"} {
		b.Write(name, `allow = ["api.internal"]`)
	}
	b.Refused("", pingAPI)
	b.Sh("--preset mine", "true").Misuse("mine")
	b.Write(b.Home+"/.config/egressbox/presets/mine.txt", "api.internal\n")
	b.Sh("--preset mine", pingAPI).Prints("pong\n")
}

func TestPolicyFromAPipe(t *testing.T) {
	b := box.New(t)
	b.Need("bash", "curl")
	b.RunCmd(b.Command("bash", "-c", `"$0" --config <(echo 'allow = "api.internal"') -- `+pingAPI, box.Binary())).Prints("pong\n")
}

func TestPolicyFilesAndLogAreReadOnlyUnderAWritableGrant(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		const policy = "rw = '.'\nallow-file = 'list'\naudit = 'log'\n"
		b.Write("p.toml", policy)
		b.Write("list", "api.internal\n")
		b.Sh("--config p.toml", `touch other && echo writable
			for f in p.toml list log; do { echo x >> $f || mv other $f || rm $f; } 2>/dev/null && echo $f; done; true`).Prints("writable\n")
		if b.Read("p.toml") != policy || b.Read("list") != "api.internal\n" {
			t.Error("the policy was changed")
		}
	})
}

func TestHundredThousandRules(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	var list strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&list, "h%d.site.test:443\n", i)
	}
	b.Write("list", list.String())
	b.Sh("--allow-file list", box.Curl+"https://h99999.site.test/ping").Prints("pong\n")
	b.Refused("--allow-file list", box.Curl+"https://h100000.site.test/ping")
	b.Sh("--allow-file list --allow-file list --allow-file list", "true").Misuse("list:50001", "250000")
}

func TestCommandLineMisuse(t *testing.T) {
	b := box.New(t)
	b.Write("typo.toml", "\nalow = []\n")
	for line, parts := range map[string][]string{
		"":                                      {"--help"},
		"--alow a.test -- true":                 {"--alow", "--allow?"},
		"-allow a.test -- true":                 {"-allow", "--allow?"},
		"--volume . -- true":                    {"--rw?"},
		"--allow":                               {"--allow RULE"},
		"--allow -- true":                       {"--allow RULE"},
		"--allow= -- true":                      {"empty"},
		"--memory 512 -- true":                  {`"512"`, "512M"},
		"--timeout 1s --timeout 2s -- true":     {"1s", "2s", "twice"},
		"--net none --allow a.test -- true":     {"--net none", "a.test"},
		"--config typo.toml -- true":            {"typo.toml:2", "alow", "allow?"},
		"--config absent.toml -- true":          {"absent.toml"},
		"--allow a.test check":                  {"egressbox check FLAGS"},
		"chekc":                                 {"egressbox check?"},
		"check --jsno":                          {"--json?"},
		"check --ro absent":                     {"absent"},
		"check --proxy ftp://proxy.test":        {"--proxy"},
		"check --net routed --max-upload 1M":    {"--max-upload"},
		"why":                                   {"destination"},
		"why *.site.test":                       {"*.site.test"},
		"learn -- true":                         {"--output"},
		"learn --output absent/p.toml -- true":  {"absent"},
		"learn --output p.toml --net none true": {"--net none"},
		"presets npm":                           {"npm", "learn"},
		"completion tcsh":                       {"tcsh", "fish"},
		"help nothing":                          {"nothing"},
	} {
		b.Run(box.Split(line)...).Misuse(parts...)
	}
}

func TestOnlyTheFirstWordIsASubcommand(t *testing.T) {
	b := box.New(t)
	b.Write("bin/presets", "#!/bin/sh\necho program \"$@\"\n")
	b = b.With("PATH=" + b.Path("bin") + ":/usr/bin:/bin")
	b.Run("presets").Exits(0).Shows("api.github.com", "uploads")
	b.Run("--", "presets").Prints("program\n")
	b.Run("run", "presets", "--help").Prints("program --help\n")
	b.Run("--quiet", "echo", "check", "--allow", "--", "x").Prints("check --allow -- x\n")
}

func TestWhy(t *testing.T) {
	b := box.New(t)
	b.Write("p.toml", `allow = ["*.site.test", "udp://api.internal:123", "GET https://api.internal/v1/*", "10.9.0.0/16:22"]
deny = ["bad.site.test"]`)
	for _, c := range []struct {
		dest  string
		code  int
		shows string
	}{
		{"A.site.test", 0, "rule *.site.test (p.toml:1)"},
		{"a.site.test:80", 0, "depends on the address"},
		{"a.site.test:22", 1, "--allow a.site.test:22"},
		{"a.site.test --addr 10.77.0.5", 1, "--allow-private"},
		{"a.site.test --addr 203.0.113.2", 1, "own address"},
		{"http://bad.site.test/", 1, "rule bad.site.test (p.toml:2)"},
		{"udp://api.internal:123", 0, "udp://api.internal:123"},
		{"api.internal:123", 1, "UDP 123"},
		{"https://api.internal/v1/a?b", 0, "GET https://api.internal/v1/*"},
		{"POST https://api.internal/v1/a", 1, "--allow 'POST https://api.internal/v1/a'"},
		{"10.9.1.1:22", 0, "10.9.0.0/16:22"},
		{"db.test:22 --addr 10.9.1.1", 1, "--allow db.test"},
	} {
		b.Run(box.Split("why --config p.toml " + c.dest)...).Exits(c.code).Shows(c.shows).Silent()
		var report struct{ Allowed bool }
		result := b.Run(box.Split("why --json --config p.toml " + c.dest)...).Exits(c.code)
		if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || report.Allowed != (c.code == 0) {
			t.Errorf("%v: %v", result, err)
		}
	}
	if b.Far.Asked("site.test") {
		t.Error("why looked a name up")
	}
}

func TestCheckReadsTheSeccompProfile(t *testing.T) {
	b := box.New(t)
	b.Write("good.json", `{"defaultAction": "SCMP_ACT_ALLOW"}`)
	b.Write("bad.json", "not JSON")
	b.Run("check", "--seccomp", "good.json").Exits(0)
	b.Run("check", "--seccomp", "bad.json").Misuse("bad.json")
}

func TestCheck(t *testing.T) {
	b := box.New(t)
	b.Write("p.toml", `allow = ["www.site.test"]
scratch = "out"
memory = "0.25g"
env = ["A=s3cr3t"]
proxy = "http://me:s3cr3t@proxy.test:3128"`)
	plain := b.Run("check", "p.toml").Exits(0).Shows("TCP 80,443", "p.toml:1", b.Path("out"), "256M").Silent()
	wide := box.Split("check p.toml --allow *.github.io --allow udp://a.test:53 --rw ~ --publish 0.0.0.0:80:80")
	b.Run(wide...).Exits(0).Says("*.github.io", "DNS", "writable home", "other machines")

	var report struct {
		Warnings []string
		Limits   map[string]string
	}
	asJSON := b.Run(append(wide, "--json")...).Exits(0).Silent()
	if err := json.Unmarshal([]byte(asJSON.Stdout), &report); err != nil || len(report.Warnings) != 4 || report.Limits["memory"] != "256M" {
		t.Errorf("%v: %v", asJSON, err)
	}
	if b.Exists("out") || strings.Contains(plain.Stdout+asJSON.Stdout, "s3cr3t") {
		t.Error("check created the scratch directory, or showed a password")
	}
}
