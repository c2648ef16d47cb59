// Package compare does the same random operations outside a sandbox and inside, and requires the same
// results. EGRESSBOX_SEEDS=FIRST-LAST chooses the seeds.
package compare

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestMain(m *testing.M) { box.Main(m) }

// eachSeed runs test with each seed's source of chance.
func eachSeed(t *testing.T, test func(t *testing.T, dice dice)) {
	first, last := uint64(1), uint64(8)
	if seeds := os.Getenv("EGRESSBOX_SEEDS"); seeds != "" {
		if _, err := fmt.Sscanf(seeds, "%d-%d", &first, &last); err != nil {
			t.Fatalf("EGRESSBOX_SEEDS=%s: %v", seeds, err)
		}
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, dice{rand.New(rand.NewPCG(seed, 0))}) })
	}
}

type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// size is as often tiny as large, and below 2 to the power of bits.
func (d dice) size(bits int) int { return d.IntN(1 << d.IntN(bits+1)) }
