// Package suggest finds the known name that a misspelt one most likely meant.
package suggest

import (
	"strings"

	"github.com/hbollon/go-edlib"
)

// Nearest returns the known name closest to name, or "" if none is close enough to be a plausible slip.
// Case is ignored, and a dash or a space counts as an underscore. A tie goes to the earlier name.
func Nearest(name string, known []string) string {
	typed := fold(name)
	// Allow one slip in three characters: more would relate names that only share their length.
	best, bound := "", max(1, len(typed)/3)+1
	for _, candidate := range known {
		other := fold(candidate)
		if gap := len(typed) - len(other); max(gap, -gap) >= bound {
			continue
		}
		if edits := distance(typed, other); edits < bound {
			best, bound = candidate, edits
		}
	}
	return best
}

// Hint returns "; did you mean NAME?" for the end of a message, or "" if no known name is close to name.
func Hint(name string, known []string) string {
	if nearest := Nearest(name, known); nearest != "" {
		return "; did you mean " + nearest + "?"
	}
	return ""
}

var separators = strings.NewReplacer("-", "_", " ", "_")

func fold(name string) []rune { return []rune(separators.Replace(strings.ToLower(name))) }

// distance counts the insertions, deletions, substitutions and swaps of neighbours that turn a into b.
func distance(a, b []rune) int { return edlib.OSADamerauLevenshteinDistance(string(a), string(b)) }
