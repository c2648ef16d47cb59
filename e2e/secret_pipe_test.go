package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestSecretFromProcessSubstitution(t *testing.T) {
	b := box.New(t)
	b.Need("bash", "curl")
	b.RunCmd(b.Command("bash", "-c", `"$0" --allow api.internal --secret KEY@api.internal=<(echo hush-hush) -- sh -c "$1"`,
		box.Binary(), box.Curl+`-H "Authorization: $KEY" https://api.internal/ping; case $KEY in *hush*) echo seen; esac`)).Prints("pong\n")
	if seen := b.Far.Requests(); len(seen) != 1 || strings.Join(seen[0].Header["Authorization"], "") != "hush-hush" {
		t.Errorf("arrived: %+v", seen)
	}
}
