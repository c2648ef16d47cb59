package sandbox_test

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

func TestZeroRuleIsAnError(t *testing.T) {
	running, err := sandbox.New(allow(t, "api.internal:80"), sandbox.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer running.Close()
	for _, cfg := range []policy.Config{
		{Allow: []policy.Rule{{}}}, {Deny: []policy.Rule{{}}},
		{Allow: []policy.Rule{{}}, Net: policy.NetRouted},
	} {
		cfg.Workdir = "/home/sandbox"
		box, err := sandbox.New(&cfg, sandbox.Options{})
		if err == nil {
			box.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "zero Rule") {
			t.Errorf("%+v: %v", cfg, err)
		}
		if running.Reload(&cfg) == nil {
			t.Errorf("%+v was reloaded", cfg)
		}
	}
}
