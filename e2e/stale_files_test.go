package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestStaleFilesAreReported(t *testing.T) {
	for name, c := range map[string]struct {
		kernel        kernel
		flags, change string
		says          string // "" if the command saw nothing stale
	}{
		"replaced":              {olderKernel, "", "echo new > next; mv next data/read", "add --live "},
		"removed":               {olderKernel, "", "rm data/read", "add --live "},
		"created":               {olderKernel, "", "touch data/absent", "add --live "},
		"a replaced directory":  {olderKernel, "", "rm -r data; mkdir data; echo new > data/read", "add --live "},
		"a new database":        {olderKernel, "", "touch data/new.db", "add --live "},
		"nested":                {thisKernel, "--permit nested", "echo new > next; mv next data/read", "run without that permit"},
		"nested, as advised":    {thisKernel, "--permit nested --rw .", "echo new > next; mv next data/read", ""},
		"written in place":      {olderKernel, "", "echo new > data/read", ""},
		"never looked at":       {olderKernel, "", "echo new > next; mv next data/unread; touch data/other", ""},
		"beside a hidden file":  {thisKernel, "--live . --hide data/unread", "echo new > next; mv next data/read", "hidden file"},
		"the hidden file":       {thisKernel, "--live . --hide data/unread", "echo new > next; mv next data/unread", ""},
		"granted by itself":     {thisKernel, "--workdir /home/sandbox --ro data/read:/home/sandbox/data/read", "echo new > next; mv next data/read", "grant a directory"},
		"writable by itself":    {thisKernel, "--workdir /home/sandbox --rw data/read:/home/sandbox/data/read", "echo new > next; mv next data/read", "grant a directory"},
		"under --overlay":       {thisKernel, "--overlay .", "echo new > next; mv next data/read", "--overlay needs"},
		"left alone, --overlay": {thisKernel, "--overlay .", "touch data/other", ""},
	} {
		t.Run(name, func(t *testing.T) {
			if strings.Contains(c.flags, "nested") {
				box.NativeOnly(t, "it refuses --permit nested")
			}
			box.Each(t, func(_ *testing.T, b *box.Box) {
				b.Write("data/read", "old\n")
				b.Write("data/unread", "old\n")
				p := c.kernel.sh(b, "--quiet "+c.flags, "test -e data/absent; cat data/read; read _")
				p.WaitFor("old\n")
				b.Outside(c.change)
				p.Send("\n")
				if r := p.Wait().Exits(0); c.says == "" {
					r.Silent()
				} else {
					r.Says("the host changed "+b.Path("data"), c.says)
				}
			})
		})
	}
}
