package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// manualBlock returns the first fenced block in this language after a heading of a page in docs/.
func manualBlock(t *testing.T, page, heading, language string) string {
	t.Helper()
	text, err := os.ReadFile("../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	pattern := "(?ms)^#+ " + regexp.QuoteMeta(heading) + "$.*?^```" + language + "\n(.*?)^```$"
	found := regexp.MustCompile(pattern).FindSubmatch(text)
	if found == nil {
		t.Fatalf("docs/%s has no %s block after the heading %q", page, language, heading)
	}
	return string(found[1])
}

// startRecipe types the sh block after a heading into a shell on the lab's host, with egressbox on the PATH.
// The shell stops at the first failure.
func startRecipe(t *testing.T, b *box.Box, page, heading string) *box.Process {
	t.Helper()
	script := "PATH=" + filepath.Dir(box.Binary()) + ":$PATH\n" + manualBlock(t, page, heading, "sh")
	return b.StartCmd(b.Command("bash", "-ec", script))
}
