package policy

import (
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func TestValidateRefusesWhatTheFlagsWould(t *testing.T) {
	for flag, configs := range map[string][]Config{
		"--net":           {{Net: 7}},
		"--timeout":       {{Timeout: -time.Second}, {Timeout: math.MinInt64}, {Timeout: math.MaxInt64}},
		"--cpu-time":      {{CPUTime: -1}},
		"--memory":        {{Memory: -1 << 30}, {Memory: 512}},
		"--tmp-size":      {{TmpSize: -1}},
		"--max-upload":    {{MaxUpload: -1}},
		"--cpus":          {{CPUs: -1}, {CPUs: math.NaN()}, {CPUs: math.Inf(1)}, {CPUs: 0.001}},
		"--pids":          {{PIDs: -1}},
		"--open-files":    {{OpenFiles: -1}},
		"--name":          {{Name: "../x"}},
		"--env":           {{Env: []string{"=x"}}, {Env: []string{""}}, {Env: []string{"A=\x00"}}},
		"--publish":       {{Publish: []Publish{{Port: 80}}}, {Publish: []Publish{{Host: netip.MustParseAddrPort("127.0.0.1:80")}}}},
		"--secret":        {{Secret: []Secret{{Name: "K"}}}, {Secret: []Secret{{Name: "K", Host: "*.a.test"}}}},
		"--allow-private": {{AllowPrivate: []netip.Prefix{{}}}},
		"--hide":          {{Hide: []string{""}}},
		"--rw":            {{RW: []Grant{{}}}, {RW: []Grant{{Path: "a", Dest: "b"}}}},
		"--ro":            {{RO: []Grant{{Dest: "/b"}}}, {RO: []Grant{{Path: "a\x00"}}}},
		"--scratch":       {{ScratchDest: "/b"}},
	} {
		for _, cfg := range configs {
			if err := cfg.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag+":") {
				t.Errorf("%+v: got %v, want an error about %s", cfg, err, flag)
			}
		}
	}
	good := Config{
		Net: NetNone, Timeout: 1500 * time.Microsecond, CPUTime: time.Hour, Memory: 1<<30 + 1, CPUs: 1.0 / 3, PIDs: 1,
		Env: []string{"A=", "B"}, RO: []Grant{{Path: "odd:ro"}}, Scratch: "a", ScratchDest: "/b", Quiet: true,
	}
	if err := good.Validate(); err != nil {
		t.Error(err)
	}
}
