// Package spelling finds the word that someone probably meant.
package spelling

import "strings"

// maxWord keeps the quadratic comparison away from input that is no word at all.
const maxWord = 64

// Nearest returns the choice most like word, and whether it is near enough to
// pass for a slip: a few edits away, or the word cut short or run on.
func Nearest(word string, choices []string) (nearest string, near bool) {
	word = strings.ReplaceAll(strings.ToLower(word[:min(len(word), maxWord)]), "_", "-")
	best := -1
	for _, choice := range choices {
		// Scores are doubled, so that a prefix ranks between one edit and two.
		score := 2 * distance(word, choice)
		if min(len(word), len(choice)) >= 3 && (strings.HasPrefix(choice, word) || strings.HasPrefix(word, choice)) {
			score = min(score, 3)
		}
		if best < 0 || score < best {
			nearest, best = choice, score
		}
	}
	return nearest, best >= 0 && best <= max(3, 2*(len(word)/3))
}

// distance counts insertions, deletions, substitutions and swaps of neighbours.
func distance(a, b string) int {
	rows := make([][]int, len(a)+1)
	for i := range rows {
		rows[i] = make([]int, len(b)+1)
		for j := range rows[i] {
			if i == 0 || j == 0 {
				rows[i][j] = i + j
				continue
			}
			change := 1
			if a[i-1] == b[j-1] {
				change = 0
			}
			rows[i][j] = min(rows[i-1][j]+1, rows[i][j-1]+1, rows[i-1][j-1]+change)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				rows[i][j] = min(rows[i][j], rows[i-2][j-2]+1)
			}
		}
	}
	return rows[len(a)][len(b)]
}
